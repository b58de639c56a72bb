"""Networks with uncertain limits: a power grid with wind, and shipping to uncertain demand."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Grid:
    """In MW. A line's flow is `by_generator @ output + by_farm @ error + base_flow`."""

    by_generator: np.ndarray
    by_farm: np.ndarray
    base_flow: np.ndarray
    line_limits: np.ndarray
    capacity: np.ndarray
    prices: np.ndarray  # linear and quadratic, for each generator
    net_load: float
    errors: np.ndarray  # samples of the wind forecast's errors


def power_grid(case, farms, n):
    """An IEEE test case from pypower, with wind at the largest loads that covers 30% of them all.

    The cases have no line limits, so each line gets its flow under an even dispatch, plus a margin.
    """
    from pypower import api
    from pypower.idx_brch import BR_X, F_BUS, T_BUS
    from pypower.idx_bus import PD
    from pypower.idx_gen import GEN_BUS, PMAX

    data = api.ext2int(getattr(api, case)())
    load, lines, capacity = data["bus"][:, PD], data["branch"], data["gen"][:, PMAX]
    ends = np.eye(len(load))[lines[:, [F_BUS, T_BUS]].astype(int)]
    incidence = ends[:, 0] - ends[:, 1]
    flows = incidence / lines[:, [BR_X]]
    ptdf = np.zeros(flows.shape)
    ptdf[:, 1:] = flows[:, 1:] @ np.linalg.inv((incidence.T @ flows)[1:, 1:])
    ptdf[np.abs(ptdf) < 1e-9] = 0
    by_generator = ptdf[:, data["gen"][:, GEN_BUS].astype(int)]
    by_farm, forecast = ptdf[:, np.argsort(-load)[:farms]], 0.3 * load.sum() / farms
    base_flow, net_load = by_farm.sum(axis=1) * forecast - ptdf @ load, 0.7 * load.sum()
    even = by_generator @ capacity * net_load / capacity.sum() + base_flow
    rng = np.random.default_rng(0)
    errors = 0.1 * forecast * (rng.normal(size=(n, 1)) + rng.standard_t(6, (n, farms)))
    prices = data["gencost"][:, [-2, -3]].T
    limits = 1.2 * np.abs(even) + 0.7 * forecast
    return Grid(by_generator, by_farm, base_flow, limits, capacity, prices, net_load, errors)


def depots(factories, centres, n):
    """Unit costs, capacities, and samples of demand with one common factor."""
    rng = np.random.default_rng(0)
    places = 10 * rng.random((factories, 1, 2)) - 10 * rng.random((centres, 2))
    means = 10 * rng.random(centres)
    demand = means * np.exp(0.3 * rng.normal(size=(n, 1)) + 0.1 * rng.normal(size=(n, centres)))
    capacity = rng.random(factories)
    capacity *= 1.5 * demand.sum(axis=1).max() / capacity.sum()
    return np.linalg.norm(places, axis=2), capacity, demand
