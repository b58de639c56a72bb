"""Solve a relaxation, add the worst case at its decision, and repeat; then prove.

The master's bound is the lower one. Outcomes come from a local search while it finds any, since a
global one costs far more. Where that cannot close the gap, affine rules give a safe decision.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.cvxpy_internals import Snapshot
from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array, allowed_gap
from wdro_cvx._backend.program import Program
from wdro_cvx.errors import InfiniteRiskError, SolverFailedError
from wdro_cvx.families.recourse.affine_rule import AffineRules, has_affine_rules
from wdro_cvx.families.recourse.infeasible import InfeasibleOutcome
from wdro_cvx.families.recourse.search import Generated, ascend, quick_bound
from wdro_cvx.families.recourse.structure import TwoStage
from wdro_cvx.methods.conic import checked_ray
from wdro_cvx.methods.decomposition.relaxation import Relaxation
from wdro_cvx.methods.epigraph import Epigraph, EpigraphForm, Result, Settings
from wdro_cvx.methods.master import Answer, Master, MasterBlock
from wdro_cvx.methods.solver.continuous import Precision
from wdro_cvx.methods.verification import verify
from wdro_cvx.proof.bounds import SearchOptions
from wdro_cvx.proof.decision import assuming, still_hold

_MAX_ROUNDS = 1000
_OPEN_PROOFS = 2  # global searches that may end with a gap before affine rules are tried
_SHARE = 0.25  # of the gap allowed: for the master's own, and for the outcomes that it lacks
_ALONG_RAY = (1.0, 1e2, 1e4, 1e6)  # times the size of its start: where a ray is cut off, if at all


def is_two_stage(epigraph: Epigraph) -> bool:
    model = epigraph.recognized.model
    is_own = isinstance(model.groups[0].cases[0].structure, TwoStage)
    return is_own and model.measure.is_piecewise_linear


class Rounds:
    def __init__(self, form: EpigraphForm, settings: Settings) -> None:
        self._form, self._settings, self._master = form, settings, Master(form, settings)
        self._relaxations, self._blocks = dict[int, Relaxation](), []
        for k, epigraph in enumerate(form.epigraphs):
            if is_two_stage(epigraph):
                own = Relaxation(epigraph.recognized.model, is_integer=form.is_integer)
                self._relaxations[k] = own
                self._blocks.append(MasterBlock(own.program, own.head))
            elif exact := epigraph.reformulated(np.inf):
                self._blocks.append(MasterBlock(*exact.written_out()))
        self._risks = [epigraph.variable for epigraph in form.epigraphs]
        self._hints: list[float | None] = [None] * len(self._risks)
        self._bound = Result(cp.USER_LIMIT, -np.inf)  # from the last master
        # The decisions with the best verified value, and with the best by the local search.
        self._best: tuple[Result, Snapshot] | None = None
        self._candidate: tuple[float, Snapshot | None] = np.inf, None
        self._shown_upper = np.inf

    def run(self) -> Result:
        open_proofs = 0
        for count in range(1, _MAX_ROUNDS + 1):
            if count > 1 and self._settings.is_late:
                break
            answer = self._solve(self._blocks)
            if answer.solved.status == cp.INFEASIBLE:
                return self._infeasible(answer)
            if answer.solved.status == cp.UNBOUNDED:
                if self._cut_off_ray(answer):
                    continue
                return self._unbounded(answer)
            if not answer.solved.has_point:
                if count == 1:
                    return Result.of(answer.solved)
                break
            lower, self._bound = self._bound.lower, Result.of(answer.solved)
            self._bound.lower, self._bound.duals = max(lower, self._bound.lower), self._form.duals()
            claimed, xs = Snapshot.of(self._form.all_variables), answer.split(answer.solved.x)
            has_added = self._separate(xs)
            self._report(count)
            if has_added:
                continue
            try:
                result = self._verify(answer.rates)
            except InfeasibleOutcome as failure:
                if self._exclude(failure):
                    continue
                break
            if result.gap_is_within(self._settings.tol) or result.is_refuted:
                return result
            open_proofs += any(each.bound_multiplier is not None for each in result.risk_bounds)
            claimed.restore()
            if open_proofs == _OPEN_PROOFS or not self._separate(xs):
                break
        return self._conclude()

    def _solve(self, blocks: list[MasterBlock]) -> Answer:
        precision = Precision(_SHARE * self._settings.tol, is_whole=False)
        answer = self._master.solve(blocks, precision)
        if answer.solved.status == cp.UNBOUNDED:  # only then does its ray come with a point
            return self._master.solve(blocks, replace(precision, is_whole=True))
        return answer

    def _options(self, k: int) -> SearchOptions:
        settings, memory = self._settings, self._form.epigraphs[k].memory
        deadline = settings.solver.deadline
        return SearchOptions(settings.tol / 2, self._hints[k], deadline=deadline, memory=memory)

    def _separate(self, xs: list[Array]) -> bool:
        """Add the outcomes that a local search finds here. Returns whether there are any."""
        estimates = np.array([float(variable.value) for variable in self._risks])
        uppers, has_added, tol = estimates.copy(), False, self._settings.tol
        for k, own in self._relaxations.items():
            self._hints[k] = self._hints[k] or own.multiplier(xs[k])
            try:
                bracket = ascend(own.model, own.model.decisions.value(), self._options(k))
            except InfeasibleOutcome as failure:
                has_added, estimates[k], uppers[k] = (
                    own.exclude(failure) or has_added,
                    np.inf,
                    np.inf,
                )
                continue
            self._hints[k], magnitude = bracket.best.multiplier, bracket.best.magnitude
            size = min(abs(bracket.lower), abs(self._bound.lower))
            allowed = _SHARE * allowed_gap(size, magnitude, tol)
            if bracket.lower > estimates[k] + allowed:
                has_added |= own.add(bracket, xs[k], allowed / 2)
            estimates[k] = bracket.lower
            if self._settings.verbose:
                uppers[k] = quick_bound(bracket, self._options(k))
        if (estimate := self._objective(estimates)) < self._candidate[0]:
            self._candidate = estimate, Snapshot.of(self._form.all_variables)
        if self._settings.verbose:
            self._shown_upper = min(self._shown_upper, self._objective(uppers))
        return has_added

    def _objective(self, risks: Array) -> float:
        """At the current decision, if the risks have these values; inf if it is then infeasible."""
        form, lenient = self._form, risks - self._settings.tol * np.abs(np.nan_to_num(risks))
        is_constrained = any(epigraph.is_constrained for epigraph in form.epigraphs)
        if not np.isfinite(risks).all():
            return np.inf
        if is_constrained and not still_hold(form.constraints, self._risks, lenient):
            return np.inf
        with assuming(self._risks, risks):
            return float(form.objective.value)

    def _exclude(self, failure: InfeasibleOutcome) -> bool:
        return any(
            own.exclude(failure)
            for own in self._relaxations.values()
            if any(failure.case in group.cases for group in own.model.groups)
        )

    def _verify(self, rates: Array | None = None) -> Result:
        """Bound the current decision, and keep it if it is the best."""
        result = replace(self._bound, status=cp.OPTIMAL, rates=rates)
        self._candidate = np.inf, None
        verify(self._form, result, self._hints, self._settings)
        self._shown_upper = min(self._shown_upper, result.upper)
        if self._best is None or result.upper <= self._best[0].upper:
            self._best = result, Snapshot.of(self._form.all_variables)
        return result

    def _conclude(self) -> Result:
        """The gap is open. Try the decisions that might be better than those verified."""
        rules, candidate = self._with_affine_rules(), self._candidate[1]
        with suppress(InfeasibleOutcome, SolverFailedError):
            if rules and not self._settings.is_late:
                answer = self._solve(rules[0])
                if answer.solved.has_point:
                    for k, each in rules[1].items():
                        found = each.at(answer.split(answer.solved.x)[k])
                        self._options(k).recall(Generated).rules = found
                    self._verify()
        with suppress(InfeasibleOutcome):
            if candidate and (self._best is None or self._settings.is_late):
                candidate.restore()
                self._verify()
        if self._best is None:
            return replace(self._bound, status=cp.USER_LIMIT)
        result, decision = self._best
        decision.restore()
        result.lower = min(max(result.lower, self._bound.lower), result.upper)
        if self._settings.is_late and not result.gap_is_within(self._settings.tol):
            result.status = cp.USER_LIMIT
        return result

    def _with_affine_rules(self) -> tuple[list[MasterBlock], dict[int, AffineRules]] | None:
        """Blocks that are at least their risks, unless they would be too large."""
        blocks, rules = list(self._blocks), {}
        for k, own in self._relaxations.items():
            if self._settings.is_late or not has_affine_rules(own.model):
                return None
            program = Program(own.model.decisions.size)
            rules[k] = AffineRules(program, own.model)
            blocks[k] = MasterBlock(program, rules[k].head)
        return blocks, rules

    def _cut_off_ray(self, answer: Answer) -> bool:
        """A relaxation may be unbounded only for want of the outcomes that lie along its ray."""
        solved = answer.solved
        if solved.ray is None:
            return False
        size = (
            max(np.abs(solved.x / solved.units).max(), 1) / np.abs(solved.ray / solved.units).max()
        )
        for length in _ALONG_RAY:
            self._master.compiled.unpack(x := solved.x + length * size * solved.ray, solved.y)
            if self._separate(answer.split(x)):
                return True
        return False

    def _unbounded(self, answer: Answer) -> Result:
        """Only a program that is at least the risks can prove it."""
        if (rules := self._with_affine_rules()) and (
            solved := self._solve(rules[0]).solved
        ).status == cp.UNBOUNDED:
            return checked_ray(self._form, self._master, solved, self._settings)
        doubt = "the objective falls along a ray under every outcome that was found"
        return replace(Result.of(answer.solved), proven=False, doubt=doubt)

    def _infeasible(self, answer: Answer) -> Result:
        """Raises if the second stage alone is to blame, since its risk is then always infinite."""
        nothing = Linear.zeros(0)
        stages = [MasterBlock(block.program, nothing) for block in self._blocks]
        sizes = (epigraph.recognized.model.decisions.size for epigraph in self._form.epigraphs)
        plain = [MasterBlock(Program(size), nothing) for size in sizes]
        if not answer.solved.proven or self._master.nearest(stages).solved.status != cp.INFEASIBLE:
            return Result.of(answer.solved)
        if not self._master.nearest(plain).solved.has_point:
            return Result.of(answer.solved)
        for k, own in self._relaxations.items():
            try:
                if not own.last_infeasible:
                    ascend(own.model, own.model.decisions.value(), self._options(k))
            except InfeasibleOutcome as failure:
                own.last_infeasible = failure.place
            if own.last_infeasible:
                raise InfiniteRiskError(
                    "No decision leaves the second stage feasible at every outcome in the ball, so "
                    f"the risk is infinite. The last one tried fails at {own.last_infeasible}. Let "
                    "the second stage make up any shortfall at a price, or narrow the support."
                )
        return Result.of(answer.solved)

    def _report(self, count: int) -> None:
        if not self._settings.verbose:
            return
        if count == 1:
            print(f"{'round':>5} {'lower':>16} {'upper':>16} {'gap':>9} {'outcomes':>8}")
        lower, upper = self._bound.lower, self._shown_upper
        outcomes = sum(each.outcomes for each in self._relaxations.values())
        print(f"{count:5d} {lower:16.9g} {upper:16.9g} {upper - lower:9.2e} {outcomes:8d}")
