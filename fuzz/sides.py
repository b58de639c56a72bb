"""The sides for which the terms of a model are built."""

from collections.abc import Callable
from typing import Any

import cvxpy as cp
import numpy as np

from .risks import Risk
from .units import Units

#: A tame minimiser is no larger. Past this the minimum may not be attained.
LARGEST_DECISION = 50


class Side:
    """What a term of the problem may use. This is the referee's side."""

    def __init__(self, x: cp.Expression) -> None:
        self.x = x
        self.risks: dict[int, cp.Expression] = {}
        self.constraints: list[cp.Constraint] = []

    def risk(self, risk: Risk) -> cp.Expression:
        if id(risk) not in self.risks:
            self.risks[id(risk)], needed = risk.program(self.x)
            self.constraints += needed
        return self.risks[id(risk)]

    def far(self, bound: float) -> float:
        """A huge bound that never binds. The referee gets a tame one that does not either."""
        return bound if self.x.is_constant() else min(bound, 4 * LARGEST_DECISION)


class Stated(Side):
    """The side of wdro_cvx. x is its variables, converted back to tame units."""

    def __init__(self, x: cp.Expression, units: Units, inside: bool) -> None:
        super().__init__(x)
        self._units, self._inside, self._factor = units, inside, 1.0

    def risk(self, risk: Risk) -> cp.Expression:
        if id(risk) not in self.risks:
            stated = risk.stated(self.x, self._units, self._factor)
            self.risks[id(risk)] = times(1 / self._factor, stated)
        return self.risks[id(risk)]

    def far(self, bound: float) -> float:
        return bound

    def term(self, term: "Term", unit: float) -> cp.Expression:
        """The unit of a term may also be that of the losses in it."""
        self._factor = unit if self._inside else 1.0
        return times(unit, term(self))


class Outline(Side):
    """Finds the shape of a term and the risks in it, without building them."""

    def __init__(self, size: int) -> None:
        super().__init__(cp.Variable(size))
        self.found: dict[int, Risk] = {}

    def risk(self, risk: Risk) -> cp.Expression:
        self.found[id(risk)] = risk
        return cp.Constant(0)


Term = Callable[[Side], cp.Expression]


def times(unit: Any, expression: cp.Expression) -> cp.Expression:
    if np.all(unit == 1):
        return expression
    return cp.multiply(unit, expression) if np.ndim(unit) else unit * expression
