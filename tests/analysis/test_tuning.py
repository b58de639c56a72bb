"""The radius with the best held-out objective."""

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats
from sklearn.model_selection import KFold

import wdro_cvx as wd
from benchmarks.populations import LeastSquares

X, Y = LeastSquares(40, 12).draw(np.random.default_rng(0))


def regression(unit=1.0):
    ball, w = wd.WassersteinBall(unit * X, unit * 0.1, y=Y), cp.Variable(12)
    return ball, w, wd.expectation(cp.square(ball.xi @ w - ball.y), ball)


def test_the_scores_are_those_of_folds_fitted_by_hand():
    (ball, w, risk), radii, splitter = regression(), [0.3, 0, 0.1], KFold(3)
    problem = wd.Problem(cp.Maximize(5 - 2 * risk))
    tuning = wd.tune_radius(problem, radii=radii, cv=splitter)
    assert (w.value, problem.status, ball.radius, len(ball.samples)) == (None, None, 0.1, 40)
    scores = np.empty((3, 3))
    for k, (train, test) in enumerate(splitter.split(X)):
        for j, radius in enumerate(radii):
            root = cp.norm(X[train] @ w - Y[train]) / len(train) ** 0.5 + radius * cp.norm(w)
            cp.Problem(cp.Minimize(root)).solve(cp.CLARABEL)
            scores[k, j] = 5 - 2 * np.mean((X[test] @ w.value - Y[test]) ** 2)
    assert tuning.scores == pytest.approx(scores.mean(axis=0), rel=1e-4)
    assert tuning.standard_errors == pytest.approx(stats.sem(scores), rel=2e-3)
    assert tuning.radius == radii[scores.mean(axis=0).argmax()] > 0
    assert list(tuning.to_frame().index) == radii and tuning.proven
    assert tuning.plot().get_ylabel() == "held-out objective"
    plt.close("all")


def test_the_default_radii_follow_the_units():
    plain, small = (
        wd.tune_radius(wd.Problem(cp.Minimize(regression(unit)[2])), cv=2) for unit in (1, 1e-9)
    )
    assert small.radii == pytest.approx(1e-9 * plain.radii, rel=1e-9, abs=0)
    assert small.scores == pytest.approx(plain.scores, rel=1e-3)
    assert 0 < plain.radius < plain.radii.max()


def test_a_radius_with_no_solution_is_passed_over():
    ball, x = wd.WassersteinBall(np.linspace(-2, -1, 6), 0), cp.Variable()
    problem = wd.Problem(cp.Minimize(wd.expectation(x * ball.xi, ball)))
    tuning = wd.tune_radius(problem, radii=[0, 3], cv=2)
    assert tuning.radius == 3 and np.isnan(tuning.scores[0])
    assert "a larger one may do better" in str(tuning)
    with pytest.raises(wd.CalibrationError, match="unbounded"):
        wd.tune_radius(problem, radii=[0], cv=2)


def test_a_risk_in_a_constraint_is_sent_to_the_calibration():
    _, w, risk = regression()
    with pytest.raises(wd.InvalidInputError, match="calibrate_radius"):
        wd.tune_radius(wd.Problem(cp.Minimize(cp.norm(w)), [risk <= 1]))
