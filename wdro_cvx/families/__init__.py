"""The families of loss. Each folder holds one's structure, program and oracle."""

from wdro_cvx.families import (
    concave,
    eigenvalue,
    finite,
    link,
    link_in_box,
    multinomial,
    norm,
    piecewise,
    quadratic,
    recourse,
)

# The first that fits is used.
LOSS_FAMILIES = (
    recourse.ON_WHOLE_NUMBERS,
    *finite.FAMILIES,
    piecewise.FAMILY,
    recourse.FAMILY,
    recourse.UNCERTAIN_COSTS,
    link.FAMILY,
    norm.FAMILY,
    norm.ORDER_TWO,
    quadratic.FAMILY,
    eigenvalue.FAMILY,
    concave.FAMILY,
    link_in_box.FAMILY,
    multinomial.FAMILY,
    concave.OR_GENERAL,
)
