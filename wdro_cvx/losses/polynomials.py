"""A graph, multiplied out: polynomials in the data around the functions that remain."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from math import isclose, prod

import numpy as np

from wdro_cvx._backend.expressions import walk
from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array
from wdro_cvx.losses.forms import Forms
from wdro_cvx.losses.functions import SQRT, SQUARE, Curve, Function, Maximum, Product
from wdro_cvx.losses.graph import Graph, Layer
from wdro_cvx.losses.terms import (
    NONE,
    Monomial,
    Terms,
    add,
    are_affine,
    by_row,
    select,
    stacked,
)

CONSTANT: Monomial = (0, NONE, NONE)
_MAX_TERMS = 2_000_000  # of one product: past it, the terms would take gigabytes
_SAME_RATIO = 1e-14  # the rounding that a few products leave in a coefficient
_COUNTLESS = 2**62  # counting pieces stops here, since shared maxima can square the count


@dataclass(frozen=True, eq=False)
class Symbol:
    """A function that does not multiply out."""

    function: Function
    inputs: tuple[Polynomial, ...]


@dataclass(frozen=True)
class Polynomial:
    """Affine in v, of degree at most 2 in the data, plus multiples of symbols."""

    terms: Terms = field(default_factory=dict)
    symbols: dict[Symbol, float] = field(default_factory=dict)

    @property
    def is_affine(self) -> bool:
        return not self.symbols and are_affine(self.terms)

    @property
    def uses_decisions(self) -> bool:
        return any(entry for entry, _, _ in self.terms)

    @property
    def plain(self) -> Polynomial:
        return Polynomial(self.terms)

    @property
    def varying(self) -> Polynomial:
        """The plain terms that depend on the data."""
        return Polynomial(select(self.terms, with_data=True))

    def sole_symbol(self) -> tuple[Symbol, float] | None:
        return next(iter(self.symbols.items())) if len(self.symbols) == 1 else None

    def columns(self) -> set[int]:
        """The columns of the data that it depends on, inside its symbols too."""
        nested = walk(self, children=lambda outer: _inputs(outer.symbols))
        return {column for each in nested for key in each.terms for column in key[1:]} - {NONE}

    def multiple_of(self, other: Polynomial) -> float | None:
        """The c for which the plain terms are c times the other's."""
        if not self.terms:
            return 0.0
        if self.terms.keys() != other.terms.keys():
            return None
        ratios = [size / other.terms[key] for key, size in self.terms.items()]
        return (
            ratios[0] if all(isclose(r, ratios[0], rel_tol=_SAME_RATIO) for r in ratios) else None
        )

    def offset(self) -> Linear:
        """The terms free of the data."""
        return forms([Polynomial(select(self.terms, with_data=False))], []).offsets


def _inputs(symbols: Iterable[Symbol]) -> list[Polynomial]:
    return [each for symbol in symbols for each in symbol.inputs]


def combine(parts: Iterable[tuple[float, Polynomial]]) -> Polynomial:
    """A linear combination."""
    terms: list[tuple[float, Terms]] = []
    symbols: dict[Symbol, float] = defaultdict(float)
    for factor, part in parts:
        terms.append((factor, part.terms))
        for symbol, size in part.symbols.items():
            symbols[symbol] += factor * size
    return Polynomial(add(terms), {symbol: size for symbol, size in symbols.items() if size})


def forms(affine: Sequence[Polynomial], columns: Sequence[int]) -> Forms:
    """Affine polynomials as forms over the given columns."""
    owners, terms = stacked([each.terms for each in affine])
    known, has_data = np.fromiter(columns, np.intp), terms.columns != NONE
    slopes, offsets = terms.where(has_data), terms.where(~has_data)
    places = np.full(max(known.max(initial=0), slopes.columns.max(initial=0)) + 1, NONE)
    places[known] = np.arange(len(known))
    assert (places[slopes.columns] != NONE).all()
    rows = owners[has_data] * len(known) + places[slopes.columns]
    return Forms(
        Linear(len(affine) * len(known), rows, slopes.entries, slopes.sizes),
        Linear(len(affine), owners[~has_data], offsets.entries, offsets.sizes),
    )


def linear(triplets: list[tuple[int, int, float]], height: int) -> Linear:
    rows, cols, vals = np.fromiter(chain.from_iterable(triplets), float).reshape(-1, 3).T
    return Linear(height, rows.astype(np.intp), cols.astype(np.intp), vals.astype(float))


def expand(graph: Graph) -> Polynomial:
    """The polynomial of a graph with one output."""
    return expand_all(graph)[0]


def expand_all(graph: Graph) -> list[Polynomial]:
    # Most entries of the state are one monomial. A Polynomial for each is slow on wide data.
    entries, columns = np.full((2, graph.width), NONE)  # of the monomials; else NONE
    entries[: graph.decisions], entries[graph.data_slice] = np.arange(graph.decisions), 0
    columns[graph.data_slice] = np.arange(graph.columns)
    factors, others = np.ones(graph.width), dict[int, Polynomial]()

    def rows(linear: Linear) -> list[Polynomial]:
        sizes, is_plain = linear.vals * factors[linear.cols], entries[linear.cols] != NONE
        places = linear.cols[is_plain]
        terms = by_row(
            linear.height, linear.rows[is_plain], entries[places], columns[places], sizes[is_plain]
        )
        parts: dict[int, list[tuple[float, Polynomial]]] = defaultdict(list)
        triplets = (each[~is_plain].tolist() for each in (linear.rows, linear.cols, sizes))
        for row, column, size in zip(*triplets, strict=True):
            parts[row].append((size, others[column]))
        plain = enumerate(map(Polynomial, terms))
        return [combine([(1, each), *parts[k]]) if k in parts else each for k, each in plain]

    for layer in graph.layers:
        if (found := _decisions_times_data(layer, graph)) is not None:
            entries[layer.outputs], columns[layer.outputs], factors[layer.outputs] = found
            continue
        inputs, arity = rows(layer.inputs), layer.function.arity
        for k, column in enumerate(layer.outputs.tolist()):
            others[column] = _apply(layer.function, tuple(inputs[k * arity : (k + 1) * arity]))
    return rows(graph.output)


def _decisions_times_data(layer: Layer, graph: Graph) -> tuple[Array, Array, Array] | None:
    """If each output is a factor times an entry of v times a column, as in ξ @ w: those three."""
    inputs = layer.inputs
    if not isinstance(layer.function, Product) or inputs.rows.size != inputs.height:
        return None
    order = inputs.rows.argsort()
    entries, columns = np.sort(inputs.cols[order].reshape(-1, 2)).T - [[0], [graph.decisions]]
    is_single = (inputs.rows[order] == np.arange(inputs.height)).all()
    if not (is_single and entries.max() < graph.decisions):
        return None
    if columns.min() < 0 or columns.max() >= graph.columns:
        return None
    return entries, columns, inputs.vals[order].reshape(-1, 2).prod(axis=1)


def _apply(function: Function, inputs: tuple[Polynomial, ...]) -> Polynomial:
    if isinstance(function, Product) and (result := _multiply(*inputs)) is not None:
        return result
    is_even = function == SQUARE or (isinstance(function, Curve) and function.name == "huber")
    if is_even and not inputs[0].terms and (sole := inputs[0].sole_symbol()):
        inner, size = sole
        if function == SQUARE and inner.function == SQRT and _is_sum_of_squares(inner.inputs[0]):
            return combine([(size**2, inner.inputs[0])])
        if inner.function == Maximum(2) and combine((1, x) for x in inner.inputs) == Polynomial():
            inputs = (combine([(size, inner.inputs[0])]),)  # an even function of |x|
    return Polynomial({}, {Symbol(function, inputs): 1.0})


def _is_sum_of_squares(polynomial: Polynomial) -> bool:
    squares = all(s.function == SQUARE and size > 0 for s, size in polynomial.symbols.items())
    return squares and all(k == CONSTANT and c > 0 for k, c in polynomial.terms.items())


def _multiply(left: Polynomial, right: Polynomial) -> Polynomial | None:
    """None if the product is not of this form."""
    if left.symbols or right.symbols:
        return None
    if left.uses_decisions and right.uses_decisions:
        factor = left.multiple_of(right)
        return None if factor is None else Polynomial({}, {Symbol(SQUARE, (right,)): factor})
    if len(left.terms) * len(right.terms) > _MAX_TERMS:
        return None
    terms: dict[Monomial, float] = defaultdict(float)
    for (entry, *columns), size in left.terms.items():
        for (other_entry, *other_columns), other_size in right.terms.items():
            first, second, third, _ = sorted(columns + other_columns, reverse=True)
            if third != NONE:
                return None
            terms[entry + other_entry, first, second] += size * other_size
    return Polynomial({key: size for key, size in terms.items() if size})


def maxima(polynomial: Polynomial) -> list[Symbol]:
    """Its maxima that have a positive weight."""
    return [s for s, c in polynomial.symbols.items() if isinstance(s.function, Maximum) and c > 0]


def _within_maxima(polynomial: Polynomial) -> Iterator[Polynomial]:
    """The polynomials inside its maxima, each once and the innermost first; then itself."""
    return walk(polynomial, children=lambda outer: _inputs(maxima(outer)))


def _without_maxima(polynomial: Polynomial) -> Polynomial:
    dropped = set(maxima(polynomial))
    kept = {s: size for s, size in polynomial.symbols.items() if s not in dropped}
    return Polynomial(polynomial.terms, kept)


def parts(polynomial: Polynomial) -> Iterator[Polynomial]:
    """The polynomial and those inside its maxima, each less its maxima."""
    return map(_without_maxima, _within_maxima(polynomial))


def count_pieces(polynomial: Polynomial) -> int:
    """The length of ``pieces``, without building them."""
    counts: dict[int, int] = {}
    for each in _within_maxima(polynomial):
        choices = (sum(counts[id(inner)] for inner in symbol.inputs) for symbol in maxima(each))
        counts[id(each)] = min(prod(choices), _COUNTLESS)
    return counts[id(polynomial)]


def pieces(polynomial: Polynomial) -> list[Polynomial]:
    """Polynomials whose maximum is this one: every combination of its maxima's pieces."""
    found: dict[int, list[Polynomial]] = {}
    for each in _within_maxima(polynomial):
        result = [_without_maxima(each)]
        for symbol in maxima(each):
            size = each.symbols[symbol]
            options = [piece for inner in symbol.inputs for piece in found[id(inner)]]
            result = [combine([(1, base), (size, piece)]) for base in result for piece in options]
        found[id(each)] = result
    return found[id(polynomial)]
