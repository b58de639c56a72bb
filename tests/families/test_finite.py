"""Points and integer boxes, against the primal transport LP over every point."""

import itertools
import pickle
import time

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize_scalar

import wdro_cvx as wd
from tests.referees import assert_in_ball, certified, distances, grid_worst_case
from wdro_cvx.families.finite import program, structure
from wdro_cvx.families.finite.oracle import candidates, knapsack
from wdro_cvx.proof.bounds import SearchOptions

pytestmark = pytest.mark.filterwarnings("ignore::wdro_cvx.errors.SaturationWarning")

SCENARIOS = np.round(np.random.default_rng(0).normal(size=(12, 2)), 1)
SAMPLES = SCENARIOS[[0, 1, 1, 5, 7]]
COUNTS = np.array([(0, 1, 2), (1, 1, 0), (3, 0, 1), (1, 1, 0)])
GRID = np.array([*itertools.product(range(4), range(2), range(3))], dtype=float)
BALLS = [
    (1, 1),
    (1, 2),
    (1, np.inf),
    (2, 1),
    (2, 2),
    (3, np.inf),
    (np.inf, 1),
    (np.inf, 2),
    (np.inf, np.inf),
]
SLOPES = np.array([(1.0, -2, 0.7), (-0.8, 1.5, 1.1)])


@pytest.fixture
def unlisted(monkeypatch):
    """Treat every integer box as too large to list."""
    monkeypatch.setattr(program, "MAX_POINTS", 0)
    monkeypatch.setattr(structure, "MAX_GRID", 0)


def check(risk, ball, grid, losses):
    certificate = wd.certify(risk)
    expected = pytest.approx(grid_worst_case(ball, grid, losses), rel=1e-7, abs=1e-9)
    assert certificate.proven
    assert (certificate.lower, certificate.upper) == (expected, expected)
    assert (certificate.worst_case.points[:, None] == grid).all(axis=2).any(axis=1).all()
    assert_in_ball(ball, certificate.worst_case)


def test_a_square_on_three_points():
    ball = wd.WassersteinBall([0], 0.5, p=1, norm=1, support=wd.Points([0, 1, 3]))
    certificate = certified(wd.expectation(ball.xi**2, ball), ball)
    assert (certificate.upper, certificate.slope) == pytest.approx((1.5, 3))
    assert certificate.worst_case.points.tolist() == [[0], [3]]


@pytest.mark.parametrize("integer, expected", [(True, 0.25), (False, 0.5)])
def test_a_binary_column(integer, expected):
    ball = wd.WassersteinBall([0], 0.5, support=wd.Box(0, 1, integer=integer))
    assert certified(wd.expectation(ball.xi, ball), ball).upper == pytest.approx(expected)


@pytest.mark.parametrize("p, norm", BALLS)
def test_any_shape_in_xi_on_points(p, norm):
    ball = wd.WassersteinBall(SAMPLES, 0.9, p=p, norm=norm, support=wd.Points(SCENARIOS))
    loss = cp.minimum(ball.xi[0] ** 2, cp.exp(ball.xi[1])) - cp.abs(cp.sum(ball.xi))
    a, b = SCENARIOS.T
    check(wd.expectation(loss, ball), ball, SCENARIOS, np.minimum(a**2, np.exp(b)) - abs(a + b))


@pytest.mark.parametrize("scale", [[2, 0.5], [1, 0], [[1], [1]], [[1, 0.5], [-0.2, 1]]], ids=str)
def test_scales_and_weights_on_points(scale):
    grid = np.array([*itertools.product(np.arange(4) / 10, repeat=2)])
    ball = wd.WassersteinBall(
        grid[[0, 6, 9]], 0.12, scale=scale, weights=[1, 2, 3], support=wd.Points(grid)
    )
    risk = wd.expectation(cp.square(ball.xi @ [1, 2]), ball)
    check(risk, ball, grid, (grid @ [1, 2]) ** 2)
    certified(risk, ball)


LOSSES = {
    "pieces": (lambda xi: cp.max(SLOPES @ xi), lambda z: (z @ SLOPES.T).max(axis=1)),
    "sum": (lambda xi: cp.norm1(xi - 0.8), lambda z: np.abs(z - 0.8).sum(axis=1)),
    "logistic": (lambda xi: cp.logistic(SLOPES[0] @ xi), lambda z: np.logaddexp(0, z @ SLOPES[0])),
    "square": (lambda xi: cp.square(SLOPES[0] @ xi - 1), lambda z: (z @ SLOPES[0] - 1) ** 2),
}


@pytest.mark.parametrize("p, norm", BALLS)
@pytest.mark.parametrize("scale", [1, [1.3, 0.6, 1]], ids=str)
def test_an_integer_box_too_large_to_list(p, norm, scale, unlisted):
    support = wd.Box(0, [3.7, 1, 2], integer=True)
    ball = wd.WassersteinBall(
        COUNTS, 1.7 if p > 2 else 0.6, p=p, norm=norm, scale=scale, support=support
    )
    for written, by_hand in LOSSES.values():
        check(wd.expectation(written(ball.xi), ball), ball, GRID, by_hand(GRID))
    event = wd.probability(cp.max(SLOPES @ ball.xi) >= 3.7, ball)
    check(event, ball, GRID, 1.0 * ((GRID @ SLOPES.T).max(axis=1) >= 3.7 - 1e-12))


@pytest.mark.parametrize("p, norm", [(1, 1), (2, 2), (np.inf, np.inf)])
def test_programs_on_an_integer_box(p, norm):
    support = wd.Box(0, [3, 1, 2], integer=True)
    ball = wd.WassersteinBall(COUNTS, 1.1, p=p, norm=norm, scale=[1, 0, 2], support=support)
    written, by_hand = LOSSES["pieces"]
    value = certified(wd.expectation(written(ball.xi), ball), ball).upper
    assert value == pytest.approx(grid_worst_case(ball, GRID, by_hand(GRID)))


@pytest.mark.parametrize("p, norm", BALLS)
def test_counts_with_no_upper_bound(p, norm):
    ball = wd.WassersteinBall(COUNTS[:, :2], 1.3, p=p, norm=norm, support=wd.Box(0, integer=True))
    near = np.array([*itertools.product(range(8), repeat=2)], dtype=float)
    event = wd.probability(ball.xi @ [1, 1.5] >= 6, ball)
    check(event, ball, near, 1.0 * (near @ [1, 1.5] >= 6))
    grid = np.vstack([near, [(x, 10_000) for x in range(4)]])
    certificate = wd.certify(wd.expectation(cp.pos(ball.xi @ [-1, 2]), ball))
    expected = grid_worst_case(ball, grid, np.maximum(grid @ [-1, 2], 0))
    assert certificate.lower == pytest.approx(certificate.upper, rel=1e-6)
    assert expected - 1e-9 <= certificate.upper <= expected * (1 + 1e-4)
    assert not (certificate.worst_case.points % 1).any()


@pytest.mark.parametrize("p, norm", BALLS)
def test_a_mask_of_columns(p, norm):
    support = wd.Box(0, [3, 1], integer=[True, False])
    ball = wd.WassersteinBall([(0, 0.5), (2, 0.25)], 1.1, p=p, norm=norm, support=support)
    grid = np.array([*itertools.product(range(4), np.linspace(0, 1, 401))])
    certificate = wd.certify(wd.expectation(cp.abs(ball.xi @ [1, 0.8] - 1.5), ball))
    expected = grid_worst_case(ball, grid, np.abs(grid @ [1, 0.8] - 1.5))
    assert certificate.lower == pytest.approx(certificate.upper)
    assert expected - 1e-9 <= certificate.upper <= expected + 2e-3
    assert not (certificate.worst_case.points[:, 0] % 1).any()
    assert_in_ball(ball, certificate.worst_case)


def test_too_many_moves_leave_an_honest_gap(unlisted, monkeypatch):
    ball = wd.WassersteinBall(COUNTS, 1.2, norm=1, support=wd.Box(0, [3, 1, 2], integer=True))
    right = grid_worst_case(ball, GRID, GRID @ SLOPES[0])
    monkeypatch.setattr(knapsack, "MAX_GRID", 1)
    with pytest.warns(wd.AccuracyWarning, match="known only"):
        certificate = wd.certify(wd.expectation(SLOPES[0] @ ball.xi, ball))
    assert certificate.lower <= right < certificate.upper
    with pytest.raises(wd.UnsupportedLossError, match="moves to compare"):
        wd.certify(wd.expectation(cp.logistic(SLOPES[0] @ ball.xi), ball))


def test_small_blocks_and_no_cache_change_nothing(unlisted, monkeypatch):
    monkeypatch.setattr(knapsack, "_BLOCK_STATES", 24)
    monkeypatch.setattr(candidates, "CACHED_ENTRIES", 0)
    monkeypatch.setattr("wdro_cvx._backend.numerics._BLOCK_ENTRIES", 18)
    written, by_hand = LOSSES["square"]
    for support in wd.Box(0, [3, 1, 2], integer=True), wd.Points(GRID):
        ball = wd.WassersteinBall(COUNTS, 0.9, p=1, support=support)
        check(wd.expectation(written(ball.xi), ball), ball, GRID, by_hand(GRID))


def test_past_the_deadline_a_long_list_bounds_nothing(monkeypatch):
    monkeypatch.setattr(candidates, "_GRACE_ENTRIES", 1)
    monkeypatch.setattr("wdro_cvx._backend.numerics._BLOCK_ENTRIES", 1)
    ball = wd.WassersteinBall(SAMPLES, 0.5, support=wd.Points(SCENARIOS))
    risk = wd.expectation(cp.sum(ball.xi), ball)
    bounds = risk.robust_risk.read().bound(SearchOptions(deadline=time.monotonic() - 1))
    assert bounds.lower <= risk.value < bounds.upper


def _worst_mean_cvar(ball, losses):
    def with_threshold(t):
        return grid_worst_case(ball, SCENARIOS, losses + t + np.maximum(losses - t, 0) / 0.4)

    return minimize_scalar(with_threshold, bounds=(0, losses.max()), options={"xatol": 1e-9}).fun


@pytest.mark.parametrize("method", ["conic", "cutting_plane"])
def test_a_decision_under_cvar(method):
    ball, x = wd.WassersteinBall(SAMPLES, 0.4, support=wd.Points(SCENARIOS)), cp.Variable()
    loss = cp.exp(-(ball.xi[1] ** 2)) * cp.abs(x - cp.sqrt(cp.abs(ball.xi[0])))
    problem = wd.Problem(cp.Minimize(wd.cvar(loss, ball, level=0.6, mean_weight=1)))
    value, (a, b) = problem.solve(method=method), SCENARIOS.T
    assert (problem.status, problem.bounds.proven) == ("optimal", True)
    here, *near = (
        _worst_mean_cvar(ball, np.exp(-(b**2)) * abs(x.value + step - abs(a) ** 0.5))
        for step in (0, -1e-3, 1e-3)
    )
    assert value == pytest.approx(here, rel=1e-6)
    assert min(near) >= here * (1 - 1e-6)
    assert "at each of 12 points" in pickle.loads(pickle.dumps(problem)).explain()


def test_a_numpy_loss_is_proven_with_no_curvature():
    ball, x = wd.WassersteinBall(SAMPLES, 0.4, support=wd.Points(SCENARIOS)), cp.Variable()
    table = {tuple(point): k % 5 for k, point in enumerate(SCENARIOS)}

    def looked_up(theta, xi):
        return (theta - np.array([table[tuple(point)] for point in xi])) ** 2

    problem = wd.Problem(
        cp.Minimize(wd.expectation(wd.SmoothLoss(looked_up, x, convex=True), ball))
    )
    expected = minimize_scalar(lambda t: grid_worst_case(ball, SCENARIOS, looked_up(t, SCENARIOS)))
    assert problem.solve() == pytest.approx(expected.fun, rel=1e-6)
    assert problem.bounds.proven


@pytest.mark.parametrize("p, listed", [(1, True), (1, False), (np.inf, True), (2, False)])
def test_logistic_regression_on_binary_features_with_flips(p, listed, request):
    listed or request.getfixturevalue("unlisted")
    rng, w = np.random.default_rng(1), cp.Variable(3)
    features, cube = rng.integers(0, 2, (12, 3)), np.array([*itertools.product((0, 1), repeat=3)])
    y, radius = np.sign(features @ [2, -2, 1] - 0.5), 0.1 if p < np.inf else 1
    support = wd.Box(0, 1, integer=True)
    ball = wd.WassersteinBall(features, radius, p=p, norm=1, y=y, flip_cost=1.5, support=support)
    risk = wd.expectation(cp.logistic(-ball.y * (ball.xi @ w - 0.5)), ball)
    value = wd.Problem(cp.Minimize(risk)).solve()

    price, worst, rows = cp.Variable(nonneg=True), cp.Variable(12), []
    for label in 1, -1:
        lengths, fees = distances(ball, cube), 1.5 * (y != label)[:, None]
        i, j = np.nonzero(lengths + fees <= (radius if p == np.inf else np.inf))
        costs = 0 if p == np.inf else (lengths**p + fees)[i, j]
        rows.append(worst[i] >= cp.logistic(-label * (cube @ w - 0.5))[j] - price * costs)
    by_hand = cp.Problem(cp.Minimize(cp.mean(worst) + price * radius**p), rows)
    assert value == pytest.approx(by_hand.solve(cp.CLARABEL), rel=2e-6)


@pytest.mark.parametrize("p, expected", [(2, 4.125), (np.inf, 2.25)])
def test_a_second_stage_that_can_be_infeasible(p, expected):
    """At most 1 can be bought later, so the stock is 1 short of the largest demand within reach."""
    ball = wd.WassersteinBall([1, 2], 1.5, p=p, support=wd.Points([0, 1, 2, 3, 5]))
    stock, bought = cp.Variable(), cp.Variable(nonneg=True)
    later = wd.recourse(bought / 2, [bought >= ball.xi - stock, bought <= 1], variables=[bought])
    problem = wd.Problem(cp.Minimize(stock + wd.expectation(later, ball)))
    # For p = 2 the budget of 2.25 sends a quarter of the mass from 2 to 5.
    assert problem.solve() == pytest.approx(expected)
    assert (problem.status, problem.bounds.proven) == ("optimal", True)


def test_targets_travel_with_their_samples():
    y, w = np.arange(5.0), cp.Variable(2)
    ball = wd.WassersteinBall(SAMPLES, 1, p=np.inf, y=y, support=wd.Points(SCENARIOS))
    value = wd.Problem(cp.Minimize(wd.expectation(cp.abs(ball.y - ball.xi @ w), ball))).solve()
    errors = np.abs(y[:, None] - SCENARIOS @ w.value) * (distances(ball, SCENARIOS) <= 1)
    assert value == pytest.approx(errors.max(axis=1).mean())


def test_points_in_any_units():
    values = []
    for units in np.ones(2), np.array([1e-9, 1e9]):
        support, x = wd.Points(SCENARIOS * units), cp.Variable()
        ball = wd.WassersteinBall(SAMPLES * units, 0.5, scale=units, support=support)
        risk = wd.cvar(cp.abs(cp.sum(ball.xi / units) - x), ball, level=0.5)
        values.append(wd.Problem(cp.Minimize(risk)).solve())
    assert values[1] == pytest.approx(values[0], rel=1e-6)


def test_an_infinite_loss_counts_only_within_reach():
    ball = wd.WassersteinBall([2], 1, p=np.inf, support=wd.Points([0, 1, 2]))
    risk = wd.expectation(-cp.log(ball.xi), ball)
    assert risk.value == 0
    ball.radius = 2
    with pytest.raises(wd.InfiniteRiskError, match=r"xi=\[0\.\]"):
        wd.certify(risk)


def test_the_analyses_see_the_points():
    rng, x = np.random.default_rng(0), cp.Variable()
    demands, support = rng.binomial(6, 0.3, 60), wd.Box(0, 6, integer=True)
    ball = wd.WassersteinBall(demands[:30], 0.3, support=support)
    risk = wd.expectation(cp.maximum(x - ball.xi, 3 * (ball.xi - x)), ball)
    problem = wd.Problem(cp.Minimize(risk))
    assert wd.radius_path(problem, [0, 0.3]).values[1] == pytest.approx(problem.solve())
    assert 0 <= wd.calibrate_radius(problem).radius < 6
    wd.compare(problem, test=demands[30:])
    x.value = 0
    assert wd.critical_radius(risk) == pytest.approx(np.sqrt(np.mean((6 - demands[:30]) ** 2)))


def test_columns_are_matched_by_name_and_up_to_rounding():
    scenarios = pd.DataFrame({"b": [5, 6, 7], "a": np.arange(1, 4) * 0.1})
    ball = wd.WassersteinBall(pd.DataFrame({"a": [0.3], "b": [7]}), 9, support=wd.Points(scenarios))
    assert wd.expectation(-ball.xi[1], ball).value == pytest.approx(-5)


def _square_on(support, samples=((0, 0),), **options):
    ball = wd.WassersteinBall(samples, 1, support=support, **options)
    return wd.expectation(cp.sum_squares(ball.xi), ball).value


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: wd.Points([]), "points must have shape"),
        (lambda: wd.Points([0, np.nan]), "NaN"),
        (lambda: _square_on(wd.Points([0, 1])), "shaped like a row of samples"),
        (
            lambda: _square_on(wd.Points([(0, 0.1)])),
            r"none of the Points; the nearest is \[0.0, 0.1",
        ),
        (lambda: wd.Box(0.2, 0.8, integer=True), "no integer lies between"),
        (lambda: wd.Box(0, 1, integer=[0, 1]), "integer must be True, False"),
        (lambda: _square_on(wd.Box(integer=[True] * 3)), "integer must be"),
        (lambda: _square_on(wd.Box(integer=True), [(0, 0.5)]), "column 1: 0.5 is not a whole"),
        (lambda: _square_on(wd.Box(0, 999, integer=True)), "65,536 points, not 1,000,000"),
        (lambda: _square_on(wd.Box(0, 1, integer=[True, False])), "make it integer"),
        (lambda: _square_on(wd.Points([(0, 0)]), norm=1, scale=np.ones((2, 2))), "independent"),
    ],
)
def test_what_is_refused(call, message):
    with pytest.raises(wd.WDROError, match=message):
        call()


def test_entropic_needs_a_density():
    ball = wd.WassersteinBall([0], 1, support=wd.Points([0, 1]))
    with pytest.raises(wd.InvalidInputError, match="continuous support"):
        wd.entropic_expectation(ball.xi, ball, epsilon=0.1, sigma=1)
