"""Our side of every case, written as a user would write it."""

from typing import NamedTuple

import cvxpy as cp
import numpy as np

import wdro_cvx as wd

from .datasets import CVAR_LEVEL, Newsvendor, QuadraticMix

MARGIN_LOSSES = {
    "logistic": lambda margin: cp.logistic(-margin),
    "hinge": lambda margin: cp.pos(1 - margin),
}


class Model(NamedTuple):
    problem: wd.Problem
    ball: wd.WassersteinBall
    variables: tuple[cp.Variable, ...]

    @property
    def value(self) -> float:
        return float(self.problem.value)

    @property
    def decision(self) -> list[np.ndarray]:
        return [variable.value for variable in self.variables]

    def solved(self, **options) -> "Model":
        self.problem.solve(**options)
        if self.problem.status != cp.OPTIMAL:
            raise RuntimeError(f"wdro_cvx stopped with status {self.problem.status}")
        return self


def mean_cvar(returns: np.ndarray, radius: float, p: int) -> Model:
    """Order 1 has the l1 norm and returns of at least -1; order 2 has l2 and no support."""
    support = wd.Box(lower=-1) if p == 1 else None
    ball = wd.WassersteinBall(returns, radius, p=p, norm=p, support=support)
    weights = cp.Variable(ball.xi.size, nonneg=True)
    risk = wd.cvar(-ball.xi @ weights, ball, level=CVAR_LEVEL, mean_weight=1)
    return Model(wd.Problem(cp.Minimize(risk), [cp.sum(weights) == 1]), ball, (weights,))


def newsvendor(shop: Newsvendor, radius: float) -> Model:
    support = wd.Box(lower=0, upper=shop.upper)
    ball = wd.WassersteinBall(shop.demands, radius, p=1, norm=1, support=support)
    order = cp.Variable(shop.upper.size, nonneg=True)
    left_over = order - ball.xi
    costs = cp.maximum(cp.multiply(shop.holding, left_over), cp.multiply(-shop.shortage, left_over))
    risk = wd.expectation(cp.sum(costs), ball)
    return Model(wd.Problem(cp.Minimize(risk), [cp.sum(order) <= shop.capacity]), ball, (order,))


def quadratic(data: QuadraticMix, radius: float) -> Model:
    ball = wd.WassersteinBall(data.samples, radius)
    mix = cp.Variable(len(data.forms), nonneg=True)
    form = sum(mix[k] * matrix for k, matrix in enumerate(data.forms))
    risk = wd.expectation(ball.xi @ form @ ball.xi + data.linear @ ball.xi, ball)
    return Model(wd.Problem(cp.Minimize(risk), [cp.sum(mix) == 1]), ball, (mix,))


def classifier(
    features: np.ndarray, labels: np.ndarray, radius: float, p: int, loss: str = "logistic"
) -> Model:
    ball = wd.WassersteinBall(features, radius, p=p, y=labels)
    w, b = cp.Variable(features.shape[1]), cp.Variable()
    risk = wd.expectation(MARGIN_LOSSES[loss](ball.y * (ball.xi @ w + b)), ball)
    return Model(wd.Problem(cp.Minimize(risk)), ball, (w, b))


def entropic_logistic(
    features: np.ndarray, labels: np.ndarray, radius: float, epsilon: float, sigma: float
) -> Model:
    ball = wd.WassersteinBall(features, radius, y=labels)
    w, b = cp.Variable(features.shape[1]), cp.Variable()
    loss = cp.logistic(-ball.y * (ball.xi @ w + b))
    risk = wd.entropic_expectation(loss, ball, epsilon=epsilon, sigma=sigma, random_state=0)
    return Model(wd.Problem(cp.Minimize(risk)), ball, (w, b))


def softmax(features: np.ndarray, one_hot: np.ndarray, radius: float) -> Model:
    ball = wd.WassersteinBall(features, radius, y=one_hot)
    classes = one_hot.shape[1]
    w, b = cp.Variable((classes, features.shape[1])), cp.Variable(classes)
    scores = w @ ball.xi + b
    risk = wd.expectation(cp.log_sum_exp(scores) - ball.y @ scores, ball)
    return Model(wd.Problem(cp.Minimize(risk)), ball, (w, b))
