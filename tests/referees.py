"""Checks that share no code with the package, and the small data that many tests use."""

import cvxpy as cp
import numpy as np
import ot
import pytest
from scipy.optimize import linprog

import wdro_cvx as wd

X = np.array([(0.2, -0.5), (0.9, 0.4), (-0.6, 0.8), (0, 0), (-0.3, -0.9)])
LINE = np.array([-1.2, -0.3, 0.1, 0.8, 1.5])


def three_pieces(xi):
    return cp.maximum(2 * xi[0] + xi[1], -xi[0] + 3 * xi[1] - 0.5, 0.25)


def standardised(table):
    return (table - table.mean(axis=0)) / table.std(axis=0)


def distances(ball, points):
    """‖u‖ from every sample to every point; inf where a pinned direction would have to move."""
    samples = ball.samples.reshape(len(ball.samples), -1)
    steps = points[None] - samples[:, None]
    scale = np.diag(ball.scale) if ball.scale.ndim == 1 else ball.scale
    shifts = steps @ np.linalg.pinv(scale).T
    missed = np.abs(shifts @ scale.T - steps).max(axis=2) > 1e-9 * (
        1e-300 + np.abs(steps).max(axis=2)
    )
    return np.where(missed, np.inf, np.linalg.norm(shifts, ball.norm, axis=2))


def assert_in_ball(ball, worst, labels=None):
    """By POT's exact transport, which ignores the origins that the certificate claims."""
    assert worst.weights.min() > 0
    assert abs(worst.weights.sum() - 1) < 1e-12
    lengths = distances(ball, worst.points)
    flipped = np.zeros(lengths.shape, dtype=bool)
    if labels is not None:
        ours, theirs = (
            np.reshape(labels, (len(lengths), 1, -1)),
            worst.y.reshape(1, len(worst.y), -1),
        )
        flipped = (ours != theirs).any(axis=2)
    fees = np.where(flipped, ball.flip_cost, 0)
    if ball.p == np.inf:
        costs, budget = 1.0 * (lengths + fees > ball.radius * (1 + 1e-9)), 1e-12
    else:
        costs, budget = (ball.cost_scale * lengths**ball.p + fees) / ball.radius**ball.p, 1 + 1e-7
    costs = np.minimum(costs, 1e3 * costs[np.isfinite(costs)].max() + 1e3)
    # Far slivers of mass carry costs so large that POT's rounding needs its own allowance.
    assert ot.emd2(ball.weights.copy(), worst.weights.copy(), costs) <= budget + 1e-15 * costs.max()
    assert_in_support(ball.support, worst.points)


def assert_in_support(support, points):
    if hasattr(support, "lower"):
        assert (points >= support.lower).all()
        assert (points <= support.upper).all()
        assert not (points % 1 * support.integer).any()
    elif hasattr(support, "points"):
        listed = support.points.reshape(len(support.points), -1)
        assert (points[:, None] == listed).all(axis=2).any(axis=1).all()
    elif hasattr(support, "A"):
        room = 1e-9 * (np.abs(points) @ np.abs(support.A.T) + np.abs(support.b))
        assert (points @ support.A.T <= support.b + room).all()
    elif support is not None:
        shape = (
            support.shape if support.shape.ndim == 2 else np.eye(points.shape[1]) * support.shape
        )
        whitened = np.linalg.solve(shape, (points - support.center).T)
        assert np.linalg.norm(whitened, axis=0).max() <= 1 + 1e-9


def grid_worst_case(ball, grid, losses):
    """The primal transport LP, with moves to the points of a grid only: a lower bound."""
    lengths = distances(ball, grid)
    count, size = lengths.shape
    if ball.p == np.inf:
        return ball.weights @ np.where(lengths <= ball.radius + 1e-12, losses, -np.inf).max(axis=1)
    costs = (ball.cost_scale * lengths**ball.p).ravel()
    result = linprog(
        -np.tile(losses, count),
        np.nan_to_num(costs, posinf=0)[None],
        [ball.radius**ball.p],
        np.kron(np.eye(count), np.ones(size)),
        ball.weights,
        np.column_stack([np.zeros(costs.size), np.isfinite(costs)]),
    )
    return -result.fun


def square_grid(low, high, count):
    axis = np.linspace(low, high, count)
    return np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)


def tail_risk(losses, weights, level, mean_weight=0.0):
    """mean_weight·mean + CVaR, by trying every loss as the threshold."""
    excess = np.maximum(losses[None] - losses[:, None], 0) @ weights
    return mean_weight * weights @ losses + (losses + excess / (1 - level)).min()


def certified(risk, ball, labels=None):
    """The certificate of a fixed loss, once the program and the exported program agree with it."""
    certificate, problem = wd.certify(risk), wd.Problem(cp.Minimize(risk))
    expected = pytest.approx(certificate.upper, rel=1e-6, abs=1e-9)
    assert certificate.proven
    assert certificate.lower == expected
    assert problem.solve(method="conic") == expected
    assert problem.bounds.lower == expected
    assert problem.to_cvxpy().solve(cp.CLARABEL) == pytest.approx(certificate.upper, 1e-5, 1e-7)
    assert_in_ball(ball, certificate.worst_case, labels)
    return certificate
