"""Another generator's problem, solved a second time from values that are far off."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

import wdro_cvx as wd

from ..case import Case
from ..units import Units, pick
from . import first_order, links, norms, quadratics, smooth

WEIGHT = 2


def generate(rng: np.random.Generator, units: Units) -> Case:
    case = pick(rng, [first_order, links, links, norms, quadratics, smooth]).generate(rng, units)
    factor = 10 ** rng.uniform(1, 8) * pick(rng, [1, -1])
    # Only cutting planes read the variables' values.
    options = case.options | {"method": "cutting_plane", "solver": None}

    def state():
        problem = case.state()
        with suppress(wd.WDROError):
            problem.solve(**case.options)
        for variable in (each for each in problem.variables() if each.value is not None):
            variable.value = variable.project(factor * variable.value)
        return problem

    return replace(case, recipe=f"{case.recipe} start×{factor:.0e}", state=state, options=options)
