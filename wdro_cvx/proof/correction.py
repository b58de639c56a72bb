"""Moving a point within its cones until some linear equations hold to rounding.

"To rounding" is Oettli and Prager's (1964) test: each equation's error is a tiny share of its own
terms. The point is then exact for data that differs by that share, entry by entry. The test has
no units, and it alone decides: the steps that lead to it need no trust.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import qdldl
import scipy.sparse as sp
from scipy.linalg.lapack import dgetrf, dgetrs
from scipy.sparse.linalg import lsqr

from wdro_cvx._backend.cones import Blocks, Cone, rows_in, spans
from wdro_cvx._backend.dense.kkt import least_norm_solver
from wdro_cvx._backend.numerics import Array, ratio
from wdro_cvx.proof import dual_cones

Matrix: TypeAlias = sp.csr_array | Array  # dense if it is small

ROUNDING = 1e-12  # the error of a sum of a million terms stays below it
_STEPS = 10  # Newton's method takes one or two; the rest find entries that must be exactly 0
_VANISHED = 1e-6  # an entry that one step shrinks by this factor is on its way to 0
_NOISE = 1e-6  # of the largest entry: smaller ones may be the solver's error alone
_RIDGE = 1e-13  # keeps dependent equations solvable
_MANY_EQUATIONS, _ITERATIONS = 500, 50  # from there on, these cost less than a factorisation
_MANY_ENTRIES = 50_000  # but with fewer, their own overhead outweighs it
_DENSE_SPEED = 5_000  # multiplications that BLAS does while a sparse factorisation takes a nonzero


def each_block(function: Callable[[Cone, Array], Array], blocks: Blocks, z: Array) -> Array:
    parts = [function(cone, z[span].reshape(-1, cone.size)).ravel() for cone, span in spans(blocks)]
    return np.concatenate([z[:0], *parts])


@np.errstate(all="ignore")
def correct(
    matrix: Matrix, constants: Array, z: Array, blocks: Blocks, tolerance: float = ROUNDING
) -> Array | None:
    """A point near z, in the blocks' dual cones, with matrix @ z + constants = 0; or None."""
    if not np.isfinite(z).all():
        return None
    absolute, is_free = abs(matrix), rows_in(blocks, "zero")
    if is_dense := isinstance(matrix, np.ndarray):
        equations, entries = matrix.nonzero()
        factors = absolute[equations, entries]
    else:
        equations = np.arange(len(constants)).repeat(np.diff(matrix.indptr))
        entries, factors = matrix.indices, absolute.data
    for step in range(_STEPS + 1):
        z = each_block(dual_cones.retract, blocks, z)
        sizes = each_block(dual_cones.sizes, blocks, z)
        errors, terms = matrix @ z + constants, absolute @ sizes + np.abs(constants)
        if not np.isfinite(terms).all():
            return None
        if not (is_wrong := np.abs(errors) > tolerance * terms).any():
            return z
        if step == _STEPS:
            break
        # An equation among entries that are all noise holds once they are 0.
        is_noise = is_wrong & (constants == 0) & (terms < _NOISE * terms.max())
        if step >= 2 and step % 2 == 0 and is_noise.any():
            z = _zeroed(blocks, z, entries[is_noise[equations]])
            continue
        # A free entry may change by as much as its smallest equation's terms.
        room = np.full(len(z), np.inf)
        np.minimum.at(room, entries, terms[equations] / factors)
        sizes = np.where(is_free & (room < np.inf), room, sizes)
        basis = _directions(blocks, z, sizes, is_dense)
        moved = z + basis @ _least_norm(matrix @ basis, -errors)
        z = _zeroed(blocks, moved, np.abs(moved) < _VANISHED * np.abs(z))
    return None


def _zeroed(blocks: Blocks, z: Array, places: Array) -> Array:
    """With these entries at 0, and so too the entries that they bound."""
    z = z.copy()
    z[places] = 0
    return np.where(each_block(dual_cones.sizes, blocks, z) > 0, z, 0.0)


def _directions(blocks: Blocks, z: Array, sizes: Array, is_dense: bool) -> Matrix:
    rows, columns, values, width = [], [], [], 0
    for cone, span in spans(blocks):
        if cone.kind == "zero":
            cone, table = Cone("nonnegative"), sizes[span, None]
        else:
            table = z[span].reshape(-1, cone.size)
        places, own, entries = dual_cones.directions(cone, table)
        every, count = np.arange(len(table))[:, None], own.max(initial=-1) + 1
        rows.append((span.start + every * cone.size + places).ravel())
        columns.append((width + every * count + own).ravel())
        values.append(entries.ravel())
        width += len(table) * count
    (row, column, value), shape = map(np.concatenate, (rows, columns, values)), (len(z), width)
    value = value if np.isfinite(value).all() else np.nan_to_num(value)
    if is_dense:
        return np.bincount(row * width + column, value, len(z) * width).reshape(shape)
    return sp.csr_array((value, (row, column)), shape=shape)


def _least_norm(matrix: Matrix, wanted: Array) -> Array:
    """The shortest u with matrix @ u = wanted, as nearly as there is one."""
    if isinstance(matrix, np.ndarray):
        lengths = np.sqrt((matrix * matrix).sum(axis=1))
        factors = ratio(lengths > 0, lengths)
        matrix = matrix * factors[:, None]
        return _refined(matrix, wanted * factors, _by_gram(matrix))
    height = matrix.shape[0]
    rows = np.arange(height).repeat(np.diff(matrix.indptr))
    lengths = np.sqrt(np.bincount(rows, matrix.data**2, height))
    matrix.data, wanted = ratio(matrix.data, lengths[rows]), ratio(wanted * (lengths > 0), lengths)
    solve = (
        least_norm_solver(sp.csc_array(matrix), 10 * _RIDGE) if height > _MANY_EQUATIONS else None
    )
    if not solve and height > _MANY_EQUATIONS and matrix.nnz > _MANY_ENTRIES:
        u, stop, *_ = lsqr(matrix, wanted, atol=0, btol=1e-14, iter_lim=_ITERATIONS)
        if stop in {1, 4}:  # it solved them
            return u
    return _refined(matrix, wanted, solve or _factorised(matrix, rows))


def _refined(matrix: Matrix, wanted: Array, solve: Callable[[Array], Array]) -> Array:
    u = solve(wanted)
    for _ in range(2):
        u += solve(wanted - matrix @ u)
    return u


def _by_gram(dense: Array) -> Callable[[Array], Array]:
    factors, pivots, _ = dgetrf(dense @ dense.T + _RIDGE * np.eye(len(dense)))
    return lambda wanted: dgetrs(factors, pivots, wanted)[0] @ dense


def _factorised(matrix: sp.csr_array, rows: Array) -> Callable[[Array], Array]:
    height, width = matrix.shape
    if height**2 * width <= _DENSE_SPEED * (matrix.nnz + 500):
        return _by_gram(matrix.toarray())
    # [[I, Bᵀ], [B, −ridge]] stays sparse where BBᵀ would not.
    every = np.arange(width + height)
    values = np.concatenate([np.ones(width), np.full(height, -10 * _RIDGE), matrix.data])
    places = np.append(every, matrix.indices), np.append(every, width + rows)
    solver = qdldl.Solver(sp.csc_matrix((values, places)), upper=True)
    return lambda wanted: solver.solve(np.append(np.zeros(width), wanted))[:width]
