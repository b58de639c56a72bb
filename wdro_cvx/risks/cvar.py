"""The conditional value at risk."""

from dataclasses import dataclass

import numpy as np

from wdro_cvx._backend.numerics import Array, top_mass
from wdro_cvx.risks.measure import Branch, RiskMeasure, Split


@dataclass(frozen=True)
class CVaR(RiskMeasure):
    """m·E[f] + min over t of E[t + (f − t)₊/α] (Rockafellar and Uryasev 2000)."""

    alpha: float  # 1 − level
    mean_weight: float  # m

    @property
    def branches(self) -> list[Branch]:
        tail = Branch(self.mean_weight + 1 / self.alpha, (1 - 1 / self.alpha,))
        return [Branch(self.mean_weight, (1.0,)), tail]

    @property
    def tail_mass(self) -> float:
        return self.alpha

    def split(self, values: list[Array], mass: Array) -> Split:
        """The tail takes the points that gain most from it."""
        tail = top_mass(values[1] - values[0], mass, self.alpha)
        body = mass - tail
        return Split([body, tail], float(body @ values[0] + tail @ values[1]))

    def weights(self, losses: Array, mass: Array) -> Array:
        return self.mean_weight * mass + top_mass(losses, mass, self.alpha) / self.alpha

    def influences(self, losses: Array, mass: Array) -> Array:
        threshold = losses[top_mass(losses, mass, self.alpha) > 0].min()
        excess = np.maximum(losses - threshold, 0)
        return self.mean_weight * losses + threshold + excess / self.alpha
