"""The chance constraint in terms of the samples' distances to the unsafe set.

sup P(unsafe) ≤ α exactly when moving the nearest α of the mass there costs at least ρᵖ (Chen, Kuhn
and Wiesemann 2024, theorem 1). For p = inf, when at most α of the mass is within ρ of it.
"""

from __future__ import annotations

import numpy as np
from scipy.optimize import brentq

from wdro_cvx._backend.numerics import Array, top_mass
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.risks.quantile import MASS_ROUNDING

_ROOT_TOL = 1e-15  # of the bracket


def least_shift(distances: Array, weights: Array, alpha: float, radius: float, p: float) -> float:
    """The least number to add to signed distances so that they meet the constraint, for p < inf."""
    mass = top_mass(-distances, weights, alpha)
    near, mass = distances[mass > 0] / radius, mass[mass > 0]
    if np.isinf(near).any():
        if near.max() == np.inf or near.max() == -np.inf:
            return -float(near.max())
        near, mass = near[near > -np.inf], mass[near > -np.inf]
    near, top = near - near.max(), near.max()

    def surplus(shift: float) -> float:
        return float(mass @ np.maximum(near + shift, 0) ** p) ** (1 / p) - 1

    high = 2 * mass[near.argmax()] ** (-1 / p)  # the farthest alone is then enough
    return float((brentq(surplus, 0, high, xtol=_ROOT_TOL * high) - top) * radius)


def allowed_mass(alpha: float, *, is_strict: bool) -> float:
    """The most that may be given up: below α if the rest must still pay for the radius."""
    return alpha * (1 - MASS_ROUNDING if is_strict else 1 + MASS_ROUNDING)


def quantiles(table: Array, weights: Array, mass: float) -> Array:
    """For each row, the largest value that some sample reaches once ``mass`` has been given up."""
    order = np.argsort(-table, axis=1)
    skipped = (np.cumsum(weights[order], axis=1) <= mass).sum(axis=1)
    rows = np.arange(len(table))
    return table[rows, order[rows, np.minimum(skipped, len(weights) - 1)]]


def worst_quantiles(
    table: Array, norms: Array, weights: Array, alpha: float, transport: Transport
) -> Array:
    """With no support: the worst value at risk of affine losses, from their values and norms."""
    radius, p = transport.radius, transport.p
    found = quantiles(table, weights, allowed_mass(alpha, is_strict=False))
    if p == np.inf or not radius:
        return found + radius * norms
    for row in np.flatnonzero(norms):
        found[row] = norms[row] * least_shift(-table[row] / norms[row], weights, alpha, radius, p)
    return found


def least_gap(weights: Array, alpha: float) -> float:
    """At most α less the mass of any set of samples that has less; 0 if the weights differ."""
    if weights.min() < weights.max() * (1 - MASS_ROUNDING):
        return 0.0
    return alpha - np.floor(allowed_mass(alpha, is_strict=True) * len(weights)) / len(weights)


def groups_with_a_safe_one(weights: Array, alpha: float) -> list[Array]:
    """Disjoint sets of samples, too many for unsafe ones of mass α to be in all."""
    order = np.argsort(weights, kind="stable")
    order = order[weights[order] > 0]
    count = 1 + int((np.cumsum(weights[order]) <= allowed_mass(alpha, is_strict=False)).sum())
    return [order[k::count] for k in range(min(count, len(order)))]
