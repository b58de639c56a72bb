"""Balls in tame units, and the same balls as wdro_cvx gets them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

import wdro_cvx as wd

from .units import Units, pick

ORDERS = (1, 1, 1, 2, 2, 2, np.inf, np.inf, 1.5, 3)
NORMS = (1, 2, np.inf)
FLAT_SUPPORTS = ("none", "none", "box", "half-box", "polytope", "half-space")
SUPPORTS = (*FLAT_SUPPORTS, "none", "ellipsoid")
SCALES = ("none", "none", "none", "vector", "pinned", "matrix")


@dataclass
class Ball:
    """Mass moves from a sample ξ to ξ + steps·u, at the cost ‖u‖ᵖ."""

    samples: np.ndarray
    radius: float
    p: float
    norm: float
    weights: np.ndarray
    scale: np.ndarray
    cost_scale: float = 1.0
    y: np.ndarray | None = None
    flip_cost: float = np.inf
    support: str = "none"
    #: (lower, upper) of a box, (A, b) of a polytope, or (center, shape) of an ellipsoid.
    region: tuple[np.ndarray, ...] = ()

    @property
    def steps(self) -> np.ndarray:
        scale = np.diag(self.scale) if self.scale.ndim == 1 else self.scale
        return scale / self.cost_scale ** (1 / self.p)

    @property
    def dual_norm(self) -> float:
        return {1: np.inf, 2: 2, np.inf: 1}[self.norm]

    @property
    def is_linear(self) -> bool:
        """Whether a piecewise loss has a linear program."""
        return self.p in (1, np.inf) and self.norm != 2 and self.support != "ellipsoid"

    def facets(self) -> tuple[np.ndarray, ...]:
        """A and b of a box or polytope Aζ ≤ b."""
        if "box" not in self.support:
            return self.region
        lower, upper = self.region
        eye, b = np.eye(len(lower)), np.concatenate([-lower, upper])
        return np.vstack([-eye, eye])[np.isfinite(b)], b[np.isfinite(b)]

    def stated(self, units: Units) -> tuple[Any, cp.Expression]:
        """The ``wd.WassersteinBall`` in random units, and its draw converted back to tame ones."""
        data = units.draw("data")
        columns = units.draw("columns", self.samples.shape[1:], around=data)
        scale = (self.scale.T * (columns / data)).T
        ball = wd.WassersteinBall(
            units.container(self.samples * columns),
            self.radius * data,
            p=self.p,
            norm=self.norm,
            support=self._stated_support(units, columns),
            weights=units.container(self.weights) if np.ptp(self.weights) else None,
            scale=None if scale.ndim == 1 and (scale == 1).all() else scale,
            y=None if self.y is None else units.container(self.y),
            flip_cost=self.flip_cost * data ** (1 if self.p == np.inf else self.p),
            cost_scale=self.cost_scale,
        )
        return ball, ball.xi if (columns == 1).all() else cp.multiply(1 / columns, ball.xi)

    def _stated_support(self, units: Units, columns: np.ndarray) -> Any:
        if self.support == "none":
            return None
        first, second = self.region
        if "box" in self.support:
            return wd.Box(first * columns, second * columns)
        if self.support == "ellipsoid":
            return wd.Ellipsoid(first * columns, second * columns[:, None])
        rows = units.draw("facets", second.shape)
        return wd.Polytope(rows[:, None] * first / columns, rows * second)

    def __str__(self) -> str:
        notes = {
            self.support: self.support != "none",
            "radius=0": self.radius == 0,
            "flips": self.flip_cost < np.inf,
            "matrix-scale": self.scale.ndim == 2,
            "pinned": not self.scale.all(),
        }
        return " ".join([f"p={self.p:g} norm={self.norm:g}", *filter(notes.get, notes)])


def random_ball(
    rng: np.random.Generator,
    dimension: int,
    *,
    count: int | None = None,
    orders: Sequence[float] = ORDERS,
    norms: Sequence[float] = NORMS,
    supports: Sequence[str] = SUPPORTS,
    scales: Sequence[str] = SCALES,
    y: str | None = None,
) -> Ball:
    """``y`` is None, "targets", or "labels", which are ±1 and sometimes flip."""
    count = count or pick(rng, [1, 3, 4, 5, 6, 8, 12])
    samples = rng.normal(size=(count, dimension))
    weights = rng.uniform(0.2, 1, count) if rng.random() < 0.3 else np.ones(count)
    scale = {
        "none": np.ones(dimension),
        "vector": rng.uniform(0.5, 2, dimension),
        "pinned": rng.uniform(0.5, 2, dimension) * (np.arange(dimension) != 1),
        "matrix": _near_identity(rng, dimension),
    }[pick(rng, scales)]
    radius = pick(rng, [0, 0.02, 0.1, 0.1, 0.2, 0.2, 0.3, 0.3, 0.5, 1]) * rng.uniform(0.5, 1.5)
    ball = Ball(
        samples, radius, pick(rng, orders), pick(rng, norms), weights / weights.sum(), scale
    )
    ball.cost_scale = pick(rng, [1, 1, 1, 1, 0.5])
    ball.support = pick(rng, supports)
    ball.region = _region(rng, ball.support, samples)
    if y is not None:
        targets = samples[:, 0] + rng.normal(size=count)
        ball.y = np.sign(targets) if y == "labels" else targets
    if y == "labels" and rng.random() < 0.4:
        ball.flip_cost = rng.uniform(0.1, 1)
    return ball


def _near_identity(rng: np.random.Generator, size: int) -> np.ndarray:
    return np.eye(size) + rng.uniform(-0.8, 0.8, (size, size)) / size


def _region(rng: np.random.Generator, support: str, samples: np.ndarray) -> tuple[np.ndarray, ...]:
    size = samples.shape[1]
    if support == "none":
        return ()
    if "box" in support:
        # Sometimes a sample lies on the lower edge, as a demand of 0 does.
        lower = samples.min(axis=0) - pick(rng, [0, 1, 1]) * rng.uniform(0.05, 1, size)
        upper = samples.max(axis=0) + rng.uniform(0.05, 1, size)
        return lower, upper if support == "box" else np.full(size, np.inf)
    if support == "ellipsoid":
        center, shape = 0.3 * rng.normal(size=size), _near_identity(rng, size)
        reach = np.linalg.norm(np.linalg.solve(shape, (samples - center).T), axis=0).max()
        return center, shape * (reach + rng.uniform(0.05, 1))
    normals = rng.normal(size=(1 if support == "half-space" else size + 2, size))
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    return normals, (samples @ normals.T).max(axis=0) + rng.uniform(0.05, 1, len(normals))
