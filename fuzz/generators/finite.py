"""Points and integer boxes. The referee lists every pair of a sample and a point."""

import itertools
from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np

import wdro_cvx as wd

from ..balls import Ball, random_ball
from ..case import Case
from ..losses.piecewise import Piecewise, random_term
from ..recipes import one_risk
from ..referee import affine
from ..risks import METHODS, Loss, Program
from ..units import Units, pick

WEIGHT = 6
#: Columns that the loss ignores, so that the box is too large to list and the referee's is not.
IDLE_COLUMNS = 16


def generate(rng: np.random.Generator, units: Units) -> Case:
    return one_risk(rng, units, Listed)


@dataclass
class FiniteBall(Ball):
    """``region`` holds the points. Whole numbers have no other unit, but their scale has."""

    def stated(self, units: Units) -> tuple[Any, cp.Expression]:
        if self.support == "points":
            return super().stated(units)
        unit, size = units.draw("data"), self.samples.shape[1]
        idle = IDLE_COLUMNS if self.support == "many-integers" else 0
        ball = wd.WassersteinBall(
            np.pad(self.samples, ((0, 0), (0, idle))),
            self.radius * unit,
            p=self.p,
            norm=self.norm,
            support=wd.Box(0, np.append(self.region[0].max(axis=0), np.ones(idle)), integer=True),
            weights=self.weights,
            scale=(np.append(self.scale, np.ones(idle)) if idle else self.scale) / unit,
            y=self.y,
            flip_cost=self.flip_cost * unit ** (1 if self.p == np.inf else self.p),
            cost_scale=self.cost_scale,
        )
        return ball, ball.xi[:size]

    def _stated_support(self, units: Units, columns: np.ndarray) -> Any:
        return wd.Points(self.region[0] * columns)

    def distances(self) -> np.ndarray:
        steps = self.region[0] - self.samples[:, None]
        shifts = steps @ np.linalg.pinv(self.steps).T
        is_missed = np.abs(shifts @ self.steps.T - steps).max(axis=2) > 1e-9
        return np.where(is_missed, np.inf, np.linalg.norm(shifts, self.norm, axis=2))


class Listed(Loss):
    """A maximum of affine forms of ξ, or where the points are listed, of a bump in ξ."""

    def __init__(self, rng: np.random.Generator, size: int) -> None:
        support = pick(rng, ["points", "points", "integers", "many-integers"])
        dimension, is_listed = pick(rng, [1, 2, 2, 3]), support != "many-integers"
        scales = ("none", "none", "vector", "pinned", "matrix" if is_listed else "none")
        y = pick(rng, [None] * 4 + ["labels"])
        ball = random_ball(rng, dimension, supports=["none"], scales=scales, y=y)
        if support == "points":
            points = rng.normal(size=(pick(rng, [1, 3, 8]), dimension)).round(pick(rng, [0, 9]))
        else:
            ranges = map(range, rng.integers(2, 5 if dimension < 3 else 3, dimension))
            points = np.array([*itertools.product(*ranges)], dtype=float)
        samples = points[rng.integers(len(points), size=len(ball.samples))]
        radius = ball.radius * (4 if ball.p == np.inf else 1)
        ball = replace(ball, samples=samples, radius=radius, support=support, region=(points,))
        self.ball, self.is_bumpy = FiniteBall(**vars(ball)), is_listed and rng.random() < 0.4
        self.term = random_term(rng, dimension, size, pick(rng, [1, 2, 2, 3]))
        self.name = f"max{len(self.term)}" + "-bumpy" * self.is_bumpy
        self.is_linear = is_listed or ball.p == ball.norm != 2
        # At radius 0 the support plays no part, and a bump has no program.
        has_program = self.is_linear and (radius or not self.is_bumpy)
        self.methods = METHODS if has_program else ("auto", "cutting_plane")

    def stated(self, x: cp.Expression, xi: cp.Expression, y: Any) -> cp.Expression:
        seen = cp.exp(-cp.square(xi - 0.5)) if self.is_bumpy else xi
        return Piecewise(self.name, self.ball, [self.term]).stated(x, seen, y)

    def supremum(self, x: cp.Expression, y: Any, multiplier: Any, reach: float) -> Program:
        ball, distances = self.ball, self.ball.distances()
        limit = np.finfo(float).max if multiplier is not None else max(reach, 0) + 1e-12
        i, j = np.nonzero(distances <= limit)
        seen = ball.region[0][j]
        seen = np.exp(-np.square(seen - 0.5)) if self.is_bumpy else seen
        rows = np.column_stack([seen if y is None else seen * y[i, None], np.ones(len(i))])
        paid = 0 if multiplier is None else multiplier * distances[i, j] ** ball.p
        worst = cp.Variable(len(ball.samples))
        return worst, [worst[i] >= affine(rows @ piece, x) - paid for piece in self.term]
