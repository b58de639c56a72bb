"""The largest eigenvalue, or singular value, of a matrix that is affine in ξ."""

from wdro_cvx.families.eigenvalue.oracle import EigenvalueOracle
from wdro_cvx.families.eigenvalue.program import inner_suprema
from wdro_cvx.families.eigenvalue.structure import ATOMS, obstacle, recognize
from wdro_cvx.families.family import Family
from wdro_cvx.proof.search import by_oracle
from wdro_cvx.reformulation.plain import in_cvxpy

FAMILY = Family(
    name="eigenvalue",
    atoms=ATOMS,
    recognize=recognize,
    obstacle=obstacle,
    worst_case=by_oracle(EigenvalueOracle),
    program=in_cvxpy(
        inner_suprema, "matrix inequalities at the vertices of the ground norm's ball"
    ),
    is_convex_in_xi=True,
)
