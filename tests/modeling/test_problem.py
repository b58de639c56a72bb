"""A wd.Problem behaves as a cvxpy problem does."""

import copy
import pickle
from itertools import product

import cvxpy as cp
import numpy as np
import pytest

import wdro_cvx as wd
from benchmarks import datasets, models
from benchmarks.baselines import by_hand
from tests.referees import X
from wdro_cvx._backend import program
from wdro_cvx.errors import AccuracyWarning, SaturationWarning

every_method = pytest.mark.parametrize("method", ["conic", "cutting_plane", "working_set"])
RETURNS = datasets.returns(200, 4)


@every_method
def test_each_ball_takes_its_own_worst_case(method):
    near, far = (wd.WassersteinBall([0], radius, p=1) for radius in (0.1, 0.2))
    total = wd.expectation(near.xi, near) + wd.expectation(far.xi, far)
    assert wd.Problem(cp.Minimize(total)).solve(method=method) == pytest.approx(0.3)
    twice = wd.expectation(near.xi, near) + 2 * wd.expectation(-near.xi, near)
    assert wd.Problem(cp.Minimize(twice)).solve(method=method) == pytest.approx(0.3)


@every_method
def test_maximise_under_a_risk_constraint_with_duals(method):
    ball, w = wd.WassersteinBall(RETURNS, 0.001, p=1, norm=1), cp.Variable(4, nonneg=True)
    losses, top = -RETURNS @ w, cp.max(w)
    risks = wd.expectation(-ball.xi @ w, ball), wd.cvar(-ball.xi @ w, ball, level=0.9)
    by_hand = cp.mean(losses) + 0.001 * top, cp.sum_largest(losses, 20) / 20 + 0.01 * top
    ours, theirs = (
        kind(cp.Maximize(-mean), [cp.sum(w) == 1, tail <= 0.075])
        for kind, (mean, tail) in ((wd.Problem, risks), (cp.Problem, by_hand))
    )
    expected = theirs.solve(cp.CLARABEL)
    assert ours.solve(method=method) == pytest.approx(expected, rel=1e-5)
    assert ours.bounds.lower <= ours.value <= ours.bounds.upper
    assert risks[1].value == pytest.approx(0.075, rel=1e-5)
    for own, other in zip(ours.constraints, theirs.constraints, strict=True):
        assert own.dual_value == pytest.approx(other.dual_value, rel=2e-2)
    assert ours.to_cvxpy().solve(cp.CLARABEL) == pytest.approx(expected, rel=1e-5)


def test_a_slack_risk_reports_its_own_value():
    ball, x = wd.WassersteinBall([1], 0.5, p=1), cp.Variable()
    risk = wd.expectation(x * ball.xi, ball)
    wd.Problem(cp.Minimize(x), [x >= 2, risk <= 100]).solve()
    assert (risk.value, wd.certify(risk).slope) == pytest.approx((3, 2))


@every_method
def test_integer_decisions(method):
    ball = wd.WassersteinBall(10 * X, 1, p=1, norm=1, support=wd.Box(-10, 10))
    order = cp.Variable(2, integer=True)
    risk = wd.expectation(cp.sum(cp.maximum(order - ball.xi, 3.3 * (ball.xi - order - 0.4))), ball)
    problem = wd.Problem(cp.Minimize(risk), [2 * order[0] + 3 * order[1] <= 7])
    value, values = problem.solve(method=method), []
    assert problem.solver_stats.solver_name == "HIGHS"
    pairs = np.array(list(product(range(-2, 6), repeat=2)))
    for pair in pairs[pairs @ [2, 3] <= 7]:
        order.value = pair
        values.append(risk.value)
    assert value == pytest.approx(min(values))


@pytest.mark.parametrize("p, method", [(1, "working_set"), (2, "cutting_plane")])
def test_integers_with_a_curved_risk_need_no_conic_solver(p, method):
    ball = wd.WassersteinBall(X, 0.05, p=p, norm=p, y=[1, 1, -1, -1, 1])
    w = cp.Variable(2, integer=True)
    risk = wd.expectation(cp.logistic(-ball.y * (ball.xi @ w)), ball)
    problem = wd.Problem(cp.Minimize(risk), [cp.abs(w) <= 4])
    value, values = problem.solve(), []
    for w.value in np.array(list(product(range(-4, 5), repeat=2))):
        values.append(risk.value)
    assert (value, problem.method, problem.bounds.proven) == (
        pytest.approx(min(values)),
        method,
        True,
    )


def test_copies_solve_alike():
    ball, x = wd.WassersteinBall(X, 0.1), cp.Variable()
    risk = wd.expectation(cp.abs(ball.xi[0] - x), ball)
    problem = wd.Problem(cp.Minimize(copy.copy(risk)))
    assert copy.deepcopy(problem).solve() == pytest.approx(0.5) == problem.solve()


@every_method
def test_infeasible_and_unbounded(method):
    ball, x = wd.WassersteinBall([1, 2], 0.1), cp.Variable()
    risk = wd.expectation(x * ball.xi, ball)
    for constraints, status, value in [
        ([x >= 1, x <= 0], "infeasible", np.inf),
        ([x >= 1, risk <= 1], "infeasible", np.inf),
        ([], "unbounded", -np.inf),
    ]:
        problem = wd.Problem(cp.Minimize(risk), constraints)
        assert (problem.solve(method=method), problem.status, x.value) == (value, status, None)


@every_method
def test_parameters_and_the_radius_are_read_at_each_solve(method):
    ball, x = wd.WassersteinBall([1, 3], 0.5, p=1), cp.Variable()
    price, least = cp.Parameter(nonneg=True), cp.Parameter()
    problem = wd.Problem(cp.Minimize(wd.expectation(price * x * ball.xi, ball)), [x >= least])
    for price.value, least.value, ball.radius in [(1, 1, 0.5), (2, 1, 0.5), (2, 3, 0.5), (2, 3, 0)]:
        expected = price.value * least.value * (2 + ball.radius)
        assert problem.solve(method=method) == pytest.approx(expected)


def test_many_rows_go_to_the_working_set_and_restart_warm(capsys):
    model = models.classifier(*datasets.two_classes(30_000, 40), 0.05, 2, "hinge").solved()
    assert model.problem.method == "working_set"
    small = models.classifier(*datasets.two_classes(3000, 5), 0.05, 1)
    small.solved(method="working_set", verbose=True)
    cold = len(capsys.readouterr().out.splitlines())
    small.ball.radius = 0.051
    small.solved(method="working_set", verbose=True)
    assert len(capsys.readouterr().out.splitlines()) <= cold - 2
    assert small.value == pytest.approx(small.solved(method="conic").value, rel=2e-6)


def test_a_path_of_radii_stays_exact_when_its_samples_change():
    returns = datasets.returns(1200, 4)
    model = models.mean_cvar(returns[:600], 0.001, 1)
    for k, model.ball.radius in enumerate(np.linspace(0.001, 0.0015, 6)):
        samples = returns[:600] if k < 5 else returns[600:, ::-1]
        model.ball.update(samples)
        expected = by_hand.robust_mean_cvar(samples, model.ball.radius)
        assert model.solved(method="working_set").value == pytest.approx(expected, rel=2e-6)
        assert model.problem.status == "optimal"


def test_a_program_that_is_too_large_names_the_method_that_works(monkeypatch):
    expected = models.mean_cvar(RETURNS, 0.01, 2).solved().value
    monkeypatch.setattr(program, "MAX_NONZEROS", 1200)
    problem = models.mean_cvar(RETURNS, 0.01, 2).problem
    with pytest.raises(wd.InvalidInputError, match=r"limit is 1,200.*working_set"):
        problem.solve(method="conic")
    assert problem.solve() == pytest.approx(expected, rel=2e-6)


def test_a_failed_solver_is_reported_as_failed():
    problem, _, (w,) = models.mean_cvar(RETURNS, 0.01, 2)
    with pytest.raises(cp.SolverError):
        problem.solve(solver="HIGHS")  # it has no second-order cones
    assert (problem.status, problem.value, problem.bounds, w.value) == (
        "solver_error",
        None,
        None,
        None,
    )
    with pytest.warns(AccuracyWarning, match="Stopped at a limit"):
        problem.solve(max_iter=2)
    assert problem.status == "user_limit"


@pytest.mark.parametrize(
    "options, message",
    [
        ({"method": "conik"}, "conik"),
        ({"metod": "conic"}, "metod"),
        ({"solver": "CLARABLE"}, "CLARABLE"),
        ({"tol": 0}, "tol"),
        ({"time_limit": -1}, "time_limit"),
    ],
)
def test_misspelt_options(options, message):
    with pytest.raises(wd.InvalidInputError, match=message):
        models.mean_cvar(RETURNS, 0.01, 2).problem.solve(**options)


def test_a_risk_cannot_be_maximised():
    problem = models.mean_cvar(RETURNS, 0.01, 2).problem
    with pytest.raises(cp.error.DCPError, match="A risk is convex"):
        wd.Problem(cp.Maximize(problem.objective.expr)).solve()


@pytest.mark.parametrize("p", [1, np.inf])
def test_a_saturated_ball_warns(p):
    ball = wd.WassersteinBall(X, 5, p=p, support=wd.Box(-1, 1))
    with pytest.warns(SaturationWarning, match="critical_radius"):
        wd.Problem(cp.Minimize(wd.expectation(ball.xi[0], ball))).solve()


def test_explain_names_structure_program_and_method():
    text = models.mean_cvar(RETURNS, 0.01, 1).problem.explain()
    for part in (
        "piecewise",
        "compact",
        "linear inequalities",
        "nonzeros",
        "Method: conic, because",
    ):
        assert part in text


def test_arithmetic_and_pickling_keep_the_problem():
    problem = models.mean_cvar(RETURNS, 0.01, 2).solved().problem
    assert (problem + 2 * problem).solve() == pytest.approx(3 * problem.value)
    copy = pickle.loads(pickle.dumps(problem))
    assert (copy.value, copy.bounds) == (problem.value, problem.bounds)
    assert copy.variables()[0].id != problem.variables()[0].id
    assert (copy + problem).solve() == pytest.approx(2 * problem.value)
