"""A problem with each risk replaced by a variable, and what a method makes of it."""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.compiled import Compiled
from wdro_cvx._backend.cvxpy_internals import Snapshot, duals_of
from wdro_cvx._backend.numerics import Array, allowed_gap
from wdro_cvx._backend.program import Emitted
from wdro_cvx.errors import ProgramTooLargeError
from wdro_cvx.methods.reformulated import Reformulated
from wdro_cvx.methods.solver import Solved, Solver
from wdro_cvx.methods.warm_start import WarmStart
from wdro_cvx.modeling.robust_risk import Recognized
from wdro_cvx.proof.bounds import Memory as SearchMemory
from wdro_cvx.proof.bounds import RiskBounds

_STANDARD_ERRORS = 6  # by which the bounds on a sampled value may differ


@dataclass(frozen=True, eq=False)
class Epigraph:
    """One risk. The problem is convex and never gains from a larger ``variable``."""

    name: str
    recognized: Recognized
    variable: cp.Variable
    is_constrained: bool
    memory: SearchMemory = field(default_factory=dict)  # the local maxima found so far
    _programs: dict[float, Reformulated | None] = field(default_factory=dict)

    def reformulated(self, move_limit: float) -> Reformulated | None:
        """None if its family has no program, or the program is past the size limit."""
        if move_limit not in self._programs:
            self._programs[move_limit] = None
            if self.recognized.family.program:
                with suppress(ProgramTooLargeError):
                    self._programs[move_limit] = Reformulated.of(self.recognized, move_limit)
        return self._programs[move_limit]

    def forgo_program(self, move_limit: float) -> None:
        self._programs[move_limit] = None

    @property
    def is_relaxed(self) -> bool:
        """Whether its last program limits the moves, and so may lie below the risk."""
        last = list(self._programs.values())[-1:]
        return any(each and not each.reformulation.is_exact for each in last)

    @cached_property
    def stand_ins(self) -> tuple[list[cp.Expression], list[cp.Constraint]]:
        return self.recognized.model.decisions.stand_ins()

    def constraints(self) -> list[cp.Constraint]:
        """Its exact program, in cvxpy."""
        program, value = Reformulated.of(self.recognized).written_out()
        emitted = Emitted(program, self.stand_ins[0])
        return [
            *self.stand_ins[1],
            *emitted.constraints,
            emitted.expression(value) <= self.variable,
        ]


def has_integers(constraints: list[cp.Constraint], variables: list[cp.Variable]) -> bool:
    sets = any(isinstance(each, cp.FiniteSet) for each in constraints)
    return sets or any(v.attributes["integer"] or v.attributes["boolean"] for v in variables)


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
        return has_integers(self.constraints, self.variables)

    @property
    def is_convex(self) -> bool:
        return all(epigraph.recognized.model.is_convex for epigraph in self.epigraphs)

    @property
    def trivial_bound(self) -> float:
        """A lower bound that needs no solving."""
        return 0.0 if self.objective.is_nonneg() else -np.inf

    def duals(self) -> list[Snapshot]:
        return [duals_of(constraint) for constraint in self.constraints]


@dataclass(eq=False)
class Memory:
    """What one solve of a problem leaves for the next."""

    start: WarmStart | None = None
    selection: Any = None  # of the samples, by the first-order method
    _parts: list[Any] = field(default_factory=list)
    _compiled: Compiled | None = None

    def compiled(self, form: EpigraphForm) -> Compiled:
        """The problem less its risks. It watches each risk's variable, then its decisions."""
        inputs = [v for each in form.epigraphs for v in each.recognized.model.decisions.inputs]
        parts = [form.objective, *form.constraints, *(e.variable for e in form.epigraphs), *inputs]
        # A stand-in for an input that breaks cvxpy's rules holds its parameters' values.
        is_same = [*map(id, parts)] == [*map(id, self._parts)] and all(v.is_dcp() for v in inputs)
        if self._compiled and is_same:
            if self._compiled.has_parameters:
                self._compiled.refresh()
            return self._compiled
        watched = [part for each in form.epigraphs for part in (each.variable, *each.stand_ins[0])]
        ties = [tie for each in form.epigraphs for tie in each.stand_ins[1]]
        entries = cp.hstack(watched) if watched else None
        self._compiled, self._parts = (
            Compiled(form.objective, form.constraints + ties, entries),
            parts,
        )
        return self._compiled


@dataclass(frozen=True)
class Settings:
    solver: Solver
    verbose: bool = False
    memory: Memory = field(default_factory=Memory)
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
    proven: bool = True  # the lower bound, or the verdict
    duals: list[Snapshot] | None = None
    stats: Any = None
    risk_bounds: list[RiskBounds] = field(default_factory=list)
    magnitude: float = 0.0  # of the objective's terms
    unit: float = 0.0  # of the objective, for a minimum that is 0
    noise: float = 0.0  # the objective's standard error, if a risk is sampled
    rates: Array | None = None  # of the objective in each risk, by the duals that proved ``lower``
    doubt: str | None = None  # why it is not proven
    is_feasible: bool = True  # False if the decision may break a constraint on a risk
    is_refuted: bool = False  # the checks contradict the method, so no other method can be trusted

    @staticmethod
    def of(solved: Solved) -> Result:
        result = Result(solved.status, solved.lower, proven=solved.proven, stats=solved.stats)
        result.magnitude, result.unit, result.doubt = solved.magnitude, solved.unit, solved.doubt
        return result

    def gap_is_within(self, tol: float) -> bool:
        """A minimum that cannot be told from 0 has no relative gap, and is judged by ``unit``."""
        gap = self.upper - self.lower - _STANDARD_ERRORS * self.noise
        is_zero = min(abs(self.lower), abs(self.upper)) <= gap <= 1e-2 * tol * self.unit
        return gap < np.inf and (is_zero or gap <= allowed_gap(self.upper, self.magnitude, tol))

    def is_near_zero(self, tol: float) -> bool:
        """Whether the gap is within ``tol`` only by ``unit``."""
        return self.gap_is_within(tol) and not replace(self, unit=0.0).gap_is_within(tol)

    def refute(self, reason: str) -> None:
        self.lower, self.proven, self.doubt, self.is_refuted = -np.inf, False, reason, True
