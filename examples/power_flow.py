"""Dispatch the IEEE 118-bus grid against uncertain wind, and see what each step of safety costs.

The grid is the case that ships in pypower. Its line limits and its wind are simulated here.
"""

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
from pypower import api, idx_brch, idx_bus, idx_gen

import wdro_cvx as wd

FARMS, SAMPLES, LEVEL = 10, 20, 0.9
RADII = [0, 0.15, 0.4, 0.8]  # MW

case = api.ext2int(api.case118())
load, lines, capacity = case["bus"][:, idx_bus.PD], case["branch"], case["gen"][:, idx_gen.PMAX]
ends = np.eye(len(load))[lines[:, [idx_brch.F_BUS, idx_brch.T_BUS]].astype(int)]
incidence = ends[:, 0] - ends[:, 1]
by_angle = incidence / lines[:, [idx_brch.BR_X]]
ptdf = np.zeros(by_angle.shape)  # each line's flow for 1 MW from each bus to the first
ptdf[:, 1:] = (by_angle[:, 1:] @ np.linalg.inv((incidence.T @ by_angle)[1:, 1:])).round(9)
at_generators = ptdf[:, case["gen"][:, idx_gen.GEN_BUS].astype(int)]
at_farms, forecast = ptdf[:, np.argsort(-load)[:FARMS]], np.full(FARMS, 0.3 * load.sum() / FARMS)
net_load = load.sum() - forecast.sum()
even = at_generators @ capacity * net_load / capacity.sum() + at_farms @ forecast - ptdf @ load
limit = 1.2 * np.abs(even) + 0.7 * forecast[0]

rng = np.random.default_rng(0)


def errors(count):
    return 0.1 * forecast * (rng.normal(size=(count, 1)) + rng.standard_t(6, (count, FARMS)))


ball = wd.WassersteinBall(errors(SAMPLES), radius=0, p=1)
planned, share = cp.Variable(len(capacity)), cp.Variable(len(capacity), nonneg=True)
output = planned - share * cp.sum(ball.xi)  # an affine rule: each takes a share of the error
flow = at_generators @ output + at_farms @ (forecast + ball.xi) - ptdf @ load
overloads = cp.hstack([cp.abs(flow) - limit, output - capacity, -output])
balance = cp.sum(output) + cp.sum(ball.xi) == net_load  # for every draw
cost = case["gencost"][:, -2] @ planned + case["gencost"][:, -3] @ cp.square(planned)
limits = wd.cvar(overloads, ball, level=LEVEL) <= 0  # one for each line and generator
problem = wd.Problem(cp.Minimize(cost), [balance, limits])

unseen, costs, shares = errors(10_000), [], []
for ball.radius in RADII:
    costs.append(problem.solve())
    outputs = planned.value - np.outer(unseen.sum(axis=1), share.value)
    flows = outputs @ at_generators.T + (forecast + unseen) @ at_farms.T - ptdf @ load
    worst = np.hstack([abs(flows) - limit, outputs - capacity, -outputs]).max(axis=1)
    shares.append(100 * np.mean(worst > 1e-3))
    print(f"radius {ball.radius}: ${costs[-1]:,.0f}/h, overloads in {shares[-1]:.1f}% of new hours")
line = limits.dual_value[: len(limit)].argmax()
print(f"One more MW on line {line} would save ${limits.dual_value[line]:.2f}/h.")

figure, ax = plt.subplots(layout="constrained")
ax.plot(shares, costs, "o-")
for radius, *point in zip(RADII, shares, costs, strict=True):
    ax.annotate(f"radius {radius:g} MW", point, xytext=(6, 6), textcoords="offset points")
ax.set(xlabel="new hours with any overload (%)", ylabel="cost ($/h)")
ax.set_title(f"IEEE 118 buses, {limits.size} CVaR limits, {SAMPLES} samples of wind")
ax.margins(0.25)
figure.savefig("power_flow.png", dpi=110)
print("Saved power_flow.png")
