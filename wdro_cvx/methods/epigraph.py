"""A problem with each risk replaced by a variable, and what a method makes of it."""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.cvxpy_internals import Snapshot, duals_of, set_value
from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import allowed_gap
from wdro_cvx._backend.program import Emitted, Program
from wdro_cvx.errors import ProgramTooLargeError
from wdro_cvx.methods.reformulated import Reformulated
from wdro_cvx.methods.solver import Solver
from wdro_cvx.modeling.robust_risk import Recognized
from wdro_cvx.proof.bounds import RiskBounds, SearchOptions


@dataclass(frozen=True, eq=False)
class Epigraph:
    """One risk. The problem is convex and never gains from a larger ``variable``."""

    name: str
    recognized: Recognized
    variable: cp.Variable
    is_constrained: bool
    memory: dict[Any, Any] = field(default_factory=dict)  # the local maxima found so far
    _programs: dict[float, Reformulated | None] = field(default_factory=dict)

    def reformulated(self, move_limit: float) -> Reformulated | None:
        """None if its family has no program, or the program is past the size limit."""
        if move_limit not in self._programs:
            self._programs[move_limit] = None
            if self.recognized.family.program:
                with suppress(ProgramTooLargeError):
                    self._programs[move_limit] = Reformulated.of(self.recognized, move_limit)
        return self._programs[move_limit]

    @property
    def is_relaxed(self) -> bool:
        """Whether its last program limits the moves, and so may lie below the risk."""
        last = list(self._programs.values())[-1:]
        return any(each and not each.reformulation.is_exact for each in last)

    @cached_property
    def stand_ins(self) -> tuple[list[cp.Expression], list[cp.Constraint]]:
        return self.recognized.model.decisions.stand_ins()

    def emit(self, program: Program, bounds: Linear) -> tuple[Emitted, list[cp.Constraint]]:
        """Constraints under which the variable is at least each bound. That one comes last."""
        parts, ties = self.stand_ins
        emitted = Emitted(program, parts)
        above = [emitted.expression(bounds) <= self.variable] if bounds.height else []
        return emitted, [*ties, *emitted.constraints, *above]


@dataclass(frozen=True, eq=False)
class EpigraphForm:
    objective: cp.Expression  # to minimise
    constraints: list[cp.Constraint]
    epigraphs: list[Epigraph]
    variables: list[cp.Variable]  # the user's

    @property
    def all_variables(self) -> list[cp.Variable]:
        return [*self.variables, *(epigraph.variable for epigraph in self.epigraphs)]

    @cached_property
    def is_integer(self) -> bool:
        return any(v.attributes["integer"] or v.attributes["boolean"] for v in self.variables)

    @property
    def is_convex(self) -> bool:
        return all(epigraph.recognized.model.is_convex for epigraph in self.epigraphs)

    @property
    def trivial_bound(self) -> float:
        """A lower bound that needs no solving."""
        return 0.0 if self.objective.is_nonneg() else -np.inf

    def duals(self) -> list[Snapshot]:
        return [duals_of(constraint) for constraint in self.constraints]


@dataclass(frozen=True)
class Settings:
    solver: Solver
    verbose: bool = False
    memory: dict[Any, Any] = field(default_factory=dict)  # kept between solves, for warm starts
    #: Moves are modelled up to this many times the length that would spend the budget.
    move_limit: float = np.inf
    #: Whether the user named the method.
    is_forced: bool = False

    @property
    def tol(self) -> float:
        return self.solver.tol

    def model_norm(self, form: EpigraphForm) -> float:
        """2, or inf for a solver that takes no cones."""
        return (
            2 if self.solver.name in {None, cp.CLARABEL, cp.SCS} and not form.is_integer else np.inf
        )

    @property
    def is_late(self) -> bool:
        return time.monotonic() > self.solver.deadline


@dataclass(eq=False)
class Result:
    """A method's answer. If there is a decision, the user's variables hold it."""

    status: str
    lower: float
    upper: float = np.inf
    value: float | None = None
    proven: bool = True  # the lower bound
    duals: list[Snapshot] | None = None
    stats: Any = None
    risk_bounds: list[RiskBounds] = field(default_factory=list)
    magnitude: float = 0.0

    def gap_is_within(self, tol: float) -> bool:
        gap = self.upper - self.lower
        return gap < np.inf and gap <= allowed_gap(self.upper, self.magnitude, tol)


def verify(
    form: EpigraphForm, result: Result, hints: list[float | None], settings: Settings
) -> None:
    """Bound each risk at the decision by our own dual, and from that the objective."""
    tol, result.risk_bounds, result.magnitude = settings.tol, [], 0.0
    for epigraph, hint in zip(form.epigraphs, hints, strict=True):
        claimed = float(epigraph.variable.value)
        enough = claimed + 0.01 * tol * abs(claimed)
        goal = SearchOptions(
            tol / 2, hint, enough, deadline=settings.solver.deadline, memory=epigraph.memory
        )
        result.risk_bounds.append(bounds := epigraph.recognized.bound(goal))
        set_value(epigraph.variable, np.array(bounds.upper))
    result.value = result.upper = float(form.objective.value)
    # How much the objective would move if every term of every risk changed by its own size.
    for epigraph, bounds in zip(form.epigraphs, result.risk_bounds, strict=True):
        set_value(epigraph.variable, np.array(bounds.upper + 1e-3 * bounds.magnitude))
        result.magnitude += 1e3 * abs(float(form.objective.value) - result.value)
        set_value(epigraph.variable, np.array(bounds.upper))
    if not _is_feasible(form, result.risk_bounds, tol):
        result.upper = np.inf
    noise = 10 * sum(each.standard_error or 0.0 for each in result.risk_bounds)
    crossing = allowed_gap(result.upper, result.magnitude, 10 * tol) + noise
    is_sure = result.risk_bounds and not any(epigraph.is_constrained for epigraph in form.epigraphs)
    if is_sure and result.lower > result.upper + crossing:
        result.lower = -np.inf  # the decision refutes the solver's bound
    result.lower = min(max(result.lower, form.trivial_bound), result.upper)


def _is_feasible(form: EpigraphForm, risk_bounds: list[RiskBounds], tol: float) -> bool:
    """Whether the constraints on risks hold, once each risk is given its tolerance."""
    held = [
        (s.variable, o)
        for s, o in zip(form.epigraphs, risk_bounds, strict=True)
        if s.is_constrained
    ]
    ids = {variable.id for variable, _ in held}
    tied = [c for c in form.constraints if any(v.id in ids for v in c.variables())]
    for variable, bounds in held:
        room = tol * max(bounds.magnitude, 1e-3) + 6 * (bounds.standard_error or 0.0)
        set_value(variable, np.array(bounds.upper - room))
    feasible = all(np.max(constraint.violation()) <= 0 for constraint in tied)
    for variable, bounds in held:
        set_value(variable, np.array(bounds.upper))
    return feasible
