"""Linear inequalities."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from wdro_cvx._backend.numerics import Array, lengths, ratio
from wdro_cvx._backend.program import Program
from wdro_cvx.ambiguity.inputs import Names, column_names, order_by_name, read_array
from wdro_cvx.ambiguity.supports.linear_program import LinearProgram
from wdro_cvx.ambiguity.supports.region import (
    BOUNDARY_TOLERANCE,
    DUAL_NORM,
    Inequalities,
    Support,
    SupportMultipliers,
)
from wdro_cvx.errors import InvalidInputError


class Polytope(Support):
    """The support {ζ : Aζ ≤ b}. It need not be bounded."""

    def __init__(self, A: Any, b: Any) -> None:
        self.A = np.atleast_2d(read_array(A, "A"))
        self.b = np.atleast_1d(read_array(b, "b"))
        self._names = column_names(A)
        if self.A.ndim != 2 or self.b.shape != self.A.shape[:1] or not self.A.size:
            raise InvalidInputError(
                f"A must be a matrix with one row per entry of b, not shapes {self.A.shape} "
                f"and {self.b.shape}."
            )
        if LinearProgram(self.A, self.b).is_infeasible():
            raise InvalidInputError("The Polytope is empty: no point has A @ point <= b.")

    def _region(self, shape: tuple[int, ...], columns: Names) -> PolytopeRegion:
        if self.A.shape[1] != (size := prod(shape)):
            raise InvalidInputError(f"A has {self.A.shape[1]} columns, but samples has {size}.")
        sizes = lengths(self.A, 2)
        sizes[sizes == 0] = 1
        normals = self.A[:, order_by_name(self._names, columns, "A")] / sizes[:, None]
        return PolytopeRegion(normals, self.b / sizes)

    def __repr__(self) -> str:
        return f"Polytope({len(self.b)} inequalities)"


@dataclass(frozen=True, eq=False)
class PolytopeRegion(Inequalities):
    """{ζ : normals @ ζ ≤ levels}, with normals of unit length."""

    normals: Array
    levels: Array

    def violation(self, point: Array) -> tuple[None, str]:
        row = (self.excess(point[None]) > self.rounding(point[None])).argmax()
        return None, f"{point} breaks row {row} of A @ point <= b"

    def maximise(self, slopes: Array) -> tuple[Array, Array]:
        return self._linear_program.maximise(slopes)

    @cached_property
    def _linear_program(self) -> LinearProgram:
        return LinearProgram(self.normals, self.levels)

    def multipliers(self, program: Program, points: Array) -> SupportMultipliers:
        """σ(z) is the least γᵀb over γ ≥ 0 with Aᵀγ = z (Esfahani and Kuhn 2018, corollary 5.1)."""
        gamma = program.new(len(points) * len(self.levels), nonneg=True)
        slacks = np.maximum(self.levels - points @ self.normals.T, 0)
        return SupportMultipliers(
            gamma.times(self.normals), (gamma * slacks).sum_runs(len(self.levels))
        )

    @cached_property
    def hull(self) -> tuple[Array, Array]:
        axes = np.eye(self.normals.shape[1])
        return -self.maximise(-axes)[0], self.maximise(axes)[0]

    def excess(self, points: Array) -> Array:
        return points @ self.normals.T - self.levels

    def rounding(self, points: Array) -> Array:
        return BOUNDARY_TOLERANCE * (np.abs(points) @ np.abs(self.normals.T) + np.abs(self.levels))

    def excess_gradient(self, points: Array, multipliers: Array) -> Array:
        return multipliers @ self.normals

    def excess_rates(self, scale: Array, norm: float) -> Array:
        return lengths(self.normals @ scale, DUAL_NORM[norm])

    def conic_form(self, points: Array) -> tuple[Array, Array, bool]:
        return self.normals, np.maximum(self.slacks(points), 0), True

    def pull_inside(self, origins: Array, steps: Array) -> Array:
        # A step along a facet may leave it by rounding, and must not be cut to nothing for that.
        slacks, rises = np.maximum(self.slacks(origins), 0), steps @ self.normals.T
        leaves = rises > slacks + self.rounding(abs(origins) + abs(steps))
        return np.where(leaves, ratio(slacks, rises), 1.0).min(axis=1, initial=1.0)

    def chord(self, origins: Array, step: Array) -> tuple[Array, Array]:
        rises, slacks = self.normals @ step, -self.excess(origins)
        ends = ratio(slacks, rises)
        low = ends[:, rises < 0].max(axis=1, initial=-np.inf)
        misses = (slacks < -self.rounding(origins))[:, rises == 0].any(axis=1)
        return np.where(misses, np.inf, low), ends[:, rises > 0].min(axis=1, initial=1e300)
