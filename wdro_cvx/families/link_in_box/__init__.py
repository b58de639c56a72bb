"""A convex function of one affine form of ξ, on a box: Kelly's −log(1 + ξᵀw), or a link."""

from wdro_cvx.families.family import Family
from wdro_cvx.families.link_in_box.oracle import worst_case_in_box
from wdro_cvx.families.link_in_box.structure import applies, recognize_convex_link

FAMILY = Family(
    name="link",
    recognize=recognize_convex_link,
    applies=applies,
    worst_case=worst_case_in_box,
    is_convex_in_xi=True,
)
