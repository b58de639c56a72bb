"""Bounds on a worst-case risk at fixed decisions, and the distribution behind them."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from wdro_cvx._backend.numerics import Array
from wdro_cvx.losses.evaluators import Evaluator
from wdro_cvx.proof.sparse_losses import losses_on

State = TypeVar("State")
Memory = dict[type, Any]  # one instance of each class; read it with ``SearchOptions.recall``


@dataclass(frozen=True)
class SearchOptions:
    """How hard to look for a worst case."""

    tol: float = 1e-6  # the relative gap wanted
    hint: float | None = None  # a guess of λ
    enough: float = -np.inf  # an upper bound this low is all the caller wants
    prove: bool = True  # False while a method only needs cuts
    loosely: bool = False  # a proven bound wider than tol is better than an unproven one
    free: float = 1e-10  # a λ this far below its natural size stands for 0
    deadline: float = np.inf  # on time.monotonic()
    memory: Memory = field(default_factory=dict)
    hint_error: float = np.inf  # relative, if the hint is known to be close

    @property
    def is_late(self) -> bool:
        return time.monotonic() > self.deadline

    def recall(self, kind: type[State]) -> State:
        """The state of this class that searches at nearby decisions share, as a warm start."""
        if kind not in self.memory:
            self.memory[kind] = kind()
        return self.memory[kind]


@dataclass(frozen=True, eq=False)
class PointMasses:
    """Part of a distribution: weighted rows of data that see one loss."""

    evaluator: Evaluator
    data: Callable[[], Array]  # an entropic worst case is too large to hold at once
    mass: Array
    origin: Array  # the sample that each came from
    flipped: bool = False


@dataclass(frozen=True, eq=False)
class Distribution:
    """A member of the ball. Its risk, less ``penalty``, is a lower bound at any decision."""

    point_masses: list[PointMasses]
    attained: bool = True  # False if it stands for a sequence that approaches the supremum
    penalty: float = 0.0

    @property
    def mass(self) -> Array:
        return np.concatenate([part.mass for part in self.point_masses])

    def losses(self, v: Array) -> Array:
        parts = self.point_masses
        return np.concatenate([losses_on(part.evaluator, v, part.data()) for part in parts])


@dataclass(frozen=True, eq=False)
class RiskBounds:
    """A primal and a dual bound on the worst case at fixed decisions."""

    lower: float  # approached by distributions in the ball; -inf if ``enough`` made it needless
    upper: float
    proven: bool  # whether every inner maximum behind ``upper`` is global
    multiplier: float  # λ
    saturated: bool  # whether λ is 0, so that no larger radius changes the value
    magnitude: float  # the size of the terms that were summed, against which to judge a gap
    distribution: Callable[[], Distribution]
    spent: float = 0.0  # the transport cost of the best plan within the budget
    bound_multiplier: float | None = None  # the λ of a loose ``upper``, if not ``multiplier``
    standard_error: float | None = None
    doubt: str | None = None  # the check that a bound failed, which an oracle had called proven
