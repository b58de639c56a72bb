"""Book 20 appointments of uncertain length, to keep both waiting and overtime short."""

import cvxpy as cp
import numpy as np

import wdro_cvx as wd

rng = np.random.default_rng(0)
PATIENTS = 20


def durations(days, growth=1.0):
    return growth * rng.uniform(30, 60, (days, PATIENTS))


# No appointment takes more than an hour and a half.
ball = wd.WassersteinBall(durations(20), radius=5, p=1, norm=1, support=wd.Box(0, 90))
slots = cp.Variable(PATIENTS, nonneg=True)
waits = [0]
for k in range(PATIENTS):
    waits.append(cp.pos(waits[-1] + ball.xi[k] - slots[k]))
risk = wd.expectation(sum(waits) + waits[-1], ball)  # the last wait is overtime, and counts twice
problem = wd.Problem(cp.Minimize(risk), [cp.sum(slots) <= 47 * PATIENTS])

# The loss is a maximum of about a million affine pieces. Only those that matter are generated.
problem.solve()
print(problem.explain(), f"Slots, in minutes: {slots.value.round()}", sep="\n\n", end="\n\n")
print(wd.compare(problem, test=durations(2000, growth=1.05)))
