"""Inner maxima of a maximum of affine pieces: the best move of each piece, then the best piece."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from wdro_cvx._backend.numerics import Array, blocks, ratio
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.families.piecewise.coupled import growth_rate_within, moves_within
from wdro_cvx.families.piecewise.structure import Term
from wdro_cvx.proof.affine_in_box import box_shifts
from wdro_cvx.proof.model import Case
from wdro_cvx.proof.oracle import InnerMaxima

_CACHED_ENTRIES = 20_000_000


class PiecewiseOracle:
    """The terms of a sum move separately, so their moves and their costs add up."""

    attains = True

    def __init__(self, case: Case, v: Array, data: Array, transport: Transport) -> None:
        self._rank = transport.rank
        self._terms = [_TermOracle(term, v, data, transport) for term in case.structure.terms]
        self.growth_rate = max(term.growth_rates.max() for term in self._terms)
        self.slope_norm = max(term.slope_norms.max() for term in self._terms)

    def maximise(self, multiplier: float) -> InnerMaxima:
        parts = [term.maximise(multiplier) for term in self._terms]
        if len(parts) == 1:
            return parts[0]

        def shifts(rows: Array) -> Array:
            total = np.zeros((len(rows), self._rank))
            for term, part in zip(self._terms, parts, strict=True):
                total[:, term.places] += part.shifts(rows)
            return total

        bound, loss, cost = (
            np.sum([getattr(part, name) for part in parts], axis=0)
            for name in ("bound", "loss", "cost")
        )
        return InnerMaxima(bound, loss, cost, shifts)

    def recession_directions(self) -> Array:
        directions = []
        for term in self._terms:
            for ray in term.rays[term.growth_rates >= self.growth_rate * (1 - 1e-9)]:
                directions.append(np.zeros(self._rank))
                directions[-1][term.places] = ray
        return np.unique(directions, axis=0)


class _TermOracle:
    def __init__(self, term: Term, v: Array, data: Array, transport: Transport) -> None:
        moving = term.columns[term.columns < transport.size]
        self.places = slice(None) if len(moving) == transport.size else moving
        self._transport = transport = transport.on(moving)
        self._data = term.view(data)
        self._slopes, self._offsets = term.pieces.at(v)
        self._gradients = transport.pull(self._slopes[:, : transport.size])
        self.slope_norms = transport.slope_norm(self._gradients)
        if transport.p == 1 and transport.coupled:
            pairs = [
                growth_rate_within(transport, transport.coupled, each) for each in self._gradients
            ]
            self.growth_rates, self.rays = (np.array(each) for each in zip(*pairs, strict=True))
        else:
            open_part = transport.open_part(self._gradients) * (transport.p == 1)
            self.growth_rates, self.rays = (
                transport.slope_norm(open_part),
                transport.steepest(open_part),
            )
        self._cache: dict[int, Array] = {}

    @cached_property
    def _clearance(self) -> Array:
        return self._transport.clearance(self._data)

    def _base(self, rows: slice) -> Array:
        """The pieces on a block of rows, (pieces, rows)."""
        if rows.start in self._cache:
            return self._cache[rows.start]
        base = self._slopes @ self._data[rows].T + self._offsets[:, None]
        if len(self._data) * len(base) <= _CACHED_ENTRIES:
            self._cache[rows.start] = base
        return base

    def maximise(self, multiplier: float) -> InnerMaxima:
        transport, count = self._transport, len(self._data)
        bound, loss, cost = np.empty(count), np.empty(count), np.empty(count)
        chosen = np.empty(count, dtype=np.intp)
        lengths = transport.free_length(self.slope_norms, multiplier)
        free_gains = transport.free_gain(self.slope_norms, multiplier)
        solved: dict[int, Array] = {}  # shifts that took a conic solve, by row
        for rows in blocks(count, len(lengths) + self._data.shape[1] // 8):
            base = self._base(rows)
            if transport.region is None or not lengths.any():
                chosen[rows] = best = (base + free_gains[:, None]).argmax(axis=0)
                here = np.take_along_axis(base, best[None], axis=0)[0]
                bound[rows] = here + free_gains[best]
                loss[rows] = here + (lengths * self.slope_norms)[best]
                cost[rows] = transport.cost_of(lengths)[best]
            else:
                found = self._confined(rows, base, lengths, multiplier, solved)
                bound[rows], loss[rows], cost[rows], chosen[rows] = found

        def shifts(rows: Array) -> Array:
            result = np.zeros((len(rows), transport.rank))
            for k in np.unique(chosen[rows]):
                own = chosen[rows] == k
                if transport.box and lengths[k]:
                    rooms = transport.rooms(self._data[rows[own]])
                    result[own] = box_shifts(transport, rooms, self._gradients[k], multiplier)
                elif np.isfinite(lengths[k]):
                    result[own] = lengths[k] * transport.steepest(self._gradients[k])
            for place, row in enumerate(rows.tolist() if solved else []):
                result[place] = solved.get(row, result[place])
            return result

        return InnerMaxima(bound, loss, cost, shifts)

    def _confined(
        self, rows: slice, base: Array, lengths: Array, multiplier: float, solved: dict[int, Array]
    ) -> tuple[Array, Array, Array, Array]:
        """Bound, loss, cost and piece for a block of rows that the support may hold back."""
        transport, data = self._transport, self._data[rows]
        chosen, loss = base.argmax(axis=0), base.max(axis=0)
        bound, net, cost = loss.copy(), loss.copy(), np.zeros(len(loss))
        free_gains = transport.free_gain(self.slope_norms, multiplier)
        moved = np.zeros(len(loss), dtype=bool)
        kept: dict[int, Array] = {}
        for k in np.flatnonzero(lengths):
            gradient, shifts = self._gradients[k], None
            hopeful = base[k] + free_gains[k] >= net
            if transport.box and transport.p == 1 == transport.norm:
                held, (gain, spent) = np.arange(0), self._to_the_sides(data, gradient, multiplier)
                ceiling = gain - multiplier * spent
            else:
                held = np.flatnonzero(hopeful & (self._clearance[rows] < lengths[k]))
                free = lengths[k] if np.isfinite(lengths[k]) else 0.0
                gain = np.full(len(loss), free * self.slope_norms[k])
                spent = np.full(len(loss), transport.cost_of(np.array(free)))
                ceiling = gain - multiplier * spent
            if len(held):
                if transport.coupled:
                    tops, shifts = moves_within(
                        transport, transport.coupled, data[held], gradient, multiplier
                    )
                else:
                    shifts = box_shifts(
                        transport, transport.rooms(data[held]), gradient, multiplier
                    )
                gain[held], spent[held] = shifts @ gradient, transport.cost(shifts)
                ceiling[held] = (
                    np.minimum(tops, free_gains[k])
                    if transport.coupled
                    else gain[held] - multiplier * spent[held]
                )
            np.maximum(bound, base[k] + ceiling, out=bound, where=hopeful)
            value = base[k] + gain - multiplier * spent
            better = hopeful & ((value > net) | (~moved & (chosen == k)))
            for target, source in (
                (net, value),
                (loss, base[k] + gain),
                (cost, spent),
                (chosen, k),
            ):
                np.copyto(target, source, where=better)
            moved |= better
            if transport.coupled:
                kept = {row: shift for row, shift in kept.items() if not better[row]}
                if shifts is not None:
                    kept |= dict(
                        zip(held[better[held]].tolist(), shifts[better[held]], strict=True)
                    )
        solved |= {rows.start + row: shift for row, shift in kept.items()}
        return np.maximum(bound, net), loss, cost, chosen

    def _to_the_sides(self, data: Array, gradient: Array, multiplier: float) -> tuple[Array, Array]:
        """For p = 1 and ℓ1, every entry steeper than the multiplier goes all the way."""
        transport, live = self._transport, np.flatnonzero(np.abs(gradient) > multiplier)
        assert transport.box is not None
        sides = np.where(gradient > 0, transport.box.upper, transport.box.lower)[live]
        per_step = ratio(np.sign(gradient[live]), transport.scale[live])
        steps = sides - data[:, live]
        return steps @ (per_step * np.abs(gradient[live])), steps @ per_step
