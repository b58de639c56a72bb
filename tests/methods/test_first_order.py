"""The first-order method, against scikit-learn, programs written by hand, and injected faults."""

import itertools
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import Lasso, LogisticRegression

import wdro_cvx as wd
from wdro_cvx.families.link import dual_bound, linear_model
from wdro_cvx.methods.first_order import descent, objective, selection, steps

LOSSES = {
    "logistic": lambda score, y: cp.logistic(-cp.multiply(y, score)),
    "huber": lambda score, y: cp.huber(score - y, 0.5),
    "square": lambda score, y: cp.square(score - y),
    "squared hinge": lambda score, y: cp.square(cp.pos(1 - cp.multiply(y, score))),
}
DUAL = {1: np.inf, 2: 2, np.inf: 1}


def samples(n, d, loss="logistic"):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, d)) + rng.normal(size=(n, 1)) / 2 + 1
    y = X[:, :2].sum(axis=1) - 2 + rng.normal(size=n)
    return X, y if loss in {"huber", "square"} else np.sign(y)


def stated(X, y, radius, loss="logistic", **options):
    ball = wd.WassersteinBall(X, radius, y=y, **options)
    w, b = cp.Variable(X.shape[1]), cp.Variable()
    risk = wd.expectation(LOSSES[loss](ball.xi @ w + b, ball.y), ball)
    return wd.Problem(cp.Minimize(risk)), ball, w, b


def solved(problem, **options):
    value = problem.solve(**options)
    assert (problem.method, problem.status, problem.bounds.proven) == (
        "first_order",
        "optimal",
        True,
    )
    return value


def by_hand(X, y, radius, loss, p, norm):
    w, b = cp.Variable(X.shape[1]), cp.Variable()
    scores, reach = X @ w + b, radius * cp.norm(w, DUAL[norm])
    margins = -cp.multiply(y, scores)
    sizes = {"logistic": margins, "squared hinge": 1 + margins}.get(loss, cp.abs(scores - y))
    if p == 2:
        root = cp.norm(cp.pos(sizes)) / np.sqrt(len(y)) + reach
        return cp.Problem(cp.Minimize(root)).solve(cp.CLARABEL) ** 2
    sizes += reach if p == np.inf else 0
    curve = {"logistic": cp.logistic(sizes), "huber": cp.huber(cp.pos(sizes), 0.5)}
    risk = cp.mean(curve.get(loss, cp.square(cp.pos(sizes)))) + (reach if p == 1 else 0)
    return cp.Problem(cp.Minimize(risk)).solve(cp.CLARABEL)


@pytest.fixture(params=["newton", "l-bfgs"])
def either_step(request, monkeypatch):
    if request.param == "l-bfgs":
        monkeypatch.setattr(steps, "_LARGEST_FACE", -1)


CASES = [(loss, np.inf) for loss in LOSSES]
CASES += [("logistic", 1), ("huber", 1), ("square", 2), ("squared hinge", 2)]


@pytest.mark.parametrize("norm", [1, 2, np.inf])
@pytest.mark.parametrize("loss, p", CASES)
def test_against_a_program_by_hand(loss, p, norm, either_step):
    X, y = samples(40, 5, loss)
    problem, *_ = stated(X, y, 0.1, loss, p=p, norm=norm)
    expected = by_hand(X, y, 0.1, loss, p, norm)
    assert solved(problem) == pytest.approx(expected, rel=1e-6)
    assert problem.bounds.lower <= expected * (1 + 2e-8)


@pytest.mark.parametrize("loss, radius", [("logistic", 0.1), ("huber", 0.3)])
def test_order_two_where_samples_sit_on_the_envelopes_kink(loss, radius):
    problem, *_ = stated(*samples(12, 8, loss), radius, loss)
    assert solved(problem) == pytest.approx(problem.solve(method="working_set"), rel=2e-6)


def test_radius_zero_is_scikit_learns_fit(either_step):
    X, y = samples(200, 6)
    problem, _, w, b = stated(X, y, 0)
    solved(problem, tol=1e-10)
    fit = LogisticRegression(C=1e12, tol=1e-10, solver="newton-cg").fit(X, y)
    assert np.append(w.value, b.value) == pytest.approx(
        np.append(fit.coef_, fit.intercept_), abs=1e-4
    )


def test_the_square_root_lasso_has_the_lassos_zeros(either_step):
    X, y = samples(40, 200, "square")
    problem, _, w, b = stated(X, y, 0.35, "square", norm=np.inf)
    solved(problem, tol=1e-9)
    alpha = 0.35 * np.sqrt(np.mean((X @ w.value + b.value - y) ** 2))
    expected = Lasso(alpha, tol=1e-12, max_iter=10**5).fit(X, y).coef_
    assert w.value == pytest.approx(expected, abs=1e-5)
    assert np.array_equal(w.value == 0, expected == 0) and 0 < np.count_nonzero(w.value) < 20


def test_a_path_from_no_coefficients_to_interpolation_and_back():
    X, y = samples(20, 60, "square")
    problem, ball, w, _ = stated(X, y, 1, "square", norm=np.inf)
    for ball.radius in (3, 0.4, 0.05, 0.04, 0.4, 3):
        expected = by_hand(X, y, ball.radius, "square", 2, np.inf)
        assert solved(problem) == pytest.approx(expected, rel=1e-6)
    assert not w.value.any()


def test_a_jump_from_a_tiny_radius_on_separable_samples_with_a_constant_column():
    X = np.c_[samples(60, 8)[0], np.full(60, 0.3)]
    y = np.where(X[:, 0] + X[:, 1] > 1, 1.0, -1.0)
    problem, ball, *_ = stated(X, y, 1)
    for ball.radius in (1e-4, 0.3):
        value = solved(problem)
    assert value == pytest.approx(stated(X, y, 0.3)[0].solve(method="cutting_plane"), rel=2e-6)


def test_a_nearby_radius_takes_fewer_steps(capsys):
    problem, ball, *_ = stated(*samples(300, 5), 0.1)
    counts = []
    for ball.radius in (0.1, 0.101):
        solved(problem, verbose=True)
        counts.append(len(capsys.readouterr().out.splitlines()))
    assert counts[1] <= counts[0] - 3


def test_a_fine_path_starts_within_tolerance_and_new_samples_are_read_afresh(capsys):
    X, y = samples(300, 5)
    problem, ball, *_ = stated(X, y, 0.1, p=1)
    for ball.radius in np.geomspace(0.02, 0.022, 6):
        capsys.readouterr()
        value = solved(problem, verbose=True)
    assert len(capsys.readouterr().out.splitlines()) == 3  # a heading, one step and the verdict
    assert value == pytest.approx(by_hand(X, y, 0.022, "logistic", 1, 2), rel=1e-6)
    ball.update(X**3, y=y)
    assert solved(problem) == pytest.approx(by_hand(X**3, y, 0.022, "logistic", 1, 2), rel=1e-6)


@pytest.mark.parametrize("norm", [1, 2, np.inf])
def test_a_target_that_moves_with_the_features(norm, either_step):
    X, y = samples(30, 4, "square")
    ball, w = wd.WassersteinBall(np.c_[X, y], 0.2, norm=norm), cp.Variable(4)
    risk = wd.expectation(cp.square(ball.xi[:4] @ w - ball.xi[4]), ball)
    root = cp.norm(X @ w - y) / np.sqrt(30) + 0.2 * cp.norm(cp.hstack([w, 1]), DUAL[norm])
    expected = 5 - 2 * cp.Problem(cp.Minimize(root)).solve(cp.CLARABEL) ** 2
    assert solved(wd.Problem(cp.Maximize(5 - 2 * risk))) == pytest.approx(expected, rel=1e-6)


def test_labels_of_zero_and_one():
    X, y = samples(40, 3)
    ball, w = wd.WassersteinBall(X, 0.1, p=1, y=(y + 1) / 2), cp.Variable(4)
    score = ball.xi @ w[:3] + w[3]
    problem = wd.Problem(cp.Minimize(wd.expectation(cp.logistic(score) - ball.y * score, ball)))
    assert problem.solve() == pytest.approx(by_hand(X, y, 0.1, "logistic", 1, 2), rel=1e-6)


def test_with_more_rows_than_a_selection_holds(monkeypatch):
    X, y = samples(1500, 4)
    X[1:, 3], scale = 0, np.array([1e9, 1, 1e-9, 1])  # and a column that a selection misses
    expected = solved(stated(X, y, 0.05)[0])
    monkeypatch.setattr(selection, "_ALL_ROWS", 0)
    assert solved(stated(X * scale, y, 0.05, scale=scale)[0]) == pytest.approx(expected, rel=1e-6)


def test_what_it_does_not_take_goes_to_the_other_methods():
    X, y = samples(30, 3)
    problem, ball, w, _ = stated(X, y, 0.1, p=1)
    others = {
        "constrained": wd.Problem(problem.objective, [w >= 0]),
        "not one risk alone": wd.Problem(cp.Minimize(problem.objective.expr + cp.norm1(w))),
        "may flip": stated(X, y, 0.1, p=1, flip_cost=1)[0],
        "multiple of a decision": stated(X, y, 0.1, p=1, scale=np.tri(3))[0],
        "not an expectation": wd.Problem(cp.Minimize(wd.cvar(cp.logistic(ball.xi @ w), ball))),
    }
    for reason, other in others.items():
        assert "Method: first_order" not in other.explain()
        with pytest.raises(wd.UnsupportedLossError, match=reason):
            other.solve(method="first_order")


def test_stopping_early_is_not_optimal_and_auto_goes_on(monkeypatch):
    X, y = samples(40, 5)
    (problem, *_), expected = stated(X, y, 0.1, p=1), by_hand(X, y, 0.1, "logistic", 1, 2)
    with pytest.warns(wd.AccuracyWarning):
        problem.solve(time_limit=0)
    assert problem.status == "user_limit"
    monkeypatch.setattr(descent, "_MOST_STEPS", 1)
    with pytest.warns(wd.AccuracyWarning):
        problem.solve(method="first_order")
    assert problem.bounds.lower < expected < problem.bounds.upper
    assert problem.solve() == pytest.approx(expected, rel=1e-6)
    assert (problem.method, problem.status) == ("conic", "optimal")


def _regulariser_times(factor):
    read = linear_model._regulariser
    return (
        linear_model,
        "_regulariser",
        lambda *a: replace(read(*a), factors=read(*a).factors * factor),
    )


def _wrong_slopes():
    terms = objective.Objective._terms
    return (
        objective.Objective,
        "_terms",
        lambda *a: replace(terms(*a), slopes=0.9 * terms(*a).slopes),
    )


def _wrong_conjugate():
    conjugate = dual_bound._conjugate
    return dual_bound, "_conjugate", lambda *a: conjugate(*a) - 0.01


@pytest.mark.filterwarnings("ignore::wdro_cvx.errors.AccuracyWarning")
@pytest.mark.parametrize(
    "fault", [_regulariser_times(0.5), _regulariser_times(100), _wrong_slopes(), _wrong_conjugate()]
)
def test_no_fault_gives_a_wrong_proven_bound(fault, monkeypatch):
    X, y = samples(40, 5)
    (problem, *_), expected = stated(X, y, 0.1, p=1), by_hand(X, y, 0.1, "logistic", 1, 2)
    monkeypatch.setattr(*fault)
    monkeypatch.setattr(descent, "_MOST_STEPS", 200)
    problem.solve(method="first_order")
    assert problem.status != "optimal"
    assert not problem.bounds.proven or problem.bounds.lower <= expected <= problem.bounds.upper


@pytest.fixture(scope="module")
def optima():
    """Linear models, with the least risk and the slopes that the method ends with."""
    found = []
    for (loss, p), norm in zip(CASES, itertools.cycle([1, 2, np.inf])):
        X, y = samples(15, 3, loss)
        problem, *_ = stated(X, y, 0.3, loss, p=p, norm=norm, scale=[1, 2, p == 1])
        value = solved(problem)
        model = problem.objective.expr.robust_risk.read().model
        found.append((linear_model.as_linear_model(model), value, problem._warm_start.end.xs))
    return found


@settings(max_examples=200, derandomize=True, deadline=None)
@given(case=st.integers(0, len(CASES) - 1), digits=st.integers(-1, 8), seed=st.integers(0, 99))
def test_no_slopes_prove_more_than_the_minimum(optima, case, digits, seed):
    linear, value, (v, (rate,), slopes) = optima[case]
    rng = np.random.default_rng(seed)
    slopes = slopes + 10.0**-digits * rng.normal(size=len(slopes))
    assert linear.risk(dual_bound.lower_bound(linear, slopes, rate * rng.uniform(0, 2), v)) <= value
