"""The exact finite program, handed whole to a conic solver."""

from __future__ import annotations

import cvxpy as cp

from wdro_cvx._backend import program as programs
from wdro_cvx._backend.program import Emitted
from wdro_cvx.methods.epigraph import Epigraph, EpigraphForm, Result, Settings, verify
from wdro_cvx.methods.method import Method
from wdro_cvx.methods.reformulated import Reformulated


class Conic(Method):
    name = "conic"

    def obstacle(self, form: EpigraphForm, settings: Settings) -> str | None:
        for epigraph in form.epigraphs:
            if reason := epigraph.recognized.program_obstacle:
                return f"{epigraph.name} has no exact finite program: {reason}"
        for epigraph in form.epigraphs:
            each = epigraph.reformulated(settings.move_limit)
            if each:
                nonzeros = each.program.nonzeros + sum(rows.nonzeros for rows in each.averages)
            if not each or nonzeros > programs.MAX_NONZEROS:
                raise programs.too_large()
        return None

    def advantage(self, form: EpigraphForm, settings: Settings) -> str:
        return "every risk has an exact program of modest size"

    def describe(self, epigraph: Epigraph, settings: Settings) -> list[str]:
        each = epigraph.reformulated(settings.move_limit)
        return each.describe(with_rows=True) if each else []

    def solve(self, form: EpigraphForm, settings: Settings) -> Result:
        found = (epigraph.reformulated(settings.move_limit) for epigraph in form.epigraphs)
        return solve_conic(form, [each for each in found if each], settings)


def assemble(form: EpigraphForm, programs: list[Reformulated]) -> tuple[cp.Problem, list[Emitted]]:
    pairs = [e.emit(*each.written_out()) for e, each in zip(form.epigraphs, programs, strict=True)]
    constraints = [constraint for _, added in pairs for constraint in added]
    problem = cp.Problem(cp.Minimize(form.objective), form.constraints + constraints)
    return problem, [emitted for emitted, _ in pairs]


def solve_conic(form: EpigraphForm, programs: list[Reformulated], settings: Settings) -> Result:
    problem, emitted = assemble(form, programs)
    solved = settings.solver.solve(problem)
    result = Result(solved.status, solved.lower, proven=solved.proven, stats=solved.stats)
    if not solved.has_point:
        return result
    result.duals = form.duals()
    hints = [
        reformulation.multiplier(each.value())
        for reformulation, each in zip(programs, emitted, strict=True)
    ]
    verify(form, result, hints, settings)
    result.magnitude = max(result.magnitude, solved.magnitude)
    if result.gap_is_within(settings.tol):
        return result
    # A minimum that cannot be told from 0 has no relative gap, and is judged by the data's size.
    gap, nearest = result.upper - result.lower, min(abs(result.lower), abs(result.upper))
    if not nearest <= 1e3 * gap <= 10 * settings.tol * solved.unit():
        result.status = cp.USER_LIMIT if settings.is_late else cp.OPTIMAL_INACCURATE
    return result
