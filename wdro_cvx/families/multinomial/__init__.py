"""The multinomial logistic loss: a log-sum-exp of affine forms of ξ, for p = 1 with no support."""

from wdro_cvx.families.family import Family
from wdro_cvx.families.multinomial.oracle import MultinomialOracle
from wdro_cvx.families.multinomial.program import has_many_rows, reformulate_multinomial
from wdro_cvx.families.multinomial.structure import multinomial_obstacle, recognize_multinomial
from wdro_cvx.proof.search import by_oracle

FAMILY = Family(
    name="multinomial",
    recognize=recognize_multinomial,
    obstacle=multinomial_obstacle,
    worst_case=by_oracle(MultinomialOracle),
    program=reformulate_multinomial,
    prefers_cuts=has_many_rows,
    is_convex_in_xi=True,
)
