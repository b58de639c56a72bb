"""Finite supports, against the dual of the transport LP written by hand."""

import cvxpy as cp
import numpy as np
from scipy.spatial.distance import cdist

import wdro_cvx as wd

from ..harness import Case, Row, check_equal, faster_by, timed

RADIUS = 0.005


def scenarios(quick):
    m, n, d = (20, 10, 3) if quick else (500, 250, 10)
    points = np.random.default_rng(0).normal(0.01, 0.05, (m, d))

    def ours():
        ball = wd.WassersteinBall(points[:n], RADIUS, p=1, support=wd.Points(points))
        w = cp.Variable(d, nonneg=True)
        risk = wd.cvar(-ball.xi @ w, ball, level=0.8)
        return wd.Problem(cp.Minimize(risk), [cp.sum(w) == 1]).solve()

    def by_hand():
        w, multiplier = cp.Variable(d, nonneg=True), cp.Variable(nonneg=True)
        threshold, losses, worst = cp.Variable(), cp.Variable((1, m)), cp.Variable((n, 1))
        constraints = [
            cp.sum(w) == 1,
            losses[0] >= threshold + cp.pos(-points @ w - threshold) / 0.2,
            worst >= losses - multiplier * cdist(points[:n], points),
        ]
        objective = cp.Minimize(RADIUS * multiplier + cp.mean(worst))
        return cp.Problem(objective, constraints).solve(cp.CLARABEL)

    (seconds, value), (theirs, expected) = timed(ours), timed(by_hand)
    check_equal(value, expected, "cvxpy by hand")
    work = f"CVaR on {m} scenarios, {d} assets, n = {n}"
    yield Row(work, seconds, "cvxpy by hand", theirs, faster_by(None))


CASES = {"scenarios": Case(scenarios)}
