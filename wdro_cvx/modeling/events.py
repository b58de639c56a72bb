"""The worst-case probability of an event."""

from __future__ import annotations

import cvxpy as cp

from wdro_cvx._backend.cvxpy_internals import Inequality
from wdro_cvx._backend.expressions import show
from wdro_cvx.ambiguity.ball import WassersteinBall
from wdro_cvx.errors import InvalidInputError
from wdro_cvx.families.event import FAMILY
from wdro_cvx.modeling.atom import RiskAtom
from wdro_cvx.modeling.risks import checked_ball
from wdro_cvx.modeling.robust_risk import RobustRisk


def probability(event: cp.Constraint | list[cp.Constraint], ball: WassersteinBall) -> cp.Expression:
    """The largest P(event) over the ball.

    It is not convex in the decisions. Read its ``value``, certify it, or give :class:`Problem` the
    chance constraint ``probability(event, ball) <= eps``, for a number or a parameter ``eps``.

    :param event: An inequality that is affine in ξ; a list of them, which must all hold; or
        ``cp.maximum(...) >= c``, where any may. A point on the boundary is in the event.
    """
    parts = list(event) if isinstance(event, list | tuple) else [event]
    for part in (each for each in parts or [event] if not isinstance(each, Inequality)):
        raise InvalidInputError(
            "event must be an inequality in ball.xi, such as ball.xi @ w >= 1, or a list of them, "
            f"not {show(part)}."
        )
    if len(parts) == 1 == parts[0].size:
        low, high = parts[0].args
        return RiskAtom.of(probability_of(high - low, checked_ball(ball)))
    margins = cp.hstack([cp.vec(part.args[1] - part.args[0], order="F") for part in parts])
    return RiskAtom.of(probability_of(cp.min(margins), checked_ball(ball)))


def probability_of(margin: cp.Expression, ball: WassersteinBall) -> RobustRisk:
    """The largest P(margin ≥ 0). The event family takes the set where a loss is at most 0."""
    return RobustRisk("probability", -margin, ball, (FAMILY,))
