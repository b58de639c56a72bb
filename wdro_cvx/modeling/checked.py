"""A last check on a family's bounds, by the loss's own graph."""

from __future__ import annotations

from typing import NamedTuple

from wdro_cvx._backend.numerics import Array, allowed_gap
from wdro_cvx.modeling.recognition import Recognized
from wdro_cvx.proof.bounds import Distribution, RiskBounds, SearchOptions
from wdro_cvx.proof.model import Model

_ROUNDING = 1e-7  # relative: bounds that cross by less have met, as far as an inner solver can tell
VALUE_GAP = 1e-4  # relative: ``value`` is one number, and says so if the interval is wider


class Checked(NamedTuple):
    distribution: Distribution
    lower: float  # the risk under it
    upper: float
    proven: bool
    warning: str | None

    @property
    def value(self) -> float:
        """The dual bound, or the risk that refutes it."""
        return max(self.lower, self.upper)


def check(model: Model, v: Array, bounds: RiskBounds, tol: float) -> Checked:
    """The lower bound comes from the loss itself, not from the structure that was recognised."""
    distribution = bounds.distribution()
    lower = model.measure.value(distribution.losses(v), distribution.mass) - distribution.penalty
    return compared(distribution, lower, bounds, tol)


def compared(distribution: Distribution, lower: float, bounds: RiskBounds, tol: float) -> Checked:
    """Bounds that cross by more than rounding refute the oracle, and are left as they are."""
    upper = float(bounds.upper)
    if bounds.standard_error is not None:
        return Checked(distribution, lower, max(lower, upper), False, None)
    if not (upper == lower or upper - lower >= -allowed_gap(lower, bounds.magnitude, _ROUNDING)):
        crossed = (
            f"The worst case found ({lower:.9g}) exceeds the dual bound ({upper:.9g}), so the "
            "bound is void. If the loss is a SmoothLoss, its curvature is too small."
        )
        return Checked(distribution, lower, upper, False, crossed)
    warning = bounds.doubt and f"The dual bound ({upper:.9g}) is void: {bounds.doubt}."
    if not warning and lower < upper - allowed_gap(lower, bounds.magnitude, tol):
        warning = f"The risk is known only to lie in [{lower:.9g}, {upper:.9g}]."
    proven = bool(bounds.proven and not bounds.doubt)
    return Checked(distribution, lower, max(lower, upper), proven, warning)


def checked_bound(recognized: Recognized) -> Checked:
    """At the variables' current values, for one number."""
    v = recognized.model.decisions.value()
    return check(recognized.condensed, v, recognized.bound(SearchOptions(), v), VALUE_GAP)
