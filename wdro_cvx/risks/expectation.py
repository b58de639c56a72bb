"""The mean."""

from dataclasses import dataclass

import numpy as np

from wdro_cvx._backend.numerics import Array
from wdro_cvx.risks.measure import Branch, RiskMeasure, Split


@dataclass(frozen=True)
class Expectation(RiskMeasure):
    """E[f]: one branch, and no threshold."""

    @property
    def branches(self) -> list[Branch]:
        return [Branch(1.0, ())]

    def split(self, values: list[Array], mass: Array) -> Split:
        return Split([mass], float(mass @ values[0]))

    def weights(self, losses: Array, mass: Array) -> Array:
        return mass

    def value(self, losses: Array, mass: Array) -> float:
        """The masses sum to 1 only to rounding, which must not take a probability above 1."""
        return float(np.clip(mass @ losses, losses.min(), losses.max()))

    def influences(self, losses: Array, mass: Array) -> Array:
        return losses
