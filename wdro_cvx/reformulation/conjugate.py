"""What an affine piece gains from its worst move (Esfahani and Kuhn 2018, theorem 4.2).

Programs hold μ = λρᵖ⁻¹ in place of λ. It has the units of a slope whatever p is, and stays of
order 1 as the radius ρ shrinks.
"""

from dataclasses import dataclass

import numpy as np

from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array, lengths
from wdro_cvx._backend.program import Program
from wdro_cvx.ambiguity.regions import CoupledRegion, PolytopeRegion
from wdro_cvx.ambiguity.transport import Transport


def in_shift(slopes: Linear, transport: Transport) -> Linear:
    """Runs of slopes in ξ, as slopes in the shift."""
    if transport.scale.ndim == 2:
        return slopes.times(transport.scale)
    return slopes * np.tile(transport.scale, slopes.height // transport.size)


def cost_conjugate(
    program: Program, gradients: Linear, transport: Transport, mu: Linear, reach: float = np.inf
) -> Linear:
    """For each gradient g, the most that g·u − λ‖u‖ᵖ can be with ‖u‖ ≤ reach."""
    count, p, radius = gradients.height // transport.rank, transport.p, transport.radius
    if radius == 0:
        return Linear.zeros(count)
    dual = transport.dual_norm
    if p == np.inf:
        return program.norms(gradients, count, dual) * min(radius, reach)
    capped = Linear.zeros(count) if reach == np.inf else program.new(count, nonneg=True)
    regulariser = capped if reach == np.inf else capped * reach
    if p == 1:
        program.bound_norms(gradients, capped + mu, dual)
        return regulariser
    slope, gain = program.new(count), program.new(count)
    program.bound_norms(gradients, capped + slope, dual)
    if p == 2:
        program.rotated(mu, gain, slope)
    else:
        program.power(mu.tile(count), gain * (p / (p - 1)), slope * p ** (-1 / p), 1 / p)
    return regulariser + gain * radius


@dataclass(frozen=True)
class Push:
    """How a support pushes back on some points: by a slope z, at a height sup z·(ζ − point)."""

    coupled: CoupledRegion
    points: Array
    multipliers: Linear
    slopes: Linear
    heights: Linear

    def at(self, x: Array) -> tuple[Array, Array]:
        """Slopes and heights that belong together exactly, even if x is slightly infeasible."""
        values = self.multipliers(x).reshape(len(self.points), -1)
        if isinstance(self.coupled, PolytopeRegion):
            values = np.maximum(values, 0)
            return values @ self.coupled.normals, (values * _room(self.coupled, self.points)).sum(
                axis=1
            )
        values = values * _girth(self.coupled.inverse)
        along = (values * self.coupled.whiten(self.points)).sum(axis=1)
        return values @ self.coupled.inverse, lengths(values, 2) - along


def push(program: Program, coupled: CoupledRegion, points: Array) -> Push:
    """One vector of multipliers for each point, in the units of a slope."""
    count = len(points)
    if isinstance(coupled, PolytopeRegion):
        multipliers = program.new(count * len(coupled.levels), nonneg=True)
        heights = (multipliers * _room(coupled, points)).sum_runs(len(coupled.levels))
        return Push(coupled, points, multipliers, multipliers.times(coupled.normals), heights)
    multipliers, girth = program.new(points.size), _girth(coupled.inverse)
    along = (multipliers * coupled.whiten(points)).sum_runs(points.shape[1])
    heights = (program.norms(multipliers, count, 2) - along) * girth
    return Push(coupled, points, multipliers, multipliers.times(coupled.inverse * girth), heights)


def _room(coupled: PolytopeRegion, points: Array) -> Array:
    return np.maximum(-coupled.excess(points), 0)


def _girth(inverse: Array) -> float:
    return float(1 / np.abs(inverse).max())
