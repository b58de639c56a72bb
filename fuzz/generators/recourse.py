"""A second stage whose pieces are generated."""

from typing import Any

import cvxpy as cp
import numpy as np

import wdro_cvx as wd

from ..balls import random_ball
from ..case import Case
from ..losses.piecewise import Piecewise, form, random_term
from ..recipes import one_risk
from ..units import Units, pick

WEIGHT = 3
_IDLE = 7  # so many more variables and rows give the second stage too many bases to enumerate


class SecondStage(Piecewise):
    """Each maximum is a variable of the second stage, in its own unit, that is at least its pieces.

    The referee expands the maxima. The idle variables have costs, and nothing pushes them above 0.
    """

    methods = ("auto", "cutting_plane")

    def __init__(self, rng: np.random.Generator, units: Units, size: int) -> None:
        p = pick(rng, [1, 1, 1, 2, np.inf])
        dimension = pick(rng, [1, 2, 3])
        ball = random_ball(
            rng,
            dimension,
            count=pick(rng, [1, 3, 4]),
            orders=[p],
            norms=[p],
            supports=["none", "box"],
            scales=["none", "vector", "pinned"],
        )
        terms = [random_term(rng, dimension, size, pick(rng, [2, 3])) for _ in range(2)]
        super().__init__("recourse", ball, terms)
        self._units, self._rows = units.draw("variables", (2,)), units.draw("rows", (2,))
        self._has_slacks = rng.random() < 0.4

    def stated(self, x: cp.Expression, xi: cp.Expression, y: Any) -> cp.Expression:
        tops, idle = cp.Variable(2), cp.Variable(2 * _IDLE, nonneg=True)
        own, rows = [tops, idle], [idle[:_IDLE] + idle[_IDLE:] >= -1, idle[:_IDLE] <= 1]
        for k, term in enumerate(self.terms):
            room = tops[k] / self._units[k] - cp.hstack([form(piece, x, xi) for piece in term])
            if self._has_slacks:
                own.append(cp.Variable(len(term), nonneg=True))
                rows.append(self._rows[k] * room == own[-1])
            else:
                rows.append(self._rows[k] * room >= 0)
        return wd.recourse(cp.sum(tops / self._units) + cp.sum(idle), rows, variables=own)


def generate(rng: np.random.Generator, units: Units) -> Case:
    return one_risk(rng, units, lambda rng, size: SecondStage(rng, units, size))
