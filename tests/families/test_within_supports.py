"""Oracles and programs under a support: any units, injected faults, deadlines and sizes."""

import time
import tracemalloc
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest

import wdro_cvx as wd
from tests.referees import X, three_pieces
from wdro_cvx._backend import program as programs
from wdro_cvx.ambiguity.supports.ellipsoid import EllipsoidRegion
from wdro_cvx.ambiguity.supports.polytope import PolytopeRegion
from wdro_cvx.families.event import distances
from wdro_cvx.families.piecewise import coupled, program
from wdro_cvx.methods.reformulated import Reformulated
from wdro_cvx.proof.bounds import SearchOptions

pytestmark = pytest.mark.filterwarnings("ignore::wdro_cvx.errors.SaturationWarning")

DIAMOND = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])
MIXING = np.array([[1, 0.4], [-0.3, 0.8]])


def support_in(name, units=(1, 1), rows=(1, 1, 1, 1)):
    units, rows = np.array(units), np.array(rows)
    return {
        None: None,
        "box": wd.Box(-units, units * [1, np.inf]),
        "polytope": wd.Polytope(rows[:, None] * DIAMOND / units, 1.5 * rows),
        "wedge": wd.Polytope(rows[:2, None] * DIAMOND[:2] / units, 1.5 * rows[:2]),
        "ellipsoid": wd.Ellipsoid(0.05 * units, units[:, None] * [[1.3, 0.2], [0, 1.2]]),
    }[name]


RISKS = {
    "pieces": lambda z, x, ball: wd.cvar(three_pieces(z - x), ball, level=0.3),
    "event": lambda z, x, ball: wd.probability([z[0] + z[1] >= 1.2, z[0] <= 0.4], ball),
    "quadratic": lambda z, x, ball: wd.expectation(cp.sum_squares(MIXING @ z - x), ball),
    "norm": lambda z, x, ball: wd.expectation(cp.norm(MIXING @ z - x), ball),
}


@pytest.mark.parametrize("scale", [np.eye(2), MIXING], ids=["vector", "matrix"])
@pytest.mark.parametrize(
    "family, support, p, norm",
    [
        ("pieces", "polytope", 2, 2),
        ("pieces", "polytope", 1, np.inf),
        ("pieces", "wedge", 1, 2),
        ("pieces", "box", 3, 1),
        ("pieces", "ellipsoid", np.inf, 1),
        ("event", "polytope", 1, 1),
        ("event", "ellipsoid", 2, 2),
        ("quadratic", "ellipsoid", 2, 2),
        ("quadratic", None, 2, 2),
        ("norm", None, 1, 2),
    ],
)
def test_columns_and_rows_in_any_units(family, support, p, norm, scale):
    values = []
    for units, rows in ((1, 1), (1, 1, 1, 1)), ((1e-9, 1e9), (1e9, 1e-9, 1e4, 1e-6)):
        units, x = np.array(units, dtype=float), cp.Variable(2, bounds=[-0.3, 0.3])
        ball = wd.WassersteinBall(
            X * units,
            0.3,
            p=p,
            norm=norm,
            scale=units[:, None] * scale,
            support=support_in(support, units, rows),
        )
        risk = RISKS[family](ball.xi / units, x, ball)
        problem = wd.Problem(cp.Minimize(risk))
        values.append(problem.solve())
        assert (problem.status, problem.bounds.proven) == ("optimal", True)
        assert wd.certify(risk).lower == pytest.approx(values[-1], rel=1e-6)
    assert values[1] == pytest.approx(values[0], rel=1e-6)


def _wrong_conjugate(monkeypatch, factor):
    right = program.cost_conjugate
    monkeypatch.setattr(program, "cost_conjugate", lambda *given: right(*given) * factor)


def _wrong_cones(monkeypatch, factor):
    for kind in PolytopeRegion, EllipsoidRegion:

        def wrong(*given, right=kind.multipliers):
            found = right(*given)
            return found._replace(heights=found.heights * factor)

        monkeypatch.setattr(kind, "multipliers", wrong)


@pytest.mark.filterwarnings("ignore::wdro_cvx.errors.AccuracyWarning")
@pytest.mark.parametrize("support", ["polytope", "ellipsoid"])
@pytest.mark.parametrize("inject", [_wrong_conjugate, _wrong_cones])
@pytest.mark.parametrize("factor", [0.9, 1.1])
def test_a_wrong_constant_in_a_program_shows_as_a_gap(support, inject, factor, monkeypatch):
    ball = wd.WassersteinBall(X, 0.5, support=support_in(support))
    risk = wd.expectation(three_pieces(ball.xi), ball)
    right = risk.value
    inject(monkeypatch, factor)
    problem = wd.Problem(cp.Minimize(risk))
    assert abs(problem.to_cvxpy().solve(cp.CLARABEL) - right) > 1e-3
    problem.solve(method="conic")
    assert problem.bounds.upper >= right * (1 - 1e-6)
    assert problem.status != "optimal" or not problem.bounds.proven


def _risk_in(family, support, p):
    ball = wd.WassersteinBall(X, 0.3, p=p, norm=1, support=support_in(support))
    return RISKS[family](ball.xi, 0, ball)


CONFINED = [("pieces", "wedge", 1), ("pieces", "ellipsoid", 2), ("event", "polytope", 2)]


@pytest.mark.filterwarnings("ignore::wdro_cvx.errors.AccuracyWarning")
@pytest.mark.parametrize("case", CONFINED, ids=str)
def test_a_wrong_solver_only_widens_an_oracles_bounds(case, monkeypatch):
    risk, rng = _risk_in(*case), np.random.default_rng(0)
    right, minimise = risk.value, coupled.minimise

    def wrong(*given):
        answer = minimise(*given)
        x, duals = (each * rng.normal(1, 0.1, each.shape) for each in (answer.x, answer.duals))
        return replace(answer, x=np.append(1, x[1:]), duals=duals)

    for module in coupled, distances:
        monkeypatch.setattr(module, "minimise", wrong)
    certificate = wd.certify(risk)
    assert certificate.lower - 1e-9 <= right <= certificate.upper + 1e-9


@pytest.mark.parametrize("case", CONFINED, ids=str)
def test_past_the_deadline_an_oracle_solves_nothing_and_still_bounds(case, monkeypatch):
    risk = _risk_in(*case)
    right = risk.value
    monkeypatch.setattr(coupled, "_best_moves", None)
    monkeypatch.setattr(distances, "minimise", None)
    bounds = risk.robust_risk.read().bound(SearchOptions(deadline=time.monotonic() - 1))
    assert bounds.lower <= right <= bounds.upper < np.inf
    assert not bounds.saturated


def _many_pieces(count, size):
    rng = np.random.default_rng(0)
    samples, A = rng.uniform(-1, 1, (count, size)), rng.normal(size=(25, size))
    support = wd.Polytope(A, (samples @ A.T).max(axis=0) + 0.1)
    ball = wd.WassersteinBall(samples, 0.3, support=support)
    return wd.expectation(cp.norm1(ball.xi - cp.Variable(size)), ball).robust_risk.read()


def test_a_programs_size_is_known_before_it_is_built(monkeypatch):
    recognized = _many_pieces(100, 6)
    nonzeros = Reformulated.of(recognized).program.nonzeros
    monkeypatch.setattr(programs, "MAX_NONZEROS", 1.1 * nonzeros)
    Reformulated.of(recognized)
    monkeypatch.setattr(programs, "MAX_NONZEROS", 0.95 * nonzeros)
    tracemalloc.start()
    with pytest.raises(wd.InvalidInputError, match="too many nonzeros"):
        Reformulated.of(recognized)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * nonzeros  # bytes; the program takes 24 for each
