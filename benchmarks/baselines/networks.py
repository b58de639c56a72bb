"""Uncertain limits written by hand in cvxpy, for p = 1 and the l1 norm."""

import warnings

import cvxpy as cp
import numpy as np


class Dispatch:
    """Each generator takes a share of the wind's total error. A row is slopes @ error + offset."""

    def __init__(self, grid):
        count, farms = len(grid.capacity), grid.by_farm.shape[1]
        self.output, self.share = cp.Variable(count), cp.Variable(count, nonneg=True)
        self.cost = grid.prices[0] @ self.output + grid.prices[1] @ cp.square(self.output)
        self.balance = [cp.sum(self.output) == grid.net_load, cp.sum(self.share) == 1]
        self.by_generator = np.vstack([grid.by_generator, np.eye(count)])
        self.by_generator = np.vstack([self.by_generator, -self.by_generator])
        self.by_farm = np.vstack([grid.by_farm, np.zeros((count, farms))])
        self.by_farm = np.vstack([self.by_farm, -self.by_farm])
        base = np.append(grid.base_flow, np.zeros(count))
        limits = [grid.line_limits, grid.capacity, grid.line_limits, np.zeros(count)]
        self.constants = np.append(base, -base) - np.concatenate(limits)
        self.errors = grid.errors

    def rows(self, kept):
        """Some rows on every sample, and their dual norms, with few nonzeros for each sample."""
        response, offsets = cp.Variable(len(kept)), cp.Variable(len(kept))
        ties = [
            response == self.by_generator[kept] @ self.share,
            offsets == self.by_generator[kept] @ self.output + self.constants[kept],
        ]
        table = self.errors @ self.by_farm[kept].T - cp.outer(self.errors.sum(axis=1), response)
        farms = self.by_farm[kept]
        norms = cp.maximum(farms.max(axis=1) - response, response - farms.min(axis=1))
        return table + cp.outer(np.ones(len(self.errors)), offsets), norms, ties

    def solve(self, constraints):
        return cp.Problem(cp.Minimize(self.cost), self.balance + constraints).solve(cp.CLARABEL)


def separate_limits(grid, radius, alpha):
    """The compact program: one threshold for each row, and one excess for each row and sample."""
    model, n = Dispatch(grid), len(grid.errors)
    table, norms, ties = model.rows(np.arange(len(model.constants)))
    t = cp.Variable(norms.size)
    tails = cp.sum(cp.pos(table - cp.outer(np.ones(n), t)), axis=0) / n
    return model.solve([*ties, t + (tails + radius * norms) / alpha <= 0])


def joint_limit(grid, radius, alpha):
    """Row generation: start from the rows at zero error, and add those that are violated."""
    model, n = Dispatch(grid), len(grid.errors)
    nominal = [model.by_generator @ model.output + model.constants <= 0]
    t, excess, steepest = cp.Variable(), cp.Variable(n, nonneg=True), cp.Variable(nonneg=True)
    value, kept, threshold, bound = model.solve(nominal), np.zeros(0, dtype=int), 0.0, np.inf
    while True:
        slopes = model.by_farm - (model.by_generator @ model.share.value)[:, None]
        table = grid.errors @ slopes.T + model.by_generator @ model.output.value + model.constants
        violations = np.maximum((table.T - threshold).max(axis=1), abs(slopes).max(axis=1) - bound)
        violations[kept] = 0
        if not len(new := [j for j in np.argsort(-violations)[:40] if violations[j] > 1e-6]):
            return value
        kept = np.append(kept, new)
        table, norms, ties = model.rows(kept)
        limit = t + (cp.sum(excess) / n + radius * steepest) / alpha <= 0
        below = table <= cp.outer(t + excess, np.ones(len(kept)))
        value = model.solve([*nominal, *ties, below, norms <= steepest, limit])
        threshold, bound = t.value + excess.value, steepest.value


def scalar_limits(samples, exposures, hedges, radius, alpha):
    """The cheapest reserves and hedge for which each exposure's CVaR is covered."""
    (n, d), count = samples.shape, len(exposures)
    reserves, hedge, t = cp.Variable(count), cp.Variable(d), cp.Variable(count)
    slopes = exposures - cp.outer(hedges, hedge)
    table = samples @ exposures.T - cp.outer(samples @ hedge, hedges)
    tails = cp.sum(cp.pos(table - cp.outer(np.ones(n), t)), axis=0) / n
    limits = t + (tails + radius * cp.max(cp.abs(slopes), axis=1)) / alpha <= reserves
    return cp.Problem(cp.Minimize(cp.sum(reserves)), [limits]).solve(cp.CLARABEL)


def big_m_shipping(cost, capacity, demand, radius, eps, seconds):
    """Chen, Kuhn and Wiesemann's program on HiGHS. Returns its best value and its lower bound."""
    n, big = len(demand), capacity.sum()
    x, t = cp.Variable(cost.shape, nonneg=True), cp.Variable(nonneg=True)
    r, z = cp.Variable(n, nonneg=True), cp.Variable(n, boolean=True)
    margins = cp.outer(np.ones(n), cp.sum(x, axis=0)) - demand
    constraints = [
        cp.sum(x, axis=1) <= capacity,
        eps * t >= radius + cp.sum(r) / n,
        margins >= cp.outer(t - r - big * z, np.ones(demand.shape[1])),
        big * (1 - z) >= t - r,
    ]
    problem = cp.Problem(cp.Minimize(cp.sum(cp.multiply(cost, x))), constraints)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that it ran out of time
        problem.solve(cp.HIGHS, mip_rel_gap=1e-6, time_limit=seconds)
    return problem.value, problem.solver_stats.extra_stats.mip_dual_bound
