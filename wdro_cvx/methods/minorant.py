"""What the bundle loop needs to know of a risk, as a convex function of a vector x."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array, ratio
from wdro_cvx._backend.program import Program

_RANK_TOLERANCE = 1e-13  # of a matrix with a unit diagonal: smaller eigenvalues are rounding


@dataclass(frozen=True, eq=False)
class Metric:
    """A positive semidefinite matrix over some entries of x, as rootᵀroot."""

    columns: Array
    root: Array  # its rows are orthogonal once the columns are divided by ``units``
    units: Array

    @staticmethod
    def of(matrix: Array, columns: Array) -> Metric:
        units = np.sqrt(np.maximum(np.diag(matrix), 0))
        inverse = ratio(units > 0, units)
        values, vectors = np.linalg.eigh(matrix * inverse * inverse[:, None])
        kept = values > _RANK_TOLERANCE * len(values)
        return Metric(columns, (vectors[:, kept] * np.sqrt(values[kept])).T * units, units)

    @property
    def triangle(self) -> Array:
        """A root with half the nonzeros, which a solver factorises much faster."""
        return np.asarray(np.linalg.qr(self.root, mode="r"))

    def distance(self, centre: Array) -> Linear:
        """A map whose squared length is the squared distance from the centre."""
        root = self.triangle
        return Linear.of(root, self.columns) - root @ centre[self.columns]

    def axes(self, width: int) -> Array:
        """Conjugate steps of x, each of length 1."""
        inverse = ratio(self.units > 0, self.units)
        plain = self.root * inverse
        steps = np.zeros((len(plain), width))
        steps[:, self.columns] = plain / np.square(plain).sum(axis=1, keepdims=True) * inverse
        return steps


class Minorant(ABC):
    """A risk seen from a centre: models that lie below it, and a metric that shapes steps."""

    program: Program  # the constraints that x always obeys
    magnitude: float = 0.0  # of the terms of the last value
    noise: float = 0.0  # its standard error, if it was sampled
    cuts: int = 0
    is_smooth: bool = True  # whether steps need the metric to the end
    can_resume: bool = False  # whether a later solve may start from its x
    has_kinks: bool = False  # whether ``sharpen`` changes the model

    @abstractmethod
    def evaluate(self, x: Array) -> float:
        """The value, which may be infinite. The models learn from it."""

    @abstractmethod
    def recentre(self) -> None:
        """Make the point last evaluated the centre."""

    @abstractmethod
    def models(self, program: Program, slack: float | None) -> Linear:
        """Maps that are each at most the risk. With a ``slack``, they must pin its minimum too."""

    @abstractmethod
    def forget(self) -> None:
        """Drop the cuts of points other than the centre."""

    @abstractmethod
    def metric(self, damping: float) -> Metric | None: ...

    @abstractmethod
    def multiplier(self) -> float | None:
        """A guess of λ at the centre."""

    def opening(self, program: Program) -> Linear:
        """A map whose length a first point should minimise. It may constrain that point too."""
        return Linear.coordinates(np.arange(1, self.program.width))

    def coarse(self) -> Minorant | None:
        """A much cheaper estimate of this minorant over the same x."""
        return None

    def is_settled(self) -> bool:
        """Whether the last step crossed so few kinks that the nearest ones can be modelled."""
        return True

    def reset_metric(self) -> None:  # noqa: B027
        """Take the metric afresh from the next point evaluated."""

    def sharpen(self) -> None:  # noqa: B027
        """From now on, model the kinks near the centre exactly."""
