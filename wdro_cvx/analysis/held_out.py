"""Samples that a fit has not seen: a test set, or the folds of a cross-validation."""

from __future__ import annotations

from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.ball import WassersteinBall
from wdro_cvx.ambiguity.inputs import order_by_name
from wdro_cvx.ambiguity.samples import Samples, read_samples
from wdro_cvx.errors import CalibrationError, InvalidInputError


def read_test(ball: WassersteinBall, test: Any, test_y: Any) -> Samples | None:
    """Test samples, lined up with the ball's own."""
    own = ball._samples
    if test is None:
        if test_y is not None:
            raise InvalidInputError("test_y was given without test.")
        return None
    if (test_y is None) != (own.labels is None):
        fault = "is needed, since the ball has y" if test_y is None else "needs a ball with y"
        raise InvalidInputError(f"test_y {fault}.")
    given = read_samples(test, None, test_y, name="test", y_name="test_y")
    points = given.points[:, order_by_name(given.columns, own.columns, "test")]
    if points.shape[1] != own.points.shape[1]:
        raise InvalidInputError(
            f"test has {points.shape[1]} columns, but samples has {own.points.shape[1]}."
        )
    new, old = given.labels, own.labels
    if new is not None and old is not None and new.shape[1:] != old.shape[1:]:
        raise InvalidInputError(f"test_y has shape {new.shape}, but y has shape {old.shape}.")
    given = replace(given, points=points, columns=own.columns, shape=own.shape)
    ball._check(given, "test", "test_y")
    return given


def folds(
    samples: Samples, cv: Any, groups: Any, rng: np.random.Generator
) -> list[tuple[Array, Array]]:
    """Rows to fit on and rows to test on, none of them weightless."""
    if isinstance(cv, Integral) and int(cv) >= 2:
        if groups is not None:
            raise InvalidInputError("groups needs a splitter as cv, such as GroupKFold(5).")
        rows = rng.permutation(np.flatnonzero(samples.weights))
        if len(rows) < int(cv):
            raise CalibrationError(f"{len(rows)} samples are too few for {cv} folds.")
        parts = [np.sort(part) for part in np.array_split(rows, int(cv))]
        return [(np.setdiff1d(rows, part), part) for part in parts]
    if isinstance(cv, str) or not hasattr(cv, "split"):
        raise InvalidInputError(
            f"cv must be a number of folds, at least 2, or a scikit-learn splitter, not {cv!r}."
        )
    try:
        pairs = list(cv.split(samples.points, samples.labels, groups))
    except ValueError as error:
        raise InvalidInputError(f"cv cannot split these samples: {error}") from error
    pairs = [tuple(rows[samples.weights[rows] > 0] for rows in pair) for pair in pairs]
    pairs = [(train, test) for train, test in pairs if len(train) and len(test)]
    if not pairs:
        raise InvalidInputError("cv leaves no fold with weight on both of its sides.")
    return pairs
