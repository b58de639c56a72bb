"""Solving a problem whose samples are in chunks, by the methods for samples in memory.

Each round minimises the risks' estimates, and makes one pass at that decision. The pass gives the
upper bound, and new cells. Their relaxation gives the lower bound: see ``modeling/chunked/cells``.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.cvxpy_internals import Snapshot
from wdro_cvx._backend.numerics import allowed_gap
from wdro_cvx.constraints import solving
from wdro_cvx.constraints.generation import Solution
from wdro_cvx.constraints.lowering import Lowered, Lowering
from wdro_cvx.methods.epigraph import EpigraphForm, Result, Settings
from wdro_cvx.methods.verification import judge, settle
from wdro_cvx.modeling.chunked.risk import ChunkedRisk, in_chunks, visit
from wdro_cvx.modeling.robust_risk import RobustRisk

_MAX_ROUNDS = 30
_MAX_STALLS = 5  # rounds that halve neither the step's gain nor the gap; each brings more cells
_STEP_SHARE = 1e-2  # of tol: the relaxation has so much less curvature than the samples
_BOUND_SHARE = 0.2  # of tol, for solving the relaxation
_CROSSING = 10  # allowed gaps, by which the bounds may cross before that refutes one of them
_NEAR = 1e3  # allowed gaps; after a step that gained more, the relaxation is not worth solving


@dataclass(frozen=True, eq=False)
class _Point:
    """A decision, with what a pass proved of it."""

    lowered: Lowered
    solution: Solution
    variables: Snapshot


def solve(lowering: Lowering, method: str, settings: Settings) -> tuple[Lowered, Solution]:
    """Whatever the samples are."""
    risks = _chunked(lowering)
    if any(not chunked.is_exact for chunked in risks.values()):
        lowered, solution = _Rounds(lowering, method, settings, risks).run()
        is_final = solution.result.status in {cp.OPTIMAL, cp.INFEASIBLE} or settings.is_late
        if is_final or not all(chunked.samples.can_gather for chunked in risks.values()):
            return lowered, solution
        for chunked in risks.values():
            chunked.samples.gathered("passes over their chunks did not settle the problem")
        risks = {}
    lowered = lowering.lowered(method, {risk: each.estimate for risk, each in risks.items()})
    return lowered, solving.solve(lowered, method, settings)


def explain(lowering: Lowering, method: str, settings: Settings, passes: int | None) -> str:
    """``passes`` are those of the last solve."""
    risks = _chunked(lowering)
    lowered = lowering.lowered(method, {risk: each.estimate for risk, each in risks.items()})
    lines = []
    for samples in dict.fromkeys(chunked.samples for chunked in risks.values()):
        is_exact = all(each.is_exact for each in risks.values() if each.samples is samples)
        lines += [
            f"Dask samples: {samples.count:,} rows in {len(samples.pieces):,} chunks",
            "  rows below:    stand for them, "
            + ("with the same two moments" if is_exact else "as the cells of a partition"),
            f"  passes:        {samples.passes} so far"
            + ("" if passes is None else f", {passes} in the last solve"),
        ]
    return "\n".join([*lines, solving.explain(lowered, method, settings)])


def _chunked(lowering: Lowering) -> dict[RobustRisk, ChunkedRisk]:
    risks = {risk: each for risk in lowering.scalar_risks() if (each := in_chunks(risk))}
    for risk, chunked in list(risks.items()):
        if lowering.is_integer and not chunked.is_exact:
            chunked.samples.gathered("integer decisions do not run chunk by chunk")
            del risks[risk]
    return risks


def _phase_one(form: EpigraphForm) -> EpigraphForm:
    """Minimise the share of its own size by which any risk passes its variable."""
    excess, epigraphs, ties = cp.Variable(nonneg=True), [], []
    for epigraph in form.epigraphs:
        model, own = epigraph.recognized.model, cp.Variable()
        origin = np.clip(np.zeros(model.decisions.size), *model.decisions.limits())
        ties.append(
            own <= epigraph.variable + excess * (model.typical_loss(model.probe(origin)) or 1.0)
        )
        epigraphs.append(replace(epigraph, variable=own, is_constrained=True))
    return EpigraphForm(excess, form.constraints + ties, epigraphs, [*form.all_variables, excess])


class _Rounds:
    def __init__(
        self,
        lowering: Lowering,
        method: str,
        settings: Settings,
        risks: dict[RobustRisk, ChunkedRisk],
    ) -> None:
        self._lowering, self._method = lowering, method
        self._settings, self._risks = settings, risks
        self._moving = {risk: each for risk, each in risks.items() if not each.is_exact}
        self._best: _Point | None = None
        self._bound = Result(cp.USER_LIMIT, -np.inf)  # the best so far
        self._is_infeasible = False  # by the last estimate
        self._unit = 0.0  # of the objective, if the last estimate's minimum is 0

    def run(self) -> tuple[Lowered, Solution]:
        settings, proposal, is_whole = self._settings, self._step(), False
        last, least_gain, least_gap, stalls = np.nan, np.inf, np.inf, 0
        for count in range(1, _MAX_ROUNDS + 1):
            if settings.is_late and (self._best or proposal.solution.result.value is None):
                break
            found, relaxed = self._evaluate(proposal), None
            value = found.value or 0.0
            gain, allowed = abs(last - value), allowed_gap(value, found.magnitude, settings.tol)
            was_whole, is_whole = is_whole, all(each.is_whole for each in self._moving.values())
            if is_whole or stalls or gain <= _NEAR * allowed or found.upper == np.inf:
                relaxed = self._relax()
                if relaxed.solution.result.status == cp.INFEASIBLE:
                    return relaxed.lowered, relaxed.solution
            gap = self._report(count)
            if self._best and self._concluded().gap_is_within(settings.tol):
                break
            if count > 1 and not (allowed < gain < least_gain / 2 or gap < least_gap / 2):
                stalls += 1
                for each in self._moving.values():
                    each.refine()
            if stalls > _MAX_STALLS or settings.is_late or (is_whole and was_whole):
                break
            last, least_gain, least_gap = value, np.fmin(least_gain, gain), min(least_gap, gap)
            if (proposal := self._step()).solution.result.value is None:
                proposal = relaxed or self._relax()
        return self._answer(proposal)

    def _lowered(self, stand_in: Callable[[ChunkedRisk], RobustRisk]) -> Lowered:
        stand_ins = {risk: stand_in(each) for risk, each in self._risks.items()}
        return self._lowering.lowered(self._method, stand_ins)

    def _step(self) -> _Point:
        """The estimate's best decision or, if it has none, the one that is least infeasible."""
        lowered = self._lowered(lambda each: each.estimate)
        point = self._solve(lowered, _STEP_SHARE)
        result = point.solution.result
        self._unit = result.unit * result.is_near_zero(_STEP_SHARE * self._settings.tol)
        self._is_infeasible = result.status.startswith(cp.INFEASIBLE)
        if not self._is_infeasible:
            return point
        nearest = self._solve(replace(lowered, form=_phase_one(lowered.form)), _STEP_SHARE)
        if nearest.solution.result.value is None:
            return point
        result = replace(nearest.solution.result, is_feasible=False)
        return _Point(lowered, replace(point.solution, result=result), nearest.variables)

    def _solve(self, lowered: Lowered, share: float) -> _Point:
        solver = replace(self._settings.solver, tol=share * self._settings.tol, verbose=False)
        settings = replace(self._settings, solver=solver, verbose=False)
        solution = solving.solve(lowered, self._method, settings)
        # The objective may hold variables that stand for risks in blocks.
        variables = [*lowered.form.all_variables, *lowered.form.objective.variables()]
        return _Point(lowered, solution, Snapshot.of(variables))

    def _relax(self) -> _Point:
        point = self._solve(self._lowered(lambda each: each.relaxation), _BOUND_SHARE)
        result = point.solution.result
        if result.is_refuted or (result.proven and result.lower > self._bound.lower):
            self._bound = self._bound if self._bound.is_refuted else replace(result)
        return point

    def _evaluate(self, point: _Point) -> Result:
        """Make the pass. With no decision to make it at, any gives a relaxation."""
        form, result, risks = point.lowered.form, point.solution.result, self._moving
        decisions = [each.subsample.read().model.decisions for each in risks.values()]
        point.variables.restore()
        if result.value is None:
            vs = [np.clip(np.zeros(each.size), *each.limits()) for each in decisions]
            visit(list(risks.values()), vs, self._settings.tol)
            return result
        vs = [each.value() for each in decisions]
        bounds = dict(zip(risks, visit(list(risks.values()), vs, self._settings.tol), strict=True))
        pairs = zip(point.lowered.risks, result.risk_bounds, strict=False)
        was_feasible, result.lower, result.rates = result.is_feasible, -np.inf, None
        judge(form, result, [bounds.get(risk, own) for risk, own in pairs], self._settings)
        if not was_feasible:
            result.upper, result.is_feasible = np.inf, False
        point = replace(point, variables=Snapshot.of(form.all_variables))
        if result.upper < (self._best.solution.result.upper if self._best else np.inf):
            self._best = point
        return result

    def _concluded(self) -> Result:
        """The best decision, with the best lower bound."""
        assert self._best is not None
        found, bound = self._best.solution.result, self._bound
        result = replace(found, status=cp.OPTIMAL, lower=bound.lower, proven=True, doubt=None)
        result.unit, result.is_refuted = self._unit, False
        if bound.is_refuted or bound.lower > self._ceiling():
            result.refute(
                bound.doubt or f"the cells' bound {bound.lower:.9g} is above the samples'"
            )
        result.lower = min(max(result.lower, self._best.lowered.form.trivial_bound), result.upper)
        return result

    def _ceiling(self) -> float:
        """The most that a lower bound can be. A limit on a risk is only met to a tolerance."""
        assert self._best is not None
        found, rates, tol = self._best.solution.result, self._bound.rates, self._settings.tol
        room = allowed_gap(found.upper, found.magnitude, tol) + tol * self._unit
        lowered = self._best.lowered
        if lowered.blocks or lowered.chances:
            return np.inf
        if any(epigraph.is_constrained for epigraph in lowered.form.epigraphs):
            sizes = [each.magnitude for each in found.risk_bounds]
            room += np.inf if rates is None else tol * float(np.abs(rates) @ sizes)
        return found.upper + _CROSSING * room

    def _answer(self, proposal: _Point) -> tuple[Lowered, Solution]:
        if self._best is None:
            last, status = proposal.solution.result, cp.USER_LIMIT
            if last.status.startswith(cp.UNBOUNDED) or self._is_infeasible:
                status = cp.INFEASIBLE if self._is_infeasible else cp.UNBOUNDED
            doubt = None if status == cp.USER_LIMIT else "only an estimate of the samples says so"
            result = Result(status, self._bound.lower, proven=not doubt, doubt=doubt)
            settle(proposal.lowered.form, result, self._settings)
            return proposal.lowered, replace(proposal.solution, result=result)
        self._best.variables.restore()
        settle(self._best.lowered.form, result := self._concluded(), self._settings)
        return self._best.lowered, replace(self._best.solution, result=result)

    def _report(self, count: int) -> float:
        """Returns the gap."""
        lower, upper = self._bound.lower, self._best.solution.result.upper if self._best else np.inf
        if self._settings.verbose:
            if count == 1:
                print(f"{'pass':>5} {'lower':>16} {'upper':>16} {'gap':>9} {'cells':>7}")
            cells = sum(len(each.last.cells.keys) for each in self._moving.values() if each.last)
            print(f"{count:5d} {lower:16.9g} {upper:16.9g} {upper - lower:9.2e} {cells:7d}")
        return upper - lower
