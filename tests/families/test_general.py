"""Worst cases of losses with no special structure, at fixed decisions."""

import warnings

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp

import wdro_cvx as wd
from tests.random_problems import PiecewiseProblem, recipes
from tests.referees import LINE, X, assert_in_ball, grid_worst_case, square_grid
from wdro_cvx.errors import AccuracyWarning
from wdro_cvx.families.general import FAMILY as GENERAL


def wave(theta, xi):
    return np.sin(3 * xi[:, 0]) + 0.3 * xi[:, 0] ** 2


def proven(risk, ball):
    certificate = wd.certify(risk)
    assert certificate.proven
    assert certificate.lower == pytest.approx(certificate.upper, rel=1e-6, abs=1e-8)
    assert_in_ball(ball, certificate.worst_case)
    return certificate


@pytest.mark.parametrize(
    "radius, expected", [(0.05, 0.307957), (0.3, 0.863593), (1, 1.465375), (3, 1.793649)]
)
@pytest.mark.parametrize("curvature", [9.6, None])
def test_wave_reference(radius, expected, curvature):
    ball = wd.WassersteinBall(LINE, radius, support=wd.Box(-2, 2))
    certificate = wd.certify(wd.expectation(wd.SmoothLoss(wave, curvature=curvature), ball))
    assert (certificate.lower, certificate.upper) == pytest.approx((expected, expected), abs=2e-6)
    assert certificate.proven == (curvature is not None)
    assert certificate.saturated == (radius == 3)
    assert_in_ball(ball, certificate.worst_case)


def test_two_dimensional_references():
    ball = wd.WassersteinBall(X, 0.3, support=wd.Box(-1, 1))
    loss = wd.SmoothLoss(lambda _, xi: np.sin(3 * xi[:, 0]) * np.cos(2 * xi[:, 1]), curvature=13)
    assert proven(wd.expectation(loss, ball), ball).upper == pytest.approx(0.6912, abs=2e-4)
    ball.radius, xi = 0.5, ball.xi
    loss = cp.log_sum_exp(cp.hstack([2 * xi[0] + xi[1], -xi[0] + 3 * xi[1] - 0.5, 0.25]))
    assert proven(wd.expectation(loss, ball), ball).upper == pytest.approx(2.1591, abs=1e-4)


LOSSES = {
    "exp": (lambda xi: cp.exp(xi[0] - xi[1] / 2), lambda z: np.exp(z[:, 0] - z[:, 1] / 2)),
    "log": (lambda xi: -cp.log(3 + xi @ [1, 0.5]), lambda z: -np.log(3 + z @ [1, 0.5])),
    "quotient": (lambda xi: xi[0] / (xi[1] - 2), lambda z: z[:, 0] / (z[:, 1] - 2)),
    "saddle": (lambda xi: xi[0] * xi[1] + xi[0] ** 4, lambda z: z[:, 0] * z[:, 1] + z[:, 0] ** 4),
    "pieces": (
        lambda xi: cp.maximum(-cp.sum_squares(xi - 0.5), cp.exp(xi[1]) - 2 * xi[0] - 3),
        lambda z: np.maximum(-((z - 0.5) ** 2).sum(axis=1), np.exp(z[:, 1]) - 2 * z[:, 0] - 3),
    ),
    "waves": (
        lambda xi: cp.nlp.sin(3 * xi[0]) + cp.nlp.cos(2 * xi[1]) * cp.nlp.tanh(xi[0]),
        lambda z: np.sin(3 * z[:, 0]) + np.cos(2 * z[:, 1]) * np.tanh(z[:, 0]),
    ),
}
SUPPORTS = {
    "box": (wd.Box(-1, 1), lambda z: np.abs(z).max(axis=1)),
    "disc": (wd.Ellipsoid(0, 1.1), lambda z: np.hypot(*z.T) / 1.1),
    "diamond": (
        wd.Polytope([[1, 1], [1, -1], [-1, 1], [-1, -1]], [1.5] * 4),
        lambda z: np.abs(z).sum(axis=1) / 1.5,
    ),
}


@pytest.mark.parametrize("k", range(12))
def test_expressions_against_a_grid(k):
    """Each loss meets two supports, and each order every norm or nearly."""
    name, support = sorted(LOSSES)[k // 2], sorted(SUPPORTS)[k % 3]
    p, norm = (1, 1.5, 2, 3, np.inf)[k % 5], (1, 2, np.inf)[(k + k // 3) % 3]
    (expression, function), (region, gauge) = LOSSES[name], SUPPORTS[support]
    ball = wd.WassersteinBall(X, 0.4, p=p, norm=norm, support=region)
    certificate = proven(wd.expectation(expression(ball.xi), ball), ball)
    # A coarse grid looks for a better region, and ever finer ones for a better point nearby.
    nearby = np.vstack([square_grid(-step, step, 3) for step in 0.3 ** np.arange(2, 9)])
    near_worst = (certificate.worst_case.points[:, None] + nearby).reshape(-1, 2)
    grid = np.vstack([square_grid(-1.5, 1.5, 25), near_worst])
    grid /= np.maximum(gauge(grid), 1)[:, None]
    expected = grid_worst_case(ball, grid, function(grid))
    assert expected - 1e-9 <= certificate.upper == pytest.approx(expected, rel=1e-6)


@given(recipes)
@settings(max_examples=15)
def test_the_general_search_finds_what_the_piecewise_formulas_do(recipe):
    case = PiecewiseProblem(recipe)
    case.theta.value = np.array([0.3, -0.6])
    exact = case.risk.value
    general = PiecewiseProblem(recipe)
    general.theta.value, general.risk.robust_risk.families = case.theta.value, (GENERAL,)
    certificate = wd.certify(general.risk, tol=1e-5)
    assert certificate.lower == pytest.approx(exact, rel=1e-5, abs=1e-7)
    assert certificate.proven
    assert certificate.upper >= exact - 1e-7
    assert_in_ball(general.ball, certificate.worst_case, general.labels)


@given(
    st.floats(-1.9, 1.9),
    st.sampled_from([1e-2, 1e-3, 1e-4]),
    st.sampled_from([1, 2, np.inf]),
    st.sampled_from(["curvature", "none", "expression"]),
)
@settings(max_examples=18)
def test_a_narrow_bump_never_escapes_a_proven_bound(place, width, p, told):
    def bumpy(theta, xi):
        return 0.2 * xi[:, 0] + 3 * np.exp(-(((xi[:, 0] - place) / width) ** 2))

    ball = wd.WassersteinBall(LINE, 0.4, p=p, support=wd.Box(-2, 2))
    loss = wd.SmoothLoss(bumpy, curvature=6 / width**2 if told == "curvature" else None)
    if told == "expression":
        loss = 0.2 * ball.xi + 3 * cp.exp(-cp.square((ball.xi - place) / width))
    certificate = wd.certify(wd.expectation(loss, ball))
    grid = np.r_[LINE, np.linspace(-2, 2, 101), place + width * np.linspace(-3, 3, 61)]
    grid = np.r_[grid, certificate.worst_case.points[:, 0]][:, None]
    truth = grid_worst_case(ball, grid, bumpy(None, grid))
    assert certificate.proven == (told != "none")
    if certificate.proven:
        assert truth - 1e-9 <= certificate.upper == pytest.approx(truth, rel=2e-6)


def _logistic_on_a_box(p, norm, radius):
    rng = np.random.default_rng(0)
    samples, w = rng.uniform(size=(20, 8)), 3 * rng.normal(size=8)
    ball = wd.WassersteinBall(samples, radius, p=p, norm=norm, support=wd.Box(0, 1))
    return ball, w, -w.sum() / 2 - 4


@pytest.mark.parametrize("p, norm", [(1, 1), (1, 2), (2, 2), (3, np.inf)])
def test_one_form_is_solved_globally_on_a_box_in_any_dimension(p, norm):
    ball, w, b = _logistic_on_a_box(p, norm, 0.3)
    value = proven(wd.expectation(cp.logistic(ball.xi @ w + b), ball), ball).upper
    slopes = np.linspace(0.005, 0.995, 60)  # its tangents make a piecewise loss just below it
    levels = -slopes * np.log(slopes) - (1 - slopes) * np.log1p(-slopes)
    below = wd.expectation(cp.max(slopes * (ball.xi @ w + b) + levels), ball).value
    assert below <= value <= below + 5e-3


def _softmax(radius):
    rng = np.random.default_rng(0)
    samples, matrix = rng.normal(size=(10, 6)), rng.normal(size=(6, 6))
    ball = wd.WassersteinBall(samples, radius)
    return ball, matrix, wd.expectation(cp.log_sum_exp(matrix @ ball.xi), ball)


def test_curvature_proves_a_small_ball_in_any_dimension():
    ball, matrix, risk = _softmax(0.05)
    certificate, moves = proven(risk, ball), np.zeros((10, 6))

    def dual(price):
        nonlocal moves
        for _ in range(200):
            scores = (ball.samples + moves) @ matrix.T
            moves = np.exp(scores - logsumexp(scores, axis=1)[:, None]) @ matrix / (2 * price)
        return logsumexp(scores, axis=1).mean() + price * (0.05**2 - (moves**2).sum(axis=1).mean())

    assert certificate.upper == pytest.approx(minimize_scalar(dual, bounds=(8, 100)).fun, rel=1e-6)


def test_a_large_ball_gets_a_looser_proof_and_a_warning():
    _, _, risk = _softmax(2)
    with pytest.warns(AccuracyWarning, match="known only to lie in"):
        certificate = wd.certify(risk)
    assert certificate.proven
    assert risk.value == pytest.approx(certificate.lower)
    assert certificate.lower < certificate.upper < 1.5 * certificate.lower
    problem = wd.Problem(cp.Minimize(risk))
    assert problem.solve() == pytest.approx(certificate.lower)
    assert not problem.bounds.proven


def test_order_one_is_proven_by_the_slope_and_not_attained():
    ball = wd.WassersteinBall(X, 0.5, p=1)
    risk = wd.expectation(cp.log_sum_exp(cp.hstack([ball.xi[0], 2 * ball.xi[1], 0])), ball)
    certificate = proven(risk, ball)
    assert certificate.upper == pytest.approx(certificate.empirical + 0.5 * 2)


def test_a_curvature_that_is_too_small_voids_the_proof():
    ball = wd.WassersteinBall(LINE, 1, support=wd.Box(-2, 2))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises(wd.InvalidInputError, match="curvature"):
            wd.certify(wd.expectation(wd.SmoothLoss(wave, curvature=0.1), ball))


@pytest.mark.parametrize(
    "loss, p",
    [
        (lambda xi: cp.exp(xi[0]), 2),
        (lambda xi: xi[0] ** 4, 3),
        (lambda xi: -cp.log(2 + xi[0]), 2),
        (lambda xi: wd.SmoothLoss(lambda _, z: z[:, 0] ** 2), 1),
    ],
)
def test_an_unbounded_inner_problem_names_the_cure(loss, p):
    ball = wd.WassersteinBall(X, 0.1, p=p)
    with pytest.raises(wd.InfiniteRiskError, match="bounded support"):
        wd.certify(wd.expectation(loss(ball.xi), ball))


@pytest.mark.parametrize(
    "options, message",
    [
        ({"grad_xi": lambda t, z: 2 * t * np.cos(z)}, "grad_xi disagrees"),
        ({"grad_theta": lambda t, z: np.cos(z)}, "grad_theta disagrees"),
        ({"grad_xi": lambda t, z: z[:, 0]}, r"grad_xi must return .* shape \(5, 2\).*xi="),
        ({"fun": lambda t, z: z}, r"fun must return .* shape \(5,\).*xi="),
        ({"fun": lambda t, z: np.sqrt(z[:, 0])}, r"fun returned NaN at xi=\[-0.6"),
    ],
)
def test_a_faulty_function_is_named(options, message):
    theta, ball = cp.Variable(2, value=[1, 2]), wd.WassersteinBall(X, 0.1)
    loss = wd.SmoothLoss(**{"fun": lambda t, z: np.sin(z) @ t, "theta": theta} | options)
    with pytest.raises(wd.InvalidInputError, match=message):
        wd.certify(wd.expectation(loss, ball))


ATOMS = {
    "log1p": lambda x: -cp.log1p(x @ [0.5, 2]),
    "sqrt": lambda x: -cp.sum(cp.sqrt(x)),
    "inv_pos": lambda x: cp.inv_pos(cp.sum(x)),
    "power": lambda x: cp.power(cp.mean(x), 2.5),
    "pnorm": lambda x: cp.pnorm(x, 3),
    "quad_over_lin": lambda x: cp.quad_over_lin(x[0], x[1]),
    "geo_mean": lambda x: -cp.geo_mean(x),
    "entr": lambda x: -cp.sum(cp.entr(x)),
    "kl_div": lambda x: cp.kl_div(x[0], x[1]),
    "xexp": lambda x: cp.xexp(x[0] / x[1]),
    "huber": lambda x: cp.sum(cp.huber(cp.cumsum(x) - 2)),
    "logistic": lambda x: cp.logistic(x[0] * x[1] - 2),
    "harmonic_mean": lambda x: -cp.harmonic_mean(x),
    "half norm": lambda x: -cp.pnorm(x, 0.5),
    "sin": lambda x: cp.nlp.sin(2 * x[0] - x[1]),
    "cos": lambda x: cp.sum(cp.nlp.cos(3 * x)),
    "tanh": lambda x: cp.nlp.tanh(x[0] - x[1]),
    "log_sum_exp": lambda x: cp.log_sum_exp(cp.convolve(np.array([1, -2]), x)),
}


@pytest.mark.parametrize("upper", [3, np.inf])
@pytest.mark.parametrize("name", ATOMS)
def test_derived_curvature_is_at_least_that_of_cvxpys_values(name, upper):
    points, h = np.random.default_rng(0).uniform(0.51, 2.99, (12, 2)), 1e-3
    ball = wd.WassersteinBall(points, 0)
    model = wd.expectation(ATOMS[name](ball.xi), ball).robust_risk.read().model
    loss, variable = model.groups[0].cases[0].evaluator.at(np.ones(1)), cp.Variable(2)
    plain = ATOMS[name](variable)

    def values(rows):
        return np.array([plain.value for variable.value in rows])

    steps = h * np.column_stack([np.cos(np.arange(12)), np.sin(np.arange(12))])
    bends = (values(points + steps) + values(points - steps) - 2 * values(points)) / h**2
    assert loss.values(points) == pytest.approx(values(points))
    largest = loss.curvature((np.full(2, 0.5), np.full(2, upper)), np.eye(2)).largest
    assert bends.max() - 1e-6 <= largest
    assert largest < np.inf or upper == np.inf
