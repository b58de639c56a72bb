"""Bounds on the inner suprema that hold in any dimension.

A loss with Lipschitz constant L lies below f(ξ) + L‖u‖. One whose Hessian is at most β·I lies
below its tangent at any point û plus β‖u − û‖₂²/2, so that for p = 2 and 2λ > β a local maximum is
global (Sinha, Namkoong and Duchi 2018). Both leave the supremum of an affine function, which is
known.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wdro_cvx._backend.numerics import Array, product, ratio
from wdro_cvx.families.general.ascent import Candidates
from wdro_cvx.families.general.inner_problem import InnerProblem, dots
from wdro_cvx.losses.ranges import Curvature
from wdro_cvx.proof.affine_in_box import affine_gains

_SPARE = 1.1  # for p > 2, the cost is left to exceed the quadratic by this factor


@dataclass(eq=False)
class Majorants:
    inner: InnerProblem

    @cached_property
    def curvature(self) -> Curvature:
        return self.inner.loss.curvature(self.inner.hull, self.inner.transport.matrix)

    @cached_property
    def lipschitz(self) -> float:
        bounds = self.inner.loss.gradient_bounds(self.inner.hull, self.inner.transport.matrix)
        if bounds is None or not np.isfinite(bounds).all():
            return np.inf
        return float(self.inner.transport.slope_norm(np.atleast_2d(bounds)).max())

    @property
    def _quadratic(self) -> float:
        """β‖u‖₂²/2 is at most this times ‖u‖², in the ground norm."""
        entries = int(self.inner.transport.free.sum()) if self.inner.transport.norm == np.inf else 1
        return max(self.curvature.largest, 0) / 2 * entries

    @property
    def safe_multiplier(self) -> float:
        """Above it, some bound is finite; inf if there is none."""
        p = self.inner.transport.p
        by_slope = self.lipschitz if p == 1 or self.lipschitz == np.inf else 0.0
        if self._quadratic == np.inf or p > 2:
            return by_slope if self._quadratic == np.inf else 0.0
        return min(by_slope, float(product(self._quadratic, self.inner.longest ** (2 - p))))

    @np.errstate(all="ignore")
    def bounds(self, maxima: Candidates, multiplier: float) -> Array:
        """At least each row's supremum, whether or not the ascents to ``maxima`` converged."""
        bounds = np.full(len(maxima.rows), np.inf)
        if self.lipschitz < np.inf:
            gain = self.inner.transport.free_gain(np.array(self.lipschitz), multiplier)
            bounds = np.fmin(bounds, self.inner.at_samples[0][maxima.rows] + gain)
        if self._quadratic < np.inf:
            bounds = np.fmin(bounds, self._by_curvature(maxima, multiplier))
        return bounds

    def _by_curvature(self, maxima: Candidates, multiplier: float) -> Array:
        """The quadratic majorant at each maximum is an affine loss, at a lower multiplier."""
        inner, transport = self.inner, self.inner.transport
        rows, shifts = maxima.rows, maxima.shifts
        values, gradients = inner.gradients(rows, shifts)
        if inner.facets:  # the Lagrangian is at least the loss inside the support
            values = values - dots(maxima.multipliers, inner.excess(rows, shifts))
            gradients = gradients - inner.excess_gradient(rows, shifts, maxima.multipliers)
        curvature = max(self.curvature.largest, 0)
        level = values - dots(gradients, shifts) + curvature / 2 * dots(shifts, shifts)
        slopes = (gradients - curvature * shifts) * transport.free
        rooms = (inner.rooms[0][rows], inner.rooms[1][rows]) if transport.box else None
        per_cost, fixed = self._quadratic_by_cost(transport.length(shifts), multiplier)
        gains = fixed + affine_gains(transport, rooms, slopes, multiplier - per_cost)
        if (longest := inner.longest) < np.inf:
            uncharged = transport.slope_norm(slopes) * longest + self._quadratic * longest**2
            gains = np.fmin(gains, uncharged)
        return np.where(np.isfinite(level), level + gains, np.inf)

    def _quadratic_by_cost(self, lengths: Array, multiplier: float) -> tuple[Array, Array]:
        """a and b with quadratic·r² ≤ a·rᵖ + b, tight at the given lengths where that can be."""
        p, quadratic, zeros = self.inner.transport.p, self._quadratic, np.zeros(len(lengths))
        if not quadratic:
            return zeros, zeros
        if p == np.inf:
            return zeros, zeros + quadratic * self.inner.longest**2
        if p <= 2:
            return zeros + quadratic * self.inner.longest ** (2 - p), zeros
        touch = np.maximum(
            lengths, np.power(2 * _SPARE * quadratic / (p * multiplier), 1 / (p - 2))
        )
        return quadratic * 2 / p * touch ** (2 - p), quadratic * (1 - 2 / p) * touch**2

    @np.errstate(all="ignore")
    def reach(self, rows: Array, multiplier: float) -> Array:
        """For each row, a length beyond which no move beats staying."""
        inner, p, quadratic = self.inner, self.inner.transport.p, self._quadratic
        reach = np.full(len(rows), inner.longest)
        if p == np.inf:
            return reach
        most = np.maximum(inner.loss.upper_bound(inner.hull) - inner.at_samples[0][rows], 0)
        reach = np.fmin(reach, (most / multiplier) ** (1 / p))
        if p > 1:
            reach = np.fmin(reach, np.power(self.lipschitz / multiplier, 1 / (p - 1)))
        slopes = inner.transport.slope_norm(inner.at_samples[1][rows])
        if p == 2 and multiplier > quadratic:
            reach = np.fmin(reach, ratio(slopes, multiplier - quadratic))
        elif p > 2 or (p > 1 and not quadratic):  # half the cost for each of the two terms
            by_square = np.power(2 * quadratic / multiplier, 1 / (p - 2)) if quadratic else 0.0
            by_slope = (2 * slopes / multiplier) ** (1 / (p - 1))
            reach = np.fmin(reach, np.maximum(by_slope, by_square))
        return reach
