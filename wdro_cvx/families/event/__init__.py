"""The indicator of a union of polytopes."""

from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.families.event.discrete import discrete_obstacle
from wdro_cvx.families.event.oracle import worst_probability
from wdro_cvx.families.event.structure import Indicator, recognize_event
from wdro_cvx.families.family import Family


def _any_support(transport: Transport) -> bool:
    return True


FAMILY = Family(
    name="event",
    applies=_any_support,
    obstacle=discrete_obstacle,
    recognize=recognize_event,
    worst_case=worst_probability,
    wrap=Indicator,
    has_slopes=False,
)
