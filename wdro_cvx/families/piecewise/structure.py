"""Recognising maxima of affine pieces, and sums of them."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod

import numpy as np

from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.losses.atoms import MAX_PIECES
from wdro_cvx.losses.forms import Forms
from wdro_cvx.losses.polynomials import Polynomial, Symbol, count_pieces, forms, parts, pieces
from wdro_cvx.losses.terms import Monomial

_FEW_PIECES = 256  # past it, generating them is quicker where that is always exact
_MAX_CELL_PIECES = 256  # each needs cells of its own, along its kinks with the others
_GROWTH = 2  # a loss with no more pieces than this for each affine part as written stays small


@dataclass(frozen=True, eq=False)
class Term:
    """A maximum of affine pieces that sees only some columns of the data."""

    columns: Array
    pieces: Forms

    def view(self, data: Array) -> Array:
        return data if len(self.columns) == data.shape[1] else data[:, self.columns]


@dataclass(frozen=True, eq=False)
class Piecewise:
    """Σⱼ maxₖ aⱼₖ(v)ᵀξ + bⱼₖ(v), in which no two terms share a coordinate that can move.

    With one term it is the loss of Esfahani and Kuhn 2018, section 5.1. There are several only if
    the cost and the support separate too, so that each term takes its own worst move.
    """

    terms: tuple[Term, ...]

    def losses(self, v: Array, data: Array) -> Array:
        total = np.zeros(len(data))
        for term in self.terms:
            slopes, offsets = term.pieces.at(v)
            total += (term.view(data) @ slopes.T + offsets).max(axis=1)
        return total

    def __str__(self) -> str:
        pieces = sum(term.pieces.count for term in self.terms)
        if len(self.terms) > 1:
            return f"a sum of {len(self.terms)} separate maxima, {pieces} affine pieces in all"
        return "affine in ξ" if pieces == 1 else f"a maximum of {pieces} affine pieces"


def recognize_piecewise(loss: Polynomial, columns: int, transport: Transport) -> Piecewise | None:
    """None also if it is quicker to generate the pieces, as the recourse family does."""
    if not all(part.is_affine for part in parts(loss)):
        return None
    summands = _split(loss, transport) if transport.is_separable else []
    if not all(_is_worth_expanding(each, transport) for each in summands or [loss]):
        return None
    if not summands:
        return expanded(loss, columns)
    terms = []
    for summand in summands:
        used = sorted(summand.columns())
        used = used if used and used[0] < transport.size else [0, *used]
        terms.append(Term(np.array(used), forms(pieces(summand), used)))
    return Piecewise(tuple(terms))


def piecewise_cell_obstacle(loss: Piecewise) -> str | None:
    if (count := prod(term.pieces.count for term in loss.terms)) > _MAX_CELL_PIECES:
        return f"its pieces combine in {count:,} ways, and the limit is {_MAX_CELL_PIECES}"
    return None


def expanded(loss: Polynomial, columns: int) -> Piecewise:
    """As one maximum, of every combination of its maxima's pieces."""
    return Piecewise((Term(np.arange(columns), forms(pieces(loss), range(columns))),))


def _is_worth_expanding(loss: Polynomial, transport: Transport) -> bool:
    count = count_pieces(loss)
    is_easy = transport.p == 1 == transport.norm and not transport.coupled
    if count <= (_FEW_PIECES if is_easy else MAX_PIECES):
        return True
    return count <= _GROWTH * sum(1 for _ in parts(loss))


def _split(loss: Polynomial, transport: Transport) -> list[Polynomial]:
    """Summands with no movable coordinate in common; none if the maxima all hang together."""
    if len(loss.symbols) < 2:
        return []
    movable = set(np.flatnonzero(transport.movable).tolist())
    owners: dict[int, int] = {}
    clusters: dict[int, tuple[set[int], dict[Symbol, float]]] = {}
    for key, (symbol, size) in enumerate(loss.symbols.items()):
        columns = movable & Polynomial({}, {symbol: size}).columns()
        symbols = {symbol: size}
        for other in {owners[column] for column in columns if column in owners}:
            other_columns, other_symbols = clusters.pop(other)
            columns, symbols = columns | other_columns, other_symbols | symbols
        clusters[key] = columns, symbols
        owners |= dict.fromkeys(columns, key)
    if len(clusters) < 2:
        return []
    terms: dict[int, dict[Monomial, float]] = {key: {} for key in clusters}
    for monomial, size in loss.terms.items():
        terms.setdefault(owners.get(monomial[1], -1), {})[monomial] = size
    return [Polynomial(own, clusters[key][1] if key >= 0 else {}) for key, own in terms.items()]
