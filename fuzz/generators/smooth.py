"""A general smooth loss on a box."""

import numpy as np

from ..case import Case
from ..losses.smooth import smooth
from ..recipes import one_risk
from ..units import Units

WEIGHT = 2


def generate(rng: np.random.Generator, units: Units) -> Case:
    return one_risk(rng, units, smooth, sizes=(1, 2))
