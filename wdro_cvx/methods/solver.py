"""Calling a conic solver, and deriving a lower bound from its answer rather than its status."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.cvxpy_internals import INF_OR_UNB, Compiled, Iterate
from wdro_cvx._backend.numerics import allowed_gap
from wdro_cvx._backend.scaling import Scaling, equilibrate
from wdro_cvx.errors import InvalidInputError, SolverFailedError

LARGE_MATRIX = 30  # from this side on, SCS beats Clarabel on a semidefinite cone by far
_CLOCKS = {cp.CLARABEL: "time_limit", cp.SCS: "time_limit_secs", cp.HIGHS: "time_limit"}
_CONTENT = {cp.OPTIMAL, cp.OPTIMAL_INACCURATE}


@dataclass(frozen=True)
class Solved:
    status: str
    lower: float  # on the minimum
    proven: bool = True
    magnitude: float = 0.0  # of the objective's terms
    unit: Callable[[], float] = lambda: 0.0  # of the objective, for a minimum that is 0
    stats: Any = None
    x: Any = None  # as Clarabel or SCS holds it

    @property
    def has_point(self) -> bool:
        return self.status == cp.OPTIMAL


@dataclass(frozen=True, eq=False)
class _Attempt:
    iterate: Iterate
    objective: float
    dual: float  # the dual objective, less what the dual residual may be hiding
    error: float
    magnitude: float


@dataclass(eq=False)
class Solver:
    """Solves minimisation problems, and gives their variables and constraints the answer."""

    name: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    tol: float = 1e-6
    deadline: float = np.inf
    rescale_first: bool = False  # learnt from the last problem

    def solve(self, problem: cp.Problem, gap: float | None = None) -> Solved:
        """``gap`` replaces ``tol``. If it is inf, any answer that contents the solver will do."""
        if not problem.variables():
            problem.solve()
            return Solved(problem.status, problem.value)
        for name in self._names(problem):
            if name not in {cp.CLARABEL, cp.SCS}:
                return self._through_cvxpy(problem, name)
            solved, accurate = self._checked(Compiled(problem, name), gap or self.tol)
            if accurate:
                break
        return _required(solved, name)

    def _names(self, problem: cp.Problem) -> list[str]:
        if self.name is not None:
            return [self.name]
        if problem.is_mixed_integer():
            return [cp.HIGHS]
        sides = [c.args[0].shape[-1] for c in problem.constraints if isinstance(c, cp.PSD)]
        return [cp.SCS, cp.CLARABEL] if max(sides, default=0) > LARGE_MATRIX else [cp.CLARABEL]

    def _options(self, name: str) -> dict[str, Any]:
        accuracy = min(max(self.tol * 1e-3, 1e-12), 1e-9)
        options: dict[str, Any] = {
            cp.CLARABEL: dict.fromkeys(["tol_feas", "tol_gap_abs", "tol_gap_rel"], accuracy),
            cp.SCS: {"eps_abs": accuracy, "eps_rel": accuracy, "max_iters": 20_000},
            cp.HIGHS: {"mip_rel_gap": self.tol / 10, "mip_abs_gap": 0.0},
        }.get(name, {})
        if self.deadline < np.inf and name in _CLOCKS:
            options[_CLOCKS[name]] = max(self.deadline - time.monotonic(), 1e-3)
        return options | self.options

    def solve_compiled(self, compiled: Compiled, gap: float) -> Solved:
        return _required(self._checked(compiled, gap)[0], compiled.solver)

    def _checked(self, compiled: Compiled, gap: float) -> tuple[Solved | None, bool]:
        """The best answer of a few scalings, and whether another solver need not be tried."""
        balanced = cache(lambda: equilibrate(compiled.data, compiled.cone_sizes()))
        attempts: list[_Attempt] = []
        verdict, accurate = None, False
        for turn, scaling in enumerate(self._scalings(compiled, balanced, attempts)):
            iterate = self._run(compiled, scaling)
            if iterate.status in INF_OR_UNB and turn >= 2:
                continue  # an objective in units of a value near 0 looks unbounded
            if iterate.status in INF_OR_UNB:
                verdict = verdict or iterate
                is_firm = iterate.status in {cp.INFEASIBLE, cp.UNBOUNDED}
                if is_firm and (scaling or balanced().spread < 3):
                    break
                continue
            attempts.append(attempt := _measure(compiled, iterate))
            accurate = iterate.status == cp.OPTIMAL
            if gap < np.inf:
                allowed = allowed_gap(attempt.objective, attempt.magnitude, gap)
                accurate = attempt.error <= allowed / 4 and iterate.status != cp.USER_LIMIT
            if accurate or time.monotonic() > self.deadline:
                self.rescale_first = scaling is not None and scaling.spread >= 3
                break
        best = min(attempts, key=lambda each: each.error, default=None)
        content = best is not None and verdict is None and best.iterate.status in _CONTENT
        if best is not None and (
            content
            or best.error <= 1e-3 * best.magnitude
            or (verdict is None and best.error <= 1e-7 * balanced().unit)
        ):
            lower = compiled.unpack(best.iterate, best.objective) - best.objective + best.dual
            solved = Solved(
                cp.OPTIMAL,
                lower,
                magnitude=best.magnitude,
                unit=lambda: balanced().unit,
                stats=compiled.problem.solver_stats,
                x=best.iterate.x,
            )
            return solved, accurate or best.error <= 1e-9 * balanced().unit
        if verdict is not None:
            value = compiled.unpack(verdict, 0.0)
            return Solved(verdict.status, value, stats=compiled.problem.solver_stats), True
        if any(each.iterate.status == cp.USER_LIMIT for each in attempts):
            return Solved(cp.USER_LIMIT, -np.inf), time.monotonic() > self.deadline
        return None, False

    def _scalings(
        self, compiled: Compiled, balanced: Callable[[], Scaling], attempts: list[_Attempt]
    ) -> Iterator[Scaling | None]:
        """The data as it is, equilibrated, and last with the objective in units of its value."""
        yield balanced() if self.rescale_first else None
        yield None if self.rescale_first else balanced()
        best = min(attempts, key=lambda each: each.error, default=None)
        if best is not None and 0 < best.magnitude < np.inf:
            height, width = compiled.data["A"].shape
            unit = 1e-2 * max(abs(best.objective), 1e-2 * best.magnitude)
            if balanced().spread >= 3:
                yield Scaling(balanced().rows, balanced().columns, unit)
            yield Scaling(np.ones(height), np.ones(width), unit)

    def _run(self, compiled: Compiled, scaling: Scaling | None) -> Iterate:
        data = scaling.apply(compiled.data) if scaling else {}
        try:
            iterate = compiled.run(data, self._options(compiled.solver))
        except TypeError as error:
            raise self._misspelt(compiled.solver, error) from error
        return scaling.undo(iterate) if scaling else iterate

    def _misspelt(self, name: str, error: Exception) -> InvalidInputError:
        return InvalidInputError(
            f"solve() passed the options {sorted(self.options)} on to {name}, which refused them: "
            f"{error} Its own options are method, tol, time_limit and verbose."
        )

    def _through_cvxpy(self, problem: cp.Problem, name: str) -> Solved:
        """For other solvers the status is all we have. Only HiGHS reports a bound we can read."""
        if name == cp.HIGHS and problem.is_mixed_integer() and not problem.is_qp():
            raise SolverFailedError(
                "Integer decisions need a linear program for HiGHS: use p=1 or p=inf with norm=1 "
                "or norm=inf, or pass a mixed-integer conic solver, such as solver='SCIP'. With "
                "very few decisions, method='cutting_plane' needs no cones for the risks."
            )
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", UserWarning)  # our own bounds judge the answer
                problem.solve(solver=name, ignore_dpp=True, **self._options(name))
        except cp.SolverError as error:
            raise SolverFailedError(str(error)) from error
        except (TypeError, ValueError) as error:
            if not self.options:
                raise
            raise self._misspelt(name, error) from error
        stats = problem.solver_stats
        if problem.status in INF_OR_UNB:
            return Solved(
                problem.status, -np.inf if problem.value is None else problem.value, stats=stats
            )
        info, lower = stats.extra_stats, problem.value
        if name == cp.HIGHS and problem.is_mixed_integer():
            if not np.isfinite(info.objective_function_value):
                return Solved(cp.USER_LIMIT, -np.inf)
            lower -= info.objective_function_value - info.mip_dual_bound
        elif problem.status == cp.USER_LIMIT:
            return Solved(cp.USER_LIMIT, -np.inf)
        return Solved(cp.OPTIMAL, lower, name == cp.HIGHS, unit=lambda: 1.0, stats=stats)


def failure(name: str) -> SolverFailedError:
    return SolverFailedError(
        f"The solver {name} failed on the conic program. Try another solver, other solver "
        "options, or another method."
    )


def _required(solved: Solved | None, name: str) -> Solved:
    if solved is None:
        raise failure(name)
    return solved


@np.errstate(all="ignore")
def _measure(compiled: Compiled, iterate: Iterate) -> _Attempt:
    """Residuals weighted by what they multiply, so that the error has the objective's units.

    A solver that stops far short of the optimum has a small x, so ``sizes`` may give a larger one.
    """
    data, x, y = compiled.data, iterate.x, iterate.y
    bent = np.zeros(len(x)) if data.get("P") is None else data["P"] @ x
    finite = np.isfinite(data["b"])
    levels = np.where(finite, data["b"], 0)
    objective = float(data["c"] @ x + x @ bent / 2)
    hidden = np.abs(bent + data["A"].T @ y + data["c"]) @ np.maximum(
        np.abs(x), data.get("sizes", 0)
    )
    dual = float(-levels @ y - x @ bent / 2 - hidden)
    broken = np.abs(data["A"] @ x + iterate.slack - levels)[finite] @ np.abs(y[finite])
    error = float(np.nan_to_num(abs(objective - dual) + broken, nan=np.inf))
    magnitude = float(np.abs(data["c"]) @ np.abs(x) + x @ bent)
    return _Attempt(iterate, objective, dual, error, magnitude)
