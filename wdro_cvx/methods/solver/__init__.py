"""The one place where a solver's output becomes a claim, for every method and solver."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.compiled import Compiled
from wdro_cvx._backend.cvxpy_internals import record
from wdro_cvx._backend.dense.interior_point import suits
from wdro_cvx._backend.solvers import DENSE, Request, UnsuitableSolverError
from wdro_cvx._backend.standard_form import StandardForm
from wdro_cvx.errors import SolverFailedError
from wdro_cvx.methods.solver.continuous import Continuous
from wdro_cvx.methods.solver.integers import minimise_mixed
from wdro_cvx.methods.solver.solved import Precision, Solved, failure

__all__ = ["Solved", "Solver", "failure"]

_DENSE_MARGIN = 1e-2  # of the gap that is wanted
LARGE_MATRIX = 30  # from this side on, SCS beats Clarabel on a semidefinite cone by far


@dataclass(eq=False)
class Solver:
    """The user's choices, and what earlier programs of one solve have taught."""

    name: Any = None
    options: dict[str, Any] = field(default_factory=dict)
    tol: float = 1e-6
    deadline: float = np.inf
    verbose: bool = False
    _continuous: Continuous = field(default_factory=Continuous)

    def solve(self, problem: cp.Problem, gap: float | None = None) -> Solved:
        """Minimise. The variables and constraints get the answer, if there is a point."""
        compiled = Compiled(problem.objective.args[0], problem.constraints)
        solved = self.minimise(compiled.form, Precision(gap or self.tol))
        if solved.has_point:
            compiled.unpack(solved.x, solved.y)
            record(problem, solved.status, solved.value, solved.stats)
        return solved

    def minimise(self, form: StandardForm, precision: Precision) -> Solved:
        accuracy = min(max(self.tol * 1e-3, 1e-12), 1e-9)
        ours = Request(cp.CLARABEL, {}, accuracy, self.tol / 10, precision.deadline(self.deadline))
        sides = [cone.side for cone, _ in form.blocks if cone.kind == "semidefinite"]
        default = cp.SCS if max(sides, default=0) > LARGE_MATRIX else cp.CLARABEL
        if not (self.name or self.options) and suits(form):
            default = DENSE
        theirs = replace(
            ours,
            solver=self.name or (cp.HIGHS if len(form.integers) else default),
            options=self.options,
            verbose=self.verbose and precision.is_whole,
        )
        if default == DENSE:  # each digit costs a dear step, and the last ones are seldom needed
            theirs = replace(theirs, accuracy=_DENSE_MARGIN * min(precision.gap, 1e-3))
        requests = [theirs] if theirs.name == cp.CLARABEL else [theirs, ours]
        try:
            if len(form.integers):
                return minimise_mixed(form, theirs, ours, precision)
            return self._continuous.minimise(form, requests, precision)
        except UnsuitableSolverError as error:
            raise SolverFailedError(str(error)) from None
