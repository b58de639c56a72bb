"""The growth rate κ = limsup f(ζ)/‖ζ − ξ‖ᵖ, estimated along rays.

The risk is finite only if κ is, and λ is at least κ (Gao and Kleywegt 2023, theorem 1). The
estimate only guides the search: upper bounds do not rest on it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from wdro_cvx._backend.numerics import Array
from wdro_cvx.errors import InfiniteRiskError
from wdro_cvx.families.general.ascent import Candidates, local_ascent
from wdro_cvx.families.general.inner_problem import InnerProblem
from wdro_cvx.families.general.multistart import directions

_RAYS, _BEST = 12, 4  # rays tried; of the points that they lead to, those kept
_EXTREMES = 8  # pinned columns whose least and largest rows are tried
_LENGTHS = 4.0 ** np.arange(-1, 21)  # in ``InnerProblem.unit``; the last is 1e12
_BOUNDED_LENGTHS = 8  # of those, enough to cross a bounded support
_OVERFLOW = 16  # units beyond which an infinite value may be a numpy function's overflow
_PRECISIONS = {True: 1e-3, False: 1e-8}  # by boundedness: starts may be rough, but κ may not
_STRIDE = 1e3  # between the lengths at which gain/cost is compared along the best ray
# Over one stride, gain/cost is rising if it grows by the first factor, and vanishing if it shrinks
# by the second. The third is for neighbours in ``_LENGTHS``.
_RISING, _VANISHING, _FALLING = 1.02, 0.9, 0.6
_TIE = 1e-9  # between two rates


@dataclass(frozen=True, eq=False)
class Growth:
    rate: float
    directions: Array  # along which gain/cost tends to the rate
    high_points: Array  # of a bounded support
    overflow_length: float = np.inf

    @staticmethod
    def none(inner: InnerProblem) -> Growth:
        return Growth(0.0, np.zeros((0, inner.transport.rank)), np.zeros((0, inner.transport.size)))

    def reaches(self, rate: float) -> bool:
        return self.rate >= rate * (1 - _TIE)


def probe_growth(inner: InnerProblem) -> Growth:
    """Raises ``InfiniteRiskError`` on finding the loss infinite in the support."""
    transport, rays, origins = inner.transport, directions(inner, _RAYS), _origins(inner)
    own = transport.steepest(np.nan_to_num(inner.at_samples[1][origins], posinf=0, neginf=0))
    rows = np.concatenate([origins.repeat(len(rays)), origins, origins])
    rays = np.vstack([np.tile(rays, (len(origins), 1)), own, -own])
    radii = inner.unit * _LENGTHS[: _BOUNDED_LENGTHS if transport.is_bounded else None]
    gains = _gains(replace(inner, overflow_length=0.0), rows, rays, radii)
    broken = np.isneginf(gains).any(axis=0)
    first = int(broken.argmax())
    if first and _is_overflow(inner, gains[:, :first].max(axis=0), radii[:first]):
        return replace(Growth.none(inner), overflow_length=radii[first - 2])
    if broken.any():
        _gains(inner, rows, rays, radii)  # raises, unless the loss fell to -inf

    # Maximise the loss alone: over a bounded support, or else within the longest radius.
    limits = {"radius": inner.unit} if transport.is_bounded else {"p": np.inf, "radius": radii[-1]}
    wide = replace(inner, transport=replace(transport, **limits))
    best = np.argsort(-gains[:, -1])[:_RAYS]
    starts = Candidates.at(wide, rows[best], wide.confine(rows[best], radii[-1] * rays[best]))
    found = local_ascent(wide, starts, 0.0, _PRECISIONS[transport.is_bounded])
    if not transport.is_bounded:
        return _along_best_rays(inner, found, radii[-1])
    points = transport.moved(inner.data[found.rows], found.shifts)[:, : transport.size]
    return replace(Growth.none(inner), high_points=points[np.argsort(-found.loss)[:_BEST]])


def _origins(inner: InnerProblem) -> Array:
    """Rows that span the columns which stay put, since the growth may depend on those."""
    fixed = np.ones(inner.data.shape[1], dtype=bool)
    fixed[: inner.transport.size] = ~inner.transport.movable
    columns = inner.data[:, fixed][:, :_EXTREMES]
    ends = [inner.at_samples[0].argmax(), *columns.argmin(axis=0), *columns.argmax(axis=0)]
    return np.unique(ends)


def _gains(inner: InnerProblem, rows: Array, rays: Array, radii: Array) -> Array:
    """(rays, radii), each ray bent to stay in the support."""
    owners = rows.repeat(len(radii))
    shifts = inner.confine(owners, (rays[:, None] * radii[:, None]).reshape(len(owners), -1))
    with np.errstate(invalid="ignore"):
        gains = inner.values(owners, shifts) - inner.at_samples[0][owners]
    return gains.reshape(len(rows), -1)


def _is_overflow(inner: InnerProblem, gains: Array, radii: Array) -> bool:
    """Whether a numpy loss was falling behind the cost until, far out, it stopped being finite."""
    if inner.loss.forms() is not None or radii[-1] < _OVERFLOW * inner.unit:
        return False
    cost_ratio = (radii[-1] / radii[-2]) ** inner.transport.p
    return bool(gains[-1] <= _FALLING * max(gains[-2], 0) * cost_ratio)


def _along_best_rays(inner: InnerProblem, found: Candidates, radius: float) -> Growth:
    p, gains = inner.transport.p, found.loss - inner.at_samples[0][found.rows]
    order = np.argsort(-gains)[:_BEST]
    rows, rays = found.rows[order], found.shifts[order] / radius
    if gains.max() <= 0 or inner.transport.length(rays[0]) < 0.5:  # the maximum is not far out
        return Growth.none(inner)
    factors = _STRIDE ** np.arange(-1.0, 3.0)
    with np.errstate(over="ignore"):
        near, here, far, farthest = (
            _gains(inner, rows[:1], rays[:1], radius * factors)[0] / factors**p
        )
    if farthest > _RISING * far > _RISING**2 * here:
        order_of_growth = p + np.log(farthest / far) / np.log(_STRIDE)
        raise InfiniteRiskError(
            f"The loss grows like ‖xi‖^{order_of_growth:.3g}, faster than the cost of order "
            f"p={p:g}, so its worst case is infinite. Use a larger p (p=inf always works) or a "
            "bounded support."
        )
    if here < _VANISHING * near:
        return Growth.none(inner)
    steepest = gains[order] >= gains.max() * (1 - _TIE)
    return replace(Growth.none(inner), rate=float(here / radius**p), directions=rays[steepest])
