"""The variance or the standard deviation of an affine loss, with a weight on its mean."""

import itertools
from dataclasses import dataclass

import cvxpy as cp
import numpy as np

import wdro_cvx as wd

from ..balls import Ball, random_ball
from ..case import Case
from ..losses.piecewise import form, random_term
from ..model import Model
from ..recipes import confine, regularise
from ..referee import affine, ratio_at_most
from ..risks import Program, Risk
from ..units import Units, pick

WEIGHT = 4


@dataclass
class Deviation(Risk):
    """min over t and s of E[m·f + (f − t)²/s], at s = 1 for the variance, and plus s/4 for std."""

    name: str
    ball: Ball
    matrix: np.ndarray
    mean_weight: float

    def __post_init__(self) -> None:
        if self.ball.p != 2:
            self.methods = ("auto", "cutting_plane")

    def stated(self, x: cp.Expression, units: Units, factor: float) -> cp.Expression:
        ball, xi = self.ball.stated(units)
        loss = form(self.matrix, x, xi)
        if self.name == "std":
            return wd.std(factor * loss, ball, mean_weight=self.mean_weight)
        return wd.variance(factor**0.5 * loss, ball, mean_weight=factor**0.5 * self.mean_weight)

    def _losses(self, points: np.ndarray, x: cp.Expression) -> cp.Expression:
        return affine(points @ self.matrix[:-1] + self.matrix[-1], x)

    def program(self, x: cp.Expression) -> Program:
        ball, m, centre = self.ball, self.mean_weight, cp.Variable()
        divisor = cp.Variable(nonneg=True) if self.name == "std" else cp.Constant(1.0)
        head, losses = divisor / 4 if self.name == "std" else 0, self._losses(ball.samples, x)
        reach, multiplier = cp.Variable(), cp.Variable(nonneg=True)
        slopes = affine(ball.steps.T @ self.matrix[:-1], x)
        constraints = [ball.radius * cp.norm(slopes, ball.dual_norm) <= reach]
        if ball.radius and ball.p == 2:
            # m·f + (f − t)²/s is a square about t − m·s/2, and a move on the line scales that by
            # λ/(λ − 1/s). Here κ is 1/λ.
            kappa, moved, squares = cp.Variable(1), cp.Variable(1), cp.Variable(losses.size)
            residuals, ones = losses - centre + m * divisor / 2, np.ones(losses.size)
            constraints += [
                ratio_at_most(reach * np.ones(1), kappa, moved),
                ratio_at_most(residuals, (divisor - kappa[0]) * ones, squares),
            ]
            value = moved[0] + ball.weights @ squares + m * centre - m**2 * divisor / 4
            return head + value, constraints
        options = [(losses + reach, 0), (losses - reach, 0)]
        if ball.radius and ball.p == 1:  # a convex loss takes each entry to a side, or leaves it
            options, head = [], head + ball.radius * multiplier
            for ends in itertools.product(range(3), repeat=ball.samples.shape[1]):
                points = np.choose(ends, [ball.samples, *ball.region])
                costs = np.abs((points - ball.samples) / np.diag(ball.steps)).sum(axis=1)
                options.append((self._losses(points, x), multiplier * costs))
        worst = cp.Variable(losses.size)
        for loss, paid in options:
            room = worst - m * loss + paid
            constraints.append(ratio_at_most(loss - centre, divisor * np.ones(loss.size), room))
        return head + ball.weights @ worst, constraints

    def __str__(self) -> str:
        return f"{self.name}[m={self.mean_weight:g} {self.ball}]"


def generate(rng: np.random.Generator, units: Units) -> Case:
    model, dimension = Model(rng, units, pick(rng, [1, 2, 3])), pick(rng, [1, 2, 3])
    options = {"orders": [pick(rng, [2, 2, 2, 2, np.inf])], "supports": ["none"]}
    if rng.random() < 0.08:
        dimension = min(dimension, 2)
        options = {"orders": [1], "norms": [1], "supports": ["box"], "scales": ["none", "vector"]}
    ball, name = random_ball(rng, dimension, **options), pick(rng, ["variance", "std"])
    matrix = random_term(rng, dimension, model.size, 1)[0]
    risk = Deviation(name, ball, matrix, pick(rng, [0, 0, 0.3, 2]))
    model.minimize(lambda s: s.risk(risk))
    confine(model)
    regularise(model)
    return model.case()
