"""Losses that are the value of a linear program: second stages, and nested maxima."""

from dataclasses import replace

from wdro_cvx.families.family import Family
from wdro_cvx.families.recourse.atom import translate_recourse
from wdro_cvx.families.recourse.costs_oracle import UncertainCostsOracle
from wdro_cvx.families.recourse.program import (
    reformulate_by_copies,
    reformulate_two_stage,
    two_stage_obstacle,
)
from wdro_cvx.families.recourse.search import two_stage_worst_case
from wdro_cvx.families.recourse.structure import (
    is_whole_box,
    recognize_two_stage,
    recognize_uncertain_costs,
    recognize_unlisted,
)
from wdro_cvx.proof.search import by_oracle

FAMILY = Family(
    name="recourse",
    atoms={"Recourse": translate_recourse},
    recognize=recognize_two_stage,
    worst_case=two_stage_worst_case,
    program=reformulate_two_stage,
    program_obstacle=two_stage_obstacle,
    is_convex_in_xi=True,
)
ON_WHOLE_NUMBERS = replace(FAMILY, applies=is_whole_box, recognize=recognize_unlisted)
UNCERTAIN_COSTS = Family(
    name="recourse",
    recognize=recognize_uncertain_costs,
    worst_case=by_oracle(UncertainCostsOracle, takes_options=True),
    program=reformulate_by_copies,
)
