"""Global inner suprema by spatial branch and bound, many rows at once, depth first."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from wdro_cvx._backend.numerics import Array
from wdro_cvx.families.general.ascent import Candidates, argmax_by_row, local_ascent
from wdro_cvx.families.general.inner_problem import InnerProblem

_ROWS = 256  # searched together
_BATCH = 10_000  # cells split at once; with the depth, it bounds the memory
_MAX_DEPTH = 200  # by then, cells of three dimensions are as narrow as rounding
_MAX_CELLS = 4_000_000  # in all; what is left open then keeps its wider bound
_IMPROVEMENT = 0.1  # of the slack: a centre that beats the incumbent by this starts an ascent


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
    """Coordinates in which an inner problem has few dimensions."""

    @abstractmethod
    def roots(self, rows: Array, reach: Array) -> Cells:
        """Cells that hold every move up to each row's reach."""

    @abstractmethod
    def examine(self, maxima: Candidates, cells: Cells, multiplier: float) -> tuple[Array, Array]:
        """A bound on loss − λ·cost in each cell, and an allowed shift that may come near it."""


@dataclass(eq=False)
class BranchAndBound:
    inner: InnerProblem
    space: Space
    multiplier: float
    slack: float  # a cell whose bound is this close to the best move is closed
    precision: float
    _examined: int = 0

    def run(self, maxima: Candidates, reach: Array) -> tuple[Array, Candidates]:
        """Bounds for the rows of ``maxima``, and their best moves."""
        parts = [
            self._block(maxima.take(part), reach[part])
            for part in np.array_split(np.arange(len(reach)), len(reach) // _ROWS + 1)
        ]
        bounds, improved = zip(*parts, strict=True)
        return np.concatenate(bounds), Candidates.join(list(improved))

    @np.errstate(all="ignore")
    def _block(self, maxima: Candidates, reach: Array) -> tuple[Array, Candidates]:
        bounds = self.inner.at_samples[0][maxima.rows]  # a move beyond the reach earns no more
        waiting = [(self.space.roots(maxima.rows, reach), 0, np.full(len(reach), np.inf))]
        while waiting:
            cells, depth, inherited = waiting.pop()
            if self.inner.is_late:  # the cells' parents have bounded them
                np.maximum.at(bounds, cells.owners, inherited[cells.owners])
                continue
            uppers, shifts = self.space.examine(maxima, cells, self.multiplier)
            uppers = np.where(np.isnan(uppers), np.inf, uppers)
            maxima = self._improved(maxima, cells.owners, shifts)
            self._examined += len(uppers)
            is_open = uppers > np.maximum(maxima.net + self.slack, bounds)[cells.owners]
            is_open &= self._examined <= _MAX_CELLS and depth < _MAX_DEPTH
            np.maximum.at(bounds, cells.owners[~is_open], uppers[~is_open])
            if len(places := np.flatnonzero(is_open)):
                highest = np.full(len(reach), -np.inf)
                np.maximum.at(highest, cells.owners[places], uppers[places])
                parts = np.array_split(places, len(places) // _BATCH + 1)
                waiting += [(cells.take(part).halved(), depth + 1, highest) for part in parts]
        return np.maximum(bounds, maxima.net), maxima

    def _improved(self, maxima: Candidates, owners: Array, shifts: Array) -> Candidates:
        inner, rows = self.inner, maxima.rows[owners]
        nets = inner.values(rows, shifts) - self.multiplier * inner.transport.cost(shifts)
        better = np.flatnonzero(nets > maxima.net[owners] + _IMPROVEMENT * self.slack)
        if not len(better):
            return maxima
        better = better[argmax_by_row(owners[better], nets[better])]
        starts = Candidates.at(inner, rows[better], shifts[better])
        return Candidates.join(
            [maxima, local_ascent(inner, starts, self.multiplier, self.precision)]
        ).best()
