"""What a method asks of a conic solve, and what it gets back."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from typing import Any

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.numerics import Array
from wdro_cvx.errors import SolverFailedError

GRACE = 2.0  # seconds for finding any feasible decision, once the time is up


@dataclass(frozen=True)
class Precision:
    """What the caller needs of an answer."""

    gap: float  # relative; inf if any feasible point will do
    magnitude: float = 0.0  # of the terms behind the objective, where c does not show them
    needs_bound: bool = True
    is_whole: bool = True  # False for one of many master programs

    def deadline(self, deadline: float) -> float:
        return max(deadline, time.monotonic() + GRACE) if self.gap == np.inf else deadline


@dataclass(frozen=True, eq=False)
class Solved:
    """``optimal`` means a checked point, with any gap. The other verdicts end in ``_inaccurate``
    unless they are proven."""

    status: str
    lower: float = -np.inf  # on the minimum; proven, unless it is an unproven verdict's
    x: Array = field(default_factory=lambda: np.empty(0))  # also if unbounded
    y: Array = field(default_factory=lambda: np.empty(0))  # or the certificate of infeasibility
    ray: Array | None = None
    value: float = np.inf
    magnitude: float = 0.0  # of the objective's terms
    unit: float = 0.0  # of the objective, for a minimum that is 0
    units: Array = field(default_factory=lambda: np.empty(0))  # of x
    stats: Any = None
    doubt: str | None = None  # why something that the solver claimed could not be proven
    is_interrupted: bool = False

    @property
    def has_point(self) -> bool:
        return self.status == cp.OPTIMAL

    @property
    def proven(self) -> bool:
        return self.doubt is None


def failure(name: str) -> SolverFailedError:
    return SolverFailedError(
        f"The solver {name} failed on the conic program. Try another solver, other solver "
        "options, or another method."
    )
