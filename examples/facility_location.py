"""Open depots that may fail. Customers are assigned to depots once the outages are known."""

import cvxpy as cp
import numpy as np

import wdro_cvx as wd

rng = np.random.default_rng(0)
DEPOTS, CUSTOMERS, LOST_SALE = 4, 5, 40
sites, homes = 10 * rng.random((DEPOTS, 2)), 10 * rng.random((CUSTOMERS, 2))
distance = np.linalg.norm(sites[:, None] - homes, axis=2)
outages = rng.random((10, DEPOTS)) < 0.04

# With ℓ1, the radius is the mean number of outages that may be added or moved in a period.
ball = wd.WassersteinBall(outages, radius=0, p=1, norm=1, support=wd.Box(0, 1, integer=True))
opened = cp.Variable(DEPOTS, boolean=True)
serves, lost = cp.Variable((DEPOTS, CUSTOMERS), nonneg=True), cp.Variable(CUSTOMERS, nonneg=True)
working = cp.multiply(opened, 1 - ball.xi)
later = wd.recourse(
    cp.sum(cp.multiply(distance, serves)) + LOST_SALE * cp.sum(lost),
    [cp.sum(serves, axis=0) + lost == 1, cp.sum(serves, axis=1) <= CUSTOMERS * working],
    variables=[serves, lost],
)
risk = wd.expectation(later, ball)
problem = wd.Problem(cp.Minimize(15 * cp.sum(opened) + risk))

counts = []
for ball.radius in 0, 0.6:
    problem.solve()
    counts.append(round(opened.value.sum()))
    print(f"Radius {ball.radius}: open {np.flatnonzero(opened.value)}, cost {problem.value:.2f}")

worst = wd.certify(risk).worst_case
points, places = np.unique(worst.points, axis=0, return_inverse=True)
for point, weight in zip(points, np.bincount(places.ravel(), worst.weights), strict=True):
    print(f"{weight:6.1%}: depots {np.flatnonzero(point)} are out, cost {later.solve(point):.2f}")
