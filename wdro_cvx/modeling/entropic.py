"""The entropy-regularised worst case as a risk."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import cvxpy as cp
import numpy as np

from wdro_cvx.ambiguity.ball import WassersteinBall
from wdro_cvx.ambiguity.inputs import read_number, read_random_state
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.errors import InvalidInputError
from wdro_cvx.families.entropic.family import entropic_families
from wdro_cvx.families.entropic.gibbs import Smoothing
from wdro_cvx.families.entropic.sampling import MIN_DRAWS
from wdro_cvx.losses.smooth import SmoothLoss
from wdro_cvx.modeling.atom import RiskAtom
from wdro_cvx.modeling.risks import checked_ball, checked_loss
from wdro_cvx.modeling.robust_risk import RobustRisk

_MAX_DRAWS = 1_000_000
_MAX_TOTAL_DRAWS = 100_000_000  # each keeps its weight in memory, at several λ


def entropic_expectation(
    loss: cp.Expression | SmoothLoss,
    ball: WassersteinBall,
    *,
    epsilon: float,
    sigma: float,
    draws: int | None = None,
    random_state: Any = None,
) -> cp.Expression:
    """The largest E[loss] − ε·KL(coupling | prior) over the ball (Wang, Gao and Xie 2021).

    The prior moves each sample by scale·u with u ~ N(0, σ²I), cut off at the support and
    renormalised. The ball needs p = 2 and norm 2. At radius 0 the value is the empirical risk.

    :param epsilon: The weight of the penalty, in the units of the loss.
    :param sigma: The prior's standard deviation.
    :param draws: If given, the value is sampled with this many draws for each sample, even where
        a closed form or quadrature would do.
    :param random_state: A seed or a numpy generator. It is used once, here.
    """
    loss, ball = checked_loss(loss), checked_ball(ball)
    epsilon, sigma = (
        read_number(*each, strict=True) for each in ((epsilon, "epsilon"), (sigma, "sigma"))
    )
    if ball.p != 2 or ball.norm != 2 or ball.flip_cost < np.inf:
        raise InvalidInputError(
            f"entropic_expectation needs a ball with p=2, norm=2 and no flip_cost, not {ball!r}: "
            "its prior is Gaussian. Use wd.expectation for this ball."
        )
    if draws is not None and not (
        isinstance(draws, Integral) and MIN_DRAWS <= int(draws) <= _MAX_DRAWS
    ):
        raise InvalidInputError(
            f"draws must be None or an integer from {MIN_DRAWS} to {_MAX_DRAWS:,}, not {draws!r}."
        )
    if draws is not None and int(draws) * len(ball.weights) > _MAX_TOTAL_DRAWS:
        raise InvalidInputError(
            f"draws={draws:,} for each of {len(ball.weights):,} samples is past the limit of "
            f"{_MAX_TOTAL_DRAWS:,} in all. Many samples need few draws each: lower it."
        )
    _check_room(ball._transport)
    seed = int(read_random_state(random_state).integers(2**63))
    smoothing = Smoothing(epsilon, sigma * np.sqrt(ball.cost_scale), draws, seed)
    return RiskAtom.of(
        RobustRisk(
            "entropic_expectation", loss, ball, entropic_families(smoothing), is_regularised=True
        )
    )


def _check_room(transport: Transport) -> None:
    if transport.region and transport.region.is_discrete:
        raise InvalidInputError(
            "entropic_expectation needs a continuous support, since its prior is a density. Use "
            "wd.expectation on Points or an integer Box."
        )
    lower, upper = transport.hull
    if not transport.movable.any() or (transport.movable & (lower >= upper)).any():
        raise InvalidInputError(
            "entropic_expectation needs room for its prior: some entry of scale must be positive, "
            "and it must be 0 for any coordinate that the support holds at one value."
        )
