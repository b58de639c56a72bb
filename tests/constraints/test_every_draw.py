"""Constraints that hold for every draw, against the vertices that decide them."""

import itertools
import pickle

import cvxpy as cp
import numpy as np
import pytest

import wdro_cvx as wd
from tests.referees import X
from wdro_cvx.constraints import supremum_block

CORNERS = np.array(list(itertools.product([-1.0, 1], repeat=2)))
DIAMOND = np.vstack([np.eye(2), -np.eye(2)])
BOX = wd.Box(-1, 1)


def solved(objective, constraints):
    problem = wd.Problem(cp.Minimize(objective), constraints)
    problem.solve()
    assert (problem.status, problem.bounds.proven) == ("optimal", True)
    return problem


@pytest.mark.parametrize("p, expected", [(1, 2), (np.inf, 0.1)])
def test_the_reference_row(p, expected):
    ball, x = wd.WassersteinBall([[0.0, 0]], 0.1, p=p, norm=1, support=BOX), cp.Variable()
    limit = x >= cp.sum(ball.xi)
    problem = solved(3 * x, [limit])
    assert (x.value, limit.dual_value) == pytest.approx((expected, 3))
    assert pickle.loads(pickle.dumps(problem)).solve() == pytest.approx(3 * expected)
    assert problem.to_cvxpy().solve(cp.CLARABEL) == pytest.approx(3 * expected)
    assert solved(wd.supremum(cp.sum(ball.xi) - x, ball) + x, []).value == pytest.approx(expected)


BALLS = {
    "box": ({"support": BOX}, CORNERS),
    "polytope": ({"support": wd.Polytope(CORNERS, [1.5] * 4)}, 1.5 * DIAMOND),
    "pinned": ({"support": BOX, "scale": [1, 0]}, [(a, b) for a in (-1, 1) for b in X[:, 1]]),
    "samples": ({"radius": 0}, X),
    "local": ({"p": np.inf, "norm": 1}, (X[:, None] + 0.3 * DIAMOND).reshape(-1, 2)),
    "local box": (
        {"p": np.inf, "norm": np.inf, "support": BOX},
        (X[:, None] + 0.3 * CORNERS).reshape(-1, 2).clip(-1, 1),
    ),
    "pinned polytope": (
        {"support": wd.Polytope(CORNERS, [1.5] * 4), "scale": [1, 0]},
        [(sign * (1.5 - abs(b)), b) for sign in (-1, 1) for b in X[:, 1]],
    ),
}


@pytest.mark.parametrize("name", BALLS)
def test_a_decision_rule_against_the_vertices(name, monkeypatch):
    monkeypatch.setattr(supremum_block, "SMALL_PROGRAM", 0)
    options, vertices = BALLS[name]
    ball = wd.WassersteinBall(X, **{"radius": 0.3} | options)
    y0, Y, capacity = cp.Variable(3), cp.Variable((3, 2)), cp.Variable(3)

    def rules(xi):
        y = y0 + Y @ xi
        return [
            y >= 0,
            y <= capacity,
            cp.sum(y) == 5 + xi[0] - 2 * xi[1],
            cp.abs(y[0] - y[1]) <= 1 + xi[0] / 2,
        ]

    cost = np.array([3, 2, 1]) @ capacity + np.array([1, 2, 4]) @ y0
    by_hand = cp.Problem(cp.Minimize(cost), [c for v in np.array(vertices) for c in rules(v)])
    expected = by_hand.solve(cp.CLARABEL)
    assert solved(cost, rules(ball.xi)).value == pytest.approx(expected)
    assert max(np.max(c.violation()) for c in by_hand.constraints) < 1e-6


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_an_equality_fixes_the_coefficients(unit):
    ball = wd.WassersteinBall([0.5 * unit], 0.1 * unit, support=wd.Box(0, unit))
    y0, Y = cp.Variable(), cp.Variable()
    rule = y0 + Y * ball.xi
    balance = rule == 3 * ball.xi + unit
    problem = solved(wd.expectation(rule, ball), [balance])
    assert (y0.value / unit, Y.value, problem.value / unit) == pytest.approx((1, 3, 2.8))
    assert balance.dual_value == pytest.approx(-1, rel=1e-4)


def test_an_equality_on_a_flat_support_leaves_a_direction_free():
    simplex = wd.Polytope(np.vstack([-np.eye(3), np.ones(3), -np.ones(3)]), [0, 0, 0, 1, -1])
    ball, w = wd.WassersteinBall([[0.2, 0.3, 0.5]], 0.1, support=simplex), cp.Variable(3)
    solved(cp.sum_squares(w), [w @ ball.xi == 2 + ball.xi[0]])
    assert w.value == pytest.approx([3, 2, 2])


def test_an_open_side_limits_the_slopes():
    ball = wd.WassersteinBall([1.0, 2], 0.1, support=wd.Box(lower=0))
    y0, Y = cp.Variable(), cp.Variable()
    assert solved(y0 + 5 * Y, [y0 + Y * ball.xi >= 2 * ball.xi - 1]).value == pytest.approx(9)
    wedge, w = (
        wd.WassersteinBall(X, 0.1, support=wd.Polytope([[1, 1], [1, -1]], [2, 2])),
        cp.Variable(2),
    )
    assert solved(-w[1], [w @ wedge.xi <= 1]).value == pytest.approx(-0.5)


def test_an_unbounded_support_is_named_as_the_cause():
    ball, x, w = wd.WassersteinBall(X, 0.1), cp.Variable(), cp.Variable(2)
    for limits in (
        [x >= ball.xi[0]],
        [cp.sum(w) == 1, w @ ball.xi <= x],
        [x >= cp.sum_squares(ball.xi)],
    ):
        with pytest.raises(wd.InfiniteRiskError, match="support"):
            wd.Problem(cp.Minimize(x), limits).solve()
    hopeless = wd.Problem(cp.Minimize(x), [cp.sum(w) == 1, w @ ball.xi <= -9])
    assert (hopeless.solve(), hopeless.status) == (np.inf, "infeasible")


@pytest.mark.parametrize(
    "support, constraint, expected",
    [
        (wd.Ellipsoid(0, 2), lambda xi, x, t: cp.sum_squares(xi - x) <= t, 4),
        (BOX, lambda xi, x, t: cp.SOC(t, xi - x), 2**0.5),
        (BOX, lambda xi, x, t: cp.exp(xi[0] - x[0]) + cp.exp(x[0] - xi[0]) <= t, np.e + 1 / np.e),
        (None, lambda xi, x, t: (x + 30) @ xi - cp.sum_squares(xi) + cp.sum_squares(x) <= t, 360),
        (
            BOX,
            lambda xi, x, t: t * np.eye(2) >> xi[0] * np.diag([1, -1]) + xi[1] * (1 - np.eye(2)),
            2**0.5,
        ),
        (wd.Points(X), lambda xi, x, t: cp.square(xi[0] - x[0]) <= t, 0.75**2),
    ],
    ids=["quadratic", "cone", "smooth", "concave", "matrix", "points"],
)
def test_curved_constraints(support, constraint, expected):
    ball, x, t = wd.WassersteinBall(X, 0.01, support=support), cp.Variable(2), cp.Variable()
    assert solved(t, [constraint(ball.xi, x, t)]).value == pytest.approx(expected, rel=1e-5)


def test_a_second_stage_within_a_budget_for_every_draw():
    ball = wd.WassersteinBall(X + 1, 0.1, support=wd.Box(0, 5))
    stock, bought = cp.Variable(2, nonneg=True), cp.Variable(2, nonneg=True)
    later = wd.recourse(3 * cp.sum(bought), [stock + bought >= ball.xi], variables=[bought])
    assert solved(cp.sum(stock), [later <= 6]).value == pytest.approx(8)
    assert solved(4 * cp.sum(stock) + wd.supremum(later, ball), []).value == pytest.approx(30)


def test_what_cannot_hold_for_every_draw_is_refused():
    ball, other, x = wd.WassersteinBall(X, 0.1), wd.WassersteinBall(X, 0.1), cp.Variable()
    with pytest.raises(wd.UnsupportedLossError, match="ExpCone"):
        wd.Problem(cp.Minimize(x), [cp.ExpCone(ball.xi[0], x, x)]).solve()
    with pytest.raises(wd.InvalidInputError, match="another ball"):
        wd.Problem(cp.Minimize(x), [ball.xi[0] + other.xi[0] <= x]).solve()
    with pytest.raises(wd.UnsupportedLossError, match="not convex"):
        wd.Problem(cp.Minimize(x), [cp.square(x) >= ball.xi[0]]).solve()
    with pytest.raises(wd.InvalidInputError, match="random draw"):
        wd.Problem(cp.Minimize(x + ball.xi[0])).solve()
