"""The search in λ: faulty oracles, extreme units, and deadlines."""

import time
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest

import wdro_cvx as wd
from tests.referees import X, three_pieces
from wdro_cvx.families.link.oracle import LinkOracle
from wdro_cvx.families.piecewise.oracle import PiecewiseOracle
from wdro_cvx.families.quadratic.oracle import QuadraticOracle
from wdro_cvx.proof.bounds import SearchOptions

LOSSES = {
    "piecewise": (PiecewiseOracle, three_pieces, {}),
    "box": (PiecewiseOracle, three_pieces, {"support": wd.Box(-3, 3), "norm": 1}),
    "link": (LinkOracle, lambda xi: cp.logistic(2 * xi[0] - xi[1]), {}),
    "quadratic": (QuadraticOracle, lambda xi: xi[0] ** 2 - xi[1] ** 2 + xi[1], {}),
}


def _bounds(risk, **options):
    return risk.robust_risk.read().bound(SearchOptions(**options))


def _lowered_bound(monkeypatch, oracle):
    honest = oracle.maximise

    def maximise(self, multiplier):
        moves = honest(self, multiplier)
        return replace(moves, bound=moves.bound - 1e-5 * np.abs(moves.loss).max())

    monkeypatch.setattr(oracle, "maximise", maximise)


def _lowered_values(monkeypatch, oracle):
    """The bounds still meet, since the loss after each move is lowered with them."""
    honest = oracle.maximise

    def maximise(self, multiplier):
        moves = honest(self, multiplier)
        error = 1e-5 * np.abs(moves.loss).max()
        return replace(moves, bound=moves.bound - error, loss=moves.loss - error)

    monkeypatch.setattr(oracle, "maximise", maximise)


def _short_moves(monkeypatch, oracle):
    """Its moves are real and its bounds are attained, but it answers for a higher λ."""
    honest = oracle.maximise

    def maximise(self, multiplier):
        moves = honest(self, 1.05 * multiplier)
        return replace(moves, bound=moves.loss - multiplier * moves.cost)

    monkeypatch.setattr(oracle, "maximise", maximise)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
@pytest.mark.parametrize("measure", [wd.expectation, wd.cvar])
@pytest.mark.parametrize("fault", [_lowered_bound, _lowered_values, _short_moves])
@pytest.mark.parametrize("kind", LOSSES)
def test_an_oracle_that_under_reports_proves_nothing(kind, fault, measure, unit, monkeypatch):
    oracle, loss, options = LOSSES[kind]
    ball = wd.WassersteinBall(X, 0.3, **options)
    risk = measure(unit * loss(ball.xi), ball)
    assert _bounds(risk).proven
    fault(monkeypatch, oracle)
    bounds = _bounds(risk)
    assert not bounds.proven
    assert "dual bound" in bounds.doubt


@pytest.mark.filterwarnings("ignore::wdro_cvx.errors.AccuracyWarning")
@pytest.mark.parametrize(
    "oracle, loss",
    [
        (PiecewiseOracle, three_pieces),
        (PiecewiseOracle, lambda xi: cp.pos(xi[0] - 2 * xi[1] - 50)),  # flat at every sample
        (LinkOracle, lambda xi: cp.logistic(2 * xi[0] - xi[1])),
    ],
)
def test_a_lowered_growth_rate_proves_nothing(oracle, loss, monkeypatch):
    start, honest = oracle.__init__, oracle.maximise

    def init(self, *arguments):
        start(self, *arguments)
        self.growth_rate *= 0.98

    monkeypatch.setattr(oracle, "__init__", init)
    monkeypatch.setattr(oracle, "maximise", lambda self, multiplier: honest(self, 1e3))
    ball = wd.WassersteinBall(X, 0.3, p=1)
    risk = wd.expectation(loss(ball.xi), ball)
    assert not wd.certify(risk).proven
    problem = wd.Problem(cp.Minimize(risk))
    problem.solve(method="cutting_plane")
    assert not problem.bounds.proven


@pytest.mark.parametrize("p", [1, 2])
def test_a_steep_coordinate_with_no_room_does_not_hide_a_shallow_one(p):
    ball = wd.WassersteinBall([[0.0, 0]], 1e8, p=p, norm=p, support=wd.Box(0, [1e-9, 1e9]))
    certificate = wd.certify(wd.expectation(ball.xi @ [1e9, 1e-9], ball))
    assert certificate.proven
    assert not certificate.saturated
    assert [certificate.lower, certificate.upper] == pytest.approx([1.1, 1.1])


@pytest.mark.parametrize("data_unit", [1e-9, 1e9])
@pytest.mark.parametrize("loss_unit", [1e-9, 1e9])
def test_a_loss_that_is_flat_at_the_samples_in_any_units(data_unit, loss_unit):
    """Mass 1/4 goes from 0 to the side of the box, where the loss is 1."""
    ball = wd.WassersteinBall([0.0], data_unit / 2, support=wd.Box(-data_unit, data_unit))
    bounds = _bounds(wd.expectation(loss_unit * (ball.xi / data_unit) ** 4, ball))
    assert not bounds.saturated
    assert [bounds.lower, bounds.upper] == pytest.approx([loss_unit / 4] * 2, rel=1e-6, abs=0)


@pytest.mark.parametrize("hint", [1e-3, 1e3])
@pytest.mark.parametrize("kind", LOSSES)
def test_past_the_deadline_one_plan_gives_honest_bounds(kind, hint, monkeypatch):
    oracle, loss, options = LOSSES[kind]
    ball = wd.WassersteinBall(X, 0.3, **options)
    risk = wd.expectation(loss(ball.xi), ball)
    right, calls, honest = risk.value, [], oracle.maximise
    monkeypatch.setattr(oracle, "maximise", lambda *given: calls.append(0) or honest(*given))
    bounds = _bounds(risk, hint=hint, deadline=time.monotonic() - 1)
    assert len(calls) == 1
    assert -np.inf < bounds.lower <= right <= bounds.upper
    assert not bounds.saturated
    worst = bounds.distribution()
    assert worst.mass.sum() == pytest.approx(1)
    assert bounds.lower - 1e-9 <= worst.mass @ worst.losses(np.ones(1)) <= right
