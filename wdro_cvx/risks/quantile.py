"""The value at risk, and the maximum as its limit."""

from dataclasses import dataclass

import numpy as np

from wdro_cvx._backend.numerics import Array
from wdro_cvx.risks.measure import Branch, RiskMeasure, Split

#: Masses that differ by less, relatively, are equal: three tenths must not exceed 0.3.
MASS_ROUNDING = 1e-11


@dataclass(frozen=True)
class Quantile(RiskMeasure):
    """The infimum of the t with P(f ≥ t) ≤ α. For α = 0 it is the largest loss that has mass.

    It is no minimum of expectations, so it has no branches, and no family bounds it by itself.
    """

    alpha: float

    is_piecewise_linear = False

    @property
    def branches(self) -> list[Branch]:
        return []

    def split(self, values: list[Array], mass: Array) -> Split:
        raise NotImplementedError("a quantile has no branches")

    def place(self, losses: Array, mass: Array) -> int:
        """The point whose loss is the quantile."""
        order = np.argsort(-losses, kind="stable")
        above = np.searchsorted(np.cumsum(mass[order]), self.alpha * (1 + MASS_ROUNDING), "right")
        return int(order[min(int(above), len(order) - 1)])

    def weights(self, losses: Array, mass: Array) -> Array:
        return 1.0 * (np.arange(len(losses)) == self.place(losses, mass))

    def value(self, losses: Array, mass: Array) -> float:
        return float(losses[self.place(losses, mass)])

    def influences(self, losses: Array, mass: Array) -> Array:
        """A quantile's sampling error needs a density, so these show none."""
        return np.full(len(losses), self.value(losses, mass))
