"""Convex functions of one affine form, and Euclidean norms."""

import cvxpy as cp
import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer

import wdro_cvx as wd
from tests.random_problems import LINKS
from tests.referees import (
    LINE,
    X,
    assert_in_ball,
    certified,
    grid_worst_case,
    square_grid,
    standardised,
)


@pytest.mark.parametrize("method", ["conic", "working_set"])
@pytest.mark.parametrize(
    "name, flip_cost, expected",
    [
        ("logistic", np.inf, 0.1778333),
        ("logistic", 1, 0.3883988),
        ("hinge", np.inf, 0.1274055),
        ("hinge", 1, 0.3218182),
    ],
)
def test_breast_cancer(name, flip_cost, expected, method):
    features, labels = load_breast_cancer(return_X_y=True)
    ball = wd.WassersteinBall(
        standardised(features), 0.05, p=1, y=2 * labels - 1, flip_cost=flip_cost
    )
    w, b = cp.Variable(30), cp.Variable()
    risk = wd.expectation(LINKS[name][0](-ball.y * (ball.xi @ w + b)), ball)
    assert wd.Problem(cp.Minimize(risk)).solve(method=method) == pytest.approx(expected, rel=1e-6)
    certificate = wd.certify(risk)
    assert certificate.lower == pytest.approx(expected, rel=1e-6)
    assert_in_ball(ball, certificate.worst_case, 2 * labels - 1)
    if flip_cost == np.inf:
        assert certificate.attained == (name == "hinge")


@pytest.mark.parametrize("name", LINKS)
@pytest.mark.parametrize("p", [2, np.inf])
def test_links_against_a_grid(name, p):
    ball, grid = wd.WassersteinBall(LINE, 0.6, p=p), np.linspace(-6, 6, 2401)[:, None]
    certificate = wd.certify(wd.expectation(LINKS[name][0](4 * ball.xi - 3), ball))
    expected = grid_worst_case(ball, grid, LINKS[name][1](4 * grid[:, 0] - 3))
    assert certificate.proven
    assert (certificate.lower, certificate.upper) == pytest.approx((expected,) * 2, rel=1e-4)


@pytest.mark.parametrize(
    "name, steepest", [("logistic", 1), ("huber", 1), ("pinball", 1), ("tube", 1)]
)
@pytest.mark.parametrize("norm, dual", [(1, 4), (2, 5), (np.inf, 7)])
def test_order_one_adds_the_lipschitz_constant(name, steepest, norm, dual):
    ball = wd.WassersteinBall(X, 0.1, p=1, norm=norm)
    value = certified(wd.expectation(LINKS[name][0](ball.xi @ [3, -4]), ball), ball).upper
    assert value == pytest.approx(LINKS[name][1](X @ [3, -4]).mean() + 0.1 * steepest * dual)


def test_flips_of_order_inf_share_each_samples_radius():
    ball = wd.WassersteinBall([1, -0.1], 0.5, p=np.inf, y=[1, 1], flip_cost=0.4)
    value = certified(wd.expectation(cp.logistic(-ball.y * ball.xi), ball), ball, [1, 1]).upper
    assert value == pytest.approx(np.logaddexp(0, [1.1, 0.6]).mean())


@pytest.mark.parametrize("norm", [1, 2, np.inf])
def test_a_norm_adds_its_operator_norm(norm):
    ball, shift = wd.WassersteinBall(X, 0.3, p=1, norm=norm), cp.Variable()
    matrix = np.array([[1, 2], [0, -1], [3, 1]])
    risk = wd.expectation(cp.norm((matrix + shift) @ ball.xi - 1), ball)
    problem = wd.Problem(cp.Minimize(risk))
    value, fitted = problem.solve(), matrix + shift.value
    angles = np.linspace(0, 2 * np.pi, 8001)
    units = np.c_[np.cos(angles), np.sin(angles)]
    gain = (np.linalg.norm(units @ fitted.T, axis=1) / np.linalg.norm(units, norm, axis=1)).max()
    assert value == pytest.approx(np.linalg.norm(X @ fitted.T - 1, axis=1).mean() + 0.3 * gain)
    assert problem.method == "conic"
    assert problem.solve(method="cutting_plane") == pytest.approx(value, rel=2e-6)
    assert_in_ball(ball, wd.certify(risk).worst_case)


@pytest.mark.parametrize("shape", [(1, 2), (2, 2), (4, 2)])
def test_a_norm_in_an_order_two_ball_against_a_grid(shape):
    matrix, ball = np.random.default_rng(0).normal(size=shape), wd.WassersteinBall(X, 0.3)
    certificate = wd.certify(wd.expectation(2 * cp.norm(matrix @ ball.xi - 0.2) + 1, ball))
    assert_in_ball(ball, certificate.worst_case)
    grid = square_grid(-1.4, 1.4, 85)
    losses = 2 * np.linalg.norm(grid @ matrix.T - 0.2, axis=1) + 1
    assert certificate.proven
    assert 0 <= certificate.upper - grid_worst_case(ball, grid, losses) < 2e-3


def test_the_distance_to_a_facility_grows_by_the_radius():
    samples, place = np.vstack([X, X.mean(axis=0)]), cp.Variable(2)
    ball = wd.WassersteinBall(samples, 0.3)
    problem = wd.Problem(cp.Minimize(wd.expectation(cp.norm(ball.xi - place), ball)))
    plain = cp.Problem(cp.Minimize(cp.mean(cp.norm(samples - place[None], axis=1))))
    assert problem.solve() == pytest.approx(plain.solve(cp.CLARABEL) + 0.3)
    assert problem.bounds.proven
