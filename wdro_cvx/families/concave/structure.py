"""Recognising a maximum of concave functions of ξ, each affine in the decisions.

Maxima are first brought outside everything that is monotone in them, so that min(max(a, b), c) and
√|x| count too. Each piece must then be concave by the rules of disciplined convex programming.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from dataclasses import dataclass, field
from math import isclose, prod
from typing import cast

import numpy as np

from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array, product
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.families.concave.atoms import CONCAVE, CONVEX, Atom, shape_of
from wdro_cvx.losses.conic import Norm
from wdro_cvx.losses.decisions import Decisions
from wdro_cvx.losses.functions import RECIPROCAL, Curve, Function, Maximum, Product, needs_nonneg
from wdro_cvx.losses.graph import Graph, GraphBuilder
from wdro_cvx.losses.polynomials import CONSTANT, NONE, Polynomial, Symbol, combine, linear

MAX_PIECES = 256  # each costs a conic solve for every sample that it might win
_ONE = np.ones(1)


@dataclass(frozen=True, eq=False)
class Piece:
    """weights(v) @ state, for the state [1 | a row of data | the layers' outputs] of a graph."""

    graph: Graph
    weights: Linear

    def at(self, v: Array) -> Graph:
        return self.graph.ending_in(Linear.of(self.weights(v)[None]))


@dataclass(frozen=True, eq=False)
class ConcavePieces:
    pieces: tuple[Piece, ...]
    nonneg: tuple[int, ...]  # the entries of v that multiply a curved function

    def losses(self, v: Array, data: Array) -> Array:
        return np.maximum.reduce([piece.at(v).values(_ONE, data) for piece in self.pieces])

    def __str__(self) -> str:
        count = len(self.pieces)
        return "concave in ξ" if count == 1 else f"a maximum of {count} concave pieces"


def has_signs(structure: ConcavePieces, decisions: Decisions) -> bool:
    return bool((decisions.limits()[0][list(structure.nonneg)] >= 0).all())


class _NotConcave(Exception):
    pass


def recognize_concave(loss: Polynomial, columns: int, transport: Transport) -> ConcavePieces | None:
    expansion = _Expansion()
    try:
        pieces = [_Composer(columns, transport).piece(p) for p in expansion.of(loss, largest=True)]
    except (_NotConcave, RecursionError):
        return None
    return ConcavePieces(tuple(pieces), tuple(sorted(expansion.nonneg)))


def _term(symbol: Symbol) -> Polynomial:
    return Polynomial({}, {symbol: 1.0})


def _factors(symbol: Symbol) -> tuple[Polynomial, Polynomial]:
    """Of a product: the factor in the decisions alone, and the other."""
    for weight, other in (symbol.inputs, symbol.inputs[::-1]):
        if not (weight.symbols or weight.columns()):
            return weight, other
    raise _NotConcave


@dataclass(eq=False)
class _Expansion:
    nonneg: set[int] = field(default_factory=set)
    _known: dict[tuple[Symbol, bool], list[Polynomial]] = field(default_factory=dict)

    def of(self, polynomial: Polynomial, *, largest: bool) -> list[Polynomial]:
        """Polynomials of which this one is the largest, or else the least."""
        sizes = list(polynomial.symbols.values())
        options = [self._of(s, largest == (size > 0)) for s, size in polynomial.symbols.items()]
        return [
            combine([(1, polynomial.plain), *zip(sizes, chosen, strict=True)])
            for chosen in _combinations(options)
        ]

    def _of(self, symbol: Symbol, largest: bool) -> list[Polynomial]:
        if (symbol, largest) not in self._known:
            self._known[symbol, largest] = self._expand(symbol, largest)
        return self._known[symbol, largest]

    def _expand(self, symbol: Symbol, largest: bool) -> list[Polynomial]:
        function, inputs = symbol.function, symbol.inputs
        if isinstance(function, Product):
            weight, other = _factors(symbol)
            if len(signs := {size > 0 for size in weight.terms.values()}) != 1:
                raise _NotConcave
            self.nonneg.update(entry for entry, _, _ in weight.terms)
            options = [[weight], self.of(other, largest=largest == signs.pop())]
        elif isinstance(function, Maximum) and largest:
            return [piece for each in inputs for piece in self.of(each, largest=True)]
        elif (shape := shape_of(function)) and shape.monotonicity:
            options = [self.of(x, largest=largest == (shape.monotonicity > 0)) for x in inputs]
        else:
            return [_term(symbol)]
        return [_term(Symbol(function, chosen)) for chosen in _combinations(options)]


def _combinations(options: list[list[Polynomial]]) -> list[tuple[Polynomial, ...]]:
    if prod(map(len, options)) > MAX_PIECES:
        raise _NotConcave
    return list(itertools.product(*options))


class _Composer:
    """Builds the graph of one piece, and checks the rules of composition on the way."""

    def __init__(self, columns: int, transport: Transport) -> None:
        self._builder, self._outputs = GraphBuilder(1, columns), dict[Symbol, tuple[Linear, int]]()
        self._is_nonneg = dict[Symbol, bool]()
        labels = np.full(columns - transport.size, np.inf)
        lower, upper = transport.hull
        self._lower, self._upper = np.append(lower, -labels), np.append(upper, labels)

    def piece(self, piece: Polynomial) -> Piece:
        """It must be Σ vⱼ·φⱼ(ξ), where each φⱼ is concave and free of the decisions."""
        parts: dict[int, list[tuple[float, Polynomial]]] = defaultdict(list)
        for (entry, *columns), size in piece.terms.items():
            parts[entry].append((size, Polynomial({(0, columns[0], columns[1]): 1.0})))
        for symbol, size in piece.symbols.items():
            if isinstance(symbol.function, Product):
                weight, other = _factors(symbol)
                for (entry, _, _), factor in weight.terms.items():
                    parts[entry].append((size * factor, other))
            else:
                parts[0].append((size, _term(symbol)))
        functions = Linear.stack([self._map(combine(each), CONCAVE) for each in parts.values()])
        graph, entries = self._builder.finish(functions), np.array(list(parts), dtype=np.intp)
        weights = Linear(graph.width, functions.cols, entries[functions.rows], functions.vals)
        return Piece(graph, weights)

    def _map(self, polynomial: Polynomial, curvature: int) -> Linear:
        """The polynomial as a map of the state. A ``curvature`` of 0 asks for an affine one."""
        if polynomial.uses_decisions or not polynomial.plain.is_affine:
            raise _NotConcave
        parts = [linear([(0, j + 1, size) for (_, j, _), size in polynomial.terms.items()], 1)]
        for symbol, size in polynomial.symbols.items():
            if symbol not in self._outputs:
                self._outputs[symbol] = self._apply(symbol)
            output, own = self._outputs[symbol]
            if own * size * curvature <= 0:
                raise _NotConcave
            parts.append(output * size)
        return Linear.total(parts)

    def _apply(self, symbol: Symbol) -> tuple[Linear, int]:
        """Its output, and its curvature."""
        atom, inputs = self._as_norm(symbol) or (symbol.function, symbol.inputs)
        if atom == RECIPROCAL and self._nonneg(inputs[0]):
            atom = Curve("power", -1.0)
        if (shape := shape_of(atom)) is None:
            raise _NotConcave
        rates = [shape.monotonicity or (shape.rises_if_nonneg and self._nonneg(x)) for x in inputs]
        maps = [self._map(x, shape.curvature * r) for x, r in zip(inputs, rates, strict=True)]
        return self._builder.apply(cast(Function, atom), Linear.stack(maps)), shape.curvature

    def _as_norm(self, symbol: Symbol) -> tuple[Atom, tuple[Polynomial, ...]] | None:
        root, inside = symbol.function, symbol.inputs[0]
        if not (isinstance(root, Curve) and root.name == "power" and 0 < root.constant < 1):
            return None
        p, entries = 1 / root.constant, []
        for each, size in inside.symbols.items():
            power, base = each.function, each.inputs[0]
            if not (isinstance(power, Curve) and power.name == "power" and size > 0):
                return None
            if not isclose(power.constant, p, rel_tol=1e-15) or (
                needs_nonneg(power) and not self._nonneg(base)
            ):
                return None
            entries.append(combine([(size ** (1 / p), base)]))
        if not entries or inside.varying.terms or inside.uses_decisions:
            return None
        if (constant := inside.terms.get(CONSTANT, 0.0)) < 0:
            return None
        entries += [Polynomial({CONSTANT: constant ** (1 / p)})] * bool(constant)
        return Norm(p, len(entries)), tuple(entries)

    def _nonneg(self, polynomial: Polynomial) -> bool:
        """Whether it is plainly at least 0 on the support."""
        if polynomial.uses_decisions or not polynomial.plain.is_affine:
            return False
        least = sum(
            size if j == NONE else product(size, (self._lower if size > 0 else self._upper)[j])
            for (_, j, _), size in polynomial.terms.items()
        )
        return bool(least >= 0) and all(
            size > 0 and self._nonneg_symbol(each) for each, size in polynomial.symbols.items()
        )

    def _nonneg_symbol(self, symbol: Symbol) -> bool:
        if symbol not in self._is_nonneg:
            atom, inputs = self._as_norm(symbol) or (symbol.function, symbol.inputs)
            shape = shape_of(atom)
            is_nonneg = shape is not None and shape.curvature == CONVEX and shape.is_nonneg
            if isinstance(atom, Maximum):  # an absolute value, or a maximum with 0
                is_symmetric = combine((1, x) for x in inputs) == Polynomial()
                is_nonneg = is_symmetric or any(map(self._nonneg, inputs))
            self._is_nonneg[symbol] = is_nonneg
        return self._is_nonneg[symbol]
