"""Certifying a risk: a distribution from below, a dual bound from above."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, field
from typing import Any

import cvxpy as cp
import numpy as np

from wdro_cvx import plots
from wdro_cvx._backend.numerics import Array, allowed_gap
from wdro_cvx.ambiguity.inputs import read_number
from wdro_cvx.ambiguity.samples import Samples
from wdro_cvx.errors import AccuracyWarning, InfiniteRiskError, UnsupportedLossError
from wdro_cvx.modeling.atom import as_atom
from wdro_cvx.modeling.robust_risk import Recognized, RobustRisk
from wdro_cvx.proof.bounds import Distribution, RiskBounds, SearchOptions


@dataclass(frozen=True, eq=False)
class WorstCase:
    """A distribution in the ball, as weighted points."""

    #: Shape (m, d), also when ξ is a scalar.
    points: Array
    #: They sum to 1.
    weights: Array
    #: The index of the sample that each point came from.
    origin: Array
    #: Each point's label, after any flip; None if the ball has no labels.
    y: Array | None

    def __repr__(self) -> str:
        return f"WorstCase({len(self.points):,} points in {self.points.shape[1]} dimensions)"


@dataclass(frozen=True, eq=False, kw_only=True)
class Certificate:
    """Bounds on a risk at one decision, with what is needed to check them."""

    #: The risk under ``worst_case``.
    lower: float
    #: The dual bound at ``multiplier``.
    upper: float
    #: True only if every inner maximum behind ``upper`` is global.
    proven: bool
    #: The risk at radius 0.
    empirical: float
    #: The dual λ of the transport budget; 0 for p = inf, which has none.
    multiplier: float
    #: d(value)/d(radius).
    slope: float
    #: A distribution in the ball whose risk is ``lower``.
    worst_case: WorstCase
    #: False if the supremum is only approached; ``worst_case`` then comes within ``tol`` of it.
    attained: bool
    #: Whether the radius is so large that the value is the loss's maximum on the support.
    saturated: bool
    #: Of a sampled value, from fresh draws; otherwise None.
    standard_error: float | None
    _samples: Samples = field(repr=False)

    def __repr__(self) -> str:
        bounds = f"[{self.lower:.9g}, {self.upper:.9g}]"
        error = "" if self.standard_error is None else f", standard error {self.standard_error:.2g}"
        notes = ["attained" if self.attained else "approached, not attained"]
        notes += ["saturated"] * self.saturated
        return (
            f"Certificate\n"
            f"  worst-case risk  {bounds} ({'proven' if self.proven else 'not proven'}{error})\n"
            f"  empirical risk   {self.empirical:.9g}\n"
            f"  multiplier       {self.multiplier:.6g}\n"
            f"  slope in radius  {self.slope:.6g}\n"
            f"  worst case       {len(self.worst_case.points):,} points, {', '.join(notes)}"
        )

    def plot(self, ax: Any = None, *, columns: Any = None) -> Any:
        """Draw the samples, and where the worst case sends them. Returns the matplotlib axes.

        :param columns: One or two columns, by name or position; by default, those moved most.
        """
        worst = self.worst_case
        flipped = np.zeros(len(worst.origin), dtype=bool)
        if worst.y is not None and self._samples.labels is not None and worst.y.ndim == 1:
            flipped = worst.y != self._samples.labels[worst.origin]
        moves = plots.Arrivals(worst.points, worst.weights, worst.origin, flipped)
        return plots.transport(ax, self._samples, moves, columns)


def certify(risk: cp.Expression, *, tol: float = 1e-6) -> Certificate:
    """Bound a risk from both sides at the variables' current values, whoever chose them.

    :param tol: The relative gap wanted. A wider one comes with a warning.
    """
    robust_risk, tol = as_atom(risk).robust_risk, read_number(tol, "tol", strict=True)
    recognized = robust_risk.read()
    model, v = recognized.model, recognized.model.decisions.value()
    bounds = recognized.family.worst_case(model, v, SearchOptions(tol, loosely=True))
    distribution = bounds.distribution()
    # The lower bound comes from the loss itself, not from the structure that was recognised.
    losses = distribution.losses(v)
    lower = model.measure.value(losses, distribution.mass) - distribution.penalty
    proven = _check(lower, bounds, tol)
    multiplier, slope, saturated = _sensitivity(robust_risk, recognized, v, bounds, tol)
    return Certificate(
        lower=lower,
        upper=max(float(bounds.upper), lower),
        proven=proven,
        empirical=model.empirical(v),
        multiplier=float(bounds.bound_multiplier or multiplier),
        slope=float(slope),
        worst_case=_gather(distribution, robust_risk.ball._samples),
        attained=bool(distribution.attained),
        saturated=bool(saturated),
        standard_error=bounds.standard_error,
        _samples=robust_risk.ball._samples,
    )


def _check(lower: float, bounds: RiskBounds, tol: float) -> bool:
    """Whether the bounds stand as a proof; warns if they are wider than asked or crossed."""
    gap, allowed = bounds.upper - lower, allowed_gap(lower, bounds.magnitude, tol)
    if bounds.standard_error is not None:
        return False
    if not gap >= -allowed_gap(lower, bounds.magnitude, 1e-7):
        message = (
            f"The worst case found ({lower:.9g}) exceeds the dual bound ({bounds.upper:.9g}), so "
            "the bound is void. If the loss is a SmoothLoss, its curvature is too small."
        )
        warnings.warn(message, AccuracyWarning, stacklevel=3)
        return False
    if gap > allowed:
        message = f"The risk is known only to lie in [{lower:.9g}, {bounds.upper:.9g}]."
        warnings.warn(message, AccuracyWarning, stacklevel=3)
    return bool(bounds.proven)


def _sensitivity(
    robust_risk: RobustRisk, recognized: Recognized, v: Array, bounds: RiskBounds, tol: float
) -> tuple[float, float, bool]:
    """The multiplier, the slope, and whether the ball is saturated."""
    transport, radius = robust_risk.ball._transport, robust_risk.ball.radius
    p = transport.p
    if radius and p < np.inf:
        return bounds.multiplier, bounds.multiplier * p * radius ** (p - 1), bounds.saturated
    spread = transport.spread(robust_risk.ball._samples.points) or 1.0
    goal = SearchOptions(min(tol, 1e-8), prove=False)
    if p < np.inf:  # at radius 0, the limits from above
        tiny = 1e-8 * spread
        try:
            nearby = robust_risk.read(tiny).bound(goal, v)
        except (InfiniteRiskError, UnsupportedLossError):
            return np.inf, np.inf, False
        slope = nearby.multiplier * p * tiny ** (p - 1)
        return (slope if p == 1 or slope == 0 else np.inf), slope, False
    step, here = 1e-6 * (radius or spread), recognized.bound(goal, v).lower
    slope = max(robust_risk.read(radius + step).bound(goal, v).lower - here, 0) / step
    return 0.0, slope, recognized.is_saturated(bounds, v)


def _gather(distribution: Distribution, samples: Samples) -> WorstCase:
    """One table, in the order of the samples."""
    point_masses, size = distribution.point_masses, samples.points.shape[1]
    origin = np.concatenate([atoms.origin for atoms in point_masses])
    order = np.argsort(origin, kind="stable")
    places = np.split(
        np.argsort(order), np.cumsum([len(atoms.origin) for atoms in point_masses])[:-1]
    )
    points, labels = np.empty((len(origin), size)), None
    if samples.labels is not None:
        labels = samples.labels[origin[order]]
    for atoms, rows in zip(point_masses, places, strict=True):
        points[rows] = atoms.data()[:, :size]
        if labels is not None and atoms.flipped:
            labels[rows] *= -1
    arrays = points, distribution.mass[order], origin[order], labels
    for array in (each for each in arrays if each is not None):
        array.flags.writeable = False
    return WorstCase(*arrays)
