"""The worst case of a two-stage loss: search in λ with the pieces known, look for more, prove."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array, allowed_gap, ratio
from wdro_cvx._backend.program import Program
from wdro_cvx._backend.scaling import equilibrate
from wdro_cvx._backend.simplex import FEASIBILITY
from wdro_cvx._backend.solvers import Request, run
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.families import piecewise
from wdro_cvx.families.recourse.affine_rule import AffineRules, has_affine_rules
from wdro_cvx.families.recourse.oracle import Effort, RecourseOracle
from wdro_cvx.families.recourse.pool import Pool
from wdro_cvx.families.recourse.program import written_out
from wdro_cvx.families.recourse.rule_bound import AffineRule
from wdro_cvx.proof.bounds import RiskBounds, SearchOptions
from wdro_cvx.proof.bracket import Bracket
from wdro_cvx.proof.dual_function import DualFunction, TransportPlan
from wdro_cvx.proof.model import Case, Model
from wdro_cvx.proof.search import search
from wdro_cvx.proof.trial_points import checked

_MAX_SEARCHES = 200  # each but the last finds a piece; a few are usual
_LONG_SEARCHES = 3  # of those that may use all their boxes and still prove nothing
#: Boxes for each sample. A short look finds most missed pieces, before a long one is spent in vain.
_LOOK, _INEXACT, _SEPARABLE = 8, 30, 1000
_RULE_ACCURACY = 1e-11  # a rule is of no use unless it passes the check of its constraints
_SLACK_SHARE = 0.2  # of the gap allowed, for each of the oracles' bounds and the pieces ignored
_PIECES_PER_BOX = 8  # a sample's branch and bound costs as much as trying this many on every sample


@dataclass(eq=False)
class Generated:
    """What the searches at successive decisions share."""

    pools: dict[Case, Pool] = field(default_factory=dict)
    effort: Effort = field(default_factory=Effort)
    #: λ and rules that a method has found along with its decision.
    rules: tuple[float, list[AffineRule]] | None = None
    _oracles: dict[tuple[Case, int, float], RecourseOracle] = field(default_factory=dict)
    _decision: tuple[bytes, float] | None = None

    def oracle(self, case: Case, v: Array, data: Array, transport: Transport) -> RecourseOracle:
        if (decision := (v.tobytes(), self.effort.options.deadline)) != self._decision:
            self._decision, self._oracles = decision, {}
            for pool in self.pools.values():
                pool.trim()
        key = case, id(data), transport.radius  # the oracle keeps the data, and so its id
        if key not in self._oracles:
            pool = self.pools.setdefault(case, Pool())
            self._oracles[key] = RecourseOracle(case, v, data, transport, pool, self.effort)
        return self._oracles[key]


def prefers_all_pieces(model: Model) -> bool:
    """Whether there are so many samples to move that listing the pieces is quicker."""
    count = max(case.structure.count for group in model.groups for case in group.cases)
    return model.transport.region is not None and count <= _PIECES_PER_BOX * model.count


def two_stage_worst_case(model: Model, v: Array, options: SearchOptions) -> RiskBounds:
    if prefers_all_pieces(model) and (expanded := written_out(model)):
        return piecewise.FAMILY.worst_case(expanded, v, options)
    effort = options.recall(Generated).effort
    bracket = ascend(model, v, options)
    if not options.prove:
        return bracket.bounds(options)
    for boxes in _LOOK, _boxes(model.transport):
        for _ in range(_LONG_SEARCHES if _LOOK < boxes < np.inf else _MAX_SEARCHES):
            proof = _bound(bracket, bracket.best.multiplier, boxes, effort)
            gain = proof.dual(bracket.budget) - bracket.best.dual(bracket.budget)
            if gain <= effort.slack or options.is_late:
                break
            bracket = ascend(model, v, replace(options, hint=proof.multiplier))
        if is_closed := proof.upper <= max(
            bracket.lower + 4 * _total(model, effort), options.enough
        ):
            break
    else:
        proof = min(proof, *_looser_bounds(bracket, options), key=lambda plan: plan.upper)
    bounds = replace(
        bracket.bounds(options),
        upper=max(proof.upper, bracket.lower),
        proven=proof.proven,
        doubt=None if proof.proven else "an outcome of the second stage is above its bound",
        bound_multiplier=None if is_closed else proof.multiplier,
    )
    return checked(bounds, bracket.dual, proof)


def ascend(model: Model, v: Array, options: SearchOptions) -> Bracket:
    """Plans that no piece at any of their outcomes improves on."""
    state = options.recall(Generated)
    effort, hint = state.effort, options.hint
    effort.options, effort.boxes = options, None
    for _ in range(_MAX_SEARCHES):
        dual = DualFunction(model, v, state.oracle)
        bracket = search(dual, replace(options, hint=hint, enough=-np.inf))
        hint, plan = bracket.best.multiplier, bracket.under or bracket.best
        allowed = allowed_gap(bracket.lower, plan.magnitude, options.tol)
        effort.slack = _SLACK_SHARE * allowed / _weight(model)
        found = [
            flow.option.oracle.ascend(flow.moves, np.flatnonzero(flow.mass))  # type: ignore[attr-defined]
            for _, plan in bracket.mixture
            for flow in plan.flows
            if flow.factor and not options.is_late
        ]
        if not any(found):
            break
    return bracket


def _weight(model: Model) -> float:
    """How far the risk rises if every loss rises by 1."""
    return model.measure.value(np.ones(1), np.ones(1)) or 1.0


def _total(model: Model, effort: Effort) -> float:
    return effort.slack * _weight(model)


def _boxes(transport: Transport) -> float:
    """For p = 1 and ℓ1 the tree is finite. Unless the problem separates, it only gives a bound."""
    is_exact = transport.p == transport.norm or (transport.norm == 1 and transport.region is None)
    if transport.coupled or not is_exact:
        return _INEXACT
    return np.inf if transport.p == 1 else _SEPARABLE


def _bound(bracket: Bracket, multiplier: float, boxes: float, effort: Effort) -> TransportPlan:
    effort.boxes = boxes
    plan = bracket.dual.plan(multiplier)
    effort.boxes = None
    return plan


def quick_bound(bracket: Bracket, options: SearchOptions) -> float:
    """An upper bound on the risk that takes no search."""
    effort, multipliers = options.recall(Generated).effort, _safe_multipliers(bracket, options)
    return min(_bound(bracket, multiplier, 0, effort).upper for multiplier in multipliers)


def _oracles(dual: DualFunction, options: SearchOptions) -> list[RecourseOracle]:
    make = options.recall(Generated).oracle
    every = (option for each in dual.options for option in each)
    return [make(each.case, dual.v, each.group.data, each.transport) for each in every]


def _safe_multipliers(bracket: Bracket, options: SearchOptions) -> list[float]:
    """The best λ found, and for p = 1 the one at which nothing moves."""
    dual, best = bracket.dual, bracket.best.multiplier
    if dual.model.transport.p > 1:
        return [best]
    oracles = (each for each in _oracles(dual, options) if each.can_move)
    steepest = dual.factors[-1] * max((each.lipschitz for each in oracles), default=0)
    return [best, steepest] if best < steepest < np.inf else [best]


def _looser_bounds(bracket: Bracket, options: SearchOptions) -> list[TransportPlan]:
    """With the best affine rules, at their own λ too."""
    dual, state = bracket.dual, options.recall(Generated)
    model, multipliers = dual.model, _safe_multipliers(bracket, options)
    found, state.rules = state.rules, None
    if found is None and has_affine_rules(model) and not options.is_late:
        program = Program(len(dual.v))
        program.zero(Linear.coordinates(np.arange(1, len(dual.v))) - dual.v[1:])
        rules = AffineRules(program, model)
        scaling = equilibrate(form := program.standard_form(rules.head))
        x = run(scaling.apply(form), Request(accuracy=_RULE_ACCURACY, deadline=options.deadline)).x
        found = None if x is None else rules.at(np.append(1.0, np.nan_to_num(x * scaling.columns)))
    if found:
        for oracle, rule in zip(_oracles(dual, options), found[1], strict=True):
            oracle.rule = rule
        # A little more covers what the solver left over.
        more = ratio(
            FEASIBILITY * bracket.best.magnitude * (model.transport.p < np.inf), bracket.budget
        )
        multipliers.append(max(found[0], dual.growth_rate) * (1 + FEASIBILITY) + float(more))
    return [_bound(bracket, multiplier, 0, state.effort) for multiplier in multipliers]
