"""A loss that is affine in ξ, under a risk measure with a closed form on the line.

With no support, the laws of aᵀξ + b fill exactly the one-dimensional ball of radius ρ‖a‖* around
the samples' losses (Wu, Li and Mao 2022). So the worst case is the measure's own ``on_the_line``.
The measure decides whether this family applies, so it is not among those that a loss is tried on.
"""

from wdro_cvx.families import piecewise
from wdro_cvx.families.affine.oracle import projected_worst_case
from wdro_cvx.families.affine.program import reformulate_affine
from wdro_cvx.families.affine.structure import sees_two_moments
from wdro_cvx.families.family import Family

FAMILY = Family(
    name="affine",
    worst_case=projected_worst_case,
    program=reformulate_affine,
    sees_two_moments=sees_two_moments,
    cell_oracle=piecewise.FAMILY.cell_oracle,
    is_convex_in_xi=True,
)
