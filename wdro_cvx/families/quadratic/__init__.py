"""Quadratics in ξ, and maxima of them."""

from wdro_cvx.families.family import Family
from wdro_cvx.families.quadratic.oracle import QuadraticOracle
from wdro_cvx.families.quadratic.program import (
    condense_quadratic,
    reformulate_quadratic,
    sees_two_moments,
)
from wdro_cvx.families.quadratic.recognize import quadratic_obstacle, recognize_quadratic
from wdro_cvx.proof.search import by_oracle

FAMILY = Family(
    name="quadratic",
    recognize=recognize_quadratic,
    worst_case=by_oracle(QuadraticOracle),
    program=reformulate_quadratic,
    obstacle=quadratic_obstacle,
    condense=condense_quadratic,
    sees_two_moments=sees_two_moments,
)
