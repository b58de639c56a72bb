"""The worst case Φ(m, r) of a linear model, as a convex function of x = [v | t | κ].

    p = 1      E ℓ(m) + Lip(ℓ)·r
    p = 2      E envelope(m, κ) + r²/4κ, which is least at the best κ
    p = inf    E max ℓ(m ± r)

t stands for r where the regulariser is ℓ∞. A sample's term has a kink in m where its worst move
changes sides. The method of multipliers (Rockafellar 1976) smooths it: the term becomes its Moreau
envelope with parameter μ, at m + μ·(the sample's slope in the round before).
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from wdro_cvx._backend.numerics import Array, ratio
from wdro_cvx.families.link.curves import Logistic
from wdro_cvx.families.link.linear_model import LinearModel
from wdro_cvx.methods.first_order.selection import Selection

TOP, KAPPA = -2, -1  # the places of t and κ in x
_NEAR_KINK, _FAR_FROM_KINK = 0.95, 0.6  # of the κ at which it appears: smoothing goes on and off
_FIRST_SMOOTHING = 0.2  # of that κ, which has μ's units
_MOST_LOWERING = 2.5  # μ·E[slope²] over the value, at μ's own unit


@dataclass(frozen=True, eq=False)
class Terms:
    """Each sample's term and its derivatives. Let y be κ for p = 2, and r for p = inf."""

    values: Array
    slopes: Array
    curvatures: Array  # the Hessian is curvature·(dm + coupling·dy)²
    couplings: Array
    rate: float = 0.0  # of the mean in y
    stiffness: float = 0.0  # the curvature in y alone of the terms that sit on a kink


@dataclass(frozen=True, eq=False)
class Point:
    x: Array
    margins: Array
    terms: Terms
    reach: float  # r
    value: float
    gradient: Array  # with r held fixed
    rate: float  # of the value in r


class Objective:
    def __init__(self, linear: LinearModel, selection: Selection) -> None:
        self.linear, self.curve, self.weights = linear, linear.curve, linear.model.weights
        self.selection = selection
        self._table = selection.table if selection.is_whole and selection.is_dense else None
        self.smoothing, self.multipliers = 0.0, np.empty(0)  # μ, and the slopes that go with it
        low, high = self.curve.slopes
        self._is_two_sided = low < 0
        self._middle = (low + high) / 2 if high < np.inf else 0.0  # the slope across the kink

    def reach(self, x: Array) -> float:
        regulariser = self.linear.regulariser
        return float(x[TOP]) if regulariser.norm == np.inf else regulariser(x)

    @np.errstate(over="ignore", invalid="ignore")
    def at(self, x: Array, margins: Array | None = None) -> Point | None:
        """None outside the domain."""
        linear, weights, reach = self.linear, self.weights, self.reach(x)
        kappa = float(x[KAPPA])
        if linear.p == 2 and not self._is_inside(kappa, reach):
            return None
        if margins is None:
            margins = linear.margins(x) if self._table is None else self._table @ x
        terms = self._terms(margins, reach, kappa, self.smoothing)
        value, rate = self._value(terms, reach, kappa)
        if not np.isfinite(value):
            return None
        if self._table is None:
            gradient = np.append(linear.gradient(weights * terms.slopes), [0.0, 0.0])
        else:
            gradient = (weights * terms.slopes) @ self._table
        if linear.p == 2 and reach:
            gradient[KAPPA] = terms.rate - rate**2
        return Point(x, margins, terms, reach, value, gradient, rate)

    def _is_inside(self, kappa: float, reach: float) -> bool:
        curve, net = self.curve, kappa - self.smoothing / 2
        if curve.slopes[1] == np.inf and (
            kappa > curve.concave_until or net >= curve.concave_until
        ):
            return False
        return kappa > 0 or not reach

    def _value(self, terms: Terms, reach: float, kappa: float) -> tuple[float, float]:
        """And its rate in r."""
        mean, p = float(self.weights @ terms.values), self.linear.p
        if p == 1:
            rate = self.curve.slopes[1] if self.linear.model.transport.radius else 0.0
            return mean + rate * reach, rate
        if p == np.inf:
            return mean, terms.rate
        rate = reach / (2 * kappa) if reach else float(np.sqrt(terms.rate))
        return mean + rate * reach / 2, rate

    def unsmoothed(self, point: Point) -> float:
        """At least Φ at the point's decision."""
        if not self.smoothing:
            return point.value
        if self.linear.p == 2 and self.curve.slopes[1] == np.inf:  # κ may be at its pole
            return float(np.sqrt(self.weights @ self.curve.value(point.margins)) + point.reach) ** 2
        kappa = float(point.x[KAPPA])
        return self._value(self._terms(point.margins, point.reach, kappa, 0), point.reach, kappa)[0]

    def _terms(self, margins: Array, reach: float, kappa: float, mu: float) -> Terms:
        curve, weights, p = self.curve, self.weights, self.linear.p
        if p == 1:
            return Terms(*curve.envelope(margins, 0.0), np.empty(0))
        shifted = margins + mu * self.multipliers if mu else margins
        if p == 2:
            values, slopes, curvatures = curve.envelope(shifted, kappa - mu / 2)
            couplings, rates = 2 * slopes, slopes * slopes
        else:
            couplings = np.copysign(1.0, shifted) if self._is_two_sided else np.ones(len(shifted))
            values, slopes, curvatures = curve.envelope(shifted + reach * couplings, -mu / 2)
            rates = slopes * couplings
        stiffness = 0.0
        if mu:
            kink, value, half, growth = self._kink(reach, kappa)
            steps = (shifted - kink) / mu
            on = np.abs(steps - self._middle) < half
            slopes[on], curvatures[on], couplings[on] = steps[on], 1 / mu, 2 * self._middle
            values[on] = value + mu / 2 * steps[on] ** 2
            rates[on] = half if p > 2 else half**2 + self._middle * (2 * steps[on] - self._middle)
            values -= mu / 2 * self.multipliers**2
            stiffness = growth * float(weights @ on)
        return Terms(values, slopes, curvatures, couplings, float(weights @ rates), stiffness)

    def _kink(self, reach: float, kappa: float) -> tuple[float, float, float, float]:
        """Its margin and value, half the jump in slope, and the curvature in y along it."""
        if self.linear.p == np.inf:
            value, slope, curvature = self.curve.envelope(np.array([reach]), 0.0)
            return 0.0, value[0], slope[0], curvature[0]
        if kappa <= self.curve.concave_until:
            return 0.0, 0.0, 0.0, 0.0
        kink = -2 * kappa * self._middle
        value, slope, curvature = self.curve.envelope(np.array(kink), kappa)
        half = abs(float(slope) - self._middle)
        return kink, float(value), half, 4 * half**2 * float(curvature)

    def kappa_jump(self, point: Point) -> float:
        """By how much the derivative in κ jumps where the kink appears."""
        high = self.curve.slopes[1]
        if self.curve == Logistic():
            return 0.0
        return float(self.weights @ (high**2 - point.terms.slopes**2)) if high < np.inf else np.inf

    def kappa_for(self, reach: float, rate: float) -> float:
        """The κ that goes with this rate in r, or a guess within the domain."""
        kappa, limit = reach / (2 * rate) if rate else np.inf, self.curve.concave_until
        if self.curve.slopes[1] == np.inf:
            return min(kappa, limit * (1 if self.smoothing else _NEAR_KINK)) if reach else 0.0
        return kappa if kappa < np.inf else limit * (reach > 0)

    def wanted_smoothing(self, point: Point) -> float:
        """0 if no kink is near; else the present μ, or a first one."""
        limit = self.curve.concave_until
        if self.linear.p == 2:
            is_kinked = point.x[KAPPA] >= limit * (_FAR_FROM_KINK if self.smoothing else _NEAR_KINK)
        else:
            is_kinked = self.linear.p == np.inf and self._is_two_sided
        if not is_kinked or self.smoothing:
            return self.smoothing * is_kinked
        if self.curve != Logistic():
            return _FIRST_SMOOTHING * limit
        # On separable samples this curve is nearly flat, and a kink must not dwarf it. But
        # smoothing lowers the value by up to μ·slope²/2, which must not dwarf the value.
        flatness = ratio(1.0, self.weights @ point.terms.curvatures)
        most = _MOST_LOWERING * ratio(point.value, self.weights @ point.terms.slopes**2)
        return _FIRST_SMOOTHING * max(limit, float(min(flatness, most)))
