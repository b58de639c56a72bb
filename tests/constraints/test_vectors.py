"""Vectors and lists of risks in problems, against programs written by hand."""

import pickle

import cvxpy as cp
import numpy as np
import pytest

import wdro_cvx as wd
from wdro_cvx.constraints import lowering, risk_block
from wdro_cvx.constraints.risk_block import RiskBlock

DUAL = {1: np.inf, 2: 2, np.inf: 1}
ALPHA = 0.2


@pytest.fixture
def by_rows(monkeypatch):
    """Small programs are otherwise written out whole."""
    monkeypatch.setattr(risk_block, "SMALL_PROGRAM", 0)


class Network:
    """Rows C(x)·ξ + G·x − limit, with slopes that the decisions change."""

    def __init__(self, rows, unit=1.0, n=30):
        rng = np.random.default_rng(rows)
        self.X, self.G = rng.normal(size=(n, 3)), rng.normal(size=(rows, 4))
        self.A, self.B = rng.normal(size=(rows, 3)), rng.normal(size=(rows, 4)) / 4
        self.limit, self.cost = rng.uniform(6, 12, rows), rng.normal(size=4)
        self.x, self.unit = cp.Variable(4), unit

    def losses(self, xi):
        return self.A @ xi + self.B @ self.x * cp.sum(xi) + self.unit * self.G @ self.x

    def solve(self, constraints, **options):
        self.problem = wd.Problem(
            cp.Minimize(self.cost @ self.x), [cp.abs(self.x) <= 9, *constraints]
        )
        value = self.problem.solve(**options)
        assert (self.problem.status, self.problem.bounds.proven) == ("optimal", True)
        return value

    def by_hand(self, radius, p, norm, *, joint=False):
        slopes = self.A + cp.outer(self.B @ self.x, np.ones(3))
        table = self.X @ slopes.T + cp.outer(np.ones(len(self.X)), self.G @ self.x - self.limit)
        norms = radius * cp.norm(slopes, DUAL[norm], axis=1) / ALPHA ** (1 / p)
        if joint:
            table, norms = cp.max(table, axis=1, keepdims=True), cp.max(norms)
        t = cp.Variable(table.shape[1])
        limit = t + cp.mean(cp.pos(table - t[None]), axis=0) / ALPHA + norms <= 0
        problem = cp.Problem(cp.Minimize(self.cost @ self.x), [cp.abs(self.x) <= 9, limit])
        return problem.solve(cp.CLARABEL, canon_backend="SCIPY"), limit.dual_value


@pytest.mark.parametrize(
    "p, norm, unit", [(1, 1, 1), (2, 2, 1e-8), (np.inf, np.inf, 1e8), (3, 1, 1)]
)
def test_a_limit_on_each_row_with_its_dual(p, norm, unit, by_rows):
    net = Network(24, unit)
    ball = wd.WassersteinBall(unit * net.X, unit * 0.1, p=p, norm=norm)
    loss = cp.reshape(net.losses(ball.xi), (4, 6), order="C")
    limit = 2 * wd.cvar(loss, ball, level=1 - ALPHA) - 2 * unit * net.limit.reshape(4, 6) <= 0
    found, (value, duals) = net.solve([limit]), net.by_hand(0.1, p, norm)
    assert found == pytest.approx(value)
    assert 2 * unit * limit.dual_value == pytest.approx(duals.reshape(4, 6), abs=1e-4)


def test_a_list_is_one_block_and_only_binding_rows_reach_the_solver(by_rows, monkeypatch):
    net, held, generated = Network(60), [], RiskBlock._generated
    monkeypatch.setattr(
        RiskBlock, "_generated", lambda *given: held.append(generated(*given)) or held[-1]
    )
    ball = wd.WassersteinBall(net.X, 0.1)
    losses = net.losses(ball.xi)
    limits = [wd.cvar(losses[j], ball, level=1 - ALPHA) <= net.limit[j] for j in range(60)]
    found, (value, duals) = net.solve(limits), net.by_hand(0.1, 2, 2)
    assert found == pytest.approx(value)
    assert [each.dual_value for each in limits] == pytest.approx(duals, abs=1e-4)
    assert 0 < len(held[-1][1]) < 30
    assert "60 entries with 60 affine pieces" in net.problem.explain()


def test_one_joint_limit(by_rows):
    net = Network(40)
    ball = wd.WassersteinBall(net.X, 0.05, p=1, norm=1)
    limit = wd.cvar(cp.max(net.losses(ball.xi) - net.limit), ball, level=1 - ALPHA) <= 0
    found, (value, dual) = net.solve([limit]), net.by_hand(0.05, 1, 1, joint=True)
    assert (found, limit.dual_value) == pytest.approx((value, dual[0]), rel=1e-5)


def test_a_joint_limit_with_no_closed_form_takes_its_pieces_as_needed(monkeypatch):
    net = Network(40, n=10)
    ball = wd.WassersteinBall(net.X, 0.1)
    limit = wd.cvar(cp.max(net.losses(ball.xi) - net.limit), ball, level=1 - ALPHA) <= 0
    found = net.solve([limit]), limit.dual_value
    monkeypatch.setattr(lowering, "NEW_PIECES", 100)
    assert found == pytest.approx((net.solve([limit]), limit.dual_value), rel=1e-4)


@pytest.mark.parametrize(
    "options, curve",
    [
        ({"support": wd.Box(-3, 3), "p": 1, "norm": 1}, cp.abs),
        ({}, cp.abs),
        ({}, cp.pos),
        ({}, lambda f: cp.square(f) / 8),
    ],
    ids=["support", "absolute", "order", "quadratic"],
)
def test_other_losses_are_the_sum_of_their_scalar_problems(options, curve):
    net = Network(9, n=8)
    ball = wd.WassersteinBall(net.X.clip(-3, 3), 0.1, **options)
    loss = curve(net.losses(ball.xi))
    limit = wd.expectation(loss, ball) <= net.limit
    found = net.solve([limit])
    # Balls of their own keep these from being batched.
    balls = [wd.WassersteinBall(ball.samples, 0.1, **options) for _ in range(9)]
    apart = [
        wd.expectation(curve(net.losses(b.xi))[j], b) <= net.limit[j] for j, b in enumerate(balls)
    ]
    assert found == pytest.approx(net.solve(apart), rel=1e-5)
    assert limit.dual_value == pytest.approx([each.dual_value for each in apart], abs=1e-3)


@pytest.mark.parametrize("method", ["auto", "cutting_plane"])
def test_a_vector_of_risks_in_the_objective(method, by_rows):
    X = np.random.default_rng(0).uniform(0, 10, (21, 3))
    ball, x, price = wd.WassersteinBall(X, 0.2, p=1), cp.Variable(3), cp.Parameter(nonneg=True)
    risks = wd.expectation(cp.maximum(x - ball.xi, price * (ball.xi - x)), ball)
    problem = wd.Problem(cp.Minimize(np.array([1, 2, 3]) @ risks))
    for price.value in 1, 3:
        best = np.quantile(X, price.value / (1 + price.value), axis=0, method="inverted_cdf")
        each = np.maximum(best - X, price.value * (X - best)).mean(axis=0) + 0.2 * price.value
        assert problem.solve(method=method) == pytest.approx(each @ [1, 2, 3])
        assert problem.objective.value == pytest.approx(problem.value)
    assert pickle.loads(pickle.dumps(problem)).solve() == pytest.approx(problem.value)


@pytest.mark.parametrize("support", [None, wd.Box(-9, 9)], ids=["block", "scalars"])
def test_a_row_is_judged_by_its_own_terms(support, by_rows):
    ball, x = wd.WassersteinBall([-1.0, 1], 0.1, support=support), cp.Variable(8)
    limits = np.array([1e9] + [1e-9] * 7)
    risks = wd.cvar(cp.multiply(x, 2 + ball.xi), ball, level=0.75)
    wd.Problem(cp.Maximize(x @ (1 / limits)), [risks <= limits]).solve()
    assert x.value == pytest.approx(limits / 3.2, rel=1e-5, abs=0)


def test_a_first_round_that_is_unbounded_proves_nothing(by_rows):
    ball, w = wd.WassersteinBall([[0.3, 0.1], [-0.1, 0.2], [0.2, -0.1]], 0.01), cp.Variable(2)
    risks = wd.cvar(-cp.multiply(ball.xi, w), ball, level=0.9)
    problem = wd.Problem(cp.Maximize(cp.sum(w)), [risks <= 1])
    assert problem.solve() == pytest.approx(2 / (0.1 + 0.01 / 0.1**0.5))
    assert wd.Problem(problem.objective, [risks <= -1]).solve() == -np.inf
    assert (
        wd.Problem(problem.objective, [wd.expectation(-cp.multiply(ball.xi, w), ball) <= 1]).solve()
        == np.inf
    )


def test_the_exported_program_keeps_a_bound_that_is_a_parameter():
    net, scale = Network(10), cp.Parameter(value=1.0)
    ball = wd.WassersteinBall(net.X, 0.1)
    net.solve([wd.cvar(net.losses(ball.xi), ball, level=1 - ALPHA) <= scale * net.limit])
    plain = net.problem.to_cvxpy()
    scale.value, ball.radius, net.limit = 1.5, 5, 1.5 * net.limit
    assert plain.solve(cp.CLARABEL) == pytest.approx(net.by_hand(0.1, 2, 2)[0])


@pytest.mark.parametrize("constant", [0.5, 4])
def test_a_wrong_block_proves_nothing(constant, monkeypatch):
    net = Network(10)
    ball = wd.WassersteinBall(net.X, 0.1)
    monkeypatch.setattr(risk_block, "spectrum_norm", lambda *_: constant)
    limit = wd.cvar(net.losses(ball.xi), ball, level=1 - ALPHA) <= net.limit
    problem = wd.Problem(cp.Minimize(net.cost @ net.x), [limit])
    with pytest.warns(wd.AccuracyWarning):
        problem.solve()
    assert problem.status == "optimal_inaccurate"
    assert problem.bounds.lower <= net.by_hand(0.1, 2, 2)[0] <= problem.bounds.upper


def test_at_the_time_limit_no_infeasible_decision_is_returned(by_rows):
    net = Network(24)
    ball = wd.WassersteinBall(net.X, 0.1)
    limit = wd.cvar(net.losses(ball.xi), ball, level=1 - ALPHA) <= net.limit
    problem = wd.Problem(cp.Minimize(net.cost @ net.x), [limit])
    with pytest.warns(wd.AccuracyWarning):
        problem.solve(time_limit=0)
    assert problem.status == "user_limit"
    assert net.x.value is None or np.max(limit.violation()) < 1e-5
    assert problem.bounds.lower <= net.by_hand(0.1, 2, 2)[0] <= problem.bounds.upper
