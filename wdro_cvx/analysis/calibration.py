"""The radius at which the robust value bounds the fitted decision's true risk.

Azizian, Iutzeler and Malick (2023) show that one of order 1/√n does. Its constant is unknown, so
we look for the radius at which the robust value meets a confidence limit on the held-out risk.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from wdro_cvx.ambiguity.inputs import read_confidence, read_number, read_random_state
from wdro_cvx.analysis.held_out import folds
from wdro_cvx.analysis.parallel import workers
from wdro_cvx.analysis.refits import Fit, chosen_risk, warn_if_inaccurate
from wdro_cvx.analysis.validation import HeldOut, Validation
from wdro_cvx.errors import CalibrationError
from wdro_cvx.problem import Problem

_WINDOW = 0.1  # standard errors by which the robust value may pass the limit
_ENOUGH_TRIALS = 7  # once some radius works
_MAX_TRIALS = 12
_STEP = 4.0  # the factor by which a radius moves where the secant cannot be trusted
_RESOLUTION = 1.25  # radii within this factor of each other are not told apart
_SOLVE_ERROR = 1e-5  # relative; two solves at the default tolerance agree within it
_VANISHED = 1e-2  # the share of its first value at which a held-out risk counts as 0


@dataclass(frozen=True, kw_only=True)
class Calibration:
    """What :func:`~wdro_cvx.calibrate_radius` returns."""

    radius: float
    #: The risk's robust value at that radius.
    bound: float
    #: With which ``bound`` is at least the true risk. It is estimated, not proven.
    confidence: float
    #: The cross-validated risk, before any shift.
    held_out_risk: float
    #: How many times the problem was solved.
    fits: int
    #: Whether each of those solves is proven, to within its tolerance.
    fits_proven: bool

    def __repr__(self) -> str:
        return (
            f"Calibration\n"
            f"  radius         {self.radius:.4g}\n"
            f"  bound on risk  {self.bound:.4g}, with confidence {self.confidence:g} "
            f"(estimated, not proven)\n"
            f"  held-out risk  {self.held_out_risk:.4g}, from {self.fits} fits"
            + ("" if self.fits_proven else ", not all proven optimal")
        )


@dataclass(frozen=True)
class _Trial:
    radius: float
    fit: Fit
    held: HeldOut | None
    margin: float  # of the robust value over the limit, in standard errors; -inf if unusable
    slope: float  # a guess of the margin's derivative in the radius


def calibrate_radius(
    problem: Problem,
    *,
    confidence: float = 0.95,
    shift: float = 0.0,
    cv: Any = 5,
    groups: Any = None,
    risk: cp.Expression | None = None,
    random_state: Any = 0,
    n_jobs: int | None = None,
    progress: bool = True,
    solve_options: Mapping[str, Any] | None = None,
) -> Calibration:
    """Find the radius at which the robust value bounds the fitted decision's true risk.

    The confidence is estimated by cross-validation, not proven. The ball keeps its radius.
    The last options are :func:`compare`'s.

    :param shift: The bound should survive any shift of the distribution by this distance.
    :param cv: A number of shuffled folds, or a scikit-learn splitter.
    :param groups: Passed to the splitter.
    :param random_state: A seed or a numpy generator, for the shuffle.
    :raises CalibrationError: If no radius reaches the confidence.
    """
    chosen = chosen_risk(problem, risk)
    confidence, shift = read_confidence(confidence), read_number(shift, "shift")
    pairs = folds(chosen.ball._samples, cv, groups, read_random_state(random_state))
    with workers("calibrate_radius", n_jobs, progress) as pool:
        validation = Validation(problem, chosen, pairs, solve_options, pool)
        found = _search(validation, confidence)
        fit = validation.fit(found.radius + shift) if shift else found.fit
    if reason := _why_unusable(fit) if shift else None:
        raise CalibrationError(
            f"The samples need radius {found.radius:.4g}, but with the shift of {shift:g} added, "
            f"{reason}. Ask for a smaller shift."
        )
    warn_if_inaccurate(validation.fits)
    assert found.held is not None
    return Calibration(
        radius=float(found.radius + shift),
        bound=float(fit.robust),
        confidence=confidence,
        held_out_risk=found.held.mean,
        fits=len(validation.fits),
        fits_proven=all(each.proven for each in validation.fits),
    )


def cross_validated_radius(problem: Problem, random_state: Any, n_jobs: int | None) -> float:
    """Of a few radii, the one with the least held-out risk."""
    chosen = chosen_risk(problem, None)
    samples = chosen.ball._samples
    count = min(5, int(np.count_nonzero(samples.weights)))
    if count < 2:
        return 1.0
    with workers("cross-validation", n_jobs, progress=False) as pool:
        pairs = folds(samples, count, None, read_random_state(random_state))
        validation = Validation(problem, chosen, pairs, None, pool)
        radii = validation.first_guess * 3.0 ** np.arange(1, -4, -1)
        risks = [held.mean if (held := validation.trial(r)[1]) else np.inf for r in radii]
    return float(radii[np.argmin(risks)])


def _why_unusable(fit: Fit) -> str | None:
    """Why no larger radius is worth a try."""
    if fit.values is None:
        return f"the problem is {fit.status}"
    if abs(fit.robust - fit.empirical) <= _SOLVE_ERROR * abs(fit.robust):
        return "the fit ignores ξ, so the ball adds nothing to its risk on the samples"
    return None


def _try(validation: Validation, radius: float, confidence: float) -> _Trial:
    fit, held = validation.trial(radius)
    if held is None:
        return _Trial(radius, fit, held, -np.inf, 0.0)
    noise = _SOLVE_ERROR * abs(held.mean)
    error = max(held.error, _WINDOW**2 * noise, np.finfo(float).tiny)
    excess = fit.robust - held.upper_limit(confidence)
    margin = excess / error
    # A fit that ignores ξ clears the limit by luck alone, unless its loss is constant.
    if _why_unusable(fit):
        margin = 0.0 if held.error <= noise and excess >= -10 * noise else -np.inf
    return _Trial(radius, fit, held, margin, abs(fit.robust - fit.empirical) / (radius * error))


def _search(validation: Validation, confidence: float) -> _Trial:
    """The least radius whose margin is not negative.

    The margin is not monotone and each value costs a cross-validation, which rules out scipy's
    root finders: they need a bracket first.
    """
    trials: list[_Trial] = []
    radius: float | None = validation.first_guess
    while radius is not None and len(trials) < _MAX_TRIALS:
        trials.append(_try(validation, radius, confidence))
        good = min((t for t in trials if t.margin >= 0), key=lambda t: t.radius, default=None)
        if good and (good.margin <= _WINDOW or len(trials) >= _ENOUGH_TRIALS):
            return good
        if good and _is_noiseless(good, trials[0]):
            return good
        radius = _narrowed(trials, good) if good else _explored(trials)
    raise _refusal(trials, confidence)


def _is_noiseless(good: _Trial, first: _Trial) -> bool:
    """Separable or exact data would lead the search to radius 0, and say nothing of rare errors."""
    now, before = (abs(t.held.mean) + t.held.error if t.held else 0.0 for t in (good, first))
    return now <= max(_VANISHED * before, _SOLVE_ERROR * abs(good.fit.robust))


def _secant(trial: _Trial, trials: list[_Trial]) -> float:
    """Where the margin should be in the window, by the line through this and the nearest trial."""
    others = [t for t in trials if t is not trial and t.margin > -np.inf]
    slope = trial.slope
    if others:
        other = min(others, key=lambda t: abs(np.log(t.radius / trial.radius)))
        rise = (other.margin - trial.margin) / (other.radius - trial.radius)
        slope = rise if rise > 0 else slope
    return trial.radius + (_WINDOW / 2 - trial.margin) / (slope or np.finfo(float).tiny)


def _narrowed(trials: list[_Trial], good: _Trial) -> float:
    """The next radius below one that works: by the secant, or by bisection if that strays."""
    below = max((t for t in trials if t.radius < good.radius), key=lambda t: t.radius, default=None)
    if below is None:
        return max(_secant(good, trials), good.radius / (2 * _STEP))
    guess = _secant(min(below, good, key=lambda t: abs(t.margin)), trials)
    if below.radius < guess < good.radius:
        return guess
    return float(np.sqrt(below.radius * good.radius))


def _explored(trials: list[_Trial]) -> float | None:
    """The margin rises with the radius, then falls as the fit degenerates: look for its peak."""
    best = max(trials, key=lambda t: (t.margin, -t.radius))
    if best.margin == -np.inf:
        return best.radius / _STEP
    above = min((t.radius for t in trials if t.radius > best.radius), default=np.inf)
    below = max((t.radius for t in trials if t.radius < best.radius), default=best.radius / _STEP)
    if above > _RESOLUTION * best.radius and above / best.radius >= min(best.radius / below, 2):
        return min(_secant(best, trials), _STEP * best.radius, float(np.sqrt(best.radius * above)))
    return float(np.sqrt(below * best.radius)) if best.radius > _RESOLUTION * below else None


def _refusal(trials: list[_Trial], confidence: float) -> CalibrationError:
    best, reasons = max(trials, key=lambda t: t.margin), []
    if best.held and best.margin > -np.inf:
        reasons.append(
            f"the nearest is radius {best.radius:.4g}, where the robust value is "
            f"{best.fit.robust:.4g} and would need to be {best.held.upper_limit(confidence):.4g}"
        )
    if ends := [t for t in trials if t.margin == -np.inf]:
        end = min(ends, key=lambda t: t.radius)
        why = _why_unusable(end.fit) or "the loss is infinite on a held-out sample"
        reasons.append(f"at radius {end.radius:.4g}, {why}")
    return CalibrationError(
        f"No radius reaches confidence {confidence:g}: {'; '.join(reasons)}. That happens with few "
        "samples or a weak signal. Lower the confidence, add samples, or let the labels move too."
    )
