"""Bounds on the inner maxima that hold in any dimension: from the curvature, and from the slope."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wdro_cvx._backend.numerics import Array, product, ratio
from wdro_cvx.families.general.ascent import Candidates
from wdro_cvx.families.general.inner_problem import InnerProblem, dots
from wdro_cvx.losses.functions import Range
from wdro_cvx.losses.ranges import Curvature
from wdro_cvx.proof.affine_in_box import affine_gains


@dataclass(eq=False)
class Majorants:
    inner: InnerProblem

    @cached_property
    def _box(self) -> Range:
        """Holds every row of data that the ball can reach."""
        data, transport = self.inner.data, self.inner.transport
        low, high, size = data.min(axis=0), data.max(axis=0), transport.size
        reach = product(transport.slope_norm(transport.matrix), self._longest)
        low[:size] = np.maximum(low[:size] - reach, transport.hull[0])
        high[:size] = np.minimum(high[:size] + reach, transport.hull[1])
        return low, high

    @property
    def _longest(self) -> float:
        transport = self.inner.transport
        return min(transport.widest, transport.radius if transport.p == np.inf else np.inf)

    @cached_property
    def curvature(self) -> Curvature:
        return self.inner.field.curvature(self._box, self.inner.transport.matrix)

    @cached_property
    def lipschitz(self) -> float:
        corners = self.inner.field.gradient_corners(self._box, self.inner.transport.matrix)
        if corners is None or not np.isfinite(corners).all():
            return np.inf
        return float(self.inner.transport.slope_norm(np.atleast_2d(corners)).max())

    @property
    def _spring(self) -> float:
        """The curvature adds at most this times ‖u‖², in the ground norm, to a tangent."""
        entries = int(self.inner.transport.free.sum()) if self.inner.transport.norm == np.inf else 1
        return max(self.curvature.largest, 0) / 2 * entries

    @property
    def safe_multiplier(self) -> float:
        """Above it, some bound is finite; inf if there is none."""
        p = self.inner.transport.p
        by_slope = self.lipschitz if p == 1 or self.lipschitz == np.inf else 0.0
        if self._spring == np.inf or p > 2:
            return by_slope if self._spring == np.inf else 0.0
        return min(by_slope, float(product(self._spring, self._longest ** (2 - p))))

    @np.errstate(all="ignore")
    def bounds(self, tops: Candidates, multiplier: float) -> Array:
        """At least each row's supremum, however well ``tops`` were climbed."""
        bounds = np.full(len(tops.rows), np.inf)
        if self.lipschitz < np.inf:
            gain = self.inner.transport.free_gain(np.array(self.lipschitz), multiplier)
            bounds = self.inner.at_rest[0][tops.rows] + gain
        if self._spring < np.inf:
            bounds = np.fmin(bounds, self._by_curvature(tops, multiplier))
        return bounds

    def _by_curvature(self, tops: Candidates, multiplier: float) -> Array:
        """The tangent at a top plus L‖u − top‖²/2: an affine loss, at a lower multiplier."""
        inner, transport, rows, shifts = self.inner, self.inner.transport, tops.rows, tops.shifts
        values, gradients = inner.slopes(rows, shifts)
        if inner.facets:  # multipliers times the coupled's constraints are at most 0 inside
            values = values - dots(tops.multipliers, inner.excess(rows, shifts))
            gradients = gradients - inner.push(rows, shifts, tops.multipliers)
        curvature = max(self.curvature.largest, 0)
        level = values - dots(gradients, shifts) + curvature / 2 * dots(shifts, shifts)
        slopes = (gradients - curvature * shifts) * inner.transport.free
        rooms = (inner.rooms[0][rows], inner.rooms[1][rows]) if transport.box else None
        per_cost, fixed = self._square_bound(transport.length(shifts), multiplier)
        gains = fixed + affine_gains(transport, rooms, slopes, multiplier - per_cost)
        if self._longest < np.inf:
            whole = transport.slope_norm(slopes) * self._longest + self._spring * self._longest**2
            gains = np.fmin(gains, whole)
        return np.where(np.isfinite(level), level + gains, np.inf)

    def _square_bound(self, lengths: Array, multiplier: float) -> tuple[Array, Array]:
        """a and b with spring·r² ≤ a·rᵖ + b, tight at the given lengths where that can be."""
        p, spring, zeros = self.inner.transport.p, self._spring, np.zeros(len(lengths))
        if p == np.inf:
            return zeros, zeros + spring * self._longest**2
        if p <= 2 or not spring:
            return zeros + product(spring, self._longest ** (2 - p) if spring else 0.0), zeros
        touch = np.maximum(lengths, (2.2 * spring / (p * multiplier)) ** (1 / (p - 2)))
        return spring * 2 / p * touch ** (2 - p), spring * (1 - 2 / p) * touch**2

    @np.errstate(all="ignore")
    def reach(self, rows: Array, multiplier: float) -> Array:
        """For each row, a length beyond which no move beats staying."""
        inner, p = self.inner, self.inner.transport.p
        reach = np.full(len(rows), self._longest)
        if p == np.inf:
            return reach
        room = np.maximum(inner.field.ceiling(self._box) - inner.at_rest[0][rows], 0)
        reach = np.fmin(reach, (room / multiplier) ** (1 / p))
        if p > 1:
            reach = np.fmin(reach, np.power(self.lipschitz / multiplier, 1 / (p - 1)))
        slopes, spring = inner.transport.slope_norm(inner.at_rest[1][rows]), self._spring
        if p == 2 and multiplier > spring:
            reach = np.fmin(reach, ratio(slopes, multiplier - spring))
        elif p > 2 or (p > 1 and not spring):
            by_bend = np.power(2 * spring / multiplier, 1 / (p - 2)) if spring else 0.0
            reach = np.fmin(reach, np.maximum((2 * slopes / multiplier) ** (1 / (p - 1)), by_bend))
        return reach
