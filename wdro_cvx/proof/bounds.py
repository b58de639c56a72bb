"""Bounds on a worst-case risk at fixed decisions, and the distribution behind them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from wdro_cvx._backend.numerics import Array
from wdro_cvx.losses.evaluators import Evaluator


@dataclass(frozen=True)
class SearchOptions:
    """How hard to look for a worst case."""

    tol: float = 1e-6
    hint: float | None = None  # a guess of λ
    enough: float = -np.inf  # an upper bound this low is all the caller wants
    prove: bool = True  # False while a method only needs cuts
    loosely: bool = False  # a proven bound wider than tol is better than an unproven one
    free: float = 1e-10  # a multiplier this far below the natural one stands for 0
    deadline: float = np.inf  # on time.monotonic()
    memory: dict[Any, Any] = field(default_factory=dict)  # kept between nearby decisions


@dataclass(frozen=True, eq=False)
class PointMasses:
    """Part of a distribution: weighted rows of data that see one loss."""

    evaluator: Evaluator
    data: Callable[[], Array]  # an entropic worst case is too large to hold at once
    mass: Array
    origin: Array  # places among the ball's samples
    flipped: bool = False


@dataclass(frozen=True, eq=False)
class Distribution:
    """A member of the ball. Its risk, less ``penalty``, is a lower bound at any decision."""

    point_masses: list[PointMasses]
    attained: bool = True
    penalty: float = 0.0

    @property
    def mass(self) -> Array:
        return np.concatenate([atoms.mass for atoms in self.point_masses])

    def losses(self, v: Array) -> Array:
        return np.concatenate([c.evaluator.at(v).values(c.data()) for c in self.point_masses])


@dataclass(frozen=True, eq=False)
class RiskBounds:
    """A worst case at fixed decisions."""

    lower: float  # approached by distributions in the ball; -inf if the goal did not need it
    upper: float
    proven: bool
    multiplier: float
    saturated: bool
    magnitude: float  # the size of the terms that were summed, against which to judge a gap
    distribution: Callable[[], Distribution]
    spent: float = 0.0  # the cost of the best moves that fit the budget
    bound_multiplier: float | None = None  # the λ of a loose ``upper``, if not the multiplier
    standard_error: float | None = None
