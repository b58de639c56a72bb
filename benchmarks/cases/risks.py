"""Mean-standard deviation, spectral risks, and a controller that solves again at every step."""

import cvxpy as cp
import numpy as np

import wdro_cvx as wd

from .. import datasets
from ..harness import Case, Row, at_most, check_equal, timed

RADIUS = 0.01
HORIZON, INPUT_LIMIT, POSITION_LIMIT, LEVEL = 10, 1.0, 1.0, 0.9


def mean_std(quick):
    returns = datasets.returns(*((2_000, 5) if quick else (100_000, 100)))
    ours, problem = timed(_portfolio, returns, lambda f, ball: wd.std(f, ball, mean_weight=1))
    theirs, value = timed(_mean_std_by_hand, returns)
    check_equal(problem.value, value, "cvxpy by hand")
    work = "Mean-standard deviation, n = {:,}, d = {}".format(*returns.shape)
    yield Row(work, ours, "the closed form in cvxpy by hand", theirs, at_most(1.5))


def _portfolio(returns, risk):
    ball = wd.WassersteinBall(returns, RADIUS)
    weights = cp.Variable(returns.shape[1], nonneg=True)
    problem = wd.Problem(cp.Minimize(risk(-ball.xi @ weights, ball)), [cp.sum(weights) == 1])
    problem.solve()
    check_equal(problem.value, problem.bounds.lower, "its lower bound")
    return problem


def _mean_std_by_hand(returns):
    factor = np.linalg.cholesky(np.cov(returns, rowvar=False, bias=True))
    w = cp.Variable(returns.shape[1], nonneg=True)
    risk = -returns.mean(axis=0) @ w + cp.norm(factor.T @ w) + RADIUS * 2**0.5 * cp.norm(w)
    return cp.Problem(cp.Minimize(risk), [cp.sum(w) == 1]).solve(cp.CLARABEL)


def _equal_weights_on(count):
    levels, weights = np.arange(count) / count, np.full(count, 1 / count)
    return lambda loss, ball: wd.spectral(loss, ball, levels=levels, weights=weights)


def spectral(quick):
    n, d = (200, 3) if quick else (100_000, 20)
    returns = datasets.returns(n, d)
    ours, problem = timed(_portfolio, returns, _equal_weights_on(100))
    theirs, _ = timed(_portfolio, returns, lambda f, ball: wd.cvar(f, ball, mean_weight=1))
    w, spectrum = problem.variables()[0].value, np.cumsum(1 / (100 - np.arange(100)))
    score = np.sort(-returns @ w) @ spectrum.repeat(n // 100) / n
    check_equal(problem.value, score + RADIUS * np.linalg.norm(np.outer(spectrum, w)) / 10, "numpy")
    work = f"Spectral risk of 100 levels, n = {n:,}, d = {d}"
    yield Row(work, ours, "ours for one mean-CVaR", theirs, at_most(2))


def spectral_of_pieces(quick):
    """The loss is three times as steep past 10%, so there is no closed form."""
    returns, few = (datasets.returns(8, 2), 1) if quick else (datasets.returns(2_000, 10), 10)

    def solve(count):
        risk = _equal_weights_on(count)
        return _portfolio(returns, lambda f, ball: risk(cp.maximum(f, 3 * f - 0.2), ball))

    work = "Spectral risk of two pieces, {} levels, n = {:,}, d = {}"
    ours, theirs = (timed(solve, count)[0] for count in (10 * few, few))
    yield Row(work.format(10 * few, *returns.shape), ours, f"ours for {few}", theirs, at_most(10))


def controller(quick):
    """A double integrator is steered to the edge of a limit that its noise must not break."""
    for steps, count in [(2, 10)] if quick else [(50, 10), (50, 50)]:
        noise = 0.01 * np.random.default_rng(0).standard_normal((steps, count, HORIZON))
        ours, values = timed(_steer, _our_controller, noise)
        theirs, others = timed(_steer, _controller_by_hand, noise)
        check_equal(sum(values), sum(others), "cvxpy by hand")
        work = f"{steps} steps of a controller, {count} new paths at each"
        yield Row(work, ours, "cvxpy by hand, with parameters", theirs, at_most(2))


_DRIFT = np.column_stack([np.ones(HORIZON), np.arange(1, HORIZON + 1)])  # positions, by the state
_RESPONSE = np.tril(np.subtract.outer(np.arange(HORIZON), np.arange(HORIZON)) + 0.5) / 10


def _steer(make, noise):
    state, inputs = cp.Parameter(2), cp.Variable(HORIZON)
    positions = _DRIFT @ state + _RESPONSE @ inputs
    cost = cp.sum_squares(positions - POSITION_LIMIT) + cp.sum_squares(inputs)
    solve, now, values = make(cost, positions, inputs, noise[0]), np.array([-2.0, 0]), []
    for samples in noise:
        state.value = now
        values.append(solve(samples))
        push = (inputs.value[0] + samples[0, 0]) / 10
        now = now + np.array([now[1] + push / 2, push])
    return values


def _our_controller(cost, positions, inputs, samples):
    ball = wd.WassersteinBall(samples, RADIUS / 10, p=1, norm=1)
    overshoot = cp.max(positions + _RESPONSE @ ball.xi) - POSITION_LIMIT
    limits = [cp.abs(inputs) <= INPUT_LIMIT, wd.cvar(overshoot, ball, level=LEVEL) <= 0]
    problem = wd.Problem(cp.Minimize(cost), limits)

    def solve(samples):
        ball.update(samples)
        return problem.solve()

    return solve


def _controller_by_hand(cost, positions, inputs, samples):
    noise, threshold = cp.Parameter(samples.shape), cp.Variable()
    planned = np.ones((len(samples), 1)) @ cp.reshape(positions, (1, HORIZON), order="C")
    overshoot = cp.max(planned + noise @ _RESPONSE.T, axis=1) - POSITION_LIMIT
    tail = cp.mean(cp.pos(overshoot - threshold)) + RADIUS / 10 * _RESPONSE.max()
    limits = [cp.abs(inputs) <= INPUT_LIMIT, threshold + tail / (1 - LEVEL) <= 0]
    problem = cp.Problem(cp.Minimize(cost), limits)

    def solve(samples):
        noise.value = samples
        return problem.solve(cp.CLARABEL)

    return solve


CASES = {
    "mean-std": Case(mean_std),
    "spectral": Case(spectral),
    "spectral-pieces": Case(spectral_of_pieces),
    "controller": Case(controller),
}
