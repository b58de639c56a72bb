"""The pieces found so far, and each row's best move under them."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from wdro_cvx._backend.numerics import Array, blocks
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.families.piecewise.coupled import CoupledTerm
from wdro_cvx.families.piecewise.terms import BoxTerm, FreeTerm
from wdro_cvx.families.recourse.slopes import Slopes
from wdro_cvx.families.recourse.structure import FixedStage
from wdro_cvx.proof.affine_in_box import box_shifts
from wdro_cvx.proof.bounds import SearchOptions
from wdro_cvx.proof.oracle import InnerMaxima

_KEPT = 512  # pieces carried to the next decision: each is tried on every row at every λ
_TIE = 1e-9  # growth rates this close, relatively, are equal but for rounding
_MAX_RAYS = 8  # of equal slope: one is enough for the value


@dataclass(eq=False)
class Pool:
    """Dual solutions π of one second stage. They are pieces of the loss at every decision."""

    _by_key: dict[bytes, Array] = field(default_factory=dict)  # the last used is last
    _slopes: tuple[bytes, Slopes] | None = None

    @property
    def duals(self) -> list[Array]:
        return list(self._by_key.values())

    def add(self, duals: Array) -> bool:
        """Returns whether any is new."""
        before = len(self._by_key)
        for each, rounded in zip(duals, duals.astype(np.float32) + 0.0, strict=True):
            key = rounded.tobytes()
            self._by_key[key] = self._by_key.pop(key, each)
        return len(self._by_key) > before

    def trim(self) -> None:
        self._by_key = dict(list(self._by_key.items())[-_KEPT:])

    def slopes(self, fixed: FixedStage, transport: Transport) -> Slopes:
        """They change with the decisions only if those multiply ξ."""
        key = fixed.slopes.tobytes() + fixed.slope.tobytes()
        if self._slopes is None or self._slopes[0] != key:
            self._slopes = key, Slopes.of(fixed, transport)
        return self._slopes[1]


class PoolMoves:
    """The inner maxima of the maximum of some affine pieces, which is below the loss."""

    def __init__(
        self,
        slopes: Array,
        offsets: Array,
        data: Array,
        transport: Transport,
        options: SearchOptions,
    ) -> None:
        self._slopes, self._offsets, self._data, self._transport = slopes, offsets, data, transport
        kind = CoupledTerm if transport.coupled else BoxTerm if transport.box else FreeTerm
        self._term = kind(slopes, offsets, data, transport, options)
        self.slope_norm = float(self._term.slope_norms.max())
        self.growth_rate = float(self._term.growth_rates.max())

    def recession_directions(self) -> Array:
        steepest = self._term.growth_rates >= self.growth_rate * (1 - _TIE)
        return np.unique(self._term.rays[steepest], axis=0)[:_MAX_RAYS]

    def best_pieces(self, points: Array) -> tuple[Array, Array]:
        """The largest piece at each point, and its value."""
        best, values = np.zeros(len(points), dtype=np.intp), np.zeros(len(points))
        for rows in blocks(len(points), len(self._offsets)):
            each = points[rows] @ self._slopes.T + self._offsets
            best[rows], values[rows] = each.argmax(axis=1), each.max(axis=1)
        return best, values

    def maximise(self, multiplier: float, losses: Array) -> InnerMaxima:
        """A row stays if no move beats its true loss. The bounds are only what the moves earn."""
        transport = self._transport
        is_corner = transport.box and transport.p == transport.norm and transport.p in {1, np.inf}
        found = self._to_corners(multiplier) if is_corner else self._term.maximise(multiplier)
        net = found.loss - multiplier * found.cost
        moves = ~(net <= losses)
        return InnerMaxima(
            np.where(moves, net, losses),
            np.where(moves, found.loss, losses),
            np.where(moves, found.cost, 0.0),
            lambda rows: found.shifts(rows) * moves[rows, None],
            proven=False,
        )

    def _to_corners(self, multiplier: float) -> InnerMaxima:
        """An entry stays or goes all the way, so all the gains are one product of matrices."""
        transport, data = self._transport, self._data
        gradients = transport.pull(self._slopes[:, : transport.size])
        rooms = transport.rooms(data)
        reach = np.minimum(np.hstack(rooms), transport.radius if transport.p > 1 else np.inf)
        excess = np.maximum(np.hstack([-gradients, gradients]) - multiplier, 0)
        left = np.hstack([data, np.nan_to_num(reach, posinf=0), np.ones((len(data), 1))])
        right = np.hstack([self._slopes, excess, self._offsets[:, None]]).T
        parts = [(left[rows] @ right).argmax(axis=1) for rows in blocks(len(data), len(excess))]
        best = np.concatenate(parts)
        shifts = box_shifts(transport, rooms, gradients[best], multiplier)
        loss = (transport.moved(data, shifts) * self._slopes[best]).sum(axis=1) + self._offsets[
            best
        ]
        return InnerMaxima(loss, loss, transport.cost(shifts), shifts.__getitem__)
