"""The empirical distribution at the centre of a ball."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.inputs import Names, column_names, read_array
from wdro_cvx.errors import InvalidInputError


@dataclass(frozen=True, eq=False)
class Samples:
    points: Array  # (n, d)
    weights: Array  # sums to 1
    labels: Array | None  # (n,) or (n, k)
    is_scalar: bool
    columns: Names

    def take(self, rows: Array) -> Samples:
        weights = self.weights[rows]
        if not weights.any():
            raise InvalidInputError("weights is zero on every row of a subset of the samples.")
        labels = None if self.labels is None else self.labels[rows]
        return Samples(
            self.points[rows], weights / weights.sum(), labels, self.is_scalar, self.columns
        )


def read_samples(
    samples: Any, weights: Any, y: Any, *, name: str = "samples", y_name: str = "y"
) -> Samples:
    points = read_array(samples, name)
    if points.ndim not in {1, 2}:
        raise InvalidInputError(f"{name} must have shape (n, d) or (n,), not {points.shape}.")
    if points.size == 0:
        raise InvalidInputError(f"{name} is empty: its shape is {points.shape}.")
    count = len(points)
    return Samples(
        points.reshape(count, -1),
        _normalised(read_weights(weights, count)),
        None if y is None else _per_sample(y, y_name, count),
        points.ndim == 1,
        column_names(samples),
    )


def _per_sample(value: Any, name: str, count: int) -> Array:
    array = read_array(value, name)
    if array.ndim not in {1, 2} or len(array) != count or array.size == 0:
        raise InvalidInputError(
            f"{name} must have one row per sample ({count}), not shape {array.shape}."
        )
    return array.reshape(count) if array.size == count else array


def read_weights(value: Any, count: int, name: str = "weights") -> Array:
    weights = np.ones(count) if value is None else _per_sample(value, name, count)
    if weights.ndim != 1:
        raise InvalidInputError(f"{name} must have shape ({count},), not {weights.shape}.")
    for row in np.flatnonzero(weights < 0):
        raise InvalidInputError(f"{name} is negative at row {row}: {weights[row]:g}.")
    if not weights.any():
        raise InvalidInputError(f"{name} is zero on every row.")
    return weights


def _normalised(weights: Array) -> Array:
    weights = weights / weights.max()  # their sum could overflow
    weights /= weights.sum()
    weights.flags.writeable = False
    return weights
