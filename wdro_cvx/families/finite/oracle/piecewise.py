"""Inner maxima of affine pieces on an integer box of any size.

If p equals the norm, each coordinate maximises the concave gⱼuⱼ − λ|uⱼ|ᵖ on its own, at the floor
or the ceiling of its continuous maximiser. Otherwise the whole steps come from a Pareto front, and
the continuous columns complete each in closed form. Where that front is too long, as it is for
large counts, the continuous box bounds the gain and its maximiser is rounded, which leaves a gap.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from wdro_cvx._backend.numerics import Array, blocks, ratio
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.errors import UnsupportedLossError
from wdro_cvx.families.finite.oracle.candidates import CACHED_ENTRIES, Candidates
from wdro_cvx.families.finite.oracle.knapsack import rooms_along, whole_moves
from wdro_cvx.families.piecewise.oracle import PiecewiseOracle
from wdro_cvx.families.piecewise.terms import FreeTerm
from wdro_cvx.proof.affine_in_box import box_shifts
from wdro_cvx.proof.oracle import InnerMaxima

_ROUNDING = 1e-13  # of a gain: a rounded move this near the continuous bound is the best
_STEEPEST = 1e100  # times the real slopes, that of an entry which is sure to use all its room
_FRONT_WIDTH = 256  # entries allowed for each row's front in a block


class IntegerTerm(FreeTerm):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._fronts: dict[tuple[int, int], tuple[Array, Candidates]] = {}

    def maximise(self, multiplier: float) -> InnerMaxima:
        transport, count = self._transport, len(self._data)
        (bound, loss), shifts = np.empty((2, count)), np.zeros((count, transport.rank))
        free_gains = transport.free_gain(self.slope_norms, multiplier)
        for rows in blocks(count, max(len(self._offsets), transport.rank, _FRONT_WIDTH)):
            values = self._pieces_on(rows)
            net = bound[rows] = loss[rows] = values.max(axis=0)
            for k in np.flatnonzero(free_gains > 0).tolist():
                if (values[k] + free_gains[k] < net).all():
                    continue
                gains, moves = self._moves(k, rows, multiplier)
                after = values[k] + moves @ self._gradients[k]
                offer = after - multiplier * transport.cost(moves)
                better = np.flatnonzero(offer > net)
                loss[rows][better], shifts[rows][better] = after[better], moves[better]
                net, bound[rows] = np.fmax(net, offer), np.maximum(bound[rows], values[k] + gains)
        return InnerMaxima(bound, loss, transport.cost(shifts), lambda rows: shifts[rows])

    def _moves(self, k: int, rows: slice, multiplier: float) -> tuple[Array, Array]:
        """A bound on piece k's gain net of cost on each row, and the best shift found."""
        transport, gradient = self._transport, self._gradients[k]
        data = self._data[rows]

        def net(shifts: Array) -> Array:
            gains = shifts @ gradient - multiplier * transport.cost(shifts)
            return np.where(gains > -np.inf, gains, np.inf)  # with p near 1, a cost can overflow

        relaxed = box_shifts(transport, transport.rooms(data), gradient, multiplier)
        shorter = transport.whole(relaxed)
        if transport.p == transport.norm < np.inf:
            longer = transport.within_support(data, shorter + transport.shift(np.sign(gradient)))
            costs = transport.cost_of(np.abs(longer)) - transport.cost_of(np.abs(shorter))
            shorter = np.where(gradient * (longer - shorter) > multiplier * costs, longer, shorter)
        if transport.p == transport.norm:
            return net(shorter), shorter
        bound = net(relaxed)
        if (bound - net(shorter) > _ROUNDING * (relaxed @ gradient)).any():
            with suppress(UnsupportedLossError):  # the front is too long
                if (front := self._front(k, rows, multiplier)) is not None:
                    front = self._completed(front, data, gradient, multiplier)
                    shorter = front.shifts(front.best(transport, multiplier))
                    bound = net(shorter)
        return bound, shorter

    def _front(self, k: int, rows: slice, multiplier: float) -> Candidates | None:
        """The whole steps, as far as any could pay. None if it is too late to find them."""
        transport, gradient = self._transport, self._gradients[k]
        assert transport.box is not None
        rooms = rooms_along(transport, self._data[rows], gradient)
        # A move pays only if its gain, which is at most either of these, passes its cost.
        if transport.p == 1:
            closed = np.where(np.isfinite(rooms), rooms, 0) @ np.abs(gradient)
            limit = ratio(closed, multiplier - self.growth_rates[k])
        elif transport.p < np.inf:
            limit = transport.free_length(transport.p * self.slope_norms[k], multiplier)
        else:
            limit = np.array(transport.reach)
        rooms = np.where(transport.box.integer, rooms, 0)
        limit = np.minimum(limit, 2 * transport.length(rooms))
        known = self._fronts.get((k, rows.start))
        if known and (known[0] >= limit).all():
            return known[1]
        if self._options.is_late:
            return None
        front = whole_moves(transport, rooms, gradient, limit)
        if front.entries + sum(each.entries for _, each in self._fronts.values()) <= CACHED_ENTRIES:
            self._fronts[k, rows.start] = limit, front
        return front

    def _completed(
        self, front: Candidates, data: Array, gradient: Array, multiplier: float
    ) -> Candidates:
        """Each move, with the best shift of the continuous columns added to it.

        Every norm sees the whole steps only through their length, so they stand as one more entry.
        """
        transport = self._transport
        assert transport.box is not None
        columns = np.flatnonzero(~transport.box.integer & (gradient != 0))
        if not len(columns):
            return front
        rooms, slopes = rooms_along(transport, data, gradient)[:, columns], abs(gradient[columns])

        def amounts(moves: Array | slice) -> Array:
            own = np.column_stack([front.lengths[moves], rooms[front.rows[moves]]])
            return box_shifts(
                transport, (own, own), np.append(_STEEPEST * slopes.max(), slopes), multiplier
            )

        def shifts(moves: Array) -> Array:
            result = front.shifts(moves)
            result[:, columns] = amounts(moves)[:, 1:] * np.sign(gradient[columns])
            return result

        lengths, gains = front.lengths.copy(), front.values.copy()
        for part in blocks(len(gains), len(columns)):
            found = amounts(part)
            found[:, 0] = lengths[part]
            lengths[part], gains[part] = (
                transport.length(found),
                gains[part] + found[:, 1:] @ slopes,
            )
        return replace(front, lengths=lengths, values=gains, shifts=shifts)


class IntegerPiecewiseOracle(PiecewiseOracle):
    @staticmethod
    def _kind(transport: Transport) -> type[FreeTerm]:
        return IntegerTerm
