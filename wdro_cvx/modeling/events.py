"""The worst-case probability of an event."""

from __future__ import annotations

import cvxpy as cp

from wdro_cvx._backend.cvxpy_internals import Inequality
from wdro_cvx.ambiguity.ball import WassersteinBall
from wdro_cvx.errors import InvalidInputError
from wdro_cvx.families.event import FAMILY
from wdro_cvx.losses.expression import show
from wdro_cvx.modeling.atom import RiskAtom
from wdro_cvx.modeling.risks import checked_ball
from wdro_cvx.modeling.robust_risk import RobustRisk


def probability(event: cp.Constraint | list[cp.Constraint], ball: WassersteinBall) -> cp.Expression:
    """The largest P(event) over the ball, at the variables' current values.

    It is not convex in the decisions: read its ``value`` or certify it. To optimise under a
    chance constraint, use :func:`cvar`.

    :param event: An inequality that is affine in ξ; a list of them, which must all hold; or
        ``cp.maximum(...) >= c``, where any may. A point on the boundary is in the event.
    """
    parts = list(event) if isinstance(event, list | tuple) else [event]
    for part in (each for each in parts or [event] if not isinstance(each, Inequality)):
        raise InvalidInputError(
            "event must be an inequality in ball.xi, such as ball.xi @ w >= 1, or a list of them, "
            f"not {show(part)}."
        )
    excesses = cp.hstack([cp.vec(part.expr, order="F") for part in parts])
    return RiskAtom.of(RobustRisk("probability", cp.max(excesses), checked_ball(ball), (FAMILY,)))
