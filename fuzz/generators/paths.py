"""The drawdown of paths of returns, on a ball whose samples are then replaced."""

import cvxpy as cp
import numpy as np

import wdro_cvx as wd

from ..balls import random_ball
from ..case import Case
from ..losses.piecewise import Piecewise
from ..model import Model
from ..recipes import confine, regularise
from ..risks import MeanCVaR
from ..units import Units, pick

WEIGHT = 2
PERIODS, ASSETS = 3, 2


class Drawdown(MeanCVaR):
    """It is first solved on other samples, so that whatever is kept from then would show."""

    def stated(self, x: cp.Expression, units: Units, factor: float) -> cp.Expression:
        tame, data, shape = self.loss.ball, units.draw("data"), (PERIODS, ASSETS)
        columns = units.draw("columns", shape, around=data)
        samples = tame.samples.reshape(-1, *shape) * columns
        sides = [side.reshape(shape) * columns for side in tame.region]
        ball = wd.WassersteinBall(
            samples[:2],
            tame.radius * data,
            p=tame.p,
            norm=tame.norm,
            support=wd.Box(*sides) if sides else None,
            scale=tame.scale.reshape(shape) * columns / data,
            cost_scale=tame.cost_scale,
        )
        wealth = cp.cumsum(cp.multiply(1 / columns, ball.xi) @ x)
        risk = wd.cvar(factor * cp.max(cp.cummax(wealth) - wealth), ball, level=self.level)
        wd.Problem(cp.Minimize(risk), [x == 0.5]).solve()
        ball.update(samples, weights=tame.weights)
        return risk


def generate(rng: np.random.Generator, units: Units) -> Case:
    options = {"supports": ("none", "none", "half-box"), "scales": ("none", "vector")}
    ball = random_ball(rng, PERIODS * ASSETS, count=pick(rng, [3, 5]), **options)
    pieces = [np.zeros((PERIODS * ASSETS + 1, ASSETS + 1))]
    for first, last in zip(*np.triu_indices(PERIODS, 1), strict=True):
        held = np.isin(np.arange(PERIODS), np.arange(first + 1, last + 1))
        pieces.append(np.pad(-np.kron(held[:, None], np.eye(ASSETS)), (0, 1)))
    risk = Drawdown(Piecewise("drawdown", ball, [np.array(pieces)]), pick(rng, [0.3, 0.7]))
    model = Model(rng, units, ASSETS)
    model.minimize(lambda s: s.risk(risk))
    confine(model, ("simplex",))
    regularise(model)
    return model.case()
