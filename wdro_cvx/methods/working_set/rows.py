"""What the working set asks of a average's rows, and the helpers that both kinds of rows share."""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np

from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array
from wdro_cvx._backend.program import Program
from wdro_cvx.losses.forms import Forms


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
    is_smooth: bool
    has_kinks: bool
    magnitude: float = 0.0
    size: int = 0  # rows in the last model

    @abstractmethod
    def maps(self) -> list[Linear]:
        """All that the rows take from x."""

    @abstractmethod
    def evaluate(self, x: Array) -> float: ...

    @abstractmethod
    def recentre(self) -> None: ...

    @abstractmethod
    def cut(self) -> Linear:
        """The tangent at the point last evaluated."""

    @abstractmethod
    def model(self, program: Program, slack: float | None) -> Linear:
        """A map that is at most the average. For a bound, it may fall short by ``slack``."""

    @abstractmethod
    def add_curvature(self, hessian: Hessian, damping: float) -> None: ...

    @abstractmethod
    def is_settled(self) -> bool: ...

    @abstractmethod
    def sharpen(self) -> None: ...


def form_map(forms: Forms) -> Linear:
    """Each form's slopes, then its offset."""
    return Linear.interleave([forms.slopes, forms.offsets], forms.count).compact()


def top_two(values: Array) -> tuple[Array, Array, Array, Array]:
    """For each column: the largest row, the next, the largest value, and its lead."""
    if len(values) <= 2:
        lead = values[-1] - values[0]
        first = lead > 0
        return first, ~first & (len(values) > 1), np.maximum(values[0], values[-1]), np.abs(lead)
    columns, first = np.arange(values.shape[1]), values.argmax(axis=0)
    top, others = values[first, columns], values.copy()
    others[first, columns] = -np.inf
    second = others.argmax(axis=0)
    return first, second, top, top - others[second, columns]


def nearest(gaps: Array, count: int) -> Array:
    """The places of the ``count`` smallest gaps."""
    return np.arange(len(gaps)) if count >= len(gaps) else np.argpartition(gaps, count)[:count]
