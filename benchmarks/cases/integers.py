"""Integer decisions with cones."""

import cvxpy as cp

import wdro_cvx as wd

from .. import datasets
from ..harness import Case, Row, at_most, check_equal, timed

LEVEL, RADIUS = 0.95, 0.002


def cardinality(quick):
    n, d, most = (40, 6, 2) if quick else (250, 50, 10)
    returns = datasets.returns(n, d)
    ours, problem = timed(_ours, returns, most)
    theirs, value = timed(_by_hand, returns, most)
    check_equal(problem.value, problem.bounds.lower, "its lower bound")
    check_equal(problem.value, value, "SCIP", rtol=1e-4)  # SCIP keeps a cone to 1e-6 absolutely
    work = f"Mean-CVaR, p = 2, at most {most} of {d} assets, n = {n}"
    yield Row(work, ours, "the cone program on SCIP", theirs, at_most(1))


def _portfolio(size, most):
    w, held = cp.Variable(size, nonneg=True), cp.Variable(size, boolean=True)
    return w, [cp.sum(w) == 1, w <= held, cp.sum(held) <= most]


def _ours(returns, most):
    ball, (w, constraints) = wd.WassersteinBall(returns, RADIUS), _portfolio(returns.shape[1], most)
    risk = wd.cvar(-ball.xi @ w, ball, level=LEVEL, mean_weight=1)
    problem = wd.Problem(cp.Minimize(risk), constraints)
    problem.solve()
    return problem


def _by_hand(returns, most):
    """The empirical risk, plus the radius times ‖w‖ times the spectrum's Euclidean norm."""
    (w, constraints), t, tail = _portfolio(returns.shape[1], most), cp.Variable(), 1 - LEVEL
    losses, spectrum = -returns @ w, (LEVEL + tail * (1 + 1 / tail) ** 2) ** 0.5
    risk = cp.mean(losses) + t + cp.mean(cp.pos(losses - t)) / tail + RADIUS * spectrum * cp.norm(w)
    return cp.Problem(cp.Minimize(risk), constraints).solve(cp.SCIP)


CASES = {"cardinality": Case(cardinality, peer="pyscipopt")}
