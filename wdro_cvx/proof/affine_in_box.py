"""The best move of an affine loss inside a box: maximise gᵀu − λ‖u‖ᵖ over −down ≤ u ≤ up.

Each entry moves the way that g points, so the problem is one in |g| and 0 ≤ u ≤ room. If p equals
the norm it separates by entry. Otherwise the optimality conditions give one form for each norm.
"""

import numpy as np

from wdro_cvx._backend.numerics import Array, decreasing_root, product, ratio
from wdro_cvx.ambiguity.transport import Transport


def box_shifts(
    transport: Transport, rooms: tuple[Array, Array], gradients: Array, multiplier: Array | float
) -> Array:
    """The maximisers. The gradient and λ are shared or by row; λ is above the growth rate."""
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
        unbounded = gradients * np.isinf(np.where(gradients > 0, rooms[1], rooms[0]))
        growth_rates = transport.slope_norm(unbounded) * (transport.p == 1)
        held = np.flatnonzero((multipliers > growth_rates) | (transport.p == np.inf))
        own = rooms[0][held], rooms[1][held]
        shifts = box_shifts(transport, own, gradients[held], multipliers[held])
        gains[held] = (shifts * gradients[held]).sum(axis=1) - multipliers[held] * transport.cost(
            shifts
        )
    # With p near 1 a move can be so long that its cost overflows.
    return np.where((multipliers >= 0) & (gains > -np.inf), gains, np.inf)


def _steepest_first(transport: Transport, slopes: Array, rooms: Array, multipliers: Array) -> Array:
    """ℓ1: fill the entries in order of slope, until the marginal cost passes the slope."""
    order = np.argsort(-slopes, axis=1)
    earlier = np.cumsum(np.take_along_axis(rooms, order[:, :-1], axis=1), axis=1)
    used = np.zeros_like(rooms)
    np.put_along_axis(used, order[:, 1:], earlier, axis=1)
    wanted = transport.free_length(slopes, multipliers)
    with np.errstate(invalid="ignore"):
        return np.where(wanted > used, np.minimum(wanted - used, rooms), 0.0)


def _all_together(transport: Transport, slopes: Array, rooms: Array, multipliers: Array) -> Array:
    """ℓ∞: u = min(r, room), where a longer r gains the slopes of the entries with room left."""
    order = np.argsort(-rooms, axis=1)
    totals = np.cumsum(np.take_along_axis(slopes, order, axis=1), axis=1)
    wanted = transport.free_length(totals, multipliers)
    length = np.minimum(wanted, np.take_along_axis(rooms, order, axis=1)).max(axis=1, initial=0)
    return np.minimum(length[:, None], rooms)


def _along_gradient(transport: Transport, slopes: Array, rooms: Array, multipliers: Array) -> Array:
    """ℓ2: u = min(α·g, room), where a longer move gains ‖u‖/α per unit of length.

    Between two values of α at which entries stop, ‖u‖² = α²·moving + stopped.
    """
    slopes = np.broadcast_to(slopes, rooms.shape)
    stops = np.where(slopes > 0, ratio(rooms, slopes), 0)
    order = np.argsort(stops, axis=1)
    stops, squares, at_stop = (
        np.take_along_axis(each, order, axis=1) for each in (stops, slopes**2, rooms**2)
    )
    # Column j of these holds while the first j entries have stopped.
    moving = np.pad(np.cumsum(squares[:, ::-1], axis=1)[:, ::-1], ((0, 0), (0, 1)))
    stopped = np.pad(np.cumsum(at_stop, axis=1), ((0, 0), (1, 0)))
    with np.errstate(all="ignore"):
        length = np.sqrt(stops**2 * moving[:, 1:] + stopped[:, 1:])
        passed = (length <= transport.free_length(length / stops, multipliers)) | (stops == 0)
        count = np.logical_and.accumulate(passed & np.isfinite(stops), axis=1).sum(axis=1)
        moving, stopped = (each[np.arange(len(rooms)), count] for each in (moving, stopped))
        alpha = _step_size(transport, moving, stopped, multipliers[:, 0])
    ends = np.column_stack([0 * count, stops, np.full(len(rooms), np.inf)])
    low, high = (ends[np.arange(len(rooms)), count + k] for k in (0, 1))
    alpha = np.where(moving > 0, np.fmin(np.fmax(alpha, low), high), np.inf)
    return np.minimum(product(alpha[:, None], slopes), rooms)


def _step_size(transport: Transport, moving: Array, stopped: Array, multipliers: Array) -> Array:
    """The α at which ‖u‖/α is the marginal cost pλ‖u‖ᵖ⁻¹, or ‖u‖ the radius for p = inf."""
    p = transport.p
    if p == np.inf:
        return np.sqrt(np.maximum(transport.radius**2 - stopped, 0) / moving)
    if p == 1:
        return np.sqrt(ratio(stopped, np.maximum(multipliers**2 - moving, 0)))

    def surplus(length: Array) -> Array:
        return moving * (length ** (1 - p) / (p * multipliers)) ** 2 + stopped / length**2 - 1

    low, high = (
        np.maximum(transport.free_length(np.sqrt(k * moving), multipliers), np.sqrt(k * stopped))
        for k in (1, 2)
    )
    return decreasing_root(surplus, low, high) ** (2 - p) / (p * multipliers)


_BY_NORM = {1.0: _steepest_first, 2.0: _along_gradient, np.inf: _all_together}
