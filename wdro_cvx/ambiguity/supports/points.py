"""A finite set of points."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array, blocks
from wdro_cvx._backend.program import Program, check_size
from wdro_cvx.ambiguity.inputs import Names, column_names, order_by_name, read_array
from wdro_cvx.ambiguity.supports.region import Region, Support, SupportMultipliers
from wdro_cvx.errors import InvalidInputError

# Of a column's largest value: a sample of 0.3 is the point 3 * 0.1.
_ROUNDING = 1e-14


class Points(Support):
    """The support {p₁, …, pₘ}: mass moves from one of these points to another.

    :param points: An (m, d) array or data frame, or (m,) if ξ is a scalar. Every sample must be
        one of them.
    """

    def __init__(self, points: Any) -> None:
        self.points, self._names = read_array(points, "points"), column_names(points)
        if not self.points.ndim or not self.points.size:
            raise InvalidInputError(
                f"points must have shape (m, d) or (m,) with m > 0, not {self.points.shape}."
            )

    def _region(self, shape: tuple[int, ...], columns: Names) -> PointsRegion:
        given = self.points.shape[1:] or (1,)
        if given != shape and given != (prod(shape),):
            raise InvalidInputError(
                f"points must have one row per point, shaped like a row of samples {shape}, "
                f"not shape {self.points.shape}."
            )
        table = self.points.reshape(-1, *shape)[..., order_by_name(self._names, columns, "points")]
        return PointsRegion(np.unique(table.reshape(len(table), -1) + 0.0, axis=0))

    def __repr__(self) -> str:
        return f"Points({len(self.points):,} points)"


@dataclass(frozen=True, eq=False)
class PointsRegion(Region):
    """The rows of a table, no two of them equal."""

    table: Array

    @cached_property
    def _units(self) -> Array:
        sizes = np.abs(self.table).max(axis=0)
        return np.where(sizes > 0, sizes, 1.0)

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.table / self._units)

    def snap(self, points: Array) -> Array:
        return np.asarray(self.table[self._tree.query(points / self._units)[1]])

    def contains(self, points: Array) -> Array:
        allowed = _ROUNDING * np.abs(self.table).max(axis=0)
        return np.asarray((np.abs(points - self.snap(points)) <= allowed).all(axis=1))

    def violation(self, point: Array) -> tuple[None, str]:
        nearest = self.snap(point[None])[0]
        return None, f"{point.tolist()} is none of the Points; the nearest is {nearest.tolist()}"

    def maximise(self, slopes: Array) -> tuple[Array, Array]:
        best = np.empty(len(slopes), dtype=np.intp)
        for rows in blocks(len(slopes), len(self.table)):
            best[rows] = (slopes[rows] @ self.table.T).argmax(axis=1)
        return (slopes * self.table[best]).sum(axis=1), self.table[best]

    def multipliers(self, program: Program, points: Array) -> SupportMultipliers:
        """σ(z) is the largest zᵀpⱼ, as it is for the convex hull."""
        check_size(program.nonzeros + len(points) * (self.table.size + len(self.table)))
        slopes, heights = program.new(points.size), program.new(len(points))
        steps = self.table - points[:, None]
        i, j, column = steps.nonzero()
        places = slopes.cols[i * points.shape[1] + column]
        rises = Linear(steps[..., 0].size, i * len(self.table) + j, places, steps[i, j, column])
        program.nonpositive(rises - heights.take(np.arange(len(points)).repeat(len(self.table))))
        return SupportMultipliers(slopes, heights)

    @cached_property
    def hull(self) -> tuple[Array, Array]:
        return self.table.min(axis=0), self.table.max(axis=0)

    @property
    def is_discrete(self) -> bool:
        return True

    @property
    def points(self) -> Array:
        return self.table
