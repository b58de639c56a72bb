"""The search for the multiplier λ at which the best moves just spend the budget."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from wdro_cvx._backend.numerics import Array
from wdro_cvx.errors import InfiniteRiskError
from wdro_cvx.proof.bounds import RiskBounds, SearchOptions
from wdro_cvx.proof.dual_function import DualFunction, TransportPlan
from wdro_cvx.proof.model import Model
from wdro_cvx.proof.oracle import MakeOracle
from wdro_cvx.proof.worst_case import distribution

_NEAR = 1e-12  # a multiplier this close above the growth_rate stands for the growth_rate
_MAX_STEPS = 100


def by_oracle(make: MakeOracle) -> Callable[[Model, Array, SearchOptions], RiskBounds]:
    """The worst case of a family whose inner problems ``make`` solves."""
    return partial(_worst_case, make=make)


def _worst_case(model: Model, v: Array, goal: SearchOptions, *, make: MakeOracle) -> RiskBounds:
    return search(DualFunction(model, v, make), goal).bounds(goal)


@dataclass(eq=False)
class Bracket:
    """The plans tried that are nearest the budget on either side of it."""

    dual: DualFunction
    best: TransportPlan  # the lowest upper bound
    over: TransportPlan | None = None
    under: TransportPlan | None = None
    at_growth_rate: bool = False  # even the least multiplier leaves budget unspent

    @property
    def budget(self) -> float:
        return self.dual.model.transport.budget

    def add(self, plan: TransportPlan) -> None:
        if plan.cost > self.budget:
            self.over = plan
        else:
            self.under = plan
        if plan.upper < self.best.upper:
            self.best = plan

    @property
    def mixture(self) -> list[tuple[float, TransportPlan]]:
        """Shares of the plans that together stay within the budget."""
        if self.under is None:
            return []
        if self.over is None:
            return [(1.0, self.under)]
        share = (self.budget - self.under.cost) / (self.over.cost - self.under.cost)
        return [(1 - share, self.under), (share, self.over)]

    @property
    def spare(self) -> float:
        """The budget left for moves to infinity, which gain the growth_rate per unit of cost."""
        return self.budget - self.under.cost if self.under and self.at_growth_rate else 0.0

    @property
    def lower(self) -> float:
        mixed = sum(share * plan.value for share, plan in self.mixture) if self.under else -np.inf
        return mixed + self.spare * self.dual.growth_rate

    def is_closed(self, tol: float) -> bool:
        """Whether another multiplier could improve on the moves found by more than noise."""
        if self.under is None:
            return False
        plans = [plan for plan in (self.under, self.over) if plan]
        nearest = min(plans, key=lambda plan: plan.dual(self.budget))
        noise = 2e-15 * nearest.magnitude
        if self.over:  # what the inner solver left open, where it did best
            noise += 0.1 * min(np.nan_to_num(p.upper - p.dual(self.budget)) for p in plans)
        allowed = 1e-3 * tol * nearest.multiplier * self.budget
        if self.over is None:
            return self.at_growth_rate or self.under.cost >= self.budget * (1 - 1e-3 * tol)
        narrow = self.under.multiplier <= self.over.multiplier * (1 + 1e-14)
        return narrow or nearest.dual(self.budget) - self.lower <= allowed + noise

    def bounds(self, goal: SearchOptions) -> RiskBounds:
        best, saturated = self.best, self.at_growth_rate and self.dual.growth_rate == 0
        magnitude = (self.under or best).magnitude + (self.under or best).multiplier * self.budget
        slack = goal.tol * max(abs(self.lower), 1e-3 * magnitude) / 10
        return RiskBounds(
            self.lower,
            self.lower if best.upper - self.lower <= 1e-18 * magnitude else best.upper,
            best.proven,
            0.0 if saturated else self._multiplier(),
            saturated,
            magnitude,
            partial(distribution, self.dual, self.mixture, self.spare, slack),
            (self.under or best).cost,
        )

    def _multiplier(self) -> float:
        """Where the regulariser is lost in rounding, the costs still tell the multiplier."""
        if self.under is None or not self.best.proven:
            return self.best.multiplier
        if self.over is None:
            return self.under.multiplier
        return float(np.clip(self.best.multiplier, self.over.multiplier, self.under.multiplier))


def search(dual: DualFunction, goal: SearchOptions) -> Bracket:
    transport, growth_rate = dual.model.transport, dual.growth_rate
    if transport.p == np.inf:
        plan = dual.plan(0.0)
        return Bracket(dual, plan, under=plan)
    if growth_rate == np.inf:
        raise InfiniteRiskError(
            f"The loss grows faster than the cost of order p={transport.p:g}, so its worst case is "
            "infinite. Use a larger p (p=inf always works) or a bounded support."
        )
    natural = (dual.slope_norm or 1.0) / (transport.p * transport.radius ** (transport.p - 1))
    least = growth_rate * (1 + _NEAR) if growth_rate else goal.free * natural
    multiplier = max(goal.hint or (natural if transport.p == 1 else growth_rate + natural), least)
    bracket = Bracket(dual, plan := dual.plan(multiplier))
    for step in range(_MAX_STEPS):
        bracket.add(plan)
        bracket.at_growth_rate = plan.multiplier <= least and plan.cost <= transport.budget
        # A multiplier that buys nothing may mean saturation, which the caller wants to know.
        matters = plan.multiplier * transport.budget > goal.tol * plan.magnitude
        if bracket.is_closed(goal.tol) or (plan.upper <= goal.enough and matters):
            break
        if bracket.under and time.monotonic() > goal.deadline:
            break
        if bracket.over and bracket.under:
            multiplier = _between(
                bracket.over, bracket.under, bracket.budget, growth_rate, transport.p, step
            )
        else:
            multiplier = max(_beyond(plan, bracket.budget, growth_rate, transport.p, step), least)
        plan = dual.plan(multiplier)
    if (
        bracket.at_growth_rate
        and not growth_rate
        and least * transport.budget > 1e-12 * plan.magnitude
    ):
        # Even this multiplier overcharges for a large unspent budget.
        plan = dual.plan(max(1e-13 * plan.magnitude / transport.budget, 1e-20 * least))
        bracket.best = min(bracket.best, plan, key=lambda each: each.upper)
    return bracket


def _beyond(plan: TransportPlan, budget: float, growth_rate: float, p: float, step: int) -> float:
    """A multiplier that should inner on the other side of the budget; bolder with every miss."""
    rising, widest = plan.cost > budget, 4.0 ** min(step + 1, 8)
    if p == 1 and growth_rate:
        return plan.multiplier * widest if rising else growth_rate
    if p == 1 or plan.cost == 0:
        return growth_rate + (plan.multiplier - growth_rate) * (widest if rising else 1 / widest)
    # Free moves of an affine loss cost a power of the multiplier.
    exponent = np.log(plan.cost / budget) * (p - 1) / p + (1e-11 if rising else -1e-11)
    limit = np.log(widest) if growth_rate == 0 else 30.0
    return growth_rate + (plan.multiplier - growth_rate) * np.exp(
        np.clip(exponent * 2**step, -limit, limit)
    )


def _between(
    over: TransportPlan,
    under: TransportPlan,
    budget: float,
    growth_rate: float,
    p: float,
    step: int,
) -> float:
    """In turn: the secant, for a smooth dual; the tangents' crossing, for a kinked one."""
    low, high = over.multiplier - growth_rate, under.multiplier - growth_rate
    if high > 16 * low and step % 3 == 2:
        return growth_rate + np.sqrt(low * high)
    if p > 1 and under.cost > 0 and np.isfinite(over.cost) and step % 3 != 1:
        share = np.log(over.cost / budget) / np.log(over.cost / under.cost)
        multiplier = growth_rate + low * (high / low) ** share
    else:
        multiplier = (over.value - under.value) / (over.cost - under.cost)
    return (
        multiplier
        if over.multiplier < multiplier < under.multiplier
        else growth_rate + np.sqrt(low * high)
    )
