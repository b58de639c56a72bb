"""The Euclidean norm of a vector that is affine in ξ."""

import numpy as np

from ..case import Case
from ..losses.quadratic import norm
from ..recipes import one_risk
from ..units import Units

WEIGHT = 4


def generate(rng: np.random.Generator, units: Units) -> Case:
    return one_risk(rng, units, norm)
