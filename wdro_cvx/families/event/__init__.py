"""The indicator of a union of polytopes."""

from wdro_cvx.families.event.oracle import worst_probability
from wdro_cvx.families.event.structure import Indicator, recognize_event
from wdro_cvx.families.family import Family

FAMILY = Family(
    name="event",
    recognize=recognize_event,
    worst_case=worst_probability,
    wrap=Indicator,
    has_slopes=False,
)
