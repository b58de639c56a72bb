"""The worst case of a variance or a standard deviation, by a search over its centre t.

At each t, the worst expectation of the measure's integrand gives an upper bound, which is convex
in t. The distribution that attains it has a best centre of its own, on the side where the bound
falls. A mixture of the distributions from both sides is in the ball, and gives the lower bound.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import brentq

from wdro_cvx._backend.numerics import Array, allowed_gap, product
from wdro_cvx.errors import InfiniteRiskError
from wdro_cvx.proof.bounds import Distribution, RiskBounds, SearchOptions
from wdro_cvx.proof.model import Model
from wdro_cvx.risks.deviation import Deviation, centred

_MAX_STEPS = 60  # three to six are usual; a kink at the minimum takes more
_SHARE = 0.25  # of the gap allowed, for each of the search over t and the search in λ
_FINEST = 1e-13  # the tolerance below which the search in λ sees only rounding
_FLAT = 1e-5  # a λρᵖ below this share of what the ball adds means that the ball is saturated


@dataclass(frozen=True, eq=False)
class _Trial:
    """The worst case at one centre."""

    centre: float
    bounds: RiskBounds  # of the integrand's expectation
    upper: float
    rate: float  # of ``upper`` in that expectation
    distribution: Distribution  # with the plain loss
    mean: float
    variance: float
    step: float  # from the centre to this distribution's best one


def search_centre(
    model: Model,
    v: Array,
    options: SearchOptions,
    *,
    integrand: Model,
    worst_case: Callable[[Model, Array, SearchOptions], RiskBounds],
) -> RiskBounds:
    """``integrand`` has the model's groups and cases, and takes t after the decisions v."""
    measure, integrand = model.measure, integrand.at_radius(model.transport.radius)
    assert isinstance(measure, Deviation)
    plain = {
        id(inner.evaluator): outer.evaluator
        for groups in zip(integrand.groups, model.groups, strict=True)
        for inner, outer in zip(groups[0].cases, groups[1].cases, strict=True)
    }

    def attempt(centre: float, inner: SearchOptions) -> _Trial:
        try:
            bounds = worst_case(integrand, np.append(v, centre), inner)
        except InfiniteRiskError as error:
            raise InfiniteRiskError(f"A variance takes the loss squared. {error}") from None
        found = bounds.distribution()
        parts = [replace(each, evaluator=plain[id(each.evaluator)]) for each in found.point_masses]
        found = replace(found, point_masses=parts)
        mean, _, variance = centred(found.losses(v), found.mass)
        step = measure.centre(mean, variance) - centre
        return _Trial(
            centre, bounds, *measure.bound(centre, bounds.upper), found, mean, variance, step
        )

    losses = model.losses(v)
    centre = measure.centre(*centred(losses, model.weights)[::2])
    size = measure.magnitude(losses, model.weights)
    inner = replace(options, tol=_SHARE * options.tol, hint=None, enough=-np.inf)
    trials: list[_Trial] = []
    sides: dict[bool, _Trial] = {}  # the latest on each side of the best centre
    for count in range(_MAX_STEPS):
        trials.append(trial := attempt(centre, inner))
        sides[trial.step > 0] = trial
        mixture, mean, variance = _best_mixture(measure, list(sides.values()))
        lower = measure.mean_weight * mean + measure.spread(variance)[0]
        best = min(trials, key=lambda each: (not each.bounds.proven, each.upper))
        magnitude = max(size, abs(measure.mean_weight * mean) + measure.spread(variance)[0])
        allowed = _SHARE * allowed_gap(lower, magnitude, options.tol)
        left_open = trial.upper - measure.bound(centre, trial.bounds.lower)[0]
        if trial.upper - lower <= allowed + left_open * (inner.tol < _SHARE * options.tol):
            break
        if options.is_late or trial.step == 0:
            break
        inner = replace(inner, hint=trial.bounds.multiplier or None)
        if left_open > allowed / 2:
            inner = replace(inner, tol=max(inner.tol * allowed / (4 * left_open), _FINEST))
        if len(sides) == 1:
            centre += 2**count * trial.step
        elif count % 2:  # the secant, for a smooth bound
            left, right = sides[True], sides[False]
            centre = left.centre + (right.centre - left.centre) * left.step / (
                left.step - right.step
            )
        else:  # the lowest point of the two distributions' own bounds, for a kinked one
            centre = measure.centre(mean, variance)
    return _bounds(model, best, mixture, lower, magnitude, measure.value(losses, model.weights))


def _best_mixture(
    measure: Deviation, trials: list[_Trial]
) -> tuple[list[tuple[float, _Trial]], float, float]:
    """The shares with the largest risk, and that mixture's mean and variance.

    The risk is concave in the share, and rises towards whichever lies further from the centre.
    """
    first, last = trials[0], trials[-1]
    apart = last.mean - first.mean

    def moments(share: float) -> tuple[float, float]:
        within = first.variance + share * (last.variance - first.variance)
        return first.mean + share * apart, within + share * (1 - share) * apart**2

    def slope(share: float) -> float:
        rate = measure.spread(max(moments(share)[1], np.finfo(float).tiny))[1]
        widening = last.variance - first.variance + (1 - 2 * share) * apart**2
        return measure.mean_weight * apart + rate * widening

    share = 0.0 if slope(0) <= 0 else 1.0 if slope(1) >= 0 else brentq(slope, 0, 1, maxiter=500)
    return [pair for pair in ((1 - share, first), (share, last)) if pair[0]], *moments(share)


def _bounds(
    model: Model,
    best: _Trial,
    mixture: list[tuple[float, _Trial]],
    lower: float,
    magnitude: float,
    empirical: float,
) -> RiskBounds:
    def distribution() -> Distribution:
        parts = [
            replace(part, mass=share * part.mass)
            for share, trial in mixture
            for part in trial.distribution.point_masses
        ]
        return Distribution(parts, all(trial.distribution.attained for _, trial in mixture))

    multiplier = float(product(best.rate, best.bounds.multiplier))
    is_flat = multiplier * model.transport.budget <= _FLAT * (lower - empirical)
    saturated = best.bounds.saturated or (is_flat and model.transport.p < np.inf)
    return replace(
        best.bounds,
        lower=lower,
        upper=best.upper,
        multiplier=0.0 if saturated else multiplier,
        saturated=saturated,
        magnitude=magnitude,
        distribution=distribution,
        spent=sum(share * trial.bounds.spent for share, trial in mixture),
        bound_multiplier=best.bounds.bound_multiplier and best.rate * best.bounds.bound_multiplier,
    )
