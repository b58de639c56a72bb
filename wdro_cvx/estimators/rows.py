"""Weights, and the rows on which a radius is chosen."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, pairwise
from numbers import Real
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils.sparsefuncs import mean_variance_axis

from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.samples import read_weights

_MAX_REPEATS = 100_000  # rows that counts may add; past it, their proportions are kept
_FEW_ROWS = 10  # fewer distinct rows cannot show whether ties are rare


def read_sample_weight(value: Any, count: int) -> Array:
    """A number stands for every row, as in scikit-learn."""
    is_number = isinstance(value, Real) or getattr(value, "shape", None) == ()
    return read_weights(np.full(count, value) if is_number else value, count, "sample_weight")


def distinct_rows(X: Array, y: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Each distinct row that has weight, with its total weight and its number of copies.

    They come in an order of their own: scikit-learn wants a fit to depend neither on the order of
    the rows, nor on whether a row is repeated or weighted.
    """
    waves = np.cos(np.arange(X.shape[1]))  # either way below, equal rows round alike
    keys = _sorted(X) @ waves if sp.issparse(X) else np.einsum("ij,j->i", X, waves)
    rows = np.lexsort((keys, y))
    rows = rows[weights[rows] > 0]
    is_copy = np.append(False, (np.diff(keys[rows]) == 0) & (np.diff(y[rows]) == 0))
    suspects = np.flatnonzero(is_copy)
    is_copy[suspects] = np.ravel((X[rows[suspects]] != X[rows[suspects - 1]]).sum(axis=1)) == 0
    places = np.cumsum(~is_copy) - 1
    return rows[~is_copy], np.bincount(places, weights[rows]), np.bincount(places)


def independent_rows(X: Array, y: Array, weights: Array) -> tuple[Array, Array]:
    """Rows that may stand for independent samples, and their weights.

    Copies of one sample stay one row, or a fold would be tested on what it was fitted to. But in
    discrete data equal rows are separate samples, and a whole-number weight counts them.
    """
    rows, totals, counts = distinct_rows(X, y, weights)
    if not _has_chance_ties(chain([y[rows]], _columns(X, rows)), len(rows)):
        return rows, totals
    if (weights % 1 == 0).all():
        counts = np.ceil(totals * min((len(y) + _MAX_REPEATS) / totals.sum(), 1)).astype(int)
    return rows.repeat(counts), (totals / counts).repeat(counts)


def deviations(X: Any) -> Array:
    """Each column's standard deviation."""
    return np.sqrt(mean_variance_axis(X, 0)[1]) if sp.issparse(X) else X.std(axis=0)


def _sorted(X: Any) -> Any:
    return X if X.has_sorted_indices else X.sorted_indices()


def _columns(X: Any, rows: Array) -> Iterator[Array]:
    """Of a sparse column, the stored entries alone."""
    if not sp.issparse(X):
        return (column[rows] for column in X.T)
    table = X[rows].tocsc()
    return (table.data[start:stop] for start, stop in pairwise(table.indptr))


def _has_chance_ties(columns: Iterator[Array], count: int) -> bool:
    """Whether a pair of equal rows is expected, if columns agree as often as in distinct rows."""
    if count < _FEW_ROWS:
        return True
    pairs = expected = count * (count - 1) / 2
    for column in columns:
        sizes = np.unique(column[column != 0], return_counts=True)[1]
        sizes = np.append(sizes, count - sizes.sum())  # the zeros, stored or not
        if (expected := expected * float(sizes @ (sizes - 1)) / (2 * pairs)) < 1:
            return False
    return True
