"""Logistic regression on wide, sparse samples."""

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

import wdro_cvx as wd

from ..harness import Case, Row, at_most, check_equal, check_no_worse, peak_megabytes, timed

RADIUS = 0.0005


def logistic(quick):
    from sklearn.linear_model import LogisticRegression

    n, d, density = (300, 4_000, 0.01) if quick else (20_000, 50_000, 0.001)
    rng = np.random.default_rng(0)
    features = sp.random_array((n, d), density=density, format="csr", random_state=rng)
    labels = np.where(features @ rng.standard_normal(d) + rng.logistic(size=n) > 0, 1.0, -1.0)

    def score(w, b):
        return np.logaddexp(0, -labels * (features @ w + b)).mean() + RADIUS * np.linalg.norm(w)

    ours, (problem, w, b) = timed(_solve, features, labels)
    theirs, fit = timed(LogisticRegression().fit, features, labels)
    check_equal(problem.value, score(w, b), "numpy")
    check_equal(problem.value, problem.bounds.lower, "its lower bound")
    check_no_worse(problem.value, score(fit.coef_[0], fit.intercept_[0]), "scikit-learn's fit")
    work = f"Logistic, p = 1, sparse, n = {n:,}, d = {d:,}"
    yield Row(work, ours, "scikit-learn's plain fit", theirs, at_most(3))
    size = (features.data.nbytes + features.indices.nbytes + 8 * (2 * n + d)) / 1e6
    peak = peak_megabytes(_solve, features, labels)
    yield Row(f"{work}: memory", peak, "the matrix and its vectors", size, at_most(5), "MB")


def _solve(features, labels):
    ball = wd.WassersteinBall(features, RADIUS, p=1, y=labels)
    w, b = cp.Variable(features.shape[1]), cp.Variable()
    risk = wd.expectation(cp.logistic(-ball.y * (ball.xi @ w + b)), ball)
    problem = wd.Problem(cp.Minimize(risk))
    problem.solve()
    return problem, w.value, b.value


CASES = {"logistic-sparse": Case(logistic, peer="sklearn")}
