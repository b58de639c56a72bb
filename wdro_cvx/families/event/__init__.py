"""The indicator of a union of polytopes."""

from wdro_cvx.families.event.oracle import EventOracle
from wdro_cvx.families.event.structure import Indicator, recognize_event
from wdro_cvx.families.family import Family
from wdro_cvx.proof.search import by_oracle

FAMILY = Family(
    name="event",
    recognize=recognize_event,
    worst_case=by_oracle(EventOracle),
    wrap=Indicator,
    has_slopes=False,
)
