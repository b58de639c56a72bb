"""Ordinary cvxpy constraints and regularisers, on the real entries of a model's x."""

from collections.abc import Callable

import cvxpy as cp
import numpy as np

from .case import Case
from .losses.piecewise import Piecewise
from .model import Model
from .risks import Loss, random_risk
from .sides import Side
from .units import Units, pick

LINEAR_SETS = ("box", "rows", "bounds", "simplex", "l1-ball")
SETS = (*LINEAR_SETS, "l2-ball", "ridge")


def confine(model: Model, kinds: tuple[str, ...] = SETS) -> np.ndarray:
    """Make sure that the minimum is attained, and return a feasible point."""
    rng, size, kind = model.rng, model.size, pick(model.rng, kinds)
    model.notes.append(kind)
    model.is_linear &= kind in LINEAR_SETS

    def real(side: Side) -> cp.Expression:
        return side.x[:size] if model.count else side.x

    if kind == "simplex":
        model.nonneg = True
        model.equal(lambda s: cp.sum(real(s)), 1)
        return np.full(size, 1 / size)
    if kind == "box":
        model.at_most(lambda s: cp.abs(real(s)), rng.uniform(0.5, 2, size))
    elif kind == "rows":
        A = np.vstack([np.eye(size), -np.eye(size), rng.normal(size=(2, size))])
        model.at_most(lambda s: A @ real(s), rng.uniform(0.3, 2, len(A)))
    elif kind == "bounds":
        model.bounds = -rng.uniform(0.5, 2), rng.uniform(0.5, 2)
    elif kind == "ridge":
        weight = rng.uniform(0.3, 1)
        model.minimize(lambda s: weight * cp.sum_squares(real(s)))
    else:
        model.at_most(lambda s: cp.norm(real(s), int(kind[1])), rng.uniform(0.5, 2))
    return np.zeros(size)


def regularise(model: Model) -> None:
    """Sometimes add a convex term."""
    rng = model.rng
    center = 0.5 * rng.normal(size=model.size + model.count)
    linear = {"cost": lambda x: center @ x, "lasso": lambda x: 0.2 * cp.norm1(x)}
    curved = {
        "distance": lambda x: 0.3 * cp.norm(x - center),
        "softmax": lambda x: 0.3 * cp.log_sum_exp(x - center),
    }
    terms = linear if model.discrete else linear | curved
    if kind := pick(rng, [None] * 6 + list(terms)):
        model.notes.append(kind)
        model.is_linear &= kind in linear
        model.minimize(lambda s: terms[kind](s.x))


def one_risk(
    rng: np.random.Generator,
    units: Units,
    family: Callable[[np.random.Generator, int], Loss],
    sizes: tuple[int, ...] = (1, 2, 2, 3),
) -> Case:
    """Minimise one risk of a loss from this family."""
    model = Model(rng, units, pick(rng, sizes))
    risk = random_risk(rng, family(rng, model.size))
    model.minimize(lambda s: s.risk(risk))
    confine(model)
    regularise(model)
    return model.case()


def bound_a_risk(model: Model, loss: Piecewise, point: np.ndarray) -> None:
    """The bound is near the risk at the point, so that it often binds and sometimes cannot hold."""
    risk = random_risk(model.rng, loss)
    tail = 1 / (1 - (risk.level or 0))
    guess = loss.mean_at(point) + loss.ball.radius * tail ** (1 / loss.ball.p) + np.log(tail) / 2
    bound = (1 + risk.mean_weight) * guess + model.rng.uniform(-0.1, 0.6)
    model.at_most(lambda s: s.risk(risk), bound)
    model.notes.append("risk-bounded")
