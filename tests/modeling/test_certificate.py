"""A certificate under a time limit, and with an oracle that is made to under-report."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest

import wdro_cvx as wd
from tests.referees import X, assert_in_ball, three_pieces
from wdro_cvx.errors import AccuracyWarning
from wdro_cvx.families.piecewise.oracle import PiecewiseOracle
from wdro_cvx.modeling.recognition import Recognized
from wdro_cvx.proof.oracle import InnerMaxima

FAULTS = {
    "low bounds": lambda found: replace(found, bound=found.bound - 0.01),
    "low bounds and losses": lambda found: replace(
        found, bound=found.bound - 0.01, loss=found.loss - 0.01
    ),
    "no moves": lambda found: InnerMaxima.staying(three_pieces(X.T).value, 2),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("p", [2, np.inf])
def test_an_oracle_that_under_reports_proves_nothing(fault, p, monkeypatch):
    ball, honest = wd.WassersteinBall(X, 0.2, p=p), PiecewiseOracle.maximise
    monkeypatch.setattr(PiecewiseOracle, "maximise", lambda *given: FAULTS[fault](honest(*given)))
    risk = wd.expectation(three_pieces(ball.xi), ball)
    with pytest.warns(AccuracyWarning, match="void"):
        certificate = wd.certify(risk)
    with pytest.warns(AccuracyWarning, match="void"):
        assert risk.value >= certificate.lower - 1e-9
    assert not certificate.proven
    assert (
        fault != "low bounds and losses" or certificate.upper < certificate.lower
    )  # never clipped


def test_a_value_is_checked_apart_from_the_search(monkeypatch):
    ball, honest = wd.WassersteinBall(X, 0.2), Recognized.bound
    risk = wd.expectation(three_pieces(ball.xi), ball)
    right = risk.value
    monkeypatch.setattr(Recognized, "bound", lambda *given: replace(honest(*given), upper=0.0))
    with pytest.warns(AccuracyWarning, match="void"):
        assert risk.value == pytest.approx(right)


@pytest.mark.parametrize("p", [1, 2, np.inf])
@pytest.mark.filterwarnings("ignore:The risk is known only")
def test_with_no_time_the_bounds_still_hold(p):
    ball = wd.WassersteinBall(X, 0.3, p=p, support=wd.Ellipsoid(0, 1.1))
    risk = wd.cvar(cp.norm1(ball.xi), ball, level=0.5)
    certificate, right = wd.certify(risk, time_limit=0), risk.value
    assert certificate.lower - 1e-9 <= right <= certificate.upper + 1e-9
    assert_in_ball(ball, certificate.worst_case)
    with pytest.raises(wd.InvalidInputError, match="time_limit"):
        wd.certify(risk, time_limit=-1)
