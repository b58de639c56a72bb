"""Features, targets and weights in Dask. No more than a subsample of their rows is gathered."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from wdro_cvx._backend.extras import require
from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.chunked.inputs import as_dask_array, delayed_chunks
from wdro_cvx.ambiguity.inputs import column_names
from wdro_cvx.ambiguity.samples import check_per_sample
from wdro_cvx.errors import InvalidInputError


def read_targets(estimator: Any, X: Any, y: Any, sample_weight: Any) -> tuple[Any, Any]:
    """y and the weights, as Dask arrays with the same chunks. The ball checks their rows."""
    if X.ndim != 2 or y is None:
        raise InvalidInputError("X must have shape (n, d), and y one entry for each of its rows.")
    names, da = column_names(X), require("dask.array")
    header = np.zeros((1, len(names) if names else X.shape[1]))
    header = require("pandas").DataFrame(header, columns=names) if names else header
    validate_data(estimator, header)
    y = as_dask_array(y)
    y = y[:, 0] if y.shape[1:] == (1,) else y
    if sample_weight is None or np.isscalar(sample_weight):
        return y, da.full(
            len(y), 1.0 if sample_weight is None else sample_weight, chunks=y.chunks[:1]
        )
    check_per_sample((weights := as_dask_array(sample_weight)).shape, "sample_weight", len(y))
    return y, weights.reshape(len(y)).rechunk(y.chunks[:1])


def read_classes(y: Any, weights: Any) -> tuple[Array, Any, Array]:
    """The classes, each row's place among them, and each one's total weight."""
    if y.ndim != 1:
        raise InvalidInputError(f"y must have shape ({len(y)},), not {y.shape}.")
    dask = require("dask")
    pairs = zip(delayed_chunks(y), delayed_chunks(weights), strict=True)
    found = dask.compute(*(dask.delayed(_totals)(*pair) for pair in pairs))
    classes, totals = _totals(*(np.concatenate(each) for each in zip(*found, strict=True)))
    return classes, y.map_blocks(classes.searchsorted, meta=np.empty(0, dtype=np.intp)), totals


def _totals(y: Array, weights: Array) -> tuple[Array, Array]:
    if len(y):
        check_classification_targets(y)
    classes, codes = np.unique(y, return_inverse=True)
    return classes, np.bincount(codes, weights, len(classes))


def by_chunk(predict: Callable[[Any], Array], X: Any) -> Array:
    """The predictions alone come to this process."""
    dask = require("dask")
    shared = dask.delayed(predict, traverse=False)
    parts = dask.compute(*(dask.delayed(_unless_empty)(shared, each) for each in delayed_chunks(X)))
    return np.concatenate([part for part in parts if part is not None])


def _unless_empty(predict: Callable[[Any], Array], chunk: Any) -> Array | None:
    return predict(chunk) if len(chunk) else None
