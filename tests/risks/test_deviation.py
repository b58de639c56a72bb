"""The variance and the standard deviation, against closed forms and primal transport programs."""

import pickle

import cvxpy as cp
import numpy as np
import pytest

import wdro_cvx as wd
from tests.referees import LINE, X, assert_in_ball, certified
from tests.risks.referees import deviation_of, on_a_grid

RETURNS = np.random.default_rng(0).normal([0.01, 0.02, 0.04], [0.03, 0.05, 0.1], (30, 3))


@pytest.mark.parametrize(
    "risk, mean_weight, value",
    [(wd.std, 0, 1.5), (wd.std, 1, 1.707107), (wd.variance, 0, 2.25)],
)
def test_reference_values(risk, mean_weight, value):
    ball = wd.WassersteinBall([-1, 1], 0.5)
    certificate = certified(risk(ball.xi, ball, mean_weight=mean_weight), ball)
    assert certificate.upper == pytest.approx(value)
    assert certificate.empirical == pytest.approx(1)


@pytest.mark.parametrize("risk", [wd.std, wd.variance])
@pytest.mark.parametrize("mean_weight", [0, 0.1, 3])
@pytest.mark.parametrize("samples", [X, X[:1]], ids=["five", "one"])
def test_the_closed_form_is_the_best_shift_and_stretch(risk, mean_weight, samples):
    def at(radius):
        ball = wd.WassersteinBall(samples, radius, norm=1, scale=[2, 1])
        return risk(ball.xi @ [1, -3] + 2, ball, mean_weight=mean_weight), ball

    losses, angles = samples @ [1, -3] + 2, np.linspace(0, np.pi / 2, 20_001)
    spreads = (losses.std() + 0.9 * np.sin(angles)) ** (1 if risk is wd.std else 2)
    right = (mean_weight * (losses.mean() + 0.9 * np.cos(angles)) + spreads).max()
    certificate = certified(*at(0.3))
    assert certificate.upper == pytest.approx(right)
    assert certificate.slope == pytest.approx((at(0.3001)[0].value - at(0.2999)[0].value) / 2e-4)


@pytest.mark.parametrize("risk", [wd.std, wd.variance])
@pytest.mark.parametrize(
    "write, function, options",
    [
        (None, None, {"p": 1, "support": wd.Box(-2, 2)}),
        (None, None, {"p": 2, "support": wd.Box(-1.3, 1.6)}),
        (None, None, {"p": 2, "support": wd.Ellipsoid(0, 1.6), "weights": [3, 1, 1, 0, 2]}),
        (None, None, {"p": 3}),
        (None, None, {"p": np.inf}),
        (cp.exp, np.exp, {"p": np.inf}),
    ],
)
def test_against_a_transport_program_on_a_grid(risk, write, function, options):
    ball = wd.WassersteinBall(LINE, 0.4, **options)
    certificate = wd.certify(risk(write(ball.xi) if write else ball.xi, ball, mean_weight=0.5))
    grid = np.linspace(-3, 3, 301)
    on_grid = on_a_grid(ball, grid, function(grid) if function else grid, risk.__name__, 0.5)
    worst = certificate.worst_case
    losses = function(worst.points[:, 0]) if function else worst.points[:, 0]
    assert certificate.proven
    assert on_grid - 1e-6 <= certificate.upper <= on_grid + 3e-4
    assert deviation_of(losses, worst.weights, risk.__name__, 0.5) == pytest.approx(
        certificate.upper, rel=2e-6
    )
    assert_in_ball(ball, worst)


@pytest.mark.parametrize("risk, top", [(wd.std, 0.5), (wd.variance, 0.25)])
def test_a_saturated_ball_puts_half_the_mass_at_each_end(risk, top):
    ball = wd.WassersteinBall([0.1, 0.2, 0.9], 2, p=1, support=wd.Box(0, 1))
    certificate = wd.certify(risk(ball.xi, ball))
    assert [certificate.lower, certificate.upper] == pytest.approx([top, top])
    assert certificate.proven
    assert certificate.saturated


@pytest.mark.parametrize("risk", [wd.std, wd.variance])
@pytest.mark.parametrize("method", ["auto", "cutting_plane"])
@pytest.mark.parametrize("unit, budget", [(1e-6, 1), (1e6, 1e-3), (1, 1e6)])
def test_portfolio_in_any_units(risk, method, unit, budget):
    """Blanchet, Chen and Zhou's mean-variance model, and its twin."""
    w, power = cp.Variable(3, nonneg=True), 1 if risk is wd.std else 2
    root = cp.norm((RETURNS - RETURNS.mean(axis=0)) @ w) / 30**0.5 + 0.01 * cp.norm(w)
    right = cp.Problem(cp.Minimize(root), [cp.sum(w) == 1]).solve(cp.CLARABEL) ** power
    ball = wd.WassersteinBall(unit * RETURNS, unit * 0.01)
    problem = wd.Problem(cp.Minimize(risk(-ball.xi @ w, ball)), [cp.sum(w) == budget])
    assert problem.solve(method=method) / (unit * budget) ** power == pytest.approx(right, rel=2e-6)
    assert problem.status == "optimal"
    assert problem.bounds.proven


@pytest.mark.parametrize("risk", [wd.std, wd.variance])
@pytest.mark.parametrize(
    "options",
    [
        {"p": np.inf},
        {"support": wd.Box(lower=-1)},
        {"support": wd.Box(lower=RETURNS[:12, :2].min(axis=0))},
    ],
    ids=["inf", "loose box", "tight box"],
)
def test_no_decision_beats_the_solution(risk, options):
    ball, w = wd.WassersteinBall(RETURNS[:12, :2], 0.03, **options), cp.Variable()
    loss = -ball.xi @ cp.hstack([w, 1 - w])
    problem = wd.Problem(cp.Minimize(worst := risk(loss, ball, mean_weight=0.2)))
    value, best = problem.solve(), float(w.value)
    assert problem.bounds.proven
    assert problem.bounds.lower == pytest.approx(value, rel=2e-6)
    for step in (-0.01, 0.01):
        w.value = best + step
        assert worst.value > value


def test_tracking_error_with_a_target_that_stays():
    index = RETURNS @ [0.5, 0.3, 0.2] + 0.01 * np.cos(np.arange(30))
    ball, w = wd.WassersteinBall(RETURNS, 0.005, y=index), cp.Variable(3)
    errors = RETURNS @ w - index
    by_hand = cp.norm(errors - cp.mean(errors)) / 30**0.5 + 0.005 * cp.norm(w)
    right = cp.Problem(cp.Minimize(by_hand)).solve(cp.CLARABEL)
    problem = wd.Problem(cp.Minimize(wd.std(ball.xi @ w - ball.y, ball)))
    assert problem.solve() == pytest.approx(right)
    assert pickle.loads(pickle.dumps(problem)).solve() == pytest.approx(right)


def test_a_flip_that_adds_variance():
    """A share q of the labels flips, and the variance of y is 4q(1 − q)."""
    ball = wd.WassersteinBall([0.0], 0.1, p=1, scale=0, y=[1], flip_cost=1)
    certificate = wd.certify(wd.variance(ball.y, ball))
    assert [certificate.lower, certificate.upper] == pytest.approx([0.36, 0.36])


def test_a_limit_on_the_variance():
    ball, w = wd.WassersteinBall([-1, 1], 0.5), cp.Variable()
    for limit in wd.variance(w * ball.xi, ball) <= 9, cp.square(wd.std(w * ball.xi, ball)) <= 9:
        assert wd.Problem(cp.Maximize(w), [limit]).solve() == pytest.approx(2)


@pytest.mark.parametrize("risk", [wd.std, wd.variance])
def test_what_is_refused(risk):
    ball, w = wd.WassersteinBall(LINE, 0.1, p=1), cp.Variable(value=1.0)
    with pytest.raises(wd.InfiniteRiskError, match="bounded support"):
        wd.certify(risk(w * ball.xi, ball))
    with pytest.raises(wd.InfiniteRiskError, match="bounded support"):
        wd.Problem(cp.Minimize(risk(w * ball.xi, ball)), [w >= 1]).solve()
    with pytest.raises(wd.UnsupportedLossError, match="affine in the decisions"):
        risk(cp.abs(ball.xi - w), ball)
    with pytest.raises(wd.InvalidInputError, match="mean_weight"):
        risk(ball.xi, ball, mean_weight=-1)
