"""Reserve against outages of generators, each of which is either running or out.

A continuous support lets the adversary take a little from every generator on every day. With whole
numbers it must take whole generators out, on fewer days.
"""

import cvxpy as cp
import numpy as np

import wdro_cvx as wd

rng = np.random.default_rng(0)
sizes = rng.integers(50, 400, 20)
outages = rng.random((100, 20)) < 0.03

for integer in (False, True):
    ball = wd.WassersteinBall(outages, radius=0.3, support=wd.Box(0, 1, integer=integer))
    reserve = cp.Variable(nonneg=True)
    risk = wd.expectation(reserve + 20 * cp.pos(ball.xi @ sizes - reserve), ball)
    problem = wd.Problem(cp.Minimize(risk))
    problem.solve()
    worst = wd.certify(risk).worst_case
    print(
        f"integer={integer!s:5}  reserve {reserve.value:4.0f} MW  cost {problem.value:4.0f}  "
        f"{len(np.unique(worst.points))} distinct values in the worst case"
    )
