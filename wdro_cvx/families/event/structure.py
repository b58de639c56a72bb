"""Events, and their indicators as losses."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from wdro_cvx._backend.numerics import Array, blocks
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.errors import UnsupportedLossError
from wdro_cvx.losses.atoms import MAX_PIECES
from wdro_cvx.losses.evaluators import Evaluator
from wdro_cvx.losses.forms import Forms
from wdro_cvx.losses.functions import Maximum
from wdro_cvx.losses.polynomials import Polynomial, combine, forms

_ROUNDING = 1e-12  # of a form's terms: a point this close to a face is on it


@dataclass(frozen=True, eq=False)
class Event:
    """A union of polytopes, each the set where all its forms are at most 0."""

    polytopes: tuple[Forms, ...]

    def __str__(self) -> str:
        count = len(self.polytopes)
        return "the indicator of " + ("a polytope" if count == 1 else f"{count} polytopes")

    def losses(self, v: Array, data: Array) -> Array:
        """The excess that the event was written with, which is at most 0 in it."""
        excesses = [EventPolytope(*each.at(v)).excess(data).max(axis=1) for each in self.polytopes]
        return np.min(excesses, axis=0)


@dataclass(frozen=True, eq=False)
class EventPolytope:
    """One polytope at fixed decisions."""

    slopes: Array
    offsets: Array

    def excess(self, data: Array) -> Array:
        return data @ self.slopes.T + self.offsets

    def rounding(self, data: Array) -> Array:
        return _ROUNDING * (np.abs(data) @ np.abs(self.slopes.T) + np.abs(self.offsets))

    def holds(self, data: Array) -> Array:
        return np.asarray((self.excess(data) <= self.rounding(data)).all(axis=1))


@dataclass(frozen=True, eq=False)
class Union:
    cells: list[EventPolytope]

    def values(self, data: Array) -> Array:
        inside = np.zeros(len(data), dtype=bool)
        for cell in self.cells:
            for rows in blocks(len(data), max(cell.slopes.shape)):
                inside[rows] |= cell.holds(data[rows])
        return 1.0 * inside


@dataclass(frozen=True, eq=False)
class Indicator(Evaluator):
    """1 in the event and 0 outside it, in place of the excess that the event was written with."""

    excess: Evaluator
    event: Event

    def at(self, v: Array) -> Any:
        """It has values only: no family asks an indicator for slopes."""
        return Union([EventPolytope(*forms.at(v)) for forms in self.event.polytopes])

    def decision_gradients(self, v: Array, data: Array) -> tuple[Array, Array]:
        return self.at(v).values(data), np.zeros((len(data), len(v)))


MAX_POLYTOPES = 256


_MAX_MAXIMA = 8  # in one sum: each doubles the faces or the polytopes, at least


def recognize_event(excess: Polynomial, columns: int, transport: Transport) -> Event | None:
    union = _polytopes(excess)
    return None if union is None else Event(tuple(forms(faces, range(columns)) for faces in union))


def _polytopes(excess: Polynomial) -> list[list[Polynomial]] | None:
    if not excess.symbols:
        return [[excess]] if excess.is_affine else None
    symbol, size = next(iter(excess.symbols.items()))
    if not isinstance(symbol.function, Maximum):
        return None
    if len(excess.symbols) > _MAX_MAXIMA:
        raise UnsupportedLossError(
            f"The event adds up {len(excess.symbols)} maxima, and the limit is {_MAX_MAXIMA}."
        )
    rest = combine([(1, excess), (-size, Polynomial({}, {symbol: 1.0}))])
    union: list[list[Polynomial]] = [[]] if size > 0 else []
    for piece in symbol.inputs:
        inner = _polytopes(combine([(1, rest), (size, piece)]))
        if inner is None:
            return None
        # A maximum is at most 0 where all its pieces are; a negated one, where any is.
        union = [a + b for a in union for b in inner] if size > 0 else union + inner
        if len(union) > MAX_POLYTOPES or len(union[-1]) > MAX_PIECES:
            raise UnsupportedLossError(
                f"The event is a union of more than {MAX_POLYTOPES} polytopes, or has one with "
                f"more than {MAX_PIECES:,} faces, which are the limits."
            )
    return union
