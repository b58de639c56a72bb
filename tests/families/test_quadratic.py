import cvxpy as cp
import numpy as np
import pytest
from scipy.linalg import sqrtm
from scipy.optimize import minimize
from sklearn.datasets import load_diabetes

import wdro_cvx as wd
from tests.referees import X, assert_in_ball, certified, grid_worst_case, square_grid, standardised

Q, q = np.array([[1, 0.5], [0.5, -2]]), np.array([0.3, -0.1])
SPELLINGS = {
    "products": lambda xi: xi @ Q @ xi + 2 * q @ xi,
    "quad_form": lambda xi: cp.quad_form(xi, Q) + 2 * q @ xi,
    "entries": lambda xi: xi[0] ** 2 + xi[0] * (xi[1] + 0.6) - 2 * cp.square(xi[1]) - 0.2 * xi[1],
    "sum_squares": lambda xi: cp.sum_squares(xi) + xi[1] * (xi[0] - 3 * xi[1]) + 2 * q @ xi,
    "norm": lambda xi: cp.norm(xi) ** 2 + xi[1] * (xi[0] - 3 * xi[1]) + 2 * q @ xi,
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_indefinite_reference(spelling):
    ball = wd.WassersteinBall(X, 0.5)
    risk = wd.expectation(SPELLINGS[spelling](ball.xi), ball)
    assert certified(risk, ball).upper == pytest.approx(0.8147928, abs=1e-7)


def test_hard_case_splits_mass():
    ball = wd.WassersteinBall([(0, 1), (0, -1)], 1)
    certificate = certified(wd.expectation(ball.xi[0] ** 2 - ball.xi[1] ** 2, ball), ball)
    assert certificate.upper == pytest.approx(0.5)
    assert certificate.multiplier == pytest.approx(1)
    assert certificate.attained


def test_maximum_with_an_affine_piece():
    ball = wd.WassersteinBall(X, 0.5)
    risk = wd.expectation(cp.maximum(ball.xi @ ball.xi, 2 * ball.xi[0] + 0.5), ball)
    assert certified(risk, ball).upper == pytest.approx(2.238, abs=1e-3)


def test_square_of_a_scalar():
    ball = wd.WassersteinBall([1], 0.5, norm=1)
    assert certified(wd.expectation(ball.xi**2, ball), ball).upper == pytest.approx(2.25)


def test_ellipsoid_against_a_grid():
    ball = wd.WassersteinBall(X, 0.5, support=wd.Ellipsoid(0, 1.1))
    angles = np.linspace(0, 2 * np.pi, 600)
    grid = square_grid(-1.1, 1.1, 90)
    grid = np.vstack([grid[np.hypot(*grid.T) < 1.1], 1.1 * np.c_[np.cos(angles), np.sin(angles)]])
    expected = grid_worst_case(ball, grid, (grid @ Q * grid).sum(axis=1) + 2 * grid @ q)
    value = certified(wd.expectation(SPELLINGS["products"](ball.xi), ball), ball).upper
    assert expected <= value <= expected + 1e-3


@pytest.mark.parametrize("norm, dual", [(1, np.inf), (2, 2), (np.inf, 1)])
def test_least_squares_is_a_regularised_fit(norm, dual):
    features, target = map(standardised, load_diabetes(return_X_y=True))
    ball = wd.WassersteinBall(features, 0.1, norm=norm, y=target)
    w, b = cp.Variable(10), cp.Variable()
    risk = wd.expectation(cp.square(ball.xi @ w + b - ball.y), ball)
    problem = wd.Problem(cp.Minimize(risk))
    value = problem.solve()
    assert "semidefinite" not in problem.explain()
    assert_in_ball(ball, wd.certify(risk).worst_case, target)
    rmse = cp.norm(features @ w + b - target) / np.sqrt(len(target))
    expected = cp.Problem(cp.Minimize(rmse + 0.1 * cp.norm(w, dual))).solve(cp.CLARABEL) ** 2
    assert value == pytest.approx(expected, rel=1e-6)
    if norm == 2:
        assert value == pytest.approx(0.5584458, abs=1e-7)


def test_convex_quadratic_meets_the_gelbrich_bound():
    rng = np.random.default_rng(0)
    samples, root = rng.normal(size=(30, 3)) + 1, rng.normal(size=(3, 3))
    mean, spread = samples.mean(axis=0), sqrtm(np.cov(samples.T, bias=True))
    centre = np.c_[spread, mean]  # a mean and a factor of the covariance, within 0.4 of these
    within = {"type": "ineq", "fun": lambda move: 0.16 - move @ move}
    best = minimize(
        lambda move: -np.square(root @ (centre + move.reshape(3, 4))).sum(),
        np.zeros(12),
        constraints=within,
        options={"ftol": 1e-11},
    )
    ball = wd.WassersteinBall(samples, 0.4)
    risk = wd.expectation(cp.sum_squares(root @ ball.xi), ball)
    assert certified(risk, ball).upper == pytest.approx(-best.fun, rel=1e-6)


def _regression(count, size=3, outputs=2):
    rng = np.random.default_rng(1)
    features = rng.normal(size=(count, size))
    targets = features @ rng.normal(size=(size, outputs)) + rng.normal(size=(count, outputs))
    ball, matrix = wd.WassersteinBall(features, 0.2, y=targets), cp.Variable((outputs, size))
    return wd.Problem(cp.Minimize(wd.expectation(cp.sum_squares(matrix @ ball.xi - ball.y), ball)))


def test_program_does_not_grow_with_the_samples():
    few, many = (_regression(count).to_cvxpy().size_metrics for count in (50, 5000))
    assert few.num_scalar_variables == many.num_scalar_variables


def test_large_matrices_go_to_scs_and_are_checked():
    rng = np.random.default_rng(0)
    ball, mix = wd.WassersteinBall(rng.normal(size=(100, 20)), 0.1), cp.Variable(2, nonneg=True)
    matrix = mix[0] * rng.normal(size=(20, 20)) + mix[1] * rng.normal(size=(20, 20))
    problem = wd.Problem(
        cp.Minimize(wd.expectation(ball.xi @ matrix @ ball.xi, ball)), [cp.sum(mix) == 1]
    )
    value = problem.solve(method="conic")
    assert (problem.solver_stats.solver_name, problem.status) == ("SCS", "optimal")
    assert problem.bounds.proven
    assert problem.solve(method="cutting_plane") == pytest.approx(value, rel=2e-6)


@pytest.mark.parametrize("loss", [lambda xi: xi @ xi, lambda xi: cp.square(xi[0] - xi[1])])
@pytest.mark.parametrize("p", [1, 1.5])
def test_a_loss_that_outgrows_the_cost_names_the_cure(loss, p):
    ball = wd.WassersteinBall(X, 0.5, p=p)
    with pytest.raises(wd.InfiniteRiskError, match=r"p=2|larger p"):
        wd.Problem(cp.Minimize(wd.expectation(loss(ball.xi), ball))).solve()


@pytest.mark.parametrize("options", [{"support": wd.Box(-1, 1)}, {"p": 3}, {"norm": 1}])
def test_no_relaxation_is_exported_as_exact(options):
    ball = wd.WassersteinBall(X, 0.5, **options)
    problem = wd.Problem(cp.Minimize(wd.expectation(SPELLINGS["products"](ball.xi), ball)))
    with pytest.raises(wd.UnsupportedLossError, match="no exact finite program"):
        problem.to_cvxpy()
