"""Each kind of risk, sample and support goes through each analysis, against direct solves."""

import cvxpy as cp
import numpy as np
import pytest

import wdro_cvx as wd

RNG = np.random.default_rng(0)
RETURNS, PATHS = RNG.normal(0.01, [0.03, 0.05], (80, 2)), RNG.normal(0, 0.03, (80, 3, 2))
COUNTS = RNG.binomial(9, 0.4, (80, 2))


def portfolio(risk, **options):
    def model(samples, radius):
        ball, w = wd.WassersteinBall(samples, radius), cp.Variable(2, nonneg=True)
        wealth = ball.xi @ w
        loss = cp.max(cp.cummax(cp.cumsum(wealth)) - cp.cumsum(wealth)) if wealth.ndim else -wealth
        return getattr(wd, risk)(loss, ball, **options), [cp.sum(w) == 1], w

    return model


def newsvendor(support=None, second_stage=False):
    def model(samples, radius):
        ball = wd.WassersteinBall(samples, radius, p=1, norm=1, support=support)
        stock, buy = cp.Variable(2, nonneg=True), cp.Variable(2, nonneg=True)
        short = cp.sum(cp.pos(ball.xi - stock))
        if second_stage:
            short = wd.recourse(cp.sum(buy), [stock + buy >= ball.xi], variables=[buy])
        return wd.expectation(cp.sum(stock) + 3.1 * short, ball), [], stock

    return model


MODELS = {
    "variance": (RETURNS, portfolio("variance", mean_weight=0.01)),
    "std": (RETURNS, portfolio("std", mean_weight=0.5)),
    "spectral": (RETURNS, portfolio("spectral", levels=[0, 0.5, 0.8], weights=[1, 1, 1])),
    "paths": (PATHS, portfolio("expectation")),
    "points": (COUNTS, newsvendor(wd.Points(np.argwhere(np.ones((10, 10)))))),
    "whole numbers": (COUNTS, newsvendor(wd.Box(0, 9, integer=True))),
    "recourse": (COUNTS, newsvendor(wd.Box(0, 9), second_stage=True)),
}


@pytest.mark.parametrize("name", MODELS)
def test_every_analysis(name):
    samples, model = MODELS[name]
    first, second, radius = samples[:40], samples[40:], 0.1 * samples.std()

    def built(samples, radius):
        risk, constraints, x = model(samples, radius)
        return wd.Problem(cp.Minimize(risk), constraints), risk, x

    def risk_of(decision, samples, radius=0):
        _, risk, x = built(samples, radius)
        x.value = np.maximum(decision, 0)
        return risk.value

    past, risk, x = built(first, radius)
    value = past.solve()
    held_out = risk_of(x.value, second)
    robust = wd.compare(past, test=second, shifts=[radius]).robust
    path = wd.radius_path(past, [radius], test=second)
    whole, cv = built(samples, radius)[0], [(np.arange(40), np.arange(40, 80))]
    walked, tuned = wd.backtest(whole, cv=cv), wd.tune_radius(whole, radii=[radius], cv=cv)

    assert [robust.worst_case, *path.values, *walked.bounds] == pytest.approx([value] * 3, rel=2e-6)
    tests = [robust.test, *path.test_risks, *walked.risks, *tuned.scores]
    assert tests == pytest.approx([held_out] * 4, rel=1e-3)
    assert robust.shifted[0] == pytest.approx(risk_of(robust.decision[x], second, radius), rel=2e-6)
    found = wd.calibrate_radius(whole, cv=cv, confidence=0.9)
    assert found.held_out_risk < found.bound
    assert found.bound == pytest.approx(built(samples, found.radius)[0].solve(), rel=2e-6)
    wide = wd.uniform_radius(risk, [{x: x.value}], confidence=0.9)
    assert 0 < wide < samples.std() < wd.critical_radius(risk)
