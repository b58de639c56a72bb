"""CVaR with many columns: row generation, and the dense solver behind it."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest

import wdro_cvx as wd
from benchmarks import datasets, models
from wdro_cvx._backend import solvers
from wdro_cvx._backend.dense import kkt
from wdro_cvx.methods.solver import continuous
from wdro_cvx.methods.working_set import tail_rows

RETURNS = datasets.returns(700, 50)


def portfolio(returns, radius=0.002, *, is_long=True):
    ball = wd.WassersteinBall(returns, radius, p=1, norm=1)
    w = cp.Variable(returns.shape[1], nonneg=is_long)
    return wd.cvar(-ball.xi @ w, ball, level=0.95, mean_weight=1), w


def by_hand(returns, radius=0.002):
    w, t = cp.Variable(returns.shape[1], nonneg=True), cp.Variable()
    losses = -returns @ w
    risk = cp.mean(losses) + t + 20 * cp.mean(cp.pos(losses - t)) + 21 * radius * cp.max(w)
    return cp.Problem(cp.Minimize(risk), [cp.sum(w) == 1]).solve(cp.CLARABEL)


@pytest.fixture(scope="module")
def expected():
    return by_hand(RETURNS)


@pytest.fixture
def always_dense(monkeypatch):
    monkeypatch.setattr(kkt, "_LEAST_WORK", 0)


def test_five_hundred_assets():
    """The value was computed without wdro_cvx."""
    rng, (n, d) = np.random.default_rng(0), (2000, 500)
    X = rng.normal(0, 0.01, (n, 1)) + 0.02 * rng.standard_t(5, (n, d)) + np.linspace(0, 0.002, d)
    risk, w = portfolio(X)
    problem = wd.Problem(cp.Minimize(risk), [cp.sum(w) == 1])
    assert problem.solve() == pytest.approx(0.01655052462, rel=1e-6)
    assert (problem.status, problem.method) == ("optimal", "working_set")
    assert problem.bounds.proven and problem.solver_stats.solver_name == solvers.DENSE


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_rows_are_added_until_none_is_missing(unit, expected, always_dense, monkeypatch, capsys):
    monkeypatch.setattr(tail_rows, "_FIRST_MASS", 1.1)
    risk, w = portfolio(RETURNS * unit, 0.002 * unit)
    problem = wd.Problem(cp.Minimize(risk), [cp.sum(w) == 1])
    assert problem.solve(verbose=True) == pytest.approx(expected * unit, rel=1e-6)
    assert problem.bounds.proven and "round 2" in capsys.readouterr().out


def test_a_risk_in_a_constraint_and_its_infeasibility(expected, always_dense):
    (risk, w), limit = portfolio(RETURNS), cp.Parameter(value=expected)
    problem = wd.Problem(cp.Maximize(cp.sum(w)), [risk <= limit])
    assert problem.solve() == pytest.approx(1, rel=2e-6)  # the risk is homogeneous
    limit.value = -expected
    assert (problem.solve(), problem.status) == (-np.inf, "infeasible")


def test_only_all_the_rows_prove_a_ray(always_dense):
    risk, _ = portfolio(RETURNS + 1, is_long=False)
    problem = wd.Problem(cp.Minimize(risk))
    assert (problem.solve(), problem.status) == (-np.inf, "unbounded")


def test_clarabel_takes_over_from_a_wrong_dense_answer(expected, always_dense, monkeypatch):
    def run(form, request):
        answer = solvers.run(form, request)
        return replace(answer, x=1.1 * answer.x + 0.01) if request.name == solvers.DENSE else answer

    monkeypatch.setattr(continuous, "run", run)
    risk, w = portfolio(RETURNS)
    problem = wd.Problem(cp.Minimize(risk), [cp.sum(w) == 1])
    assert problem.solve() == pytest.approx(expected, rel=1e-6)
    assert problem.solver_stats.solver_name == cp.CLARABEL


def test_many_rows_on_a_box_agree_with_row_generation(monkeypatch):
    model = models.mean_cvar(datasets.returns(1600, 50), 0.002, 1).solved()
    monkeypatch.setattr("wdro_cvx.methods.working_set.method._TALL_TAIL", np.inf)
    other = models.mean_cvar(datasets.returns(1600, 50), 0.002, 1).solved()
    assert model.value == pytest.approx(other.value, rel=2e-6)
