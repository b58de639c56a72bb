"""The largest eigenvalue and singular value, against cvxpy's own atoms and closed forms."""

from itertools import product

import cvxpy as cp
import numpy as np
import pytest

import wdro_cvx as wd

RNG = np.random.default_rng(0)
SAMPLES, A = RNG.normal(size=(3, 2)), RNG.normal(size=(5, 3, 3))
A += A.transpose(0, 2, 1)
CORNERS = {1: np.vstack([np.eye(2), -np.eye(2)]), np.inf: np.array([*product((1, -1), repeat=2)])}


def matrix(xi, x, constant=1):
    return constant * (A[0] + x[0] * A[1]) + xi[0] * A[2] + xi[1] * (A[3] + x[1] * A[4])


LOSSES = {
    "lambda_max": lambda xi, x, c=1: 2 * cp.lambda_max(matrix(xi, x, c)) + xi @ x,
    "sigma_max": lambda xi, x, c=1: cp.sigma_max(matrix(xi, x, c)[:2]),
}


@pytest.mark.parametrize(
    "name, p, norm, unit",
    [
        ("lambda_max", 1, 1, 1e-8),
        ("lambda_max", np.inf, np.inf, 1),
        ("sigma_max", 1, np.inf, 1),
        ("sigma_max", np.inf, 1, 1e8),
    ],
)
def test_the_minimum_is_that_over_the_corners(name, p, norm, unit):
    loss, x, steps = LOSSES[name], cp.Variable(2, bounds=[-1, 1]), 0.3 * CORNERS[norm]
    if p == 1:  # the tail's share of the budget goes far along the steepest corner
        worst, premium = [loss(z, x) for z in SAMPLES], cp.maximum(*(loss(u, x, 0) for u in steps))
    else:
        worst, premium = [cp.maximum(*(loss(z + u, x) for u in steps)) for z in SAMPLES], 0
    by_hand = cp.Problem(cp.Minimize(cp.sum_largest(cp.hstack(worst), 2) / 2 + 1.5 * premium))
    expected = by_hand.solve(cp.CLARABEL)

    ball = wd.WassersteinBall(unit * SAMPLES, unit * 0.3, p=p, norm=norm)
    risk = wd.cvar(loss(ball.xi / unit, x), ball, level=1 / 3)
    problem = wd.Problem(cp.Minimize(risk))
    assert problem.solve() == pytest.approx(expected, rel=2e-6)
    assert problem.bounds.proven and "structure:     eigenvalue" in problem.explain()
    assert wd.certify(risk).lower == pytest.approx(expected, rel=3e-6)


@pytest.mark.parametrize("p", [1, 2])
def test_a_diagonal_matrix_gives_a_maximum(p):
    """For p = 2 the general family takes it."""
    ball = wd.WassersteinBall(SAMPLES, 0.3, p=p, norm=1)
    found = wd.certify(wd.expectation(cp.lambda_max(cp.diag(ball.xi)), ball), tol=1e-4)
    assert found.lower == pytest.approx(wd.expectation(cp.max(ball.xi), ball).value, rel=1e-4)


def test_a_variable_may_make_the_matrix_symmetric():
    ball = wd.WassersteinBall([1.0, 2], 0.1, p=1)
    S, free = cp.Variable((2, 2), symmetric=True), cp.Variable((2, 2))
    risk = wd.expectation(cp.lambda_max(ball.xi * S), ball)
    problem = wd.Problem(cp.Minimize(risk), [S[0, 1] == 1, cp.trace(S) == 0])
    assert problem.solve() == pytest.approx(1.6, rel=1e-6)
    with pytest.raises(wd.UnsupportedLossError, match="symmetric for every draw"):
        wd.Problem(cp.Minimize(wd.expectation(cp.lambda_max(ball.xi * free), ball))).solve()


def test_other_balls_have_no_finite_program():
    ball = wd.WassersteinBall(SAMPLES, 0.3, p=1, norm=2)
    problem = wd.Problem(cp.Minimize(wd.expectation(LOSSES["sigma_max"](ball.xi, [0, 0]), ball)))
    with pytest.raises(wd.UnsupportedLossError, match="for norm 1, or inf in 6 dimensions"):
        problem.to_cvxpy()
