"""The problem with something simpler in place of its chance constraints."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import cvxpy as cp
import numpy as np

from wdro_cvx.constraints.block import Block
from wdro_cvx.constraints.generation import Solution, blocks_of, generate, stacks_of
from wdro_cvx.constraints.limits import Limit
from wdro_cvx.errors import InfiniteRiskError, SolverFailedError
from wdro_cvx.methods.epigraph import EpigraphForm, Settings


@dataclass(eq=False)
class Approximation:
    """Constraints and convex limits that restrict chance constraints, or relax them."""

    constraints: list[cp.Constraint] = field(default_factory=list)
    limits: list[Limit] = field(default_factory=list)
    obstacles: list[str] = field(default_factory=list)  # to a relaxation's being exact
    binaries: int = 0

    def __add__(self, other: Approximation) -> Approximation:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Approximation(*(ours + theirs for ours, theirs in pairs))


@dataclass(frozen=True, eq=False)
class Subproblem:
    form: EpigraphForm
    blocks: list[Block]  # they keep their rows from one solve to the next
    method: str
    settings: Settings

    def minimising(self, objective: cp.Expression, *constraints: cp.Constraint) -> Subproblem:
        constraints = (*self.form.constraints, *constraints)
        return replace(
            self, form=replace(self.form, objective=objective, constraints=[*constraints])
        )

    def with_solver(self, **changes: Any) -> Subproblem:
        solver = replace(self.settings.solver, **changes)
        return replace(self, settings=replace(self.settings, solver=solver))

    def solve(self, approximation: Approximation) -> Solution:
        form = self.minimising(self.form.objective, *approximation.constraints).form
        stacks = stacks_of(approximation.limits)
        more = [block for stack in stacks for block in blocks_of(stack, self.method)]
        return generate(form, self.blocks + more, self.method, self.settings)

    def attempt(self, approximation: Approximation) -> Solution | None:
        """None if the solver fails, or no decision makes one of the limits finite."""
        try:
            return self.solve(approximation)
        except (InfiniteRiskError, SolverFailedError):
            return None

    def lower_bound(self, alternatives: list[Approximation]) -> float:
        """On the minimum, given that one of the alternatives holds; proven, or else -inf."""
        least = np.inf
        for each in alternatives:
            solution = None if self.settings.is_late else self.attempt(each)
            if not (solution and solution.result.proven and solution.result.lower > -np.inf):
                return -np.inf
            least = min(least, solution.result.lower)
        return least
