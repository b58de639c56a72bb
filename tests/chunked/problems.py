"""Each problem takes a function that puts its arrays in Dask, or leaves them."""

import cvxpy as cp
import dask.array as da
import numpy as np

import wdro_cvx as wd

N, D = 4_000, 3
_rng = np.random.default_rng(1)
RETURNS = (_rng.standard_t(5, (N, D)) * [0.01, 0.02, 0.04] + [0.002, 0.005, 0.01]).clip(-0.5)
FEATURES = _rng.normal(size=(N, D)) * [0.1, 1, 10]
TARGETS = FEATURES @ [5, -1, 0.1] + _rng.logistic(size=N)
LABELS = np.sign(TARGETS)
DEMANDS = _rng.lognormal(2, 0.5, (N, D))
WEIGHTS = _rng.exponential(size=N) * (_rng.random(N) < 0.8)


def uneven(array):
    """One of the chunks is empty."""
    cuts = np.diff([0, len(array) // 9, len(array) // 2, len(array) // 2, len(array)])
    return da.from_array(array, chunks=(tuple(cuts), *array.shape[1:]))


def portfolio(measure=wd.cvar, radius=0.002, weights=None, **options):
    def build(hold, rows=N):
        masses = None if weights is None else hold(weights[:rows])
        ball = wd.WassersteinBall(hold(RETURNS[:rows]), radius, weights=masses, **options)
        w = cp.Variable(D, nonneg=True)
        risk = measure(-ball.xi @ w, ball)
        return wd.Problem(cp.Minimize(risk), [cp.sum(w) == 1]), risk, ball

    return build


def linear(loss, y, measure=wd.expectation, radius=0.02, **options):
    def build(hold, rows=N):
        ball = wd.WassersteinBall(hold(FEATURES[:rows]), radius, y=hold(y[:rows]), **options)
        risk = measure(loss(ball.xi @ cp.Variable(D) + cp.Variable(), ball.y), ball)
        return wd.Problem(cp.Minimize(risk)), risk, ball

    return build


def newsvendor(radius=0.3, **options):
    def build(hold, rows=N):
        ball, order = wd.WassersteinBall(hold(DEMANDS[:rows]), radius, **options), cp.Variable(D)
        cost = cp.sum(cp.maximum(4 * (order - ball.xi), ball.xi - order))
        risk = wd.expectation(cost, ball)
        return wd.Problem(cp.Minimize(risk), [cp.sum(order) >= 20]), risk, ball

    return build


def limited(limit):
    def build(hold, rows=N):
        ball, w = wd.WassersteinBall(hold(RETURNS[:rows]), 0.001), cp.Variable(D, nonneg=True)
        risk, each = wd.cvar(-ball.xi @ w, ball), wd.cvar(-cp.multiply(ball.xi, w), ball)
        reward = -wd.expectation(-ball.xi @ w, ball)
        limits = [cp.sum(w) == 1, risk <= limit, each <= 0.04]
        return wd.Problem(cp.Maximize(reward), limits), risk, ball

    return build


def quadratic(sign):
    """With the sign -1 the linear term is 0, and the worst case must split each sample."""

    def build(hold, rows=N):
        points = FEATURES[:rows] * [0, 1, 1] if sign < 0 else FEATURES[:rows]
        ball, x = wd.WassersteinBall(hold(points), 0.2), cp.Variable(D)
        loss = cp.square(ball.xi[0]) - cp.square(ball.xi[1]) if sign < 0 else 0
        loss += cp.sum_squares(x - 1) if sign < 0 else cp.sum_squares(ball.xi - x) + cp.sum(x)
        risk = wd.expectation(loss, ball)
        return wd.Problem(cp.Minimize(risk)), risk, ball

    return build


def logistic(score, y):
    return cp.logistic(-y * score)


def spectral(loss, ball):
    return wd.spectral(loss, ball, levels=[0, 0.5, 0.9], weights=[1, 2, 1])


PROBLEMS = {
    "cvar": portfolio(),
    "cvar at radius 0": portfolio(radius=0),
    "cvar, p = inf": portfolio(p=np.inf, norm=1),
    "cvar, weights": portfolio(weights=WEIGHTS, p=1),
    "cvar, p = 1 on a far box": portfolio(p=1, support=wd.Box(lower=-1)),
    "cvar, p = 2 on a far polytope": portfolio(support=wd.Polytope(-np.ones((1, D)), [2])),
    "cvar, a box that binds": portfolio(radius=0.06, p=1, norm=1, support=wd.Box(lower=-0.5)),
    "spectral": portfolio(spectral),
    "variance": portfolio(wd.variance, weights=WEIGHTS),
    "mean and std": portfolio(lambda loss, ball: wd.std(loss, ball, mean_weight=0.5)),
    "logistic, p = 2": linear(logistic, LABELS),
    "logistic, flips": linear(logistic, LABELS, p=1, flip_cost=1.0),
    "hinge": linear(lambda score, y: cp.pos(1 - y * score), LABELS, p=1),
    "least squares": linear(lambda score, y: cp.square(score - y), TARGETS),
    "cvar of Huber": linear(lambda score, y: cp.huber(score - y), TARGETS, wd.cvar, p=1),
    "newsvendor": newsvendor(p=1, norm=1, support=wd.Box(lower=0, upper=100)),
    "limits": limited(0.035),
    "quadratic": quadratic(1),
    "quadratic, hard case": quadratic(-1),
}
