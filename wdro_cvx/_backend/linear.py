"""Sparse affine maps, cheap enough to build thousands of."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from wdro_cvx._backend.numerics import Array

_SMALL = 20_000  # below this many entries, scipy's overhead outweighs its speed


@dataclass(frozen=True, slots=True, eq=False)
class Linear:
    """A vector of affine functions of x, as triplets. By convention x[0] is 1.

    The width is left open, so that maps stay valid while coordinates are being added.
    Repeated triplets add up.
    """

    height: int
    rows: Array
    cols: Array
    vals: Array

    __array_ufunc__ = None  # array * Linear must reach __rmul__

    @staticmethod
    def constant(values: ArrayLike) -> Linear:
        flat = np.asarray(values, dtype=float).ravel()
        rows = flat.nonzero()[0]
        return Linear(flat.size, rows, np.zeros(rows.size, dtype=np.intp), flat[rows])

    @staticmethod
    def zeros(height: int) -> Linear:
        return Linear(height, np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0))

    @staticmethod
    def coordinates(cols: Array) -> Linear:
        return Linear(len(cols), np.arange(len(cols)), cols, np.ones(len(cols)))

    @staticmethod
    def of(matrix: Array | sp.sparray, cols: Array | None = None) -> Linear:
        """The map x ↦ matrix @ x[cols]."""
        if isinstance(matrix, np.ndarray):
            rows, places = matrix.nonzero()
            vals = matrix[rows, places]
        else:
            entries = matrix.tocoo()
            rows, places = entries.row.astype(np.intp), entries.col.astype(np.intp)
            vals = entries.data
        return Linear(matrix.shape[0], rows, places if cols is None else cols[places], vals)

    @staticmethod
    def stack(parts: Sequence[Linear]) -> Linear:
        if len(parts) <= 1:
            return parts[0] if parts else Linear.zeros(0)
        starts = [0, *accumulate(part.height for part in parts)]
        rows = [part.rows + start for part, start in zip(parts, starts, strict=False)]
        return Linear._joined(int(starts[-1]), rows, parts)

    @staticmethod
    def total(parts: Sequence[Linear]) -> Linear:
        """The sum of maps of one height; a single row is broadcast."""
        height = max((part.height for part in parts if part.height != 1), default=1)
        parts = [part if part.height == height else part.tile(height) for part in parts]
        return Linear._joined(height, [part.rows for part in parts], parts)

    @staticmethod
    def _joined(height: int, rows: list[Array], parts: Sequence[Linear]) -> Linear:
        cols = np.concatenate([part.cols for part in parts])
        vals = np.concatenate([part.vals for part in parts])
        return Linear(height, np.concatenate(rows), cols, vals)

    @staticmethod
    def interleave(parts: Sequence[Linear], count: int) -> Linear:
        """Cut each part into ``count`` runs, and list the first runs, then the second, ..."""
        widths = [part.height // count for part in parts]
        starts = np.cumsum([0, *widths])
        rows = [
            part.rows // max(width, 1) * starts[-1] + start + part.rows % max(width, 1)
            for part, width, start in zip(parts, widths, starts, strict=False)
        ]
        return Linear._joined(int(starts[-1]) * count, rows, parts)

    def __add__(self, other: Linear | Array | float) -> Linear:
        other = other if isinstance(other, Linear) else Linear.constant(other)
        if other.height == self.height:
            return Linear._joined(self.height, [self.rows, other.rows], [self, other])
        return Linear.total([self, other])

    def __sub__(self, other: Linear | Array | float) -> Linear:
        return self + -other

    def __neg__(self) -> Linear:
        return Linear(self.height, self.rows, self.cols, -self.vals)

    def __mul__(self, factor: Array | float) -> Linear:
        """Scale by a number, or each row by its own."""
        each = factor.ravel()[self.rows] if isinstance(factor, np.ndarray) else factor
        return Linear(self.height, self.rows, self.cols, self.vals * each)

    __rmul__ = __mul__

    def __call__(self, x: Array) -> Array:
        return np.bincount(self.rows, self.vals * x[self.cols], self.height).astype(
            float, copy=False
        )

    def pull_back(self, weights: Array, width: int) -> Array:
        """The gradient in x of ``weights @ self(x)``."""
        sums = np.bincount(self.cols, self.vals * weights.ravel()[self.rows], width)
        return sums.astype(float, copy=False)

    @property
    def is_constant(self) -> bool:
        return not self.cols.any()

    def tile(self, count: int) -> Linear:
        rows = (np.arange(count)[:, None] * self.height + self.rows).ravel()
        cols, vals = (each[None].repeat(count, axis=0).ravel() for each in (self.cols, self.vals))
        return Linear(count * self.height, rows, cols, vals)

    def take(self, sources: Array) -> Linear:
        """The rows ``sources``, which may repeat."""
        sources = sources.ravel()
        counts = np.bincount(self.rows, minlength=self.height)
        sizes = counts[sources]
        rows = np.arange(len(sources)).repeat(sizes)
        shift = (counts.cumsum() - counts)[sources] - (sizes.cumsum() - sizes)
        picked = self.rows.argsort(kind="stable")[np.arange(len(rows)) + shift[rows]]
        return Linear(len(sources), rows, self.cols[picked], self.vals[picked])

    def place(self, targets: Array, height: int) -> Linear:
        """Add row i into row ``targets[i]`` of a map of the given height."""
        return Linear(height, targets.ravel()[self.rows], self.cols, self.vals)

    def renamed(self, places: Array) -> Linear:
        """The same map of a longer x, in which entry j stands at ``places[j]``."""
        return Linear(self.height, self.rows, places[self.cols], self.vals)

    def sum_runs(self, length: int) -> Linear:
        """Add up each run of ``length`` consecutive rows."""
        return Linear(self.height // length, self.rows // length, self.cols, self.vals)

    def dot(self, weights: Array) -> Linear:
        return (self * weights).place(np.zeros(self.height, dtype=np.intp), 1).compact()

    def substitute(self, inner: Linear) -> Linear:
        """The map x ↦ self(inner(x))."""
        if self.vals.size * (inner.vals.size / max(inner.height, 1)) < _SMALL:
            return (inner.take(self.cols) * self.vals).place(self.rows, self.height).compact()
        return Linear.of(self.matrix(inner.height) @ inner.matrix())

    def times(self, matrix: Array) -> Linear:
        """Read the rows as a row-major matrix M, and return those of M @ matrix."""
        inner, outer = matrix.shape
        count = self.height // inner
        width = self.cols.max(initial=0) + 1
        keys, places = _distinct(self.rows // inner * width + self.cols)
        if len(keys) * inner < _SMALL:
            flat = np.bincount(places * inner + self.rows % inner, self.vals, len(keys) * inner)
            vals = flat.reshape(-1, inner) @ matrix
        else:
            entries = (self.vals, (places, self.rows % inner))
            vals = sp.csr_array(entries, shape=(len(keys), inner)) @ matrix
        key, column = vals.nonzero()
        rows = keys[key] // width * outer + column
        return Linear(count * outer, rows, keys[key] % width, vals[key, column])

    def compact(self) -> Linear:
        """Merge repeated triplets, and drop zeros."""
        if self.vals.size >= _SMALL:
            return Linear.of(self.matrix())
        width = self.cols.max(initial=0) + 1
        keys, places = _distinct(self.rows * width + self.cols)
        vals = np.bincount(places, self.vals, len(keys))
        kept = vals != 0
        rows, cols = np.divmod(keys[kept], width)
        return Linear(self.height, rows, cols, vals[kept])

    def matrix(self, width: int | None = None) -> sp.csr_array:
        shape = (self.height, width or self.cols.max(initial=0) + 1)
        return sp.csr_array(self.compressed(shape[1]), shape=shape)

    def compressed(self, width: int) -> tuple[Array, Array, Array]:
        """The data, indices and row pointers of its matrix, in order and with no zeros."""
        if self.vals.size >= _SMALL:
            entries = self.vals, (self.rows, self.cols)
            matrix = sp.csr_array(entries, shape=(self.height, width), dtype=float)
            matrix.eliminate_zeros()
            return matrix.data, matrix.indices, matrix.indptr
        own = self.compact()
        pointers = own.rows.searchsorted(np.arange(self.height + 1))
        return own.vals.astype(float, copy=False), own.cols, pointers


def _distinct(keys: Array) -> tuple[Array, Array]:
    """``np.unique`` with its inverse, in a third of the time on few keys."""
    order = keys.argsort()
    ordered, is_new, places = keys[order], np.ones(len(keys), dtype=bool), np.empty_like(order)
    is_new[1:] = ordered[1:] != ordered[:-1]
    places[order] = is_new.cumsum() - 1
    return ordered[is_new], places
