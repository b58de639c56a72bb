"""Maxima of affine functions of ξ, and sums of them."""

from wdro_cvx.families.family import Family
from wdro_cvx.families.piecewise.oracle import PiecewiseOracle
from wdro_cvx.families.piecewise.program import reformulate_piecewise
from wdro_cvx.families.piecewise.structure import recognize_piecewise
from wdro_cvx.proof.search import by_oracle

FAMILY = Family(
    name="piecewise",
    recognize=recognize_piecewise,
    worst_case=by_oracle(PiecewiseOracle, takes_options=True),
    program=reformulate_piecewise,
    is_convex_in_xi=True,
)
