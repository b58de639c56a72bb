"""Linear or conic limits on each row's shift, for oracles that ask a solver for a move.

The solver only proposes. For multipliers y in the cone K, every u with h − Gu ∈ K has
gᵀu ≤ hᵀy + (g − Gᵀy)ᵀu (weak duality), and the oracles evaluate that bound in numpy.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import nnls

from wdro_cvx._backend.direct import Answer
from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array, lengths, ratio
from wdro_cvx._backend.program import ZERO, Program
from wdro_cvx.ambiguity.transport import Transport

# Problems handed to the solver at once: enough to hide the cost of a call, and few enough that
# one hard problem slows few others. Large ones go in fewer, so that a batch stays small in memory.
_BATCH, _BATCH_ENTRIES = 128, 2**17
# A correction aims this far inside, relative to the shift, so that rounding leaves its step inside.
_MARGIN = 1e-14
_FURTHEST = 1e5  # times the violation: a longer correction means that there is no point nearby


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

    def linearised(self, shifts: Array) -> tuple[Array, Array]:
        """Normals and slacks at each shift: of the facets, or of the cone's tangent plane."""
        slacks = self.offsets - (self.matrix @ shifts[..., None])[..., 0]
        if self.is_linear:
            return np.broadcast_to(self.matrix, (*slacks.shape, shifts.shape[1])), slacks
        y = -ratio(slacks, lengths(slacks[:, 1:], 2)[:, None])
        y[:, 0] = 1
        return self.slopes(y)[:, None], (y * slacks).sum(axis=1, keepdims=True)

    def allow(self, shifts: Array) -> Array:
        return np.asarray((self.linearised(shifts)[1] >= 0).all(axis=1))

    def typical_slack(self, least: float = 0.0) -> float:
        """The length of a shift that the limits stop; 0 if every row is on all of them."""
        slacks = self.offsets if self.is_linear else self.offsets[:, :1]
        return float(np.median(slacks[slacks > least])) if (slacks > least).any() else 0.0

    def impose(
        self, program: Program, shifts: Linear, units: Array, excess: Linear | None = None
    ) -> Callable[[Answer], Array]:
        """Constrain shifts, each in its unit, up to an excess. Returns a reader of y ∈ K."""
        (count, size), rank = self.offsets.shape, self.matrix.shape[-1]
        if not size:
            return lambda answer: np.zeros((count, 0))
        offsets = self.offsets / units[:, None]
        # A distant limit must not set the solver's tolerance.
        sizes = np.maximum(np.abs(offsets), 1) if self.is_linear else offsets[:, [0] * size]
        factors = 1 / sizes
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
    """A solver's shifts, projected onto the limits that it left slightly violated.

    Cutting a shift back instead would lose all of one that slides along the boundary.
    """
    parts = [each.linearised(shifts) for each in limits]
    normals, slacks = (np.concatenate(each, axis=1) for each in zip(*parts, strict=True))
    shifts, margins = shifts.copy(), _MARGIN * lengths(shifts, 2)
    for i in np.flatnonzero((slacks < margins[:, None]).any(axis=1)):
        # A pair of facets may leave no room between them.
        for margin in (margins[i], -margins[i] / 100):
            if (change := _least_distance(normals[i], slacks[i] - margin)) is not None:
                shifts[i] += change
                shifts[i, np.abs(shifts[i]) < -10 * margin] = 0  # it slides along an axis
                break
    return shifts


def _least_distance(normals: Array, slacks: Array) -> Array | None:
    """The shortest x with normals @ x ≤ slacks, if one is near (Lawson and Hanson 1974, ch. 23)."""
    if (unit := -slacks.min()) <= 0:
        return np.zeros(normals.shape[1])
    near = slacks < _FURTHEST * unit
    system = -np.column_stack([normals[near], slacks[near] / unit]).T
    target = np.eye(len(system))[-1]
    try:
        residual = system @ nnls(system, target)[0] - target
    except (RuntimeError, np.linalg.LinAlgError):  # out of iterations; singular in scipy 1.13
        return None
    return -unit * residual[:-1] / residual[-1] if -residual[-1] > _FURTHEST**-2 else None
