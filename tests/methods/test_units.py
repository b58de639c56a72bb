"""No answer depends on the user's units."""

from itertools import combinations

import cvxpy as cp
import numpy as np
import pytest

import wdro_cvx as wd

METHODS = ["conic", "cutting_plane", "working_set"]


def returns(n, d):
    return np.random.default_rng(0).normal(0.01, np.linspace(0.03, 0.06, d), (n, d))


def minimum(objective, constraints=(), **options):
    problem = wd.Problem(cp.Minimize(objective), list(constraints))
    problem.solve(**options)
    assert (problem.status, problem.bounds.proven) == ("optimal", True)
    return problem.value


@pytest.mark.parametrize("method", METHODS)
def test_a_budget_in_any_currency(method):
    ball, w = wd.WassersteinBall(returns(200, 3), 0.002), cp.Variable(3, nonneg=True)
    risk = wd.cvar(-ball.xi @ w, ball)
    by_hand = cp.sum_largest(-ball.samples @ w, 10) / 10 + 0.002 / 0.05**0.5 * cp.norm(w)
    right = cp.Problem(cp.Minimize(by_hand), [cp.sum(w) == 1]).solve(cp.CLARABEL, tol_gap_abs=1e-11)
    for budget in 1e-9, 1e5, 1e9:
        w.value = None
        assert minimum(risk, [cp.sum(w) == budget], method=method) == pytest.approx(
            right * budget, rel=2e-6, abs=0
        )
        assert w.value.sum() == pytest.approx(budget, rel=1e-8, abs=0)


@pytest.mark.parametrize("method", METHODS)
def test_features_each_in_a_unit_of_its_own(method):
    rng, values = np.random.default_rng(0), []
    X = rng.normal(size=(60, 3))
    y = np.sign(X @ [1, -2, 0.5] + rng.logistic(size=60))
    for units in np.ones(3), np.full(3, 1e-8), np.array([1e9, 1, 1e-9]):
        ball, w = wd.WassersteinBall(X * units, 0.05, p=1, y=y, scale=units), cp.Variable(3)
        values.append(
            minimum(wd.expectation(cp.logistic(-ball.y * (ball.xi @ w)), ball), method=method)
        )
    assert values == pytest.approx([values[0]] * 3, rel=2e-6)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("limit", [lambda w: w <= 1e12, lambda w: cp.square(w) <= 1e24])
def test_a_far_bound_is_no_ray(method, limit):
    ball, w = wd.WassersteinBall([1.0, 2, 3], 0.1), cp.Variable(nonneg=True)
    risk = wd.expectation(cp.maximum(-ball.xi * w, 1 - 2 * ball.xi * w), ball)
    assert minimum(risk, [limit(w)], method=method) == pytest.approx(-1.9e12, rel=2e-6)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_a_square_in_the_users_own_constraint(unit):
    ball, w = wd.WassersteinBall([[3.0, 4]], 1, p=1), cp.Variable(2)
    risk = wd.expectation(ball.xi @ w, ball)
    assert minimum(risk, [cp.sum_squares(w) <= unit**2]) == pytest.approx(
        -4 * unit, rel=2e-6, abs=0
    )


@pytest.mark.parametrize("unit", [1e-9, 1e9])
@pytest.mark.parametrize("method", METHODS)
def test_a_small_shortfall_is_infeasible_in_any_unit(unit, method):
    ball, x = wd.WassersteinBall(unit * np.array([1.0, 2, 3]), 0.1 * unit, p=1), cp.Variable()
    risk = wd.expectation(cp.abs(ball.xi - x), ball)  # at least 0.76667 units
    problem = wd.Problem(cp.Minimize(x), [risk <= 0.766 * unit])
    assert (problem.solve(method=method), problem.status) == (np.inf, "infeasible")
    assert problem.bounds.proven


@pytest.mark.parametrize("p, norm", [(1, 1), (2, 2)])
def test_three_of_six_assets(p, norm):
    def best(unit, among=None):
        ball = wd.WassersteinBall(unit * returns(30, 6), unit * 0.01, p=p, norm=norm)
        w = cp.Variable(6, nonneg=True)
        held = cp.Variable(6, boolean=True) if among is None else 1.0 * np.isin(range(6), among)
        rows = [cp.sum(w) == 1, w <= held] + ([cp.sum(held) <= 3] if among is None else [])
        return minimum(wd.cvar(-ball.xi @ w, ball, level=0.9), rows) / unit

    right = min(best(1, among) for among in combinations(range(6), 3))
    assert [best(unit) for unit in (1, 1e-7, 1e11)] == pytest.approx([right] * 3, rel=2e-6)


@pytest.mark.filterwarnings("ignore::wdro_cvx.AccuracyWarning")  # eight digits are lost
@pytest.mark.parametrize("gap", [1e-4, 1e-8])
def test_nearly_collinear_columns_hide_no_better_decision(gap):
    """The fit needs weights of 1/gap. A small residual on them must not pass for a bound."""
    a, z, noise = np.random.default_rng(0).normal(size=(3, 40))
    w, y = cp.Variable(2), z + noise / 10
    right = cp.Problem(cp.Minimize(cp.mean(cp.abs(np.c_[a, z] @ w - y)))).solve(cp.CLARABEL)
    ball = wd.WassersteinBall(np.c_[a, a + gap * z], 0, y=y)
    problem = wd.Problem(cp.Minimize(wd.expectation(cp.abs(ball.xi @ w - ball.y), ball)))
    assert problem.solve() == pytest.approx(right, rel=2e-6)
    assert problem.bounds.proven
    assert problem.bounds.lower <= right


@pytest.mark.parametrize("method", METHODS)
def test_an_arbitrage_is_unbounded(method):
    ball, w = wd.WassersteinBall(returns(100, 3) + 0.3, 0.002), cp.Variable(3)
    problem = wd.Problem(cp.Minimize(wd.cvar(-ball.xi @ w, ball)))
    assert (problem.solve(method=method), problem.status) == (-np.inf, "unbounded")
    assert problem.bounds.proven


def _regression(targets):
    points = np.random.default_rng(0).normal(size=(12, 2))
    return points, targets * (points @ [1, -1] + np.cos(np.arange(12)))


@pytest.mark.parametrize("start", [30, 100])
def test_a_poor_start_does_not_make_the_minimum_look_like_zero(start):
    points, y = _regression(1)
    ball, w = wd.WassersteinBall(points, 0.1, p=np.inf, y=np.sign(y)), cp.Variable(2)
    w.value = np.array([-start, start])
    problem = wd.Problem(cp.Minimize(wd.expectation(cp.exp(-ball.y * (ball.xi @ w)), ball)))
    value = problem.solve()
    worst = cp.exp(0.1 * cp.norm(w) - cp.multiply(np.sign(y), points @ w))
    assert value == pytest.approx(cp.Problem(cp.Minimize(cp.mean(worst))).solve(), rel=2e-6)


def test_nor_does_an_earlier_solve_in_other_units():
    points, y = _regression(1e9)
    ball, w = wd.WassersteinBall(points, 0.1, y=y), cp.Variable(2)
    problem = wd.Problem(cp.Minimize(wd.expectation(cp.square(ball.xi @ w - ball.y), ball)))
    first = problem.solve(method="cutting_plane")
    ball.update(points, y=y / 1e9)
    assert problem.solve(method="cutting_plane") == pytest.approx(first / 1e18, rel=2e-6)


@pytest.mark.parametrize("method", ["first_order", "cutting_plane", "conic"])
@pytest.mark.parametrize("offset", [1e5, 1e7])
def test_nor_does_an_offset_in_the_targets(method, offset):
    points, y = _regression(1)
    ball, w, b = wd.WassersteinBall(points, 0.1, y=y + offset), cp.Variable(2), cp.Variable()
    problem = wd.Problem(cp.Minimize(wd.expectation(cp.square(ball.xi @ w + b - ball.y), ball)))
    value = problem.solve(method=method)
    root = cp.norm(points @ w + b - y) / np.sqrt(len(y)) + 0.1 * cp.norm(w)
    assert value == pytest.approx(cp.Problem(cp.Minimize(root)).solve() ** 2, rel=2e-6)


def test_nor_does_a_loss_that_is_vast_at_the_origin():
    ball, x = wd.WassersteinBall([59.0, 61.0], 0.1, p=np.inf), cp.Variable()
    risk = wd.expectation(cp.exp(x - ball.xi) + cp.exp(ball.xi - x), ball)
    assert wd.Problem(cp.Minimize(risk)).solve() == pytest.approx(2 * np.cosh(1.1), rel=2e-6)
