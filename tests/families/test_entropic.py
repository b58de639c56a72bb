import cvxpy as cp
import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp

import wdro_cvx as wd
from benchmarks import datasets, models
from benchmarks.baselines import scores
from tests.referees import LINE, X, assert_in_ball, assert_in_support, square_grid, three_pieces
from wdro_cvx.errors import AccuracyWarning
from wdro_cvx.families.entropic import sampling

ON_THE_LINE = {
    "affine": (lambda xi: 2 * xi + 1, 1.7992473),
    "affine in numpy": (lambda xi: wd.SmoothLoss(lambda _, z: 2 * z[:, 0] + 1), 1.7992473),
    "abs": (cp.abs, 0.9537411),
    "wave": (lambda xi: wd.SmoothLoss(lambda _, z: np.sin(3 * z[:, 0])), 0.3820130),
}


@pytest.mark.parametrize("name", ON_THE_LINE)
def test_references(name):
    ball, (loss, expected) = wd.WassersteinBall(LINE, 0.3), ON_THE_LINE[name]
    certificate = wd.certify(wd.entropic_expectation(loss(ball.xi), ball, epsilon=0.1, sigma=0.5))
    assert (certificate.lower, certificate.upper) == pytest.approx((expected,) * 2, rel=1e-6)
    assert (certificate.proven, certificate.standard_error) == (name == "affine", None)
    assert_in_ball(ball, certificate.worst_case)


IN_THE_PLANE = {
    "quadratic": lambda xi: xi[0] ** 2 - xi[0] * xi[1] + xi[1],
    "logistic": lambda xi: cp.logistic(4 * xi[0] - 3 * xi[1]),
    "hinge": lambda xi: cp.pos(xi[0] - xi[1]),
    "pieces": three_pieces,
}


@pytest.mark.parametrize("name", IN_THE_PLANE)
def test_it_rises_to_the_plain_worst_case_without_overflow(name):
    ball = wd.WassersteinBall(X, 0.5)
    loss = IN_THE_PLANE[name](ball.xi)
    risks = [
        wd.entropic_expectation(loss, ball, epsilon=e, sigma=0.2) for e in (1e3, 1, 1e-3, 1e-6)
    ]
    values = [*(risk.value for risk in risks), wd.expectation(loss, ball).value]
    assert values == sorted(values)
    assert values[-2] == pytest.approx(values[-1], abs=5e-5)


def _on_a_grid(ball, grid, losses, epsilon, sigma):
    squares = np.square((grid[None] - ball.samples[:, None]) / ball.scale).sum(axis=2)
    prior = -squares / (2 * sigma**2) - logsumexp(-squares / (2 * sigma**2), axis=1)[:, None]

    def dual(price):
        exponents = prior + (losses - price * ball.cost_scale * squares) / epsilon
        return price * ball.radius**2 + epsilon * ball.weights @ logsumexp(exponents, axis=1)

    return minimize_scalar(dual, bounds=(0, 20), options={"xatol": 1e-6}).fun


@pytest.mark.parametrize("draws", [None, 4000])
@pytest.mark.parametrize("support", [wd.Box(-1, 1), wd.Ellipsoid(0, 1.1)])
def test_support_scale_and_weights_against_a_grid(support, draws):
    options = {"scale": [1, 2], "weights": [1, 2, 3, 1, 1], "cost_scale": 0.5}
    ball = wd.WassersteinBall(X, 0.2, support=support, **options)
    loss = cp.logistic(2 * ball.xi[0]) + ball.xi[0] * ball.xi[1]
    risk = wd.entropic_expectation(loss, ball, epsilon=0.2, sigma=0.4, draws=draws, random_state=0)
    grid = square_grid(-1.0975, 1.0975, 440)
    grid = grid[
        np.abs(grid).max(axis=1) < 1 if hasattr(support, "lower") else np.hypot(*grid.T) < 1.1
    ]
    expected = _on_a_grid(ball, grid, np.logaddexp(0, 2 * grid[:, 0]) + grid.prod(axis=1), 0.2, 0.4)
    certificate = wd.certify(risk)
    error = 4 * (certificate.standard_error or 0) + 1e-4  # the grid's own
    assert certificate.upper == pytest.approx(expected, abs=error)
    assert error < 0.01
    assert_in_support(support, certificate.worst_case.points)


@pytest.mark.parametrize("size", [2, 10, 50])
def test_sampling_agrees_with_the_closed_form(size):
    rng = np.random.default_rng(size)
    ball = wd.WassersteinBall(rng.normal(size=(20, size)), 0.5)
    loss = cp.sum_squares(rng.normal(size=(size, size)) @ ball.xi) / size - ball.xi[0] * ball.xi[1]
    exact, sampled = (
        wd.certify(wd.entropic_expectation(loss, ball, epsilon=0.05, sigma=0.3, **options))
        for options in ({}, {"draws": 256, "random_state": 0})
    )
    assert (exact.proven, sampled.proven) == (True, False)
    assert abs(sampled.upper - exact.upper) <= min(3 * sampled.standard_error, 0.01 * exact.upper)


def test_standard_errors_are_honest_and_seeds_repeat():
    rng = np.random.default_rng(0)
    ball = wd.WassersteinBall(rng.normal(size=(10, 6)), 0.7)
    loss = cp.abs(ball.xi @ rng.normal(size=6))

    def certificate(**options):
        return wd.certify(wd.entropic_expectation(loss, ball, epsilon=0.3, sigma=0.5, **options))

    truth, runs = certificate().upper, [certificate(draws=256, random_state=s) for s in range(20)]
    errors = np.array([(run.upper - truth) / run.standard_error for run in runs])
    assert abs(errors.mean()) < 1
    assert 0.4 < errors.std() < 1.6
    assert certificate(draws=256, random_state=3).upper == runs[3].upper


def test_a_collapsed_sample_warns():
    ball = wd.WassersteinBall(np.zeros((3, 4)), 0.9, support=wd.Ellipsoid(0, 0.5))
    risk = wd.entropic_expectation(cp.sum(ball.xi), ball, epsilon=1e-4, sigma=0.3, draws=64)
    with pytest.warns(AccuracyWarning, match="effective sample size"):
        wd.certify(risk)


def test_a_long_list_of_draws_is_thinned_within_the_ball(monkeypatch):
    monkeypatch.setattr(sampling, "MAX_LISTED", 200)
    ball = wd.WassersteinBall(X, 0.5)
    risk = wd.entropic_expectation(three_pieces(ball.xi), ball, epsilon=0.1, sigma=0.3, draws=512)
    worst = wd.certify(risk).worst_case
    assert len(worst.points) <= 200
    assert_in_ball(ball, worst)


def test_a_logistic_fit_by_quadrature_and_by_sampling():
    features, labels = datasets.two_classes(60, 3)
    model = models.entropic_logistic(features, labels, 0.2, 0.05, 0.2).solved()

    def score(w, b):
        margins, softplus = -labels * (features @ w + b), lambda z: np.logaddexp(0, z)
        return scores.entropic_worst_case(softplus, margins, np.linalg.norm(w), 3, 0.2, 0.05, 0.2)

    best, (w, b), ball = score(*model.decision), model.variables, model.ball
    assert model.value == pytest.approx(best, rel=1e-6)
    assert all(
        score(w.value + step, b.value) > best for step in 0.01 * np.r_[np.eye(3), -np.eye(3)]
    )
    loss = wd.SmoothLoss(lambda t, xi, y: np.logaddexp(0, -y * (xi @ t + best_b)), w, convex=True)
    best_b, w.value = b.value, None
    risk = wd.entropic_expectation(loss, ball, epsilon=0.05, sigma=0.2, draws=128, random_state=0)
    problem = wd.Problem(cp.Minimize(risk))
    assert problem.solve() == pytest.approx(best, rel=1e-3)
    assert (problem.status, problem.bounds.proven) == ("optimal", False)
    assert score(w.value, best_b) == pytest.approx(best, rel=1e-4)


def test_it_composes_with_constraints_risks_and_analyses():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(80, 2))
    y = x @ [1, 2] + rng.normal(size=80)
    ball, other, w = wd.WassersteinBall(x, 0.2, y=y), wd.WassersteinBall(x, 0.1), cp.Variable(2)
    risk = wd.entropic_expectation((ball.xi @ w - ball.y) ** 2, ball, epsilon=0.01, sigma=0.1)
    cap = wd.cvar(other.xi @ w, other, level=0.5)
    problem = wd.Problem(cp.Minimize(risk), [cap <= 1.5, w >= 0])
    value = problem.solve()
    assert problem.bounds.proven
    assert cap.value == pytest.approx(1.5, rel=1e-5)
    comparison = wd.compare(problem, risk=risk, test=x, test_y=y, shifts=[0.2])
    assert comparison.robust.worst_case == pytest.approx(value, rel=1e-5)
    assert comparison.robust.shifted[0] > value
    path = wd.radius_path(problem, [0, 0.2], risk=risk)
    assert path.values == pytest.approx([comparison.erm.empirical, value], rel=1e-5)
    calibration = wd.calibrate_radius(wd.Problem(cp.Minimize(risk)), cv=3)
    assert calibration.bound > calibration.held_out_risk


@pytest.mark.parametrize(
    "ball_options, options, message",
    [
        ({"p": 1}, {}, "p=2, norm=2"),
        ({"norm": 1}, {}, "p=2, norm=2"),
        ({"y": [1, 1, -1, 1, 1], "flip_cost": 1}, {}, "no flip_cost"),
        ({"scale": 0}, {}, "room for its prior"),
        ({}, {"epsilon": 0}, "epsilon"),
        ({}, {"sigma": -1}, "sigma"),
        ({}, {"draws": 2.5}, "draws"),
        ({}, {"random_state": "a"}, "random_state"),
    ],
)
def test_refusals(ball_options, options, message):
    ball = wd.WassersteinBall(X, 0.1, **ball_options)
    with pytest.raises(wd.InvalidInputError, match=message):
        wd.entropic_expectation(ball.xi[0], ball, **{"epsilon": 1, "sigma": 1} | options)
