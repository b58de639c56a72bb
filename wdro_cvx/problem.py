"""The problem that users solve."""

from __future__ import annotations

import time
import warnings
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from wdro_cvx._backend import cvxpy_internals as internals
from wdro_cvx.ambiguity.draws import Draw
from wdro_cvx.ambiguity.inputs import read_number
from wdro_cvx.errors import (
    AccuracyWarning,
    InvalidInputError,
    ProgramTooLargeError,
    SaturationWarning,
    UnsupportedLossError,
)
from wdro_cvx.methods import choice
from wdro_cvx.methods.conic import assemble
from wdro_cvx.methods.epigraph import Epigraph, EpigraphForm, Result, Settings
from wdro_cvx.methods.explanation import explanation
from wdro_cvx.methods.reformulated import Reformulated
from wdro_cvx.methods.solver import Solver
from wdro_cvx.modeling.atom import RiskAtom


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
    solver: str | None
    method: str


class Problem(cp.Problem):
    """A cvxpy problem whose objective and constraints may hold worst-case risks."""

    def __init__(self, objective: cp.Minimize | cp.Maximize, constraints: Any = None) -> None:
        super().__init__(objective, constraints)
        self._bounds: Bounds | None = None
        self._choice: _Run | None = None
        self._memory: dict[Any, Any] = {}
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
        return self._memory.get("start")

    @_warm_start.setter
    def _warm_start(self, start: Any) -> None:
        self._memory["start"] = start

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
        :param method: ``"conic"``, ``"cutting_plane"``, ``"working_set"``, or ``"auto"`` for the
            fastest that is exact.
        :param tol: The relative gap between the bounds at which to stop.
        :param time_limit: Seconds after which to stop with the best decision so far.
        :param verbose: Print the method and, round by round, the bounds.
        :param solver_options: Passed on to the solver.
        """
        tol = read_number(tol, "tol", strict=True)
        limit = (
            np.inf if time_limit is None else read_number(time_limit, "time_limit", infinite=True)
        )
        if solver is not None and str(solver).upper() not in cp.installed_solvers():
            raise InvalidInputError(
                f"solver must be one of {cp.installed_solvers()}, not {solver!r}."
            )
        solver_options.pop("warm_start", None)  # cvxpy users pass it by habit; it is always on
        engine = Solver(solver and solver.upper(), solver_options, tol, time.monotonic() + limit)
        form, before = self._lowered(), internals.Snapshot.of(self.variables())
        self._bounds = self._choice = None
        try:
            chosen, result = choice.solve(form, method, Settings(engine, verbose, self._memory))
        except BaseException as error:
            before.restore()
            failed = isinstance(error, cp.SolverError)
            internals.record(self, cp.SOLVER_ERROR if failed else None, None, None)
            raise
        self._choice = _Run(method, engine.name, chosen.method.name)
        self._record(form, result)
        pairs = zip(self._risks(), result.risk_bounds, strict=False)
        self._robust = {id(risk.robust_risk): outcome.upper for risk, outcome in pairs}
        if verbose:
            print(f"{chosen.method.name} ({chosen.reason}): {self.status}, {self._bounds}")
        self._warn(form, result)
        return self.value

    def to_cvxpy(self) -> cp.Problem:
        """The exact finite program, as a plain cvxpy problem over the same variables.

        It holds the radius, and the parameters inside losses, at their current values.
        """
        form = self._lowered()
        for epigraph in form.epigraphs:
            if obstacle := epigraph.recognized.program_obstacle:
                raise UnsupportedLossError(
                    f"{epigraph.name} has no exact finite program: {obstacle}. Solve it with "
                    "method='auto' or method='cutting_plane'."
                )
        try:
            plain = assemble(
                form, [Reformulated.of(epigraph.recognized) for epigraph in form.epigraphs]
            )[0]
        except ProgramTooLargeError as error:
            raise ProgramTooLargeError(f"{error} solve() does not need it.") from None
        if isinstance(self.objective, cp.Maximize):
            return cp.Problem(cp.Maximize(-form.objective), plain.constraints)
        return plain

    def explain(self) -> str:
        """The structure recognised, the reformulation and its size, the method and why."""
        form, run = self._lowered(), self._choice or _Run("auto", None, "")
        return explanation(form, choice.choose(form, run.asked, Settings(Solver(run.solver))))

    def _risks(self) -> list[RiskAtom]:
        found = internals.nodes(self.objective, *self.constraints)
        return list(
            {id(node.robust_risk): node for node in found if isinstance(node, RiskAtom)}.values()
        )

    def _lowered(self) -> EpigraphForm:
        """The problem with a variable in place of each risk."""
        everything = list(internals.nodes(self.objective, *self.constraints))
        for draw in (node for node in everything if isinstance(node, Draw)):
            raise draw.misuse()
        held = {
            id(n.robust_risk) for n in internals.nodes(*self.constraints) if isinstance(n, RiskAtom)
        }
        epigraphs = {
            id(risk.robust_risk): _epigraph(risk, id(risk.robust_risk) in held)
            for risk in self._risks()
        }
        if not self.is_dcp():
            broken = next(part for part in (self.objective, *self.constraints) if not part.is_dcp())
            raise _NotConvexError(
                f"The problem is not convex by cvxpy's rules (DCP), at {broken}. A risk is convex: "
                "minimise it or bound it from above."
            )
        places = {
            id(n): epigraphs[id(n.robust_risk)].variable
            for n in everything
            if isinstance(n, RiskAtom)
        }
        objective = internals.substitute(self.objective.args[0], places)
        return EpigraphForm(
            -objective if isinstance(self.objective, cp.Maximize) else objective,
            [internals.substitute(constraint, places) for constraint in self.constraints],
            list(epigraphs.values()),
            self.variables(),
        )

    def _record(self, form: EpigraphForm, result: Result) -> None:
        value = result.value
        if value is None:
            value = None if result.status == cp.USER_LIMIT else result.lower
            result.upper = np.inf if value is None else value
            for variable in form.variables:
                internals.set_value(variable, None)
        for constraint, duals in zip(self.constraints, result.duals or form.duals(), strict=True):
            internals.copy_duals(duals, constraint)
        proven = (
            result.proven and form.is_convex and all(each.proven for each in result.risk_bounds)
        )
        lower, upper = float(result.lower), float(result.upper)
        if isinstance(self.objective, cp.Maximize):
            lower, upper, value = -upper, -lower, None if value is None else -value
        self._bounds = Bounds(lower, upper, bool(proven))
        internals.record(self, result.status, value, result.stats)

    def _warn(self, form: EpigraphForm, result: Result) -> None:
        assert self._bounds is not None
        interval = f"[{self._bounds.lower:.9g}, {self._bounds.upper:.9g}]"
        if result.status == cp.USER_LIMIT:
            message = f"Stopped at a limit, or stalled, with the optimal value in {interval}."
            warnings.warn(message, AccuracyWarning, stacklevel=3)
        elif result.status == cp.OPTIMAL_INACCURATE:
            message = (
                f"The optimal value could only be placed in {interval}, which is wider than tol."
            )
            warnings.warn(message, AccuracyWarning, stacklevel=3)
        for epigraph, outcome in zip(form.epigraphs, result.risk_bounds, strict=False):
            # With no support, a decision that ignores ξ is no cause for alarm.
            confined = epigraph.recognized.model.transport.region is not None
            if (confined or outcome.spent) and epigraph.recognized.is_saturated(outcome):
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


class _NotConvexError(InvalidInputError, cp.error.DCPError):
    """Users catch it as ours or as cvxpy's."""


def _epigraph(risk: RiskAtom, is_constrained: bool) -> Epigraph:
    recognized = risk.robust_risk.read()
    if risk.robust_risk.name == "probability" and risk.robust_risk.variables:
        raise UnsupportedLossError(
            f"{risk.name()} is not convex in the decisions, so it can only be evaluated. To keep "
            "P(g > 0) below 1 - level, use the constraint wd.cvar(g, ball, level=level) <= 0."
        )
    recognized.check_convex()
    return Epigraph(risk.name(), recognized, cp.Variable(nonneg=risk.is_nonneg()), is_constrained)


def _arrived(objective: Any, constraints: list[cp.Constraint], outcome: tuple[Any, ...]) -> Problem:
    """An unpickled problem, whose ids must not collide with those of this process."""
    risks = [
        node for node in internals.nodes(objective, *constraints) if isinstance(node, RiskAtom)
    ]
    losses = [
        risk.robust_risk.loss for risk in risks if isinstance(risk.robust_risk.loss, cp.Expression)
    ]
    internals.renumber(objective, *constraints, *losses)
    problem = Problem(objective, constraints)
    status, value, problem._bounds, problem._choice = outcome
    internals.record(problem, status, value, None)
    return problem
