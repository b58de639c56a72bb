"""A dropped model frees its samples at once. Python collects cycles by count, not by size, so a
loop over large models would otherwise fill the memory."""

import gc
import weakref

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse

import wdro_cvx as wd
from wdro_cvx.ambiguity.samples import Samples
from wdro_cvx.estimators import WassersteinClassifier, WassersteinRegressor

DRAWS = np.random.default_rng(0).normal(0.01, 0.05, (3_000, 3))
FEW = DRAWS[:30]
SIGNS = np.sign(DRAWS[:, 0] + DRAWS[::-1, 1])


def _mean_cvar(ball, w):
    return wd.cvar(-ball.xi @ w, ball, level=0.9), []


def _second_stage(ball, w):
    short = cp.Variable(3, nonneg=True)
    cost = wd.recourse(cp.sum(short), [short >= ball.xi - w / 10], variables=[short])
    return wd.expectation(cost, ball), []


def _solved(model=_mean_cvar, samples=FEW, method="auto", **ball_options):
    ball, w = wd.WassersteinBall(samples, 0.001, **ball_options), cp.Variable(3, nonneg=True)
    risk, constraints = model(ball, w)
    problem = wd.Problem(cp.Minimize(risk), [cp.sum(w) == 1, *constraints])
    problem.solve(method=method)
    problem.explain()
    wd.certify(risk)
    return problem


def _limited(constraint):
    return _solved(lambda ball, w: (_mean_cvar(ball, w)[0], [constraint(ball, w)]), p=1)


def _expected(loss, **options):
    return _solved(lambda ball, w: (wd.expectation(loss(ball, w), ball), []), **options)


WORK = {
    "conic": _solved,
    "working set": lambda: _solved(samples=DRAWS),
    "cutting planes": lambda: _solved(method="cutting_plane"),
    "box": lambda: _solved(support=wd.Box(-1, 1), p=1, norm=1),
    "points": lambda: _solved(support=wd.Points(DRAWS[:40])),
    "std": lambda: _solved(lambda ball, w: (wd.std(ball.xi @ w, ball), []), p=2),
    "value at risk": lambda: _solved(
        lambda ball, w: (wd.value_at_risk(-ball.xi @ w, ball, level=0.9), []), DRAWS[:10], p=1
    ),
    "second stage": lambda: _solved(_second_stage, p=1, norm=1),
    "quadratic": lambda: _expected(lambda ball, w: cp.sum_squares(ball.xi - w), p=2),
    "general": lambda: _expected(lambda ball, w: cp.log_sum_exp(cp.multiply(w, ball.xi)), p=2),
    "vector": lambda: _limited(lambda ball, w: wd.cvar(cp.multiply(ball.xi, w), ball) <= 1),
    "chance": lambda: _limited(lambda ball, w: wd.probability(ball.xi @ w >= 0.2, ball) <= 0.2),
    "every draw": lambda: _solved(
        lambda ball, w: (_mean_cvar(ball, w)[0], [ball.xi @ w <= 1]), p=np.inf
    ),
    "compare": lambda: wd.compare(_solved(), test=DRAWS[30:60]),
    "path": lambda: wd.radius_path(_solved(), [0.001, 0.002], progress=False),
    "tune": lambda: wd.tune_radius(_solved(), radii=[0.001, 0.002], cv=2, progress=False),
    "classifier": lambda: WassersteinClassifier(radius=0.01).fit(DRAWS, SIGNS),
    "sparse": lambda: WassersteinClassifier(radius=0.01).fit(sparse.csr_array(DRAWS), SIGNS),
    "regressor": lambda: WassersteinRegressor(radius="cv").fit(FEW, DRAWS[30:60, 0]),
}


@pytest.mark.parametrize("name", WORK)
def test_dropped_models_free_their_samples_without_a_collection(name, monkeypatch):
    made, initialise = [], Samples.__init__

    def recording(self, *arguments, **options):
        initialise(self, *arguments, **options)
        made.append(weakref.ref(self))

    monkeypatch.setattr(Samples, "__init__", recording)
    gc.disable()
    try:
        WORK[name]()
        alive = sum(each() is not None for each in made)
    finally:
        gc.enable()
    assert made
    assert alive == 0
