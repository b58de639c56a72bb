"""Risks and losses, each written twice: for wdro_cvx, and for the referee."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

import wdro_cvx as wd

from .balls import Ball
from .units import Units, pick

#: An expression, and constraints on its auxiliary variables. Its value is the least they allow.
Program = tuple[cp.Expression, list[cp.Constraint]]

METHODS = ("auto", "conic", "working_set", "cutting_plane")


class Risk(ABC):
    """A scalar convex function of the decision x. Its ``str`` goes into the recipe."""

    #: The methods that the manual says can take it.
    methods: tuple[str, ...] = METHODS
    #: Whether its program is linear, so that HiGHS and OSQP apply.
    is_linear = False
    #: How far the referee's program may be from the risk, if it is not exact.
    error = 0.0

    @abstractmethod
    def stated(self, x: cp.Expression, units: Units, factor: float) -> cp.Expression:
        """The wdro_cvx risk of ``factor`` times the tame loss."""

    @abstractmethod
    def program(self, x: cp.Expression) -> Program:
        """The risk in plain cvxpy. x is a variable or a constant."""


class Loss(ABC):
    """f(x, ξ, y) with its ball. The attributes mean what those of ``Risk`` do."""

    name: str
    ball: Ball
    methods: tuple[str, ...] = METHODS
    is_linear = False
    error = 0.0

    @abstractmethod
    def stated(self, x: cp.Expression, xi: cp.Expression, y: Any) -> cp.Expression:
        """The loss of one draw, as a user would write it."""

    @abstractmethod
    def supremum(self, x: cp.Expression, y: Any, multiplier: Any, reach: float) -> Program:
        """For each sample, sup of f(x, ξ + steps·u, y) − multiplier·‖u‖ᵖ over the support.

        If the multiplier is None, it is the sup of f over ‖u‖ ≤ reach, and reach may be 0.
        """


@dataclass
class MeanCVaR(Risk):
    """sup of mean_weight·mean + CVaR; with no level, of the mean.

    The mean's is min λρᵖ + Σᵢ wᵢ·sup(f − λ·cost) over λ ≥ 0 (Gao and Kleywegt 2023). CVaR puts
    mean_weight·f + t + (f − t)₊ / (1 − level) in the place of f (Rockafellar and Uryasev 2000).
    """

    loss: Loss
    level: float | None = None
    mean_weight: float = 0.0

    def __post_init__(self) -> None:
        self.methods, self.is_linear = self.loss.methods, self.loss.is_linear
        self.error = self.loss.error * (self.mean_weight + 1 / (1 - (self.level or 0)))

    def stated(self, x: cp.Expression, units: Units, factor: float) -> cp.Expression:
        ball, xi = self.loss.ball.stated(units)
        loss = self.loss.stated(x, xi, None if self.loss.ball.y is None else ball.y)
        loss = loss if factor == 1 else factor * loss
        if self.level is None:
            return wd.expectation(loss, ball)
        return wd.cvar(loss, ball, level=self.level, mean_weight=self.mean_weight)

    def program(self, x: cp.Expression) -> Program:
        ball = self.loss.ball
        worst, constraints = cp.Variable(len(ball.samples)), []
        value = ball.weights @ worst
        multiplier = cp.Variable(nonneg=True) if ball.radius and ball.p < np.inf else None
        if multiplier is not None:
            value += ball.radius**ball.p * multiplier
        labels = [(ball.y, 0.0)]
        if ball.flip_cost < (ball.radius if multiplier is None else np.inf):
            labels.append((-ball.y, ball.flip_cost))
        for slope, offset in self._branches():
            if slope == 0:
                constraints.append(worst >= offset)
                continue
            for y, fee in labels:
                each = None if multiplier is None else multiplier / slope
                supremum, needed = self.loss.supremum(x, y, each, ball.radius - fee)
                paid = fee * multiplier if fee and multiplier is not None else 0
                constraints += [*needed, worst >= slope * supremum + offset - paid]
        return value, constraints

    def _branches(self) -> list[tuple[float, Any]]:
        """The integrand is the largest slope·f + offset."""
        if self.level is None:
            return [(1, 0)]
        threshold, tail = cp.Variable(), 1 / (1 - self.level)
        return [(self.mean_weight, threshold), (self.mean_weight + tail, (1 - tail) * threshold)]

    def __str__(self) -> str:
        name = "E" if self.level is None else "mean+cvar" if self.mean_weight else "cvar"
        return f"{name}[{self.loss.name} {self.loss.ball}]"


def random_risk(rng: np.random.Generator, loss: Loss) -> MeanCVaR:
    if rng.random() < 0.65:
        return MeanCVaR(loss)
    return MeanCVaR(loss, pick(rng, [0.3, 0.7, 0.9]), pick(rng, [0, 0, 0.5]))
