"""Another generator's problem, with its samples in Dask.

The package's sizes are shrunk to match, so that a dozen samples are subsampled and averaged into
cells as millions would be. This is the one place where the fuzzer uses private names.
"""

from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import dask
import dask.array as da
import numpy as np

from wdro_cvx.ambiguity.chunked import scan
from wdro_cvx.modeling.chunked import risk

from ..case import Case
from ..units import Units, pick
from . import constraints, deviations, infeasible, links, piecewise, quadratics, spectral, sums

WEIGHT = 5
OTHERS = [*[piecewise, links] * 3, constraints, deviations, infeasible, quadratics, spectral, sums]


def generate(rng: np.random.Generator, units: Units) -> Case:
    case, rows, cells = pick(rng, OTHERS).generate(rng, units), pick(rng, [4, 7]), pick(rng, [2, 4])
    units.container = partial(da.from_array, chunks=rows)
    recipe = f"{case.recipe} chunks={rows} cells={cells}"
    return replace(case, recipe=recipe, context=partial(_shrunk, cells))


@contextmanager
def _shrunk(cells: int):
    with (
        patch.multiple(scan, _SUBSAMPLE_ROWS=3, _NEAR_ROWS=3),
        patch.multiple(risk, _LEAST_CELLS=cells, _CELLS_PER_COLUMN=0),
        dask.config.set(scheduler="synchronous"),
    ):
        yield
