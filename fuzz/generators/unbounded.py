"""Problems with nothing to confine x. Whether they are bounded often turns on the radius."""

import cvxpy as cp
import numpy as np

from ..case import Case
from ..losses import links, piecewise
from ..model import Model
from ..recipes import bound_a_risk
from ..risks import random_risk
from ..units import Units, pick

WEIGHT = 6


def generate(rng: np.random.Generator, units: Units) -> Case:
    cause = pick(rng, ["risk", "risk", "cost", "constraint", "other-variable", "link"])
    has_boolean = cause in ("risk", "cost") and rng.random() < 0.2
    model = Model(rng, units, 2, **({"discrete": "boolean", "count": 1} if has_boolean else {}))
    model.nonneg = rng.random() < 0.3
    model.notes.append(f"cause={cause}")
    if cause == "link":
        loss = links.link(rng, 2)
    else:
        loss = (piecewise.linear_maximum if has_boolean else piecewise.maximum)(
            rng, 2 + has_boolean
        )
    if cause == "constraint":
        bound_a_risk(model, loss, np.zeros(2))
    else:
        risk = random_risk(rng, loss)
        model.minimize(lambda s: s.risk(risk))
    if cause == "other-variable":
        for term in loss.terms:
            term[:, :, 1] = 0
        model.at_most(lambda s: cp.abs(s.x[0]), 1)
    if cause != "risk":
        cost = 2 * rng.normal(size=2 + has_boolean)
        model.minimize(lambda s: cost @ s.x)
    return model.case()
