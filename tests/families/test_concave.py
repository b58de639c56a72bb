"""Maxima of concave functions of ξ."""

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar

import wdro_cvx as wd
from tests.referees import LINE, X, assert_in_ball, certified, grid_worst_case
from wdro_cvx.families.concave import proposals

SAMPLES = np.round(np.random.default_rng(3).uniform(1, 3, (5, 6)), 2)


@pytest.mark.parametrize(
    "loss, p, expected",
    [
        (cp.min, 1, 1.6051301),
        (cp.min, 2, 1.5708353),
        (lambda xi: cp.sum(cp.sqrt(xi)), 1, 8.6630838),
        (lambda xi: cp.sum(cp.sqrt(xi)), 2, 8.6551934),
    ],
)
def test_references(loss, p, expected):
    ball = wd.WassersteinBall(SAMPLES, 0.4, p=p, support=wd.Box(0, 10))
    assert certified(wd.expectation(loss(ball.xi), ball), ball).upper == pytest.approx(expected)


CONCAVE = {
    "min": lambda x: cp.min(x),
    "root": lambda x: cp.sum(cp.sqrt(x)) - x[0],
    "log": lambda x: cp.log(x[0] + x[1]) + cp.log1p(x[2]),
    "entr": lambda x: cp.sum(cp.entr(x)),
    "powers": lambda x: cp.power(x[0], 0.25) - cp.power(x[1], 1.5) - cp.inv_pos(x[2]),
    "squares": lambda x: -cp.sum_squares(x - 2) - cp.square(cp.pos(x[0] - x[1])),
    "norms": lambda x: -cp.norm(x - 1.9) - cp.norm1(x - 2) / 3,
    "3-norm": lambda x: -cp.pnorm(x - 2, 3),
    "geo_mean": lambda x: cp.geo_mean(x, [1, 2, 1]),
    "harmonic": lambda x: cp.harmonic_mean(x),
    "half norm": lambda x: cp.pnorm(x, 0.5) / 9,
    "exp": lambda x: -cp.exp(-cp.minimum(x[0], 2 * x[1]) / 2),
    "softmin": lambda x: -cp.log_sum_exp(-x) - cp.logistic(x[0] - x[1]),
    "huber": lambda x: -cp.sum(cp.huber(x - 2, 0.3)),
    "nested": lambda x: cp.log(cp.minimum(cp.sqrt(x[0]) + x[1], 3 - cp.abs(x[2] - 2))),
}
SUPPORTS = {
    "none": (None, lambda z: []),
    "orthant": (wd.Box(0), lambda z: [z >= 0]),
    "box": (wd.Box(0.9, 3.1), lambda z: [z >= 0.9, z <= 3.1]),
    "half-space": (wd.Polytope([[1, 1, 1]], [8]), lambda z: [cp.sum(z) <= 8]),
    "ellipsoid": (wd.Ellipsoid(2, 1.5), lambda z: [cp.norm(z - 2) <= 1.5]),
}


def primal(ball, loss, inside):
    """A concave loss gains nothing from splitting a sample, so the worst case is one program."""
    points = [cp.Variable(len(each)) for each in ball.samples]
    moves = cp.hstack(
        [cp.norm(z - x, ball.norm) for z, x in zip(points, ball.samples, strict=True)]
    )
    budget = cp.pnorm(moves, ball.p) <= ball.radius * len(points) ** (1 / ball.p)
    mean = sum(map(loss, points)) / len(points)
    problem = cp.Problem(cp.Maximize(mean), [budget, *(c for z in points for c in inside(z))])
    return problem.solve(cp.CLARABEL, tol_gap_rel=1e-9, tol_gap_abs=1e-9, tol_feas=1e-9)


def family(risk):
    return risk.robust_risk.read().family.name


@pytest.mark.parametrize("k, name", list(enumerate(CONCAVE)))
def test_every_function_against_the_primal_program(k, name):
    # Lengths with no common factor, so that the cases cover the pairs evenly.
    support, p = sorted(SUPPORTS)[k % 5], (1, 2, np.inf, 1.5)[k % 4]
    region, inside = SUPPORTS[support]
    ball = wd.WassersteinBall(SAMPLES[:3, :3], 0.4, p=p, norm=(1, 2, np.inf)[k % 3], support=region)
    risk = wd.expectation(CONCAVE[name](ball.xi), ball)
    assert family(risk) == "concave"
    assert certified(risk, ball).upper == pytest.approx(primal(ball, CONCAVE[name], inside))


@given(st.sampled_from(sorted(CONCAVE)), st.integers(0, 10**6))
@settings(max_examples=12)
def test_units_do_not_matter(name, seed):
    def bounds(columns, size):
        box = wd.Box(0, 4 * columns)
        ball = wd.WassersteinBall(SAMPLES[:3, :3] * columns, 0.4, scale=columns, support=box)
        risk = wd.expectation(size * CONCAVE[name](cp.multiply(ball.xi, 1 / columns)), ball)
        problem = wd.Problem(cp.Minimize(risk))
        problem.solve()
        assert problem.bounds.proven
        return np.array([problem.bounds.lower, problem.bounds.upper]) / size

    *columns, size = 10.0 ** np.random.default_rng(seed).integers(-9, 10, 4)
    assert bounds(np.array(columns), size) == pytest.approx(bounds(np.ones(3), 1.0))


@pytest.mark.parametrize("norm, rate", [(1, 1 / 30), (2, 30**-0.5), (np.inf, 1)])
def test_a_far_ball_gains_the_slope_at_infinity_in_thirty_dimensions(norm, rate):
    ball = wd.WassersteinBall(np.ones((2, 30)) * [[1], [3]], 5, p=1, norm=norm)
    certificate = wd.certify(wd.expectation(cp.min(ball.xi), ball))
    assert certificate.proven
    assert (certificate.lower, certificate.upper) == pytest.approx((2 + 5 * rate,) * 2)


PIECES = {
    "two hills": lambda m, x: m.maximum(1 - m.abs(x - 1), 0.5 - m.square(x + 1)),
    "capped hinge": lambda m, x: m.minimum(m.maximum(x - 0.5, 0), 0.7),
    "root of a distance": lambda m, x: m.sqrt(m.abs(x - 0.3)) + m.log(m.abs(x + 1) + 1),
}


@pytest.mark.parametrize("name", PIECES)
@pytest.mark.parametrize("p", [1, 2, np.inf])
def test_maxima_are_brought_outside(name, p):
    ball = wd.WassersteinBall(LINE, 0.3, p=p, support=wd.Box(-2, 2))
    risk = wd.expectation(PIECES[name](cp, ball.xi), ball)
    certificate = certified(risk, ball)
    grid = np.r_[np.linspace(-2, 2, 201), certificate.worst_case.points[:, 0]]
    assert family(risk) == "concave"
    expected = grid_worst_case(ball, grid[:, None], PIECES[name](np, grid))
    assert certificate.upper == pytest.approx(expected)


@pytest.mark.parametrize("method", ["conic", "cutting_plane"])
@pytest.mark.parametrize("nonneg", [True, False])
def test_decisions_that_weigh_concave_functions(method, nonneg):
    samples = SAMPLES[:3, :3]
    ball, w = wd.WassersteinBall(samples, 0.3, support=wd.Box(0)), cp.Variable(nonneg=nonneg)

    def loss(w, x):
        return w * cp.min(x) + 0.7 * cp.sqrt(x[0]) - w * x[2] / 2 - w

    risk = wd.expectation(loss(w, ball.xi), ball)
    assert family(risk) == ("concave" if nonneg else "general")
    problem = wd.Problem(cp.Minimize(risk + w**2), [w >= 0])
    value = problem.solve(method=method if nonneg else "auto")
    best = minimize_scalar(
        lambda w: w**2 + primal(ball, lambda x: loss(w, x), SUPPORTS["orthant"][1]),
        bounds=(0, 1),
        options={"xatol": 1e-3},
    )
    assert (problem.status, problem.bounds.proven) == ("optimal", True)
    assert value == pytest.approx(best.fun)
    assert w.value > 0.01


def test_a_cvar_moves_only_its_tail():
    """The worst fifth is one sample, which then has five times the budget."""
    ball = wd.WassersteinBall(SAMPLES, 0.1, p=1, support=wd.Box(0, 10))
    value = certified(wd.cvar(cp.min(ball.xi), ball, level=0.8), ball).upper
    alone = [wd.WassersteinBall(x[None], 0.5, p=1) for x in SAMPLES]
    assert value >= max(primal(each, cp.min, lambda z: []) for each in alone) - 1e-8
    twins = wd.WassersteinBall(SAMPLES[[0] * 5], 0.1, p=1, support=wd.Box(0, 10))
    expected = primal(alone[0], cp.min, lambda z: [])
    assert wd.cvar(cp.min(twins.xi), twins, level=0.8).value == pytest.approx(expected)


def test_decisions_inside_a_concave_loss_are_certified_too():
    ball, w = wd.WassersteinBall(SAMPLES, 0.4), cp.Variable(6, value=np.linspace(1, 2, 6))
    certificate = wd.certify(wd.expectation(cp.min(cp.multiply(w, ball.xi)), ball))
    expected = primal(ball, lambda x: cp.min(cp.multiply(w.value, x)), lambda z: [])
    assert certificate.proven
    assert (certificate.lower, certificate.upper) == pytest.approx((expected,) * 2)


def test_a_piece_that_a_sample_cannot_reach_does_not_count():
    ball = wd.WassersteinBall([-2.0, -0.25, 1], 0.5, p=np.inf)
    risk = wd.expectation(cp.maximum(cp.sqrt(ball.xi), -1), ball)
    assert certified(risk, ball).upper == pytest.approx((-1 + 0.5 + 1.5**0.5) / 3)
    with pytest.raises(wd.InvalidInputError, match="outside the domain"):
        wd.certify(wd.expectation(cp.sqrt(ball.xi), ball))


@pytest.mark.parametrize(
    "loss",
    [
        lambda x: cp.sqrt(cp.exp(x[0]) + cp.exp(x[1])),
        lambda x: -cp.square(cp.exp(x[0]) - 1),
        lambda x: cp.min(x) * x[0],
        lambda x: cp.entr(cp.min(x) + 2),
    ],
)
def test_what_is_not_concave_is_not_taken_for_it(loss):
    ball = wd.WassersteinBall(X, 0.1, support=wd.Box(-1, 1))
    assert family(wd.expectation(loss(ball.xi), ball)) == "general"


def test_a_solver_that_proposes_nonsense_only_widens_the_bounds(monkeypatch):
    def perturbed(*arguments, minimise=proposals.minimise):
        answer, rng = minimise(*arguments), np.random.default_rng(0)
        answer.duals[:] += 0.05 * rng.normal(size=len(answer.duals))
        return answer

    ball = wd.WassersteinBall(SAMPLES[:3, :3], 0.4, support=wd.Ellipsoid(2, 1.5))
    risks = [wd.expectation(CONCAVE[name](ball.xi), ball) for name in sorted(CONCAVE)[::2]]
    exact = [risk.value for risk in risks]
    monkeypatch.setattr(proposals, "minimise", perturbed)
    with pytest.warns(wd.AccuracyWarning):
        certificates = [wd.certify(risk) for risk in risks]
    for certificate, value in zip(certificates, exact, strict=True):
        assert certificate.proven
        assert certificate.lower - 1e-8 <= value <= certificate.upper + 1e-8
        assert_in_ball(ball, certificate.worst_case)
