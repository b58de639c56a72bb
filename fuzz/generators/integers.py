"""Boolean, integer and FiniteSet decisions, and big-M rows. The referee tries every choice."""

import cvxpy as cp
import numpy as np

from ..case import Case
from ..losses import piecewise
from ..model import Model
from ..recipes import LINEAR_SETS, bound_a_risk, confine, regularise
from ..risks import random_risk
from ..units import Units, pick

WEIGHT = 10


def generate(rng: np.random.Generator, units: Units) -> Case:
    kind = pick(rng, ["boolean", "integer", "finite", "big-M", "cardinality"])
    if kind in ("big-M", "cardinality"):
        return _switches(rng, units, kind)
    count, values = {
        "boolean": (2, [0, 1]),
        "integer": (1, np.arange(4) - pick(rng, [0, 1, 2])),
        "finite": (1, rng.normal(size=3)),
    }[kind]
    model = Model(rng, units, pick(rng, [0, 1, 2]), discrete=kind, count=count, values=values)
    size = model.size + count
    inside = confine(model, LINEAR_SETS) if model.size else []
    # With cones, only cutting planes keep the master linear.
    has_cones = rng.random() < 0.1
    risk = random_risk(
        rng, (piecewise.maximum if has_cones else piecewise.linear_maximum)(rng, size)
    )
    model.minimize(lambda s: s.risk(risk))
    if rng.random() < 0.25:
        point = np.append(inside, rng.choice(values, count))
        bound_a_risk(model, piecewise.linear_maximum(rng, size), point)
    regularise(model)
    return model.case(**({"method": "cutting_plane"} if has_cones else {}))


def _switches(rng: np.random.Generator, units: Units, kind: str) -> Case:
    """An entry of x may differ from 0 only if its boolean is 1, which has a cost or a limit."""
    size = 2 if kind == "cardinality" else pick(rng, [1, 2])
    model = Model(rng, units, size, discrete="boolean", count=size)
    loss = piecewise.linear_maximum(rng, 2 * size)
    for term in loss.terms:
        term[:, :, size:-1] = 0
    risk, fees, big = random_risk(rng, loss), rng.uniform(0, 0.3, size), 10.0 ** rng.integers(1, 10)
    model.minimize(lambda s: s.risk(risk) + fees @ s.x[size:])
    model.at_most(lambda s: cp.abs(s.x[:size]) - s.far(big) * s.x[size:], 0)
    if kind == "cardinality":
        model.at_most(lambda s: cp.sum(s.x[size:]), 1)
    if rng.random() < 0.5:
        confine(model, LINEAR_SETS)
    else:
        # No row gives the size of x. Only this cost keeps it small.
        model.minimize(lambda s: 10 * cp.sum(cp.pos(cp.abs(s.x[:size]) - 2)))
    model.notes.append(f"{kind} M={big:g}")
    return model.case()
