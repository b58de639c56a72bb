"""The robust Kelly portfolio, against the plain one written in cvxpy."""

import cvxpy as cp
import numpy as np
from scipy.optimize import minimize_scalar

import wdro_cvx as wd

from ..harness import Case, DisagreementError, Row, check_equal, timed

RADIUS, FLOOR = 0.005, -0.5


def kelly(quick):
    n, d = (60, 3) if quick else (2_000, 40)
    rng = np.random.default_rng(0)
    returns = rng.normal(0, 0.01, (n, 1)) + 0.02 * rng.standard_t(5, (n, d))
    returns = (returns + np.linspace(0, 0.002, d)).clip(0.9 * FLOOR)
    theirs, _ = timed(_empirical, returns)
    for p, suprema in ((1, _order_one), (2, _order_two)):
        ours, (value, w) = timed(_robust, returns, p)
        check_equal(value, _worst_case(suprema, returns, w, p), "numpy")
        work = f"Kelly on a box, p = {p}, norm {p}, n = {n:,}, d = {d}"
        yield Row(work, ours, f"cvxpy's ERM at n = {n:,}", theirs)


def _robust(returns, p):
    ball = wd.WassersteinBall(returns, RADIUS, p=p, norm=p, support=wd.Box(lower=FLOOR))
    w = cp.Variable(returns.shape[1], nonneg=True)
    risk = wd.expectation(-cp.log(1 + ball.xi @ w), ball)
    problem = wd.Problem(cp.Minimize(risk), [cp.sum(w) == 1])
    value = problem.solve()
    if problem.status != cp.OPTIMAL or not problem.bounds.proven:
        raise DisagreementError(f"the optimum is not proven: {problem.bounds}")
    return value, w.value


def _empirical(returns):
    w = cp.Variable(returns.shape[1], nonneg=True)
    growth = cp.mean(cp.log(1 + returns @ w))
    return cp.Problem(cp.Maximize(growth), [cp.sum(w) == 1]).solve(cp.CLARABEL)


def _worst_case(suprema, returns, w, p):
    def dual(log_multiplier):
        multiplier = np.exp(log_multiplier)
        return multiplier * RADIUS**p + suprema(returns, w, multiplier).mean()

    return minimize_scalar(dual, bounds=(-6, 8), options={"xatol": 1e-10}).fun


def _order_one(returns, w, multiplier):
    """The k largest holdings fall to the floor, for the best k."""
    order = np.argsort(-w)
    falls = np.pad(returns[:, order] - FLOOR, ((0, 0), (1, 0)))
    wealth = 1 + (returns @ w)[:, None] - np.cumsum(falls * np.append(0, w[order]), axis=1)
    return (-np.log(wealth) - multiplier * np.cumsum(falls, axis=1)).max(axis=1)


def _order_two(returns, w, multiplier):
    """By fixed-point steps, which contract at a multiplier near the best one."""
    falls = np.zeros_like(returns)
    for _ in range(20):
        wealth = 1 + (returns - falls) @ w
        falls = np.minimum(w / (2 * multiplier * wealth[:, None]), returns - FLOOR)
    return -np.log(1 + (returns - falls) @ w) - multiplier * np.square(falls).sum(axis=1)


CASES = {"kelly": Case(kelly)}
