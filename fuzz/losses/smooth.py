"""Smooth losses with no program of their own, on balls where few points can be the worst."""

import itertools
from typing import Any

import cvxpy as cp
import numpy as np

from ..balls import Ball, random_ball
from ..referee import affine
from ..risks import Loss, Program
from ..units import pick
from .quadratic import vector

#: Convex functions of a pair of forms, which lies along the given axis.
FUNCTIONS = {
    "log_sum_exp": lambda pair, axis: cp.log_sum_exp(pair, axis=axis),
    "exp": lambda pair, axis: cp.sum(cp.exp(0.5 * pair), axis=axis),
    "logistics": lambda pair, axis: cp.sum(cp.logistic(pair), axis=axis),
    "squares": lambda pair, axis: cp.sum(cp.square(pair), axis=axis),
}


class Smooth(Loss):
    """Convex in ξ, on a box, with p and the norm both 1 or both inf.

    A convex function peaks at a vertex. For inf, that is a corner of the box within reach. For 1,
    the cost is linear on each orthant around the sample, so a coordinate stays or goes to a bound.
    """

    methods = ("auto", "cutting_plane")

    def __init__(self, name: str, ball: Ball, tensor: np.ndarray) -> None:
        self.name, self.ball, self.tensor = name, ball, tensor

    def function(self, forms: cp.Expression, axis: Any) -> cp.Expression:
        return FUNCTIONS[self.name](forms, axis)

    def stated(self, x: cp.Expression, xi: cp.Expression, y: Any) -> cp.Expression:
        return self.function(vector(self.tensor, x, xi), None)

    def supremum(self, x: cp.Expression, y: Any, multiplier: Any, reach: float) -> Program:
        samples, steps = self.ball.samples, np.diag(self.ball.steps)
        moves = (-np.inf, 0, np.inf) if multiplier is not None else sorted({-reach, reach})
        moves = np.array(list(itertools.product(moves, repeat=len(steps))))
        points = np.clip(samples[:, None] + moves * steps, *self.ball.region)
        costs = np.abs((points - samples[:, None]) / steps).sum(axis=2)
        flat = np.column_stack([points.reshape(costs.size, -1), np.ones(costs.size)])
        losses = self.function(affine(np.einsum("rj,kjm->rkm", flat, self.tensor), x), 1)
        losses = cp.reshape(losses, costs.shape, order="C")
        return cp.max(losses if multiplier is None else losses - multiplier * costs, axis=1), []


def smooth(rng: np.random.Generator, size: int) -> Smooth:
    dimension, p = pick(rng, [1, 1, 2]), [pick(rng, [1, np.inf, np.inf])]
    ball = random_ball(
        rng, dimension, count=3, orders=p, norms=p, supports=["box"], scales=["none", "vector"]
    )
    tensor = 0.6 * rng.normal(size=(2, dimension + 1, size + 1))
    return Smooth(pick(rng, list(FUNCTIONS)), ball, tensor)
