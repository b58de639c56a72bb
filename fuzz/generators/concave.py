"""A maximum of pieces, each an affine form plus a multiple of a concave function of two more."""

from typing import Any

import cvxpy as cp
import numpy as np

from ..balls import random_ball
from ..case import Case
from ..losses.piecewise import form, supremum_of_forms
from ..model import Model
from ..recipes import confine, regularise
from ..referee import ratio_at_most
from ..risks import Loss, Program, random_risk
from ..units import Units, pick

WEIGHT = 4

FUNCTIONS = {
    "min": cp.min,
    "sqrt": lambda z: cp.sum(cp.sqrt(z)),
    "log": lambda z: cp.sum(cp.log(z)),
    "norm": lambda z: -cp.norm(z),
    "square": lambda z: -cp.sum_squares(z),
    "geo_mean": cp.geo_mean,
}


def _conjugate(name: str, weights: cp.Expression, slopes: cp.Expression) -> Program:
    """For each row, sup over z of weight·h(z) − slope·z."""
    first, second, zeros = slopes[:, 0], slopes[:, 1], np.zeros(weights.size)
    if name == "min":
        return zeros, [slopes >= 0, first + second == weights]
    if name == "norm":
        return zeros, [cp.norm(slopes, axis=1) <= weights]
    if name == "geo_mean":
        return zeros, [ratio_at_most(weights / 2, first, second)]
    if name == "log":
        return cp.rel_entr(weights, first) + cp.rel_entr(weights, second) - 2 * weights, []
    bounds = cp.Variable(slopes.shape)
    pairs = [(weights, each) if name == "sqrt" else (each, weights) for each in (first, second)]
    cones = [ratio_at_most(*pair, bounds[:, j]) for j, pair in enumerate(pairs)]
    return cp.sum(bounds, axis=1) / 4, cones


class Concave(Loss):
    """If x is non-negative, its first entry adds to the weights. A label multiplies ξ."""

    def __init__(self, rng: np.random.Generator, size: int, is_weighted: bool) -> None:
        dimension, pieces = pick(rng, [1, 2, 3]), pick(rng, [1, 1, 2])
        labels = pick(rng, [None] * 5 + ["labels"])
        self.ball = ball = random_ball(rng, dimension, count=pick(rng, [1, 3, 4]), y=labels)
        self.names = [pick(rng, list(FUNCTIONS)) for _ in range(pieces)]
        self.name = "concave-" + "-".join(self.names)
        self.forms = 0.5 * rng.normal(size=(pieces, dimension + 1, size + 1))
        self.slopes = 0.7 * rng.normal(size=(pieces, 2, dimension))
        # The samples lie inside every domain, though the ball may reach beyond.
        self.offsets = np.abs(self.slopes @ ball.samples.T).max(axis=2) + rng.uniform(0.2, 1, 2)
        self.weights = rng.uniform(0.3, 1, (pieces, 2)) * [1, is_weighted]

    def _weight(self, k: int, x: cp.Expression) -> Any:
        fixed, rate = self.weights[k]
        return fixed + rate * x[0] if rate else fixed

    def stated(self, x: cp.Expression, xi: cp.Expression, y: Any) -> cp.Expression:
        xi = xi if y is None else y * xi
        pieces = [
            form(self.forms[k], x, xi)
            + self._weight(k, x) * FUNCTIONS[name](self.slopes[k] @ xi + self.offsets[k])
            for k, name in enumerate(self.names)
        ]
        return cp.maximum(*pieces) if len(pieces) > 1 else pieces[0]

    def supremum(self, x: cp.Expression, y: Any, multiplier: Any, reach: float) -> Program:
        """Each sample replaces a concave function by its best tangent."""
        count, values, constraints = len(self.ball.samples), [], []
        for k, name in enumerate(self.names):
            tangents = cp.Variable((count, 2))
            weights = cp.Constant(np.ones(count)) * self._weight(k, x)
            intercepts, cones = _conjugate(name, weights, tangents)
            inner = np.vstack([self.slopes[k].T, self.offsets[k]])
            by_tangent = np.einsum("ij,dm->idjm", np.eye(count), inner).reshape(
                count, len(inner), -1
            )
            forms = np.concatenate([by_tangent, np.tile(self.forms[k], (count, 1, 1))], axis=2)
            forms[:, :-1] *= 1 if y is None else y[:, None, None]
            longer = cp.hstack([cp.vec(tangents, order="C"), x])
            supremum, needed = supremum_of_forms(
                self.ball, forms[:, None], longer, multiplier, reach
            )
            values.append(supremum + intercepts)
            constraints += cones + needed
        return cp.max(cp.vstack(values), axis=0), constraints


def generate(rng: np.random.Generator, units: Units) -> Case:
    model = Model(rng, units, pick(rng, [1, 2, 3]))
    confine(model, ("simplex",)) if rng.random() < 0.4 else confine(model)
    risk = random_risk(rng, Concave(rng, model.size, model.nonneg))
    model.minimize(lambda s: s.risk(risk))
    regularise(model)
    return model.case()
