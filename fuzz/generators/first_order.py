"""A smooth link with no constraints, which the first-order method must take."""

import numpy as np

from ..balls import random_ball
from ..case import Case
from ..losses.links import CLASSIFIERS, Link
from ..model import Model
from ..risks import MeanCVaR
from ..units import Units, pick

WEIGHT = 5


def generate(rng: np.random.Generator, units: Units) -> Case:
    name = pick(rng, ["logistic", "huber", "square", "squared-hinge"])
    model = Model(rng, units, size := pick(rng, [2, 3, 4, 9]))
    ball = random_ball(
        rng,
        size - 1,
        count=pick(rng, [6, 10, 16]),
        orders=(2, np.inf) if "square" in name else (1, 2, np.inf),
        supports=("none",),
        scales=("none", "vector", "pinned"),
        y="labels" if name in CLASSIFIERS else "targets",
    )
    ball.flip_cost = np.inf
    risk = MeanCVaR(Link(name, ball))
    model.minimize(lambda s: s.risk(risk))
    return model.case(method="first_order", solver=None)
