"""A loss as a function of each row's shift."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wdro_cvx._backend.numerics import Array, lengths, ratio
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.errors import InfiniteRiskError
from wdro_cvx.losses.evaluators import FixedLoss


@dataclass(eq=False)
class InnerProblem:
    """Rows of data, the moves open to them, and the loss after each."""

    data: Array
    transport: Transport
    field: FixedLoss
    horizon: float = np.inf  # past this length of shift, an infinite loss is taken for overflow

    @cached_property
    def everyone(self) -> Array:
        return np.arange(len(self.data))

    @cached_property
    def at_rest(self) -> tuple[Array, Array]:
        return self.slopes(self.everyone, np.zeros((len(self.data), self.transport.rank)))

    @cached_property
    def slope_norm(self) -> float:
        """A typical slope at the samples; 0 if they are all stationary."""
        slopes = self.transport.slope_norm(self.at_rest[1])
        return float(np.sqrt(np.mean(np.where(np.isfinite(slopes), slopes, 0) ** 2)))

    @cached_property
    def rooms(self) -> tuple[Array, Array]:
        """How far each entry of a shift may go down and up. A pinned one may not."""
        down, up = self.transport.rooms(self.data)
        if (free := self.transport.free).all():
            return down, up
        return np.where(free, down, 0.0), np.where(free, up, 0.0)

    @cached_property
    def _speeds(self) -> Array:
        """How fast a shift changes each of the coupled's constraints."""
        coupled = self.transport.coupled
        if coupled is None:
            return np.zeros(0)
        speeds = coupled.excess_rates(self.transport.matrix, 2)
        return np.where(speeds > 0, speeds, 1.0)

    @property
    def facets(self) -> int:
        return len(self._speeds)

    def _points(self, rows: Array, shifts: Array) -> Array:
        return self.data[rows, : self.transport.size] + self.transport.step(shifts)

    def excess(self, rows: Array, shifts: Array) -> Array:
        """The coupled's constraints, roughly as lengths of shift."""
        assert self.transport.coupled is not None
        return self.transport.coupled.excess(self._points(rows, shifts)) / self._speeds

    def push(self, rows: Array, shifts: Array, multipliers: Array) -> Array:
        """The gradient of ``multipliers @ excess``."""
        assert self.transport.coupled is not None
        points, weights = self._points(rows, shifts), multipliers / self._speeds
        return self.transport.pull(self.transport.coupled.excess_gradient(points, weights))

    def confine(self, rows: Array, shifts: Array) -> Array:
        """Nearby shifts that are allowed. Sliding onto a coupled keeps more than cutting back."""
        for _ in range(12 if self.facets else 0):
            excess = self.excess(rows, shifts)
            worst = np.maximum(excess.max(axis=1), 0)
            if not (worst > 1e-14 * lengths(shifts, 2)).any():
                break
            normals = self.push(rows, shifts, np.eye(self.facets)[excess.argmax(axis=1)])
            squares = np.square(normals).sum(axis=1)
            shifts = shifts - normals * ratio(worst * (squares > 0), squares)[:, None]
        return self.transport.confine(self.data[rows], shifts * self.transport.free)

    @cached_property
    def unit(self) -> float:
        """A length of shift over which the loss can be expected to change its shape."""
        return max(self.transport.spread(self.data), self.transport.radius)

    def values(self, rows: Array, shifts: Array) -> Array:
        points = self.transport.moved(self.data[rows], shifts)
        return self._checked(self.field.values(points), points, shifts)

    def slopes(self, rows: Array, shifts: Array) -> tuple[Array, Array]:
        """The loss after each shift, and its gradient in the shift."""
        points = self.transport.moved(self.data[rows], shifts)
        values, gradients = self.field.gradients(points)
        with np.errstate(invalid="ignore"):
            return self._checked(values, points, shifts), self.transport.pull(gradients)

    def _checked(self, values: Array, points: Array, shifts: Array) -> Array:
        """Values with -inf at the points that a search must avoid."""
        if np.isfinite(values).all():
            return values
        transport, length = self.transport, self.transport.length(shifts)
        fatal = (values == np.inf) & (length <= self.horizon)
        points = points[:, : transport.size]
        if transport.coupled:
            fatal &= (transport.coupled.excess(points) <= transport.coupled.rounding(points)).all(
                axis=1
            )
        if fatal.any():
            raise infinite_at(points[np.where(fatal, length, np.inf).argmin()], transport)
        return np.where(np.isfinite(values), values, -np.inf)


def dots(left: Array, right: Array) -> Array:
    return np.einsum("...j,...j->...", left, right)


def infinite_at(point: Array, transport: Transport) -> InfiniteRiskError:
    cure = "a smaller radius" if transport.p == np.inf else "p=inf"
    place = np.array2string(point, precision=4, threshold=12, max_line_width=999)
    return InfiniteRiskError(
        f"The loss is infinite, or overflows, at xi={place}, which "
        f"the ball can reach, so its worst case is infinite. Use {cure}, or a bounded support on "
        "which the loss is finite."
    )
