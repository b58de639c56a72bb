"""For p = 1, a model of a convex function h of one affine form on a box, with λ as a variable.

    λρ + Σᵢ wᵢ · max over some points ζ of (qᵢ·h(m(ζ)) − λ‖ζ − ξᵢ‖)

lies below the risk, where qᵢ is the sample's weight in the risk measure. A few samples jump far,
and which ones changes from step to step. Each jump seen gets the exact dual of its sample under
h's tangent where it landed. But a worst case shows one or two jumps, and at the minimum about as
many tie as there are decisions. So each move that nearly pays gets a linear row too.
"""

from __future__ import annotations

from collections import deque

import numpy as np

from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array
from wdro_cvx._backend.program import Program
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.families.link_in_box.paths import Paths
from wdro_cvx.families.link_in_box.structure import ConvexLink
from wdro_cvx.methods.working_set.rows import form_map
from wdro_cvx.proof.model import Group
from wdro_cvx.reformulation.conjugate import cost_conjugate, in_shift

_JUMP_ENTRIES, _LEAST_JUMPS = 2400, 20  # jumps kept: each has a multiplier for every column
_SAME_JUMP = 1e-5  # of its change of the margin: a nearer tangent would add rounding only
_MOVES = 4  # that nearly pay, for each column and for each row that jumps
_MOST_MOVES = 1500  # with more, the master would cost more than the rounds that they save
_RECENT = 3  # worst cases whose moves are kept
_FLAT = 1e-6  # of the steepest slope: a solver's stand-in for a decision of 0


class Jumps:
    """Of one group of samples. ``weights`` are their shares of the risk at some decision."""

    def __init__(self, group: Group, transport: Transport) -> None:
        self.group, self._transport = group, transport
        self.link: ConvexLink = group.cases[0].structure
        self.table = np.column_stack([group.data, np.ones(len(group.data))])
        self._seen = np.zeros((0, 2))  # a row, and the margin at which it landed
        self._moves: deque[Array] = deque(maxlen=_RECENT)  # a row, then its shift

    def __len__(self) -> int:
        return len(self._seen)

    def note(self, v: Array, rows: Array, landed: Array, weights: Array) -> None:
        """These rows reached these margins in the worst case at v."""
        limit = max(_JUMP_ENTRIES // self._transport.size, _LEAST_JUMPS)
        changes = np.abs(landed - self.link.margins(v, self.group.data[rows]))
        new = np.flatnonzero(changes * weights * np.isfinite(self.link.slope(landed)))[:limit]
        jumps = np.column_stack([rows[new], landed[new]])
        apart = np.abs(self._seen[:, None] - jumps)
        is_replaced = (apart[..., 0] == 0) & (apart[..., 1] <= _SAME_JUMP * changes[new])
        self._seen = np.vstack([self._seen[~is_replaced.any(axis=1)], jumps])[-limit:]

    @np.errstate(all="ignore")
    def look_ahead(self, v: Array, multiplier: float, weights: Array) -> None:
        """Note the moves that fall least short of their row's best, as a share of their cost."""
        link, transport, data = self.link, self._transport, self.group.data
        gradient = transport.pull(link.margin.at(v)[0][0, : transport.size])
        live = np.flatnonzero(np.abs(gradient) > _FLAT * np.abs(gradient).max())
        margins, prices = link.margins(v, data)[:, None], multiplier * self.group.weights / weights
        (down, up), count = (room[:, live] for room in transport.rooms(data)), _MOVES * len(live)
        found, scores = [np.zeros((0, 1 + transport.rank))], [np.zeros(0)]
        for sign in (-1.0, 1.0):
            if np.isinf(rooms := np.where(sign * gradient[live] > 0, up, down)).all():
                continue
            paths = Paths(transport, np.abs(gradient[live]), rooms)
            lengths, rises = paths.stations()
            costs = prices[:, None] * lengths
            gains = link.value(margins + sign * rises) - link.value(margins) - costs
            gains[~np.isfinite(gains)] = -np.inf
            tops = gains.max(axis=1, initial=0, keepdims=True)
            count = min(count + _MOVES * int(np.count_nonzero(tops)), _MOST_MOVES)
            regrets = ((tops - gains) / costs).ravel()
            best = np.argpartition(regrets, min(count, len(regrets) - 1))[:count]
            best = best[regrets[best] < 1]
            rows, shifts = best // lengths.shape[1], np.zeros((len(best), transport.rank))
            moves = paths.moves(rows, lengths.ravel()[best])
            shifts[:, live] = sign * np.sign(gradient[live]) * moves
            found.append(np.column_stack([rows, shifts]))
            scores.append(regrets[best])
        self._moves.append(np.vstack(found)[np.concatenate(scores).argsort()[:count]])

    def model(self, program: Program, mu: Linear, v: Array, weights: Array) -> tuple[Linear, Array]:
        """The group's part of the sum, with tangents at v; and the weights of rows that stay."""
        link, transport, group = self.link, self._transport, self.group
        margins, features = link.margins(v, group.data), form_map(link.margin)
        slopes, factors = link.slope(margins), weights / group.weights
        levels = link.value(margins) - slopes * margins
        staying = features.dot(weights * slopes @ self.table) + weights @ levels
        staying += link.offset * weights.sum()
        if not len(self):
            return staying, weights

        rows, landed, size = self._seen[:, 0].astype(np.intp), self._seen[:, 1], transport.size
        steeper = link.slope(landed)
        gaps = link.margin.on(group.data[rows]) * (steeper - slopes[rows])
        gaps += link.value(landed) - steeper * landed - levels[rows]
        assert transport.region is not None
        support = transport.region.multipliers(program, group.data[rows, :size])
        left = link.margin.leading(size).tile(len(rows)) * (factors[rows] * steeper).repeat(size)
        left = in_shift(left - support.slopes, transport)
        jumps = gaps * factors[rows] + support.heights
        jumps += cost_conjugate(program, left, transport, mu)

        movers, points, lengths = self._landings(v)
        landed = link.margins(v, points)
        steeper = link.slope(landed)
        table = np.column_stack([points, np.ones(len(points))]) * steeper[:, None]
        gaps = Linear.of(table - self.table[movers] * slopes[movers, None]).substitute(features)
        gaps += link.value(landed) - steeper * landed - levels[movers]
        moves = gaps * factors[movers] - mu.tile(len(movers)) * lengths

        jumpers, places = np.unique(np.append(rows, movers), return_inverse=True)
        excess, weights = program.new(len(jumpers), nonneg=True), weights.copy()
        program.nonpositive(Linear.stack([jumps, moves]) - excess.take(places))
        weights[jumpers] = 0
        return staying + excess.dot(group.weights[jumpers]), weights

    def _landings(self, v: Array) -> tuple[Array, Array, Array]:
        """The row, point and length of each recent move at which h has a tangent."""
        moves = np.unique(np.vstack(self._moves), axis=0)
        rows, shifts = moves[:, 0].astype(np.intp), moves[:, 1:]
        points = self._transport.moved(self.group.data[rows], shifts)
        margins = self.link.margins(v, points)
        kept = np.isfinite(self.link.slope(margins)) & np.isfinite(self.link.value(margins))
        return rows[kept], points[kept], self._transport.length(shifts[kept])
