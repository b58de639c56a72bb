"""The log-sum-exp of three forms, for p = 1 with no support."""

from typing import Any

import cvxpy as cp
import numpy as np

from ..balls import random_ball
from ..case import Case
from ..losses.quadratic import vector
from ..recipes import one_risk
from ..referee import affine
from ..risks import Loss, Program
from ..units import Units, pick

WEIGHT = 2


class Softmax(Loss):
    name = "multinomial"

    def __init__(self, rng: np.random.Generator, size: int) -> None:
        dimension = pick(rng, [1, 2, 3])
        self.ball = random_ball(rng, dimension, orders=[1], supports=["none"])
        self.tensor = 0.6 * rng.normal(size=(3, dimension + 1, size + 1))

    def stated(self, x: cp.Expression, xi: cp.Expression, y: Any) -> cp.Expression:
        return cp.log_sum_exp(vector(self.tensor, x, xi))

    def supremum(self, x: cp.Expression, y: Any, multiplier: Any, reach: float) -> Program:
        """No sample moves, provided that no form is steeper than the multiplier."""
        ball = self.ball
        points = np.column_stack([ball.samples, np.ones(len(ball.samples))])
        losses = cp.log_sum_exp(affine(np.einsum("rj,kjm->rkm", points, self.tensor), x), axis=1)
        if multiplier is None:
            return losses, []
        slopes = affine(np.einsum("jl,kjm->klm", ball.steps, self.tensor[:, :-1]), x)
        return losses, [cp.norm(slopes, ball.dual_norm, axis=1) <= multiplier]


def generate(rng: np.random.Generator, units: Units) -> Case:
    return one_risk(rng, units, Softmax)
