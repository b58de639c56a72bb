"""Stock some stores now; once demand is known, move stock between them or buy at a price."""

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import wdro_cvx as wd

rng = np.random.default_rng(0)
STORES = 6
places = 10 * rng.random((STORES, 2))
distance = np.linalg.norm(places[:, None] - places, axis=2)
demands = 20 * rng.beta(2, 3, (10, STORES))

ball = wd.WassersteinBall(demands, radius=5, p=1, norm=1, support=wd.Box(0, 20))
stock = cp.Variable(STORES, bounds=[0, 20])
move, buy = cp.Variable((STORES, STORES), nonneg=True), cp.Variable(STORES, nonneg=True)
later = wd.recourse(
    cp.sum(cp.multiply(distance, move)) + 40 * cp.sum(buy),
    [stock + cp.sum(move, axis=0) - cp.sum(move, axis=1) + buy >= ball.xi],
    variables=[move, buy],
)
risk = wd.expectation(later, ball)
problem = wd.Problem(cp.Minimize(10 * cp.sum(stock) + risk))
problem.solve(verbose=True)
print(certificate := wd.certify(risk))

# Two outcomes of the worst case: the furthest from its sample, and the one that moves most stock.
worst, answers = certificate.worst_case, []
for demand in worst.points:
    answers.append((later.solve(demand), move.value))
shifts = np.abs(worst.points - demands[worst.origin]).sum(axis=1)
shown = shifts.argmax(), np.argmax([moved.sum() for _, moved in answers])

figure, axes = plt.subplots(1, 2, figsize=(10, 5.5))
for ax, k in zip(axes, shown, strict=True):
    (cost, moved), sample = answers[k], demands[worst.origin[k]]
    for sizes, style in [
        (worst.points[k], {"color": "tab:red", "alpha": 0.25, "label": "worst-case demand"}),
        (sample, {"color": "tab:blue", "alpha": 0.4, "label": "the sample it came from"}),
        (stock.value, {"facecolor": "none", "edgecolor": "black", "label": "stock"}),
    ]:
        ax.scatter(*places.T, s=70 * sizes, **style)
    for source, target in np.argwhere(moved > 1e-6):
        arrow = {"arrowstyle": "->", "linewidth": 0.5 + moved[source, target] / 3}
        ax.annotate("", places[target], places[source], arrowprops=arrow)
    ax.set(aspect="equal", title=f"Probability {worst.weights[k]:.3f}, second stage {cost:.0f}")
    ax.margins(0.15)
figure.legend(*ax.get_legend_handles_labels(), loc="lower center", ncols=3, markerscale=0.3)
figure.savefig("network.png")
print("Saved network.png")
