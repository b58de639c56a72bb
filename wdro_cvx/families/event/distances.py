"""The shortest shift that takes a row into a polytope, without leaving the support."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from wdro_cvx._backend.direct import minimise
from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array, lengths, ratio
from wdro_cvx._backend.program import Program
from wdro_cvx.ambiguity.regions import CoupledRegion, PolytopeRegion
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.families.event.structure import EventPolytope
from wdro_cvx.reformulation.conjugate import in_shift, push

_BATCH = 128


@dataclass(frozen=True, eq=False)
class Distances:
    least: Array  # a lower bound on each row's distance; inf if the polytope is out of reach
    shifts: Array
    arrived: Array  # whether the shift is allowed, and ends in the polytope


def _gradients(transport: Transport, cell: EventPolytope) -> Array:
    return transport.pull(cell.slopes[:, : transport.size])


def _face_distances(transport: Transport, cell: EventPolytope, data: Array) -> Array:
    excess = cell.excess(data)
    excess[excess <= cell.rounding(data)] = 0
    return ratio(excess, transport.slope_norm(_gradients(transport, cell)))


def facet_distances(transport: Transport, cell: EventPolytope, data: Array) -> Distances:
    """Straight to the farthest face, which is the shortest way wherever it arrives."""
    distances = _face_distances(transport, cell, data)
    least, directions = distances.max(axis=1), transport.steepest(_gradients(transport, cell))
    # A hair beyond the face, so that a user's own test of the event agrees.
    amounts = np.where(np.isfinite(least), least, 0)[:, None] * (1 + 1e-13)
    return _ending(transport, cell, data, least, -amounts * directions[distances.argmax(axis=1)])


def _ending(
    transport: Transport, cell: EventPolytope, data: Array, least: Array, shifts: Array
) -> Distances:
    shifts = transport.within_support(data, shifts)
    return Distances(least, shifts, cell.holds(transport.moved(data, shifts)))


def exact_distances(transport: Transport, cell: EventPolytope, data: Array) -> Distances:
    """By a conic program, whose multipliers give the bound and whose duals give the shift."""
    least, shifts = np.full(len(data), np.inf), np.zeros((len(data), transport.rank))
    for start in range(0, len(data), _BATCH):
        rows = np.arange(start, min(start + _BATCH, len(data)))
        rows = rows[~_Dual(transport, cell, data[rows]).out_of_reach()]
        if len(rows):
            least[rows], shifts[rows] = _Dual(transport, cell, data[rows]).solve()
    return _ending(transport, cell, data, least, _mended(transport, cell, data, shifts))


def _coupled(transport: Transport) -> CoupledRegion | None:
    return transport.box.faces() if transport.box else transport.coupled


class _Dual:
    """Multipliers on the faces and the support. A way is at least as long as gain / ‖slope‖*."""

    def __init__(self, transport: Transport, cell: EventPolytope, data: Array) -> None:
        self._transport, self._count, self._program = transport, len(data), Program(1)
        gradients, coupled = _gradients(transport, cell), _coupled(transport)
        speeds = transport.slope_norm(gradients)
        self._gradients = gradients[speeds > 0] / speeds[speeds > 0, None]
        self._excess = cell.excess(data)[:, speeds > 0] / speeds[speeds > 0]
        self._units, self._stride = self._excess.max(axis=1), np.abs(transport.scale).max()
        self._faces = self._program.new(self._excess.size, nonneg=True)
        self._gain = (self._faces * (self._excess / self._units[:, None])).sum_runs(
            len(self._gradients)
        )
        self._slope = self._faces.times(self._gradients)
        self._push = coupled and push(self._program, coupled, data[:, : transport.size])
        if self._push:
            self._gain -= self._push.heights * (1 / (self._stride * self._units))
            self._slope += in_shift(self._push.slopes, transport) * (1 / self._stride)

    def out_of_reach(self) -> Array:
        """Where multipliers with no slope left still gain, no shift arrives."""
        self._program.zero(self._slope)
        self._program.nonpositive(self._faces.sum_runs(len(self._gradients)) - 1.0)
        gain, slope = self._evaluated(minimise(self._program, -self._gain).x)
        return (gain > 1e-9 * self._units) & (slope * self._units < 1e-7 * gain)

    def solve(self) -> tuple[Array, Array]:
        program, transport = self._program, self._transport
        left = program.new(self._slope.height)
        program.zero(self._slope - left)
        program.bound_norms(left, Linear.constant(np.ones(self._count)), transport.dual_norm)
        answer = minimise(program, -self._gain)
        gain, slope = self._evaluated(answer.x)
        least = np.maximum(gain / np.maximum(slope, 1e-300), self._units)
        return least, -self._units[:, None] * answer.duals.reshape(self._count, -1)

    def _evaluated(self, x: Array) -> tuple[Array, Array]:
        faces = np.maximum(self._faces(x), 0).reshape(self._count, -1)
        gain, slope = (faces * self._excess).sum(axis=1), faces @ self._gradients
        if self._push:
            slopes, heights = (part / self._stride for part in self._push.at(x))
            gain, slope = gain - heights, slope + self._transport.pull(slopes)
        return gain, self._transport.slope_norm(slope)


def _mended(transport: Transport, cell: EventPolytope, data: Array, shifts: Array) -> Array:
    """Reflect away what the solver left of each violation, the worst first."""
    coupled, every = _coupled(transport), np.arange(len(data))
    for _ in range(200):
        points = data.copy()
        points[:, : transport.size] += transport.step(shifts)
        excess, normals = cell.excess(points), _gradients(transport, cell)
        if isinstance(coupled, PolytopeRegion):
            excess = np.hstack([excess, coupled.excess(points[:, : transport.size])])
            normals = np.vstack([normals, transport.pull(coupled.normals)])
        speeds = lengths(normals, 2)
        beyond = ratio(excess * (speeds > 0), speeds)
        worst = beyond.argmax(axis=1)
        amounts = np.maximum(beyond[every, worst], 0)
        if not amounts.any():
            break
        shifts = shifts - normals[worst] * (1.5 * ratio(amounts, speeds[worst]))[:, None]
    return shifts
