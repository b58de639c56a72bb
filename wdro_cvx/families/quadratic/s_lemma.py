"""Matrix inequalities that bound what a quadratic piece gains from its worst move, for p = 2.

A quadratic in the shift is non-negative everywhere exactly when its matrix is semidefinite, and on
an ellipsoid exactly when it is so after taking off a multiple of the ellipsoid's own quadratic
(the S-lemma; Kuhn, Esfahani, Nguyen and Shafieezadeh-Abadeh 2019, theorem 11). Squares whose
coefficients hold decisions enter by a Schur complement.

A cone is scaled whole, so every block is brought to the units of a slope, which μ has.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array
from wdro_cvx._backend.program import Program, check_size
from wdro_cvx.ambiguity.supports.ellipsoid import EllipsoidRegion
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.families.quadratic.structure import QuadraticPiece, steps_of
from wdro_cvx.reformulation.matrices import Blocks, block_matrices, diagonal

_STORED_SHARE = 1 / 8  # of side⁴: a triangle of the Hessian in a triangle's side²/2 entries


@dataclass(frozen=True, eq=False)
class Setting:
    """What the inequalities of one group of samples share."""

    program: Program
    mu: Linear
    transport: Transport
    basis: Array  # rows whose outer products sum to the second moment of z; the last is its mean

    @property
    def steps(self) -> Array:
        """What a unit of each free entry of the shift adds to z."""
        steps = steps_of(self.transport, self.basis.shape[1])
        return steps[steps.any(axis=1)]

    @property
    def move_length(self) -> float:
        """A typical length of a worst move."""
        if (ellipsoid := self.transport.ellipsoid) is None:
            return self.transport.radius
        return min(self.transport.radius, 1 / np.linalg.norm(self.whitened_steps(ellipsoid), 2))

    @property
    def spread(self) -> float:
        """A typical distance between the samples, as a length of shift."""
        shifts = self.transport.shift(self.basis[:, : self.transport.size])
        return float(np.linalg.norm(shifts[:-1]) or np.linalg.norm(shifts))

    def whitened_steps(self, ellipsoid: EllipsoidRegion) -> Array:
        return self.steps[:, : self.transport.size] @ ellipsoid.inverse.T

    def moves(self, piece: QuadraticPiece) -> bool:
        """Whether any shift changes the piece."""
        if not len(self.steps):
            return False
        maps = piece.between(np.eye(piece.side), self.steps), piece.residuals_on(self.steps)
        return any(each.compact().vals.size for each in maps)

    def residual_unit(self, piece: QuadraticPiece) -> float:
        """A guess of ‖Rz‖: from the part that no decision multiplies, or else with equal ones."""
        points = np.vstack([self.basis, self.move_length * self.steps])
        entries = piece.residuals_on(points)
        if (fixed := entries.vals * (entries.cols == 0)).any():
            return float(np.linalg.norm(fixed))
        return float(np.linalg.norm(entries.vals) / len(np.unique(entries.cols)) ** 0.5 or 1.0)


def excess_forms(setting: Setting, piece: QuadraticPiece, bases: Array) -> Linear:
    """For each basis B, a matrix Z with sᵀZs at least the excess at z = Bᵀs, for every s.

    The excess is the inner supremum less ``piece.values``. On an ellipsoid each basis is one
    sample, and the bound is exact by the S-lemma; with no support, by a Schur complement.
    """
    program, (count, size, side) = setting.program, bases.shape
    points, outputs = bases.reshape(-1, side), piece.residuals.height // side
    steps = setting.steps if setting.moves(piece) else setting.steps[:0]
    if not outputs and not len(steps):
        return Linear.zeros(count * size * size)
    sides = len(steps), size, outputs
    # An interior-point solver stores a dense block for each of many small cones.
    check_size(program.nonzeros + count * sum(sides) ** (2 if count == 1 else 4) * _STORED_SHARE)
    move_length = setting.move_length if len(steps) else 0.0
    length = (move_length + setting.spread * bool(outputs)) if len(steps) else 1.0
    balance = np.sqrt(move_length / length)

    bounds = _symmetric(program, count, size)
    blocks: Blocks = {(1, 1): bounds}
    if len(steps):
        multiplier = diagonal(setting.mu * (move_length / setting.transport.radius), len(steps))
        blocks[0, 0] = (multiplier - piece.between(steps, steps) * move_length).tile(count)
        blocks[1, 0] = piece.between(points, steps) * -balance
        if ellipsoid := setting.transport.ellipsoid:
            for key, part in _confinement(setting, ellipsoid, points, length).items():
                blocks[key] += part
    if outputs:
        unit = setting.residual_unit(piece)
        blocks[1, 2] = piece.residuals_on(points) * (unit / length)
        blocks[2, 2] = Linear.constant(np.eye(outputs) * (unit**2 / length)).tile(count)
        if len(steps):
            blocks[0, 2] = (piece.residuals_on(steps) * (unit * balance)).tile(count)
    program.semidefinite(block_matrices(blocks, sides, count), sum(sides))
    return bounds * length


def _confinement(
    setting: Setting, ellipsoid: EllipsoidRegion, points: Array, length: float
) -> Blocks:
    """Each sample's multiplier, times the quadratic in the shift that is negative inside."""
    steps, move_length = setting.whitened_steps(ellipsoid), setting.move_length
    places = ellipsoid.whiten(points[:, : setting.transport.size])
    slacks = np.maximum(1 - np.square(places).sum(axis=1), 0)
    units = 1 / (np.linalg.norm(steps, 2) + slacks / length)
    multipliers = setting.program.new(len(points), nonneg=True) * units
    each = multipliers.take(np.arange(len(points)).repeat(len(steps)))
    return {
        (0, 0): multipliers.times((move_length * steps @ steps.T).reshape(1, -1)),
        (1, 0): each * (np.sqrt(move_length / length) * places @ steps.T),
        (1, 1): multipliers * (-slacks / length),
    }


def _symmetric(program: Program, count: int, side: int) -> Linear:
    upper = np.triu_indices(side)
    places = np.zeros((side, side), dtype=np.intp)
    places[upper] = places.T[upper] = np.arange(len(upper[0]))
    entries = program.new(count * len(upper[0]))
    return entries.take(np.arange(count)[:, None, None] * len(upper[0]) + places)
