"""Quadratics in z, a row of data followed by 1. Their coefficients are affine in v."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.transport import Transport


def with_ones(data: Array) -> Array:
    return np.column_stack([data, np.ones(len(data))])


def steps_of(transport: Transport, side: int) -> Array:
    """Row j is what a unit of the shift's entry j adds to z."""
    return np.pad(transport.matrix.T, ((0, 0), (0, side - transport.size)))


def _on_rows(matrix: Linear, points: Array) -> Linear:
    """points @ matrixᵀ, both row-major."""
    images = matrix.times(points.T)
    return images.take(np.arange(images.height).reshape(-1, len(points)).T)


@dataclass(frozen=True, eq=False)
class FixedQuadratic:
    """zᵀQz + Σ size·(row·z)², in numbers.

    The squares are not multiplied out, since (ξ − 10⁶)² would then lose twelve digits.
    """

    form: Array
    rows: Array
    sizes: Array

    def values(self, points: Array) -> Array:
        plain = np.einsum("ij,ij->i", points @ self.form, points)
        return plain + np.square(points @ self.rows.T) @ self.sizes

    def between(self, left: Array, right: Array) -> Array:
        """The bilinear form, on every pair of rows."""
        squares = (left @ self.rows.T * self.sizes) @ (self.rows @ right.T)
        return left @ (self.form @ right.T) + squares


@dataclass(frozen=True, eq=False)
class QuadraticPiece:
    """fixed(z) + zᵀQz + ‖Rz‖², where Q and R depend on the decisions."""

    fixed: FixedQuadratic
    form: Linear  # Q: symmetric, row-major
    residuals: Linear  # R: row-major

    @property
    def side(self) -> int:
        return len(self.fixed.form)

    def at(self, v: Array) -> FixedQuadratic:
        residuals = self.residuals(v).reshape(-1, self.side)
        return FixedQuadratic(
            self.fixed.form + self.form(v).reshape(self.side, self.side),
            np.vstack([self.fixed.rows, residuals]),
            np.concatenate([self.fixed.sizes, np.ones(len(residuals))]),
        )

    def values(self, points: Array) -> Linear:
        """Without ‖Rz‖², as is ``between``."""
        used, form = np.unique(self.form.rows, return_inverse=True)
        if not len(used):
            return Linear.constant(self.fixed.values(points))
        products = points[:, used // self.side] * points[:, used % self.side]
        packed = replace(self.form, height=len(used), rows=form)
        return packed.times(products.T) + self.fixed.values(points)

    def between(self, left: Array, right: Array) -> Linear:
        return _on_rows(_on_rows(self.form, right), left) + self.fixed.between(left, right)

    def residuals_on(self, points: Array) -> Linear:
        """Row-major (points, residuals)."""
        return _on_rows(self.residuals, points)

    def __mul__(self, factor: float) -> QuadraticPiece:
        fixed = FixedQuadratic(self.fixed.form * factor, self.fixed.rows, self.fixed.sizes * factor)
        residuals = self.residuals * np.sqrt(factor) if factor else Linear.zeros(0)
        return QuadraticPiece(fixed, (self.form * factor).compact(), residuals)


@dataclass(frozen=True, eq=False)
class Quadratic:
    pieces: tuple[QuadraticPiece, ...]

    def __str__(self) -> str:
        count = len(self.pieces)
        return "a quadratic in ξ" if count == 1 else f"a maximum of {count} quadratic pieces"

    def losses(self, v: Array, data: Array) -> Array:
        return np.max([piece.at(v).values(with_ones(data)) for piece in self.pieces], axis=0)
