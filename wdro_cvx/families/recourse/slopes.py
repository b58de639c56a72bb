"""How steep a second stage can be: the range of its gradient, and the largest dual norm."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.families.recourse.branch_and_bound import Gains, Pieces
from wdro_cvx.families.recourse.structure import FixedStage
from wdro_cvx.proof.bounds import SearchOptions

_MAX_BOXES = 20_000  # some seconds; the bound stays valid, and the gap shows
_PRECISION = 1e-10  # of the steepest slope, which is the whole premium for p = 1 with no support


def axes(transport: Transport, width: int) -> Array:
    """Row j is what a unit of a shift's entry j adds to a row of data."""
    return np.pad(transport.matrix.T, ((0, 0), (0, width - transport.size)))


@dataclass(frozen=True, eq=False)
class Slopes:
    pieces: Pieces
    duals: Array  # the pieces at the ends of the ranges

    @staticmethod
    def of(fixed: FixedStage, transport: Transport) -> Slopes:
        """The largest gradient along an axis is the loss's slope at infinity there."""
        steps = axes(transport, len(fixed.slope))
        values, _, duals = fixed.solve(np.vstack([-steps, steps]), 0.0)
        falls, rises = np.split(values, 2)
        low, high = np.minimum(-falls, rises), rises
        pieces = Pieces(
            fixed.stage.programs, fixed.slopes @ steps.T, steps @ fixed.slope, low, high
        )
        return Slopes(pieces, duals[np.isfinite(values)])

    def extremes(self, down: Array | bool, up: Array | bool) -> Array:
        """The most that each entry of a shift gains per unit, where it may go down and up."""
        falls, rises = np.where(down, -self.pieces.low, 0), np.where(up, self.pieces.high, 0)
        return np.maximum(np.maximum(falls, rises), 0)

    def steepest(
        self, transport: Transport, down: Array, up: Array, options: SearchOptions
    ) -> tuple[float, Array]:
        """At least the dual norm of every gradient's open part, and the pieces that come nearest.

        With ℓ1 the ranges tell. Otherwise it is the best piece of a problem with r = 0, in which
        the gain of an entry is g² for ℓ2 and |g| for ℓ∞.
        """
        extremes = self.extremes(down, up)
        corner = float(transport.slope_norm(extremes))
        if transport.norm == 1 or not 0 < corner < np.inf:
            return corner, self.duals[:0]
        power = 2 if transport.norm == 2 else 1
        rooms = (np.where(side, np.inf, 0.0)[None] for side in (down, up))
        moves = replace(transport, p=transport.norm, radius=1.0)
        gains, zeros = Gains(moves, (power - 1) / 4, *rooms), np.zeros((1, len(self.pieces.steps)))
        record = extremes.max() ** power
        found = self.pieces.maximise(
            (zeros, zeros),
            gains,
            np.array([record]),
            _PRECISION * record,
            lambda boxes: boxes < _MAX_BOXES and not options.is_late,
        )
        return min(float(found.bounds[0]) ** (1 / power), corner), found.duals
