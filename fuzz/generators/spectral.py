"""A mixture of CVaRs, of an affine loss or of any with a program."""

from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

import wdro_cvx as wd

from ..balls import random_ball
from ..case import Case
from ..losses.links import link
from ..losses.piecewise import Piecewise, maximum, random_term
from ..model import Model
from ..recipes import confine, regularise
from ..risks import MeanCVaR
from ..units import Units, pick

WEIGHT = 5


@dataclass(kw_only=True)
class Spectral(MeanCVaR):
    """Σₖ wₖ·(tₖ + (f − tₖ)₊/(1 − levelₖ)). The best tₖ rise, so f passes the first few of them."""

    levels: np.ndarray
    weights: np.ndarray

    def __post_init__(self) -> None:
        super().__post_init__()
        self.error = self.loss.error * (self.weights @ (1 / (1 - self.levels)))

    def stated(self, x: cp.Expression, units: Units, factor: float) -> cp.Expression:
        ball, xi = self.loss.ball.stated(units)
        loss = factor * self.loss.stated(x, xi, None if self.loss.ball.y is None else ball.y)
        return wd.spectral(loss, ball, levels=self.levels[::-1], weights=self.weights[::-1])

    def _branches(self) -> list[tuple[float, Any]]:
        is_mean = self.levels == 0
        weights, thresholds = self.weights[~is_mean], cp.Variable(int((~is_mean).sum()))
        slopes, mean = weights / (1 - self.levels[~is_mean]), self.weights[is_mean].sum()
        passed = slopes * np.tri(len(slopes) + 1, len(slopes), -1)
        return [(mean + each.sum(), (weights - each) @ thresholds) for each in passed]

    def __str__(self) -> str:
        return f"spectral{len(self.levels)}[{self.loss.name} {self.loss.ball}]"


def _affine(rng: np.random.Generator, size: int) -> Piecewise:
    dimension = pick(rng, [1, 2, 3])
    ball = random_ball(rng, dimension, supports=("none", "none", "half-box", "ellipsoid"))
    return Piecewise("affine", ball, [random_term(rng, dimension, size, 1)])


def generate(rng: np.random.Generator, units: Units) -> Case:
    model = Model(rng, units, pick(rng, [2, 2, 3]))
    levels = np.sort(rng.choice([0, 0.2, 0.25, 0.5, 0.7, 0.9], pick(rng, [2, 3, 4]), replace=False))
    loss = pick(rng, [_affine, _affine, maximum, link])(rng, model.size)
    risk = Spectral(loss, levels=levels, weights=rng.uniform(0.1, 0.6, len(levels)))
    model.minimize(lambda s: s.risk(risk))
    confine(model)
    regularise(model)
    return model.case()
