"""The best move of an affine loss inside a box: maximise g·u − λ‖u‖ᵖ over 0 ≤ u ≤ room."""

import numpy as np

from wdro_cvx._backend.numerics import Array, decreasing_root, lengths, ratio
from wdro_cvx.ambiguity.transport import Transport


def box_shifts(
    transport: Transport, rooms: tuple[Array, Array], gradients: Array, multiplier: Array | float
) -> Array:
    """For one gradient in the shift or one for each row, and each λ above its growth rate."""
    gradients, multipliers = np.atleast_2d(gradients), np.reshape(multiplier, (-1, 1))
    shifts, live = np.zeros(rooms[0].shape), np.flatnonzero(gradients.any(axis=0))
    if not len(live):
        return shifts
    gradients = gradients[:, live]
    room = np.where(gradients > 0, rooms[1][:, live], np.where(gradients < 0, rooms[0][:, live], 0))
    if transport.p == transport.norm:
        amounts = np.minimum(transport.free_length(np.abs(gradients), multipliers), room)
    else:
        amounts = _BY_NORM[transport.norm](transport, np.abs(gradients), room, multipliers)
    shifts[:, live] = amounts * np.sign(gradients)
    return shifts


def affine_gains(
    transport: Transport, rooms: tuple[Array, Array] | None, gradients: Array, multipliers: Array
) -> Array:
    """The maximum itself, for a gradient and any multiplier for each row; it may be infinite."""
    gains = transport.free_gain(transport.slope_norm(gradients), np.maximum(multipliers, 0))
    if rooms is not None:
        endless = gradients * np.isinf(np.where(gradients > 0, rooms[1], rooms[0]))
        growth_rates = transport.slope_norm(endless) * (transport.p == 1)
        held = np.flatnonzero((multipliers > growth_rates) | (transport.p == np.inf))
        own = rooms[0][held], rooms[1][held]
        shifts = box_shifts(transport, own, gradients[held], multipliers[held])
        gains[held] = (shifts * gradients[held]).sum(axis=1) - multipliers[held] * transport.cost(
            shifts
        )
    return np.where((multipliers >= 0) & ~np.isnan(gains), gains, np.inf)


def _steepest_first(transport: Transport, slopes: Array, rooms: Array, multipliers: Array) -> Array:
    order = np.argsort(-slopes, axis=1)
    earlier = np.cumsum(np.take_along_axis(rooms, order[:, :-1], axis=1), axis=1)
    used = np.zeros_like(rooms)
    np.put_along_axis(used, order[:, 1:], earlier, axis=1)
    wanted = transport.free_length(slopes, multipliers)
    with np.errstate(invalid="ignore"):
        return np.where(wanted > used, np.minimum(wanted - used, rooms), 0.0)


def _all_together(transport: Transport, slopes: Array, rooms: Array, multipliers: Array) -> Array:
    order = np.argsort(-rooms, axis=1)
    totals = np.cumsum(np.take_along_axis(slopes, order, axis=1), axis=1)
    wanted = transport.free_length(totals, multipliers)
    length = np.minimum(wanted, np.take_along_axis(rooms, order, axis=1)).max(axis=1, initial=0)
    return np.minimum(length[:, None], rooms)


def _along_gradient(transport: Transport, slopes: Array, rooms: Array, multipliers: Array) -> Array:
    """u = min(α·g, room), where a longer move gains ‖u‖/α per unit of length."""
    p = transport.p

    def surplus(alpha: Array) -> Array:
        rate = lengths(np.minimum(slopes, ratio(rooms, alpha[:, None])), 2)
        if p == np.inf:
            return transport.radius - rate * alpha
        return rate - p * multipliers[:, 0] * (rate * alpha) ** (p - 1)

    stops = ratio(rooms, slopes)
    high = np.where(np.isfinite(stops), stops, 0).max(axis=1, initial=0)
    if (endless := np.isinf(rooms).any(axis=1)).any():
        high = np.where(endless & (high == 0), ratio(transport.radius, slopes.max(axis=1)), high)
        for _ in range(100):
            if not (short := endless & (surplus(high) > 0)).any():
                break
            high[short] *= 16
    return np.minimum(decreasing_root(surplus, np.zeros(len(rooms)), high)[:, None] * slopes, rooms)


_BY_NORM = {1.0: _steepest_first, 2.0: _along_gradient, np.inf: _all_together}
