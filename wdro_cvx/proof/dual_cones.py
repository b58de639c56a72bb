"""The dual cones K*: how to get inside one, and how to move without leaving it.

Each function takes the points of one block as a table, one cone to a row.
"""

from __future__ import annotations

import numpy as np
from scipy.special import rel_entr

from wdro_cvx._backend.cones import Cone, square, triangle
from wdro_cvx._backend.numerics import Array, lengths, ratio

Triplets = tuple[Array, Array, Array]  # places in the cone, directions, and each cone's values


def retract(cone: Cone, z: Array) -> Array:
    """A nearby point of the dual cone; the same point if it is inside."""
    z = z.copy()
    if cone.kind == "nonnegative":
        z = np.maximum(z, 0)
    elif cone.kind == "second-order":
        z[:, 0] = np.maximum(z[:, 0], lengths(z[:, 1:], 2))
    elif cone.kind == "rotated":
        every, larger, half = (
            np.arange(len(z)),
            z[:, :2].argmax(axis=1),
            lengths(z[:, 2:], 2) ** 2 / 2,
        )
        z[every, larger] = np.maximum(z[every, larger], np.sqrt(half))
        z[every, 1 - larger] = np.maximum(z[every, 1 - larger], ratio(half, z[every, larger]))
    elif cone.kind == "exponential":  # u ≤ 0 ≤ w, and v ≥ u − u·log(−u/w)
        z[:, 2] = np.maximum(z[:, 2], 0)
        z[:, 0] = np.minimum(z[:, 0], 0) * (z[:, 2] > 0)
        z[:, 1] = np.maximum(z[:, 1], z[:, 0] + rel_entr(-z[:, 0], z[:, 2]))
    elif cone.kind == "power":
        z[:, :2] = np.maximum(z[:, :2], 0)
        z[:, 2] = np.clip(z[:, 2], -_mean(cone, z), _mean(cone, z))
    elif cone.kind == "semidefinite":
        root, (i, j, factors) = _root(cone, z), triangle(cone.side)
        z = (root @ root.mT)[:, i, j] * factors
    return z


def sizes(cone: Cone, z: Array) -> Array:
    """For each entry, the size of which a small share moves the point by little in the cone."""
    sizes = np.abs(z)
    if cone.kind == "second-order":
        sizes[:] = sizes[:, :1]
    elif cone.kind == "rotated":
        sizes[:, 2:] = np.sqrt(2 * z[:, :1] * z[:, 1:2])
    elif cone.kind == "exponential":
        sizes[:, 1] += sizes[:, 0]
    elif cone.kind == "power":
        sizes[:, 2] = _mean(cone, z)
    elif cone.kind == "semidefinite":
        i, j, _ = triangle(cone.side)
        roots = np.sqrt(sizes[:, i == j])
        sizes = roots[:, i] * roots[:, j]
    return sizes


def directions(cone: Cone, z: Array) -> Triplets:
    """Directions that stay inside to first order: along the boundary, or no further than it is.

    Their lengths are square roots of the entries' sizes, so a least-norm step changes small
    entries by little.
    """
    if cone.kind == "nonnegative":
        return np.zeros(1, dtype=np.intp), np.zeros(1, dtype=np.intp), np.sqrt(z)
    if cone.kind == "semidefinite":  # Z = LLᵀ moves by LSᵀ + SLᵀ, for each entry (a, k) of S
        root, (places, factors) = _root(cone, z), square(cone.side)
        root = root[:, :, root.any(axis=(0, 1))]
        a, j, k = np.indices((cone.side, *root.shape[1:])).reshape(3, -1)
        values = root[:, j, k] * np.where(a == j, 2, 1 / factors[a, j])
        return places[a, j], a * root.shape[2] + k, values

    # One entry is at least a smooth function of the others: it follows them, and has its own room.
    weights, every = sizes(cone, z), np.arange(cone.size)
    slopes, follower = np.zeros_like(z), {"exponential": 1, "power": 2}.get(cone.kind, 0)
    if cone.kind == "second-order":
        slopes, room = ratio(z, z[:, :1]), z[:, 0] - lengths(z[:, 1:], 2)
    elif cone.kind == "rotated":
        slopes, least = ratio(z, z[:, 1:2]), ratio(lengths(z[:, 2:], 2) ** 2, 2 * z[:, 1])
        slopes[:, 1], room = -ratio(least, z[:, 1]), z[:, 0] - least
        # Where the first factor is the larger, the second follows instead.
        swap = np.append([1, 0], every[2:])
        if (turned := z[:, 0] > z[:, 1]).any():
            places, columns, values = directions(cone, np.where(turned[:, None], z[:, swap], z))
            both = np.hstack([values * ~turned[:, None], values * turned[:, None]])
            return np.append(places, swap[places]), np.tile(columns, 2), both
    elif cone.kind == "exponential":
        entropy = rel_entr(-z[:, 0], z[:, 2])
        slopes[:, 0], slopes[:, 2] = ratio(entropy, z[:, 0]), ratio(z[:, 0], z[:, 2])
        room = z[:, 1] - z[:, 0] - entropy
    else:
        slopes[:, :2] = ratio(z[:, 2:] * [cone.exponent, 1 - cone.exponent], z[:, :2])
        room = weights[:, 2] - np.abs(z[:, 2])
    weights[:, follower], slopes[:, follower] = np.maximum(room, 0), 0
    roots = np.sqrt(weights)
    places = np.append(every, np.full(cone.size, follower))
    return places, np.tile(every, 2), np.hstack([roots, slopes * roots])


def from_primal(cone: Cone) -> Array | None:
    """A matrix that maps the cone onto its dual; None if it is its own."""
    if cone.kind == "exponential":
        return np.array([[0.0, -1, 0], [-1, -1, 0], [0, 0, 1]])
    return np.diag([cone.exponent, 1 - cone.exponent, 1]) if cone.kind == "power" else None


def _mean(cone: Cone, z: Array) -> Array:
    share = cone.exponent
    return (z[:, 0] / share) ** share * (z[:, 1] / (1 - share)) ** (1 - share)


def _root(cone: Cone, z: Array) -> Array:
    """L with LLᵀ the matrix, less its negative eigenvalues."""
    places, factors = square(cone.side)
    matrices = z[:, places] * factors
    # With a unit diagonal, small entries keep their digits. Noise does not allow that.
    roots = np.sqrt(np.abs(matrices.diagonal(axis1=1, axis2=2)))
    is_sound = (np.abs(matrices) <= 1.01 * roots[:, None] * roots[:, :, None]).all(axis=(1, 2))
    roots[~is_sound] = 1
    values, vectors = np.linalg.eigh(ratio(matrices, roots[:, None] * roots[:, :, None]))
    values[values < 1e-15 * cone.side * values[:, -1:]] = 0
    return roots[:, :, None] * vectors * np.sqrt(np.maximum(values, 0))[:, None]
