"""What the package asks of a risk measure."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

from wdro_cvx._backend.numerics import Array


class Branch(NamedTuple):
    """factor·loss + rates·t, for thresholds t."""

    factor: float
    rates: tuple[float, ...]


class Split(NamedTuple):
    """A primal and a dual answer to min over t of E[the largest branch]."""

    masses: list[Array]  # each point's mass on each branch
    bound: float  # at least the minimum


class RiskMeasure(ABC):
    """The minimum over thresholds t of E[the largest branch] (Rockafellar and Uryasev 2000).

    The minimum commutes with the supremum over the ball (Sion's theorem), so every family that
    can bound an expectation can bound the measure.
    """

    #: False if the measure is not of that form. It then has no ``branches`` and no ``split``.
    is_piecewise_linear: ClassVar[bool] = True

    @property
    @abstractmethod
    def branches(self) -> list[Branch]:
        """By increasing factor; none is negative."""

    @property
    def is_linear(self) -> bool:
        """Whether it is linear in the distribution, and so needs no threshold."""
        return len(self.branches) == 1

    @property
    def tail_mass(self) -> float:
        """The share of the mass on the last branch."""
        return 1.0

    def is_nonneg(self, loss_is_nonneg: bool) -> bool:
        """Whether it is at least 0, whatever the distribution."""
        return loss_is_nonneg

    @abstractmethod
    def split(self, values: list[Array], mass: Array) -> Split:
        """Minimise over the thresholds, given each point's finite value on each branch at t = 0."""

    @abstractmethod
    def weights(self, losses: Array, mass: Array) -> Array:
        """The gradient of ``value`` in the losses."""

    def value(self, losses: Array, mass: Array) -> float:
        """Under a discrete distribution."""
        return float(self.weights(losses, mass) @ losses)

    @abstractmethod
    def influences(self, losses: Array, mass: Array) -> Array:
        """Terms whose mean is the value, and whose spread gives its sampling error."""
