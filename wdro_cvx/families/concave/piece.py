"""Inner suprema of one concave piece. Each is a convex problem, so its dual proves it.

Replacing every function in a piece by a tangent gives an affine function above the piece, whose
inner supremum is known. That holds for any tangents, so an ascent or a conic solver only proposes
them: at the best ones, the bound meets the loss at the best move.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np

from wdro_cvx._backend.numerics import Array, blocks, product, ratio
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.families.concave.atoms import CONVEX, curvature_of, has_kinks, shape_of, tangent
from wdro_cvx.families.concave.hypograph import Hypograph, hypograph
from wdro_cvx.families.concave.proposals import Proposal, propose
from wdro_cvx.families.general.ascent import Candidates, local_ascent
from wdro_cvx.families.general.inner_problem import InnerProblem
from wdro_cvx.losses.evaluators import FixedGraphLoss
from wdro_cvx.losses.graph import Graph
from wdro_cvx.proof.affine_in_box import affine_gains
from wdro_cvx.proof.bounds import SearchOptions
from wdro_cvx.proof.shift_limits import ShiftLimits, batch_size

_ONE = np.ones(1)
# For p = 1 a plane that is steeper than λ bounds nothing, so moves are found for a λ that is lower
# by the first of these shares. Rows that the solver's residual still defeats take the next.
_MARGINS = (5e-9, 5e-7, 5e-5, 0.5)
_FLAT = 1e-9  # a growth rate this small beside the slope is the solver's residual
_PRECISION = 1e-10  # of an ascent
_SHORTENINGS = (1.0, 1 - 1e-9)  # the second brings back a move that left the domain by rounding
_FILL = 32  # entries that the solver holds for each of the state's


class PieceOracle:
    def __init__(
        self, graph: Graph, data: Array, transport: Transport, options: SearchOptions
    ) -> None:
        loss = FixedGraphLoss(graph, transport.size, _ONE)
        self._graph, self.inner = graph, InnerProblem(data, transport, loss, options.deadline)
        self._shifts = np.zeros((len(data), transport.rank))  # where the last ascents ended
        self._can_ascend = not (has_kinks(graph) or transport.coupled)

    @cached_property
    def _hypograph(self) -> Hypograph:
        return hypograph(self._graph, self.inner.data, self.inner.transport, tied=True)

    @cached_property
    def _slope(self) -> float:
        inner = self.inner
        losses = inner.at_samples[0][np.isfinite(inner.at_samples[0])]
        return inner.slope_norm or np.abs(losses).max(initial=0) / inner.unit or 1.0

    @cached_property
    def recession(self) -> tuple[float, Array]:
        """For p = 1: the steepest slope at infinity along a ray of the support, and that ray."""
        inner, transport, data = self.inner, self.inner.transport, self.inner.data[:1]
        if transport.p != 1 or transport.is_bounded or not self._graph.output.cols.any():
            return 0.0, np.zeros(transport.rank)
        limits = ShiftLimits.of(transport, data)
        found = propose(
            self._graph,
            hypograph(self._graph, inner.data, transport, tied=True, recession=True),
            data,
            replace(transport, p=np.inf, radius=inner.unit),
            replace(limits, offsets=0 * limits.offsets),
            0.0,
            length=inner.unit,
            slope=self._slope,
            is_outside=np.zeros(1, dtype=bool),
            deadline=np.inf,
            recession=True,
        )
        rate = found.values[0] / inner.unit
        return rate * (1 + 2 * _MARGINS[0]) * (rate > _FLAT * self._slope), found.shifts[0]

    def improve(self, best: Candidates, known: Array, multiplier: float, slack: float) -> Array:
        """Bounds on the suprema, no worse than those known. Better moves go into ``best``."""
        inner, transport, rate = self.inner, self.inner.transport, self.recession[0]
        bounds, margins = known.copy(), _MARGINS[: None if transport.p == 1 else 1]

        def lowered(margin: float) -> float:
            floor = (multiplier + rate / (1 + 2 * _MARGINS[0])) / 2
            return max(multiplier * (1 - margin * (transport.p == 1)), floor * (transport.p == 1))

        def still_open() -> Array:
            forgone = 2 * (multiplier - lowered(margins[0])) * transport.cost(best.shifts)
            return np.flatnonzero(bounds > best.net + slack + forgone)

        def record(rows: Array, shifts: Array, proposal: Proposal | None = None) -> None:
            for factor in _SHORTENINGS[: None if proposal else 1]:
                own = transport.confine(inner.data[rows], factor * shifts)
                loss = inner.values(rows, own)
                net = loss - multiplier * transport.cost(own)
                won = net > best.net[rows]
                places = rows[won]
                best.shifts[places], best.loss[places], best.net[places] = (
                    own[won],
                    loss[won],
                    net[won],
                )
            bounds[rows] = np.fmin(bounds[rows], self._bounds(rows, shifts, multiplier, proposal))

        rows = still_open()
        for part in blocks(len(rows), self._graph.width):
            record(rows[part], 0 * self._shifts[rows[part]])
        if self._can_ascend and len(rows := still_open()):
            starts = Candidates.at(inner, rows, self._shifts[rows])
            self._shifts[rows] = local_ascent(inner, starts, lowered(margins[0]), _PRECISION).shifts
            for part in blocks(len(rows), self._graph.width):
                record(rows[part], self._shifts[rows[part]])
        rows = still_open()
        for margin in margins:
            size = batch_size(_FILL * self._graph.width)
            for start in range(0, len(rows), size):
                if not inner.is_late:
                    proposal = self._propose(rows[start : start + size], lowered(margin))
                    record(rows[start : start + size], proposal.shifts, proposal)
            rows = rows[bounds[rows] == np.inf]
        return bounds

    def _propose(self, rows: Array, multiplier: float) -> Proposal:
        inner, transport = self.inner, self.inner.transport
        free = (
            transport.free_length(np.array(self._slope), multiplier) if transport.p > 1 else np.inf
        )
        return propose(
            self._graph,
            self._hypograph,
            inner.data[rows],
            transport,
            ShiftLimits.of(transport, inner.data[rows]),
            multiplier,
            length=min(float(free), inner.unit),
            slope=self._slope,
            is_outside=inner.at_samples[0][rows] == -np.inf,
            deadline=inner.deadline,
        )

    @np.errstate(all="ignore")
    def _bounds(
        self, rows: Array, shifts: Array, multiplier: float, proposal: Proposal | None
    ) -> Array:
        """By the proposed tangents, or else by those at the shifts."""
        transport, data = self.inner.transport, self.inner.data[rows]
        if proposal:
            levels, gradients = _majorants(self._graph, data, proposal.slopes)
        else:
            points = transport.moved(data, shifts)
            levels, gradients = self.inner.loss.gradients(points)
            levels = levels + (gradients * (data - points)[:, : transport.size]).sum(axis=1)
        gradients = transport.pull(gradients[:, : transport.size]) * transport.free
        is_sound = np.isfinite(levels) & np.isfinite(gradients).all(axis=1)
        gradients[~is_sound] = 0
        if proposal and transport.coupled:
            limits, y = ShiftLimits.of(transport, data), proposal.multipliers
            levels, gradients = (
                levels + (y * limits.offsets).sum(axis=1),
                gradients - limits.slopes(y),
            )
        rooms = transport.rooms(data) if transport.box else None
        gains = affine_gains(transport, rooms, gradients, np.full(len(rows), multiplier))
        excess = np.maximum(transport.slope_norm(gradients) - multiplier * (transport.p == 1), 0)
        gains = np.fmin(gains, product(excess, self.inner.longest))
        return np.where(is_sound, levels + gains, np.inf)


def _majorants(graph: Graph, data: Array, proposed: list[Array]) -> tuple[Array, Array]:
    """Affine functions above the piece: their values at the rows of data, and their gradients."""
    weights = np.tile(graph.output.pull_back(_ONE, graph.width)[:, None], len(data))
    levels = np.zeros(len(data))
    for layer, matrix, slopes in reversed(
        list(zip(graph.layers, graph.matrices, proposed, strict=False))
    ):
        own, atom = weights[layer.outputs], layer.function
        levels[(own * curvature_of(atom) < 0).any(axis=0)] = np.inf  # a tangent would lie below
        wanted, shape = (
            np.nan_to_num(ratio(slopes * (own != 0)[:, None], own[:, None])),
            shape_of(atom),
        )
        if shape and shape.curvature == CONVEX and shape.rises_if_nonneg:
            is_curved = np.diff(matrix[:, 1 + graph.columns :].indptr).reshape(len(own), -1, 1) > 0
            wanted = np.where(is_curved, np.maximum(wanted, 0), wanted)
        rates, intercepts = tangent(atom, wanted)
        levels += product(own, intercepts).sum(axis=0)
        weights += matrix.T @ product(own[:, None], rates).reshape(-1, len(data))
    gradients = weights[graph.data_slice].T
    return levels + weights[0] + (gradients * data).sum(axis=1), gradients
