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
    """

    def __init__(self, lower: Any = None, upper: Any = None) -> None:
        self.lower = read_array(-np.inf if lower is None else lower, "lower", infinite=True)
        self.upper = read_array(np.inf if upper is None else upper, "upper", infinite=True)
        self._names = row_names(lower), row_names(upper)
        if all(names is None for names in self._names) and self.lower.ndim < 2 > self.upper.ndim:
            self._region((max(self.lower.size, self.upper.size),), None)

    def _region(self, shape: tuple[int, ...], columns: Names) -> BoxRegion | None:
        lower = per_coordinate(self.lower, self._names[0], "lower", shape, columns)
        upper = per_coordinate(self.upper, self._names[1], "upper", shape, columns)
        for j in np.flatnonzero(lower > upper):
            raise InvalidInputError(
                f"The Box is empty: lower ({lower[j]:g}) is above upper "
                f"({upper[j]:g}) in column {columns[j % len(columns)] if columns else int(j)!r}."
            )
        is_limited = (lower > -np.inf).any() or (upper < np.inf).any()
        return BoxRegion(lower, upper) if is_limited else None

    def __repr__(self) -> str:
        return f"Box(lower={self.lower}, upper={self.upper})"


@dataclass(frozen=True, eq=False)
class BoxRegion(Region):
    """{ζ : lower ≤ ζ ≤ upper}; a side may be infinite."""

    lower: Array
    upper: Array

    def contains(self, points: Array) -> Array:
        return np.asarray(((points >= self.lower) & (points <= self.upper)).all(axis=1))

    def violation(self, point: Array) -> tuple[int, str]:
        j = int(((point < self.lower) | (point > self.upper)).argmax())
        return j, f"{point[j]} is not in [{self.lower[j]:g}, {self.upper[j]:g}]"

    def maximise(self, slopes: Array) -> tuple[Array, Array]:
        corners = np.where(slopes > 0, self.upper, self.lower)
        corners = np.where(slopes == 0, np.clip(0, self.lower, self.upper), corners)
        bounds = product(slopes, corners).sum(axis=1)
        rays = np.sign(corners) * np.isinf(corners)
        return bounds, np.where(np.isinf(bounds)[:, None], rays, corners)

    def multipliers(self, program: Program, points: Array) -> SupportMultipliers:
        return self.inequalities.multipliers(program, points)

    @property
    def hull(self) -> tuple[Array, Array]:
        return self.lower, self.upper

    @property
    def box(self) -> BoxRegion:
        return self

    @cached_property
    def inequalities(self) -> PolytopeRegion:
        axes = np.eye(len(self.lower))
        normals, levels = np.vstack([axes, -axes]), np.concatenate([self.upper, -self.lower])
        return PolytopeRegion(normals[np.isfinite(levels)], levels[np.isfinite(levels)])

    def on(self, columns: Array) -> BoxRegion:
        return BoxRegion(self.lower[columns], self.upper[columns])
