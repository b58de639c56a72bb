"""The geometry of a support, once its dimension is known."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import linprog

from wdro_cvx._backend.numerics import Array, product, ratio

TOLERANCE = 1e-10  # how far outside a curved or slanted face, relative to its size, is on it


@dataclass(frozen=True, eq=False)
class PolytopeRegion:
    """{ζ : normals @ ζ ≤ levels}, with normals of unit length."""

    normals: Array
    levels: Array

    def excess(self, points: Array) -> Array:
        """Convex functions of each point, (m, c), all at most 0 inside."""
        return points @ self.normals.T - self.levels

    def excess_gradient(self, points: Array, multipliers: Array) -> Array:
        return multipliers @ self.normals

    def rounding(self, points: Array) -> Array:
        """The excess that rounding alone explains."""
        return TOLERANCE * (np.abs(points) @ np.abs(self.normals.T) + np.abs(self.levels))

    def pull_inside(self, origins: Array, steps: Array) -> Array:
        """The largest share in [0, 1] of each step that stays inside."""
        # A step along a face may leave it by rounding, and must not be cut to nothing for that.
        room = np.maximum(-self.excess(origins), 0) + self.rounding(abs(origins) + abs(steps))
        speed = steps @ self.normals.T
        return np.where(speed > room, ratio(room, speed), 1.0).min(axis=1, initial=1.0)

    def chord(self, origins: Array, step: Array) -> tuple[Array, Array]:
        """The range of t for which origin + t·step is inside; its ends cross if there is none."""
        speeds, room = self.normals @ step, -self.excess(origins)
        ends = ratio(room, speeds)
        low = ends[:, speeds < 0].max(axis=1, initial=-np.inf)
        misses = (room < -self.rounding(origins))[:, speeds == 0].any(axis=1)
        return np.where(misses, np.inf, low), ends[:, speeds > 0].min(axis=1, initial=1e300)

    def support_function(self, slope: Array) -> float:
        """The maximum of ``slope @ ζ``."""
        size, unit = np.abs(slope).max(), np.abs(self.levels).max(initial=0) or 1.0
        if size == 0:
            return 0.0
        result = linprog(-slope / size, self.normals, self.levels / unit, bounds=(None, None))
        return -result.fun * size * unit if result.status == 0 else np.inf

    @cached_property
    def hull(self) -> tuple[Array, Array]:
        """The smallest box around the region."""
        axes = np.eye(self.normals.shape[1])
        return -np.array([*map(self.support_function, -axes)]), np.array(
            [*map(self.support_function, axes)]
        )

    @property
    def is_empty(self) -> bool:
        unit = np.abs(self.levels).max(initial=0) or 1.0
        origin = np.zeros(self.normals.shape[1])
        return linprog(origin, self.normals, self.levels / unit, bounds=(None, None)).status == 2


@dataclass(frozen=True, eq=False)
class EllipsoidRegion:
    """{center + shape @ v : ‖v‖₂ ≤ 1}, with an invertible shape."""

    center: Array
    shape: Array

    @cached_property
    def inverse(self) -> Array:
        return np.linalg.inv(self.shape)

    def whiten(self, points: Array) -> Array:
        return (points - self.center) @ self.inverse.T

    def excess(self, points: Array) -> Array:
        return (np.square(self.whiten(points)).sum(axis=1, keepdims=True) - 1) / 2

    def excess_gradient(self, points: Array, multipliers: Array) -> Array:
        return multipliers * self.whiten(points) @ self.inverse

    def rounding(self, points: Array) -> Array:
        return np.full((len(points), 1), TOLERANCE)

    def pull_inside(self, origins: Array, steps: Array) -> Array:
        start, step = self.whiten(origins), steps @ self.inverse.T
        squared, cross = np.square(step).sum(axis=1), (start * step).sum(axis=1)
        room = np.maximum(1 - np.square(start).sum(axis=1), 0)
        share = ratio(np.sqrt(cross**2 + squared * room) - cross, squared)
        return np.where(squared + 2 * cross <= room + TOLERANCE, 1.0, share)

    def chord(self, origins: Array, step: Array) -> tuple[Array, Array]:
        start, way = self.whiten(origins), self.inverse @ step
        middle = -(start @ way) / (way @ way)
        room = middle**2 + (1 - np.square(start).sum(axis=1)) / (way @ way)
        half = np.sign(room) * np.sqrt(np.abs(room))
        return middle - half, middle + half

    def support_function(self, slope: Array) -> float:
        return float(slope @ self.center + np.linalg.norm(slope @ self.shape))

    @property
    def hull(self) -> tuple[Array, Array]:
        reach = np.linalg.norm(self.shape, axis=1)
        return self.center - reach, self.center + reach


@dataclass(frozen=True, eq=False)
class BoxRegion:
    """{ζ : lower ≤ ζ ≤ upper}; a side may be infinite."""

    lower: Array
    upper: Array

    def faces(self) -> PolytopeRegion:
        axes = np.eye(len(self.lower))
        normals, levels = np.vstack([axes, -axes]), np.concatenate([self.upper, -self.lower])
        return PolytopeRegion(normals[np.isfinite(levels)], levels[np.isfinite(levels)])

    def support_function(self, slope: Array) -> float:
        return float(product(slope, np.where(slope > 0, self.upper, self.lower)).sum())


CoupledRegion = PolytopeRegion | EllipsoidRegion
