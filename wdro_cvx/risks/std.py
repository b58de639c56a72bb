"""The standard deviation."""

from dataclasses import dataclass
from math import hypot, inf, sqrt
from typing import Any

from wdro_cvx.risks.deviation import Deviation


@dataclass(frozen=True)
class StandardDeviation(Deviation):
    """m·E[f] + √Var[f] = min over t of m·t + √(1 + m²)·√E[(f − t)²]."""

    def spread(self, variance: float) -> tuple[float, float]:
        return sqrt(variance), 0.5 / sqrt(variance) if variance else 0.0

    def integrand(self, loss: Any, centre: Any) -> Any:
        return (loss - centre) ** 2

    def bound(self, centre: float, expectation: float) -> tuple[float, float]:
        root, factor = sqrt(max(expectation, 0)), hypot(1, self.mean_weight)
        return self.mean_weight * centre + factor * root, factor / (2 * root) if root else inf

    def centre(self, mean: float, variance: float) -> float:
        return mean - self.mean_weight * sqrt(variance)

    def worst_moments(self, deviation: float, radius: float) -> tuple[float, float, float, float]:
        """σ + radius·√(1 + m²), by Cauchy and Schwarz."""
        slope = hypot(1, self.mean_weight)
        return radius * self.mean_weight / slope, radius / slope, deviation + radius * slope, slope
