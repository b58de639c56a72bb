"""The best piece of a second stage, when the cost of a move separates by coordinate.

The piece π earns πᵀr + Σⱼ φⱼ(gⱼ), where g = g₀ + Mᵀπ is its gradient in the shift and φⱼ is the
convex gain of coordinate j. On a box of gradients each φⱼ is below its secant, so one linear
program bounds all its pieces. Boxes are split until the bounds meet (Falk and Soland 1969).
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from wdro_cvx._backend.numerics import Array, product, ratio
from wdro_cvx._backend.simplex import LinearPrograms
from wdro_cvx.ambiguity.transport import Transport

_BATCH = 256  # boxes bounded between two looks at the clock and at the best pieces
_ROUNDING = 1e-12  # of a gradient's range: a kink this near an end is not inside it


@dataclass(frozen=True, eq=False)
class Gains:
    """φ(g) = the most that g·u − λ|u|ᵖ can be for −down ≤ u ≤ up, for each problem and entry."""

    transport: Transport  # for its order and its radius
    multiplier: float
    down: Array
    up: Array

    def take(self, problems: Array) -> Gains:
        return replace(self, down=self.down[problems], up=self.up[problems])

    def moves(self, gradients: Array) -> Array:
        lengths = self.transport.free_length(np.abs(gradients), self.multiplier)
        return np.clip(product(np.sign(gradients), lengths), -self.down, self.up)

    def __call__(self, gradients: Array) -> Array:
        moves = self.moves(gradients)
        with np.errstate(invalid="ignore"):
            charges = product(self.multiplier, self.transport.cost_of(np.abs(moves)))
            return np.where(np.isfinite(moves), product(gradients, moves) - charges, np.inf)

    def secants(self, low: Array, high: Array) -> tuple[Array, Array]:
        """Slopes and offsets of lines above φ on each range. One end may be infinite."""
        first, last = np.where(low > -np.inf, low, high), np.where(high < np.inf, high, low)
        slopes = np.where(last > first, ratio(self(last) - self(first), last - first), 0.0)
        slopes = np.clip(slopes, self.moves(first), self.moves(last))  # against rounding
        slopes = np.where(high < np.inf, slopes, self.moves(high))
        slopes = np.where(low > -np.inf, slopes, self.moves(low))
        return slopes, self(first) - slopes * first

    def split_at(self, low: Array, high: Array, gradients: Array) -> Array:
        """At a kink of φ if the range has one, since the secants are then exact."""
        if 1 < self.transport.p < np.inf:
            return gradients
        margin = _ROUNDING * np.nan_to_num(high - low, posinf=0)
        for kink in (-self.multiplier, self.multiplier):
            gradients = np.where((low + margin < kink) & (kink < high - margin), kink, gradients)
        return gradients


@dataclass(frozen=True)
class Outcome:
    bounds: Array
    duals: Array  # the pieces that beat a record; and runners-up, which win at nearby decisions
    infeasible: tuple[Array, Array]  # problems, and shifts at which they have no solution


@dataclass(frozen=True, eq=False)
class Pieces:
    """The dual solutions π of some programs, whose gradients lie between ``low`` and ``high``."""

    programs: LinearPrograms
    steps: Array  # M: what a unit of each entry of a shift adds to r
    gradient: Array  # g₀
    low: Array
    high: Array

    @cached_property
    def _within_box(self) -> LinearPrograms:
        """Columns ±M, priced at a box's ends, keep Mᵀπ between them."""
        own, steps, count = self.programs, sp.csr_array(self.steps), 2 * len(self.gradient)
        matrix = sp.csr_array(sp.hstack([own.matrix, steps, -steps]))
        nonneg = np.append(own.nonneg, np.ones(count, dtype=bool))
        return LinearPrograms(matrix, own.equal, nonneg, np.append(own.costs, np.zeros(count)))

    def maximise(
        self,
        sides: tuple[Array, Array],
        gains: Gains,
        records: Array,
        slack: float,
        may_go_on: Callable[[int], bool],
    ) -> Outcome:
        """For each r, given with its terms, a bound on the best piece that passes its record.

        It is within ``slack`` of one, unless ``may_go_on`` refuses at some count of boxes.
        """
        count, records = len(records), records.copy()
        best, second = np.full((2, count, len(self.steps)), np.nan)
        runners_up = np.full(count, -np.inf)
        closed, spent = records.copy(), 0
        owners, bounds = np.arange(count), np.full(count, np.inf)
        low, high = np.tile(self.low, (count, 1)), np.tile(self.high, (count, 1))
        infeasible = owners[:0], low[:0]
        while len(owners) and may_go_on(spent) and not len(infeasible[0]):
            order = np.argsort(records[owners] - bounds, kind="stable")
            now, later = order[:_BATCH], order[_BATCH:]
            own, box, spent = owners[now], (low[now], high[now]), spent + len(now)
            tops, values, duals, shifts, entries, points = self._bound(sides, gains, own, *box)
            broken = (tops == np.inf) & ~np.isnan(shifts[:, 0])
            infeasible = own[broken], shifts[broken]
            _keep_best(records, best, own, values, duals)
            others = np.where(values < records[own] - slack, values, -np.inf)
            _keep_best(runners_up, second, own, others, duals)

            splits = np.arange(low.shape[1]) == entries[:, None]
            low = np.vstack([low[later], box[0], np.where(splits, points, box[0])])
            high = np.vstack([high[later], np.where(splits, points, box[1]), box[1]])
            owners = np.concatenate([owners[later], own, own])
            bounds = np.concatenate([bounds[later], *[np.minimum(tops, bounds[now])] * 2])
            is_open = bounds > records[owners] + slack
            np.maximum.at(closed, owners[~is_open], bounds[~is_open])
            owners, bounds, low, high = (each[is_open] for each in (owners, bounds, low, high))
        np.maximum.at(closed, owners, bounds)
        found = np.vstack([second, best])
        return Outcome(np.maximum(closed, records), found[~np.isnan(found).any(axis=1)], infeasible)

    def _bound(
        self, sides: tuple[Array, Array], gains: Gains, owners: Array, low: Array, high: Array
    ) -> tuple[Array, ...]:
        """Each box's bound; its best piece and what that earns; the secants; where to split it."""
        count, gains = len(owners), gains.take(owners)
        tops, values = np.full(count, np.inf), np.full(count, -np.inf)
        duals, shifts = np.zeros((count, len(self.steps))), np.full(low.shape, np.nan)
        errors, gradients = 1.0 * (np.isinf(low) & np.isinf(high)), np.zeros(low.shape)
        known = np.flatnonzero(~errors.any(axis=1))  # no line is above φ on the whole line
        own, (r, terms) = gains.take(known), (each[owners[known]] for each in sides)
        slopes, offsets = own.secants(low[known], high[known])
        fixed = np.tile(self.programs.costs, (len(known), 1))
        found = self._within_box.solve(
            r + slopes @ self.steps.T,
            terms + np.abs(slopes) @ np.abs(self.steps.T),
            np.hstack([fixed, high[known] - self.gradient, self.gradient - low[known]]),
        )
        tops[known] = found.values + slopes @ self.gradient + offsets.sum(axis=1)
        at = np.clip(self.gradient + found.duals @ self.steps, low[known], high[known])
        earned = own(at)
        values[known] = (found.duals * r).sum(axis=1) + earned.sum(axis=1)
        values[~np.isfinite(tops)] = -np.inf
        duals[known], shifts[known], gradients[known] = found.duals, slopes, at
        errors[known] = offsets + slopes * at - earned
        entries = errors.argmax(axis=1)
        return tops, values, duals, shifts, entries, gains.split_at(low, high, gradients)


def _keep_best(records: Array, pieces: Array, owners: Array, values: Array, duals: Array) -> None:
    is_better = values > records[owners]
    np.maximum.at(records, owners, values)
    won = is_better & (values == records[owners])
    pieces[owners[won]] = duals[won]
