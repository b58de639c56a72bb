"""What a generator returns."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import cvxpy as cp

#: A value near 0 is judged against the size of its terms, which in tame units are below this.
TERM_SIZE = 5


class NoRefereeError(Exception):
    """The referee is not sure, so the case cannot be judged."""


@dataclass(frozen=True)
class Truth:
    """The minimum in tame units: inf if the problem is infeasible, -inf if it is unbounded."""

    value: float
    #: How far the value may be off, relative to max(1, |value|).
    error: float = 1e-9
    #: How fast the value falls as all the constraints are relaxed: the sum of their multipliers.
    sensitivity: float = 0.0


@dataclass(frozen=True)
class Decision:
    """What the referee finds at the decision that wdro_cvx returned, in tame units."""

    objective: float
    violation: float
    #: How far either may be off, relative to max(1, |objective|).
    error: float = 1e-9


@dataclass(frozen=True)
class Case:
    """The functions are called in this order, so an error is laid at the right door."""

    #: A few words that tell this case from the generator's others.
    recipe: str
    referee: Callable[[], Truth]
    #: Builds the ``wd.Problem``. Every call to wdro_cvx belongs in here.
    state: Callable[[], cp.Problem]
    #: Reads the variables' values after the solve. None leaves the decision unchecked.
    inspect: Callable[[], Decision] | None = None
    #: The stated objective over the tame one; negative for ``cp.Maximize``.
    unit: float = 1.0
    #: The keywords of ``solve``.
    options: dict[str, Any] = field(default_factory=dict)
    #: Entered while the problem is stated and solved.
    context: Callable[[], AbstractContextManager] = nullcontext
