"""The search under chance constraints. It can stop at any time with a proven decision."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from typing import Any

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.cvxpy_internals import Snapshot
from wdro_cvx.constraints.block import Block
from wdro_cvx.constraints.chance.block import Approximation, ChanceBlock
from wdro_cvx.constraints.chance.box import decision_box
from wdro_cvx.constraints.generation import (
    UNBOUNDED,
    Solution,
    blocks_of,
    generate,
    stacks_of,
    with_rows,
)
from wdro_cvx.constraints.limits import Limit
from wdro_cvx.errors import InfiniteRiskError, SolverFailedError
from wdro_cvx.methods import choice
from wdro_cvx.methods.epigraph import EpigraphForm, Result, Settings
from wdro_cvx.methods.verification import settle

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


@dataclass(frozen=True, eq=False)
class _Incumbent:
    solution: Solution
    values: Snapshot


class ChanceSearch:
    def __init__(
        self,
        form: EpigraphForm,
        blocks: list[Block],
        chances: list[ChanceBlock],
        method: str,
        settings: Settings,
    ) -> None:
        self.form, self.blocks, self.chances = form, blocks, chances
        self.method, self.settings = method, settings
        self._stand_ins = [
            limit for block in chances for limit in block.stack.limits if limit.is_stand_in
        ]
        others = [
            limit.bound for block in blocks for limit in block.stack.limits if limit.is_stand_in
        ]
        self._variables = [
            *form.all_variables,
            *others,
            *(limit.bound for limit in self._stand_ins),
        ]
        self._best: _Incumbent | None = None
        self._unbounded: Solution | None = None
        self._lower, self._is_infeasible = form.trivial_bound, False
        self._start, self._step_seconds = time.monotonic(), 0.0

    @property
    def upper(self) -> float:
        return self._best.solution.result.upper if self._best else np.inf

    @property
    def _is_done(self) -> bool:
        if self._unbounded or self._is_infeasible or self.settings.is_late:
            return True
        if self._best is None:
            return False
        return replace(self._best.solution.result, lower=self._lower).gap_is_within(
            self.settings.tol
        )

    def run(self) -> Solution:
        convex = self._all(lambda block: block.relaxation(with_binaries=False))
        if not any(block.impossible for block in self.chances):
            self._attempt(
                lambda slack: self._all(lambda block: block.safe_forms(slack)), (0.0, *_SLACKS)
            )
        has_point = not self._is_done and self._relax(convex, self.settings)
        if self._best:
            self._best.values.restore()
        if self._best or has_point:
            self._descend()
        obstacles = convex.obstacles if self._is_done else self._branch(convex)
        return self._answer(obstacles)

    def _all(self, make: Callable[[ChanceBlock], Approximation]) -> Approximation:
        return sum(map(make, self.chances), Approximation())

    def solve(
        self, approximation: Approximation, settings: Settings, form: EpigraphForm | None = None
    ) -> Solution | None:
        """None if the solver fails, or no decision makes a limit finite."""
        form = with_rows(form or self.form, approximation.constraints)
        try:
            stacks = stacks_of(approximation.limits)
            more = [block for stack in stacks for block in blocks_of(stack, self.method)]
            return generate(form, self.blocks + more, self.method, replace(settings, verbose=False))
        except (InfiniteRiskError, SolverFailedError):
            if not approximation.limits and not self._best and not self._step_seconds:
                raise
            return None

    def _attempt(
        self, restriction: Callable[[float], Approximation], slacks: tuple[float, ...] = _SLACKS
    ) -> bool:
        """Solve a restriction, and keep its decision if it is better and proven. Whether it is."""
        start, before = Snapshot.of(self._variables), self.upper
        for slack in slacks:
            clock = time.monotonic()
            solution = self.solve(restriction(slack), self.settings)
            self._step_seconds = time.monotonic() - clock
            if solution and solution.result.status in UNBOUNDED:
                self._unbounded = solution
            if (
                not solution
                or not solution.result.upper < self.upper
                or solution.result.value is None
            ):
                break
            if all(
                chance.holds(self.settings) for block in self.chances for chance in block.chances
            ):
                self._best = _Incumbent(solution, Snapshot.of(self._variables))
                self._report("restriction")
                progress = replace(solution.result, lower=self.upper, upper=before)
                return not progress.gap_is_within(_PROGRESS * self.settings.tol)
            if self.settings.is_late:
                break
            if slack:
                start.restore()
        start.restore()
        return False

    def _descend(self, steps: int = _MAX_STEPS) -> None:
        """From the variables' values, give up the unsafe samples and solve again, while it pays."""
        chances = [chance for block in self.chances for chance in block.chances]
        origin, extra = Snapshot.of(self._variables), 0
        for step in range(steps if any(each.has_restriction for each in chances) else 0):
            if self._is_done or extra > _PATIENCE:
                break
            extra = (
                0
                if self._attempt(partial(self._restriction, extra, _SHARES[min(step, 2)], False))
                else extra + 1
            )
        for share in _SHARES if any(each.needs_safe_forms for each in chances) else ():
            if self._is_done:
                return
            (self._best.values if self._best else origin).restore()
            self._attempt(partial(self._restriction, 0, share, True))

    def _restriction(
        self, extra: int, share: float, prefer_safe: bool, slack: float
    ) -> Approximation:
        return self._all(
            lambda block: block.restriction(extra, share, slack, prefer_safe=prefer_safe)
        )

    def _relax(self, relaxation: Approximation, settings: Settings) -> bool:
        """Raise the lower bound. Returns whether the variables hold the relaxation's decision."""
        if (solution := self.solve(relaxation, settings)) is None:
            return False
        self._raise_to(solution.result.lower if solution.result.proven else -np.inf)
        return solution.result.value is not None

    def _raise_to(self, lower: float) -> None:
        self._lower, self._is_infeasible = max(self._lower, lower), lower == np.inf
        self._report("relaxation")

    def _branch(self, convex: Approximation) -> list[str]:
        """The relaxation with binaries; or, for want of one, over groups of samples."""
        bounded = self._until(bool(convex.obstacles))
        boxes = {block: decision_box(self, block, convex, bounded) for block in self.chances}
        mixed = self._all(lambda block: block.relaxation(boxes[block], with_binaries=True))
        if mixed.binaries and not self.settings.is_late:
            settings = self._until(bool(mixed.obstacles))
            if mixed.binaries <= _SMALL_TREE:
                settings = replace(
                    settings,
                    solver=replace(settings.solver, options=_quick(settings.solver.options)),
                )
            if self._relax(mixed, settings):
                self._descend()
        elif self._lower == -np.inf or not convex.constraints:
            for chance in (each for block in self.chances for each in block.chances):
                self._raise_to(self.least(convex, chance.alternatives(), bounded))
        return mixed.obstacles

    def least(
        self,
        convex: Approximation,
        alternatives: list[Limit],
        settings: Settings,
        form: EpigraphForm | None = None,
    ) -> float:
        """A lower bound on the objective, given that one of the alternatives holds."""
        least = np.inf
        for limit in alternatives:
            solution = (
                None
                if settings.is_late
                else self.solve(convex + Approximation(limits=[limit]), settings, form)
            )
            if not (solution and solution.result.proven and solution.result.lower > -np.inf):
                return -np.inf
            least = min(least, solution.result.lower)
        return least

    def _until(self, is_inexact: bool) -> Settings:
        """With a deadline that leaves time to turn a relaxation's point into a decision."""
        now, solver = time.monotonic(), self.settings.solver
        deadline = solver.deadline - min(
            _LAST_STEPS * self._step_seconds, (solver.deadline - now) / 2
        )
        if is_inexact:
            deadline = min(deadline, now + max(_LEAST_SECONDS, _TIME_FACTOR * (now - self._start)))
        return replace(self.settings, solver=replace(solver, deadline=deadline))

    def _report(self, step: str) -> None:
        if self.settings.verbose:
            print(f"chance, {step}: lower bound {self._lower:.9g}, upper bound {self.upper:.9g}")

    def _answer(self, obstacles: list[str]) -> Solution:
        if self._unbounded:
            return self._unbounded
        if self._best is None:
            chosen = choice.choose(self.form, self.method, self.settings)
            status = cp.INFEASIBLE if self._is_infeasible else cp.USER_LIMIT
            return Solution(
                chosen, Result(status, self._lower), obstacle=next(iter(obstacles), None)
            )
        self._best.values.restore()
        solution, result = self._best.solution, self._best.solution.result
        result.lower, result.proven, result.doubt = self._lower, True, None
        result.status, solution.obstacle = cp.OPTIMAL, next(iter(obstacles), None)
        if self._lower > result.upper and not replace(
            result, lower=result.upper, upper=self._lower
        ).gap_is_within(_PROGRESS * self.settings.tol):
            result.refute(f"the lower bound {self._lower:.9g} is above a feasible decision's value")
        result.lower = min(result.lower, result.upper)
        settle(self.form, result, self.settings)
        if (
            result.status == cp.OPTIMAL_INACCURATE
            and not obstacles
            and self.settings.solver.deadline < np.inf
        ):
            result.status = cp.USER_LIMIT if self._until(False).is_late else result.status
        return solution


def _quick(options: dict[str, Any]) -> dict[str, Any]:
    """The user's options, over those of ``_NO_HEURISTICS`` that this HiGHS knows."""
    known = import_module("highspy").HighsOptions()
    ours = {
        name: value
        for name, value in _NO_HEURISTICS.items()
        if hasattr(known, name) and name not in options
    }
    return options | {"highs_options": ours | options.get("highs_options", {})}
