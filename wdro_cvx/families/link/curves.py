"""Convex functions of one number, and their worst case under a quadratic cost.

``envelope(m, κ)`` maximises ℓ(m + t) − t²/4κ, which is also the maximum over slopes s of
s·m − ℓ*(s) + κs². The best t is 2κs, where s is ℓ's slope at m + t.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np
from scipy.special import expit

from wdro_cvx._backend.numerics import Array
from wdro_cvx.losses.curves import softplus
from wdro_cvx.losses.functions import LOGISTIC, SQUARE, Curve

_NEWTON_STEPS = 100  # at κ = 2 the root is triple, and the method converges only linearly
_NEWTON_TOLERANCE = 1e-6  # the next step would be below 1e-12
_FLAT = 1e-14  # stands for a derivative of 0 there
_MAX_AMPLIFICATION = 100  # of the envelope's curvature, which only shapes steps


class LinkCurve(Protocol):
    name: ClassVar[str]
    attains: ClassVar[bool]  # whether it reaches its extreme slopes at a finite point
    concave_until: ClassVar[float]  # the κ up to which the inner problem has one local maximum

    @property
    def slopes(self) -> tuple[float, float]: ...
    @property
    def function(self) -> Curve:
        """The same on the side where it is curved."""

    def value(self, m: Array) -> Array: ...

    def envelope(self, m: Array, kappa: float) -> tuple[Array, Array, Array]:
        """The maximum, s, and ds/dm."""

    def strong_convexity(self, slope: Array) -> tuple[Array, Array]:
        """A curvature, and a distance from this slope within which the curve has at least that."""


@dataclass(frozen=True)
class Logistic:
    name: ClassVar[str] = "logistic"
    attains: ClassVar[bool] = False
    concave_until: ClassVar[float] = 2.0
    slopes: ClassVar[tuple[float, float]] = (0.0, 1.0)
    function: ClassVar[Curve] = LOGISTIC

    def value(self, m: Array) -> Array:
        return softplus(m)

    def envelope(self, m: Array, kappa: float) -> tuple[Array, Array, Array]:
        if kappa == 0:
            slope = expit(m)
            return softplus(m), slope, slope * (1 - slope)
        # With x = m + t, stationarity reads x = m + κ + κ·tanh(x/2). By symmetry the global
        # maximum has the sign of m + κ, and on that side the root is unique. The residual is
        # convex there, so Newton's method descends to it from any point above. scipy's
        # elementwise root finder takes thirty times as long.
        centre = m + kappa
        distance = np.abs(centre)
        x = np.maximum(distance + kappa, 0)  # for κ < 0 it is concave, and they rise from below
        for _ in range(_NEWTON_STEPS):
            tanh = np.tanh(0.5 * x)
            pull = kappa * tanh
            step = x - distance
            step -= pull
            pull *= tanh  # in place, since on many samples the temporaries cost the most
            pull += 2 - kappa
            step /= np.maximum(pull, 2 * _FLAT)
            x -= 2 * step
            if 2 * max(step.max(initial=0), -step.min(initial=0)) < _NEWTON_TOLERANCE:
                break
        decay, above = np.exp(-x), centre > 0
        slope = np.maximum(above, decay) / (1 + decay)
        curvature = slope * (1 - slope)
        value = np.log1p(decay)
        value += np.fmax(x * above, 0)
        value -= kappa * slope * slope
        return (
            value,
            slope,
            curvature / np.maximum(1 - 2 * kappa * curvature, 1 / _MAX_AMPLIFICATION),
        )

    def strong_convexity(self, slope: Array) -> tuple[Array, Array]:
        """The curvature s(1 − s) changes no faster than s does."""
        curvature = np.maximum(slope * (1 - slope), 0)
        return 0.75 * curvature, 0.25 * curvature


@dataclass(frozen=True)
class Huber:
    """m² up to the limit, then linear, as in cvxpy."""

    limit: float
    name: ClassVar[str] = "Huber"
    attains: ClassVar[bool] = True
    concave_until: ClassVar[float] = 0.25

    @property
    def slopes(self) -> tuple[float, float]:
        return -2 * self.limit, 2 * self.limit

    @property
    def function(self) -> Curve:
        return Curve("huber", self.limit)

    def value(self, m: Array) -> Array:
        return self.function.of(m)

    def envelope(self, m: Array, kappa: float) -> tuple[Array, Array, Array]:
        steepest, room = 2 * self.limit, 0.25 - kappa
        if room > 0:
            slope = np.clip(m / (2 * room), -steepest, steepest)
            curvature = (np.abs(slope) < steepest) / (2 * room)
        else:
            slope, curvature = np.where(m < 0, -steepest, steepest), np.zeros_like(m)
        return slope * (m - room * slope), slope, curvature

    def strong_convexity(self, slope: Array) -> tuple[Array, Array]:
        room = np.maximum(2 * self.limit - np.abs(slope), 0)
        return 2.0 * (room > 0), room


@dataclass(frozen=True)
class Square:
    """m², or the square of its positive part."""

    one_sided: bool
    name: ClassVar[str] = "squared"
    function: ClassVar[Curve] = SQUARE
    attains: ClassVar[bool] = True
    concave_until: ClassVar[float] = 0.25

    @property
    def slopes(self) -> tuple[float, float]:
        return (0.0 if self.one_sided else -np.inf), np.inf

    def value(self, m: Array) -> Array:
        return np.square(np.maximum(m, 0) if self.one_sided else m)

    def envelope(self, m: Array, kappa: float) -> tuple[Array, Array, Array]:
        """Finite for κ below 1/4 only."""
        curvature = 2 / (1 - 4 * kappa) * (m > 0 if self.one_sided else np.ones_like(m))
        return curvature * m * m / 2, curvature * m, curvature

    def strong_convexity(self, slope: Array) -> tuple[Array, Array]:
        room = np.maximum(slope, 0) if self.one_sided else np.full(slope.shape, np.inf)
        return 2.0 * (room > 0), room
