"""A convex function of one affine form on a box, where few points can be the worst."""

from typing import Any

import cvxpy as cp
import numpy as np

from ..balls import random_ball
from ..case import Case
from ..losses.piecewise import form
from ..losses.smooth import Smooth
from ..model import Model
from ..recipes import confine, regularise
from ..risks import random_risk
from ..units import Units, pick

WEIGHT = 2

CURVES = {
    "kelly": lambda m: -cp.log(m),
    "root": lambda m: -cp.sqrt(m),
    "exp": lambda m: cp.exp(m / 4),
    "logistic": lambda m: cp.logistic(m - 3),
    "huber": lambda m: cp.huber(m - 3),
}


class BoxLink(Smooth):
    def function(self, forms: cp.Expression, axis: Any) -> cp.Expression:
        return cp.sum(CURVES[self.name](forms), axis=axis)

    def stated(self, x: cp.Expression, xi: cp.Expression, y: Any) -> cp.Expression:
        return CURVES[self.name](form(self.tensor[0], x, xi))


def generate(rng: np.random.Generator, units: Units) -> Case:
    model, dimension = Model(rng, units, pick(rng, [1, 2, 3])), pick(rng, [1, 2])
    p = [pick(rng, [1, 1, np.inf])]
    ball = random_ball(
        rng, dimension, count=4, orders=p, norms=p, supports=["box"], scales=["none", "vector"]
    )
    tensor = 0.4 * rng.normal(size=(1, dimension + 1, model.size + 1))
    # The form is positive on the box for every decision with entries up to 2.
    reach = np.append(np.abs(ball.region).max(axis=0), 1)
    tensor[0, -1, -1] = 0.1 + reach @ np.abs(tensor[0]) @ np.append(np.full(model.size, 2), 1)
    risk = random_risk(rng, BoxLink(pick(rng, list(CURVES)), ball, tensor))
    model.minimize(lambda s: s.risk(risk))
    confine(model, ("box", "bounds", "simplex", "l1-ball", "l2-ball"))
    regularise(model)
    return model.case()
