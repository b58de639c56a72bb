"""The best way to move all the mass at one multiplier λ, and the dual bound that it gives."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.proof.model import Case, Group, Model
from wdro_cvx.proof.oracle import InnerMaxima, MakeOracle, Oracle


@dataclass(frozen=True, eq=False)
class Option:
    """One option for a group's mass: keep or flip the label, then move."""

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
    """The mass that takes one option, with its loss counted ``factor`` times."""

    option: Option
    factor: float
    moves: InnerMaxima
    mass: Array


@dataclass(frozen=True, eq=False)
class TransportPlan:
    multiplier: float
    flows: list[Flow]
    upper: float
    value: float
    cost: float
    magnitude: float
    proven: bool

    def dual(self, budget: float) -> float:
        """The dual function by the moves found; ``upper`` adds what may have been missed."""
        return self.value + self.multiplier * (budget - self.cost)


class DualFunction:
    def __init__(self, model: Model, v: Array, make: MakeOracle) -> None:
        self.model, self.v = model, v
        self.routes = [
            [
                Option(group, case, t, make(case, v, group.data, t))
                for case, t in model.options(group)
            ]
            for group in model.groups
        ]
        self.factors = [factor for factor, _ in model.measure.branches]
        oracles = [option.oracle for routes in self.routes for option in routes]
        self.growth_rate = self.factors[-1] * max(each.growth_rate for each in oracles)
        self.slope_norm = max(each.slope_norm for each in oracles)

    def plan(self, multiplier: float) -> TransportPlan:
        """The dual function at this multiplier, and the transport that attains it."""
        budget, weights = self.model.transport.budget, self.model.weights
        offers = [[self._offers(each, f, multiplier) for each in self.routes] for f in self.factors]
        bounds = [np.concatenate([offer.bound for offer in branch]) for branch in offers]
        masses = self.model.measure.split(bounds, weights)
        ends = np.cumsum([len(group.data) for group in self.model.groups])[:-1]
        flows = [
            flow
            for branch, mass in zip(offers, masses, strict=True)
            for offer, part in zip(branch, np.split(mass, ends), strict=True)
            for flow in offer.flows(part)
        ]
        upper = np.inf
        if all(np.isfinite(bound.sum()) for bound in bounds):
            upper = multiplier * budget + sum(m @ b for m, b in zip(masses, bounds, strict=True))
        return TransportPlan(
            multiplier,
            flows,
            float(upper),
            float(sum(p.factor * (p.mass @ p.moves.loss) for p in flows)),
            float(sum(p.mass @ p.moves.cost + p.option.flip_cost * p.mass.sum() for p in flows)),
            float(sum(p.factor * (p.mass @ np.abs(p.moves.loss)) for p in flows)),
            all(moves.proven for branch in offers for offer in branch for moves in offer.moves),
        )

    def _offers(self, routes: list[Option], factor: float, multiplier: float) -> _Offers:
        if factor == 0:
            stay = InnerMaxima.staying(
                np.zeros(len(routes[0].group.data)), routes[0].transport.rank
            )
            return _Offers(routes[:1], factor, multiplier, [stay])
        return _Offers(
            routes, factor, multiplier, [r.oracle.maximise(multiplier / factor) for r in routes]
        )


@dataclass(frozen=True, eq=False)
class _Offers:
    """What each option offers one group, in one branch of the risk."""

    routes: list[Option]
    factor: float
    multiplier: float
    moves: list[InnerMaxima]

    @property
    def bound(self) -> Array:
        pairs = zip(self.routes, self.moves, strict=True)
        return np.maximum.reduce(
            [self.factor * m.bound - self.multiplier * r.flip_cost for r, m in pairs]
        )

    def flows(self, mass: Array) -> list[Flow]:
        if len(self.routes) == 1:
            return [Flow(self.routes[0], self.factor, self.moves[0], mass)]
        pairs = list(zip(self.routes, self.moves, strict=True))
        best = np.argmax(
            [self.factor * m.loss - self.multiplier * (m.cost + r.flip_cost) for r, m in pairs], 0
        )
        return [Flow(r, self.factor, m, mass * (best == k)) for k, (r, m) in enumerate(pairs)]
