"""Risks in constraints, and several risks in one problem. The referee finds some infeasible."""

import numpy as np

from ..case import Case
from ..losses import piecewise, quadratic
from ..model import Model
from ..recipes import bound_a_risk, confine, regularise
from ..risks import random_risk
from ..units import Units, pick

WEIGHT = 14


def generate(rng: np.random.Generator, units: Units) -> Case:
    model = Model(rng, units, pick(rng, [1, 2, 2, 3]))
    inside = confine(model)
    family = pick(rng, [piecewise.maximum] * 6 + [piecewise.linear_maximum, quadratic.norm])
    in_objective, in_constraints = pick(rng, [(0, 1), (0, 1), (0, 1), (1, 1), (0, 2), (2, 0)])
    for weight in rng.uniform(0.3, 2, in_objective):
        risk = random_risk(rng, family(rng, model.size))
        model.minimize(lambda s, weight=weight, risk=risk: weight * s.risk(risk))
    if not in_objective:
        cost = rng.normal(size=model.size)
        model.minimize(lambda s: cost @ s.x)
    for _ in range(in_constraints):
        bound_a_risk(model, piecewise.maximum(rng, model.size), inside)
    regularise(model)
    return model.case()
