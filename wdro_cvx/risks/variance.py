"""The variance."""

from dataclasses import dataclass
from math import hypot, sqrt
from typing import Any

from scipy.optimize import brentq

from wdro_cvx.risks.deviation import Deviation


@dataclass(frozen=True)
class Variance(Deviation):
    """m·E[f] + Var[f] = min over t of E[m·f + (f − t)²]."""

    def spread(self, variance: float) -> tuple[float, float]:
        return variance, 1.0

    def integrand(self, loss: Any, centre: Any) -> Any:
        square = (loss - centre) ** 2
        return square + self.mean_weight * loss if self.mean_weight else square

    def bound(self, centre: float, expectation: float) -> tuple[float, float]:
        return expectation, 1.0

    def centre(self, mean: float, variance: float) -> float:
        return mean

    def worst_moments(self, deviation: float, radius: float) -> tuple[float, float, float, float]:
        """The maximum of m·δμ + (σ + δσ)² is the minimum over λ > 1 of λr² + m²/4λ + σ²λ/(λ − 1).

        There δμ = m/2λ and δσ = σ/(λ − 1). For m = 0 it is (σ + r)² (Blanchet, Chen and Zhou 2022).
        """
        half = self.mean_weight / 2
        if not radius:
            return 0.0, 0.0, deviation**2, 2 * hypot(half, deviation)
        excess = max(half / radius - 1, 0.0)  # λ − 1, if σ is 0
        if deviation:

            def overspent(excess: float) -> float:
                return hypot(half / (1 + excess), deviation / excess) / radius - 1

            ends = deviation / radius / 2, 2 * hypot(half, deviation) / radius
            excess = brentq(overspent, *ends, xtol=1e-300, maxiter=2000)
        multiplier, shift = 1 + excess, half / (1 + excess)
        stretch = deviation / excess if deviation else sqrt(max(radius**2 - shift**2, 0))
        value = multiplier * (radius**2 + shift**2 + deviation * stretch)
        return shift, stretch, value, 2 * multiplier * radius
