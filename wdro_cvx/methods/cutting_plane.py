"""Cutting planes (Kelley 1960), stabilised by the proximal steps of ``descent.py``."""

from __future__ import annotations

import numpy as np

from wdro_cvx.methods.cuts import Cuts
from wdro_cvx.methods.epigraph import Epigraph, EpigraphForm, Result, Settings
from wdro_cvx.methods.link_cuts import LinkCuts
from wdro_cvx.methods.loop import minimise
from wdro_cvx.methods.method import Method
from wdro_cvx.methods.minorant import Minorant
from wdro_cvx.methods.reformulated import Reformulated
from wdro_cvx.methods.working_set.minorant import RowMinorant


class CuttingPlane(Method):
    name = "cutting_plane"
    judges_by_start = True

    def obstacle(self, form: EpigraphForm, settings: Settings) -> None:
        return None

    def advantage(self, form: EpigraphForm, settings: Settings) -> str:
        return "it takes any risk"

    def _program(self, epigraph: Epigraph, settings: Settings) -> Reformulated | None:
        """A risk's own rows model it better than cuts do, unless cuts were asked for."""
        if settings.is_forced and not epigraph.recognized.program_obstacle:
            return None
        return epigraph.reformulated(settings.move_limit)

    def describe(self, epigraph: Epigraph, settings: Settings) -> list[str]:
        if program := self._program(epigraph, settings):
            return program.describe(with_rows=False)
        size = epigraph.recognized.model.decisions.size - 1
        return [
            "reformulation: none; each worst case found gives a linear cut",
            f"size:          {size:,} decision entries in the master program",
        ]

    def solve(self, form: EpigraphForm, settings: Settings) -> Result:
        minorants: list[Minorant] = []
        for epigraph in form.epigraphs:
            program = self._program(epigraph, settings)
            if program and (program.program.is_linear or not form.is_integer):
                minorants.append(RowMinorant(program, settings.model_norm(form)))
            else:
                takes_cones = settings.model_norm(form) == 2
                kind = LinkCuts if takes_cones and LinkCuts.suits(epigraph.recognized) else Cuts
                arguments = settings.tol, settings.solver.deadline, epigraph.memory
                minorants.append(kind(epigraph.recognized, *arguments))
        result = minimise(form, minorants, settings)
        groups = (group for each in form.epigraphs for group in each.recognized.model.groups)
        if any(group.reach < np.inf for group in groups) and not all(
            isinstance(each, RowMinorant) for each in minorants
        ):
            result.proven = False
            result.doubt = "cuts may move a cell's mean further than its samples can go"
        return result
