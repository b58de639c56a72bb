"""What the three ways of integrating share, and the search in λ that uses them.

The entropic dual (Wang, Gao and Xie 2021; Azizian, Iutzeler and Malick 2023) replaces each inner
supremum by ε·log E exp((loss − λ‖u‖²)/ε), the mean being over the prior u ~ N(0, σ²I).

At a multiplier λ, a row's shift has a density ∝ prior(u)·exp((loss − λ‖u‖²)/ε). That is
exp((loss − stiffness·‖u‖²)/ε), where the stiffness is λ + ε/2σ².
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.proof.bounds import Distribution, PointMasses, RiskBounds, SearchOptions
from wdro_cvx.proof.dual_function import DualFunction, TransportPlan
from wdro_cvx.proof.model import Case, Model
from wdro_cvx.proof.oracle import InnerMaxima
from wdro_cvx.proof.search import search

MAX_LISTED = 10_000_000  # entries in the points of a certificate
_RANK = 1e-13  # of the largest singular value: a smaller one is rounding
_LATE_JUMP = 4.0  # on λ, past the deadline, until a plan is within the budget


@dataclass(frozen=True)
class Smoothing:
    epsilon: float
    sigma: float  # of the prior, in units of shift
    draws: int | None
    seed: int

    @property
    def prior_stiffness(self) -> float:
        return self.epsilon / (2 * self.sigma**2)

    def variance(self, stiffness: Array | float) -> Array:
        return self.epsilon / (2 * np.asarray(stiffness))

    def gaussian_gain(self, stiffness: Array | float) -> Array:
        """ε·log of the integral over one direction in which the loss is flat."""
        return -self.epsilon / 2 * np.log(stiffness / self.prior_stiffness)


@dataclass(frozen=True, eq=False)
class WeightedShifts:
    """Weighted shifts of some rows. They are built when wanted, so that few are held at once."""

    rows: Array
    shares: Array  # of each row's mass
    shifts: Callable[[], Array]


@dataclass(frozen=True, eq=False, kw_only=True)
class Gibbs(InnerMaxima):
    """``loss`` is net of the penalty, and ``mean_loss`` is not."""

    mean_loss: Array
    parts: Callable[[], list[WeightedShifts]]
    variance: Array | None = None  # of a sampled ``bound``
    cost_variance: Array | None = None
    effective: Array | None = None  # the number of draws that count

    @staticmethod
    def of(
        bound: Array,
        mean_loss: Array,
        cost: Array,
        multiplier: float,
        parts: Callable[[], list[WeightedShifts]],
    ) -> Gibbs:
        return Gibbs(
            bound, bound + multiplier * cost, cost, _no_shifts, mean_loss=mean_loss, parts=parts
        )


def _no_shifts(rows: Array) -> Array:
    raise TypeError("A Gibbs distribution has many shifts for each row.")


class Integrator(ABC):
    """The inner integrals of one group of rows."""

    attains = True

    def __init__(
        self,
        smoothing: Smoothing,
        options: SearchOptions,
        model: Model,
        case: Case,
        v: Array,
        data: Array,
        transport: Transport,
    ) -> None:
        self.smoothing, self.options, self.data, self.transport = (
            smoothing,
            options,
            data,
            transport,
        )
        self.weights = next(group.weights for group in model.groups if group.data is data)
        growth_rate, slope_norm = self.prepare(case, v)
        self.growth_rate = max(growth_rate - smoothing.prior_stiffness, 0.0)
        self.slope_norm = slope_norm + transport.rank * smoothing.epsilon / transport.radius

    @abstractmethod
    def prepare(self, case: Case, v: Array) -> tuple[float, float]:
        """The growth rate and the typical slope of the loss itself."""

    @abstractmethod
    def maximise(self, multiplier: float) -> Gibbs: ...

    def recession_directions(self) -> Array:
        return np.zeros((0, self.transport.rank))  # the cost is unbounded at the growth rate


def entropic_bounds(
    model: Model, v: Array, options: SearchOptions, make: Callable[..., Integrator]
) -> tuple[RiskBounds, TransportPlan]:
    """Also the plan with the lowest dual value."""
    model = replace(model, transport=_without_idle_entries(model.transport))
    bracket = search(DualFunction(model, v, make), replace(options, enough=-np.inf))
    # At its deadline the search may fall back on the samples, whose penalty is infinite.
    while bracket.under and not isinstance(bracket.under.flows[0].moves, Gibbs):
        assert bracket.over is not None
        bracket.add(bracket.dual.plan(_LATE_JUMP * bracket.over.multiplier))
    penalty = 0.0
    for share, plan in bracket.mixture:
        penalty += share * sum(
            p.mass @ (gibbs(p.moves).mean_loss - p.moves.loss) for p in plan.flows
        )

    def distribution() -> Distribution:
        point_masses = []
        for share, flow in ((s, each) for s, plan in bracket.mixture if s for each in plan.flows):
            group, evaluator = flow.option.group, flow.option.case.evaluator
            for part in gibbs(flow.moves).parts():

                def build(part: WeightedShifts = part, data: Array = group.data) -> Array:
                    return model.transport.moved(data[part.rows], part.shifts())

                mass = share * flow.mass[part.rows] * part.shares
                point_masses.append(PointMasses(evaluator, build, mass, group.rows[part.rows]))
        return Distribution(point_masses, penalty=float(penalty))

    # With no multiplier, the penalty holds the mass back: the value is not the loss's maximum.
    bounds = replace(bracket.bounds(options), saturated=False, distribution=distribution)
    return bounds, bracket.best


def gibbs(moves: InnerMaxima) -> Gibbs:
    assert isinstance(moves, Gibbs)
    return moves


def _without_idle_entries(transport: Transport) -> Transport:
    """The prior lives on the shifts that move ξ, so those that do not must not count."""
    if transport.scale.ndim == 1:
        return (
            transport
            if transport.box
            else replace(transport, scale=transport.matrix[:, transport.movable])
        )
    units = np.abs(transport.scale).max(axis=1, keepdims=True)
    _, sizes, axes = np.linalg.svd(
        transport.scale / np.where(units > 0, units, 1), full_matrices=False
    )
    return replace(transport, scale=transport.scale @ axes[sizes > _RANK * sizes[0]].T)
