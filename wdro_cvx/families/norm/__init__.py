"""The Euclidean norm of an affine map of ξ."""

from wdro_cvx.families.family import Family
from wdro_cvx.families.norm.oracle import OrderOneOracle, OrderTwoOracle
from wdro_cvx.families.norm.program import reformulate_norm
from wdro_cvx.families.norm.structure import norm_obstacle, order_two_obstacle, recognize_norm
from wdro_cvx.proof.search import by_oracle

FAMILY = Family(
    name="norm",
    recognize=recognize_norm,
    worst_case=by_oracle(OrderOneOracle),
    program=reformulate_norm,
    obstacle=norm_obstacle,
    is_convex_in_xi=True,
)
ORDER_TWO = Family(
    name="norm",
    recognize=recognize_norm,
    worst_case=by_oracle(OrderTwoOracle),
    obstacle=order_two_obstacle,
    is_convex_in_xi=True,
)
