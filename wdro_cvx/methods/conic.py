"""The exact finite program, handed whole to a conic solver."""

from __future__ import annotations

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.program import check_size, too_large
from wdro_cvx.methods.epigraph import Epigraph, EpigraphForm, Result, Settings
from wdro_cvx.methods.master import Answer, Master, MasterBlock
from wdro_cvx.methods.method import Method
from wdro_cvx.methods.reformulated import Reformulated
from wdro_cvx.methods.solver import Solved
from wdro_cvx.methods.solver.solved import Precision
from wdro_cvx.methods.verification import cross_check, verify

_FAR = 1e6  # times the size of a feasible point: where the oracles are asked along a ray


class Conic(Method):
    name = "conic"

    def _programs(self, form: EpigraphForm, settings: Settings) -> list[Reformulated]:
        found = [epigraph.reformulated(settings.move_limit) for epigraph in form.epigraphs]
        if None in found:
            raise too_large()
        return [each for each in found if each]

    def obstacle(self, form: EpigraphForm, settings: Settings) -> str | None:
        for epigraph in form.epigraphs:
            if reason := epigraph.recognized.program_obstacle:
                return f"{epigraph.name} has no exact finite program: {reason}"
        for each in self._programs(form, settings):
            check_size(each.program.nonzeros + sum(rows.nonzeros for rows in each.averages))
        return None

    def advantage(self, form: EpigraphForm, settings: Settings) -> str:
        return "every risk has an exact program of modest size"

    def describe(self, epigraph: Epigraph, settings: Settings) -> list[str]:
        each = epigraph.reformulated(settings.move_limit)
        return each.describe(with_rows=True) if each else []

    def solve(self, form: EpigraphForm, settings: Settings) -> Result:
        programs, master = self._programs(form, settings), Master(form, settings)
        blocks = [MasterBlock(*each.written_out()) for each in programs]
        answer = master.solve(blocks, Precision(settings.tol))
        return concluded(form, master, answer, programs, settings)


def concluded(
    form: EpigraphForm,
    master: Master,
    answer: Answer,
    programs: list[Reformulated],
    settings: Settings,
) -> Result:
    """What the oracles make of the answer to these programs, or to a relaxation of them."""
    solved, result = answer.solved, Result.of(answer.solved)
    if solved.has_point:
        result.duals, result.rates = form.duals(), answer.rates
        pairs = zip(programs, answer.split(solved.x), strict=True)
        verify(form, result, [each.multiplier(x) for each, x in pairs], settings)
        if solved.is_interrupted and not result.gap_is_within(settings.tol):
            result.status = cp.USER_LIMIT
    elif solved.status == cp.UNBOUNDED:
        result = checked_ray(form, master, solved, settings)
    if len(solved.units):
        cross_check(form, result, answer.split(solved.units), settings)
    return result


def checked_ray(form: EpigraphForm, master: Master, solved: Solved, settings: Settings) -> Result:
    """Unbounded, if the oracles agree with the program at its point and far along its ray."""
    assert solved.ray is not None
    head, ends = master.compiled.form, []
    length = (
        _FAR
        * max(np.abs(solved.x / solved.units).max(), 1)
        / np.abs(solved.ray / solved.units).max()
    )
    for x in (solved.x, solved.x + length * solved.ray):
        master.compiled.unpack(x, solved.y)
        ends.append(Result(cp.OPTIMAL, -np.inf))
        verify(form, ends[-1], [None] * len(form.epigraphs), settings)
    result, promised = Result.of(solved), length * head.c @ solved.ray[: len(head.c)]
    is_sure = all(bounds.proven for end in ends for bounds in end.risk_bounds)
    if not (is_sure and ends[1].upper <= ends[0].upper + promised / 2 < np.inf):
        result.proven, result.doubt = False, "the risks do not fall along the solver's ray"
    return result
