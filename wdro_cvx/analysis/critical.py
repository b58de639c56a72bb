"""The radius past which the worst case is the loss's maximum (Azizian et al. 2023)."""

from __future__ import annotations

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.numerics import allowed_gap
from wdro_cvx.errors import InfiniteRiskError
from wdro_cvx.modeling.atom import as_atom
from wdro_cvx.modeling.robust_risk import RobustRisk
from wdro_cvx.proof.bounds import SearchOptions


def critical_radius(risk: cp.Expression) -> float:
    """The radius at which the variables' current values saturate the ball; inf if they never do.

    It is the cost of moving the mass that the risk counts to the nearest oracles of the loss,
    to about four digits. For a general loss, those come from a local search.
    """
    robust_risk = as_atom(risk).robust_risk.unregularised
    ball = robust_risk.ball
    transport = ball._transport
    reach = transport.widest if transport.widest < np.inf else 0.0
    unit = reach or 10 * (transport.spread(ball._samples.points) or ball.radius or 1.0)
    if ball.flip_cost < np.inf:
        unit += ball.flip_cost ** (1 if ball.p == np.inf else 1 / ball.p)
    find = _by_value if ball.p == np.inf else _by_cost
    try:
        found = (find(robust_risk, unit * factor) for factor in ((2,) if reach else (1, 1e2, 1e4)))
        return next((radius for radius in found if radius is not None), np.inf)
    except InfiniteRiskError:
        return np.inf


def _by_cost(robust_risk: RobustRisk, ample: float) -> float | None:
    """What the moves cost as their multiplier vanishes. None if the ample radius is too small."""
    costs = []
    for free in (1e-6, 1e-8):
        bounds = robust_risk.read(ample).bound(SearchOptions(1e-8, prove=False, free=free))
        if not bounds.saturated:
            return None
        costs.append(bounds.spent ** (1 / robust_risk.ball.p))
    # InnerMaxima that lengthen as the multiplier falls chase a supremum that no point attains.
    is_bounded = robust_risk.ball._transport.is_bounded
    return float(costs[1]) if is_bounded or costs[1] <= 1.01 * costs[0] else np.inf


def _by_value(robust_risk: RobustRisk, ample: float) -> float | None:
    """For p = inf: bisect for the least radius that reaches the maximum."""
    goal = SearchOptions(1e-9, prove=False)
    top = robust_risk.read(ample).bound(goal)
    if not robust_risk.read(ample).is_saturated(top):
        return None
    enough = top.lower - allowed_gap(top.lower, top.magnitude, 1e-9)
    if robust_risk.read(0.0).bound(goal).lower >= enough:
        return 0.0
    low, high = 0.0, ample
    while high - low > 1e-6 * high and high > 1e-12 * ample:
        middle = (low + high) / 2
        reached = robust_risk.read(middle).bound(goal).lower >= enough
        low, high = (low, middle) if reached else (middle, high)
    return high
