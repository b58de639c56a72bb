"""Events, and their indicators as losses."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from wdro_cvx._backend.numerics import Array, blocks
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.errors import UnsupportedLossError
from wdro_cvx.losses.evaluators import Evaluator
from wdro_cvx.losses.forms import Forms
from wdro_cvx.losses.functions import Maximum
from wdro_cvx.losses.polynomials import Polynomial, Symbol, combine, forms

# A point this close to a facet, relative to the facet's terms, is on it.
ROUNDING = 1e-12
# Sums of maxima, and intersections of unions, multiply out. What is written out has no limit.
MAX_EXPANSION = 4096
_MAX_REPEATS = 64  # all facets together may be this many times the limit: about a second's work


@dataclass(frozen=True, eq=False)
class Event:
    """A union of polytopes, each the set where a run of the facets is at most 0."""

    facets: Forms
    starts: Array  # each polytope's first facet
    size: int  # of ξ

    def __str__(self) -> str:
        count = len(self.starts)
        return "the indicator of " + ("a polytope" if count == 1 else f"{count:,} polytopes")

    def at(self, v: Array) -> Union:
        return Union(*self.facets.at(v), self.starts, self.size)

    def losses(self, v: Array, data: Array) -> Array:
        """The excess that the event was written with, which is at most 0 in it."""
        union = self.at(v)
        return union.by_polytope(data @ union.slopes.T + union.offsets).min(axis=1)


@dataclass(frozen=True, eq=False)
class Union:
    """An event at fixed decisions."""

    slopes: Array
    offsets: Array
    starts: Array
    size: int  # of ξ

    @cached_property
    def _lenient(self) -> Array:
        terms = np.column_stack([self.slopes, self.offsets])
        return np.hstack([terms, -ROUNDING * np.abs(terms)])

    def violations(self, data: Array) -> Array:
        """Each facet on each row, less what rounding explains."""
        rows = np.column_stack([data, np.ones(len(data))])
        return np.hstack([rows, np.abs(rows)]) @ self._lenient.T

    def by_polytope(self, table: Array) -> Array:
        """The largest entry of each polytope's columns."""
        if len(self.starts) == table.shape[1]:
            return table
        return np.maximum.reduceat(table, self.starts, axis=1)

    def facets_of(self, polytopes: Array) -> Array:
        """A row of facets for each polytope, padded by repeating its last."""
        starts, ends = self.starts[polytopes], np.append(self.starts[1:], len(self.offsets))
        counts = ends[polytopes] - starts
        return starts[:, None] + np.minimum(np.arange(counts.max()), counts[:, None] - 1)

    def values(self, data: Array) -> Array:
        inside = np.empty(len(data))
        for rows in blocks(len(data), max(self.slopes.shape)):
            inside[rows] = self.by_polytope(self.violations(data[rows])).min(axis=1) <= 0
        return inside

    def gradients(self, data: Array) -> tuple[Array, Array]:
        return self.values(data), np.zeros((len(data), self.size))


@dataclass(frozen=True, eq=False)
class Indicator(Evaluator):
    """1 in the event and 0 outside it, in place of the excess that the event was written with."""

    excess: Evaluator
    event: Event

    def at(self, v: Array) -> Any:
        """It has values and gradients only: no family asks an indicator for more."""
        return self.event.at(v)

    def decision_gradients(self, v: Array, data: Array) -> tuple[Array, Array]:
        return self.at(v).values(data), np.zeros((len(data), len(v)))


def recognize_event(excess: Polynomial, columns: int, transport: Transport) -> Event | None:
    """The set where the excess is at most 0, in disjunctive normal form."""
    if (written := _affine_parts(excess, set())) is None:
        return None
    union = _polytopes(excess, max(written, MAX_EXPANSION))
    facets = forms([facet for polytope in union for facet in polytope], range(columns))
    return Event(facets, np.cumsum([0, *map(len, union[:-1])]), transport.size)


def _affine_parts(excess: Polynomial, seen: set[Symbol]) -> int | None:
    """How many there are, shared ones counted once; None unless maxima alone combine them."""
    total = 1
    for symbol in (each for each in excess.symbols if each not in seen):
        seen.add(symbol)
        counts = [_affine_parts(piece, seen) for piece in symbol.inputs]
        if not isinstance(symbol.function, Maximum) or None in counts:
            return None
        total += sum(filter(None, counts))
    return total if excess.plain.is_affine else None


def _polytopes(excess: Polynomial, limit: int) -> list[list[Polynomial]]:
    if not excess.symbols:
        return [[excess]]
    # Each maximum in a sum at least doubles the facets or the polytopes.
    _check_expansion(2 ** len(excess.symbols), 1, limit)
    symbol, size = next(iter(excess.symbols.items()))
    rest = combine([(1, excess), (-size, Polynomial({}, {symbol: 1.0}))])
    union: list[list[Polynomial]] = [[]] if size > 0 else []
    for piece in symbol.inputs:
        inner = _polytopes(combine([(1, rest), (size, piece)]), limit)
        # A maximum is at most 0 where all its pieces are; a negated one, where any is.
        if size < 0:
            union += inner
        elif len(inner) == 1:
            for polytope in union:
                polytope += inner[0]
        else:
            _check_expansion(len(union) * len(inner), 1, limit)
            union = [a + b for a in union for b in inner]
        _check_expansion(len(union), len(union[-1]), limit)
    return union


def _check_expansion(polytopes: int, facets: int, limit: int) -> None:
    if max(polytopes, facets) > limit or polytopes * facets > _MAX_REPEATS * limit:
        raise UnsupportedLossError(
            f"The event multiplies out into more than {limit:,} polytopes or facets, which is the "
            "limit. A plain union or intersection may be of any size: write it with fewer sums of "
            "maxima and fewer intersections of unions."
        )
