"""What the package asks of a risk measure."""

from abc import ABC, abstractmethod
from collections.abc import Callable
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


class Moves(NamedTuple):
    """Parts of some points' masses, and how much is added to the loss of each."""

    points: Array
    mass: Array
    amounts: Array


class LineWorstCase(NamedTuple):
    """The worst case over a Wasserstein ball of the losses themselves, on the real line."""

    value: float
    slope: float  # of the value in the radius
    moves: Callable[[], Moves]  # that attain it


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

    def magnitude(self, losses: Array, mass: Array) -> float:
        """The size of the terms that ``value`` sums, against which to judge a gap."""
        return float(self.weights(losses, mass) @ abs(losses))

    def on_the_line(self, losses: Array, mass: Array, radius: float, p: float) -> LineWorstCase:
        """The worst case within ``radius`` of these losses, for a measure with a closed form."""
        raise NotImplementedError

    @abstractmethod
    def influences(self, losses: Array, mass: Array) -> Array:
        """Terms whose mean is the value, and whose spread gives its sampling error."""
