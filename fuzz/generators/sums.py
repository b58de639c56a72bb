"""A sum of maxima, which may split by term."""

import numpy as np

from ..case import Case
from ..losses.piecewise import sum_of_maxima
from ..recipes import one_risk
from ..units import Units

WEIGHT = 7


def generate(rng: np.random.Generator, units: Units) -> Case:
    return one_risk(rng, units, sum_of_maxima)
