import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar
from sklearn.datasets import load_breast_cancer

import wdro_cvx as wd
from benchmarks import datasets, models
from benchmarks.baselines import optima
from tests.random_problems import PiecewiseProblem, QuadraticProblem, recipes
from tests.referees import LINE, X, grid_worst_case, square_grid, standardised
from wdro_cvx.errors import AccuracyWarning

pytestmark = pytest.mark.filterwarnings("ignore::wdro_cvx.errors.SaturationWarning")


def assert_cuts_agree(problem):
    exact = problem.solve(method="conic")
    for variable in problem.variables():
        variable.value = None  # or the cuts would start at the answer
    assert problem.solve(method="cutting_plane") == pytest.approx(exact, rel=1e-5, abs=1e-7)
    assert (problem.method, problem.status) == ("cutting_plane", "optimal")
    assert problem.bounds.proven
    assert problem.bounds.lower <= exact + 1e-8 * (1 + abs(exact))


@given(recipes)
@settings(max_examples=30)
def test_cuts_agree_with_piecewise_programs(recipe):
    assert_cuts_agree(PiecewiseProblem(recipe).problem)


@given(st.integers(0, 10**6))
@settings(max_examples=20)
def test_cuts_agree_with_quadratic_programs(seed):
    assert_cuts_agree(QuadraticProblem(seed).problem)


@pytest.mark.parametrize("radius, expected", [(0.1, 0.104479), (0.5, 0.263804)])
def test_order_two_logistic_reference(radius, expected):
    features, labels = load_breast_cancer(return_X_y=True)
    problem = models.classifier(standardised(features), 2.0 * labels - 1, radius, 2).problem
    for method in ("auto", "cutting_plane"):
        assert problem.solve(method=method) == pytest.approx(expected, abs=1e-6)
        assert problem.bounds.proven
    assert wd.certify(problem.objective.expr).lower == pytest.approx(expected, abs=1e-6)


def _wave_fit(**options):
    theta, ball = cp.Variable(), wd.WassersteinBall(LINE, 0.1, support=wd.Box(-2, 2))
    loss = wd.SmoothLoss(lambda t, xi: (t - np.sin(3 * xi[:, 0])) ** 2, theta, **options)
    return wd.Problem(cp.Minimize(wd.expectation(loss, ball)))


@pytest.mark.parametrize("convex", [True, False])
@pytest.mark.parametrize("curvature", [None, lambda theta: 36 + 18 * abs(theta)])
def test_a_numpy_loss_is_proven_only_with_both_promises(convex, curvature):
    problem = _wave_fit(convex=convex, curvature=curvature)
    assert problem.solve() == pytest.approx(0.699269, abs=2e-6)
    assert problem.status == "optimal"
    assert problem.bounds.proven == (convex and curvature is not None)
    assert ("local optimum" in problem.explain()) == (not convex)


def test_softmax_against_a_quasi_newton_fit():
    data = datasets.three_classes(150, 4)
    problem = models.softmax(*data, 0.1).problem
    assert problem.solve() == pytest.approx(optima.softmax(*data, 0.1), rel=2e-6)
    assert problem.bounds.proven


@pytest.mark.parametrize("p, norm", [(1, 1), (2, 2), (3, 2), (np.inf, np.inf)])
def test_log_utility_against_a_grid(p, norm):
    returns = np.array([(0.3, 0.02), (-0.2, 0.04), (0.25, 0.0), (0.1, 0.06)])
    ball = wd.WassersteinBall(returns, 0.04, p=p, norm=norm, support=wd.Box(-0.5, 0.5))
    w, grid = cp.Variable(2, nonneg=True), square_grid(-0.5, 0.5, 101)
    budget = cp.sum(w) == 1
    problem = wd.Problem(cp.Maximize(-wd.expectation(-cp.log(1 + ball.xi @ w), ball)), [budget])
    value = problem.solve()
    assert (problem.status, problem.bounds.proven) == ("optimal", True)
    shares = np.clip(w.value[0] + np.array([0, -0.1, 0.1]), 0, 1)
    utilities = [-grid_worst_case(ball, grid, -np.log1p(grid @ [s, 1 - s])) for s in shares]
    assert utilities[0] >= value - 1e-9
    assert max(utilities) <= value + 0.001  # a tenth of the grid's step


def test_the_proof_finds_a_spike_and_the_decision_answers_it():
    theta, ball = cp.Variable(), wd.WassersteinBall(LINE, 0.3, support=wd.Box(-2, 2))

    def target(xi, exp):
        return 0.1 * xi + 3 * exp(-(((xi - 0.4137) / 1e-3) ** 2))

    loss = wd.SmoothLoss(
        lambda t, xi: (t - target(xi[:, 0], np.exp)) ** 2,
        theta,
        curvature=lambda t: 1e8 * (1 + abs(t)),
        convex=True,
    )
    problem = wd.Problem(cp.Minimize(wd.expectation(loss, ball)))
    grid = np.r_[np.linspace(-2, 2, 201), 0.4137][:, None]
    best = minimize_scalar(
        lambda t: grid_worst_case(ball, grid, (t - target(grid[:, 0], np.exp)) ** 2), bounds=(0, 3)
    )
    assert problem.solve() == pytest.approx(best.fun, rel=1e-3)
    assert problem.bounds.proven


def test_exact_and_cut_risks_mix_with_constraints_and_duals():
    def solved(limit, boxed):
        theta = cp.Variable(2)
        near = wd.WassersteinBall(X, 0.2, support=wd.Box(-9, 9) if boxed else None)
        far = wd.WassersteinBall(X + 1, 0.1, p=1)
        cap = wd.cvar(cp.sum_squares(near.xi - theta), near, level=0.6) <= limit
        problem = wd.Problem(cp.Minimize(wd.expectation(cp.norm1(far.xi - theta), far)), [cap])
        return problem.solve(), cap.dual_value, problem.method

    exact, cut = solved(3, boxed=False), solved(3, boxed=True)  # the box is never reached
    assert (exact[2], cut[2]) == ("conic", "cutting_plane")
    assert cut[0] == pytest.approx(exact[0], rel=1e-5)
    assert cut[1] == pytest.approx(exact[1], rel=1e-2)


def test_flips_and_cvar_with_an_order_that_has_no_formula():
    features, labels = datasets.two_classes(30, 2)
    values = []
    for p in (2, 2 + 1e-9):
        ball, w = wd.WassersteinBall(features, 0.1, p=p, y=labels, flip_cost=1), cp.Variable(2)
        risk = wd.cvar(cp.logistic(-ball.y * (ball.xi @ w)), ball, level=0.2)
        problem = wd.Problem(cp.Minimize(risk))
        values.append(problem.solve())
        assert problem.bounds.proven
    assert "general" in problem.explain()
    assert values[0] == pytest.approx(values[1], rel=1e-5)


def test_a_time_limit_leaves_a_decision_and_valid_bounds():
    data = datasets.three_classes(150, 4)
    problem, _, (w, _) = models.softmax(*data, 0.1)
    with pytest.warns(AccuracyWarning, match="Stopped at a limit"):
        problem.solve(time_limit=0)
    assert problem.status == "user_limit"
    assert w.value is not None
    assert problem.bounds.lower <= optima.softmax(*data, 0.1) <= problem.bounds.upper


def test_verbose_prints_rounds_bounds_gap_and_cuts(capsys):
    _wave_fit(convex=True).solve(verbose=True)
    header, first, *_ = capsys.readouterr().out.splitlines()
    assert header.split() == ["round", "lower", "upper", "gap", "cuts"]
    assert first.split()[0] == "1"
