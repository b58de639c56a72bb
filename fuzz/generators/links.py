"""A linear classifier or regressor."""

import numpy as np

from ..case import Case
from ..losses.links import link
from ..recipes import one_risk
from ..units import Units

WEIGHT = 14


def generate(rng: np.random.Generator, units: Units) -> Case:
    return one_risk(rng, units, link, sizes=(2, 3, 3, 4))
