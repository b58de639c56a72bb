"""The variance, the standard deviation and spectral risks, wherever another risk may stand."""

from functools import partial

import cvxpy as cp
import numpy as np
import pytest

import wdro_cvx as wd
from tests.referees import X
from tests.risks.referees import deviation_of, spectral_of

SPECTRUM = {"levels": [0, 0.5, 0.8], "weights": [0.5, 0.3, 0.2]}
MEASURES = {
    "variance": (
        partial(wd.variance, mean_weight=0.5),
        partial(deviation_of, name="variance", mean_weight=0.5),
    ),
    "std": (partial(wd.std, mean_weight=0.5), partial(deviation_of, name="std", mean_weight=0.5)),
    "spectral": (partial(wd.spectral, **SPECTRUM), partial(spectral_of, **SPECTRUM)),
}
TRAIN, TEST = np.random.default_rng(0).normal([0.1, 0.2, 0.4], [0.3, 0.5, 1], (2, 60, 3))

pytestmark = pytest.mark.parametrize("risk, referee", MEASURES.values(), ids=MEASURES)


def test_a_vector_loss_takes_each_worst_case(risk, referee):
    ball, x = wd.WassersteinBall(X, 0.2), cp.Variable(2)
    each = [risk(ball.xi[0], ball).value, risk(-2 * ball.xi[1], ball).value]
    vector = risk(cp.multiply([1, -2], ball.xi), ball)
    assert vector.value == pytest.approx(each)
    assert [certificate.lower for certificate in wd.certify(vector)] == pytest.approx(each)
    limits = [risk(cp.multiply(x, cp.multiply([1, -2], ball.xi)), ball) <= each]
    assert wd.Problem(cp.Maximize(cp.sum(x)), limits).solve() == pytest.approx(2, rel=1e-5)


def test_on_two_points(risk, referee):
    """A quarter of the mass goes from 0 to 1."""
    ball = wd.WassersteinBall([0.0], 0.5, support=wd.Points([0, 1]))
    certificate = wd.certify(risk(ball.xi, ball))
    right = referee(np.array([0.0, 1]), np.array([0.75, 0.25]))
    assert [certificate.lower, certificate.upper] == pytest.approx([right, right])
    assert set(certificate.worst_case.points.ravel()) == {0, 1}


def test_with_integers(risk, referee):
    ball, held = wd.WassersteinBall(TRAIN, 0.1), cp.Variable(3, boolean=True)
    problem = wd.Problem(cp.Minimize(risk(-ball.xi @ held, ball)), [cp.sum(held) == 2])
    right = min(risk(-ball.xi @ pair, ball).value for pair in 1 - np.eye(3))
    assert problem.solve() == pytest.approx(right)


def test_the_critical_radius_is_where_the_value_stops_rising(risk, referee):
    ball = wd.WassersteinBall([0.1, 0.2], 0.1, p=1, support=wd.Points([0, 0.1, 0.2, 1]))
    worst = risk(ball.xi, ball)
    critical, values = wd.critical_radius(worst), []
    for factor in (0.97, 1.01, 5):
        ball.radius = factor * critical
        values.append(worst.value)
    assert values[0] < values[1] - 1e-5
    assert values[1] == pytest.approx(values[2])


def test_the_analyses(risk, referee):
    ball, w = wd.WassersteinBall(TRAIN, 0.1), cp.Variable(3, nonneg=True)
    problem = wd.Problem(cp.Minimize(worst := risk(-ball.xi @ w, ball)), [cp.sum(w) == 1])
    value, equal = problem.solve(), np.full(60, 1 / 60)
    assert "affine" in problem.explain()
    comparison = wd.compare(problem, test=TEST, shifts=[0.1])
    for column in comparison.erm, comparison.robust:
        assert column.empirical == pytest.approx(referee(-TRAIN @ column.decision[w], equal))
        assert column.test == pytest.approx(referee(-TEST @ column.decision[w], equal))
    path = wd.radius_path(problem, [0, 0.1])
    assert path.values == pytest.approx([comparison.erm.empirical, value])
    calibration = wd.calibrate_radius(problem)
    assert calibration.bound > calibration.held_out_risk > path.values[0]
    assert 0 < wd.uniform_radius(worst, [{w: each} for each in np.eye(3)]) < 1


def test_the_influences_give_the_value_and_its_change_with_each_mass(risk, referee):
    ball, losses = wd.WassersteinBall(X, 0.1), TRAIN[:7, 2]
    measure, mass = risk(ball.xi[0], ball).robust_risk.measure, np.arange(1, 8) / 28.5
    mass[0] += 1 - mass.sum()
    terms, value = measure.influences(losses, mass), referee(losses, mass)
    changes = [(referee(losses, mass + 1e-7 * (one - mass)) - value) / 1e-7 for one in np.eye(7)]
    assert terms - value == pytest.approx(changes, abs=1e-5)
