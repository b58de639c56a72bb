"""A maximum of affine forms, on any ball."""

import numpy as np

from ..case import Case
from ..losses.piecewise import maximum
from ..recipes import one_risk
from ..units import Units

WEIGHT = 24


def generate(rng: np.random.Generator, units: Units) -> Case:
    return one_risk(rng, units, maximum)
