"""Linear or conic limits on each row's shift, for oracles that ask a solver for a move.

The solver only proposes. For multipliers y in the cone K, every u with h − Gu ∈ K has
gᵀu ≤ hᵀy + (g − Gᵀy)ᵀu (weak duality), and the oracles evaluate that bound in numpy.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from wdro_cvx._backend.direct import Answer
from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array, lengths, ratio
from wdro_cvx._backend.program import ZERO, Program
from wdro_cvx.ambiguity.transport import Transport

# Problems handed to the solver at once: enough to hide the cost of a call, and few enough that
# one hard problem slows few others. Large ones go in fewer, so that a batch stays small in memory.
_BATCH, _BATCH_ENTRIES = 128, 2**17
# Violations are projected away, the worst first, by this multiple of each: going past the facet
# ends inside it in a few steps, where a plain projection only converges to it.
_OVERSHOOT, _MAX_PROJECTIONS = 1.5, 200


def batch_size(entries: int) -> int:
    """For problems whose matrices have so many entries each."""
    return min(_BATCH, _BATCH_ENTRIES // (entries + 1) + 1)


@dataclass(frozen=True, eq=False)
class ShiftLimits:
    """h − Gu ∈ K for each row's u, where K is the orthant or the second-order cone.

    G has entries of order 1, so that h is a length of shift, whatever the units of ξ.
    """

    matrix: Array  # G: (limits, rank), or one such for each row
    offsets: Array  # h: (rows, limits)
    is_linear: bool = True

    @staticmethod
    def of(transport: Transport, data: Array) -> ShiftLimits:
        """The limits that keep these rows in the support."""
        if transport.inequalities is None:
            return ShiftLimits(np.zeros((0, transport.rank)), np.zeros((len(data), 0)))
        matrix, offsets, is_linear = transport.inequalities.conic_form(data[:, : transport.size])
        sizes = lengths(matrix := transport.pull(matrix), 2)
        if not is_linear:
            sizes[:] = sizes.max()
        kept = sizes > 0  # the others hold whatever the shift
        return ShiftLimits(
            matrix[kept] / sizes[kept, None],
            offsets[:, kept] / sizes[kept],
            is_linear or not kept.any(),
        )

    def take(self, rows: Array | slice) -> ShiftLimits:
        matrix = self.matrix[rows] if self.matrix.ndim == 3 else self.matrix
        return replace(self, matrix=matrix, offsets=self.offsets[rows])

    def slopes(self, multipliers: Array) -> Array:
        """Gᵀy for each row's y."""
        if self.matrix.ndim == 2:
            return np.asarray(multipliers @ self.matrix)
        return np.einsum("ic,icr->ir", multipliers, self.matrix)

    def slacks(self, shifts: Array) -> Array:
        return np.asarray(self.offsets - (self.matrix @ shifts[..., None])[..., 0])

    def allow(self, shifts: Array) -> Array:
        slacks = self.slacks(shifts)
        if self.is_linear:
            return np.asarray((slacks >= 0).all(axis=1))
        return np.asarray(lengths(slacks[:, 1:], 2) <= slacks[:, 0])

    def typical_slack(self) -> float:
        """The length of a shift that the limits stop; 0 if every row is on all of them."""
        slacks = self.offsets if self.is_linear else self.offsets[:, :1]
        return float(np.median(slacks[slacks > 0])) if (slacks > 0).any() else 0.0

    def impose(
        self, program: Program, shifts: Linear, units: Array, excess: Linear | None = None
    ) -> Callable[[Answer], Array]:
        """Constrain shifts, each in its unit, up to an excess. Returns a reader of y ∈ K."""
        (count, size), rank = self.offsets.shape, self.matrix.shape[-1]
        if not size:
            return lambda answer: np.zeros((count, 0))
        offsets = self.offsets / units[:, None]
        sizes = np.abs(offsets) if self.is_linear else offsets[:, :1].repeat(size, axis=1)
        factors = ratio(1.0, np.maximum(sizes, 1))  # a distant limit must not set the tolerance
        entries = np.broadcast_to(self.matrix, (count, size, rank))
        row, limit, column = entries.nonzero()
        places = shifts.cols[row * rank + column]
        rows = Linear(count * size, row * size + limit, places, entries[row, limit, column])
        if excess is not None:
            rows -= excess.take(np.arange(count).repeat(size))
        start = sum(part.height for part in program.cones.get(ZERO, []))
        slacks = program.new(count * size, nonneg=self.is_linear)
        program.zero((rows - offsets) * factors + slacks)
        if not self.is_linear:
            places = np.arange(count * size).reshape(count, size)
            program.second_order(slacks.take(places[:, 0]), slacks.take(places[:, 1:]))

        def multipliers(answer: Answer) -> Array:
            y = answer.duals[start : start + count * size].reshape(count, size) * factors
            if self.is_linear:
                return np.maximum(y, 0)
            return np.column_stack([lengths(y[:, 1:], 2), y[:, 1:]])

        return multipliers


def corrected(shifts: Array, *limits: ShiftLimits) -> Array:
    """A solver's shifts, less what it left of each linear violation.

    Cutting a shift back instead would lose all of one that slides along a facet.
    """
    every, linear = np.arange(len(shifts)), [x for x in limits if x.is_linear and x.offsets.size]
    for _ in range(_MAX_PROJECTIONS):
        before = shifts
        for each in linear:
            slacks = each.slacks(shifts)
            worst, amounts = slacks.argmin(axis=1), np.zeros_like(slacks)
            amounts[every, worst] = np.minimum(slacks[every, worst], 0)
            shifts = shifts + _OVERSHOOT * each.slopes(amounts)
        if (shifts == before).all():
            break
    return shifts
