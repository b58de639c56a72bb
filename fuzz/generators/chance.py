"""Chance constraints and values at risk. The referee tries every set of samples to give up."""

import itertools
from dataclasses import dataclass

import cvxpy as cp
import numpy as np
from scipy.optimize import brentq

import wdro_cvx as wd

from ..balls import Ball, random_ball
from ..case import Case, Decision, NoRefereeError, Truth
from ..referee import solve_tightly
from ..sides import times
from ..units import Units, pick

WEIGHT = 4
_SIDE = 2.0  # of the box around the decisions
_SENSITIVITY = 30  # the last decision shifts every row, at a cost of at most 2


@dataclass
class _Chance:
    """P(some (ξ, 1)·rows[j]·(x, 1) ≥ s) ≤ eps, for the least cost·x + price·s."""

    ball: Ball
    rows: np.ndarray
    eps: float
    cost: np.ndarray
    price: float

    def _pieces(self, x):
        """Each row on each sample, and its slope in the shift."""
        points = np.column_stack([self.ball.samples, np.ones(len(self.ball.samples))])
        forms = [row[:, :-1] @ x + row[:, -1] for row in self.rows]
        return [points @ form for form in forms], [form[:-1] @ self.ball.steps for form in forms]

    def referee(self) -> Truth:
        """Chen, Kuhn and Wiesemann's program, with its binaries fixed."""
        ball, n = self.ball, len(self.ball.weights)
        x, s, t, r = cp.Variable(len(self.cost)), cp.Variable(), cp.Variable(), cp.Variable(n)
        kept, (values, slopes) = cp.Parameter(n, nonneg=True), self._pieces(x)
        constraints, norms = [cp.abs(x) <= _SIDE], [cp.norm(a, ball.dual_norm) for a in slopes]
        if ball.p == np.inf or not ball.radius:
            rows = [
                value - s + ball.radius * norm for value, norm in zip(values, norms, strict=True)
            ]
        elif ball.p > 1:  # one row, whose slope is fixed
            return solve_tightly(cp.Problem(cp.Minimize(self._one_row(x)), constraints))
        else:
            is_fixed = not self.rows[:, :-1, :-1].any()
            sizes = [
                np.linalg.norm(row[:-1, -1] @ ball.steps, ball.dual_norm) if is_fixed else 1
                for row in self.rows
            ]
            rows = [value - s + size * (t - r) for value, size in zip(values, sizes, strict=True)]
            budget = ball.radius * (1 if is_fixed else norms[0]) + ball.weights @ r
            constraints += [r >= 0, cp.multiply(1 - kept, t - r) <= 0, budget <= self.eps * t]
        constraints += [cp.multiply(kept, row) <= 1 - kept for row in rows]
        program, truths = cp.Problem(cp.Minimize(self.cost @ x + self.price * s), constraints), []
        for mask in itertools.product([1.0, 0.0], repeat=n):
            if ball.weights @ (1 - np.array(mask)) < self.eps:
                kept.value = np.array(mask)
                truths.append(solve_tightly(program))
        best = min(truths, key=lambda truth: truth.value)
        if not np.isfinite(best.value):
            raise NoRefereeError("s can always be raised")
        return Truth(best.value, max(truth.error for truth in truths), _SENSITIVITY)

    def _one_row(self, x):
        return self.cost @ x + self.price * (self.rows[0, -1, :-1] @ x + self.least(0 * self.cost))

    def least(self, x: np.ndarray) -> float:
        """The least s, by sorting the samples' distances to the event."""
        ball, (values, slopes) = self.ball, map(np.array, self._pieces(x))
        norms = np.maximum(np.linalg.norm(slopes, ball.dual_norm, axis=1), 1e-14)[:, None]

        def surplus(s: float) -> float:
            distances = ((s - values) / norms).min(axis=0)
            order = np.argsort(distances)
            reached = np.cumsum(ball.weights[order])
            if ball.p == np.inf or not ball.radius:
                return distances[order][reached > self.eps][0] - ball.radius
            mass = np.diff(np.minimum(reached, self.eps), prepend=0)
            return mass @ np.maximum(distances[order], 0) ** ball.p - ball.radius**ball.p

        return brentq(surplus, -1e3, 1e3, xtol=1e-13, maxiter=500)


def generate(rng: np.random.Generator, units: Units) -> Case:
    size, dimension, count = pick(rng, [1, 2]), pick(rng, [1, 2]), pick(rng, [1, 2, 3])
    ball = random_ball(
        rng, dimension, count=pick(rng, [3, 4, 5]), supports=["none"], orders=[1, 1, 1, np.inf, 2]
    )
    ball.radius /= 5
    count = 1 if ball.p == 2 else count
    rows = 0.7 * rng.normal(size=(count, dimension + 1, size + 1))
    is_fixed = ball.p == 2 or rng.random() < 0.6
    if is_fixed:
        rows[:, :-1, :-1] = 0
    elif ball.p == 1:  # the rows must share their dual norm
        rows[:, :-1] = rows[0, :-1] * rng.choice([-1, 1], (count, 1, 1))
    chance = _Chance(
        ball, rows, rng.uniform(0.1, 0.45), 0.5 * rng.normal(size=size), rng.uniform(0.5, 2)
    )
    form = pick(rng, ["probability", "probability", "bounded", "minimised"])
    unit, scale, row_unit = (
        units.draw("objective"),
        units.draw("variables", (size + 1,)),
        units.draw("rows"),
    )
    variables = cp.Variable(size), cp.Variable()
    x, s = times(1 / scale[:-1], variables[0]), times(1 / scale[-1], variables[1])

    def state() -> cp.Problem:
        stated, xi = ball.stated(units)
        slopes = [row[:-1, -1] if is_fixed else row[:-1, :-1] @ x + row[:-1, -1] for row in rows]
        pieces = [
            a @ xi + row[-1, :-1] @ x + row[-1, -1] for a, row in zip(slopes, rows, strict=True)
        ]
        loss, limits = row_unit * cp.max(cp.hstack(pieces)), [cp.abs(x) <= _SIDE]
        level, risk = s, wd.value_at_risk(loss, stated, level=1 - chance.eps)
        if form == "probability":
            limits.append(wd.probability(loss >= row_unit * s, stated) <= chance.eps)
        elif form == "bounded":
            limits.append(risk <= row_unit * s)
        else:
            level = risk / row_unit
        return wd.Problem(cp.Minimize(unit * (chance.cost @ x + chance.price * level)), limits)

    def inspect() -> Decision:
        least = chance.least(x.value)
        level = least if form == "minimised" else float(s.value)
        violation = max(least - level, np.abs(x.value).max() - _SIDE)
        return Decision(float(chance.cost @ x.value + chance.price * level), violation)

    recipe = f"{form} of {count} {'fixed' if is_fixed else 'varying'} rows, {ball} {units}"
    return Case(recipe, chance.referee, state, inspect, unit)
