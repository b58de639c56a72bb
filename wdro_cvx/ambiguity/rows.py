"""The rows of data: a numpy array, or ``SparseRows``, which stands in for one.

Code that should scale keeps to what both do cheaply: ``len``, ``shape``, ``rows @ w``,
``weights @ rows``, ``abs``, squares, and selections ``rows[which]``. A small selection is always a
numpy array. Any other use of sparse rows makes them dense, with a warning or past a limit an error.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.lib.mixins import NDArrayOperatorsMixin

from wdro_cvx._backend.numerics import Array
from wdro_cvx.errors import InvalidInputError

MAX_DENSE_ENTRIES = 500_000_000  # 4 GB of floats
_SMALL_ENTRIES, _SMALL_ROWS = 2**20, 64  # within either, rows are simply held dense: 8 MB, a block
_QUIET_ENTRIES = 2**22  # 32 MB, which are not worth a warning


def as_rows(matrix: Any, amounts: Array | None = None, steps: Array | None = None) -> Any:
    """Rows with the values of ``matrix + amounts @ steps``, for a matrix in CSR format."""
    rows = SparseRows(matrix, amounts, steps)
    return rows.toarray() if rows.size <= _SMALL_ENTRIES or len(rows) <= _SMALL_ROWS else rows


def is_sparse(rows: Any) -> bool:
    return isinstance(rows, SparseRows) and rows._dense is None


def stacked(parts: list[Any]) -> Any:
    """Rows one below the other, sparse if any part is."""
    if not any(map(is_sparse, parts)):
        return np.concatenate(parts)
    parts = [each if is_sparse(each) else SparseRows(sp.csr_array(each)) for each in parts]
    amounts = sp.block_diag([each.amounts for each in parts]).toarray()
    matrix = sp.vstack([each.matrix for each in parts], format="csr")
    return SparseRows(matrix, amounts, np.vstack([each.steps for each in parts]))


class SparseRows(NDArrayOperatorsMixin):
    """matrix + amounts @ steps: sparse samples, each perhaps moved along a few dense steps."""

    ndim = 2

    def __init__(self, matrix: Any, amounts: Array | None = None, steps: Array | None = None):
        self._dense: Array | None = None  # once built, it alone counts: a caller may write to it
        self.matrix, self.shape, self._whole_shape = matrix, matrix.shape, matrix.shape
        self.amounts = np.zeros((len(self), 0)) if amounts is None else amounts
        self.steps = np.zeros((0, self.shape[1])) if steps is None else steps

    def __len__(self) -> int:
        return int(self.shape[0])

    @property
    def size(self) -> int:
        return len(self) * int(self.shape[1])

    def take(self, which: Any, axis: int = 0) -> Any:
        """As for one label's rows. The parts are dense together, so the limit is on the whole."""
        part = self[which] if axis == 0 else np.asarray(self).take(which, axis)
        if isinstance(part, SparseRows):
            part._whole_shape = self._whole_shape
        return part

    def __getitem__(self, key: Any) -> Any:
        which, columns = key if isinstance(key, tuple) else (key, slice(None))
        if self._dense is not None:
            return self._dense[key]
        is_whole = isinstance(columns, slice) and columns.indices(self.shape[1]) == (
            0,
            self.shape[1],
            1,
        )
        if isinstance(which, int | np.integer):
            return self[[which]][0, columns]
        if not isinstance(which, slice):
            which = np.arange(len(self))[which]
            if which.ndim != 1 or not (is_whole or isinstance(columns, slice)):
                return np.asarray(self)[key]
        elif is_whole and which.indices(len(self)) == (0, len(self), 1):
            return self
        matrix, amounts = self.matrix[which], self.amounts[which]
        if is_whole:
            return as_rows(matrix, amounts, self.steps)
        kept = np.arange(self.shape[1])[columns]
        part = SparseRows(matrix[:, np.ravel(kept)], amounts, self.steps[:, np.ravel(kept)])
        if np.ndim(kept) and len(kept) > self.shape[1] / 2:  # as when labels are left out
            return as_rows(part.matrix, part.amounts, part.steps)
        return np.asarray(part).reshape(len(part), *np.shape(kept))

    def __setitem__(self, key: Any, value: Any) -> None:
        np.asarray(self)[key] = value

    def toarray(self) -> Array:
        """A dense copy, for a caller who asked for one."""
        if prod(self._whole_shape) > MAX_DENSE_ENTRIES:
            raise InvalidInputError(
                f"This needs sparse samples of shape {self._whole_shape} as a dense array, and the "
                f"limit is {MAX_DENSE_ENTRIES:,} entries. They stay sparse for the expectation "
                "of a logistic, Huber or squared loss of one affine form, with no support, flips "
                "or constraints. Otherwise select fewer columns or rows."
            )
        dense = self.matrix.toarray()
        for amounts, step in zip(self.amounts.T, self.steps, strict=True):
            dense += np.outer(amounts, step)
        return np.asarray(dense)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if self._dense is None:
            self._dense = self.toarray()
            if self.size > _QUIET_ENTRIES:
                message = (
                    f"This makes sparse samples dense, which takes {self.size / 125e3:,.0f} MB."
                )
                warnings.warn(message, sp.SparseEfficiencyWarning, stacklevel=2)
        return np.array(self._dense, dtype=dtype, copy=copy or None)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(np.asarray(self), name)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if method == "__call__" and not options and self._dense is None:
            if ufunc is np.matmul and inputs[0] is self:
                return self.matrix @ inputs[1] + self.amounts @ (self.steps @ inputs[1])
            if ufunc is np.matmul:
                plain = inputs[0] @ self.matrix
                return plain + inputs[0] @ self.amounts @ self.steps if len(self.steps) else plain
            is_entrywise = ufunc in {np.absolute, np.square, np.multiply} and not len(self.steps)
            if is_entrywise and all(each is self for each in inputs):
                values = ufunc(*[self.matrix.data] * len(inputs))
                entries = values, self.matrix.indices, self.matrix.indptr
                return SparseRows(sp.csr_array(entries, shape=self.shape))
        return getattr(ufunc, method)(*_densified(inputs), **_densified(options))

    def __array_function__(
        self, function: Callable[..., Any], _: Any, given: Any, options: Any
    ) -> Any:
        columns: Any = given[0] if function is np.column_stack else [None]
        first, *others = columns
        if is_sparse(first) and not len(first.steps):  # labels beside the samples
            beside = sp.csr_array(np.column_stack(others))
            return SparseRows(sp.hstack([first.matrix, beside], format="csr"))
        return function(*_densified(given), **_densified(options))


def _densified(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _densified(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_densified, value))
    return np.asarray(value) if isinstance(value, SparseRows) else value
