"""Consecutive windows of a backtest. While a window is fitted, the ball holds its past alone."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.samples import Samples
from wdro_cvx.analysis.calibration import calibrated_radius
from wdro_cvx.analysis.held_out import Split, folds
from wdro_cvx.analysis.parallel import workers
from wdro_cvx.analysis.refits import Fit, Replica
from wdro_cvx.analysis.subject import risks_in
from wdro_cvx.analysis.tuning import tune
from wdro_cvx.analysis.validation import Validation
from wdro_cvx.analysis.violations import violations
from wdro_cvx.errors import CalibrationError
from wdro_cvx.modeling.entries import sample_losses

_FOLDS = 5  # of a calibration, whose constants were found for so many
# Fitting to two thirds of a window moves the best radius by about √1.5, far less than a grid step.
_TUNING_FOLDS = 3


@dataclass(frozen=True, eq=False)
class Outcome:
    """One fit on the test rows that follow it."""

    fit: Fit
    losses: Array
    risk: Array
    violations: float


@dataclass(frozen=True, eq=False)
class Step:
    radius: float
    robust: Outcome
    erm: Outcome
    fits: list[Fit]  # those two, and the ones that chose the radius
    refusal: str | None  # of the calibration


def walk(
    replica: Replica, splits: list[Split], radius: float | str, confidence: float
) -> list[Step]:
    samples, given = replica.subject.ball._samples, replica.subject.ball.radius
    steps: list[Step] = []
    for train, test in splits:
        replica.centre(samples.take(train), given)
        chosen, fits, refusal = _chosen(replica, radius, confidence)
        robust = replica.fit(chosen, steps[-1].robust.fit if steps else None)
        erm = replica.fit(0.0, steps[-1].erm.fit if steps else robust) if chosen else robust
        unseen = samples.take(test)
        outcomes = _tested(replica, robust, unseen), _tested(replica, erm, unseen)
        steps.append(Step(chosen, *outcomes, [robust, erm, *fits], refusal))
    return steps


def _chosen(
    replica: Replica, radius: float | str, confidence: float
) -> tuple[float, list[Fit], str | None]:
    if not isinstance(radius, str):
        return radius, [], None
    subject, refusal = replica.subject, None
    with workers("", 1, progress=False) as pool:
        if radius == "calibrate":
            validation = Validation(subject, replica.options, pool)
            try:
                found = calibrated_radius(validation, confidence, _FOLDS, None, "auto", None)
                return found, validation.fits, None
            except CalibrationError as error:
                if not risks_in(subject.problem.objective):  # there is nothing to tune on
                    raise
                refusal = str(error)
        splits = folds(subject.ball._samples, _TUNING_FOLDS, None, None)
        tuning, fits = tune(subject, None, splits, replica.options, pool)
    return tuning.radius, fits, refusal


def _tested(replica: Replica, fit: Fit, test: Samples) -> Outcome:
    scored, kept = replica.subject.expression, test.weights > 0
    shape = (len(kept), *scored.shape)
    if not replica.adopt(fit):
        return Outcome(fit, np.full(shape, np.nan), np.full(scored.shape, np.nan), np.nan)
    replica.centre(test, 0.0)
    losses, measure = sample_losses(scored.robust_risk).reshape(shape), scored.robust_risk.measure
    risk = np.apply_along_axis(measure.value, 0, losses[kept], test.weights[kept])
    return Outcome(fit, losses, risk, violations(replica.subject)[0])
