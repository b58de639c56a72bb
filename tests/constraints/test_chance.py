"""Chance constraints, against the enumeration of the samples to give up."""

import itertools

import cvxpy as cp
import numpy as np
import pytest
from scipy.optimize import linprog

import wdro_cvx as wd
from benchmarks.networks import depots

TEN = [*range(1, 10), 100.0]


def solved(objective, constraints, **options):
    problem = wd.Problem(cp.Minimize(objective), constraints)
    problem.solve(**options)
    assert problem.bounds.proven
    return problem


@pytest.mark.parametrize(
    "options, expected",
    [
        ({"p": 1}, 8.5),
        ({"p": 2}, 8 + 0.025**0.5),
        ({"p": np.inf}, 7.05),
        ({"radius": 0}, 7),
        ({"p": 1, "radius": 50, "support": wd.Box(0, 101)}, 101),
    ],
)
def test_one_inequality_is_exact_in_any_ball(options, expected):
    ball, x, eps = (
        wd.WassersteinBall(TEN, **{"radius": 0.05} | options),
        cp.Variable(),
        cp.Parameter(value=0.3),
    )
    risk = wd.probability(ball.xi >= x, ball)
    problem = solved(x, [risk <= eps])
    assert (problem.status, problem.value) == ("optimal", pytest.approx(expected))
    assert risk.value <= 0.3 + 1e-12
    assert solved(wd.value_at_risk(ball.xi - x, ball, level=0.7) + x, []).value == pytest.approx(
        expected
    )
    eps.value = 1
    assert problem.solve() == -np.inf
    eps.value = -0.1
    assert (problem.solve(), problem.status) == (np.inf, "infeasible")


def shipping(cost, capacity, X, radius=0.01, eps=0.1, **options):
    ball, x = (
        wd.WassersteinBall(X, radius, **{"p": 1, "norm": 1} | options),
        cp.Variable(cost.shape, nonneg=True),
    )
    risk = wd.probability(cp.max(ball.xi - cp.sum(x, axis=0)) >= 0, ball)
    objective = cp.Minimize(cp.sum(cp.multiply(cost, x)))
    return wd.Problem(objective, [cp.sum(x, axis=1) <= capacity, risk <= eps]), risk


@pytest.mark.parametrize(
    "unit, support", [(1, None), (1e-9, wd.Box(lower=0)), (1e9, wd.Box(0, 1e11))]
)
def test_the_reference_shipping_plan(unit, support):
    cost, capacity, X = depots(3, 6, 30)
    problem, risk = shipping(cost, unit * capacity, unit * X, unit * 0.01, support=support)
    assert problem.solve() / unit == pytest.approx(101.251852)
    assert (problem.status, problem.bounds.proven) == ("optimal", True)
    assert wd.certify(risk).upper <= 0.1 + 1e-12
    if unit == 1:
        assert problem.to_cvxpy().solve(cp.HIGHS) == pytest.approx(101.251852, rel=1e-4)
        assert "exact:         yes" in problem.explain()


def enumerated(cost, rows, weights, eps, radius, p, sum_to_one):
    """Rows (samples, pieces, decisions + 1) are at most 0 where safe; x ≥ 0 and ‖slope‖* = 1."""
    best, (n, pieces, _) = np.inf, rows.shape
    sets = (s for k in range(n) for s in itertools.combinations(range(n), k))
    for given_up in (s for s in sets if weights[list(s)].sum() <= eps + 1e-12):
        kept = np.setdiff1d(range(n), given_up)
        flat, owner = rows[kept].reshape(-1, len(cost) + 1), np.eye(n)[kept.repeat(pieces)]
        left = np.hstack([flat[:, :-1], np.ones((len(flat), 1)), -owner])  # x, t, r
        budget = np.concatenate([0 * cost, [weights[list(given_up)].sum() - eps], weights])
        extra = [(0, None)] * (n + 1) if p == 1 else [(radius, radius)] + [(0, 0)] * n
        found = linprog(
            np.append(cost, np.zeros(n + 1)),
            np.vstack([left, budget * (p == 1)]),
            np.append(-flat[:, -1], -radius * (p == 1)),
            np.append(sum_to_one, np.zeros(n + 1))[None],
            [sum_to_one.max()],
            [(0, None)] * len(cost) + extra,
        )
        best = min(best, found.fun if found.status == 0 else np.inf)
    return best


@pytest.mark.parametrize("p", [1, np.inf])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_a_union_against_enumeration(p, is_weighted):
    rng = np.random.default_rng(3)
    X, A, G = rng.uniform(1, 3, (8, 2)), rng.uniform(0.2, 1, (3, 2)), rng.uniform(0, 1, (3, 3))
    ball = wd.WassersteinBall(X, 0.02, p=p, weights=rng.uniform(1, 3, 8) if is_weighted else None)
    x, cost = cp.Variable(3, nonneg=True), np.array([1.0, 2, 1.5])
    problem = solved(cost @ x, [wd.probability(cp.max(A @ ball.xi - G @ x) >= 0, ball) <= 0.3])
    rows = np.dstack([np.tile(-G, (8, 1, 1)), X @ A.T]) / np.linalg.norm(A, axis=1)[:, None]
    expected = enumerated(cost, rows, ball.weights, 0.3, 0.02, p, np.zeros(3))
    assert (problem.status, problem.value) == ("optimal", pytest.approx(expected))


@pytest.mark.parametrize("p", [1, np.inf])
def test_the_least_value_at_risk_of_a_portfolio(p):
    """On the simplex with ℓ∞, the dual norm is 1."""
    X = np.random.default_rng(1).normal(-0.1, 0.1, (8, 3))
    ball, w = wd.WassersteinBall(X, 0.004, p=p, norm=np.inf), cp.Variable(3, nonneg=True)
    risk = wd.value_at_risk(-ball.xi @ w, ball, level=0.7)
    problem = solved(risk, [cp.sum(w) == 1])
    rows = np.column_stack([-X, -np.ones(8), np.zeros(8)])[:, None]
    expected = enumerated(np.eye(4)[3], rows, ball.weights, 0.3, 0.004, p, 1 - np.eye(4)[3])
    assert (problem.status, problem.value, risk.value) == (
        "optimal",
        *[pytest.approx(expected)] * 2,
    )


def test_decisions_that_only_the_chance_constraint_bounds():
    X = np.random.default_rng(2).uniform(1, 3, (8, 2))
    ball, x = wd.WassersteinBall(X, 0), cp.Variable(2, nonneg=True)
    problem = solved(-cp.sum(x), [wd.probability(ball.xi @ x >= 1, ball) <= 0.25])
    rows = np.column_stack([X, -np.ones(8)])[:, None]
    expected = enumerated(-np.ones(2), rows, ball.weights, 0.25, 0, np.inf, np.zeros(2))
    assert (problem.status, problem.value) == ("optimal", pytest.approx(expected))


def test_a_box_that_some_rows_can_pass_altogether():
    """Each centre either takes its ceiling and drops out, or ignores the box."""
    X, price, top = (
        np.random.default_rng(4).uniform(1, 2, (8, 3)),
        np.array([1.0, 2, 3]),
        [2, 2.1, 2.4],
    )
    ball, x = wd.WassersteinBall(X, 0.1, p=1, norm=1, support=wd.Box(0, top)), cp.Variable(3)
    problem, values = solved(price @ x, [wd.probability(cp.max(ball.xi - x) >= 0, ball) <= 0.3]), []
    for kept in map(np.array, itertools.product([True, False], repeat=3)):
        rows = np.dstack([np.tile(-np.eye(3)[kept], (8, 1, 1)), X[:, kept]])
        rest = enumerated(price, rows, ball.weights, 0.3, 0.1, 1, np.zeros(3)) if kept.any() else 0
        values.append(rest + price @ (top * ~kept))
    assert (problem.status, problem.value) == ("optimal", pytest.approx(min(values)))
    assert min(values) < min(values[0], values[-1])


def test_whole_decisions_stay_off_the_boundary():
    X = np.random.default_rng(0).integers(0, 6, (12, 2))
    ball, x = wd.WassersteinBall(X, 1, p=np.inf, norm=np.inf), cp.Variable(2, integer=True)
    problem = solved(cp.sum(x), [wd.probability(cp.max(ball.xi - x) >= 0, ball) <= 0.25])
    choices = itertools.product(range(9), repeat=2)
    expected = min(sum(each) for each in choices if (each <= X + 1).any(axis=1).mean() <= 0.25)
    assert (problem.status, problem.value) == ("optimal", expected)


@pytest.mark.filterwarnings("ignore::wdro_cvx.AccuracyWarning")
def test_a_decision_is_found_where_cvar_has_none():
    ball, x = wd.WassersteinBall(TEN, 0), cp.Variable()
    problem = solved(-x, [wd.probability(cp.square(ball.xi - x) >= 25, ball) <= 0.3])
    assert np.mean(np.abs(ball.samples - x.value) >= 5) <= 0.3
    assert problem.bounds.lower <= -8 <= problem.value


def test_another_order_is_feasible_and_between_its_bounds():
    cost, capacity, X = depots(3, 6, 30)
    problem, risk = shipping(cost, capacity, X, 0.05, p=2)
    with pytest.warns(wd.AccuracyWarning, match="p = 1 and p = inf only"):
        problem.solve()
    assert problem.bounds.proven
    assert 0.0999 < risk.value <= 0.1 + 1e-12
    safe = shipping(cost, capacity, X, 0.05 * 0.1**0.5)[0].solve()  # by Jensen's inequality
    loose = shipping(cost, capacity, X, 0.05 / 0.1**0.5, p=np.inf)[0].solve()
    assert loose * (1 - 1e-6) <= problem.bounds.lower <= problem.value <= safe * (1 + 1e-6)


@pytest.mark.filterwarnings("ignore::wdro_cvx.AccuracyWarning")
def test_a_curved_event_is_safe_and_beats_cvar():
    ball, x, t = wd.WassersteinBall(TEN, 0.05), cp.Variable(), cp.Variable()
    safe = solved(t, [wd.cvar(cp.square(ball.xi - x), ball, level=0.7) <= t]).value
    problem = solved(t, [wd.probability(cp.square(ball.xi - x) >= t, ball) <= 0.3])
    assert 0 < problem.bounds.lower <= problem.value < safe / 10
    assert wd.probability(cp.abs(ball.xi - x) >= t.value**0.5, ball).value <= 0.3


def test_a_vector_of_values_at_risk_and_a_probability_of_zero():
    ball = wd.WassersteinBall(np.outer(TEN, [1, 2]), 0.05, p=1, support=wd.Box(0, 300))
    x = cp.Variable(2)
    solved(cp.sum(x), [wd.value_at_risk(ball.xi, ball, level=0.7) <= x])
    free = wd.WassersteinBall(ball.samples, 0.05, p=1)
    assert wd.value_at_risk(free.xi, free, level=0.7).value == pytest.approx([8.5, 16.5])
    assert x.value == pytest.approx([8.5, 16.5])
    solved(x[0], [wd.probability(ball.xi[0] >= x[0], ball) <= 0, x[1] == 0])
    assert 300 < x.value[0] < 300.001


def test_the_time_limit_leaves_a_decision_no_worse_than_cvar():
    problem, risk = shipping(*depots(5, 20, 1000))
    with pytest.warns(wd.AccuracyWarning, match="Stopped at a limit"):
        problem.solve(time_limit=1)
    assert problem.bounds.lower <= 518.8
    if problem.value is not None:  # a busy machine may not get so far
        assert problem.value <= 604.71
        assert risk.value <= 0.1 + 1e-12


def test_what_is_no_chance_constraint_is_refused():
    ball, x = wd.WassersteinBall(np.outer(TEN, [1, 2]), 0.05), cp.Variable(2)
    risk = wd.probability(ball.xi[0] >= x[0], ball)
    for limit, words in [
        (risk <= x[1], "number or a parameter"),
        (risk + wd.probability(ball.xi[1] >= x[1], ball) <= 0.5, "only in a chance constraint"),
        (wd.probability(ball.xi >= x, ball) <= 0.1, "intersection"),
    ]:
        with pytest.raises(wd.UnsupportedLossError, match=words):
            wd.Problem(cp.Minimize(cp.sum(x)), [limit]).solve()
