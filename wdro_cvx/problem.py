"""The problem that users solve."""

from __future__ import annotations

import time
import warnings
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import cvxpy as cp
import numpy as np

from wdro_cvx import partitioning
from wdro_cvx._backend import cvxpy_internals as internals
from wdro_cvx.ambiguity.chunked.samples import ChunkedSamples
from wdro_cvx.ambiguity.inputs import read_number
from wdro_cvx.constraints.export import ParametricProgram, finite_program
from wdro_cvx.constraints.generation import Solution
from wdro_cvx.constraints.limits import Limit
from wdro_cvx.constraints.lowering import Lowering, risk_atoms
from wdro_cvx.errors import AccuracyWarning, InvalidInputError, SaturationWarning
from wdro_cvx.methods.epigraph import EpigraphForm, Memory, Settings
from wdro_cvx.methods.solver import Solver
from wdro_cvx.modeling.atom import RiskAtom

# Keywords of cvxpy's solve() that concern its own compilation, and those that change the problem.
_COMPILATION = ("bibtex", "canon_backend", "enforce_dpp", "ignore_dpp", "use_quad_obj")
_OTHER_PROBLEMS = ("gp", "nlp", "qcp", "requires_grad", "solver_path")


@dataclass(frozen=True)
class Bounds:
    """Bounds on a problem's optimal value."""

    lower: float
    upper: float
    #: Whether both are proven; if not, either may be wrong.
    proven: bool


@dataclass(frozen=True)
class _Run:
    asked: str
    solver: Any
    method: str
    passes: int | None = None  # over Dask samples


class Problem(cp.Problem):
    """A cvxpy problem whose objective and constraints may hold worst-case risks."""

    def __init__(self, objective: cp.Minimize | cp.Maximize, constraints: Any = None) -> None:
        super().__init__(objective, constraints)
        self._bounds: Bounds | None = None
        self._choice: _Run | None = None
        self._memory = Memory()
        self._robust: dict[int, float] = {}  # each risk's value, by the id of its robust_risk

    @property
    def bounds(self) -> Bounds | None:
        """``.lower`` and ``.upper`` on the optimal value, and ``.proven``; None until solved."""
        return self._bounds

    @property
    def method(self) -> str | None:
        """The method that last ran."""
        return self._choice.method if self._choice else None

    @property
    def _warm_start(self) -> Any:
        return self._memory.start

    @_warm_start.setter
    def _warm_start(self, start: Any) -> None:
        self._memory.start = start

    def solve(
        self,
        solver: str | None = None,
        *,
        method: str = "auto",
        tol: float = 1e-6,
        time_limit: float | None = None,
        verbose: bool = False,
        **solver_options: Any,
    ) -> float:
        """Solve, and return the optimal value.

        :param solver: A cvxpy solver for the conic programs. By default Clarabel; SCS for large
            semidefinite cones; HiGHS for integer decisions.
        :param method: ``"conic"``, ``"cutting_plane"``, ``"working_set"``, ``"first_order"``,
            ``"decomposition"``, or ``"auto"`` for the fastest that is exact.
        :param tol: The relative gap between the bounds at which to stop.
        :param time_limit: Seconds after which to stop with the best decision so far.
        :param verbose: Print the method, and the solver's log or each round's bounds.
        :param solver_options: Passed on to the solver.
        """
        tol = read_number(tol, "tol", strict=True)
        limit = (
            np.inf if time_limit is None else read_number(time_limit, "time_limit", infinite=True)
        )
        if not solver_options.pop("warm_start", True):
            self._memory.start = None
        is_loud = bool(solver_options.pop("solver_verbose", False) or verbose)
        options, deadline = _read_options(solver_options), time.monotonic() + limit
        engine = Solver(_read_solver(solver), options, tol, deadline, is_loud)
        lowering, before = self._lowering, internals.Snapshot.of(self.variables())
        passes, settings = self._passes(), Settings(engine, verbose, self._memory)
        self._bounds = self._choice = None
        try:
            lowered, solution = partitioning.solve(lowering, method, settings)
        except BaseException as error:
            before.restore()
            failed = isinstance(error, cp.SolverError)
            internals.record(self, cp.SOLVER_ERROR if failed else None, None, None)
            raise
        form, chosen = lowered.form, solution.choice
        self._choice = _Run(method, engine.name, chosen.method.name, self._passes() - passes)
        self._record(form, solution)
        pairs = zip(lowered.risks, solution.result.risk_bounds, strict=False)
        self._robust = {id(risk): bounds.upper for risk, bounds in pairs}
        if verbose:
            print(f"{chosen.method.name} ({chosen.reason}): {self.status}, {self._bounds}")
            if self._choice.passes:
                print(f"passes over the Dask samples: {self._choice.passes}")
        self._warn(form, solution)
        return self.value

    def to_cvxpy(self) -> cp.Problem:
        """The exact finite program, as a cvxpy problem over the same variables and parameters.

        It holds the radius and the samples as they are now.
        """
        lowering = Lowering(self, is_frozen=True)  # with variables of its own for the risks
        build = partial(_exported, lowering, isinstance(self.objective, cp.Maximize))
        return ParametricProgram(build, lowering.parameters) if lowering.parameters else build()

    def get_problem_data(self, *args: Any, **kwargs: Any) -> Any:
        """That of :meth:`to_cvxpy`."""
        return self.to_cvxpy().get_problem_data(*args, **kwargs)

    def explain(self) -> str:
        """The structure recognised, the reformulation and its size, the method and why."""
        run = self._choice or _Run("auto", None, "")
        settings = Settings(Solver(run.solver))
        return partitioning.explain(self._lowering, run.asked, settings, run.passes)

    def _passes(self) -> int:
        data = {risk.ball._data for risk in self._lowering.scalar_risks()}
        return sum(each.passes for each in data if isinstance(each, ChunkedSamples))

    def _risks(self) -> list[RiskAtom]:
        """With a supremum for each constraint that holds for every draw."""
        plain = self._lowering.plain
        return risk_atoms([self.objective, *plain, *(limit.risk for limit in self._limits())])

    def _limits(self) -> list[Limit]:
        return self._lowering.limits

    @cached_property
    def _lowering(self) -> Lowering:
        return Lowering(self)

    def _record(self, form: EpigraphForm, solution: Solution) -> None:
        result, value = solution.result, solution.result.value
        if value is None:
            value = {"infeasible": np.inf, "unbounded": -np.inf}.get(result.status.split("_")[0])
            result.upper = np.inf if value is None or not result.proven else value
            result.lower = result.lower if result.proven else -np.inf
            for variable in form.variables:
                internals.set_value(variable, None)
        self._lowering.give_duals(result.duals or form.duals(), solution.duals)
        proven = result.proven and solution.proven and form.is_convex
        proven = proven and all(each.proven for each in result.risk_bounds)
        lower, upper = float(result.lower), float(result.upper)
        if isinstance(self.objective, cp.Maximize):
            lower, upper, value = -upper, -lower, None if value is None else -value
        self._bounds = Bounds(lower, upper, bool(proven))
        internals.record(self, result.status, value, result.stats)

    def _warn(self, form: EpigraphForm, solution: Solution) -> None:
        assert self._bounds is not None
        result, interval = solution.result, f"[{self._bounds.lower:.9g}, {self._bounds.upper:.9g}]"
        message = None
        if result.doubt:
            message = f"The answer ({result.status}, in {interval}) is not proven: {result.doubt}."
        elif result.status == cp.USER_LIMIT:
            message = f"Stopped at a limit, or stalled, with the optimal value in {interval}."
        elif result.status == cp.OPTIMAL_INACCURATE:
            message = (
                f"The optimal value could only be placed in {interval}, which is wider than tol."
            )
        if message:
            cause = f" A chance constraint is not exact: {solution.obstacle}." * bool(
                solution.obstacle
            )
            warnings.warn(message + cause, AccuracyWarning, stacklevel=3)
        for epigraph, outcome in zip(form.epigraphs, result.risk_bounds, strict=False):
            # With no support, a decision that ignores ξ is no cause for alarm.
            confined = epigraph.recognized.model.transport.region is not None
            is_meant = epigraph.name.startswith("supremum")
            if (
                not is_meant
                and (confined or outcome.spent)
                and epigraph.recognized.is_saturated(outcome)
            ):
                message = (
                    f"The ball of {epigraph.name} is saturated: its worst case is the loss's "
                    "maximum on the support, whatever the samples. See wd.critical_radius."
                )
                warnings.warn(message, SaturationWarning, stacklevel=3)

    def _like(self, problem: Any) -> Any:
        """cvxpy's arithmetic on problems returns plain ones."""
        return (
            Problem(problem.objective, problem.constraints)
            if isinstance(problem, cp.Problem)
            else problem
        )

    def __add__(self, other: Any) -> Problem:
        return self._like(super().__add__(other))

    def __radd__(self, other: Any) -> Problem:
        return self._like(
            cp.Problem.__add__(other, self)
            if isinstance(other, cp.Problem)
            else super().__radd__(other)
        )

    def __sub__(self, other: Any) -> Problem:
        return self._like(super().__sub__(other))

    def __neg__(self) -> Problem:
        return self._like(super().__neg__())

    def __mul__(self, other: Any) -> Problem:
        return self._like(super().__mul__(other))

    __rmul__ = __mul__

    def __truediv__(self, other: Any) -> Problem:
        return self._like(super().__truediv__(other))

    def __reduce__(self) -> tuple[Any, ...]:
        outcome = self.status, self.value, self._bounds, self._choice
        return _arrived, (self.objective, self.constraints, outcome)


def _exported(lowering: Lowering, maximise: bool) -> cp.Problem:
    return finite_program(lowering.lowered(), maximise=maximise)


def _read_solver(solver: Any) -> Any:
    if solver is None or isinstance(solver, internals.SolverObject):
        return solver
    if str(solver).upper() not in cp.installed_solvers():
        raise InvalidInputError(f"solver must be one of {cp.installed_solvers()}, not {solver!r}.")
    return solver.upper()


def _read_options(keywords: dict[str, Any]) -> dict[str, Any]:
    """Those of ``solve``'s keywords that are the solver's."""
    for name in (each for each in _OTHER_PROBLEMS if keywords.get(each)):
        raise InvalidInputError(
            f"solve() cannot prove an answer with cvxpy's {name}=. Use problem.to_cvxpy().solve"
            f"({name}=...) for an unchecked one."
        )
    return {k: v for k, v in keywords.items() if k not in _COMPILATION + _OTHER_PROBLEMS}


def _arrived(objective: Any, constraints: list[cp.Constraint], outcome: tuple[Any, ...]) -> Problem:
    """An unpickled problem, whose ids must not collide with those of this process."""
    risks = risk_atoms([objective, *constraints])
    losses = [
        risk.robust_risk.loss for risk in risks if isinstance(risk.robust_risk.loss, cp.Expression)
    ]
    internals.renumber(objective, *constraints, *losses)
    problem = Problem(objective, constraints)
    status, value, problem._bounds, problem._choice = outcome
    internals.record(problem, status, value, None)
    return problem
