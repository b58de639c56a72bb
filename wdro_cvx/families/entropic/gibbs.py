"""What the three ways of integrating share, and the search in λ that uses them.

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


@dataclass(frozen=True)
class Smoothing:
    epsilon: float
    sigma: float  # of the prior, in units of shift
    draws: int | None
    seed: int

    @property
    def spring(self) -> float:
        return self.epsilon / (2 * self.sigma**2)

    def variance(self, stiffness: Array | float) -> Array:
        return self.epsilon / (2 * np.asarray(stiffness))

    def gaussian_gain(self, stiffness: Array | float) -> Array:
        """ε·log of the integral over one direction in which the loss is flat."""
        return -self.epsilon / 2 * np.log(stiffness / self.spring)


@dataclass(frozen=True, eq=False)
class Patch:
    """Weighted shifts of some rows. They are built when wanted, so that few are held at once."""

    rows: Array
    shares: Array  # of each row's mass
    shifts: Callable[[], Array]


@dataclass(frozen=True, eq=False, kw_only=True)
class Gibbs(InnerMaxima):
    """``loss`` is net of the penalty, and ``mean_loss`` is not."""

    mean_loss: Array
    patches: Callable[[], list[Patch]]
    variance: Array | None = None  # of a sampled ``bound``
    cost_variance: Array | None = None
    effective: Array | None = None  # the number of draws that count

    @staticmethod
    def of(
        bound: Array,
        mean_loss: Array,
        cost: Array,
        multiplier: float,
        patches: Callable[[], list[Patch]],
    ) -> Gibbs:
        return Gibbs(
            bound, bound + multiplier * cost, cost, _no_shifts, mean_loss=mean_loss, patches=patches
        )


def _no_shifts(rows: Array) -> Array:
    raise TypeError("A Gibbs distribution has many shifts for each row.")


class Integrator(ABC):
    """The inner integrals of one group of rows."""

    attains = True

    def __init__(
        self,
        smoothing: Smoothing,
        goal: SearchOptions,
        model: Model,
        case: Case,
        v: Array,
        data: Array,
        transport: Transport,
    ) -> None:
        self.smoothing, self.goal, self.data, self.transport = smoothing, goal, data, transport
        self.weights = next(group.weights for group in model.groups if group.data is data)
        growth_rate, slope_norm = self.prepare(case, v)
        self.growth_rate = max(growth_rate - smoothing.spring, 0.0)
        self.slope_norm = slope_norm + transport.rank * smoothing.epsilon / transport.radius

    @abstractmethod
    def prepare(self, case: Case, v: Array) -> tuple[float, float]:
        """The growth_rate and the slope_norm of the loss itself."""

    @abstractmethod
    def maximise(self, multiplier: float) -> Gibbs: ...

    def recession_directions(self) -> Array:
        return np.zeros((0, self.transport.rank))  # the cost is unbounded at the growth_rate


def gibbs_outcome(
    model: Model, v: Array, goal: SearchOptions, make: Callable[..., Integrator]
) -> tuple[RiskBounds, TransportPlan]:
    """Also the plan with the lowest dual value."""
    model = replace(model, transport=_without_idle_entries(model.transport))
    bracket = search(DualFunction(model, v, make), replace(goal, enough=-np.inf, deadline=np.inf))
    penalty = 0.0
    for share, plan in bracket.mixture:
        penalty += share * sum(
            p.mass @ (gibbs(p.moves).mean_loss - p.moves.loss) for p in plan.flows
        )

    def distribution() -> Distribution:
        point_masses = []
        for share, flow in ((s, each) for s, plan in bracket.mixture if s for each in plan.flows):
            group, evaluator = flow.option.group, flow.option.case.evaluator
            for patch in gibbs(flow.moves).patches():

                def build(patch: Patch = patch, data: Array = group.data) -> Array:
                    return model.transport.moved(data[patch.rows], patch.shifts())

                mass = share * flow.mass[patch.rows] * patch.shares
                point_masses.append(PointMasses(evaluator, build, mass, group.rows[patch.rows]))
        return Distribution(point_masses, penalty=float(penalty))

    # With no multiplier, the penalty holds the mass back: the value is not the loss's maximum.
    bounds = replace(bracket.bounds(goal), saturated=False, distribution=distribution)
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
    return replace(transport, scale=transport.scale @ axes[sizes > 1e-13 * sizes[0]].T)
