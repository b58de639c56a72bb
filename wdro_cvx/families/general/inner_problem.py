"""The inner problems sup over u of f(ξᵢ + scale·u) − λ‖u‖ᵖ: the loss as a function of the shift."""

from __future__ import annotations

import time
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wdro_cvx._backend.numerics import Array, lengths, product, ratio
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.errors import InfiniteRiskError
from wdro_cvx.losses.evaluators import FixedLoss
from wdro_cvx.losses.functions import Range

_PROJECTIONS = 12  # onto the most violated facet, before what is left is cut back to the sample
_ROUNDING = 1e-14  # a violation this small beside the shift needs no projection
_SECANTS = 16  # that give a slope to a loss which is stationary at every sample


@dataclass(eq=False)
class InnerProblem:
    """Rows of data, the shifts open to them, and the loss after each."""

    data: Array
    transport: Transport
    loss: FixedLoss
    deadline: float = np.inf
    overflow_length: float = np.inf  # after a longer shift, an infinite loss is taken for overflow

    @property
    def is_late(self) -> bool:
        return time.monotonic() > self.deadline

    @cached_property
    def all_rows(self) -> Array:
        return np.arange(len(self.data))

    @cached_property
    def at_samples(self) -> tuple[Array, Array]:
        """The loss and its gradient with no shift."""
        return self.gradients(self.all_rows, np.zeros((len(self.data), self.transport.rank)))

    @cached_property
    def slope_norm(self) -> float:
        """A typical slope: of the tangents at the samples, or of secants if those are all flat."""
        slopes = self.transport.slope_norm(self.at_samples[1])
        if not slopes[np.isfinite(slopes)].any():
            rng, rows = np.random.default_rng(0), np.arange(_SECANTS) % len(self.data)
            rays = self.transport.steepest(rng.normal(size=(_SECANTS, self.transport.rank)))
            gains = self.values(rows, self.confine(rows, self.unit * rays))
            with np.errstate(invalid="ignore"):
                slopes = (gains - self.at_samples[0][rows]) / self.unit
        return float(np.sqrt(np.mean(np.where(np.isfinite(slopes), slopes, 0) ** 2)))

    @cached_property
    def unit(self) -> float:
        """A length of shift over which the loss can be expected to change its shape."""
        return max(self.transport.spread(self.data), self.transport.radius)

    @property
    def longest(self) -> float:
        """No allowed shift needs to be longer."""
        transport = self.transport
        return min(transport.widest, transport.radius if transport.p == np.inf else np.inf)

    @cached_property
    def hull(self) -> Range:
        """A box that holds every row of data that the ball can reach."""
        low, high, transport = self.data.min(axis=0), self.data.max(axis=0), self.transport
        reach, size = product(transport.slope_norm(transport.matrix), self.longest), transport.size
        low[:size] = np.maximum(low[:size] - reach, transport.hull[0])
        high[:size] = np.minimum(high[:size] + reach, transport.hull[1])
        return low, high

    @cached_property
    def rooms(self) -> tuple[Array, Array]:
        """How far each entry of a shift may go down and up. A pinned one may not."""
        down, up = self.transport.rooms(self.data)
        if (free := self.transport.free).all():
            return down, up
        return np.where(free, down, 0.0), np.where(free, up, 0.0)

    @cached_property
    def _excess_rates(self) -> Array:
        coupled = self.transport.coupled
        rates = coupled.excess_rates(self.transport.matrix, 2) if coupled else np.zeros(0)
        return np.where(rates > 0, rates, 1.0)

    @property
    def facets(self) -> int:
        """The number of the support's constraints that are not bounds on one entry of a shift."""
        return len(self._excess_rates)

    def _points(self, rows: Array, shifts: Array) -> Array:
        return self.data[rows, : self.transport.size] + self.transport.step(shifts)

    def excess(self, rows: Array, shifts: Array) -> Array:
        """Those constraints, at most 0 inside, and scaled to be about lengths of shift."""
        assert self.transport.coupled is not None
        return self.transport.coupled.excess(self._points(rows, shifts)) / self._excess_rates

    def excess_gradient(self, rows: Array, shifts: Array, multipliers: Array) -> Array:
        """The gradient of ``multipliers @ excess``."""
        assert self.transport.coupled is not None
        points, weights = self._points(rows, shifts), multipliers / self._excess_rates
        return self.transport.pull(self.transport.coupled.excess_gradient(points, weights))

    def worst_facet(self, rows: Array, shifts: Array, excess: Array) -> tuple[Array, Array]:
        """The largest of each shift's excesses, and its gradient."""
        is_worst = 1.0 * (np.arange(self.facets) == excess.argmax(axis=1)[:, None])
        return excess.max(axis=1), self.excess_gradient(rows, shifts, is_worst)

    def confine(self, rows: Array, shifts: Array) -> Array:
        """Nearby shifts that are allowed. Projecting onto a facet keeps more than cutting back."""
        for _ in range(_PROJECTIONS if self.facets else 0):
            worst, normals = self.worst_facet(rows, shifts, self.excess(rows, shifts))
            if not (worst > _ROUNDING * lengths(shifts, 2)).any():
                break
            squares = dots(normals, normals)
            shifts = shifts - normals * ratio(worst.clip(0) * (squares > 0), squares)[:, None]
        return self.transport.confine(self.data[rows], shifts * self.transport.free)

    def values(self, rows: Array, shifts: Array) -> Array:
        points = self.transport.moved(self.data[rows], shifts)
        return self._checked(self.loss.values(points), points, shifts)

    def gradients(self, rows: Array, shifts: Array) -> tuple[Array, Array]:
        """The loss after each shift, and its gradient in the shift."""
        points = self.transport.moved(self.data[rows], shifts)
        values, gradients = self.loss.gradients(points)
        with np.errstate(invalid="ignore"):
            return self._checked(values, points, shifts), self.transport.pull(gradients)

    def _checked(self, values: Array, points: Array, shifts: Array) -> Array:
        """Values with -inf at the points that a search must avoid."""
        if np.isfinite(values).all():
            return values
        transport, length = self.transport, self.transport.length(shifts)
        is_infinite = (values == np.inf) & (length <= self.overflow_length)
        if transport.coupled:  # an ascent may overstep it
            is_infinite &= transport.coupled.contains(points[:, : transport.size])
        if is_infinite.any():
            nearest = points[np.where(is_infinite, length, np.inf).argmin()]
            raise infinite_at(nearest, transport, "The loss is infinite, or overflows,")
        return np.where(np.isfinite(values), values, -np.inf)


def dots(left: Array, right: Array) -> Array:
    return np.einsum("...j,...j->...", left, right)


def right_inverse(matrix: Array) -> Array:
    """The pseudo-inverse of a matrix whose rows may have very different units."""
    units = np.abs(matrix).max(axis=1)
    units[units == 0] = 1
    return np.asarray(np.linalg.pinv(matrix / units[:, None]) / units)


def infinite_at(point: Array, transport: Transport, cause: str) -> InfiniteRiskError:
    cure = "a smaller radius" if transport.p == np.inf else "p=inf"
    place = np.array2string(point[: transport.size], precision=4, threshold=12, max_line_width=999)
    return InfiniteRiskError(
        f"{cause} at xi={place}, which the ball can reach, so the worst case is infinite. Use "
        f"{cure}, or a bounded support on which the loss is finite."
    )
