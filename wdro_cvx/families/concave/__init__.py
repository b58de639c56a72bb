"""Maxima of concave functions of ξ: the general case of Esfahani and Kuhn 2018, theorem 4.2."""

from dataclasses import replace

from wdro_cvx.families import general
from wdro_cvx.families.concave.oracle import concave_worst_case, worst_case_if_concave
from wdro_cvx.families.concave.program import is_large_and_smooth, reformulate_concave
from wdro_cvx.families.concave.structure import has_signs, recognize_concave
from wdro_cvx.families.family import Family

FAMILY = Family(
    name="concave",
    recognize=recognize_concave,
    fits=has_signs,
    worst_case=concave_worst_case,
    program=reformulate_concave,
    prefers_cuts=is_large_and_smooth,
)
#: The general family, with this one's oracle at any decision that leaves the loss of this form.
OR_GENERAL = replace(general.FAMILY, worst_case=worst_case_if_concave)
