"""The dual function of a worst-case risk, and the transport plan that attains it at one λ.

For an expectation (Gao and Kleywegt 2023, theorem 1; Blanchet and Murthy 2019),

    sup over the ball of E[f] = min over λ ≥ 0 of D(λ),    D(λ) = λρᵖ + Σᵢ wᵢ φᵢ(λ),

where φᵢ is sample i's inner supremum. Every λ gives an upper bound. The points that attain the φᵢ
form a transport plan, and ρᵖ less its cost is a subgradient of D.

A branch a·f + b of a risk measure has the inner supremum a·φᵢ(λ/a) + b, and the measure then
minimises over its thresholds. A label that may flip makes φᵢ the larger of two suprema.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import numpy as np

from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.proof.model import Case, Group, Model
from wdro_cvx.proof.oracle import InnerMaxima, MakeOracle, Oracle
from wdro_cvx.proof.sparse_losses import losses_on

NOISE = 1e-13  # a few hundred roundings


@dataclass(frozen=True, eq=False)
class Option:
    """What a group's mass may do: keep or flip the label, then move."""

    group: Group
    case: Case
    transport: Transport
    oracle: Oracle

    @property
    def flip_cost(self) -> float:
        """For p = inf it has already been taken out of the radius."""
        return self.case.flip_cost if self.transport.p < np.inf else 0.0


@dataclass(frozen=True, eq=False)
class Flow:
    """The mass that takes one option in one branch, where its loss counts ``factor`` times."""

    option: Option
    factor: float
    moves: InnerMaxima
    mass: Array


@dataclass(frozen=True, eq=False)
class TransportPlan:
    """Where all the mass goes at one λ. It may cost more than the budget ρᵖ."""

    multiplier: float
    flows: list[Flow]  # in the same order at every λ
    upper: float  # at least D(λ), if proven
    value: float  # the risk after the moves
    cost: float
    magnitude: float  # ``value`` with every loss taken as positive
    proven: bool

    def dual(self, budget: float) -> float:
        """The Lagrangian of this plan, which is at most D(λ) and tangent to it if it is best."""
        return self.value + self.multiplier * (budget - self.cost)


class DualFunction:
    """D(λ) at fixed decisions v."""

    def __init__(self, model: Model, v: Array, make: MakeOracle) -> None:
        self.model, self.v = model, v
        self.options = [
            [
                Option(group, case, transport, make(case, v, group.data, transport))
                for case, transport in model.options(group)
            ]
            for group in model.groups
        ]
        self.factors = [branch.factor for branch in model.measure.branches]
        oracles = [option.oracle for options in self.options for option in options]
        self.growth_rate = self.factors[-1] * max(each.growth_rate for each in oracles)
        self.slope_norm = max(each.slope_norm for each in oracles)
        ends = accumulate((len(group.data) for group in model.groups), initial=0)
        self._rows = [slice(*pair) for pair in pairwise(ends)]

    def plan(self, multiplier: float) -> TransportPlan:
        """D(λ), and the transport that attains it."""
        return self._plan(multiplier, lambda each, a: each.oracle.maximise(multiplier / a))

    def noise(self, plan: TransportPlan) -> float:
        """The rounding in a plan's losses: a move may cancel a term of slope × its length."""
        transport = self.model.transport
        length = plan.cost ** (1 / transport.p) if transport.p < np.inf else transport.radius
        return NOISE * self.factors[-1] * self.slope_norm * length

    def identity_plan(self, multiplier: float) -> TransportPlan:
        """The plan that moves nothing. It is within any budget, and bounds nothing above."""

        def stay(option: Option, factor: float) -> InnerMaxima:
            loss = losses_on(option.group.cases[0].evaluator, self.v, option.group.data)
            return InnerMaxima.staying(loss, option.transport.rank)  # so no flip pays either

        return replace(self._plan(multiplier, stay), upper=np.inf)

    def _plan(
        self, multiplier: float, maximise: Callable[[Option, float], InnerMaxima]
    ) -> TransportPlan:
        branches = [
            [_BranchMaxima.of(options, factor, multiplier, maximise) for options in self.options]
            for factor in self.factors
        ]
        values = [np.concatenate([group.bound for group in branch]) for branch in branches]
        is_bounded = all(np.isfinite(each.sum()) for each in values)
        if not is_bounded:  # the moves found still make a plan
            values = [np.concatenate([group.found for group in branch]) for branch in branches]
        with np.errstate(invalid="ignore", over="ignore"):
            masses, bound = self.model.measure.split(values, self.model.weights)
        flows = [
            flow
            for branch, mass in zip(branches, masses, strict=True)
            for group, rows in zip(branch, self._rows, strict=True)
            for flow in group.flows(mass[rows])
        ]
        return TransportPlan(
            multiplier,
            flows,
            upper=float(multiplier * self.model.transport.budget + bound) if is_bounded else np.inf,
            value=float(sum(f.factor * (f.mass @ f.moves.loss) for f in flows)),
            cost=float(
                sum(f.mass @ f.moves.cost + f.option.flip_cost * f.mass.sum() for f in flows)
            ),
            magnitude=float(sum(f.factor * (f.mass @ np.abs(f.moves.loss)) for f in flows)),
            proven=all(flow.moves.proven for flow in flows),
        )


@dataclass(frozen=True, eq=False)
class _BranchMaxima:
    """The inner maxima of one group in one branch of the risk measure, under each option."""

    factor: float
    multiplier: float
    by_option: list[tuple[Option, InnerMaxima]]

    @staticmethod
    def of(
        options: list[Option],
        factor: float,
        multiplier: float,
        maximise: Callable[[Option, float], InnerMaxima],
    ) -> _BranchMaxima:
        if factor:
            pairs = [(option, maximise(option, factor)) for option in options]
        else:  # this branch ignores the loss
            zeros = np.zeros(len(options[0].group.data))
            pairs = [(options[0], InnerMaxima.staying(zeros, options[0].transport.rank))]
        return _BranchMaxima(factor, multiplier, pairs)

    @property
    def bound(self) -> Array:
        return np.maximum.reduce(
            [self.factor * m.bound - self.multiplier * o.flip_cost for o, m in self.by_option]
        )

    @property
    def found(self) -> Array:
        return np.maximum.reduce(self._net_losses())

    def _net_losses(self) -> list[Array]:
        pairs = self.by_option
        return [self.factor * m.loss - self.multiplier * (m.cost + o.flip_cost) for o, m in pairs]

    def flows(self, mass: Array) -> list[Flow]:
        """Each row's mass takes the option with the best move."""
        best = np.argmax(self._net_losses(), axis=0) if len(self.by_option) > 1 else None
        return [
            Flow(option, self.factor, moves, mass if best is None else mass * (best == k))
            for k, (option, moves) in enumerate(self.by_option)
        ]
