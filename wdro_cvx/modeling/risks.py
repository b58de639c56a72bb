"""Risks as cvxpy expressions."""

from __future__ import annotations

from numbers import Real
from typing import Any

import cvxpy as cp

from wdro_cvx._backend.expressions import show
from wdro_cvx.ambiguity.ball import WassersteinBall
from wdro_cvx.ambiguity.inputs import read_level, read_number
from wdro_cvx.errors import InvalidInputError
from wdro_cvx.families import LOSS_FAMILIES
from wdro_cvx.losses.smooth import SmoothLoss
from wdro_cvx.modeling.atom import RiskAtom
from wdro_cvx.modeling.robust_risk import RobustRisk
from wdro_cvx.risks.cvar import CVaR


def checked_ball(ball: Any) -> WassersteinBall:
    if not isinstance(ball, WassersteinBall):
        raise InvalidInputError(f"ball must be a wd.WassersteinBall, not {type(ball).__name__}.")
    return ball


def checked_loss(loss: Any) -> cp.Expression | SmoothLoss:
    if isinstance(loss, SmoothLoss):
        return loss
    if isinstance(loss, Real):
        loss = cp.Constant(loss)
    if not isinstance(loss, cp.Expression):
        raise InvalidInputError(
            f"loss must be a cvxpy expression in ball.xi or a wd.SmoothLoss, not {show(loss)}."
        )
    if loss.size == 0:
        raise InvalidInputError(f"loss is empty: {show(loss)} has shape {loss.shape}.")
    return loss


def expectation(loss: cp.Expression | SmoothLoss, ball: WassersteinBall) -> cp.Expression:
    """The largest E[loss] over the ball, as a convex cvxpy expression.

    :param loss: An expression in ``ball.xi``, ``ball.y``, variables and parameters, or a
        :class:`SmoothLoss`. A vector or a matrix gives a risk of the same shape, in which each
        entry takes its own worst case.
    """
    return RiskAtom.of(
        RobustRisk("expectation", checked_loss(loss), checked_ball(ball), LOSS_FAMILIES)
    )


def cvar(
    loss: cp.Expression | SmoothLoss,
    ball: WassersteinBall,
    *,
    level: float = 0.95,
    mean_weight: float = 0.0,
) -> cp.Expression:
    """The largest mean_weight·E[loss] + CVaR(loss) over the ball, with one worst case for both.

    CVaR is the mean of the worst 1 − ``level`` of the outcomes. ``cvar(g, ball) <= 0`` makes
    g ≤ 0 hold with probability at least ``level`` under every distribution in the ball. For a
    vector g that holds entry by entry; ``cvar(cp.max(g), ball) <= 0`` asks it of all at once.
    """
    measure = CVaR(1 - read_level(level, "level"), read_number(mean_weight, "mean_weight"))
    return RiskAtom.of(
        RobustRisk("cvar", checked_loss(loss), checked_ball(ball), LOSS_FAMILIES, measure)
    )
