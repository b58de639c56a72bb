"""What the working set asks of the rows of a sample average, and what their kinds share."""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np

from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array
from wdro_cvx._backend.program import Program
from wdro_cvx.losses.forms import Forms

_BAND_POWER = 0.62  # a density at the kink is estimated from n to this power of rows
SETTLED = 1 / 3  # of the single rows: a step that takes fewer across a kink can be modelled
_WIDEST_BAND = 0.25  # of the rows


class Hessian:
    """A sum of outer products, over the entries of x that some maps use."""

    def __init__(self, maps: list[Linear]) -> None:
        self.columns = np.setdiff1d(np.concatenate([each.cols for each in maps]), [0])
        self.matrix = np.zeros((len(self.columns),) * 2)

    def add(self, features: Linear, table: Array, weights: Array) -> None:
        """Add the Hessian of Σ weight·(row of table @ features)² / 2."""
        scaled = table * np.sqrt(weights)[:, None]
        used, spots = np.unique(features.cols, return_inverse=True)
        height = features.height
        jacobian = np.bincount(spots * height + features.rows, features.vals, len(used) * height)
        jacobian = jacobian.reshape(-1, height)[used > 0]
        places = np.searchsorted(self.columns, used[used > 0])
        self.matrix[np.ix_(places, places)] += jacobian @ (scaled.T @ scaled) @ jacobian.T


class Rows(ABC):
    """Models that lie below a sample average, and are nearly exact around a centre."""

    is_smooth: bool
    has_kinks: bool
    magnitude: float = 0.0
    size: int = 0  # rows in the last model

    @abstractmethod
    def maps(self) -> list[Linear]:
        """All of x on which the rows' curvature depends."""

    @abstractmethod
    def evaluate(self, x: Array) -> float:
        """The average at x, in one pass over the rows. The models learn from it."""

    @abstractmethod
    def recentre(self) -> None:
        """Make the point last evaluated the centre."""

    @abstractmethod
    def cut(self) -> Linear:
        """The tangent at the point last evaluated."""

    @abstractmethod
    def model(self, program: Program, slack: float | None) -> Linear:
        """A map that is at most the average. For a bound, it may fall short by ``slack``."""

    @abstractmethod
    def add_curvature(self, hessian: Hessian, damping: float) -> None:
        """Add an estimate of the Hessian at the centre. It only shapes steps."""

    @abstractmethod
    def is_settled(self) -> bool:
        """Whether the last step took so few rows across a kink that they can be kept singly."""

    @abstractmethod
    def sharpen(self) -> None:
        """From now on, keep the rows nearest a kink singly."""


def form_map(forms: Forms) -> Linear:
    """Each form's slopes, then its offset."""
    return Linear.interleave([forms.slopes, forms.offsets], forms.count).compact()


def kink_band(gaps: Array, singles: int) -> Array:
    """The rows from which the density of the gaps at 0 is estimated."""
    count = max(2 * singles, int(len(gaps) ** _BAND_POWER))
    return nearest(gaps, min(int(_WIDEST_BAND * len(gaps)), count) + 1)


def nearest(gaps: Array, count: int) -> Array:
    """The places of the ``count`` smallest gaps."""
    return np.arange(len(gaps)) if count >= len(gaps) else np.argpartition(gaps, count)[:count]
