"""The search for the least radius at which the bounds clear their confidence limits."""

from __future__ import annotations

import numpy as np

from wdro_cvx.analysis.validation import SOLVE_ERROR, Trial, Validation
from wdro_cvx.errors import CalibrationError

_WINDOW = 0.1  # standard errors by which the robust value may pass the limit
_ENOUGH_TRIALS = 7  # once some radius works
_MAX_TRIALS = 12
_STEP = 4.0  # the factor by which a radius moves where the secant cannot be trusted
_RESOLUTION = 1.25  # radii within this factor of each other are not told apart
_VANISHED = 1e-2  # the share of its first value at which a held-out risk counts as 0


def least_radius(validation: Validation, first: float, confidence: float) -> Trial:
    """The least radius whose margin is not negative.

    The margin is not monotone and each value costs a cross-validation, which rules out scipy's
    root finders: they need a bracket first.
    """
    trials: list[Trial] = []
    radius: float | None = first
    while radius is not None and len(trials) < _MAX_TRIALS:
        trials.append(validation.trial(radius, confidence))
        good = min((t for t in trials if t.margin >= 0), key=lambda t: t.radius, default=None)
        if good and (good.margin <= _WINDOW or len(trials) >= _ENOUGH_TRIALS):
            return good
        if good and _is_noiseless(good, trials[0]):
            return good
        radius = _narrowed(trials, good) if good else _explored(trials)
    raise _refusal(trials, confidence)


def _is_noiseless(good: Trial, first: Trial) -> bool:
    """Separable or exact data would lead the search to radius 0, and say nothing of rare errors."""
    return good.size <= max(_VANISHED * first.size, SOLVE_ERROR * abs(good.bound))


def _secant(trial: Trial, trials: list[Trial]) -> float:
    """Where the margin should be in the window, by the line through this and the nearest trial."""
    others = [t for t in trials if t is not trial and t.margin > -np.inf]
    slope = trial.slope
    if others:
        other = min(others, key=lambda t: abs(np.log(t.radius / trial.radius)))
        rise = (other.margin - trial.margin) / (other.radius - trial.radius)
        slope = rise if rise > 0 else slope
    return trial.radius + (_WINDOW / 2 - trial.margin) / (slope or np.finfo(float).tiny)


def _narrowed(trials: list[Trial], good: Trial) -> float:
    """The next radius below one that works: by the secant, or by bisection if that strays."""
    below = max((t for t in trials if t.radius < good.radius), key=lambda t: t.radius, default=None)
    if below is None:
        return max(_secant(good, trials), good.radius / (2 * _STEP))
    guess = _secant(min(below, good, key=lambda t: abs(t.margin)), trials)
    if below.radius < guess < good.radius:
        return guess
    return float(np.sqrt(below.radius * good.radius))


def _explored(trials: list[Trial]) -> float | None:
    """The margin rises with the radius, then falls as the fit degenerates: look for its peak."""
    best = max(trials, key=lambda t: (t.margin, -t.radius))
    if best.margin == -np.inf:
        return best.radius / _STEP
    largest = max(trials, key=lambda t: t.radius)
    # A dip or a plateau just past the best may be noise, or a step of a count.
    is_near = largest.radius < 2 * best.radius or largest.margin >= best.margin - _WINDOW
    if largest is not best and largest.margin > -np.inf and is_near:
        return 2 * largest.radius
    above = min((t.radius for t in trials if t.radius > best.radius), default=np.inf)
    below = max((t.radius for t in trials if t.radius < best.radius), default=best.radius / _STEP)
    if above > _RESOLUTION * best.radius and above / best.radius >= min(best.radius / below, 2):
        return min(_secant(best, trials), _STEP * best.radius, float(np.sqrt(best.radius * above)))
    return float(np.sqrt(below * best.radius)) if best.radius > _RESOLUTION * below else None


def _refusal(trials: list[Trial], confidence: float) -> CalibrationError:
    best, reasons = max(trials, key=lambda t: t.margin), []
    if best.margin > -np.inf:
        reasons.append(
            f"the nearest is radius {best.radius:.4g}, where the bound is "
            f"{best.bound:.4g} and would need to be {best.limit:.4g}"
        )
    if ends := [t for t in trials if t.margin == -np.inf]:
        end = min(ends, key=lambda t: t.radius)
        reasons.append(f"at radius {end.radius:.4g}, {end.obstacle}")
    return CalibrationError(
        f"No radius reaches confidence {confidence:g}: {'; '.join(reasons)}. That happens with few "
        "samples or a weak signal. Lower the confidence, add samples, or let the labels move too."
    )
