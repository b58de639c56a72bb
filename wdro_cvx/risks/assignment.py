"""Sharing points among the branches of a spectral risk: a transportation problem.

Each branch takes a given mass, and each point has a value on each branch. If one order of the
points suits every pair of branches, sorting solves it. That fails when points gain unequally from
their moves, as near the edge of a support; a linear program then mends the sorted answer.
"""

import numpy as np
import scipy.sparse as sp
from scipy.optimize import linprog
from scipy.special import softmax

from wdro_cvx._backend.numerics import Array

_ROUNDING = 1e-13  # of a running sum of masses, or of a sum of values
_MAX_PROGRAMS = 30  # two or three are usual; the bound holds wherever they stop
_NEAREST = 2  # further points offered to each branch, which keep its potential in place
# HiGHS's time grows with the square of the points that have a choice, so it is given few.
_FEW, _FEW_EACH = 100, 3  # in all, and for each branch
_UNDECIDED = 1e-3  # a share of a point's mass that counts
_MAX_NEWTON_STEPS, _COOLING = 100, 3.0
_TRUSTED = 2.0  # temperatures by which a Newton step may move one potential past the next
_HIGHS = {
    "presolve": False,
    "primal_feasibility_tolerance": 1e-10,
    "dual_feasibility_tolerance": 1e-10,
}


def sorted_coupling(scores: Array, mass: Array, tails: Array) -> tuple[Array, Array, Array]:
    """Points, branches and masses, where branches k and up take the top ``tails[k]`` by score."""
    order = np.argsort(-scores)
    above = np.cumsum(mass[order])
    # Rounding must not split a point that a tail covers exactly.
    nearest = above[np.minimum(np.searchsorted(above, tails * (1 - _ROUNDING)), len(above) - 1)]
    cuts = np.where(nearest <= tails * (1 + _ROUNDING), nearest, tails)[:0:-1]
    ends = np.union1d(above, cuts)
    points = order[np.searchsorted(above, ends)]
    return points, len(cuts) - np.searchsorted(cuts, ends), np.diff(ends, prepend=0)


def assign(values: Array, mass: Array, tails: Array) -> tuple[Array, float]:
    """The masses (branches, points) with the largest total value, and a dual bound on that.

    For any potentials u, the total is at most Σₖ widthₖ·uₖ + Σᵢ massᵢ·maxₖ (valueₖᵢ − uₖ).
    """
    widths, plan = -np.diff(tails, append=0), np.zeros(values.shape)
    points, branches, parts = sorted_coupling(values[-1] - values[0], mass, tails)
    potentials = _sorted_potentials(values, points, branches)
    reduced = values - potentials[:, None]
    regrets = reduced.max(axis=0)[points] - reduced[branches, points]
    negligible, bound = _ROUNDING * parts @ np.abs(values[branches, points]), np.inf
    offered, few = plan > 0, _FEW + _FEW_EACH * len(values)
    if np.count_nonzero(regrets > negligible) > few:
        potentials, shares = _smoothed(values, mass, widths, potentials, parts @ regrets, few)
        points, branches, parts = sorted_coupling(np.arange(len(values)) @ shares, mass, tails)
        offered = shares > _UNDECIDED
    plan[branches, points] = parts
    for _ in range(_MAX_PROGRAMS):
        reduced = values - potentials[:, None]
        best = reduced.max(axis=0)
        regrets, bound = best - reduced, min(bound, float(widths @ potentials + mass @ best))
        if not bound - np.vdot(plan, values) > negligible:
            break
        offered |= regrets <= (regrets * (plan > 0)).max(axis=0)
        others, count = np.where(offered, np.inf, regrets), min(_NEAREST, len(mass) - 1)
        np.put_along_axis(offered, np.argpartition(others, count)[:, : count + 1], True, axis=1)
        if (change := _improve(plan, regrets, offered)) is None:
            break
        potentials = potentials + change
    return plan, bound


def _sorted_potentials(values: Array, points: Array, branches: Array) -> Array:
    """Each step up lies midway between its gain to the points below it and to those above."""
    count = len(values)
    up, down = np.minimum(branches + 1, count - 1), np.maximum(branches - 1, 0)
    below, above = np.full(count, -np.inf), np.full(count, np.inf)
    np.maximum.at(below, branches, values[up, points] - values[branches, points])
    np.minimum.at(above, branches, values[branches, points] - values[down, points])
    return np.append(0.0, np.cumsum(np.nan_to_num((below[:-1] + above[1:]) / 2, False, 0, 0, 0)))


def _smoothed(
    values: Array, mass: Array, widths: Array, potentials: Array, temperature: float, few: int
) -> tuple[Array, Array]:
    """Nearly the best potentials, and each point's shares, with a soft maximum for the maximum.

    It takes Newton steps on the dual, and lowers the temperature until few points are undecided.
    """
    for _ in range(_MAX_NEWTON_STEPS):
        shares = softmax((values - potentials[:, None]) / temperature, axis=0)
        taken, split = shares @ mass, np.flatnonzero(shares.max(axis=0) < 1 - _UNDECIDED)
        links = shares[:, split] * mass[split] @ shares[:, split].T
        hessian = np.diag(links.sum(axis=1) + _UNDECIDED * mass.mean()) - links
        step = np.linalg.solve(hessian, taken - widths)
        longest = np.abs(np.diff(step)).max()
        if longest < 1 and len(split) <= few:
            break
        potentials = potentials + temperature * step * (_TRUSTED / max(longest, _TRUSTED))
        temperature /= _COOLING if longest < 1 else 1
    return potentials, shares


def _improve(plan: Array, regrets: Array, offered: Array) -> Array | None:
    """Reassign in place the points that have a choice. Returns the change in the potentials.

    HiGHS only proposes. Regrets and masses go to it in units of their own, so that its tolerances
    are relative to what is left to gain.
    """
    free = np.flatnonzero(offered.sum(axis=0) > 1)
    branches, places = offered[:, free].nonzero()
    mass, pairs = plan[:, free].sum(axis=0), np.arange(len(places))
    unit, share = regrets[plan > 0].max(), mass.mean()
    if not 0 < unit < np.inf:
        return None
    entries = np.append(branches, len(plan) + places), np.tile(pairs, 2)
    result = linprog(
        regrets[branches, free[places]] / unit,
        A_eq=sp.csc_array((np.ones(2 * len(pairs)), entries)),
        b_eq=np.append(plan[:, free].sum(axis=1), mass) / share,
        options=_HIGHS,
    )
    if result.status:
        return None
    parts = np.maximum(result.x, 0)
    totals = np.bincount(places, parts)
    kept = totals[places] > 0  # a mass below the tolerance stays where it was
    factors = mass[places[kept]] / totals[places[kept]]
    plan[branches[kept], free[places[kept]]] = parts[kept] * factors
    return np.asarray(-unit * result.eqlin.marginals[: len(plan)])
