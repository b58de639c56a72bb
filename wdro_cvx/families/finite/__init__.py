"""Losses on a discrete support: ``Points``, or a ``Box`` with integer columns."""

from dataclasses import replace

from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.families.family import Family
from wdro_cvx.families.finite.oracle.link import IntegerLinkOracle
from wdro_cvx.families.finite.oracle.piecewise import IntegerPiecewiseOracle
from wdro_cvx.families.finite.oracle.points import worst_case_on_points
from wdro_cvx.families.finite.program import has_many_pairs, inner_suprema, recognize_pointwise
from wdro_cvx.families.finite.structure import link_obstacle, listing_obstacle
from wdro_cvx.families.link.structure import recognize_link
from wdro_cvx.families.piecewise.program import is_compact, reformulate_piecewise
from wdro_cvx.families.piecewise.structure import recognize_piecewise
from wdro_cvx.proof.search import by_oracle
from wdro_cvx.reformulation.plain import in_cvxpy


def _is_discrete(transport: Transport) -> bool:
    return transport.is_discrete


def _is_integer_box(transport: Transport) -> bool:
    return transport.is_discrete and transport.box is not None


def _has_compact_program(transport: Transport) -> bool:
    """With p = norm = 1 or inf, a coordinate stays or goes as far as it can: a whole step."""
    return _is_integer_box(transport) and is_compact(transport)


_ANY_LOSS = Family(
    name="finite",
    applies=_is_discrete,
    worst_case=worst_case_on_points,
    obstacle=listing_obstacle,
    has_slopes=False,
)
_PIECEWISE = Family(
    name="piecewise, on whole numbers",
    applies=_is_integer_box,
    recognize=recognize_piecewise,
    worst_case=by_oracle(IntegerPiecewiseOracle, takes_options=True),
)
FAMILIES = (
    replace(_PIECEWISE, applies=_has_compact_program, program=reformulate_piecewise),
    replace(
        _ANY_LOSS,
        recognize=recognize_pointwise,
        program=in_cvxpy(inner_suprema, "the dual of the transport LP between samples and points"),
        prefers_cuts=has_many_pairs,
    ),
    _PIECEWISE,
    Family(
        name="link, on whole numbers",
        applies=_is_integer_box,
        recognize=recognize_link,
        worst_case=by_oracle(IntegerLinkOracle, takes_options=True),
        obstacle=link_obstacle,
    ),
    _ANY_LOSS,
)
