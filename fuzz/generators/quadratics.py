"""A quadratic in ξ, or the larger of two."""

import numpy as np

from ..case import Case
from ..losses.quadratic import quadratic
from ..recipes import one_risk
from ..units import Units

WEIGHT = 5


def generate(rng: np.random.Generator, units: Units) -> Case:
    return one_risk(rng, units, quadratic)
