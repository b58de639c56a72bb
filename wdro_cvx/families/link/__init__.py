"""A convex function of one affine form of ξ: the logistic, Huber and squared losses."""

from wdro_cvx.families.family import Family
from wdro_cvx.families.link.oracle import LinkOracle
from wdro_cvx.families.link.program import link_program_obstacle, reformulate_link
from wdro_cvx.families.link.structure import is_least_squares, link_obstacle, recognize_link
from wdro_cvx.proof.search import by_oracle

FAMILY = Family(
    name="link",
    recognize=recognize_link,
    worst_case=by_oracle(LinkOracle),
    program=reformulate_link,
    obstacle=link_obstacle,
    program_obstacle=link_program_obstacle,
    sees_two_moments=is_least_squares,
    cell_oracle=LinkOracle,
    is_convex_in_xi=True,
)
