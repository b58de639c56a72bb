"""Piecewise losses against values that were computed elsewhere."""

import cvxpy as cp
import numpy as np
import pytest
from linearmodels.datasets import french

import wdro_cvx as wd
from benchmarks import datasets, models
from benchmarks.baselines import by_hand
from tests.referees import X, assert_in_ball, certified, grid_worst_case, square_grid, three_pieces

pytestmark = pytest.mark.filterwarnings("ignore::wdro_cvx.errors.SaturationWarning")

METHODS = ["conic", "cutting_plane", "working_set"]
TABLE = {  # by order; then norms 1, 2 and inf with no support, and the same on a box
    1: (2.5900000, 2.6711388, 3.0900000, 2.0573684, 2.2212932, 2.5071429),
    2: (2.0101754, 2.0947449, 2.4511388, 1.8360256, 1.9333273, 2.1918952),
    3: (1.9579899, 2.0416578, 2.3857988, 1.7650007, 1.8606496, 2.0790893),
    np.inf: (1.8700000, 1.9570482, 2.2700000, 1.6700000, 1.7551932, 1.9100000),
}


@pytest.mark.parametrize("p", TABLE)
@pytest.mark.parametrize("column", range(6))
def test_every_order_and_norm(p, column):
    support = wd.Box(-1, 1) if column >= 3 else None
    ball = wd.WassersteinBall(X, 0.5, p=p, norm=(1, 2, np.inf)[column % 3], support=support)
    certificate = certified(wd.expectation(three_pieces(ball.xi), ball), ball)
    assert certificate.upper == pytest.approx(TABLE[p][column], rel=1e-6)
    assert certificate.empirical == pytest.approx(1.09)


@pytest.mark.parametrize(
    "support, expected, digits",
    [
        (wd.Polytope([[1, 1], [1, -1], [-1, 1], [-1, -1]], [1.5] * 4), 1.896013, 1e-6),
        (wd.Ellipsoid(0, 1.2), 1.9400, 2e-4),
    ],
)
def test_other_supports(support, expected, digits):
    ball = wd.WassersteinBall(X, 0.5, support=support)
    value = certified(wd.expectation(three_pieces(ball.xi), ball), ball).upper
    assert value == pytest.approx(expected, abs=digits)


@pytest.mark.parametrize("p", [np.pi, 1.1])
def test_an_order_that_is_no_simple_fraction(p):
    ball, grid = wd.WassersteinBall(X, 0.5, p=p, support=wd.Box(-1, 1)), square_grid(-1, 1, 81)
    value = certified(wd.expectation(three_pieces(ball.xi), ball), ball).upper
    losses = np.max([grid @ [2, 1], grid @ [-1, 3] - 0.5, np.full(len(grid), 0.25)], axis=0)
    assert 0 <= value - grid_worst_case(ball, grid, losses) < 2e-3


@pytest.mark.parametrize("method", METHODS)
def test_portfolio_of_esfahani_and_kuhn(method):
    rng, i = np.random.RandomState(1), np.arange(1, 11)
    returns = 0.02 * rng.randn(30, 1) + 0.03 * i + 0.025 * i * rng.randn(30, 10)
    ball = wd.WassersteinBall(returns, 0.01, p=1, norm=1, support=wd.Box(lower=-1))
    w = cp.Variable(10, nonneg=True)
    risk = 10 * wd.cvar(-ball.xi @ w, ball, level=0.8, mean_weight=0.1)
    value = wd.Problem(cp.Minimize(risk), [cp.sum(w) == 1]).solve(method=method)
    assert value == pytest.approx(-1.988183, rel=1e-6)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("radius, p", [(0, 1), (0.002, 1), (0.01, 2)])
def test_industry_portfolios(radius, p, method):
    returns = french.load().loc[:, "NoDur":"Other"].tail(240)
    value = models.mean_cvar(returns, radius, p).solved(method=method).value
    if p == 2:  # with no support, the ball adds a multiple of ‖w‖₂
        w = cp.Variable(12, nonneg=True)
        losses = -returns.to_numpy() @ w
        plain = cp.mean(losses) + cp.sum_largest(losses, 12) / 12
        premium = radius * np.sqrt(0.95 + 0.05 * 21**2) * cp.norm(w)
        expected = cp.Problem(cp.Minimize(plain + premium), [cp.sum(w) == 1]).solve(cp.CLARABEL)
    else:
        expected = by_hand.robust_mean_cvar(returns.to_numpy(), radius)
    assert value == pytest.approx(expected, rel=1e-6)
    assert value == pytest.approx(
        {0: 0.0626138, 0.002: 0.0732233, 0.01: 0.0854533}[radius], abs=1e-7
    )


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "p, norm, expected", [(1, 1, 40.53333), (2, 2, 40.99138), (1, 2, 44.65180)]
)
def test_newsvendor(p, norm, expected, method):
    demands = [(12, 30, 7), (18, 22, 11), (9, 35, 4), (15, 27, 9), (21, 19, 14), (14, 31, 6)]
    ball = wd.WassersteinBall(demands, 2, p=p, norm=norm, support=wd.Box(0, (25, 40, 15)))
    order = cp.Variable(3, nonneg=True)
    cost = np.array([1, 2, 1.5]) @ cp.pos(order - ball.xi) + np.array([4, 3, 6]) @ cp.neg(
        order - ball.xi
    )
    risk = wd.expectation(cost, ball)
    problem = wd.Problem(cp.Minimize(risk), [cp.sum(order) <= 50])
    assert problem.solve(method=method) == pytest.approx(expected, rel=1e-6)
    assert_in_ball(ball, wd.certify(risk).worst_case)


@pytest.mark.parametrize("method", ["conic", "working_set"])
def test_a_sum_of_many_maxima_splits_by_term(method):
    shop = datasets.newsvendor(100, 15)
    model = models.newsvendor(shop, 3).solved(method=method)
    assert model.value == pytest.approx(by_hand.robust_newsvendor(shop, 3), rel=2e-6)
    assert "15 separate maxima" in model.problem.explain()


def test_the_worst_case_and_its_price():
    ball = wd.WassersteinBall([0], 0.3, p=1, norm=1, support=wd.Box(0, 1))
    certificate = certified(wd.expectation(ball.xi, ball), ball)
    assert (certificate.upper, certificate.slope, certificate.multiplier) == pytest.approx(
        (0.3, 1, 1)
    )
    assert (certificate.attained, certificate.saturated) == (True, False)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "loss, samples, radius, options, expected",
    [
        (lambda xi: cp.sum(cp.pos(xi)), [(0, 0)], 0.5, {}, 0.5),
        (lambda xi: cp.sum(cp.pos(xi)), [(0, 0)], 0.5, {"norm": 2}, 0.5**0.5),
        (lambda xi: 3.46 - xi, [0], 1, {"support": wd.Box(0, 0)}, 3.46),
        (lambda xi: xi, [0, 10], 0.5, {"weights": [0.9, 0.1]}, 1.5),
        (cp.sum, [(0, 0)], 1, {"scale": (1, 2)}, 2),
        (cp.sum, [(0, 0)], 1, {"scale": (1, 0)}, 1),
        (cp.sum, [(0, 0)], 1, {"p": 2, "norm": 2, "cost_scale": 0.5}, 2),
        (cp.sum, [(0, 0)], 1, {"norm": 2, "scale": [[1, 1], [1, 1]]}, 8**0.5),
        (lambda xi: xi * cp.Variable(), [-1], 2, {}, 0),
    ],
)
def test_small_cases(loss, samples, radius, options, expected, method):
    ball = wd.WassersteinBall(samples, radius, **{"p": 1, "norm": 1} | options)
    problem = wd.Problem(cp.Minimize(wd.expectation(loss(ball.xi), ball)))
    assert problem.solve(method=method) == pytest.approx(expected, rel=1e-6, abs=1e-8)
    assert problem.status == "optimal"


@pytest.mark.parametrize("p", [1, 2, np.inf])
@pytest.mark.parametrize("radius, expected", [(0, 1.09), (1e-8, 1.09), (1e4, 3.5)])
def test_extreme_radii(p, radius, expected):
    ball = wd.WassersteinBall(X, radius, p=p, support=wd.Box(-1, 1))
    risk = wd.expectation(three_pieces(ball.xi), ball)
    assert wd.Problem(cp.Minimize(risk)).solve() == pytest.approx(expected, rel=1e-6)
    assert wd.certify(risk).saturated == (radius == 1e4)


@pytest.mark.parametrize("p", [1, 2, 3, np.inf])
def test_the_slope_is_the_derivative_in_the_radius(p):
    ball = wd.WassersteinBall(X, 0.31, p=p, support=wd.Box(-1, 1))
    risk = wd.cvar(three_pieces(ball.xi), ball, level=0.3, mean_weight=1)
    certificate = wd.certify(risk, tol=1e-9)
    ball.radius += 1e-5
    assert (risk.value - certificate.upper) / 1e-5 == pytest.approx(certificate.slope, rel=1e-3)


def test_a_supremum_that_is_only_approached():
    ball = wd.WassersteinBall([0], 0.5, p=1)
    certificate = certified(wd.expectation(cp.pos(ball.xi - 1), ball), ball)
    assert certificate.upper == pytest.approx(0.5)
    assert not certificate.attained


def test_an_order_near_one_on_an_open_box():
    ball = wd.WassersteinBall(X, 0.5, p=1.002, support=wd.Box(lower=-1))
    certificate = wd.certify(wd.expectation(ball.xi @ [3, 4], ball))
    assert certificate.proven
    assert certificate.upper == pytest.approx(X.mean(axis=0) @ [3, 4] + 2.5)


def test_at_a_multiplier_equal_to_the_slope_the_moves_have_the_cost_reported():
    """Rounding once found a move to the box's edge there, and the worst case left the ball."""
    rng, w = np.random.default_rng(0), cp.Variable(6)
    ball = wd.WassersteinBall(rng.uniform(size=(20, 6)), 0.1, p=1, support=wd.Box(lower=-1))
    recognized = wd.expectation(-ball.xi @ w, ball).robust_risk.read()
    (group,), transport = recognized.model.groups, recognized.model.transport
    for slopes in rng.uniform(size=(20, 6)):
        v = np.append(1, slopes)
        oracle = recognized.family.cell_oracle(group.cases[0], v, group.data, transport)
        maxima = oracle.maximise(oracle.slope_norm)
        assert np.linalg.norm(maxima.shifts(group.rows), axis=1) == pytest.approx(maxima.cost)
