"""Search in λ with the local maxima known; look for better ones; repeat; prove."""

from __future__ import annotations

import time
from dataclasses import replace

import numpy as np

from wdro_cvx._backend.numerics import Array, allowed_gap
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.families.general.oracle import Effort, GeneralOracle, Session
from wdro_cvx.proof.bounds import RiskBounds, SearchOptions
from wdro_cvx.proof.dual_function import DualFunction, TransportPlan
from wdro_cvx.proof.model import Case, Model
from wdro_cvx.proof.search import search

_MAX_SEARCHES = 30


class _DualFunction(DualFunction):
    def __init__(self, model: Model, v: Array, goal: SearchOptions) -> None:
        self.session = Session(goal)
        self._oracles: list[GeneralOracle] = []
        super().__init__(model, v, self._make)

    def _make(self, case: Case, v: Array, data: Array, transport: Transport) -> GeneralOracle:
        self._oracles.append(GeneralOracle(self.session, case, v, data, transport))
        return self._oracles[-1]

    @property
    def safe_multiplier(self) -> float:
        return self.factors[-1] * max(each.safe_multiplier for each in self._oracles)

    def plan(self, multiplier: float, effort: Effort = Effort.FOLLOW) -> TransportPlan:
        self.session.multiplier, self.session.effort = multiplier, effort
        return super().plan(multiplier)


def general_worst_case(model: Model, v: Array, goal: SearchOptions) -> RiskBounds:
    dual, hint = _DualFunction(model, v, goal), goal.hint
    for _ in range(_MAX_SEARCHES):
        bracket = search(dual, replace(goal, hint=hint, enough=-np.inf))
        bounds, hint = bracket.bounds(goal), bracket.best.multiplier
        if bounds.proven or time.monotonic() > goal.deadline:
            return bounds
        allowed = allowed_gap(bounds.upper, bounds.magnitude, goal.tol)
        proof, has_found = _check(dual, bracket.best, bounds, allowed, goal.prove)
        if proof.upper <= bounds.lower + allowed:
            return replace(bounds, upper=max(proof.upper, bounds.lower), proven=True)
        if not has_found:
            break
    if (
        goal.prove
        and goal.loosely
        and (proof := _at_larger_multipliers(dual, proof)).upper < np.inf
    ):
        upper = max(proof.upper, bounds.lower)
        return replace(bounds, upper=upper, proven=True, bound_multiplier=proof.multiplier)
    return bounds


def _check(
    dual: _DualFunction, local: TransportPlan, bounds: RiskBounds, allowed: float, prove: bool
) -> tuple[TransportPlan, bool]:
    """The best bound at the multiplier found, and whether better moves turned up on the way."""
    transport, multiplier = dual.model.transport, local.multiplier
    dual.session.slack = allowed / (2 + 2 * dual.factors[0] * (not dual.model.measure.is_linear))
    if transport.p == 1:
        dual.session.nudge = min(
            dual.session.goal.tol / 10, allowed / (4 * multiplier * transport.budget)
        )
        multiplier *= 1 + dual.session.nudge
        if 0 < (dual.safe_multiplier - multiplier) * transport.budget < allowed / 2:
            multiplier = dual.safe_multiplier
    for effort in (Effort.EXPLORE, Effort.PROVE)[: 1 + prove]:
        proof = dual.plan(multiplier, effort)
        gain = (
            proof.dual(transport.budget)
            - bounds.upper
            - (multiplier - local.multiplier) * transport.budget
        )
        if gain > allowed / 50 or proof.upper <= bounds.lower + allowed:
            break
    return proof, gain > allowed / 50


def _at_larger_multipliers(dual: _DualFunction, best: TransportPlan) -> TransportPlan:
    """A larger λ makes the inner problems concave, and proves a looser bound."""
    start = max(dual.safe_multiplier, best.multiplier) * (1 + 2 * dual.session.nudge)
    if not 0 < start < np.inf:
        return best
    last = np.inf
    for factor in (1, 1.02, 1.1, *1.3 ** np.arange(1, 30)):
        plan = dual.plan(start * factor, Effort.BOUND)
        if plan.upper > last:
            break
        best, last = min(best, plan, key=lambda each: each.upper), plan.upper
    return best
