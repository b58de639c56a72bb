"""How mass may move: from ξ to ξ + scale·u inside the support, at cost ‖u‖ᵖ."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from wdro_cvx._backend.numerics import Array, blocks, lengths, product, ratio
from wdro_cvx.ambiguity.supports.box import BoxRegion
from wdro_cvx.ambiguity.supports.ellipsoid import EllipsoidRegion
from wdro_cvx.ambiguity.supports.region import DUAL_NORM, Inequalities, Region

_ROUNDING = 1e-12  # what passing between steps and shifts may lose, relatively
_SPREAD_ENTRIES = 2**20  # wide samples give fewer rows, since sparse ones are made dense
_SPREAD_ROWS = 1000  # enough for a typical distance


@dataclass(frozen=True, eq=False)
class Transport:
    """The cost and the limits of a move. A move u is called a shift; ``scale·u`` is its step.

    The ball's ``cost_scale`` is folded into ``scale``. For p = inf, shifts are free up to
    ``radius``.
    """

    p: float
    norm: float
    radius: float
    scale: Array  # (d,), or a matrix (d, r)
    region: Region | None

    @property
    def size(self) -> int:
        return self.scale.shape[0]

    @property
    def rank(self) -> int:
        """The number of entries in a shift."""
        return self.scale.shape[-1]

    @property
    def dual_norm(self) -> float:
        return DUAL_NORM[self.norm]

    @property
    def budget(self) -> float:
        """ρᵖ, the most that moves may cost on average."""
        return 0.0 if self.p == np.inf else self.radius**self.p

    @property
    def reach(self) -> float:
        """The longest shift. Rounding must not drop a discrete point that lies at the radius."""
        if self.p < np.inf:
            return np.inf
        return self.radius * (1 + _ROUNDING) if self.is_discrete else self.radius

    @property
    def matrix(self) -> Array:
        return np.diag(self.scale) if self.scale.ndim == 1 else self.scale

    @cached_property
    def free(self) -> Array:
        """The entries of a shift that move anything."""
        return np.asarray(self.scale != 0 if self.scale.ndim == 1 else self.scale.any(axis=0))

    @cached_property
    def movable(self) -> Array:
        """The coordinates of ξ that some shift changes."""
        return np.asarray(self.scale != 0 if self.scale.ndim == 1 else self.scale.any(axis=1))

    @property
    def is_discrete(self) -> bool:
        return self.region is not None and self.region.is_discrete

    @property
    def box(self) -> BoxRegion | None:
        """The support, if it limits each entry of a shift on its own."""
        return self.region.box if self.region and self.scale.ndim == 1 else None

    @property
    def inequalities(self) -> Inequalities | None:
        return self.region.inequalities if self.region else None

    @property
    def coupled(self) -> Inequalities | None:
        """The support, if it couples the entries of a shift."""
        return None if self.box else self.inequalities

    @property
    def ellipsoid(self) -> EllipsoidRegion | None:
        return self.region.ellipsoid if self.region else None

    @property
    def hull(self) -> tuple[Array, Array]:
        """The smallest box around the support."""
        if self.region is None:
            return np.full(self.size, -np.inf), np.full(self.size, np.inf)
        return self.region.hull

    @property
    def is_bounded(self) -> bool:
        lower, upper = self.hull
        return self.p == np.inf or bool(np.isfinite(upper - lower)[self.movable].all())

    @cached_property
    def widest(self) -> float:
        """A length of shift that is enough for any step within the support's hull."""
        lower, upper = self.hull
        extents = np.where(self.movable, upper - lower, 0.0)
        if self.scale.ndim == 1:
            return float(self.length(ratio(extents, self.scale)))
        return float(self.length(product(np.abs(self._inverse), extents).sum(axis=1)))

    @property
    def is_separable(self) -> bool:
        """Whether disjoint sets of coordinates move independently of each other."""
        return self.p == self.norm and self.scale.ndim == 1 and bool(self.box or not self.region)

    def on(self, columns: Array) -> Transport:
        """The same transport for some of the coordinates, if it is separable."""
        if len(columns) == self.size:
            return self
        return replace(self, scale=self.scale[columns], region=self.box and self.box.on(columns))

    def step(self, shifts: Array) -> Array:
        return shifts * self.scale if self.scale.ndim == 1 else shifts @ self.scale.T

    @cached_property
    def _inverse(self) -> Array:
        """Takes a step to its shift of least Euclidean length, whatever the units of ξ."""
        units = ratio(self.movable, lengths(self.scale, 2))
        return np.linalg.pinv(self.scale * units[:, None]) * units

    def shift(self, steps: Array) -> Array:
        """A shift that takes each step, or else the part of it that ``scale`` allows."""
        if self.scale.ndim == 1:
            return product(steps, ratio(self.movable, self.scale))
        return steps @ self._inverse.T

    def allows(self, steps: Array) -> Array:
        """Whether some shift takes each step."""
        if self.scale.ndim == 1:
            return np.asarray(~steps[..., ~self.movable].any(axis=-1))
        terms = np.abs(steps) @ np.abs(self._inverse.T).sum(axis=1, keepdims=True)
        allowed = _ROUNDING * terms * lengths(self.scale, 1)
        return np.asarray((np.abs(steps - self.step(self.shift(steps))) <= allowed).all(axis=-1))

    def pull(self, slopes: Array) -> Array:
        """Pull a gradient in ξ back to a gradient in the shift: scaleᵀ·slope."""
        return slopes * self.scale if self.scale.ndim == 1 else slopes @ self.scale

    def moved(self, data: Array, shifts: Array, *, clipped: bool = True) -> Array:
        """Rows of data after a shift. Columns past ξ hold labels, which stay."""
        moved = data.copy()
        points = moved[:, : self.size]
        points += self.step(shifts)
        if clipped and self.region:
            points[:] = self.region.snap(points)  # rounding only
        return moved

    def length(self, shifts: Array) -> Array:
        return lengths(shifts, self.norm)

    def cost(self, shifts: Array) -> Array:
        return self.cost_of(self.length(shifts))

    def cost_of(self, length: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.zeros_like(length) if self.p == np.inf else length**self.p

    def slope_norm(self, gradients: Array) -> Array:
        """The gain per unit of length along the best direction."""
        return lengths(gradients, self.dual_norm)

    def steepest(self, gradients: Array) -> Array:
        """That direction, of unit length; 0 where there is no gain."""
        if self.norm == 2:
            return ratio(gradients, lengths(gradients, 2)[..., None])
        if self.norm == np.inf:
            return np.sign(gradients)
        best = np.abs(gradients).argmax(axis=-1)[..., None]
        return np.sign(gradients) * (np.arange(gradients.shape[-1]) == best)

    def free_length(self, slope_norm: Array, multiplier: Array | float) -> Array:
        """The length r that maximises ``slope_norm·r − multiplier·rᵖ``."""
        if self.p == np.inf:
            return np.where(slope_norm > 0, self.radius, 0.0)
        if self.p == 1:
            return np.where(slope_norm > multiplier, np.inf, 0.0)
        with np.errstate(over="ignore"):
            return ratio(slope_norm, self.p * multiplier) ** (1 / (self.p - 1))

    def largest_gain(self, gradients: Array, multiplier: float) -> Array:
        """At least gᵀu − λ‖u‖ᵖ, for any shift that is no longer than the support is wide."""
        sizes = self.slope_norm(gradients)
        gains = self.free_gain(sizes, multiplier)
        if self.p == np.inf or not self.is_bounded:
            return gains
        rates = np.maximum(sizes - multiplier * (self.p == 1), 0)
        return np.minimum(gains, product(rates, self.widest))

    def free_gain(self, slope_norm: Array, multiplier: Array | float) -> Array:
        """That maximum: the conjugate of the cost."""
        length = self.free_length(slope_norm, multiplier)
        return length if self.p == 1 else product(length, slope_norm * (1 - 1 / self.p))

    def rooms(self, data: Array) -> tuple[Array, Array]:
        """How far each entry of a shift may go down and up before it meets a box."""
        points = data[:, : self.size]
        if self.box is None:
            endless = np.broadcast_to(np.inf, (len(points), self.rank))
            return endless, endless
        down, up = points - self.box.lower, self.box.upper - points
        return ratio(down, self.scale), ratio(up, self.scale)

    def open_part(self, gradients: Array) -> Array:
        """The entries of a gradient that point to a side which a box leaves open."""
        if self.box is None:
            return gradients
        return gradients * np.isinf(np.where(gradients > 0, self.box.upper, self.box.lower))

    def confine(self, data: Array, shifts: Array) -> Array:
        """The shifts, cut back where they leave the support or pass a p = inf radius."""
        shifts = self.within_support(data, shifts)
        if self.p == np.inf:
            length = self.length(shifts)
            shares = 0.0 if self.is_discrete else ratio(self.radius, length)
            shifts = shifts * np.where(length > self.reach, shares, 1)[:, None]
        return shifts

    def within_support(self, data: Array, shifts: Array) -> Array:
        if self.box:
            down, up = self.rooms(data)
            shifts = np.clip(shifts, -down, up)
            return self.whole(shifts) if self.is_discrete else shifts
        if self.region and self.is_discrete:
            points = data[:, : self.size]
            steps = self.region.snap(points + self.step(shifts)) - self.region.snap(points)
            return self.shift(steps) * self.allows(steps)[:, None]
        if self.coupled:
            return (
                shifts * self.coupled.pull_inside(data[:, : self.size], self.step(shifts))[:, None]
            )
        return shifts

    def whole(self, shifts: Array) -> Array:
        """The shifts, cut back to whole steps in the integer columns of a box."""
        assert self.box is not None
        steps = np.trunc(self.step(shifts) * (1 + _ROUNDING))
        return np.where(self.box.integer, self.shift(steps), shifts)

    def clearance(self, data: Array) -> Array:
        """For each row, a length within which every shift stays in the support."""
        parts = [self._clearance(data[rows, : self.size]) for rows in blocks(*data.shape)]
        return np.maximum(np.concatenate(parts), 0)

    def _clearance(self, points: Array) -> Array:
        if self.coupled is None:
            return np.minimum(*self.rooms(points))[:, self.movable].min(axis=1, initial=np.inf)
        rates = self.coupled.excess_rates(self.matrix, self.norm)
        slacks = self.coupled.slacks(points)[:, rates > 0]
        return (slacks / rates[rates > 0]).min(axis=1, initial=np.inf)

    def spread(self, data: Array) -> float:
        """A typical distance between samples, as a length of shift; 0 if they coincide."""
        stride = max(len(data) // _SPREAD_ROWS, data.size // _SPREAD_ENTRIES + 1)
        points = data[::stride][:, : self.size]
        return float(self.length(self.shift(points - points.mean(axis=0))).mean())
