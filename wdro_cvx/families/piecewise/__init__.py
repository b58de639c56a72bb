"""Maxima of affine functions of ξ, and sums of them."""

from functools import partial

from wdro_cvx.families.family import Family
from wdro_cvx.families.piecewise.oracle import PiecewiseOracle
from wdro_cvx.families.piecewise.program import reformulate_piecewise
from wdro_cvx.families.piecewise.structure import piecewise_cell_obstacle, recognize_piecewise
from wdro_cvx.proof.bounds import SearchOptions
from wdro_cvx.proof.search import by_oracle

FAMILY = Family(
    name="piecewise",
    recognize=recognize_piecewise,
    worst_case=by_oracle(PiecewiseOracle, takes_options=True),
    program=reformulate_piecewise,
    cell_oracle=partial(PiecewiseOracle, options=SearchOptions()),
    cell_obstacle=piecewise_cell_obstacle,
    is_convex_in_xi=True,
)
