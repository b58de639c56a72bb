"""Hundreds of uncertain limits, and exact joint chance constraints."""

import warnings

import cvxpy as cp
import numpy as np

import wdro_cvx as wd

from .. import networks
from ..baselines import networks as by_hand
from ..harness import Case, Row, at_most, check_equal, check_no_worse, faster_by, timed

ALPHA = 0.05
WIND_RADIUS = 0.1  # MW
BIG_M_SECONDS = 45


def _power_flow(grid, *, joint):
    ball = wd.WassersteinBall(grid.errors, WIND_RADIUS, p=1, norm=1)
    output, share = cp.Variable(len(grid.capacity)), cp.Variable(len(grid.capacity), nonneg=True)
    actual = output - share * cp.sum(ball.xi)
    flow = grid.by_generator @ actual + grid.by_farm @ ball.xi + grid.base_flow
    rows = cp.hstack(
        [flow - grid.line_limits, -flow - grid.line_limits, actual - grid.capacity, -actual]
    )
    limits = wd.cvar(cp.max(rows) if joint else rows, ball, level=1 - ALPHA) <= 0
    cost = grid.prices[0] @ output + grid.prices[1] @ cp.square(output)
    return _proven(
        wd.Problem(cp.Minimize(cost), [cp.sum(output) == grid.net_load, cp.sum(share) == 1, limits])
    )


def _proven(problem, **options):
    problem.solve(**options)
    assert problem.bounds.proven
    return problem.value


def _grid(quick):
    return networks.power_grid("case9", 2, 20) if quick else networks.power_grid("case118", 10, 200)


def power_flow(quick):
    grid = _grid(quick)
    ours, value = timed(_power_flow, grid, joint=False)
    theirs, expected = timed(by_hand.separate_limits, grid, WIND_RADIUS, ALPHA)
    check_equal(value, expected, "cvxpy by hand")
    count = 2 * (len(grid.base_flow) + len(grid.capacity))
    work = f"Power flow, {count} CVaR limits, n = {len(grid.errors)}"
    yield Row(work, ours, "compact cvxpy model", theirs, at_most(1))


def power_flow_joint(quick):
    grid = _grid(quick)
    ours, value = timed(_power_flow, grid, joint=True)
    theirs, expected = timed(by_hand.joint_limit, grid, WIND_RADIUS, ALPHA)
    check_equal(value, expected, "row generation by hand")
    work = f"Power flow, one joint CVaR limit, n = {len(grid.errors)}"
    yield Row(work, ours, "row generation by hand", theirs, at_most(1))


def scalar_risks(quick):
    """Every limit binds, and every slope depends on the decisions."""
    (count, n, d), rng = (10, 20, 2) if quick else (400, 100, 10), np.random.default_rng(0)
    samples, exposures = rng.normal(size=(n, d)), 1 + rng.normal(size=(count, d))
    hedges = rng.uniform(0.5, 1.5, count)

    def listed():
        ball = wd.WassersteinBall(samples, 0.01, p=1, norm=1)
        reserves, hedge = cp.Variable(count), cp.Variable(d)
        limits = [
            wd.cvar((exposures[j] - hedges[j] * hedge) @ ball.xi, ball, level=1 - ALPHA)
            <= reserves[j]
            for j in range(count)
        ]
        return _proven(wd.Problem(cp.Minimize(cp.sum(reserves)), limits))

    ours, value = timed(listed)
    theirs, expected = timed(by_hand.scalar_limits, samples, exposures, hedges, 0.01, ALPHA)
    check_equal(value, expected, "cvxpy by hand")
    yield Row(
        f"A list of {count} scalar CVaR limits, n = {n}", ours, "cvxpy by hand", theirs, at_most(2)
    )


def _shipping(cost, capacity, demand, *, exact, **options):
    ball, x = wd.WassersteinBall(demand, 0.01, p=1, norm=1), cp.Variable(cost.shape, nonneg=True)
    shortfall = cp.max(ball.xi - cp.sum(x, axis=0))
    risk = wd.probability(shortfall >= 0, ball)
    limit = risk <= 0.1 if exact else wd.cvar(shortfall, ball, level=0.9) <= 0
    problem = wd.Problem(
        cp.Minimize(cp.sum(cp.multiply(cost, x))), [cp.sum(x, axis=1) <= capacity, limit]
    )
    _proven(problem, **options)
    return problem, risk


def chance(quick):
    sizes = (2, 3, 12) if quick else (5, 20, 100)
    data = networks.depots(*sizes)
    ours, (problem, _) = timed(_shipping, *data, exact=True)
    theirs, (value, lower) = timed(by_hand.big_m_shipping, *data, 0.01, 0.1, BIG_M_SECONDS)
    check_no_worse(problem.value, value, "the big-M form")
    check_no_worse(lower, problem.bounds.lower, "our lower bound")
    note = f"the big-M form timed out with a gap of {1 - lower / value:.0%}" * (
        theirs > BIG_M_SECONDS
    )
    yield Row(
        f"Exact joint chance constraint, shipping {sizes}",
        ours,
        "textbook big-M",
        theirs,
        faster_by(30),
        note=note,
    )


def chance_anytime(quick):
    sizes = (2, 3, 12) if quick else (5, 20, 1000)
    data = networks.depots(*sizes)
    seconds, (safe, _) = timed(_shipping, *data, exact=False)
    limit = max(20 * seconds, 20)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", wd.AccuracyWarning)  # the note gives the gap
        problem, risk = _shipping(*data, exact=True, time_limit=limit)
    check_no_worse(wd.certify(risk).upper, 0.1, "the chance constraint", rtol=1e-9)
    gap = 1 - problem.bounds.lower / problem.value
    note = f"{problem.value:.2f} against {safe.value:.2f}, feasibility proven; gap {gap:.0%}"
    work = f"Shipping {sizes}, {limit:.0f} s limit: cost as a share of the CVaR form's"
    yield Row(work, 100 * problem.value / safe.value, target=at_most(88), unit="%", note=note)


CASES = {
    "power-flow": Case(power_flow, peer="pypower"),
    "power-flow-joint": Case(power_flow_joint, peer="pypower"),
    "scalar-risks": Case(scalar_risks),
    "chance": Case(chance),
    "chance-anytime": Case(chance_anytime),
}
