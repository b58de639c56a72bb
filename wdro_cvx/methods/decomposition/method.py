"""When decomposition applies, and when it pays."""

from wdro_cvx._backend.program import too_large
from wdro_cvx.families.recourse.search import prefers_all_pieces
from wdro_cvx.methods.decomposition.relaxation import takes_copies
from wdro_cvx.methods.decomposition.rounds import Rounds, is_two_stage
from wdro_cvx.methods.epigraph import Epigraph, EpigraphForm, Result, Settings
from wdro_cvx.methods.method import Method

_MANY_SAMPLES = 50_000  # each has rows of its own in the master, which other methods add up


class Decomposition(Method):
    name = "decomposition"

    def obstacle(self, form: EpigraphForm, settings: Settings) -> str | None:
        if not any(map(is_two_stage, form.epigraphs)):
            return "no risk has a second stage, or more pieces than are worth writing out"
        for epigraph in (each for each in form.epigraphs if not is_two_stage(each)):
            if reason := epigraph.recognized.program_obstacle:
                return f"{epigraph.name} has no exact finite program: {reason}"
            if epigraph.reformulated(float("inf")) is None:
                raise too_large()
        return None

    def advantage(self, form: EpigraphForm, settings: Settings) -> str | None:
        models = [each.recognized.model for each in form.epigraphs if is_two_stage(each)]
        if all(map(prefers_all_pieces, models)) or max(m.count for m in models) > _MANY_SAMPLES:
            return None
        return "few of the loss's very many pieces matter"

    def describe(self, epigraph: Epigraph, settings: Settings) -> list[str]:
        if not is_two_stage(epigraph):
            each = epigraph.reformulated(float("inf"))
            return each.describe(with_rows=True) if each else []
        has_copies = takes_copies(epigraph.recognized.model, is_integer=False)
        kind = "a copy of the linear program" if has_copies else "a Benders cut"
        return [f"reformulation: none; each worst-case outcome found gives {kind}"]

    def solve(self, form: EpigraphForm, settings: Settings) -> Result:
        return Rounds(form, settings).run()
