"""Networks with uncertain limits: a power grid with wind, and shipping to uncertain demand."""

import numpy as np


def depots(factories, centres, n):
    """Unit costs, capacities, and samples of demand with one common factor."""
    rng = np.random.default_rng(0)
    places = 10 * rng.random((factories, 1, 2)) - 10 * rng.random((centres, 2))
    means = 10 * rng.random(centres)
    demand = means * np.exp(0.3 * rng.normal(size=(n, 1)) + 0.1 * rng.normal(size=(n, centres)))
    capacity = rng.random(factories)
    capacity *= 1.5 * demand.sum(axis=1).max() / capacity.sum()
    return np.linalg.norm(places, axis=2), capacity, demand
