"""Bounds that are up to 1e12 times the size of the data, whether they bind or not."""

import cvxpy as cp
import numpy as np

from ..case import Case
from ..losses import piecewise
from ..model import Model
from ..risks import random_risk
from ..units import Units, pick

WEIGHT = 4


def generate(rng: np.random.Generator, units: Units) -> Case:
    model = Model(rng, units, size := pick(rng, [1, 2]))
    loss, far = piecewise.maximum(rng, size), 10.0 ** rng.integers(3, 13)
    risk, binds = random_risk(rng, loss), rng.random() < 0.5
    model.notes.append(f"{'binding' if binds else 'idle'}-bound={far:g}")
    model.minimize(lambda s: s.risk(risk))
    if binds:
        # The referee measures x in units of the bound, so to it the rest of the loss is tiny.
        loss.terms[0][:, :, -1] /= far
        cost = 2 * rng.normal(size=size)
        model.nonneg, model.magnitude = rng.random() < 0.5, far
        model.minimize(lambda s: cost @ s.x)
        model.at_most(lambda s: cp.abs(s.x), 1)
        return model.case()
    if rng.random() < 0.5:
        model.minimize(lambda s: 10 * cp.sum(cp.pos(cp.abs(s.x) - 1)))
    else:
        model.is_linear = False
        model.minimize(lambda s: cp.sum_squares(s.x))
    model.at_most(lambda s: cp.hstack([s.x, -s.x]) - s.far(far), 0)
    return model.case()
