"""Global inner maxima by branch and bound, all rows at once."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from wdro_cvx._backend.numerics import Array
from wdro_cvx.families.general.ascent import Candidates, leaders, local_ascent
from wdro_cvx.families.general.inner_problem import InnerProblem

_ROWS = 256  # searched together
_BATCH = 10_000  # cells split at once
_MAX_DEPTH = 200
_MAX_CELLS = 4_000_000  # in all; what is left open then keeps its wider bound


@dataclass(frozen=True, eq=False)
class Cells:
    """Boxes of some coordinates t."""

    owners: Array  # places among the rows being searched
    low: Array
    high: Array

    def take(self, places: Array) -> Cells:
        return Cells(self.owners[places], self.low[places], self.high[places])

    def cut(self, axes: Array, at: Array) -> Cells:
        """Both parts of each cell, less those with no width where the cell has some."""
        every, lower, upper = np.arange(len(axes)), self.high.copy(), self.low.copy()
        lower[every, axes] = upper[every, axes] = at
        first = at > self.low[every, axes]
        second = (at < self.high[every, axes]) | ~first
        both = Cells(
            np.tile(self.owners, 2), np.vstack([self.low, upper]), np.vstack([lower, self.high])
        )
        return both.take(np.concatenate([first, second]))

    def halved(self) -> Cells:
        axes = (self.high - self.low).argmax(axis=1)
        return self.cut(axes, (self.low + self.high)[np.arange(len(axes)), axes] / 2)


class Space(ABC):
    """Coordinates in which a landscape has few dimensions."""

    @abstractmethod
    def roots(self, rows: Array, reach: Array) -> Cells:
        """Cells that hold every move up to each row's reach."""

    @abstractmethod
    def examine(self, tops: Candidates, cells: Cells, multiplier: float) -> tuple[Array, Array]:
        """A bound on loss − λ·cost in each cell, and an allowed shift that may come near it."""


@dataclass(eq=False)
class Search:
    inner: InnerProblem
    space: Space
    multiplier: float
    slack: float  # a cell whose bound is this close to the best move is closed
    precision: float
    deadline: float
    _examined: int = 0

    def run(self, tops: Candidates, reach: Array) -> tuple[Array, Candidates]:
        """Bounds for the rows of ``tops``, and their best moves."""
        parts = [
            self._block(tops.take(part), reach[part])
            for part in np.array_split(np.arange(len(reach)), len(reach) // _ROWS + 1)
        ]
        return np.concatenate([bound for bound, _ in parts]), Candidates.join([t for _, t in parts])

    @np.errstate(all="ignore")
    def _block(self, tops: Candidates, reach: Array) -> tuple[Array, Candidates]:
        bounds = self.inner.at_rest[0][tops.rows]  # a move beyond the reach earns no more
        waiting = [(self.space.roots(tops.rows, reach), 0)]
        while waiting:
            cells, depth = waiting.pop()
            heights, shifts = self.space.examine(tops, cells, self.multiplier)
            heights = np.where(np.isnan(heights), np.inf, heights)
            tops = self._improved(tops, cells.owners, shifts)
            self._examined += len(heights)
            is_open = heights > np.maximum(tops.net + self.slack, bounds)[cells.owners]
            is_over = self._examined > _MAX_CELLS or time.monotonic() > self.deadline
            is_open &= not is_over and depth < _MAX_DEPTH
            np.maximum.at(bounds, cells.owners[~is_open], heights[~is_open])
            if len(places := np.flatnonzero(is_open)):
                parts = np.array_split(places, len(places) // _BATCH + 1)
                waiting += [(cells.take(part).halved(), depth + 1) for part in parts]
        return np.maximum(bounds, tops.net), tops

    def _improved(self, tops: Candidates, owners: Array, shifts: Array) -> Candidates:
        inner, rows = self.inner, tops.rows[owners]
        nets = inner.values(rows, shifts) - self.multiplier * inner.transport.cost(shifts)
        better = np.flatnonzero(nets > tops.net[owners] + self.slack / 10)
        if not len(better):
            return tops
        better = better[leaders(owners[better], nets[better])]
        starts = Candidates.at(inner, rows[better], shifts[better])
        return Candidates.join(
            [tops, local_ascent(inner, starts, self.multiplier, self.precision)]
        ).best()
