"""Certifying a risk: a distribution from below, a dual bound from above."""

from __future__ import annotations

import time
import warnings
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from wdro_cvx import plots
from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.ball import Data
from wdro_cvx.ambiguity.inputs import is_dask, read_number
from wdro_cvx.ambiguity.rows import is_sparse, stacked
from wdro_cvx.ambiguity.samples import Samples
from wdro_cvx.errors import AccuracyWarning, InfiniteRiskError, UnsupportedLossError
from wdro_cvx.modeling.atom import as_atom
from wdro_cvx.modeling.checked import check
from wdro_cvx.modeling.chunked.checked import checked_value, lifted
from wdro_cvx.modeling.chunked.risk import ChunkedRisk, in_chunks
from wdro_cvx.modeling.entries import entries
from wdro_cvx.modeling.robust_risk import RobustRisk
from wdro_cvx.proof.bounds import Distribution, RiskBounds, SearchOptions

_RADIUS_STEP = 1e-6  # relative, for a difference quotient: kinks are rarely closer than that
_FINE_TOL = 1e-8  # so that the quotient keeps two digits
_TINY_RADIUS = 1e-8  # of the samples' spread; it stands for the limit from above at radius 0


@dataclass(frozen=True, eq=False)
class WorstCase:
    """A distribution in the ball, as weighted points. For Dask samples its arrays are Dask's."""

    _rows: Any  # for sparse samples, those samples and their moves
    #: They sum to 1.
    weights: Array
    #: The index of the sample that each point came from.
    origin: Array
    #: Each point's label, after any flip; None if the ball has no labels.
    y: Array | None

    @cached_property
    def points(self) -> Array:
        """Shape (m, d), also when ξ is a scalar; (m, T, d) when it is a matrix.

        For sparse samples, this dense array is built when it is first read.
        """
        if is_dask(self._rows):
            return self._rows
        points = self._rows.toarray() if is_sparse(self._rows) else np.asarray(self._rows)
        points.flags.writeable = False
        return points

    def __repr__(self) -> str:
        return f"WorstCase({len(self.weights):,} points in {self._rows[0].size} dimensions)"


@dataclass(frozen=True, eq=False, kw_only=True)
class Certificate:
    """Bounds on a risk at one decision, with what is needed to check them."""

    #: The risk under ``worst_case``.
    lower: float
    #: The dual bound at ``multiplier``. It is below ``lower`` only if it has been refuted.
    upper: float
    #: True only if every inner maximum behind ``upper`` is global.
    proven: bool
    #: The risk at radius 0.
    empirical: float
    #: The dual λ of the transport budget; 0 for p = inf, which has none.
    multiplier: float
    #: d(value)/d(radius); NaN if the time ran out, or if it would need Dask samples in memory.
    slope: float
    #: A distribution in the ball whose risk is ``lower``.
    worst_case: WorstCase
    #: False if the supremum is only approached; ``worst_case`` then comes within ``tol`` of it.
    attained: bool
    #: Whether the radius is so large that the value is the loss's maximum on the support.
    saturated: bool
    #: Of a sampled value, from fresh draws; otherwise None.
    standard_error: float | None
    _samples: Data = field(repr=False)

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
            f"  worst case       {len(self.worst_case.weights):,} points, {', '.join(notes)}"
        )

    def plot(self, ax: Any = None, *, columns: Any = None) -> Any:
        """Draw the samples, and where the worst case sends them. Returns the matplotlib axes.

        :param columns: One or two columns, by name or position; by default, those moved most.
        """
        worst, samples = self.worst_case, self._samples.gathered()
        points, weights, origin = map(np.asarray, (worst.points, worst.weights, worst.origin))
        flipped = np.zeros(len(origin), dtype=bool)
        if worst.y is not None and samples.labels is not None and worst.y.ndim == 1:
            flipped = np.asarray(worst.y) != samples.labels[origin]
        moves = plots.Arrivals(points.reshape(len(origin), -1), weights, origin, flipped)
        return plots.transport(ax, samples, moves, columns)


def certify(risk: cp.Expression, *, tol: float = 1e-6, time_limit: float | None = None) -> Any:
    """Bound a risk from both sides at the variables' current values, whoever chose them.

    Returns a :class:`Certificate`; for a vector or a matrix, a list of them in row-major order.

    :param tol: The relative gap wanted. A wider one comes with a warning.
    :param time_limit: Seconds after which to stop with the bounds so far.
    """
    atom, tol = as_atom(risk, any_shape=True), read_number(tol, "tol", strict=True)
    seconds = np.inf if time_limit is None else read_number(time_limit, "time_limit", infinite=True)
    options = SearchOptions(tol, loosely=True, deadline=time.monotonic() + seconds)
    certificates = []
    for robust_risk in entries(atom.robust_risk):
        certificate, warning = _certify(robust_risk, replace(options, memory={}))
        certificates.append(certificate)
        if warning:
            warnings.warn(warning, AccuracyWarning, stacklevel=2)
    return certificates if atom.shape else certificates[0]


def _certify(robust_risk: RobustRisk, options: SearchOptions) -> tuple[Certificate, str | None]:
    if chunked := in_chunks(robust_risk):
        v = chunked.subsample.read().model.decisions.value()
        bounds = chunked.bound(v, options)
        checked, columns = lifted(chunked, v, bounds, options.tol)
        multiplier, slope, saturated = _chunked_sensitivity(chunked, v, bounds, options)
        empirical, worst_case = checked_value(robust_risk, 0.0).value, WorstCase(*columns)
    else:
        recognized = robust_risk.read()
        model, v = recognized.model, recognized.model.decisions.value()
        bounds = recognized.family.worst_case(model, v, options)
        checked = check(model, v, bounds, options.tol)
        multiplier, slope, saturated = _sensitivity(robust_risk, v, bounds, options)
        empirical = model.empirical(v)
        worst_case = _gather(checked.distribution, robust_risk.ball._samples)
    certificate = Certificate(
        lower=checked.lower,
        upper=checked.upper,
        proven=checked.proven,
        empirical=empirical,
        multiplier=float(bounds.bound_multiplier or multiplier),
        slope=float(slope),
        worst_case=worst_case,
        attained=bool(checked.distribution.attained),
        saturated=bool(saturated),
        standard_error=bounds.standard_error,
        _samples=robust_risk.ball._data,
    )
    return certificate, checked.warning


def _sensitivity(
    robust_risk: RobustRisk, v: Array, bounds: RiskBounds, options: SearchOptions
) -> tuple[float, float, bool]:
    """The multiplier λ, the slope in the radius, and whether the ball is saturated.

    The slope is λ·p·ρᵖ⁻¹ by the envelope theorem. For p = inf, which has no λ, it is a difference.
    It is NaN if that needs another search and the time is up.
    """
    transport, radius = robust_risk.ball._transport, robust_risk.ball.radius
    p = transport.p
    if radius and p < np.inf:
        return bounds.multiplier, bounds.multiplier * p * radius ** (p - 1), bounds.saturated
    if options.is_late:
        return (0.0 if p == np.inf else np.nan), np.nan, False
    spread = transport.spread(robust_risk.ball._samples.points) or 1.0
    fine = SearchOptions(min(options.tol, _FINE_TOL), prove=False, deadline=options.deadline)
    if p < np.inf:  # at radius 0, the limits from above
        tiny = _TINY_RADIUS * spread
        try:
            nearby = robust_risk.read(tiny).bound(fine, v)
        except (InfiniteRiskError, UnsupportedLossError):
            return np.inf, np.inf, False
        if nearby.saturated and nearby.lower > bounds.upper + _FINE_TOL * nearby.magnitude:
            return np.inf, np.inf, False  # a jump, as of a supremum
        slope = nearby.multiplier * p * tiny ** (p - 1)
        return (slope if p == 1 or slope == 0 else np.inf), slope, False
    recognized, step = robust_risk.read(), _RADIUS_STEP * (radius or spread)
    rise = robust_risk.read(radius + step).bound(fine, v).lower - recognized.bound(fine, v).lower
    if options.is_late:
        return 0.0, np.nan, False
    return 0.0, max(rise, 0) / step, recognized.is_saturated(bounds, v)


def _chunked_sensitivity(
    chunked: ChunkedRisk, v: Array, bounds: RiskBounds, options: SearchOptions
) -> tuple[float, float, bool]:
    """That of the rows that stand for the samples. At radius 0, they may not at any other."""
    stand_in = chunked.relaxation
    if not chunked.radius:
        was_exact, spread = (
            chunked.is_exact,
            stand_in.ball._transport.spread(stand_in.ball._samples.points),
        )
        chunked.radius = _TINY_RADIUS * (spread or 1.0)
        try:
            is_alike = chunked.obstacle() is None and chunked.is_exact >= was_exact
        except (InfiniteRiskError, UnsupportedLossError):
            return np.inf, np.inf, False
        finally:
            chunked.radius = 0.0
        if not is_alike:
            return np.nan, np.nan, False
    return _sensitivity(stand_in, v, bounds, options)


def _gather(distribution: Distribution, samples: Samples) -> WorstCase:
    """One table, in the order of the samples."""
    point_masses, size = distribution.point_masses, samples.points.shape[1]
    origin = np.concatenate([part.origin for part in point_masses])
    order = np.argsort(origin, kind="stable")
    places = np.split(
        np.argsort(order), np.cumsum([len(part.origin) for part in point_masses])[:-1]
    )
    labels = None if samples.labels is None else samples.labels[origin[order]]
    for part, rows in zip(point_masses, places, strict=True):
        if labels is not None and part.flipped:
            labels[rows] *= -1
    if is_sparse(samples.points):
        points = stacked([part.data()[:, :size] for part in point_masses])[order]
    else:
        points = np.empty((len(origin), *(samples.shape or (1,))))
        for part, rows in zip(point_masses, places, strict=True):
            points.reshape(-1, size)[rows] = part.data()[:, :size]
    arrays = distribution.mass[order], origin[order], labels
    for array in (each for each in arrays if each is not None):
        array.flags.writeable = False
    return WorstCase(points, *arrays)
