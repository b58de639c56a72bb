"""The sets Ξ that mass may not leave: one file each, on the interface in ``region``."""

from typing import Any

import numpy as np

from wdro_cvx._backend.numerics import Array, blocks
from wdro_cvx.ambiguity.inputs import Names, locate
from wdro_cvx.ambiguity.supports.box import Box
from wdro_cvx.ambiguity.supports.ellipsoid import Ellipsoid
from wdro_cvx.ambiguity.supports.points import Points
from wdro_cvx.ambiguity.supports.polytope import Polytope
from wdro_cvx.ambiguity.supports.region import Region, Support
from wdro_cvx.errors import InvalidInputError

__all__ = [
    "Box",
    "Ellipsoid",
    "Points",
    "Polytope",
    "Region",
    "Support",
    "check_inside",
    "read_region",
]


def read_region(support: Any, shape: tuple[int, ...], columns: Names) -> Region | None:
    """A user's support, for flattened draws of this shape; None if it is the whole space."""
    if support is None:
        return None
    if not isinstance(support, Support):
        raise InvalidInputError(
            f"support must be a wd.Box, wd.Polytope, wd.Ellipsoid or wd.Points, not {support!r}."
        )
    return support._region(shape, columns)


def check_inside(region: Region, points: Array, name: str, columns: Names) -> None:
    """Refuse samples outside the support: the ball around them would be ill defined."""
    for rows in blocks(*points.shape):
        for row in rows.start + np.flatnonzero(~region.contains(points[rows])):
            column, fault = region.violation(points[row])
            where = locate((row,) if column is None else (row, column), columns)
            raise InvalidInputError(
                f"{name} is outside the support{where}: {fault}. Widen the support or drop the row."
            )
