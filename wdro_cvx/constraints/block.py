"""What the row generation asks of a group of like limits."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.cvxpy_internals import set_value
from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.ball import WassersteinBall
from wdro_cvx.constraints.limits import Limit
from wdro_cvx.methods.epigraph import Epigraph, Settings
from wdro_cvx.modeling.batch import Batch
from wdro_cvx.modeling.entries import entry, has_lipschitz_bound, is_supremum
from wdro_cvx.modeling.robust_risk import RobustRisk
from wdro_cvx.proof.bounds import RiskBounds


@dataclass(frozen=True, eq=False)
class Stack:
    """Limits with one ball and one measure. Their entries are numbered one limit after another."""

    limits: list[Limit]

    @property
    def first(self) -> RobustRisk:
        return self.limits[0].robust_risk

    @property
    def ball(self) -> WassersteinBall:
        return self.first.ball

    @cached_property
    def starts(self) -> Array:
        return np.cumsum([0, *(limit.risk.size for limit in self.limits)])

    @property
    def size(self) -> int:
        return int(self.starts[-1])

    @property
    def name(self) -> str:
        more = f" and {len(self.limits) - 1:,} more" * (len(self.limits) > 1)
        return self.limits[0].risk.name() + more

    @cached_property
    def total_weight(self) -> float:
        """The risk of the constant loss 1."""
        return 1.0 if is_supremum(self.first) else self.first.measure.value(np.ones(1), np.ones(1))

    def batch(self) -> Batch | None:
        """Pieces whose risk is the risk less the bound, for a measure that weights the losses."""
        if (
            not (is_supremum(self.first) or has_lipschitz_bound(self.first))
            or not self.total_weight
        ):
            return None
        if not all(isinstance(limit.robust_risk.loss, cp.Expression) for limit in self.limits):
            return None
        losses = [flat(limit.robust_risk.loss) for limit in self.limits]
        bounds = [flat(limit.bound, limit.risk.shape) for limit in self.limits]
        return Batch.read(cp.hstack(losses) - cp.hstack(bounds) / self.total_weight, self.ball)

    def entry(self, place: int) -> tuple[RobustRisk, cp.Expression]:
        """A scalar risk, and its bound."""
        k = int(np.searchsorted(self.starts, place, "right")) - 1
        limit, own = self.limits[k], int(place - self.starts[k])
        bound = limit.bound if not limit.bound.shape else flat(limit.bound, limit.risk.shape)[own]
        return entry(limit.robust_risk, own), bound

    def split(self, values: Array) -> list[tuple[Limit, Array]]:
        return list(zip(self.limits, np.split(values, self.starts[1:-1]), strict=True))

    def tighten(self, excesses: Array) -> list[cp.Variable]:
        """Give each variable that stands for a risk that risk's value. Returns those variables."""
        pairs = [(limit.bound, own) for limit, own in self.split(excesses) if limit.is_stand_in]
        for variable, own in pairs:
            set_value(variable, variable.value + own.reshape(variable.shape))
        return [variable for variable, _ in pairs]


def flat(expression: cp.Expression, shape: tuple[int, ...] = ()) -> cp.Expression:
    """In row-major order, after broadcasting."""
    if expression.size < np.prod(shape):
        expression = cp.multiply(np.ones(shape), expression)  # cvxpy 1.9 drops an added 0
    return expression if expression.ndim == 1 else cp.vec(expression, order="C")


@dataclass(frozen=True, eq=False)
class MasterRows:
    """A relaxation of a block's limits."""

    constraints: list[cp.Constraint]
    epigraphs: list[Epigraph] = field(default_factory=list)
    can_be_exact: bool = True  # False if even complete rows only relax the limits


@dataclass(frozen=True, eq=False)
class Check:
    """A block at one decision."""

    excesses: Array  # at least each entry's risk less its bound
    is_feasible: bool  # to the tolerance, relative to each entry's own terms
    is_refined: bool  # whether the relaxation has been tightened to cut the decision off
    proven: bool = True


class Block(ABC):
    stack: Stack

    @abstractmethod
    def rows(self) -> MasterRows: ...

    @abstractmethod
    def check(self, found: dict[Epigraph, RiskBounds], settings: Settings) -> Check:
        """At the variables' values; ``found`` has what the method proved of its epigraphs."""

    @abstractmethod
    def complete(self) -> bool:
        """Make the rows exact. False if they were already."""

    def grow(self) -> bool:
        """Add rows to a master that is unbounded. False if there are no more."""
        return self.complete()

    @abstractmethod
    def duals(self) -> Array | None:
        """Each entry's dual value in the last rows."""

    @abstractmethod
    def describe(self) -> list[str]:
        """Lines for ``explain``."""
