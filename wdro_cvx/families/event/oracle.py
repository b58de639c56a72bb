"""Inner maxima of an event's indicator: a row moves to the event if that costs less than 1."""

from __future__ import annotations

import numpy as np

from wdro_cvx._backend.numerics import Array, blocks, product, ratio
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.families.event.distances import Distances, exact_distances, facet_distances
from wdro_cvx.families.event.structure import EventPolytope
from wdro_cvx.proof.model import Case
from wdro_cvx.proof.oracle import InnerMaxima


class EventOracle:
    """A row's distance to a polytope is solved for only once a multiplier makes it matter."""

    growth_rate, attains = 0.0, True

    def __init__(self, case: Case, v: Array, data: Array, transport: Transport) -> None:
        self._data, self._transport = data, transport
        self._cells = [EventPolytope(*forms.at(v)) for forms in case.structure.polytopes]
        self._least = np.empty((len(self._cells), len(data)))  # no way to the cell is shorter
        self._unsure = np.zeros(self._least.shape, dtype=bool)
        self._lengths = np.full(len(data), np.inf)  # of the shortest way found
        self._shifts = np.zeros((len(data), transport.rank))
        for k, cell in enumerate(self._cells):
            for block in blocks(len(data), max(cell.slopes.shape)):
                nearest = facet_distances(transport, cell, data[block])
                self._keep(k, np.arange(block.start, block.stop), nearest)
                self._unsure[k, block] = ~nearest.arrived & np.isfinite(nearest.least)
        self.slope_norm = self._first_guess()

    def _first_guess(self) -> float:
        """The slope of the λ at which the nearest rows, equally weighted, spend the budget."""
        transport, least = self._transport, self._least.min(axis=0)
        least = np.sort(least[(least > 0) & np.isfinite(least)])
        if not len(least) or transport.p == np.inf:
            return 0.0
        spent = np.cumsum(transport.cost_of(least)) / len(self._data)
        last = least[min(int(np.searchsorted(spent, transport.budget)), len(least) - 1)]
        return float(transport.p * (transport.radius / last) ** (transport.p - 1) / last)

    def _keep(self, k: int, rows: Array, nearest: Distances) -> None:
        self._least[k, rows] = nearest.least
        lengths = np.where(nearest.arrived, self._transport.length(nearest.shifts), np.inf)
        shorter = lengths < self._lengths[rows]
        self._lengths[rows[shorter]] = lengths[shorter]
        self._shifts[rows[shorter]] = nearest.shifts[shorter]

    def maximise(self, multiplier: float) -> InnerMaxima:
        transport = self._transport
        reach = transport.radius * (1 + 1e-10)
        if transport.p < np.inf:
            reach = float(ratio(1.0, multiplier)) ** (1 / transport.p)
        for k, cell in enumerate(self._cells):
            matters = self._unsure[k] & (self._least[k] <= np.minimum(reach, self._lengths))
            if len(rows := np.flatnonzero(matters)):
                self._keep(k, rows, exact_distances(transport, cell, self._data[rows]))
                self._unsure[k, rows] = False
        least, moves = np.minimum(self._least.min(axis=0), self._lengths), self._lengths <= reach
        bound = np.where(least <= reach, 1 - product(multiplier, transport.cost_of(least)), 0.0)
        cost, shifts = np.where(moves, transport.cost_of(self._lengths), 0.0), self._shifts
        return InnerMaxima(bound, 1.0 * moves, cost, lambda rows: shifts[rows] * moves[rows, None])

    def recession_directions(self) -> Array:
        return np.zeros((0, self._transport.rank))
