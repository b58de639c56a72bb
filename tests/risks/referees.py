"""Worst cases by primal transport programs, which share no code with the package."""

import cvxpy as cp
import numpy as np

from tests.referees import distances, tail_risk


def deviation_of(losses, weights, name, mean_weight):
    mean = weights @ losses
    variance = weights @ (losses - mean) ** 2
    return mean_weight * mean + (variance if name == "variance" else variance**0.5)


def spectral_of(losses, mass, levels, weights):
    return sum(w * tail_risk(losses, mass, level) for level, w in zip(levels, weights, strict=True))


def _law_on(ball, grid):
    """The masses on the points of a grid, and the constraints that keep them in the ball."""
    grid = grid.reshape(len(grid), -1)
    lengths, support = distances(ball, grid), ball.support
    allowed = lengths <= (ball.radius + 1e-12 if ball.p == np.inf else 1e300)
    if hasattr(support, "lower"):
        allowed &= ((grid >= support.lower - 1e-12) & (grid <= support.upper + 1e-12)).all(axis=1)
    elif support is not None:
        allowed &= np.linalg.norm((grid - support.center) / support.shape, axis=1) <= 1 + 1e-12
    plan = cp.multiply(allowed, cp.Variable(lengths.shape, nonneg=True))
    constraints = [cp.sum(plan, axis=1) == ball.weights]
    if ball.p < np.inf:
        constraints.append(cp.sum(cp.multiply(plan, (lengths / ball.radius) ** ball.p)) <= 1)
    return cp.sum(plan, axis=0), constraints


def on_a_grid(ball, grid, losses, name, mean_weight):
    """A lower bound: the variance is concave in the distribution."""
    mass, constraints = _law_on(ball, grid)
    variance = mass @ losses**2 - cp.square(mass @ losses)
    risk = mean_weight * mass @ losses + (variance if name == "variance" else cp.sqrt(variance))
    return cp.Problem(cp.Maximize(risk), constraints).solve(cp.CLARABEL)


def spectral_on_a_grid(ball, grid, losses, levels, weights):
    """A lower bound: each tail is the part of the distribution with the largest mean."""
    mass, constraints = _law_on(ball, grid)
    tails, shares = cp.Variable((len(levels), len(grid)), nonneg=True), 1 - np.array(levels)
    constraints += [cp.sum(tails, axis=1) == shares, *(tail <= mass for tail in tails)]
    risk = (weights / shares) @ tails @ losses
    return cp.Problem(cp.Maximize(risk), constraints).solve(cp.HIGHS)
