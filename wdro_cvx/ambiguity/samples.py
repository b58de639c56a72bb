"""The empirical distribution at the centre of a ball."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.inputs import (
    Names,
    column_names,
    is_dask,
    order_by_name,
    read_array,
    read_rows,
    row_names,
)
from wdro_cvx.errors import InvalidInputError

MAX_CLASSES = 32  # each is recognised on its own and has its own pieces: more is a regression


@dataclass(frozen=True, eq=False)
class Samples:
    """Checked data. It never changes, so whatever is derived from it can be kept by identity."""

    points: Array  # one flattened draw in each row, in C order; see ``rows`` for sparse ones
    weights: Array  # sums to 1
    labels: Array | None  # (n,) or (n, k)
    shape: tuple[int, ...]  # of one draw: (), (d,) or (T, d)
    columns: Names
    label_columns: Names = None
    index: Any = None  # pandas' names for the rows

    @property
    def is_scalar(self) -> bool:
        return not self.shape

    @property
    def count(self) -> int:
        return len(self.weights)

    @property
    def size(self) -> int:
        """Of one draw."""
        return int(self.points.shape[1])

    @property
    def subsample(self) -> Samples:
        """Rows in memory with the shapes and names of all: here, all of them."""
        return self

    def gathered(self, reason: str = "") -> Samples:
        return self

    def collect(self, name: str) -> Array:
        """The points or the weights, as a numpy array."""
        rows = getattr(self, name)
        return rows if isinstance(rows, np.ndarray) else np.asarray(rows.toarray())

    def take(self, rows: Array) -> Samples:
        weights = self.weights[rows]
        if not weights.any():
            raise InvalidInputError("weights is zero on every row of a subset of the samples.")
        return replace(
            self,
            points=self.points[rows],
            weights=weights / weights.sum(),
            labels=None if self.labels is None else self.labels[rows],
            index=None if self.index is None else self.index[rows],
        )

    def like(self, other: Samples, name: str, y_name: str) -> Samples:
        """These rows with the other's columns, matched by name where both have names."""
        points = self.points[:, order_by_name(self.columns, other.columns, name)]
        if max(len(self.shape), len(other.shape)) > 1 and self.shape != other.shape:
            raise InvalidInputError(
                f"{name} has draws of shape {self.shape}, but the ball's have shape {other.shape}."
            )
        if points.shape[1] != other.points.shape[1]:
            raise InvalidInputError(
                f"{name} has {points.shape[1]} columns, but the ball has {other.points.shape[1]}."
            )
        labels, known = self.labels, other.labels
        if (labels is None) != (known is None):
            fault = "is needed, since the ball has y" if labels is None else "needs a ball with y"
            raise InvalidInputError(f"{y_name} {fault}.")
        if labels is not None and known is not None:
            if labels.shape[1:] != known.shape[1:]:
                raise InvalidInputError(
                    f"{y_name} has shape {labels.shape}, but the ball's y has shape {known.shape}."
                )
            labels = labels[..., order_by_name(self.label_columns, other.label_columns, y_name)]
        if isinstance(points, np.ndarray):
            points = np.ascontiguousarray(points)
            points.flags.writeable = False
        return replace(other, points=points, weights=self.weights, labels=labels, index=self.index)


def read_samples(
    samples: Any, weights: Any, y: Any, *, name: str = "samples", y_name: str = "y"
) -> Samples:
    points = read_rows(samples, name)
    weights, y = (each.compute() if is_dask(each) else each for each in (weights, y))
    if points.ndim not in {1, 2, 3}:
        raise InvalidInputError(
            f"{name} must have shape (n,), (n, d) or (n, T, d), not {points.shape}."
        )
    if points.size == 0:
        raise InvalidInputError(f"{name} is empty: its shape is {points.shape}.")
    count = len(points)
    labels = None if y is None else _per_sample(y, y_name, count)
    return Samples(
        points if points.ndim == 2 else points.reshape(count, -1),
        _normalised(read_weights(weights, count)),
        labels,
        points.shape[1:],
        column_names(samples),
        column_names(y) if labels is not None and labels.ndim == 2 else None,
        row_names(samples),
    )


def _per_sample(value: Any, name: str, count: int) -> Array:
    array = read_array(value, name)
    check_per_sample(array.shape, name, count)
    return array.reshape(count) if array.size == count else array


def check_per_sample(shape: tuple[int, ...], name: str, count: int) -> None:
    if len(shape) not in {1, 2} or shape[0] != count or not all(shape):
        raise InvalidInputError(
            f"{name} must have one row per sample ({count}), not shape {shape}."
        )


def check_weights(weights: Array, name: str) -> None:
    for row in np.flatnonzero(weights < 0):
        raise InvalidInputError(f"{name} is negative at row {row}: {weights[row]:g}.")


def read_weights(value: Any, count: int, name: str = "weights") -> Array:
    weights = np.ones(count) if value is None else _per_sample(value, name, count)
    if weights.ndim != 1:
        raise InvalidInputError(f"{name} must have shape ({count},), not {weights.shape}.")
    check_weights(weights, name)
    if not weights.any():
        raise InvalidInputError(f"{name} is zero on every row.")
    return weights


def _normalised(weights: Array) -> Array:
    weights = weights / weights.max()  # their sum could overflow
    weights /= weights.sum()
    weights.flags.writeable = False
    return weights
