"""Problems that are clearly infeasible, and their twins that are clearly not."""

import cvxpy as cp
import numpy as np

from ..balls import random_ball
from ..case import Case
from ..losses import piecewise
from ..model import Model
from ..recipes import confine
from ..risks import MeanCVaR, random_risk
from ..units import Units, pick

WEIGHT = 6


def generate(rng: np.random.Generator, units: Units) -> Case:
    cause = pick(rng, ["rows", "cone", "radius", "radius", "integrality", "ray"])
    # The constraints conflict by this much; if it is negative, they leave that much room.
    margin = pick(rng, [1, 1, 1, -1]) * pick(rng, [0.02, 0.1, 1])
    is_integer = cause == "integrality"
    model = Model(rng, units, 2, **({"discrete": "boolean", "count": 1} if is_integer else {}))
    family = piecewise.linear_maximum if is_integer else piecewise.maximum
    risk = random_risk(rng, family(rng, 2 + is_integer))
    model.minimize(lambda s: s.risk(risk))
    model.notes.append(f"cause={cause} margin={margin:g}")
    if cause == "rows":
        model.nonneg = True
        model.equal(lambda s: cp.sum(s.x), 2)
        model.at_most(lambda s: s.x, np.array([1.2, 0.8 - margin]))
    elif cause == "cone":
        model.is_linear = False
        model.at_most(lambda s: cp.norm(s.x), 2)
        model.at_most(lambda s: np.array([0.6, -0.8]) @ s.x, -2 - margin)
    elif cause == "radius":
        _too_robust(model, margin)
    elif is_integer:
        confine(model, ("box", "bounds"))
        model.at_most(lambda s: cp.abs(s.x[2] - 0.5), 0.5 - margin / 4)
    else:
        # The objective falls along x₁, which tempts a solver to say unbounded.
        for term in risk.loss.terms:
            term[:, :, 1] = 0
        model.minimize(lambda s: -s.x[1])
        model.at_most(lambda s: cp.hstack([s.x[0], -s.x[0]]), np.array([0.5, -0.5 - margin]))
    return model.case()


def _too_robust(model: Model, margin: float) -> None:
    """The least worst-case mean of |ξ − x₀| is the empirical one plus the radius, at a median."""
    plain = {"supports": ["none"], "scales": ["none"]}
    ball = random_ball(model.rng, 1, orders=[1, np.inf], **plain)
    ball.cost_scale, points = 1, ball.samples[:, 0]
    gap = np.array([[0, 0, 1.0], [-1, 0, 0]])
    risk = MeanCVaR(piecewise.Piecewise("absolute", ball, [np.array([gap, -gap])]))
    least = (np.abs(points[:, None] - points) @ ball.weights).min() + ball.radius
    model.at_most(lambda s: s.risk(risk), least - margin)
    model.at_most(lambda s: cp.abs(s.x[1]), 1)
