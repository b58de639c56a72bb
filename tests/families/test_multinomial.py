"""The multinomial logistic loss, as an expression and in numpy."""

import cvxpy as cp
import numpy as np
import pytest
from scipy.special import log_softmax, softmax

import wdro_cvx as wd
from tests.referees import assert_in_ball, certified

RNG = np.random.default_rng(0)
FEATURES = RNG.normal(size=(30, 2))
CLASSES = (np.c_[2 * FEATURES, np.zeros(30)] + RNG.gumbel(size=(30, 3))).argmax(axis=1)
ONE_HOT = np.eye(3)[CLASSES]


def fit(ball, risk=wd.expectation, **options):
    weights, bias = cp.Variable((3, 2)), cp.Variable(3)
    scores = weights @ ball.xi + bias
    return wd.Problem(cp.Minimize(risk(cp.log_sum_exp(scores) - ball.y @ scores, ball, **options)))


@pytest.mark.parametrize(
    "norm, dual, level, unit", [(1, np.inf, 0, 1e-9), (2, 2, 0, 1), (np.inf, 1, 0.2, 1e9)]
)
def test_against_the_regularised_fit(norm, dual, level, unit):
    ball = wd.WassersteinBall(FEATURES * unit, 0.05 * unit, p=1, norm=norm, y=ONE_HOT)
    problem = fit(ball, wd.cvar, level=level) if level else fit(ball)
    w, b = cp.Variable((2, 3)), cp.Variable((1, 3))
    scores = FEATURES @ w + np.ones((30, 1)) @ b
    losses = cp.log_sum_exp(scores, axis=1) - cp.sum(cp.multiply(ONE_HOT, scores), axis=1)
    steepest = cp.maximum(*(cp.norm(w[:, k] - w[:, k - 1], dual) for k in range(3)))
    kept = 30 * (1 - level)
    by_hand = (cp.sum_largest(losses, round(kept)) + 30 * 0.05 * steepest) / kept
    assert problem.solve() == pytest.approx(cp.Problem(cp.Minimize(by_hand)).solve(cp.CLARABEL))
    method = "conic" if level else "first_order"
    assert (problem.method, problem.status, problem.bounds.proven) == (method, "optimal", True)
    certificate = wd.certify(problem.objective.expr)
    assert (certificate.lower, certificate.attained) == (pytest.approx(problem.value), False)
    assert_in_ball(ball, certificate.worst_case, ONE_HOT)


def test_a_label_that_never_occurs_does_not_set_the_slope():
    ball = wd.WassersteinBall([0.5, -1], 0.1, p=1, y=np.eye(3)[[1, 1]])
    scores = cp.hstack([-2 * ball.xi, 0 * ball.xi, 3 * ball.xi])
    risk = wd.expectation(2 * (cp.log_sum_exp(scores) - ball.y @ scores), ball)
    mean = -log_softmax(np.outer([0.5, -1], [-2, 0, 3]), axis=1)[:, 1].mean()
    assert certified(risk, ball, np.eye(3)[[1, 1]]).upper == pytest.approx(2 * (mean + 0.1 * 3))


@pytest.mark.parametrize("has_gradient", [False, True])
def test_a_numpy_loss_takes_several_variables(has_gradient):
    def loss(theta, xi, y):
        weights, bias = theta
        return -(y * log_softmax(xi @ weights.T + bias, axis=1)).sum(axis=1)

    def gradient(theta, xi, y):
        errors = softmax(xi @ theta[0].T + theta[1], axis=1) - y
        return [errors[:, :, None] * xi[:, None], errors]

    ball = wd.WassersteinBall(FEATURES, 0.05, y=ONE_HOT)
    variables = [cp.Variable((3, 2)), cp.Variable(3)]
    smooth = wd.SmoothLoss(
        loss, variables, grad_theta=gradient if has_gradient else None, convex=True
    )
    baseline = [each[0] == 0 for each in variables]  # adding to every score changes nothing
    problem = wd.Problem(cp.Minimize(wd.expectation(smooth, ball)), baseline)
    assert problem.solve(tol=1e-5) == pytest.approx(fit(ball).solve(tol=1e-5), rel=2e-5)
    with pytest.raises(wd.InvalidInputError, match="different ones"):
        wd.SmoothLoss(loss, variables[:1] * 2)
