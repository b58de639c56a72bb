"""Solving a quasi-definite system that is sparse but for one block of rows and columns.

Any order of elimination works for such a matrix (Vanderbei 1995). Unknowns with few neighbours go
first, an independent set at a time; then the block's rows, by one product of matrices. What is
left is about as large as the block is wide, and LAPACK factorises it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from scipy.linalg.lapack import dgetrf, dgetrs

from wdro_cvx._backend.numerics import Array

_DENSE = 40  # entries that make a row or a column part of the block
_LEAST_WORK = 5e6  # the block's entries times its shorter side; below it, sparse solvers win
_LEAST_FILL = 0.1  # of the block
_LARGEST_CORE = 3  # times the block's width
_MOST_NEIGHBOURS = 32  # of an unknown that is eliminated sparsely; its fill is their square
_LEAST_LEVEL = 8  # fewer unknowns cost less in the dense factorisation than in a level of their own
_MOST_LEVELS = 64  # each sorts every edge, with no look at the clock; more suit a sparse solver
_REGULARISATION = 1e-9  # in place of a pivot of 0, which makes the matrix quasi-definite
_REFINEMENTS, _REFINED = 4, 1e-11  # at most so many, to this relative residual


@dataclass(frozen=True, eq=False)
class Block:
    rows: Array  # unknowns, whose pivots are negative
    columns: Array
    entries: Array


def _in_block(matrix: sp.csc_array) -> tuple[Array, Array, Array]:
    """Whether each row, each column and each entry is."""
    is_row = np.bincount(matrix.indices, minlength=matrix.shape[0]) > _DENSE
    in_row = is_row[matrix.indices]
    is_column = np.diff(np.append(0, in_row.cumsum())[matrix.indptr]) > _DENSE
    is_entry = in_row & is_column.repeat(np.diff(matrix.indptr))
    return np.bincount(matrix.indices[is_entry], minlength=len(is_row)) > 0, is_column, is_entry


def has_block(matrix: sp.csc_array) -> bool:
    """Whether it has one that is worth handing to BLAS."""
    if matrix.nnz**1.5 < _LEAST_WORK:
        return False
    height, width, entries = (int(np.count_nonzero(each)) for each in _in_block(matrix))
    return entries * min(height, width) >= _LEAST_WORK and entries >= _LEAST_FILL * height * width


def split(matrix: sp.csc_array) -> tuple[Block, Array, Array, Array]:
    """The block of [[·, Aᵀ], [A, ·]], and the heads, tails and values of A's other entries."""
    (is_row, is_column, is_entry), width = _in_block(matrix), matrix.shape[1]
    rows, columns = matrix.indices.astype(np.intp), np.arange(width).repeat(np.diff(matrix.indptr))
    entries = np.zeros((is_row.sum(), is_column.sum()))
    places = (is_row.cumsum() - 1)[rows[is_entry]], (is_column.cumsum() - 1)[columns[is_entry]]
    entries[places] = matrix.data[is_entry]
    block = Block(width + np.flatnonzero(is_row), np.flatnonzero(is_column), entries)
    return block, width + rows[~is_entry], columns[~is_entry], matrix.data[~is_entry]


def least_norm_solver(matrix: sp.csc_array, ridge: float) -> Callable[[Array], Array] | None:
    """For the shortest u with matrix @ u = wanted; None unless the matrix has a block."""
    if not has_block(matrix):
        return None
    (height, width), (block, heads, tails, values) = matrix.shape, split(matrix)
    signs = np.repeat([-1.0, 1.0], [width, height])
    if len(block.columns) > len(block.rows):  # the longer side is eliminated
        block = Block(block.columns, block.rows, block.entries.T)
    else:
        signs = -signs
    is_late = np.arange(len(signs)) >= width
    system = System(signs, is_late, heads, tails, block, regularisation=ridge)
    if not system.is_small:
        return None
    system.factorise(signs * ~is_late, values)
    return lambda wanted: system.solve(np.append(np.zeros(width), wanted), refine=False)[:width]


@dataclass(frozen=True, eq=False)
class _Level:
    """Unknowns that are eliminated together. An edge is an entry off the diagonal."""

    edges: Array  # that touch them
    pivots: Array  # of each such edge
    others: Array  # its other end
    first: Array  # pairs of those edges with one pivot,
    second: Array
    targets: Array  # and the edge that each pair fills


class System:
    """The pattern is fixed: the block, and entries at (heads, tails) and their mirror images."""

    def __init__(
        self,
        signs: Array,
        is_late: Array,
        heads: Array,
        tails: Array,
        block: Block,
        *,
        regularisation: float = _REGULARISATION,
    ) -> None:
        """``signs`` are the pivots'. Those that ``is_late`` may be 0, so their neighbours lead."""
        self._shifts, self._heads, self._tails = regularisation * signs, heads, tails
        self._block = block
        size = len(signs)
        self._keys = np.minimum(heads, tails) * size + np.maximum(heads, tails)
        is_live, is_left = np.ones(len(heads), dtype=bool), np.ones(size, dtype=bool)
        is_sparse, self._levels = is_left.copy(), list[_Level]()
        is_sparse[block.rows] = is_sparse[block.columns] = False
        ties = np.random.default_rng(0).random(size)
        while True:
            low, high = np.divmod(self._keys[live := np.flatnonzero(is_live)], size)
            degrees = np.bincount(np.append(low, high), minlength=size)
            is_pivot = is_left & is_sparse & (degrees <= _MOST_NEIGHBOURS)
            ranks = np.where(is_pivot, degrees + ties + _MOST_NEIGHBOURS * is_late, np.inf)
            is_pivot[np.where(ranks[low] > ranks[high], low, high)] = False
            if is_pivot.sum() < _LEAST_LEVEL or len(self._levels) == _MOST_LEVELS:
                break
            touched = is_pivot[low] | is_pivot[high]
            is_live[live[touched]], is_left[is_pivot] = False, False
            self._levels.append(self._level(live[touched], is_pivot))
            is_live = np.append(is_live, np.ones(len(self._keys) - len(is_live), dtype=bool))

        is_row = np.zeros(size, dtype=bool)
        is_row[block.rows] = True
        if is_late[block.rows].sum() <= len(block.columns) / _LEAST_LEVEL:
            is_row &= ~is_late  # a few equalities are safer with LAPACK's pivoting
        busier = np.asarray(np.where(degrees[low] > degrees[high], low, high))
        is_row[busier[is_row[low] & is_row[high]]] = False
        self._rows, self._core = np.flatnonzero(is_row), np.flatnonzero(is_left & ~is_row)
        self._is_sparse = ~is_left
        places = np.zeros(size, dtype=np.intp)
        places[self._rows], places[self._core] = map(np.arange, map(len, (self._rows, self._core)))
        low, high = np.where(is_row[high], [high, low], [low, high])
        self._in_table, self._in_core = (
            (live[own], places[low[own]], places[high[own]]) for own in (is_row[low], ~is_row[low])
        )
        self._places, self._is_row = places, is_row
        self._table = np.empty(0)

    @property
    def is_small(self) -> bool:
        """Whether the sparse part left little beside the block's columns."""
        return len(self._core) <= _LARGEST_CORE * len(self._block.columns)

    def _level(self, edges: Array, is_pivot: Array) -> _Level:
        size = len(is_pivot)
        low, high = np.divmod(self._keys[edges], size)
        pivots, others = np.where(is_pivot[low], [low, high], [high, low])
        order = np.lexsort((others, pivots))
        edges, pivots, others = edges[order], pivots[order], others[order]
        later = np.searchsorted(pivots, pivots, side="right") - np.arange(len(edges)) - 1
        first = np.arange(len(edges)).repeat(later)
        second = first + 1 + np.arange(len(first)) - (later.cumsum() - later)[first]
        filled = others[first] * size + others[second]
        self._keys = np.append(self._keys, np.setdiff1d(filled, self._keys))
        order = self._keys.argsort()
        targets = order[np.searchsorted(self._keys, filled, sorter=order)]
        return _Level(edges, pivots, others, first, second, targets)

    def factorise(self, diagonal: Array, values: Array) -> None:
        self._diagonal, self._values, self._factors = diagonal, values, list[Array]()
        self._pivots = pivots = diagonal + self._shifts * (diagonal == 0)
        values = np.append(values, np.zeros(len(self._keys) - len(values)))
        for level in self._levels:
            own = values[level.edges]
            self._factors.append(factors := own / pivots[level.pivots])
            pivots -= np.bincount(level.others, factors * own, len(pivots))
            values -= np.bincount(
                level.targets, factors[level.first] * own[level.second], len(values)
            )

        block, size = self._block, len(self._core)
        is_row, columns = self._is_row[block.rows], self._places[block.columns]
        if not self._table.size:
            self._table = np.zeros((len(self._rows), size))
            self._table[:, columns] = block.entries[is_row]
        edges, i, j = self._in_table
        self._scaled = scaled = self._table.copy()
        scaled[i, j] += values[edges]
        self._roots = np.sqrt(np.abs(pivots[self._rows]))
        scaled /= self._roots[:, None]
        core = scaled.T @ scaled
        edges, i, j = self._in_core
        core[i, j] += values[edges]
        core[j, i] += values[edges]
        kept = self._places[block.rows[~is_row]]
        core[np.ix_(kept, columns)] += block.entries[~is_row]
        core[np.ix_(columns, kept)] += block.entries[~is_row].T
        core[np.diag_indices(size)] += pivots[self._core]
        self._lu = dgetrf(core.T, overwrite_a=True)[:2]

    def _substitute(self, wanted: Array) -> Array:
        x, size = wanted.copy(), len(wanted)
        for level, factors in zip(self._levels, self._factors, strict=True):
            x -= np.bincount(level.others, factors * x[level.pivots], size)
        rows = x[self._rows] / self._roots
        x[self._core] = core = dgetrs(*self._lu, x[self._core] + rows @ self._scaled)[0]
        x[self._rows] = (self._scaled @ core - rows) / self._roots
        x[self._is_sparse] /= self._pivots[self._is_sparse]
        for level, factors in zip(self._levels[::-1], self._factors[::-1], strict=True):
            x -= np.bincount(level.pivots, factors * x[level.others], size)
        return x

    def off_diagonal(self, values: Array, x: Array) -> Array:
        """The product with x of the block, and of these values on the first edges."""
        heads, tails, block = self._heads[: len(values)], self._tails[: len(values)], self._block
        product = np.bincount(heads, values * x[tails], len(x)).astype(float)
        product += np.bincount(tails, values * x[heads], len(x))
        product[block.rows] += block.entries @ x[block.columns]
        product[block.columns] += x[block.rows] @ block.entries
        return product

    def solve(self, wanted: Array, *, refine: bool = True) -> Array:
        x, error = self._substitute(wanted), np.inf
        for _ in range(_REFINEMENTS * refine):
            residual = wanted - self._diagonal * x - self.off_diagonal(self._values, x)
            error, before = np.abs(residual).max(), error
            if not _REFINED * np.abs(wanted).max() < error < before / 2:
                break
            x += self._substitute(residual)
        return x
