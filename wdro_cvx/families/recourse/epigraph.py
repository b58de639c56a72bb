"""Nested maxima and second stages, written as the rows of one linear program."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import scipy.sparse as sp

from wdro_cvx._backend.expressions import walk
from wdro_cvx._backend.numerics import Array
from wdro_cvx._backend.simplex import LinearPrograms
from wdro_cvx.families.recourse.second_stage import SecondStage
from wdro_cvx.losses.functions import Maximum
from wdro_cvx.losses.polynomials import CONSTANT, Polynomial, Symbol, combine

Weights = dict[int, Polynomial]  # of some entries of y


class NotLinear(Exception):
    """The polynomial is not the value of a linear program."""


@dataclass(eq=False)
class Rows:
    """Wy ≥ r, where each entry of r is a polynomial with no symbols.

    A maximum gets an entry of y that is at least each of its inputs. A second stage brings its own
    entries and rows. Either has its true value at the optimum, since its weight is positive.
    """

    sides: list[Polynomial] = field(default_factory=list)
    equal: list[bool] = field(default_factory=list)
    nonneg: list[bool] = field(default_factory=list)
    #: For each row, the maximum that it bounds; -1 if it is another kind of row.
    owners: list[int] = field(default_factory=list)
    _entries: list[tuple[int, int, float]] = field(default_factory=list)
    _values: dict[Symbol, Weights] = field(default_factory=dict)

    def programs(self, costs: Array) -> LinearPrograms:
        rows, columns, sizes = np.reshape(self._entries, (-1, 3)).T
        places = rows.astype(np.intp), columns.astype(np.intp)
        matrix = sp.csr_array((sizes, places), shape=(len(self.sides), len(self.nonneg)))
        equal, nonneg = (np.array(each, dtype=bool) for each in (self.equal, self.nonneg))
        return LinearPrograms(matrix, equal, nonneg, costs)

    def pad(self) -> None:
        """If there is no row, add one on a new entry that costs nothing: solvers need one."""
        if not self.sides:
            self.nonneg.append(True)
            Rows.at_least(self, {len(self.nonneg) - 1: 1.0}, Polynomial())

    def weights(self, polynomial: Polynomial) -> Weights:
        """Its symbols, as a weighted sum of entries of y."""
        if min(polynomial.symbols.values(), default=1) < 0:
            raise NotLinear
        for symbol in walk(*polynomial.symbols, children=self._new_inside):
            if symbol not in self._values:
                self._values[symbol] = self._add(symbol)
        return {
            column: combine([(size, weight)])
            for symbol, size in polynomial.symbols.items()
            for column, weight in self._values[symbol].items()
        }

    def at_least(
        self, own: dict[int, float], side: Polynomial, *, equal: bool = False, owner: int = -1
    ) -> None:
        """Add the row own·y ≥ side."""
        if (equal and side.symbols) or not side.plain.is_affine:
            raise NotLinear
        inner = {column: -constant_of(weight) for column, weight in self.weights(side).items()}
        self._entries += [(len(self.sides), *item) for item in (*own.items(), *inner.items())]
        self.sides.append(side.plain)
        self.equal.append(equal)
        self.owners.append(owner)

    def _new_inside(self, symbol: Symbol) -> list[Symbol]:
        inputs = () if symbol in self._values else symbol.inputs
        return [inner for each in inputs for inner in each.symbols]

    def _add(self, symbol: Symbol) -> Weights:
        function, inputs, start = symbol.function, symbol.inputs, len(self.nonneg)
        if isinstance(function, Maximum):
            self.nonneg.append(False)
            for each in inputs:
                self.at_least({start: 1.0}, each, owner=start)
            return {start: Polynomial({CONSTANT: 1.0})}
        if not isinstance(function, SecondStage):
            raise NotLinear
        matrix, height = function.programs.matrix, len(function.programs.equal)
        self.nonneg += function.programs.nonneg.tolist()
        for k, equal in enumerate(function.programs.equal.tolist()):
            span = slice(*matrix.indptr[k : k + 2])
            own = dict(zip((start + matrix.indices[span]).tolist(), matrix.data[span], strict=True))
            self.at_least(own, combine([(1, inputs[k]), (1, inputs[height + k])]), equal=equal)
        costs = inputs[2 * height :]
        if any(not each.is_affine or each.uses_decisions for each in costs):
            raise NotLinear
        return dict(enumerate(costs, start))


def constant_of(polynomial: Polynomial) -> float:
    if polynomial.symbols or polynomial.terms.keys() - {CONSTANT}:
        raise NotLinear
    return polynomial.terms.get(CONSTANT, 0.0)
