"""Convex functions of one affine form on a box, Kelly's loss above all."""

import itertools

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import wdro_cvx as wd
from tests.referees import X, assert_in_ball, grid_worst_case, square_grid

CURVES = {
    "log": lambda m, x: -m.log(x + 3.2),
    "root": lambda m, x: -m.sqrt(x + 3) + 0.3 * x,
    "exp": lambda m, x: m.exp(x) - x,
    "square": lambda m, x: m.square(x - 0.3),
    "squared hinge": lambda m, x: m.square(m.maximum(x, 0)),
}


@given(
    st.sampled_from(sorted(CURVES)),
    st.sampled_from([1, 1.5, 2, 3, np.inf]),
    st.sampled_from([1, 2, np.inf]),
    st.sampled_from([0.05, 0.5, 1.2]),
)
@settings(max_examples=30)
def test_against_the_transport_program(name, p, norm, radius):
    ball = wd.WassersteinBall(X, radius, p=p, norm=norm, support=wd.Box(-1, 1), scale=[1, 0.7])
    risk = wd.expectation(CURVES[name](cp, ball.xi @ [2, -1]), ball)
    certificate = wd.certify(risk)
    grid = np.vstack([square_grid(-1, 1, 21), certificate.worst_case.points])
    expected = grid_worst_case(ball, grid, CURVES[name](np, grid @ [2, -1]))
    assert risk.robust_risk.read().family.name == "link"
    assert certificate.proven
    assert expected - 1e-9 <= certificate.upper == pytest.approx(expected)
    assert_in_ball(ball, certificate.worst_case)


@pytest.mark.parametrize("norm, dual", [(1, 2), (2, 5**0.5), (np.inf, 3)])
def test_an_open_side_gives_the_value_with_no_support(norm, dual):
    def value(loss, p):
        ball = wd.WassersteinBall(X, 0.1, p=p, norm=norm, support=wd.Box(lower=-50))
        certificate = wd.certify(wd.expectation(loss(ball.xi @ [2, 1]), ball))
        assert certificate.proven
        assert certificate.lower == pytest.approx(certificate.upper)
        return certificate.upper

    margins = X @ [2, 1]
    assert value(cp.logistic, 1) == pytest.approx(np.logaddexp(0, margins).mean() + 0.1 * dual)
    assert value(cp.square, 2) == pytest.approx((np.sqrt(np.mean(margins**2)) + 0.1 * dual) ** 2)
    with pytest.raises(wd.InfiniteRiskError):
        value(cp.exp, 2)


RETURNS = np.random.default_rng(0).normal([0.02, 0.03, 0.05], [0.05, 0.1, 0.15], (12, 3))


def _kelly_by_vertices(radius, floor, constraints, level=0.0):
    """With p = 1 and ℓ1, each return stays or falls to the floor."""
    w, multiplier, threshold = cp.Variable(3), cp.Variable(nonneg=True), cp.Variable()
    falls = np.array(list(itertools.product([False, True], repeat=3)))
    points = np.where(falls[:, None], floor, RETURNS)
    suprema = [
        (-cp.log(1 + each @ w) - threshold) / (1 - level)
        - multiplier * (RETURNS - each).sum(axis=1)
        for each in points
    ]
    worst = threshold + multiplier * radius + cp.mean(cp.maximum(0, *suprema))
    return cp.Problem(cp.Minimize(worst), [w >= 0, *constraints(w)]).solve(cp.CLARABEL)


@pytest.mark.parametrize(
    "radius, floor, constraints, level",
    [
        (0.01, -0.5, lambda w: [cp.sum(w) == 1], 0),
        (0.05, -0.9, lambda w: [cp.sum(w) == 1], 0.5),
        (0.002, -0.5, lambda w: [], 0),  # only ruin limits the leverage
    ],
)
@pytest.mark.parametrize("unit", [1, 1e-6])
def test_kelly_against_all_vertices(radius, floor, constraints, level, unit):
    ball = wd.WassersteinBall(
        RETURNS * unit, radius * unit, p=1, norm=1, support=wd.Box(floor * unit)
    )
    w = cp.Variable(3)
    loss = -cp.log(1 + ball.xi @ w)
    risk = wd.cvar(loss, ball, level=level) if level else wd.expectation(loss, ball)
    problem = wd.Problem(cp.Minimize(risk), [w >= 0, *constraints(w * unit)])
    expected = _kelly_by_vertices(radius, floor, constraints, level)
    assert problem.solve() == pytest.approx(expected, abs=5e-8)
    assert (problem.status, problem.bounds.proven) == ("optimal", True)


def test_the_best_stake_may_be_all_that_escapes_ruin():
    """The barrier of a sliver of mass is too weak to matter, so this is a bound on the weights."""
    ball, w = wd.WassersteinBall(RETURNS, 1e-3, support=wd.Box(-1)), cp.Variable(3, nonneg=True)
    problem = wd.Problem(cp.Minimize(wd.expectation(-cp.log(1 + ball.xi @ w), ball)))
    value = problem.solve()
    assert (problem.status, problem.bounds.proven) == ("optimal", True)
    assert 1 - 1e-5 < w.value.sum() < 1
    safe = wd.WassersteinBall(RETURNS, 1e-3, support=wd.Box(-0.9))
    risk = wd.expectation(-cp.log(1 + safe.xi @ w), safe)
    assert value == pytest.approx(wd.Problem(cp.Minimize(risk), [cp.sum(w) <= 1]).solve(), rel=2e-6)
