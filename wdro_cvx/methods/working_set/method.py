"""When the working set applies, and when it pays."""

from wdro_cvx._backend.program import size_limit, too_large
from wdro_cvx.methods.epigraph import Epigraph, EpigraphForm, Result, Settings
from wdro_cvx.methods.loop import minimise
from wdro_cvx.methods.method import Method
from wdro_cvx.methods.reformulated import Reformulated
from wdro_cvx.methods.working_set.minorant import RowMinorant, with_own_slopes
from wdro_cvx.methods.working_set.tail_rows import generate_rows, keeps_few_rows
from wdro_cvx.reformulation.sorted_average import SortedAverage

_SMALL_PROGRAM = 10_000  # nonzeros that a conic solver takes faster than the working set would
_SMALL_SORTED = 4_000  # the same for a spectral risk, whose levels all share each row
_FEW_BRANCHES = 4  # of a risk measure; every row of the master is repeated for each
_CURVE_WEIGHT = 10  # an exponential cone's cost, against a linear row's
_TALL = 12  # rows for each column, below which most rows would end up in the master anyway
_SMALL_TAIL = 30_000  # nonzeros, as above, against row generation
_WIDE, _TALL_TAIL = 50, 30  # row generation takes so many columns, and up to so many rows for each
_MANY_ROWS = 2_000  # below it, a loss with no finite program is reported as cutting planes


class WorkingSet(Method):
    name = "working_set"
    judges_by_start = True

    def _programs(self, form: EpigraphForm, settings: Settings) -> list[Reformulated]:
        found = (epigraph.reformulated(settings.move_limit) for epigraph in form.epigraphs)
        return [each for each in found if each]

    def _generates_rows(self, form: EpigraphForm, settings: Settings) -> bool:
        """Whether the rows near the tail cost less than the steps that would find the fewest."""
        programs = self._programs(form, settings)
        shapes = [rows.data.shape for each in programs for rows in each.averages]
        is_wide = all(width >= _WIDE and count <= _TALL_TAIL * width for count, width in shapes)
        return bool(shapes) and is_wide and keeps_few_rows(form, programs)

    def obstacle(self, form: EpigraphForm, settings: Settings) -> str | None:
        for epigraph in (each for each in form.epigraphs if not each.recognized.family.program):
            return f"{epigraph.name} has no reformulation: {epigraph.recognized.program_obstacle}"
        if len(self._programs(form, settings)) < len(form.epigraphs):
            raise too_large()
        return None

    def advantage(self, form: EpigraphForm, settings: Settings) -> str | None:
        averages = [rows for each in self._programs(form, settings) for rows in each.averages]
        has_cones = not any(each.recognized.program_obstacle for each in form.epigraphs)
        if form.is_integer and has_cones and any(rows.convex for rows in averages):
            return "with integers, tangents are quicker than cones"
        if not form.is_integer and any(
            isinstance(rows, SortedAverage) and rows.nonzeros > _SMALL_SORTED for rows in averages
        ):
            return "few samples are near the quantile of any level"
        measures = (each.recognized.model.measure for each in form.epigraphs)
        if any(m.is_piecewise_linear and len(m.branches) > _FEW_BRANCHES for m in measures):
            return None
        work = sum(rows.nonzeros * (_CURVE_WEIGHT if rows.convex else 1) for rows in averages)
        tall = any(len(r.data) > _TALL * (r.data.shape[1] + 1) or r.convex for r in averages)
        large = (work > _SMALL_PROGRAM and tall and not form.is_integer) or work > size_limit()
        if work > _SMALL_TAIL and self._generates_rows(form, settings):
            return "few samples are in or near the tail"
        if large and (has_cones or sum(len(rows.data) for rows in averages) > _MANY_ROWS):
            return "there are many more samples than decisions"
        return None

    def describe(self, epigraph: Epigraph, settings: Settings) -> list[str]:
        each = epigraph.reformulated(settings.move_limit)
        return each.describe(with_rows=False) if each else []

    def solve(self, form: EpigraphForm, settings: Settings) -> Result:
        norm, programs = settings.model_norm(form), self._programs(form, settings)
        if self._generates_rows(form, settings):
            return generate_rows(form, programs, settings)
        return minimise(form, [RowMinorant(with_own_slopes(x), norm) for x in programs], settings)
