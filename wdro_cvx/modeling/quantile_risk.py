"""What the supremum and the value at risk share: both are bounded through other risks."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.ball import WassersteinBall
from wdro_cvx.families import LOSS_FAMILIES
from wdro_cvx.families.family import Family
from wdro_cvx.losses.smooth import SmoothLoss
from wdro_cvx.modeling.recognition import Recognized
from wdro_cvx.modeling.robust_risk import RobustRisk
from wdro_cvx.proof.bounds import Distribution, PointMasses, RiskBounds, SearchOptions
from wdro_cvx.proof.model import Case, Model
from wdro_cvx.risks.quantile import Quantile


class QuantileRisk(RobustRisk, ABC):
    """The largest quantile of a loss over a ball."""

    measure: Quantile

    def __init__(
        self, name: str, loss: cp.Expression | SmoothLoss, ball: WassersteinBall, alpha: float
    ) -> None:
        super().__init__(name, loss, ball, LOSS_FAMILIES, Quantile(alpha))

    @cached_property
    def _mean(self) -> RobustRisk:
        return RobustRisk(self.name, self.loss, self.ball, self.families)

    def read(self, radius: float | None = None) -> Recognized:
        """The loss on the samples, with this risk's own way to its worst case."""
        radius, plain = self.ball.radius if radius is None else radius, self._mean.read(0.0)
        transport = replace(self.ball._transport, radius=radius)
        model = replace(plain.model, transport=transport, measure=self.measure)
        family = Family(name=self.name, worst_case=self._worst_case)
        return replace(plain, family=family, model=model, condensed=model)

    def _worst_case(self, model: Model, v: Array, options: SearchOptions) -> RiskBounds:
        if model.transport.radius:
            return self._bound(model, v, options)
        value, size = model.empirical(v), largest_size(model, v)
        return RiskBounds(value, value, True, 0.0, False, size, lambda: staying(model))

    @abstractmethod
    def _bound(self, model: Model, v: Array, options: SearchOptions) -> RiskBounds:
        """For a positive radius."""


def largest_size(model: Model, v: Array) -> float:
    """Of the loss on the samples. A quantile may be 0, and has no terms to judge a gap by."""
    return float(np.nan_to_num(np.abs(model.losses(v)), posinf=0).max())


def staying(model: Model) -> Distribution:
    """The samples themselves."""
    return Distribution(
        [
            PointMasses(group.cases[0].evaluator, group.data.copy, group.weights.copy(), group.rows)
            for group in model.groups
        ]
    )


def case_of(model: Model, origin: int, flipped: bool) -> Case:
    """The loss that a sample sees."""
    return next(group for group in model.groups if origin in group.rows).cases[flipped]
