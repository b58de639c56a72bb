"""The general and entropic searches at the edge of a domain, in any units, and at a deadline."""

import time

import cvxpy as cp
import numpy as np
import pytest

import wdro_cvx as wd
from tests.referees import LINE, X
from wdro_cvx.proof.bounds import SearchOptions

RETURNS = np.random.default_rng(1).normal(0.04, 0.15, (20, 5))


@pytest.mark.parametrize("total", [1, 1 - 1e-9, 1 + 1e-9])
@pytest.mark.parametrize("p", [1, 2, 3])
@pytest.mark.parametrize(
    "support", [wd.Box(lower=-1), wd.Polytope(-np.eye(5), np.ones(5))], ids=["box", "polytope"]
)
def test_weights_that_escape_ruin_by_rounding_are_ruined(total, p, support):
    ball, w = wd.WassersteinBall(RETURNS, 0.01, p=p, support=support), cp.Variable(5)
    w.value = np.full(5, total / 5)
    with pytest.raises(wd.InfiniteRiskError):
        wd.certify(wd.expectation(-cp.log(1 + ball.xi @ w), ball))


def test_a_fully_invested_kelly_portfolio_that_can_be_ruined_has_no_finite_optimum():
    ball, w = wd.WassersteinBall(RETURNS, 0.01, support=wd.Box(-1)), cp.Variable(5, nonneg=True)
    risk = wd.expectation(-cp.log(1 + ball.xi @ w), ball)
    with pytest.raises(wd.InfiniteRiskError):
        wd.Problem(cp.Minimize(risk), [cp.sum(w) == 1]).solve()


INFINITE = {
    "a pole in one corner": lambda x: -cp.log(cp.sum(x) + 2) + cp.exp(x[0]),
    "a pole between the samples": lambda x: 1e-9 / (x[0] - 0.123),
    "a pole of the other sign": lambda x: -1e-9 / (x[0] - 0.123),
    "a pole that a curve touches": lambda x: -cp.log(cp.sum_squares(x - 0.7)),
    "a negative power": lambda x: 1e-20 * cp.power(x[0] + x[1] + 2, -0.5) + x[0] ** 4,
    "a root of a negative number": lambda x: -cp.sqrt(x[0] + x[1] + 2 - 1e-6) + x[0] ** 4,
    "a geometric mean of one": lambda x: -cp.geo_mean(x + 1 - 1e-6),
}


@pytest.mark.parametrize("name", INFINITE)
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_leaving_the_domain_is_infinite(name, unit):
    ball = wd.WassersteinBall(X * unit, 1e-3 * unit, support=wd.Box(-unit, unit))
    with pytest.raises(wd.InfiniteRiskError, match="the ball can reach"):
        wd.certify(wd.expectation(INFINITE[name](ball.xi / unit), ball))


@pytest.mark.parametrize("unit", [1e-15, 1, 1e9])
def test_a_tiny_negative_argument_is_still_negative(unit):
    ball = wd.WassersteinBall([unit, 2 * unit], 0.1 * unit, support=wd.Box(-0.01 * unit, 3 * unit))
    with pytest.raises(wd.InfiniteRiskError):
        wd.certify(wd.expectation(-cp.sqrt(ball.xi), ball))


@pytest.mark.parametrize(
    "loss, options, expected",
    [
        # Order inf stops short of the pole.
        (lambda x: -cp.log(x), {"p": np.inf}, -np.log([0.5, 1.5]).mean()),
        (lambda x: 1 / (x - 3), {"p": np.inf}, (1 / -2.5 + 1 / -1.5) / 2),
        # A root is finite at 0, where the first sample goes. So is a logarithm at 1e-12.
        (lambda x: -cp.sqrt(0.3 * x), {"p": 1, "support": wd.Box(0, 2)}, -(0.6**0.5) / 2),
        (lambda x: -cp.log(x), {"p": 1, "support": wd.Box(1e-12, 2)}, np.log(1e12 / 2) / 2),
        # Where the loss falls to -inf, no mass goes.
        (lambda x: cp.log(x) + x**2, {"p": np.inf}, (np.log(3.75) + 8.5) / 2),
        (lambda x: cp.minimum(-cp.log(x), 0), {"p": 1, "support": wd.Box(-1, 2)}, 0),
    ],
)
def test_an_edge_that_does_no_harm_leaves_the_risk_finite(loss, options, expected):
    ball = wd.WassersteinBall([1.0, 2], 0.5, **options)
    assert wd.expectation(loss(ball.xi), ball).value == pytest.approx(expected, 1e-6, 1e-8)


def _risks(columns, size):
    """Each coordinate of ξ is in its own unit, and the loss is in units of ``size``."""

    def ball(support=None, **options):
        support = support and wd.Box(-support * columns, support * columns)
        return wd.WassersteinBall(X * columns, 0.3, scale=columns, support=support, **options)

    def risk(function, loss, ball, **options):
        return function(size * loss(cp.multiply(ball.xi, 1 / columns)), ball, **options)

    def smooth(x):
        return cp.exp(x[0]) * x[1] + cp.logistic(x[0] - x[1])

    def waves(_, xi):
        return size * np.sin(3 * xi / columns).sum(axis=1)

    entropic, tuning = wd.entropic_expectation, {"epsilon": 0.1 * size, "sigma": 0.3}
    disc = wd.WassersteinBall(X * columns, 0.3, scale=columns, support=wd.Ellipsoid(0, 2 * columns))
    still = wd.WassersteinBall(0 * X, 0.3, scale=columns, support=wd.Box(-columns, columns))
    return [
        risk(wd.expectation, smooth, ball(1, p=1)),
        risk(wd.cvar, smooth, disc, level=0.5),
        risk(wd.expectation, lambda x: cp.sum(x**4), still),
        risk(wd.expectation, lambda x: cp.huber(x[0] - 2 * x[1], 0.5), ball()),
        wd.expectation(wd.SmoothLoss(waves), ball(2)),
        risk(entropic, lambda x: cp.abs(x[0] - x[1]), ball(), **tuning),
        risk(entropic, lambda x: x[0] * x[1], ball(3), **tuning),
        risk(entropic, smooth, ball(1), draws=64, random_state=0, **tuning),
    ]


def test_units_do_not_change_a_worst_case():
    expected = [wd.certify(risk) for risk in _risks(np.ones(2), 1)]
    for columns, size in ((np.array([1e-9, 1e9]), 1e-9), (np.full(2, 1e-9), 1e9)):
        for risk, plain in zip(_risks(columns, size), expected, strict=True):
            certificate = wd.certify(risk)
            assert certificate.upper / size == pytest.approx(plain.upper, rel=2e-6)
            assert certificate.proven == plain.proven


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
@pytest.mark.parametrize("at", [0, 1e-12, 0.7])
@pytest.mark.parametrize(
    "function, slope",
    [(np.tanh, lambda m: np.cosh(m) ** -2), (lambda m: np.log(1 + m / 2), lambda m: 1 / (2 + m))],
)
def test_differences_find_the_units_of_theta(unit, at, function, slope):
    ball, theta = wd.WassersteinBall(LINE, 0.1), cp.Variable()
    loss = wd.SmoothLoss(lambda t, xi: function(t / unit * xi[:, 0]), theta)
    evaluator = wd.expectation(loss, ball).robust_risk.read().model.groups[0].cases[0].evaluator
    gradients = evaluator.decision_gradients(np.array([1, at * unit]), LINE[:, None])[1]
    assert gradients[:, 1] * unit == pytest.approx(LINE * slope(at * LINE), rel=1e-7)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_gradients_are_checked_in_any_units(unit):
    ball, theta = wd.WassersteinBall(LINE, 0), cp.Variable(value=unit)

    def risk(factor):
        def gradient(t, xi):
            return factor * np.cos(t / unit * xi) * xi / unit

        loss = wd.SmoothLoss(lambda t, xi: np.sin(t / unit * xi[:, 0]), theta, grad_theta=gradient)
        return wd.expectation(loss, ball).value

    assert risk(1) == pytest.approx(np.sin(LINE).mean())
    with pytest.raises(wd.InvalidInputError, match="grad_theta disagrees"):
        risk(1.01)


def _late(risk):
    options = SearchOptions(deadline=time.monotonic() - 1)
    return risk.robust_risk.read().bound(options, np.ones(1))


@pytest.mark.parametrize("p", [1, 2, np.inf])
def test_a_search_that_is_cut_short_still_brackets_the_risk(p):
    ball = wd.WassersteinBall(X, 0.4, p=p, support=wd.Ellipsoid(0, 1.2))
    risk = wd.expectation(cp.exp(2 * ball.xi[0]) * ball.xi[1], ball)
    bounds = _late(risk)
    assert bounds.proven
    assert bounds.lower <= risk.value <= bounds.upper < np.inf


def test_a_search_past_its_deadline_calls_the_loss_far_less():
    ball, calls = wd.WassersteinBall(X, 0.3, support=wd.Box(-1, 1)), []

    def loss(_, xi):
        calls.append(len(xi))
        return np.sin(3 * xi[:, 0]) * np.cos(2 * xi[:, 1])

    smooth = wd.SmoothLoss(loss, curvature=13)
    tuning = {"epsilon": 0.1, "sigma": 0.3}
    for risk in (
        wd.expectation(smooth, ball),
        wd.entropic_expectation(smooth, ball, **tuning),
        wd.entropic_expectation(smooth, ball, draws=4096, random_state=0, **tuning),
    ):
        calls.clear()
        value, whole = risk.value, sum(calls)
        calls.clear()
        bounds = _late(risk)
        assert sum(calls) < whole / 4
        noise = 4 * (bounds.standard_error or 0) + 1e-4
        assert bounds.lower - noise <= value <= bounds.upper + noise
