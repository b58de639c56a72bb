"""What an interrupted or a local solve may claim."""

import cvxpy as cp
import numpy as np
import pytest

import wdro_cvx as wd
from benchmarks import datasets, models
from wdro_cvx._backend.solvers import Request

NO_CLOCK = {"CVXOPT", "ECOS", "ECOS_BB", "GLPK", "GLPK_MI", "PIQP"}  # as docs/limits.md says


@pytest.mark.parametrize(
    "options",
    [
        {"time_limit": 0},
        {"time_limit": 0, "method": "working_set"},
        {"time_limit": 0, "method": "conic", "solver": "SCS"},
        {"max_iter": 1, "method": "conic"},
        {"max_iter": 6, "method": "conic"},
    ],
)
def test_an_interrupted_solve_leaves_a_feasible_decision_and_true_bounds(options):
    problem, _, (w,) = models.mean_cvar(datasets.returns(400, 20), 0.01, 2)
    with pytest.warns(wd.AccuracyWarning, match="Stopped at a limit"):
        problem.solve(**options)
    bounds, risk = problem.bounds, problem.objective.value
    assert (problem.status, bounds.proven) == ("user_limit", True)
    assert (w.value.sum(), min(w.value.min(), 0)) == (pytest.approx(1, rel=1e-8), 0)
    assert bounds.lower <= problem.solve() <= risk <= bounds.upper * (1 + 1e-9)


def test_a_decision_that_breaks_a_risk_constraint_is_not_returned():
    ball, w = wd.WassersteinBall(datasets.returns(200, 4), 0.01), cp.Variable(4, nonneg=True)
    problem = wd.Problem(cp.Minimize(0), [cp.sum(w) == 1, wd.cvar(-ball.xi @ w, ball) <= 0.01])
    with pytest.warns(wd.AccuracyWarning, match="Stopped at a limit"):
        problem.solve(time_limit=0, method="cutting_plane")
    assert (problem.status, problem.value, w.value) == ("user_limit", None, None)


@pytest.mark.parametrize("solver", sorted(set(cp.installed_solvers()) - NO_CLOCK))
def test_the_time_limit_reaches_every_installed_solver(solver):
    assert Request(solver, deadline=0).keywords() != Request(solver).keywords()


@pytest.mark.parametrize("unit", [1, 1e-6, 1e6])
@pytest.mark.parametrize(
    "shape, least",
    [
        (lambda t: (t[0] ** 2 - 1) ** 2 + t[1] ** 2, 0),  # a saddle
        (lambda t: (t @ t - 1) ** 2, 0),  # a maximum
        (lambda t: 1 + t[0] * t[1] + (t @ t) ** 2 / 8, 0.5),  # no axis leads down
        (lambda t: 2 + 4 * t[0] ** 3 + 3 * t[0] ** 4 + t[1] ** 2, 1),  # only one side does
    ],
)
def test_a_nonconvex_loss_leaves_a_stationary_start(shape, least, unit):
    ball, theta = wd.WassersteinBall([-0.1, 0.1], 0.01), cp.Variable(2)
    loss = wd.SmoothLoss(
        lambda t, xi: shape(t / unit) + xi[:, 0], theta, grad_xi=lambda t, xi: 1 + 0 * xi
    )
    problem = wd.Problem(cp.Minimize(wd.expectation(loss, ball)))
    assert problem.solve() == pytest.approx(least + 0.01, rel=1e-3)
    assert (problem.bounds.lower, problem.bounds.proven) == (-np.inf, False)
