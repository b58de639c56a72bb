"""The families of loss. Each folder holds one's structure, program and oracle."""

from wdro_cvx.families import concave, finite, link, norm, piecewise, quadratic

# The first that fits is used.
LOSS_FAMILIES = (
    *finite.FAMILIES,
    piecewise.FAMILY,
    link.FAMILY,
    norm.FAMILY,
    norm.ORDER_TWO,
    quadratic.FAMILY,
    concave.FAMILY,
    concave.OR_GENERAL,
)
