"""The radius past which the worst case is the loss's maximum (Azizian et al. 2023)."""

from __future__ import annotations

import cvxpy as cp
import numpy as np
from scipy.optimize import bisect

from wdro_cvx._backend.numerics import allowed_gap
from wdro_cvx.errors import InfiniteRiskError
from wdro_cvx.modeling.atom import as_atom
from wdro_cvx.modeling.robust_risk import RobustRisk
from wdro_cvx.proof.bounds import SearchOptions
from wdro_cvx.risks.deviation import Deviation

_AMPLE = 10.0  # times the samples' spread: the first radius tried on an unbounded support
_WIDER = (1.0, 1e2, 1e4)  # multiples of it; past the last, the ball is taken never to saturate
_VANISHING = (1e-6, 1e-8)  # multipliers that stand for 0, relative to the natural one
_SAME_COST = 1.01  # moves that lengthen by less than this between the two have converged
_VALUE_TOL = 1e-9  # the value is flat near saturation, so the radius keeps about half its digits
_RADIUS_TOL = 1e-6


def critical_radius(risk: cp.Expression) -> float:
    """The radius at which the variables' current values saturate the ball; inf if they never do.

    It is the cost of moving the mass that the risk counts to the nearest maximisers of the loss,
    to about four digits. For a general loss, those come from a local search.
    """
    plain = as_atom(risk).robust_risk.unregularised
    ball = plain.ball
    transport = ball._transport
    diameter = transport.widest if transport.widest < np.inf else 0.0
    ample = diameter or _AMPLE * (transport.spread(ball._samples.points) or ball.radius or 1.0)
    if ball.flip_cost < np.inf:
        ample += ball.flip_cost ** (1 if ball.p == np.inf else 1 / ball.p)
    # A variance's saturated worst case is a mixture, whose cost is not the least.
    find = _by_value if ball.p == np.inf or isinstance(plain.measure, Deviation) else _by_cost
    try:
        found = (find(plain, ample * factor) for factor in ((2,) if diameter else _WIDER))
        return next((radius for radius in found if radius is not None), np.inf)
    except InfiniteRiskError:
        return np.inf


def _by_cost(risk: RobustRisk, ample: float) -> float | None:
    """What the moves cost as their multiplier vanishes. None if the ample radius is too small."""
    costs = []
    for multiplier in _VANISHING:
        bounds = risk.read(ample).bound(SearchOptions(_VALUE_TOL, prove=False, free=multiplier))
        if not bounds.saturated:
            return None
        costs.append(bounds.spent ** (1 / risk.ball.p))
    # Moves that lengthen as the multiplier falls approach a supremum that no point attains.
    is_attained = risk.ball._transport.is_bounded or costs[1] <= _SAME_COST * costs[0]
    return float(costs[1]) if is_attained else np.inf


def _by_value(risk: RobustRisk, ample: float) -> float | None:
    """The least radius that reaches the maximum. None if the ample one does not."""
    options = SearchOptions(_VALUE_TOL, prove=False)
    top = risk.read(ample).bound(options)
    if not risk.read(ample).is_saturated(top):
        return None
    enough = top.lower - allowed_gap(top.lower, top.magnitude, _VALUE_TOL)

    def side(share: float) -> int:
        return 1 if risk.read(share * ample).bound(options).lower >= enough else -1

    return 0.0 if side(0) > 0 else ample * bisect(side, 0, 1, rtol=_RADIUS_TOL)
