"""Integer decisions, against enumeration."""

from itertools import combinations, product

import cvxpy as cp
import numpy as np
import pytest
from scipy.optimize import minimize_scalar

import wdro_cvx as wd
from tests.referees import X
from wdro_cvx._backend.cones import NONNEGATIVE
from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.solvers import run
from wdro_cvx.methods.solver import integers


@pytest.mark.parametrize("big", [1e3, 1e9, 1e13])
@pytest.mark.parametrize("is_closed", [False, True])
def test_nothing_slips_through_a_big_m(big, is_closed):
    ball, x = (
        wd.WassersteinBall([[8.0, 1], [10, 2], [12, 3]], 0.5, p=1, norm=1),
        cp.Variable(2, nonneg=True),
    )
    z = cp.Variable(2, boolean=True)
    opened = 1 - z if is_closed else z
    cost = 30 * cp.sum(opened) + cp.sum(x) + wd.expectation(10 * cp.sum(cp.pos(ball.xi - x)), ball)
    problem = wd.Problem(cp.Minimize(cost), [x <= big * opened])
    assert problem.solve() == pytest.approx(30 + 12 + 20 + 5)
    assert (problem.status, problem.bounds.proven) == ("optimal", True)
    assert (*opened.value, x.value[1]) == (1, 0, 0)


@pytest.mark.parametrize("big", [1e3, 1e9, 1e13])
def test_a_big_m_on_an_absolute_value_keeps_the_best_asset(big):
    means = np.array([0.3, 1.0, 0.6])
    ball = wd.WassersteinBall([means - 0.1, means + 0.1], 0.05, p=1, norm=1)
    x, z = cp.Variable(3, nonneg=True), cp.Variable(3, boolean=True)
    rows = [cp.sum(x) == 1, cp.abs(x) <= big * z, cp.sum(z) <= 1]
    problem = wd.Problem(cp.Minimize(wd.expectation(-ball.xi @ x, ball)), rows)
    assert problem.solve() == pytest.approx(-1 + 0.05)
    assert (problem.status, problem.bounds.proven) == ("optimal", True)


@pytest.mark.parametrize("method", ["conic", "cutting_plane", "working_set"])
def test_a_finite_set_counts_as_integer(method):
    ball, w = wd.WassersteinBall([0.0, 1, 2], 0.1, p=1), cp.Variable()
    risk = wd.expectation(cp.abs(ball.xi - w), ball)
    problem = wd.Problem(cp.Minimize(risk), [cp.FiniteSet(w, [-1, 0.25, 3])])
    assert (problem.solve(method=method), w.value) == pytest.approx((2.75 / 3 + 0.1, 0.25))


CONES = {
    "second-order": lambda xi, x: (cp.abs(xi @ x - 1), 0),
    "a quadratic objective": lambda xi, x: (
        cp.abs(xi @ x - 3),
        cp.quad_form(x - 0.4, np.eye(2) + 1),
    ),
    "exponential": lambda xi, x: (cp.abs(xi @ x - 3), cp.log_sum_exp(x - [1, -2]) - cp.sum(x) / 2),
    "power": lambda xi, x: (cp.abs(xi @ x - 3), cp.pnorm(x - 0.3, np.pi, approx=False)),
    "semidefinite": lambda xi, x: (cp.sum_squares(cp.multiply(xi, x) - [1, -2]), 0),
}


@pytest.mark.parametrize("cone", CONES)
def test_integers_with_cones_need_no_other_solver(cone):
    ball, x = wd.WassersteinBall(X + 0.5, 0.1), cp.Variable(2, integer=True)
    loss, term = CONES[cone](ball.xi, x)
    objective = wd.expectation(loss, ball) + term
    problem = wd.Problem(cp.Minimize(objective), [cp.abs(x) <= 3])
    value, values = problem.solve(), []
    assert (problem.status, problem.bounds.proven) == ("optimal", True)
    for x.value in np.array(list(product(range(-3, 4), repeat=2))):
        values.append(objective.value)
    assert value == pytest.approx(min(values))


@pytest.mark.parametrize("nodes, unit", [(500, 1), (500, 1e-7), (2, 1)])
def test_the_best_few_assets_are_found(nodes, unit, monkeypatch):
    monkeypatch.setattr(integers, "_NODES", nodes)
    returns = np.random.default_rng(3).normal(0.01, 0.05, (20, 7))
    ball = wd.WassersteinBall(returns * unit, 0.005 * unit)
    w, held = cp.Variable(7, nonneg=True), cp.Variable(7, boolean=True)
    rows = [cp.sum(w) == 1, w <= held, cp.sum(held) <= 2]
    problem = wd.Problem(cp.Minimize(wd.cvar(-ball.xi @ w, ball, level=0.75)), rows)

    def risk(share, pair):
        losses = np.sort(-returns[:, pair] @ [share, 1 - share])
        return losses[-5:].mean() + 0.01 * np.hypot(share, 1 - share)

    best = min(
        minimize_scalar(risk, bounds=(0, 1), args=(pair,), options={"xatol": 1e-12}).fun
        for pair in combinations(range(7), 2)
    )
    assert problem.solve() / unit == pytest.approx(best)
    assert (problem.status, problem.bounds.proven) == ("optimal", True)


def test_a_small_program_does_not_rest_on_a_solvers_tree(monkeypatch):
    """HiGHS has called the runner-up optimal with two binaries and well-scaled data."""

    def runner_up(form, request):
        barred = form.with_rows(-Linear.coordinates(form.integers[1:2] + 1), [(NONNEGATIVE, 1)])
        return run(barred, request)

    monkeypatch.setattr(integers, "run", runner_up)
    means = np.array([0.3, 1.0, 0.9])
    ball = wd.WassersteinBall([means - 0.1, means + 0.1], 0.4, p=1, norm=1)
    x, z = cp.Variable(3, nonneg=True), cp.Variable(3, boolean=True)
    rows = [cp.sum(x) == 1, x <= z, cp.sum(z) <= 1]
    problem = wd.Problem(cp.Minimize(wd.expectation(-ball.xi @ x, ball)), rows)
    assert (problem.solve(), problem.status) == (pytest.approx(-1 + 0.4), "optimal")


def test_a_search_along_unbounded_integers_ends():
    ball, z = wd.WassersteinBall(np.eye(2), 0.05), cp.Variable(2, integer=True)
    risk = wd.expectation(cp.abs(ball.xi @ z), ball)
    problem = wd.Problem(cp.Minimize(risk), [2 * z[0] - 2 * z[1] == 1])
    assert (problem.solve(), problem.status) == (np.inf, "infeasible")


def test_a_named_solver_is_used_and_checked():
    ball, x = wd.WassersteinBall([0.2, 1.4, 1.7], 0.1), cp.Variable(integer=True)
    problem = wd.Problem(cp.Minimize(wd.expectation(cp.abs(ball.xi - x), ball)))
    default = problem.solve(highs_options={"presolve": "off"})
    assert problem.solve(solver="SCIPY") == pytest.approx(default)
    assert (problem.solver_stats.solver_name, problem.status) == ("SCIPY", "optimal")
    with pytest.raises(wd.SolverFailedError, match="takes no integers"):
        problem.solve(solver="CLARABEL")


@pytest.mark.parametrize("room, status", [(0.2, "infeasible"), (0.8, "unbounded")])
def test_infeasible_or_unbounded_is_settled(room, status):
    ball, x, z = wd.WassersteinBall([1, 2], 0.1, p=1), cp.Variable(), cp.Variable(integer=True)
    problem = wd.Problem(cp.Minimize(wd.expectation(x * ball.xi, ball)), [cp.abs(z - 0.5) <= room])
    problem.solve()
    assert (problem.status, problem.bounds.proven) == (status, True)
