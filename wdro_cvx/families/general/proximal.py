"""The proximal map of the cost: minimise ½‖u − z‖² + weight·‖u‖ᵖ within a box around 0.

For p = inf, the cost is the limit ‖u‖ ≤ radius. Each case works on |z| and the room on its side.
"""

import numpy as np

from wdro_cvx._backend.numerics import Array, decreasing_root, lengths, ratio
from wdro_cvx.ambiguity.transport import Transport

_NEWTON_STEPS, _NEWTON_TOLERANCE = 50, 1e-9  # the next step would be its square


def proximal(transport: Transport, targets: Array, weights: Array, down: Array, up: Array) -> Array:
    sizes, rooms = np.abs(targets), np.where(targets > 0, up, down)
    if transport.p == transport.norm or sizes.shape[1] == 1:
        amounts = np.minimum(_shrink(transport, sizes, weights[:, None]), rooms)
    else:
        amounts = _BY_NORM[transport.norm](transport, sizes, rooms, weights)
    return np.sign(targets) * amounts


def _shrink(transport: Transport, size: Array, weight: Array) -> Array:
    """The same on a half-line: the r with r + weight·p·rᵖ⁻¹ = size."""
    p = transport.p
    if p == np.inf:
        return np.minimum(size, transport.radius)
    if p == 1:
        return np.maximum(size - weight, 0)
    if p == 2:
        return size / (1 + 2 * weight)
    with np.errstate(all="ignore"):
        length = np.minimum(size, ratio(size, weight * p) ** (1 / (p - 1)))
        # The left side is convex in log r, so Newton's method descends from above. scipy's
        # elementwise root finder takes over a millisecond a call, and each step of an ascent calls.
        for _ in range(_NEWTON_STEPS):
            marginal = weight * p * length ** (p - 1)
            step = np.where(
                length > 0, (length + marginal - size) / (length + (p - 1) * marginal), 0.0
            )
            length = length * np.exp(-step)
            if not (step > _NEWTON_TOLERANCE).any():
                break
    return length


def _scaled(transport: Transport, sizes: Array, rooms: Array, weights: Array) -> Array:
    """ℓ2: u = min(α·z, room)."""
    p, length = transport.p, lengths(sizes, 2)
    alphas = ratio(_shrink(transport, length, weights), length)
    held = np.flatnonzero((alphas[:, None] * sizes > rooms).any(axis=1))
    if len(held):
        own, limits, weight = sizes[held], rooms[held], weights[held]

        def surplus(alpha: Array) -> Array:
            rate = lengths(np.minimum(own, ratio(limits, alpha[:, None])), 2)
            if p == np.inf:
                return transport.radius - rate * alpha
            return rate * (1 - alpha) - weight * p * (rate * alpha) ** (p - 1)

        alphas[held] = decreasing_root(surplus, np.zeros(len(held)), np.ones(len(held)))
    return np.minimum(alphas[:, None] * sizes, rooms)


def _thresholded(transport: Transport, sizes: Array, rooms: Array, weights: Array) -> Array:
    """ℓ1: u = clip(z − τ, 0, room), whose length is linear in τ between knots."""
    p, count = transport.p, len(sizes)
    knots = np.hstack([sizes, np.maximum(sizes - rooms, 0)])
    order = np.argsort(-knots, axis=1, kind="stable")
    knots = np.take_along_axis(knots, order, axis=1)
    moving = np.cumsum(np.where(order < sizes.shape[1], 1, -1), axis=1)
    totals = np.zeros_like(knots)
    totals[:, 1:] = np.cumsum(moving[:, :-1] * -np.diff(knots, axis=1), axis=1)
    with np.errstate(over="ignore"):
        short = (
            totals <= transport.radius
            if p == np.inf
            else weights[:, None] * p * totals ** (p - 1) <= knots
        )
    last = np.arange(count), short.sum(axis=1) - 1
    knot, total, moving = knots[last], totals[last], moving[last]
    extra = _shrink(transport, total + moving * knot, moving * weights) - total
    return np.clip(sizes - knot[:, None] + (extra / np.maximum(moving, 1))[:, None], 0, rooms)


def _capped(transport: Transport, sizes: Array, rooms: Array, weights: Array) -> Array:
    """ℓ∞: u = min(z, room, r), where the entries held at r share the cost."""
    ends = np.minimum(sizes, rooms)
    order, counts = np.argsort(-ends, axis=1), np.arange(1, sizes.shape[1] + 1)
    means = np.cumsum(np.take_along_axis(sizes, order, axis=1), axis=1) / counts
    wanted = _shrink(transport, means, weights[:, None] / counts)
    cap = np.minimum(wanted, np.take_along_axis(ends, order, axis=1)).max(axis=1)
    return np.minimum(ends, cap[:, None])


_BY_NORM = {1.0: _thresholded, 2.0: _scaled, np.inf: _capped}
