"""Search in λ with the local maxima known; look for better ones; repeat; prove."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from wdro_cvx._backend.numerics import Array, allowed_gap
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.families.general.oracle import Effort, GeneralOracle, SearchState
from wdro_cvx.proof.bounds import RiskBounds, SearchOptions
from wdro_cvx.proof.dual_function import DualFunction, TransportPlan
from wdro_cvx.proof.model import Case, Model
from wdro_cvx.proof.search import search
from wdro_cvx.proof.trial_points import checked

_MAX_SEARCHES = 30  # each follows the discovery of a better local maximum
_PROGRESS = 0.02  # of the allowed gap: a discovery that adds less does not move λ
# Factors on the least λ that has a finite bound. That bound is convex, so the first rise ends it.
_FACTORS, _LATE_FACTORS = (1, 1.02, 1.1, *1.3 ** np.arange(1, 30)), (1.02, 2)


class _DualFunction(DualFunction):
    def __init__(self, model: Model, v: Array, options: SearchOptions) -> None:
        self.state = SearchState(options)
        self._oracles: list[GeneralOracle] = []
        super().__init__(model, v, self._make)

    def _make(self, case: Case, v: Array, data: Array, transport: Transport) -> GeneralOracle:
        self._oracles.append(GeneralOracle(self.state, case, v, data, transport))
        return self._oracles[-1]

    @property
    def safe_multiplier(self) -> float:
        return self.factors[-1] * max(each.safe_multiplier for each in self._oracles)

    def plan(self, multiplier: float, effort: Effort = Effort.FOLLOW) -> TransportPlan:
        self.state.multiplier, self.state.effort = multiplier, effort
        return super().plan(multiplier)


def general_worst_case(model: Model, v: Array, options: SearchOptions) -> RiskBounds:
    dual, hint = _DualFunction(model, v, options), options.hint
    for _ in range(_MAX_SEARCHES):
        bracket = search(dual, replace(options, hint=hint, enough=-np.inf))
        bounds, hint = bracket.bounds(options), bracket.best.multiplier
        if bounds.proven:  # nothing can move
            return bounds
        allowed = allowed_gap(bounds.upper, bounds.magnitude, options.tol)
        proof, has_improved = _check(dual, bracket.best, bounds, allowed)
        if is_closed := proof.upper <= bounds.lower + allowed:
            break
        if options.is_late or not has_improved:
            break
    if not is_closed:
        # A local search that was cut short says little of the risk, so any bound is better.
        if not (options.is_late or (options.prove and options.loosely)):
            return bounds
        if (proof := _at_larger_multipliers(dual, proof)).upper == np.inf:
            return bounds
        bounds = replace(bounds, bound_multiplier=proof.multiplier)
    bounds = replace(bounds, upper=max(proof.upper, bounds.lower), proven=True)
    return checked(bounds, dual, proof) if options.prove else bounds


def _check(
    dual: _DualFunction, local: TransportPlan, bounds: RiskBounds, allowed: float
) -> tuple[TransportPlan, bool]:
    """The best bound at the multiplier found, and whether better moves turned up on the way."""
    state, multiplier, budget = dual.state, local.multiplier, dual.model.transport.budget
    # The rows' slack takes half the allowed gap, and the margin on λ a quarter.
    state.slack = allowed / (2 + 2 * dual.factors[0] * (not dual.model.measure.is_linear))
    if dual.model.transport.p == 1:
        state.margin = min(state.options.tol / 10, allowed / (4 * multiplier * budget))
        multiplier *= 1 + state.margin
        if 0 < (dual.safe_multiplier - multiplier) * budget < allowed / 2:
            multiplier = dual.safe_multiplier
    for effort in (Effort.EXPLORE, Effort.PROVE)[: 1 + state.options.prove]:
        proof = dual.plan(multiplier, effort)
        gain = proof.dual(budget) - bounds.upper - (multiplier - local.multiplier) * budget
        has_improved = gain > _PROGRESS * allowed
        if has_improved or proof.upper <= bounds.lower + allowed or state.options.is_late:
            break
    return proof, has_improved


def _at_larger_multipliers(dual: _DualFunction, best: TransportPlan) -> TransportPlan:
    """A larger λ makes the inner problems concave, and proves a looser bound."""
    start = max(dual.safe_multiplier, best.multiplier) * (1 + 2 * dual.state.margin)
    if not 0 < start < np.inf:
        return best
    last, was_late = np.inf, dual.state.options.is_late
    for factor in _LATE_FACTORS if was_late else _FACTORS:
        plan = dual.plan(start * factor, Effort.BOUND)
        best = min(best, plan, key=lambda each: each.upper)
        if plan.upper > last or (dual.state.options.is_late and not was_late and factor > 1):
            break
        last = plan.upper
    return best
