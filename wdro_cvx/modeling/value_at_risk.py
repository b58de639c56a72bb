"""The worst-case value at risk."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property, partial

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.numerics import Array, allowed_gap, ratio
from wdro_cvx.ambiguity.ball import WassersteinBall
from wdro_cvx.ambiguity.inputs import read_level
from wdro_cvx.errors import UnsupportedLossError
from wdro_cvx.families import LOSS_FAMILIES
from wdro_cvx.losses.smooth import SmoothLoss
from wdro_cvx.modeling.atom import RiskAtom
from wdro_cvx.modeling.events import probability_of
from wdro_cvx.modeling.quantile_risk import QuantileRisk, case_of, largest_size, staying
from wdro_cvx.modeling.recognition import Recognized
from wdro_cvx.modeling.risks import checked_ball, checked_loss
from wdro_cvx.modeling.robust_risk import RobustRisk
from wdro_cvx.modeling.supremum import Supremum
from wdro_cvx.proof.bounds import Distribution, RiskBounds, SearchOptions
from wdro_cvx.proof.model import Model
from wdro_cvx.risks.cvar import CVaR
from wdro_cvx.risks.expectation import Expectation
from wdro_cvx.risks.quantile import MASS_ROUNDING

_MAX_STEPS = 200  # of doubling, then of bisection: enough for any units
_NARROW = 1e-2  # of the tolerance: where the bisection stops
_SECANT = 1e-5  # of the way from the empirical quantile: a narrower secant is mostly rounding
#: Where a probability is flat in t, its error decides the quantile.
PROBABILITY_TOL = 1e-9
_SHARES = (0.0, 0.5, 0.8)  # of α to give up, try after try, where only CVaR bounds the quantile
_WIDER_TAIL = 1.01  # a worst case of CVaR must move a little more than α to raise the quantile


def value_at_risk(
    loss: cp.Expression | SmoothLoss, ball: WassersteinBall, *, level: float = 0.95
) -> cp.Expression:
    """The least t such that P(loss ≥ t) ≤ 1 − ``level`` for every distribution in the ball.

    It is not convex in the decisions, but :class:`Problem` minimises it or bounds it from above,
    as a chance constraint. It is exact for a piecewise-linear loss, and an interval otherwise.
    """
    alpha = 1 - read_level(level, "level", strict=True)
    return RiskAtom.of(ValueAtRisk("value_at_risk", checked_loss(loss), checked_ball(ball), alpha))


def safe_form(
    loss: cp.Expression | SmoothLoss, ball: WassersteinBall, alpha: float, given_up: Array
) -> RobustRisk:
    """A convex risk that is at least the value at risk, whichever samples are ``given_up``.

    If those have mass m, and may land anywhere, the rest must keep P(loss > t) ≤ (α − m)/(1 − m)
    in a ball of radius ρ/(1 − m)^(1/p). Their CVaR at that level is such a t.
    """
    weights = ball._samples.weights * ~given_up
    lost = float(ball.weights @ given_up)
    if (kept := 1 - lost) < 1:
        samples = replace(ball._samples, weights=weights / weights.sum())
        ball = ball._around(samples, ball.radius / kept ** (1 / ball.p))
    if (left := alpha - lost) <= MASS_ROUNDING * alpha:
        return Supremum(loss, ball)
    return RobustRisk("cvar", loss, ball, LOSS_FAMILIES, CVaR(left / kept, 0.0))


def worst_samples(losses: Array, weights: Array, mass: float, count: int | None = None) -> Array:
    """A mask of the samples with the largest losses: as many as fit in ``mass``, or ``count``."""
    order, mask = np.argsort(-losses, kind="stable")[:count], np.zeros(len(losses), dtype=bool)
    mask[order] = np.cumsum(weights[order]) <= mass
    return mask


class ValueAtRisk(QuantileRisk):
    @cached_property
    def _exceedance(self) -> RobustRisk:
        """P(loss ≥ t), in which t is the last entry of the decisions."""
        return probability_of(self.loss - cp.Variable(), self.ball)

    def exceedance(self, radius: float) -> Recognized | None:
        """None unless loss ≥ t is a union of polytopes."""
        if not isinstance(self.loss, cp.Expression):
            return None
        try:
            return self._exceedance.read(radius)
        except UnsupportedLossError:
            return None

    def _bound(self, model: Model, v: Array, options: SearchOptions) -> RiskBounds:
        """By bisection: P(loss ≥ t) falls as t rises from the empirical quantile."""
        if (exceedance := self.exceedance(model.transport.radius)) is None:
            return self._between_cvars(model, v, options)
        fine, alpha = replace(options, tol=PROBABILITY_TOL, hint=None), self.measure.alpha
        low = start = model.empirical(v)
        size = step = largest_size(model, v) or model.transport.radius
        high, multiplier = np.inf, 0.0
        below: RiskBounds | None = None
        above: RiskBounds | None = None
        for _ in range(_MAX_STEPS):
            if high - low <= allowed_gap(low, size, _NARROW * options.tol) or options.is_late:
                break
            t, step = (low + high) / 2 if above else low + step, 2 * step
            found = exceedance.bound(fine, np.append(v, t))
            if found.upper <= alpha * (1 + 2 * MASS_ROUNDING):
                high, above = t, found
            elif not options.is_late:
                low, below = t, found
            if above and below and high - low > _SECANT * (high - start):
                # The budget that makes P(t) = α is ρᵖ + (α − P)/λ, to first order, at either end.
                costs = [ratio(abs(alpha - end.upper), end.multiplier) for end in (below, above)]
                multiplier = float(ratio(high - low, sum(costs))) if all(costs) else multiplier
        distribution, proven = partial(_with_loss, model, below), above is None or above.proven
        return RiskBounds(low, high, proven, multiplier, False, size, distribution)

    def _between_cvars(self, model: Model, v: Array, options: SearchOptions) -> RiskBounds:
        """From below, the quantile of a worst case of CVaR; from above, the best safe form."""
        alpha, ball = (
            self.measure.alpha,
            self.ball._around(self.ball._samples, model.transport.radius),
        )
        is_local = ball.p == np.inf
        measure = Expectation() if is_local else CVaR(min(_WIDER_TAIL * alpha, 1.0), 0.0)
        moving = RobustRisk(self.name, self.loss, ball, self.families, measure).read()
        distribution = moving.family.worst_case(moving.model, v, options).distribution()
        losses, reached = distribution.losses(v), np.full(len(ball.weights), -np.inf)
        origins = np.concatenate([part.origin for part in distribution.point_masses])
        np.maximum.at(reached, origins, losses)
        shares = (1 + MASS_ROUNDING,) if is_local else _SHARES
        masks = (worst_samples(reached, ball.weights, share * alpha) for share in shares)
        forms = (safe_form(self.loss, ball, alpha, mask).read() for mask in masks)
        best = min(
            (form.bound(replace(options, memory={}), v) for form in forms), key=lambda b: b.upper
        )
        lower = self.measure.value(losses, distribution.mass)
        return replace(best, lower=lower, saturated=False, distribution=lambda: distribution)


def _with_loss(model: Model, bounds: RiskBounds | None) -> Distribution:
    """The worst case of an event, with the loss in place of the event's indicator."""
    if bounds is None:
        return staying(model)
    return Distribution(
        [
            replace(part, evaluator=case_of(model, part.origin[0], part.flipped).evaluator)
            for part in bounds.distribution().point_masses
        ],
        attained=False,
    )
