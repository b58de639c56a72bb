"""The uncertified fits that choose a radius, and the search among radii."""

from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pytest
from scipy.special import log_softmax

import wdro_cvx as wd
from benchmarks import datasets
from wdro_cvx.analysis.subject import Subject
from wdro_cvx.estimators import WassersteinClassifier
from wdro_cvx.estimators.radius import LinearFold, best_radius
from wdro_cvx.methods.first_order import descent

X, HOT = datasets.three_classes(90, 3)


def test_a_folds_losses_are_those_of_a_program_by_hand_in_the_rows_order():
    ball, w, b = wd.WassersteinBall(X, 1, p=1, y=HOT), cp.Variable((3, 3)), cp.Variable(3)
    scores = w @ ball.xi + b
    risk = wd.expectation(cp.log_sum_exp(scores) - ball.y @ scores, ball)
    subject = Subject.of(wd.Problem(cp.Minimize(risk)), None)
    fit, (seen,) = LinearFold(
        subject, None, np.arange(60), ball._samples.take(np.arange(60, 90))
    ).fit(0.05)
    assert not fit.proven and w.value is None

    scores = X @ w.T + np.ones((90, 1)) @ b[None]
    losses = cp.log_sum_exp(scores, axis=1) - cp.sum(cp.multiply(HOT, scores), axis=1)
    slope = cp.maximum(*(cp.norm(w[k] - w[k - 1]) for k in range(3)))
    least = cp.Problem(cp.Minimize(cp.mean(losses[:60]) + 0.05 * slope)).solve(cp.CLARABEL)
    assert fit.robust == pytest.approx(least, rel=3e-3)
    expected = -(HOT * log_softmax(scores.value, axis=1)).sum(axis=1)[60:]
    assert seen.losses[:, 0] == pytest.approx(expected, rel=0.05, abs=0.01)


@pytest.mark.parametrize(
    ("scores", "best", "tried"),
    [
        ([9, 3, 2, 4, 5, 6], 2, [3, 2, 1]),
        ([9, 9, 5, 4, 3, 6], 4, [3, 2, 4, 5]),
        ([9, 1, 5.01, 5, 5, 5], 1, [3, 2, 1, 0]),  # a bump on a plateau
        ([5, 5, 5, 5, 5, 5], 0, [3, 2, 1, 0, 4, 5]),
        ([3, 2, np.inf, np.inf, np.inf, np.inf], 1, [3, 2, 1, 0]),
    ],
)
def test_the_search_stops_once_the_loss_is_clearly_worse(scores, best, tried):
    seen = []
    validation = SimpleNamespace(score=lambda radius: seen.append(radius) or scores[radius])
    assert (best_radius(validation, np.arange(6), 3), seen) == (best, tried)


@pytest.mark.parametrize("radius", ["cv", "auto"])
def test_folds_that_stall_are_solved_in_full(radius, monkeypatch):
    data = datasets.two_classes(100, 2)
    expected = WassersteinClassifier(radius=radius, p=1).fit(*data).radius_
    monkeypatch.setattr(descent, "_MOST_STEPS", 0)
    found = WassersteinClassifier(radius=radius, p=1).fit(*data).radius_
    assert found == pytest.approx(expected, rel=1e-2)
