"""The image of a Euclidean ball."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from wdro_cvx._backend.numerics import Array, lengths, ratio
from wdro_cvx._backend.program import Program
from wdro_cvx.ambiguity.inputs import Names, order_by_name, read_array, row_names
from wdro_cvx.ambiguity.supports.region import (
    BOUNDARY_TOLERANCE,
    Inequalities,
    Support,
    SupportMultipliers,
    per_coordinate,
)
from wdro_cvx.errors import InvalidInputError


class Ellipsoid(Support):
    """The support {center + shape·v : ‖v‖₂ ≤ 1}.

    ``shape`` is a radius, a vector of semi-axes, or an invertible matrix.
    """

    def __init__(self, center: Any, shape: Any) -> None:
        self.center = read_array(center, "center")
        self.shape = read_array(shape, "shape")
        self._names = row_names(center), row_names(shape)
        size = len(self.shape) if self.shape.ndim else self.center.size
        self._region(self.center.shape if self.center.ndim > 1 else (size,), None)

    def _region(self, shape: tuple[int, ...], columns: Names) -> EllipsoidRegion:
        size = prod(shape)
        center = per_coordinate(self.center, self._names[0], "center", shape, columns)
        if self.shape.shape == (size, size):
            matrix = self.shape[order_by_name(self._names[1], columns, "shape")]
        else:
            axes = per_coordinate(self.shape, self._names[1], "shape", shape, columns)
            if axes.min() < 0:
                raise InvalidInputError("shape has a negative semi-axis.")
            matrix = np.diag(axes)
        widths = lengths(matrix, 2)[:, None]
        if not widths.all() or np.linalg.matrix_rank(matrix / widths) < size:
            raise InvalidInputError(
                "shape is singular, so the Ellipsoid is flat. Give it a positive width, and pin "
                "directions with the ball's scale instead."
            )
        return EllipsoidRegion(center, matrix)

    def __repr__(self) -> str:
        return f"Ellipsoid(center={self.center}, shape={self.shape})"


@dataclass(frozen=True, eq=False)
class EllipsoidRegion(Inequalities):
    """{center + shape @ v : ‖v‖₂ ≤ 1}, with an invertible shape."""

    center: Array
    shape: Array

    @cached_property
    def inverse(self) -> Array:
        widths = lengths(self.shape, 2)  # pivoting must not depend on the columns' units
        return np.linalg.inv(self.shape / widths[:, None]) / widths

    def whiten(self, points: Array) -> Array:
        """The v of each point."""
        return (points - self.center) @ self.inverse.T

    def violation(self, point: Array) -> tuple[None, str]:
        return None, f"{point} breaks the Ellipsoid"

    def maximise(self, slopes: Array) -> tuple[Array, Array]:
        images = slopes @ self.shape
        sizes = lengths(images, 2)
        points = self.center + ratio(images, sizes[:, None]) @ self.shape.T
        return slopes @ self.center + sizes, points

    def multipliers(self, program: Program, points: Array) -> SupportMultipliers:
        """σ(z) = zᵀcenter + ‖w‖₂, for w = shapeᵀz."""
        unit = 1 / np.abs(self.inverse).max()  # gives the variables the units of a slope
        w = program.new(points.size)
        along = (w * self.whiten(points)).sum_runs(points.shape[1])
        heights = (program.norms(w, len(points), 2) - along) * unit
        return SupportMultipliers(w.times(self.inverse * unit), heights)

    @property
    def hull(self) -> tuple[Array, Array]:
        widths = lengths(self.shape, 2)
        return self.center - widths, self.center + widths

    @property
    def ellipsoid(self) -> EllipsoidRegion:
        return self

    def excess(self, points: Array) -> Array:
        return lengths(self.whiten(points), 2)[:, None] ** 2 / 2 - 0.5

    def rounding(self, points: Array) -> Array:
        # Far from the origin, a point's own last digits matter.
        digits = 4 * np.finfo(float).eps * np.abs(points) @ np.abs(self.inverse.T)
        return BOUNDARY_TOLERANCE + lengths(digits, 2)[:, None]

    def excess_gradient(self, points: Array, multipliers: Array) -> Array:
        return multipliers * self.whiten(points) @ self.inverse

    def excess_rates(self, scale: Array, norm: float) -> Array:
        rate = np.linalg.norm(self.inverse @ scale, 2)
        return np.array([rate * np.sqrt(scale.shape[1]) if norm == np.inf else rate])

    def slacks(self, points: Array) -> Array:
        return 1 - lengths(self.whiten(points), 2)[:, None]

    def conic_form(self, points: Array) -> tuple[Array, Array, bool]:
        places = self.whiten(points)
        offsets = np.column_stack([np.maximum(lengths(places, 2), 1), places])
        return np.pad(-self.inverse, ((1, 0), (0, 0))), offsets, False

    def pull_inside(self, origins: Array, steps: Array) -> Array:
        start, step = self.whiten(origins), steps @ self.inverse.T
        squared, cross = np.square(step).sum(axis=1), (start * step).sum(axis=1)
        slack = np.maximum(1 - np.square(start).sum(axis=1), 0)
        share = ratio(np.sqrt(cross**2 + squared * slack) - cross, squared)
        return np.where(squared + 2 * cross <= slack + BOUNDARY_TOLERANCE, 1.0, share)

    def chord(self, origins: Array, step: Array) -> tuple[Array, Array]:
        start, way = self.whiten(origins), self.inverse @ step
        middle = -(start @ way) / (way @ way)
        square = middle**2 + (1 - np.square(start).sum(axis=1)) / (way @ way)
        half = np.sign(square) * np.sqrt(np.abs(square))
        return middle - half, middle + half
