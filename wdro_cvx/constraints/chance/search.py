"""The search under chance constraints. It can stop at any time with a proven decision."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.cvxpy_internals import Snapshot, set_value
from wdro_cvx._backend.expressions import value_of
from wdro_cvx.constraints.chance.block import ChanceBlock
from wdro_cvx.constraints.chance.box import decision_box
from wdro_cvx.constraints.chance.subproblems import Approximation, Subproblem
from wdro_cvx.constraints.generation import UNBOUNDED, Solution
from wdro_cvx.methods import choice
from wdro_cvx.methods.epigraph import Result
from wdro_cvx.methods.verification import settle
from wdro_cvx.modeling.entries import worst_case_bounds

# How far, relative to its terms, each piece must stay from the closed event; try after try.
_SLACKS = (2e-9, 5e-8, 1e-5)
_SHARES = (0.3, 0.55, 0.75, 0.9, 1.0)  # of α that safe forms give up, step after step
_MAX_STEPS = 40  # of a local search; each is one convex program
_PATIENCE = 2  # steps without progress, each giving up one more sample
_PROGRESS = 10  # times the tolerance
# A bound that cannot close the gap gets this many seconds, or this multiple of the time so far.
_LEAST_SECONDS, _TIME_FACTOR = 5.0, 10.0
_LAST_STEPS = 4  # restrictions that there must be time for after the mixed-integer program
# We bring an incumbent, so on a small tree HiGHS's own searches take three quarters of the time.
_SMALL_TREE = 100
_NO_HEURISTICS = {
    "mip_allow_restart": False,
    "mip_heuristic_effort": 0.0,
    "mip_heuristic_run_feasibility_jump": False,
    "mip_heuristic_run_rens": False,
    "mip_heuristic_run_rins": False,
    "mip_heuristic_run_root_reduced_cost": False,
}


class ChanceSearch:
    def __init__(self, problem: Subproblem, blocks: list[ChanceBlock]) -> None:
        self.settings, self.blocks = problem.settings, blocks
        self.problem = replace(problem, settings=replace(problem.settings, verbose=False))
        self.chances = [chance for block in blocks for chance in block.chances]
        stacks = [each.stack for each in problem.blocks] + [each.stack for each in blocks]
        stand_ins = [limit.bound for stack in stacks for limit in stack.limits if limit.is_stand_in]
        self._variables = problem.form.all_variables + stand_ins
        self._best: Solution | None = None
        self._best_values = Snapshot([])
        self._lower, self._is_interrupted = problem.form.trivial_bound, False
        self._start, self._step_seconds = time.monotonic(), 0.0

    @property
    def _upper(self) -> float:
        return self._best.result.upper if self._best else np.inf

    def _is_near(self, lower: float, upper: float, factor: float = 1.0) -> bool:
        assert self._best is not None
        gap = replace(self._best.result, lower=lower, upper=upper)
        return gap.gap_is_within(factor * self.settings.tol)

    @property
    def _is_done(self) -> bool:
        if self._upper == -np.inf or self._lower == np.inf or self.settings.is_late:
            return True
        return self._best is not None and self._is_near(self._lower, self._upper)

    def run(self) -> Solution:
        convex = self._all(ChanceBlock.relaxation)
        if not any(block.is_impossible for block in self.blocks):
            self._attempt(partial(self._safe_forms, 0.0), (0.0, *_SLACKS))
        if not self._is_done:
            # With no decision yet, an error here is the user's problem's.
            self._learn((self.problem.attempt if self._best else self.problem.solve)(convex))
        if not self._is_done and (self._best or self._least_violation(0.0)):
            self._best_values.restore()
            self._descend()
        obstacles = convex.obstacles if self._is_done else self._branch(convex)
        return self._answer(next(iter(obstacles), None))

    def _all(self, make: Callable[[ChanceBlock], Approximation]) -> Approximation:
        return sum(map(make, self.blocks), Approximation())

    def _safe_forms(self, share: float, slack: float) -> Approximation:
        return Approximation(limits=[chance.safe_limit(share, slack) for chance in self.chances])

    def _restriction(self, extra: int, share: float, is_safe: bool, slack: float) -> Approximation:
        return self._all(lambda block: block.restriction(extra, share, slack, prefer_safe=is_safe))

    def _attempt(
        self, restriction: Callable[[float], Approximation], slacks: tuple[float, ...] = _SLACKS
    ) -> bool:
        """Keep a restriction's decision if it is better, and proven. Whether that is progress."""
        start, before = Snapshot.of(self._variables), self._upper
        if slacks[0] and self.problem.form.is_integer:  # where any slack may cost a whole unit
            slacks = (0.0, *slacks)
        for slack in slacks:
            clock, solution = time.monotonic(), self.problem.attempt(restriction(slack))
            self._step_seconds = time.monotonic() - clock
            if solution and solution.result.status in UNBOUNDED:
                solution.result.upper, self._best = -np.inf, solution
            if not (solution and solution.result.upper < self._upper):
                break
            if all(chance.holds(self.settings) for chance in self.chances):
                self._best, self._best_values = solution, Snapshot.of(self._variables)
                self._report()
                return not self._is_near(self._upper, before, _PROGRESS)
            if self.settings.is_late:
                break
        start.restore()
        return False

    def _least_violation(self, share: float) -> bool:
        """Where no safe form is feasible, go where they fail least (ALSO-X, Jiang and Xie 2022)."""
        excess, limits = cp.Variable(nonneg=True), self._safe_forms(share, 0.0).limits
        loosened = Approximation(limits=[replace(a, bound=a.bound + excess) for a in limits])
        start, solution = (
            Snapshot.of(self._variables),
            self.problem.minimising(excess).attempt(loosened),
        )
        if not (is_found := bool(solution and solution.result.value is not None)):
            start.restore()
        return is_found

    def _descend(self) -> None:
        """From the variables' values, give up the unsafe samples and solve again, while it pays."""
        extra = 0
        for _ in range(_MAX_STEPS if any(each.has_restriction for each in self.chances) else 0):
            if self._is_done or extra > _PATIENCE:
                break
            is_better = self._attempt(partial(self._restriction, extra, _SHARES[1], False))
            extra = 0 if is_better else extra + 1
        if self._best and not any(each.needs_safe_forms for each in self.chances):
            return
        for share in _SHARES:
            if self._is_done:
                return
            self._attempt(partial(self._restriction, 0, share, True))
            if not self._best:
                self._least_violation(share)

    def _learn(self, relaxed: Solution | None) -> None:
        if relaxed and relaxed.result.proven:
            self._lower = max(self._lower, relaxed.result.lower)
            self._is_interrupted |= relaxed.result.status == cp.USER_LIMIT
            self._report()

    def _branch(self, convex: Approximation) -> list[str]:
        """The relaxation with binaries; or, for want of one, over groups of samples."""
        problem = self._in_time(is_inexact=bool(convex.obstacles))
        boxes = {block: decision_box(block, problem, convex, self._upper) for block in self.blocks}
        if self.settings.is_late:
            return convex.obstacles
        mixed = self._all(lambda block: block.relaxation(boxes[block], with_binaries=True))
        is_cut_short = problem.settings.is_late
        if mixed.binaries:
            problem = self._in_time(is_inexact=bool(mixed.obstacles))
            if mixed.binaries <= _SMALL_TREE:
                problem = problem.with_solver(options=_no_heuristics(self.settings.solver.options))
            self._learn(solution := problem.attempt(mixed))
            if solution and solution.result.value is not None:
                self._descend()
        elif self._lower == -np.inf or not convex.constraints:
            for chance in self.chances:
                groups = [convex + Approximation(limits=[each]) for each in chance.alternatives()]
                self._lower = max(self._lower, problem.lower_bound(groups))
        self._is_interrupted |= is_cut_short
        return convex.obstacles if is_cut_short else mixed.obstacles

    def _in_time(self, *, is_inexact: bool) -> Subproblem:
        """With a deadline that leaves time to turn a relaxation's point into a decision."""
        now, deadline = time.monotonic(), self.settings.solver.deadline
        deadline -= min(_LAST_STEPS * self._step_seconds, max(deadline - now, 0) / 2)
        if is_inexact:
            deadline = min(deadline, now + max(_LEAST_SECONDS, _TIME_FACTOR * (now - self._start)))
        return self.problem.with_solver(deadline=deadline)

    def _report(self) -> None:
        if self.settings.verbose:
            print(f"chance constraints: the optimum is in [{self._lower:.9g}, {self._upper:.9g}]")

    def _answer(self, obstacle: str | None) -> Solution:
        form = self.problem.form
        if self._best is None:
            result = Result(cp.INFEASIBLE if self._lower == np.inf else cp.USER_LIMIT, self._lower)
            chosen = choice.choose(form, self.problem.method, self.settings)
            return Solution(chosen, result, obstacle=obstacle)
        if self._upper == -np.inf:
            return self._best
        self._best_values.restore()
        result, self._best.obstacle = self._best.result, obstacle
        self._evaluate(result)
        result.status, result.lower, result.proven, result.doubt = (
            cp.OPTIMAL,
            self._lower,
            True,
            None,
        )
        if not self._is_near(result.upper, self._lower, _PROGRESS) and self._lower > result.upper:
            result.refute(f"the lower bound {self._lower:.9g} is above a feasible decision's value")
        result.lower = min(result.lower, result.upper)
        settle(form, result, self.settings)
        if result.status == cp.OPTIMAL_INACCURATE and self._is_interrupted and not obstacle:
            result.status = cp.USER_LIMIT
        return self._best

    def _evaluate(self, result: Result) -> None:
        """Set the variable for each value at risk to its value, from above or a tolerance below."""
        for block in self.blocks:
            for limit in (each for each in block.stack.limits if each.is_stand_in):
                before = float(value_of(self.problem.form.objective))
                slack = self.settings.tol * max(chance.terms() for chance in block.chances)
                values, proven = worst_case_bounds(limit.robust_risk)
                known = values.reshape(limit.bound.shape) if proven else np.inf
                set_value(limit.bound, np.minimum(limit.bound.value + slack, known))
                result.upper += float(value_of(self.problem.form.objective)) - before
                result.value = result.upper


def _no_heuristics(options: dict[str, Any]) -> dict[str, Any]:
    """The user's options, over those of ``_NO_HEURISTICS`` that this HiGHS knows."""
    known = import_module("highspy").HighsOptions()
    ours = {k: v for k, v in _NO_HEURISTICS.items() if hasattr(known, k) and k not in options}
    return options | {"highs_options": ours | options.get("highs_options", {})}
