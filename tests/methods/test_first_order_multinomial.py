"""The first-order method on the multinomial loss, against a program written by hand."""

import cvxpy as cp
import numpy as np
import pytest

import wdro_cvx as wd
from benchmarks import datasets
from wdro_cvx.families.multinomial import dual_bound
from wdro_cvx.methods.first_order import multinomial

X, Y = datasets.three_classes(40, 3)


def stated(radius, norm=2, units=1.0):
    ball = wd.WassersteinBall(X * units, radius, p=1, norm=norm, y=Y, scale=units)
    w, b = cp.Variable((3, 3)), cp.Variable(3)
    scores = w @ ball.xi + b
    return wd.Problem(cp.Minimize(wd.expectation(cp.log_sum_exp(scores) - ball.y @ scores, ball)))


def by_hand(radius, norm=2):
    w, b = cp.Variable((3, 3)), cp.Variable((1, 3))
    scores = X @ w.T + np.ones((len(X), 1)) @ b
    loss = cp.mean(cp.log_sum_exp(scores, axis=1) - cp.sum(cp.multiply(Y, scores), axis=1))
    slopes = [cp.norm(w[k] - w[k - 1], {1: np.inf, 2: 2}[norm]) for k in range(3)]
    return cp.Problem(cp.Minimize(loss + radius * cp.maximum(*slopes))).solve(cp.CLARABEL)


@pytest.mark.parametrize("norm", [1, 2])
@pytest.mark.parametrize("units", [1.0, np.array([1e-9, 1, 1e9])])
def test_a_path_against_a_program_by_hand(norm, units):
    problem = stated(1, norm, units)
    for radius in (2, 0.1, 0.01):
        problem.objective.expr.robust_risk.ball.radius = radius
        assert problem.solve() == pytest.approx(expected := by_hand(radius, norm), rel=1e-6)
        assert (problem.method, problem.status) == ("first_order", "optimal")
        assert problem.bounds.proven and problem.bounds.lower <= expected * (1 + 2e-8)


def test_no_dual_point_proves_more_than_the_minimum(monkeypatch):
    seen, rng, expected = [], np.random.default_rng(0), by_hand(0.1)
    bound = dual_bound.lower_bound
    monkeypatch.setattr(multinomial, "lower_bound", lambda *a: seen.append(a) or bound(*a))
    stated(0.1).solve()
    softmax, probabilities, duals, v = seen[-1]
    for size in np.geomspace(1e-6, 10, 40):
        wrong = probabilities * np.exp(size * rng.normal(size=probabilities.shape))
        assert bound(softmax, wrong, duals + size * rng.normal(size=duals.shape), v) <= expected


def test_a_dual_point_that_is_not_corrected_proves_nothing(monkeypatch):
    monkeypatch.setattr(dual_bound, "_absorbing", lambda softmax, sums, duals: duals / 2)
    monkeypatch.setattr(multinomial, "_MOST_ROUNDS", 3)
    problem = stated(0.1)
    assert problem.solve() == pytest.approx(by_hand(0.1), rel=1e-6)
    assert problem.method != "first_order"
