"""Samples that a fit has not seen: a test set, folds, or the windows of a walk forward."""

from __future__ import annotations

from collections.abc import Iterable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from wdro_cvx._backend.extras import require
from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.ball import Data, WassersteinBall
from wdro_cvx.ambiguity.samples import Samples
from wdro_cvx.errors import CalibrationError, InvalidInputError


class Split(NamedTuple):
    """Positions of the rows to fit on, and of those to test on."""

    train: Array
    test: Array


def read_test(ball: WassersteinBall, test: Any, test_y: Any) -> Data | None:
    """Test samples, lined up with the ball's own."""
    if test is None and test_y is not None:
        raise InvalidInputError("test_y was given without test.")
    return None if test is None else ball._read(test, test_y, None, name="test", y_name="test_y")


def folds(samples: Samples, cv: Any, groups: Any, rng: np.random.Generator | None) -> list[Split]:
    """Folds with no weightless row. A number of them is shuffled, or contiguous if no ``rng``."""
    if isinstance(cv, Integral) and int(cv) >= 2:
        if groups is not None:
            raise InvalidInputError("groups needs a splitter as cv, such as GroupKFold(5).")
        rows = np.flatnonzero(samples.weights)
        if len(rows) < int(cv):
            raise CalibrationError(f"{len(rows)} samples are too few for {cv} folds.")
        parts = np.array_split(rng.permutation(rows) if rng else rows, int(cv))
        return [Split(np.setdiff1d(rows, part), np.sort(part)) for part in parts]
    given = _given(samples, cv, groups, "a number of folds, at least 2")
    splits = [Split(*(rows[samples.weights[rows] > 0] for rows in split)) for split in given]
    if not (splits := [split for split in splits if len(split.train) and len(split.test)]):
        raise InvalidInputError("cv leaves no fold with weight on both of its sides.")
    return splits


def with_gap(splits: list[Split], gap: int) -> list[Split]:
    """Contiguous folds, less the training rows within ``gap`` of the test rows."""
    splits = [
        Split(train[(train < test[0] - gap) | (train > test[-1] + gap)], test)
        for train, test in splits
    ]
    if not all(len(split.train) for split in splits):
        raise CalibrationError(
            f"A gap of {gap} rows around each fold leaves none to fit on. Use a shorter block, "
            "more folds or more samples."
        )
    return splits


def windows(samples: Samples, cv: Any) -> list[Split]:
    """A number of windows tests equal parts in turn, each after a fit on all that came before."""
    rows = np.arange(len(samples.weights))
    if isinstance(cv, Integral) and 1 <= int(cv) < len(rows):
        size = len(rows) // (int(cv) + 1)
        starts = range(len(rows) - int(cv) * size, len(rows), size)
        return [Split(rows[:start], rows[start : start + size]) for start in starts]
    splits = _given(samples, cv, None, f"a number of windows from 1 to {len(rows) - 1}")
    if not splits or not all(samples.weights[rows].any() for split in splits for rows in split):
        raise InvalidInputError("cv must give windows, each with weight on both of its sides.")
    return splits


def _given(samples: Samples, cv: Any, groups: Any, otherwise: str) -> list[Split]:
    """The splits of a splitter, which sees the samples' dates, or of a list."""
    if isinstance(cv, str) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        raise InvalidInputError(
            f"cv must be {otherwise}, a scikit-learn splitter or a list of (train, test) rows, "
            f"not {cv!r}."
        )
    data, positions = samples.points, np.arange(len(samples.weights))
    if samples.index is not None:
        data = require("pandas").DataFrame(data, samples.index, copy=False)

    def rows(given: Any) -> Array:
        # skfolio's combinatorial splitter tests on a list of runs of rows.
        return positions[np.hstack(given) if isinstance(given, list) and given else given]

    try:
        pairs = cv.split(data, samples.labels, groups) if hasattr(cv, "split") else cv
        return [Split(rows(train), rows(test)) for train, test in pairs]
    except (ValueError, TypeError, IndexError) as error:
        raise InvalidInputError(
            f"cv cannot split these samples into pairs of training and test rows: {error}"
        ) from error
