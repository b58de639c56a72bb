"""Problems whose minimum is exactly 0, so that no gap is small relative to it."""

from dataclasses import replace

import cvxpy as cp
import numpy as np

from ..balls import random_ball
from ..case import Case, NoRefereeError, Truth
from ..losses import links, piecewise
from ..model import Model
from ..risks import random_risk
from ..units import Units, pick

WEIGHT = 4


def generate(rng: np.random.Generator, units: Units) -> Case:
    model = Model(rng, units, size := pick(rng, [2, 3]))
    cause = pick(rng, ["perfect-fit", "do-nothing", "covered", "feasibility"])
    if cause == "perfect-fit":
        ball = random_ball(rng, size - 1, count=6, orders=[2, np.inf], supports=["none"])
        ball.radius, ball.y = 0, ball.samples @ rng.normal(size=size - 1) + rng.normal()
        loss = links.Link(pick(rng, ["absolute", "pinball", "square", "huber"]), ball)
    elif cause == "do-nothing":
        # A loss that is never negative, and vanishes at x = 0.
        ball = random_ball(rng, 2)
        form = rng.normal(size=(3, size + 1)) * (np.arange(size + 1) < size)
        loss = piecewise.Piecewise("max2", ball, [np.array([form, pick(rng, [0, -1]) * form])])
    else:
        # (ξ − x₀)₊ vanishes once x₀ covers the support.
        ball = random_ball(rng, 1, supports=["box"])
        term = np.zeros((2, 2, size + 1))
        term[0, 0, -1], term[0, 1, 0] = 1, -1
        loss = piecewise.Piecewise("shortage", ball, [term])
        model.at_most(lambda s: cp.abs(s.x), 10)
    risk = random_risk(rng, loss)
    if cause == "feasibility":
        model.minimize(lambda s: cp.Constant(0))
        model.at_most(lambda s: s.risk(risk), rng.uniform(0.05, 0.5))
    else:
        model.minimize(lambda s: s.risk(risk))
    model.notes.append(cause)
    case = model.case()

    def referee() -> Truth:
        truth = case.referee()
        if abs(truth.value) > truth.error:
            raise NoRefereeError(f"the program gives {truth.value:g}, and not 0")
        return replace(truth, value=0.0, error=1e-9)

    return replace(case, referee=referee)
