"""Inner maxima of an event's indicator.

At distance d from the event, a row has the inner maximum max(1 − λdᵖ, 0) (Blanchet and Murthy
2019; Esfahani and Kuhn 2018, corollary 5.3).
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np

from wdro_cvx._backend.numerics import Array, blocks, product, ratio
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.families.event.discrete import HalfSpacesOracle
from wdro_cvx.families.event.distances import to_facet, to_polytope
from wdro_cvx.families.event.structure import ROUNDING, Union
from wdro_cvx.families.finite.oracle.points import worst_case_on_points
from wdro_cvx.families.finite.structure import listing_obstacle
from wdro_cvx.proof.bounds import RiskBounds, SearchOptions
from wdro_cvx.proof.model import Case, Model
from wdro_cvx.proof.oracle import InnerMaxima
from wdro_cvx.proof.search import by_oracle
from wdro_cvx.proof.shift_limits import ShiftLimits, batch_size

_ROUNDED_UP = 1 + 1e-10  # a length within this factor of a distance, or of the radius, equals it


def worst_probability(model: Model, v: Array, options: SearchOptions) -> RiskBounds:
    """The dual bound can pass 1 by its tolerance, or far at a deadline; a probability cannot."""
    transport = model.transport
    if transport.is_discrete and not listing_obstacle(None, transport):
        bounds = worst_case_on_points(model, v, options)
    else:
        oracle = HalfSpacesOracle if transport.is_discrete else EventOracle
        bounds = by_oracle(oracle, takes_options=True)(model, v, options)
    lower = bounds.lower if bounds.lower == -np.inf else float(np.clip(bounds.lower, 0, 1))
    return replace(bounds, lower=lower, upper=float(np.clip(bounds.upper, 0, 1)))


class EventOracle:
    """A polytope is at least as far as its farthest facet, and no farther if that move ends in it.

    Where it does not, the row's polytopes are solved for, the nearest first, once a multiplier
    brings them within reach.
    """

    growth_rate, attains = 0.0, True

    def __init__(
        self, case: Case, v: Array, data: Array, transport: Transport, options: SearchOptions
    ) -> None:
        self._data, self._transport, self._options = data, transport, options
        self._union: Union = case.structure.at(v)
        rates = transport.slope_norm(transport.pull(self._union.slopes[:, : transport.size]))
        self._is_fixed = (rates == 0) | _misses_the_hull(self._union, transport)
        self._inverse_rates = 1 / np.where(self._is_fixed, 1, rates)
        count = len(data)
        self._lengths, self._shifts = np.full(count, np.inf), np.zeros((count, transport.rank))
        self._tried = np.zeros(count, dtype=np.intp)  # polytopes, in the order of their bounds
        # Lower bounds on the distance to the polytopes tried, and to the others.
        self._to_tried, self._to_others = np.full((2, count), np.inf)
        for block in blocks(count, max(self._union.slopes.shape)):
            table, rows = self._facet_distances(data[block]), np.arange(block.start, block.stop)
            bounds = self._union.by_polytope(table)
            nearest = bounds.argmin(axis=1)
            least = bounds[np.arange(len(rows)), nearest]
            self._lengths[rows[least <= 0]] = 0
            outside = (least > 0) & (least < np.inf)
            if outside.any():
                self._to_others[rows[outside]] = self._go_straight(
                    rows[outside], table[outside], nearest[outside]
                )
        self._to_others[self._lengths <= self._to_others * _ROUNDED_UP] = np.inf
        self.slope_norm = self._first_guess()

    @cached_property
    def _batch(self) -> int:
        facets = np.diff(self._union.starts, append=len(self._union.offsets)).max()
        support = ShiftLimits.of(self._transport, self._data[:1]).matrix
        return batch_size(facets * self._transport.rank + support.size)

    def _facet_distances(self, data: Array) -> Array:
        """(rows, facets); at most 0 where the facet holds."""
        table = self._union.violations(data)
        table *= self._inverse_rates
        table[:, self._is_fixed] = np.where(table[:, self._is_fixed] > 0, np.inf, 0)
        return table

    def _go_straight(self, rows: Array, table: Array, polytopes: Array) -> Array:
        """Try the move to the farthest facet of each row's polytope. Returns that distance."""
        facets, every = self._union.facets_of(polytopes), np.arange(len(rows))
        farthest = facets[every, table[every[:, None], facets].argmax(axis=1)]
        data = self._data[rows]
        distances, shifts = to_facet(self._transport, self._union, farthest, data)
        self._keep(rows, shifts)
        return distances

    def _keep(self, rows: Array, shifts: Array) -> None:
        """Those shifts that end in the event, and are the shortest so far."""
        transport, data = self._transport, self._data[rows]
        allowed = transport.within_support(data, shifts)
        lengths = transport.length(allowed)
        arrives = self._union.values(transport.moved(data, allowed)) > 0
        better = arrives & (lengths < self._lengths[rows])
        self._lengths[rows[better]], self._shifts[rows[better]] = lengths[better], allowed[better]

    def _first_guess(self) -> float:
        """The slope of the λ at which the nearest rows, equally weighted, spend the budget."""
        transport, least = self._transport, self._least
        least = np.sort(least[(least > 0) & np.isfinite(least)])
        if not len(least) or transport.p == np.inf:
            return 0.0
        spent = np.cumsum(transport.cost_of(least)) / len(self._data)
        last = least[min(int(np.searchsorted(spent, transport.budget)), len(least) - 1)]
        return float(transport.p * (transport.radius / last) ** (transport.p - 1) / last)

    @property
    def _least(self) -> Array:
        return np.minimum(np.minimum(self._to_tried, self._to_others), self._lengths)

    def _is_open(self, rows: Array, reach: float) -> Array:
        others = self._to_others[rows]
        return np.asarray((others <= reach) & (others < self._lengths[rows]))

    def _refine(self, rows: Array, reach: float) -> None:
        """Solve for every polytope that may be within reach, and nearer than the best found."""
        table = self._facet_distances(self._data[rows])
        bounds = np.pad(self._union.by_polytope(table), ((0, 0), (0, 1)), constant_values=np.inf)
        order = np.argsort(bounds, axis=1, kind="stable")
        while (places := np.flatnonzero(self._is_open(rows, reach))).size:
            if self._options.is_late:
                return
            own, polytopes = rows[places], order[places, self._tried[rows[places]]]
            least = self._go_straight(own, table[places], polytopes)
            if (far := self._lengths[own] > least * _ROUNDED_UP).any():
                facets = self._union.facets_of(polytopes[far])
                found, shifts = to_polytope(
                    self._transport,
                    self._union,
                    facets,
                    self._data[own[far]],
                    self._options.deadline,
                )
                least[far] = np.fmax(least[far], found)
                self._keep(own[far], shifts)
            self._to_tried[own[far]] = np.minimum(self._to_tried[own], least)[far]
            self._tried[own] += 1
            self._to_others[own] = bounds[places, order[places, self._tried[own]]]

    def maximise(self, multiplier: float) -> InnerMaxima:
        transport = self._transport
        reach = transport.radius * _ROUNDED_UP
        if transport.p < np.inf:
            reach = float(ratio(1.0, multiplier)) ** (1 / transport.p)
        rows = np.flatnonzero(self._is_open(np.arange(len(self._data)), reach))
        for start in range(0, len(rows), self._batch):
            if not self._options.is_late:
                self._refine(rows[start : start + self._batch], reach)
        least, moves = self._least, self._lengths <= reach
        bound = np.where(least <= reach, 1 - product(multiplier, transport.cost_of(least)), 0.0)
        cost = np.where(moves, transport.cost_of(self._lengths), 0.0)
        # A later multiplier may find shorter shifts, which still arrive and cost less.
        return InnerMaxima(
            bound, 1.0 * moves, cost, lambda rows: self._shifts[rows] * moves[rows, None]
        )

    def recession_directions(self) -> Array:
        return np.zeros((0, self._transport.rank))


def _misses_the_hull(union: Union, transport: Transport) -> Array:
    """The facets that no point in the box around the support meets, whatever its labels."""
    slopes, labels = np.split(union.slopes, [transport.size], axis=1)
    terms = product(slopes, np.where(slopes > 0, *transport.hull))
    terms = np.column_stack([terms, union.offsets])
    return ~labels.any(axis=1) & (terms.sum(axis=1) > 2 * ROUNDING * np.abs(terms).sum(axis=1))
