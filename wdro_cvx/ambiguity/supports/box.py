"""Bounds on each coordinate."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from wdro_cvx._backend.numerics import Array, product
from wdro_cvx._backend.program import Program
from wdro_cvx.ambiguity.inputs import Names, read_array, row_names
from wdro_cvx.ambiguity.supports.polytope import PolytopeRegion
from wdro_cvx.ambiguity.supports.region import Region, Support, SupportMultipliers, per_coordinate
from wdro_cvx.errors import InvalidInputError


class Box(Support):
    """The support {ζ : lower ≤ ζ ≤ upper}.

    Each side is a number or a vector. ``None`` or an infinite entry leaves it open.

    :param integer: ``True``, or a mask of columns, keeps those columns whole numbers.
    """

    def __init__(self, lower: Any = None, upper: Any = None, *, integer: Any = False) -> None:
        self.lower = read_array(-np.inf if lower is None else lower, "lower", infinite=True)
        self.upper = read_array(np.inf if upper is None else upper, "upper", infinite=True)
        self.integer = _read_mask(integer)
        self._names = row_names(lower), row_names(upper), row_names(integer)
        given = self.lower, self.upper, self.integer
        if all(names is None for names in self._names) and all(x.ndim < 2 for x in given):
            self._region((max(each.size for each in given),), None)

    def _region(self, shape: tuple[int, ...], columns: Names) -> BoxRegion | None:
        lower = per_coordinate(self.lower, self._names[0], "lower", shape, columns)
        upper = per_coordinate(self.upper, self._names[1], "upper", shape, columns)
        integer = per_coordinate(self.integer, self._names[2], "integer", shape, columns)
        region = BoxRegion(
            np.where(integer, np.ceil(lower) + 0.0, lower),
            np.where(integer, np.floor(upper), upper),
            integer,
        )
        for j in np.flatnonzero(region.lower > region.upper):
            sides = f"lower ({lower[j]:g})", f"upper ({upper[j]:g})"
            fault = "{} is above {}" if lower[j] > upper[j] else "no integer lies between {} and {}"
            raise InvalidInputError(
                f"The Box is empty: {fault.format(*sides)} in column "
                f"{columns[j % len(columns)] if columns else int(j)!r}."
            )
        return region if (integer | (lower > -np.inf) | (upper < np.inf)).any() else None

    def __repr__(self) -> str:
        integer = f", integer={self.integer}" if self.integer.any() else ""
        return f"Box(lower={self.lower}, upper={self.upper}{integer})"


def _read_mask(value: Any) -> Array:
    """Numbers are refused, since [0, 1] could be a mask or a list of columns."""
    mask = np.array(value, dtype=object)
    if not all(isinstance(each, bool | np.bool_) for each in mask.flat):
        raise InvalidInputError(
            f"integer must be True, False, or one of them for each column, not {value!r}."
        )
    mask = mask.astype(bool)
    mask.flags.writeable = False
    return mask


@dataclass(frozen=True, eq=False)
class BoxRegion(Region):
    """{ζ : lower ≤ ζ ≤ upper, whole where ``integer``}. A side may be infinite.

    The sides of an integer column are whole, so the continuous box is the convex hull.
    """

    lower: Array
    upper: Array
    integer: Array

    def snap(self, points: Array) -> Array:
        points = (
            np.where(self.integer, points.round() + 0.0, points) if self.is_discrete else points
        )
        return np.clip(points, self.lower, self.upper)

    def contains(self, points: Array) -> Array:
        return np.asarray((self.snap(points) == points).all(axis=1))

    def violation(self, point: Array) -> tuple[int, str]:
        j = int((self.snap(point) != point).argmax())
        kind = "a whole number " if self.integer[j] else ""
        return j, f"{point[j]} is not {kind}in [{self.lower[j]:g}, {self.upper[j]:g}]"

    def maximise(self, slopes: Array) -> tuple[Array, Array]:
        corners = np.where(slopes > 0, self.upper, self.lower)
        corners = np.where(slopes == 0, np.clip(0, self.lower, self.upper), corners)
        bounds = product(slopes, corners).sum(axis=1)
        rays = np.sign(corners) * np.isinf(corners)
        return bounds, np.where(np.isinf(bounds)[:, None], rays, corners)

    def multipliers(self, program: Program, points: Array) -> SupportMultipliers:
        return self._facets.multipliers(program, points)

    @property
    def hull(self) -> tuple[Array, Array]:
        return self.lower, self.upper

    @property
    def box(self) -> BoxRegion:
        return self

    @cached_property
    def is_discrete(self) -> bool:
        return bool(self.integer.any())

    @property
    def inequalities(self) -> PolytopeRegion | None:
        return None if self.is_discrete else self._facets

    @cached_property
    def _facets(self) -> PolytopeRegion:
        axes = np.eye(len(self.lower))
        normals, levels = np.vstack([axes, -axes]), np.concatenate([self.upper, -self.lower])
        return PolytopeRegion(normals[np.isfinite(levels)], levels[np.isfinite(levels)])

    def on(self, columns: Array) -> BoxRegion:
        return BoxRegion(self.lower[columns], self.upper[columns], self.integer[columns])
