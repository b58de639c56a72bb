"""Rescaling a conic program so that it no longer depends on the units of its data."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import qdldl
import scipy.sparse as sp

from wdro_cvx._backend.cones import Blocks, rows_in, spans, triangle
from wdro_cvx._backend.numerics import Array, ratio
from wdro_cvx._backend.standard_form import StandardForm

_TAME = 1e4  # the solvers' own equilibration is capped at about this factor
_OUTLIER = np.log(1e2)  # an entry this far from 1 after scaling counts half in the next fit
_FITS = 3
_SLACK_WEIGHT = 0.05  # of all the sides that x = 0 satisfies: a far bound says nothing of units
_RIDGE = 1e-9  # settles the factors that the data leaves free


@dataclass(frozen=True, eq=False)
class Scaling:
    """x = columns·x', each row is multiplied by ``rows``, and the objective is in ``unit``s."""

    rows: Array
    columns: Array
    unit: float

    @staticmethod
    def identity(form: StandardForm) -> Scaling:
        return Scaling(np.ones(len(form.b)), np.ones(len(form.c)), 1.0)

    def apply(self, form: StandardForm) -> StandardForm:
        """To a form, or to its head."""
        rows, columns = self.rows[: len(form.b)], self.columns[: len(form.c)]
        return StandardForm(
            columns * form.c / self.unit,
            _scaled(form.A, rows, columns),
            rows * form.b,
            form.blocks,
            None if form.P is None else _scaled(form.P, columns / self.unit, columns),
            form.offset / self.unit,
            form.integers,
        )


def _scaled(matrix: sp.csc_array, rows: Array, columns: Array) -> sp.csc_array:
    data = matrix.data * rows[matrix.indices] * columns.repeat(np.diff(matrix.indptr))
    return sp.csc_array((data, matrix.indices, matrix.indptr), shape=matrix.shape)


def is_tame(form: StandardForm) -> bool:
    """Whether the largest entry of each row, of each column, of b and of c is near 1."""
    sizes = np.abs(form.A.data)
    starts = form.A.indptr[:-1][np.diff(form.A.indptr) > 0]
    largest = [_row_maxima(form, sizes), np.maximum.reduceat(sizes, starts)]
    largest.append(np.array([np.abs(each).max(initial=0) for each in (form.b, form.c)]))
    every = np.concatenate(largest)
    return bool(((every == 0) | ((every > 1 / _TAME) & (every < _TAME))).all())


def _row_maxima(form: StandardForm, sizes: Array) -> Array:
    largest = np.zeros(len(form.b))
    np.maximum.at(largest, form.A.indices, sizes)
    return largest


def _freedom(blocks: Blocks) -> tuple[Array, Array, Array]:
    """Row k may be scaled by f[first[k]]^share[k] · f[second[k]]^(1 − share[k]), for any f > 0.

    Those scalings keep each cone. Each f is numbered as a row that has it alone.
    """
    first = np.arange(sum(cone.size * count for cone, count in blocks))
    second, share = first.copy(), np.full(len(first), 0.5)
    for cone, span in spans(blocks):
        one = other = np.zeros(cone.size, dtype=np.intp)
        if cone.kind in {"rotated", "power"}:
            one, other = 1 * (np.arange(cone.size) == 1), 1 * (np.arange(cone.size) > 0)
            share[span] = cone.exponent or 0.5
        elif cone.kind == "semidefinite":
            one, other = (k * (k + 3) // 2 for k in triangle(cone.side)[:2])
        starts = np.arange(span.start, span.stop, cone.size)[:, None]
        first[span], second[span] = (starts + one).ravel(), (starts + other).ravel()
    return first, second, share


def equilibrate(form: StandardForm, *, slack_weight: float = _SLACK_WEIGHT) -> Scaling:
    """Bring the logarithms of A, b, c and P nearest to 0 (Curtis and Reid 1972).

    The least squares are reweighted, so that rounding noise and big-M's do not drag their rows
    and columns. Integer columns keep their unit.
    """
    height, width = form.A.shape
    first, second, share = _freedom(form.blocks)
    fixed, goal = height + width + 1, height + width  # an unknown held at 0; the objective's
    first, second = np.append(first, [goal, goal]), np.append(second, [goal, fixed])
    share = np.append(share, [0.5, 0.5])
    unknowns = height + np.arange(width)
    unknowns[form.integers] = fixed

    roots = np.zeros(width) if form.P is None else np.sqrt(np.maximum(form.P.diagonal(), 0))
    sides, costs, squares = (np.flatnonzero(each) for each in (form.b, form.c, roots))
    is_slack = (rows_in(form.blocks, "nonnegative") & (form.b > 0))[sides]
    rows = np.r_[form.A.indices, sides, [height] * len(costs), [height + 1] * len(squares)]
    rows = rows.astype(np.intp)
    columns = np.r_[
        unknowns[form.columns], [fixed] * len(sides), unknowns[costs], unknowns[squares]
    ]
    logs = np.log(np.abs(np.r_[form.A.data, form.b[sides], form.c[costs], roots[squares]]))
    trust = np.ones(len(logs))
    trust[form.A.nnz + np.flatnonzero(is_slack)] = slack_weight / max(is_slack.sum(), 1)

    places = np.column_stack([first[rows], second[rows], columns]).ravel().astype(np.intp)
    values = np.column_stack([share[rows], 1 - share[rows], np.ones(len(rows))]).ravel()
    system = sp.csr_array(
        (values * (places != fixed), places, np.arange(0, len(places) + 1, 3)),
        shape=(len(logs), fixed + 1),
    )
    transposed, weights, ridge = system.T.tocsr(), trust, sp.eye_array(fixed + 1) * _RIDGE
    for _ in range(_FITS):
        weighted = sp.csr_array(
            (transposed.data * weights[transposed.indices], transposed.indices, transposed.indptr),
            shape=transposed.shape,
        )
        fit = qdldl.Solver(sp.csc_matrix(weighted @ system + ridge)).solve(-(weighted @ logs))
        errors = logs + system @ fit
        if np.abs(errors).max(initial=0) < _OUTLIER:
            break
        weights = trust / (1 + (errors / _OUTLIER) ** 2)

    by_row = np.exp(share * fit[first] + (1 - share) * fit[second])[:height]
    by_column = np.exp(fit[unknowns])
    # A far side would loosen the solver's tolerance on every other row.
    is_linear = rows_in(form.blocks, "zero", "nonnegative")
    by_row /= np.where(is_linear, np.maximum(np.abs(form.b) * by_row / 10, 1), 1)
    # The objective is a sum over samples: it is its total that should be near 1.
    unit = np.abs(form.c) @ by_column + np.square(roots * by_column).sum()
    return Scaling(by_row, by_column, float(unit) or 1.0)


def around(form: StandardForm, x: Array, y: Array, before: Scaling) -> Scaling:
    """Units in which an approximate solution, and its objective, are of order 1."""
    curved = np.zeros(len(x)) if form.P is None else form.P @ x
    magnitude = float(np.abs(form.c) @ np.abs(x) + x @ curved)
    unit = max(abs(form.value(x) - form.offset), 1e-2 * magnitude) or 1e-6 * before.unit
    # An entry near 0 gets the size at which it would matter to the objective.
    rates = np.bincount(form.columns, np.abs(form.A.data * y[form.A.indices]), len(x))
    matters = ratio(magnitude or unit, rates + np.abs(form.c) + np.abs(curved))
    columns = np.maximum(np.abs(x), np.minimum(before.columns, matters))
    columns[form.integers] = 1

    first, second, share = _freedom(form.blocks)
    terms = np.maximum(_row_maxima(form, np.abs(form.A.data) * columns[form.columns]), abs(form.b))
    # A factor of a product is best measured by its own value.
    is_factor = rows_in(form.blocks, "rotated", "power", "semidefinite")
    terms = np.where(is_factor, np.maximum(form.b - form.A @ x, 1e-4 * terms), terms)
    sizes, alone = np.zeros(len(terms)), first == second
    np.maximum.at(sizes, first[alone], terms[alone])
    sizes = np.where(sizes > 0, sizes, 1 / before.rows)
    return Scaling(sizes[first] ** -share * sizes[second] ** (share - 1), columns, unit / 10)
