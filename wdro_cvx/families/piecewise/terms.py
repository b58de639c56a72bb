"""Inner maxima of one maximum of affine pieces, in closed form: with no support, or in a box.

The supremum and the maximum commute, so each row takes the piece whose own best move pays most.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from wdro_cvx._backend.numerics import Array, blocks, ratio
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.proof.affine_in_box import box_shifts
from wdro_cvx.proof.bounds import SearchOptions
from wdro_cvx.proof.oracle import InnerMaxima

_CACHED_ENTRIES = 20_000_000  # pieces × rows kept between multipliers: 160 MB


class FreeTerm:
    """A piece with gradient g in the shift gains sup over r ≥ 0 of ‖g‖*·r − λrᵖ on every row."""

    def __init__(
        self,
        slopes: Array,
        offsets: Array,
        data: Array,
        transport: Transport,
        options: SearchOptions,
    ) -> None:
        self._options = options
        self._slopes, self._offsets, self._data, self._transport = slopes, offsets, data, transport
        self._gradients = transport.pull(slopes[:, : transport.size])
        self.slope_norms = transport.slope_norm(self._gradients)
        self.growth_rates, self.rays = self._recession()
        self._cache: dict[int, Array] = {}

    def _recession(self) -> tuple[Array, Array]:
        """Each piece's least multiplier with a finite gain, and the ray that sets it."""
        transport = self._transport
        open_part = transport.open_part(self._gradients) * (transport.p == 1)
        return transport.slope_norm(open_part), transport.steepest(open_part)

    @cached_property
    def _clearance(self) -> Array:
        return self._transport.clearance(self._data)

    def _pieces_on(self, rows: slice | Array) -> Array:
        """(pieces, rows), before any move."""
        return self._slopes @ self._data[rows].T + self._offsets[:, None]

    def maximise(self, multiplier: float) -> InnerMaxima:
        return self._by_block(multiplier)[0]

    def net_values(self, multiplier: float) -> Array:
        """(pieces, rows): about what each piece is worth after its best move, less the cost."""
        gains = self._transport.free_gain(self.slope_norms, multiplier)
        return self._pieces_on(slice(None)) + np.nan_to_num(gains, posinf=0)[:, None]

    def _by_block(self, multiplier: float) -> tuple[InnerMaxima, Array]:
        """The maxima, and the piece that each row takes."""
        count, pieces = len(self._data), len(self._offsets)
        (bound, loss, cost), chosen = np.empty((3, count)), np.empty(count, dtype=np.intp)
        for rows in blocks(count, pieces + self._data.shape[1] // 8):
            values = self._cache.get(rows.start)
            if values is None:
                values = self._pieces_on(rows)
                if count * pieces <= _CACHED_ENTRIES:
                    self._cache[rows.start] = values
            bound[rows], loss[rows], cost[rows], chosen[rows] = self._best(rows, values, multiplier)

        def shifts(rows: Array) -> Array:
            result = np.zeros((len(rows), self._transport.rank))
            # At λ = a piece's slope, rounding must not find a move that the cost has left out.
            moving = np.flatnonzero(self._transport.free_length(self.slope_norms, multiplier))
            for k in np.intersect1d(chosen[rows], moving):
                own = chosen[rows] == k
                result[own] = self._shifts(k, rows[own], multiplier)
            return result

        return InnerMaxima(bound, loss, cost, shifts), chosen

    def _best(self, rows: slice, values: Array, multiplier: float) -> tuple[Array, ...]:
        """The bound, loss, cost and piece for a block of rows."""
        transport = self._transport
        lengths = transport.free_length(self.slope_norms, multiplier)
        gains = transport.free_gain(self.slope_norms, multiplier)
        best, here = np.array(0), values[0]
        if len(values) > 1:
            best = (values + gains[:, None]).argmax(axis=0)
            here = np.take_along_axis(values, best[None], axis=0)[0]
        loss = here + (lengths * self.slope_norms)[best]
        return here + gains[best], loss, transport.cost_of(lengths)[best], best

    def _shifts(self, k: int, rows: Array, multiplier: float) -> Array:
        length = self._transport.free_length(self.slope_norms[k], multiplier)
        return (length if np.isfinite(length) else 0) * self._transport.steepest(self._gradients[k])


class BoxTerm(FreeTerm):
    """Rows whose free move would meet the box take the closed form of ``box_shifts``."""

    def _best(self, rows: slice, values: Array, multiplier: float) -> tuple[Array, ...]:
        free_gains = self._transport.free_gain(self.slope_norms, multiplier)
        chosen, loss = values.argmax(axis=0), values.max(axis=0)
        net, cost, moved = loss.copy(), np.zeros(len(loss)), np.zeros(len(loss), dtype=bool)
        for k in np.flatnonzero(self._transport.free_length(self.slope_norms, multiplier)).tolist():
            may_win = values[k] + free_gains[k] >= net
            gain, spent = self._moves(k, rows, may_win, multiplier)
            offer = values[k] + gain - multiplier * spent
            offer[~np.isfinite(spent)] = np.inf  # with p near 1, a move's cost can overflow
            # A row's own piece moves it even if the net gain is lost in rounding.
            better = may_win & ((offer > net) | (~moved & (chosen == k)))
            for target, source in (
                (net, offer),
                (loss, values[k] + gain),
                (cost, spent),
                (chosen, k),
            ):
                np.copyto(target, source, where=better)
            moved |= better
        return net, loss, cost, chosen

    def net_values(self, multiplier: float) -> Array:
        values = super().net_values(multiplier)
        if self._transport.p == 1 == self._transport.norm:
            for k in np.flatnonzero(self.slope_norms > multiplier).tolist():
                gain, spent = self._moves(k, slice(None), np.array(True), multiplier)
                values[k] += gain - multiplier * spent
        return values

    def _moves(self, k: int, rows: slice, wanted: Array, multiplier: float) -> tuple[Array, Array]:
        """The gain and the cost of piece k's best move, on the wanted rows of a block."""
        transport, data, gradient = self._transport, self._data[rows], self._gradients[k]
        if transport.p == 1 == transport.norm:  # entries steeper than λ go all the way to a side
            steep = np.flatnonzero(np.abs(gradient) > multiplier)
            steps = np.where(gradient > 0, *transport.hull[::-1])[steep] - data[:, steep]
            per_step = ratio(np.sign(gradient[steep]), transport.scale[steep])
            return steps @ (per_step * np.abs(gradient[steep])), steps @ per_step
        length = transport.free_length(self.slope_norms[k], multiplier)
        held = np.flatnonzero(wanted & (self._clearance[rows] < length))
        length = np.where(np.isfinite(length), length, 0.0)
        gain = np.full(len(data), length * self.slope_norms[k])
        spent = np.full(len(data), transport.cost_of(length))
        if len(held):
            shifts = self._shifts(k, rows.start + held, multiplier)
            gain[held], spent[held] = shifts @ gradient, transport.cost(shifts)
        return gain, spent

    def _shifts(self, k: int, rows: Array, multiplier: float) -> Array:
        rooms = self._transport.rooms(self._data[rows])
        return box_shifts(self._transport, rooms, self._gradients[k], multiplier)
