"""What the variance and the standard deviation share."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from wdro_cvx._backend.numerics import Array, ratio
from wdro_cvx.risks.measure import Branch, LineWorstCase, Moves, RiskMeasure, Split


@dataclass(frozen=True)
class Deviation(RiskMeasure):
    """m·mean + a function of the variance.

    It is the minimum over a centre t of ``bound(t, E[integrand(f, t)])``. That is convex in t and
    concave in the distribution, so the minimum commutes with the supremum over the ball, and any
    family that can bound the integrand's expectation can bound the measure.
    """

    mean_weight: float  # m

    is_piecewise_linear = False

    @abstractmethod
    def spread(self, variance: float) -> tuple[float, float]:
        """The function of the variance, and its derivative (0 where it has none)."""

    @abstractmethod
    def integrand(self, loss: Any, centre: Any) -> Any:
        """As a cvxpy expression. It is convex in both where the loss is affine."""

    @abstractmethod
    def bound(self, centre: float, expectation: float) -> tuple[float, float]:
        """At least the measure, and the derivative of that in the expectation."""

    @abstractmethod
    def centre(self, mean: float, variance: float) -> float:
        """The t at which ``bound`` is the measure."""

    @abstractmethod
    def worst_moments(self, deviation: float, radius: float) -> tuple[float, float, float, float]:
        """For p = 2: the worst δμ and δσ, the value less m·μ, and its slope in the radius.

        A ball on the line holds the laws of mean μ + δμ and deviation σ + δσ for exactly the
        δμ² + δσ² ≤ radius² (Gelbrich 1990).
        """

    @property
    def branches(self) -> list[Branch]:
        raise TypeError(f"{type(self).__name__} is not piecewise linear in the loss.")

    def split(self, values: list[Array], mass: Array) -> Split:
        raise TypeError(f"{type(self).__name__} is not piecewise linear in the loss.")

    @property
    def is_linear(self) -> bool:
        return False

    def is_nonneg(self, loss_is_nonneg: bool) -> bool:
        return loss_is_nonneg or not self.mean_weight

    def value(self, losses: Array, mass: Array) -> float:
        mean, _, variance = centred(losses, mass)
        return self.mean_weight * mean + self.spread(variance)[0]

    def magnitude(self, losses: Array, mass: Array) -> float:
        spread = self.spread(centred(losses, mass)[2])[0]
        return self.mean_weight * float(mass @ np.abs(losses)) + spread

    def weights(self, losses: Array, mass: Array) -> Array:
        _, deviations, variance = centred(losses, mass)
        return mass * (self.mean_weight + 2 * self.spread(variance)[1] * deviations)

    def influences(self, losses: Array, mass: Array) -> Array:
        """By the delta method."""
        _, deviations, variance = centred(losses, mass)
        spread, rate = self.spread(variance)
        return self.mean_weight * losses + spread + rate * (deviations**2 - variance)

    def on_the_line(self, losses: Array, mass: Array, radius: float, p: float) -> LineWorstCase:
        """For p = 2, or radius 0: the losses are shifted, and stretched about their mean."""
        mean, deviations, variance = centred(losses, mass)
        shift, stretch, value, slope = self.worst_moments(np.sqrt(variance), radius)

        def moves() -> Moves:
            points = np.arange(len(mass))
            if variance or not stretch:
                return Moves(points, mass, shift + stretch * ratio(deviations, np.sqrt(variance)))
            signs = np.repeat([1.0, -1.0], len(mass))  # equal losses have no order to stretch
            return Moves(np.tile(points, 2), np.tile(mass / 2, 2), shift + stretch * signs)

        return LineWorstCase(self.mean_weight * mean + value, slope, moves)


def centred(losses: Array, mass: Array) -> tuple[float, Array, float]:
    """The mean, the deviations from it, and the variance. Equal losses give exactly 0."""
    first = losses[mass.argmax()]
    deviations = losses - first
    deviations -= (rest := mass @ deviations)
    return float(first + rest), deviations, float(mass @ deviations**2)
