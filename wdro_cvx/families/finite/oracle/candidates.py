"""Inner maxima over a list of moves for each row.

A move that is longer than another and reaches no higher a loss is best at no λ. So a list needs
only the Pareto front of length and loss, which is short, and serves the whole search in λ.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from wdro_cvx._backend.numerics import Array, blocks
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.families.finite.structure import distinct_rows
from wdro_cvx.proof.bounds import SearchOptions
from wdro_cvx.proof.model import Case
from wdro_cvx.proof.oracle import InnerMaxima

# Entries kept between multipliers: about 150 MB. Past them, lists are made again at each λ.
CACHED_ENTRIES = 5_000_000
# Entries of work that even a late oracle does, in a tenth of a second, so that a solve which ends
# at its time limit still gets a finite bound.
_GRACE_ENTRIES = 5_000_000


@dataclass(frozen=True, eq=False)
class Candidates:
    """Moves for some rows, in any order. Every row has at least one."""

    rows: Array
    lengths: Array
    values: Array  # the loss after each, or what it adds to an affine function
    shifts: Callable[[Array], Array]  # of the given moves
    entries: int  # that it holds in memory

    @staticmethod
    def join(parts: list[Candidates]) -> Candidates:
        ends = np.cumsum([0, *(len(part.rows) for part in parts)])

        def shifts(moves: Array) -> Array:
            owners = np.searchsorted(ends, moves, side="right") - 1
            found = [parts[k].shifts(moves[owners == k] - ends[k]) for k in np.unique(owners)]
            return np.vstack(found)[np.argsort(np.argsort(owners, kind="stable"))]

        rows, lengths, values = (
            np.concatenate(each)
            for each in zip(*((x.rows, x.lengths, x.values) for x in parts), strict=True)
        )
        return Candidates(rows, lengths, values, shifts, sum(part.entries for part in parts))

    def take(self, moves: Array) -> Candidates:
        own = self.rows[moves], self.lengths[moves], self.values[moves]
        return Candidates(*own, lambda places: self.shifts(moves[places]), self.entries)

    def best(self, transport: Transport, multiplier: float) -> Array:
        """Each row's move with the largest value − λ·cost; of several, the shortest."""
        net, count = self.values - multiplier * transport.cost_of(self.lengths), self.rows.max() + 1
        tops, chosen = np.full(count, -np.inf), np.empty(count, dtype=np.intp)
        np.maximum.at(tops, self.rows, net)
        winners = np.flatnonzero(net == tops[self.rows])
        winners = winners[np.argsort(-self.lengths[winners])]
        chosen[self.rows[winners]] = winners
        return chosen


class ListOracle(ABC):
    """An oracle whose lists hold a maximiser for every λ."""

    growth_rate, attains = 0.0, True

    def __init__(
        self, case: Case, v: Array, data: Array, transport: Transport, options: SearchOptions
    ) -> None:
        self._case, self._v, self._transport, self._options = case, v, transport, options
        # Samples of a finite set repeat.
        self._data, self._places = distinct_rows(data)
        self._width = self._prepare()
        self._blocks = list(blocks(len(self._data), self._width, least=1))
        self._cache: dict[int, Candidates] = {}
        self._cached_entries = 0
        self.slope_norm = self._typical_slope(self._listed(0))

    @abstractmethod
    def _prepare(self) -> int:
        """Read the loss. Returns about how many entries of work one row takes."""

    @abstractmethod
    def _candidates(self, data: Array) -> Candidates:
        """The moves of these rows, staying put among them, with the loss after each."""

    def _listed(self, k: int) -> Candidates:
        if (found := self._cache.get(k)) is None:
            found = self._candidates(self._data[self._blocks[k]])
            if self._cached_entries + found.entries <= CACHED_ENTRIES:
                self._cache[k], self._cached_entries = found, self._cached_entries + found.entries
        return found

    @staticmethod
    def _typical_slope(moves: Candidates) -> float:
        stays, own = moves.lengths == 0, np.zeros(moves.rows.max() + 1)
        own[moves.rows[stays]] = moves.values[stays]
        gains = moves.values - own[moves.rows]
        return float(gains[gains > 0].sum() / (moves.lengths[gains > 0].sum() or 1))

    def maximise(self, multiplier: float) -> InnerMaxima:
        transport, count = self._transport, len(self._data)
        (bound, loss, cost), chosen = np.zeros((3, count)), np.full(count, -1)
        for k, rows in enumerate(self._blocks):
            is_cheap = k in self._cache or rows.start * self._width < _GRACE_ENTRIES
            if self._options.is_late and not is_cheap:
                bound[rows.start :] = np.inf
                loss[rows.start :] = self._case.evaluator.at(self._v).values(
                    self._data[rows.start :]
                )
                break
            moves = self._listed(k)
            chosen[rows] = best = moves.best(transport, multiplier)
            loss[rows], cost[rows] = moves.values[best], transport.cost_of(moves.lengths[best])
            bound[rows] = loss[rows] - multiplier * cost[rows]

        def shifts(rows: Array) -> Array:
            rows, result = self._places[rows], np.zeros((len(rows), transport.rank))
            owners = np.where(chosen[rows] < 0, -1, rows // self._blocks[0].stop)
            for k in np.unique(owners[owners >= 0]):
                result[owners == k] = self._listed(k).shifts(chosen[rows[owners == k]])
            return result

        return InnerMaxima(bound[self._places], loss[self._places], cost[self._places], shifts)

    def recession_directions(self) -> Array:
        return np.zeros((0, self._transport.rank))
