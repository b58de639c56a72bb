"""Worst cases of many affine pieces a·ξ + b at once, at fixed decisions, in closed form."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from wdro_cvx._backend.numerics import Array, blocks, product, ratio
from wdro_cvx.ambiguity.supports.region import Region
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.proof.affine_in_box import box_shifts
from wdro_cvx.risks.measure import RiskMeasure


def slope_norms(transport: Transport, slopes: Array) -> Array:
    """‖a‖*, the most that each piece gains from a shift of length 1."""
    return transport.slope_norm(transport.pull(slopes[:, : transport.size]))


def spectrum_norm(measure: RiskMeasure, p: float) -> float:
    """‖φ‖ in L^q, for the measure's spectrum φ and the exponent q conjugate to p.

    A loss with Lipschitz constant L has a worst case of at most its empirical risk plus ρ·L·‖φ‖,
    by Hölder's inequality. With no support that is exact for an affine loss, and for any convex
    loss if p = 1 (Pflug, Pichler and Wozabal 2012; Esfahani and Kuhn 2018, theorem 6.3).
    """
    factors = np.array([branch.factor for branch in measure.branches])
    if p == 1 or not (top := factors.max()):
        return float(factors.max())
    masses = np.concatenate(measure.split([np.zeros(1) for _ in factors], np.ones(1)).masses)
    conjugate = 1 / (1 - 1 / p)
    return float(top * (masses @ (factors / top) ** conjugate) ** (1 / conjugate))


def is_local(transport: Transport) -> bool:
    """Whether all of a sample's mass stays within the radius of it."""
    return transport.p == np.inf or not transport.radius


def reaches_everywhere(transport: Transport) -> bool:
    """Whether a little of any sample's mass can go to any point of the support."""
    if is_local(transport) or not transport.movable.all():
        return False
    rows = transport.matrix / np.abs(transport.matrix).max(axis=1, keepdims=True)
    return transport.scale.ndim == 1 or bool(np.linalg.matrix_rank(rows) == transport.size)


def has_closed_suprema(transport: Transport) -> bool:
    """Whether ``suprema`` and ``local_maxima`` apply."""
    if transport.region is None or not transport.radius or reaches_everywhere(transport):
        return True
    return transport.box is not None and not transport.region.is_discrete


def local_maxima(transport: Transport, slopes: Array, offsets: Array, data: Array) -> Array:
    """For a local transport: each piece's maximum within reach of each row, (pieces, rows)."""
    values = slopes @ data.T + offsets[:, None]
    if transport.region is None or not transport.radius:
        return values + transport.radius * slope_norms(transport, slopes)[:, None]
    rooms = transport.rooms(data)
    for own, gradient in zip(values, transport.pull(slopes[:, : transport.size]), strict=True):
        own += box_shifts(transport, rooms, gradient, 0.0) @ gradient
    return values


class Suprema(NamedTuple):
    values: Array
    origins: Array  # the row of data whose mass reaches each
    points: Array  # where it lands; if the value is infinite, a ray along which it rises


def suprema(
    transport: Transport, slopes: Array, offsets: Array, data: Array, noise: Array
) -> Suprema:
    """The largest value of each piece wherever the ball can put mass.

    For finite p that is the support function in the coordinates that move, at the worst sample
    in the rest. A slope does not rise towards an open side if an error of ``noise`` in each of its
    entries explains the rise: no solver makes terms cancel exactly.
    """
    if is_local(transport):
        return _local_suprema(transport, slopes, offsets, data)
    size, extents = transport.size, np.abs(data[:, : transport.size]).max(axis=0)
    extents = np.where(extents > 0, extents, transport.radius * abs(transport.matrix).max(axis=1))
    is_affine_space = transport.region is None and not reaches_everywhere(transport)
    moving = slopes[:, :size] * transport.movable * (not is_affine_space)
    fixed = slopes - np.pad(moving, ((0, 0), (0, data.shape[1] - size)))
    origins = np.concatenate(
        [(fixed[part] @ data.T).argmax(axis=1) for part in blocks(len(slopes), len(data), least=1)]
    )
    points = data[origins]
    values = (fixed * points).sum(axis=1) + offsets
    if is_affine_space:
        steps = transport.matrix.T[transport.free]
        steps = steps / ratio(np.abs(steps), extents).max(axis=1, keepdims=True)
        rises = slopes[:, :size] @ steps.T
        rises[np.abs(rises) <= noise @ np.abs(steps.T)] = 0
        gains = np.where(rises.any(axis=1), np.inf, 0.0)
        ends = np.where(np.isinf(gains)[:, None], np.sign(rises) @ steps, points[:, :size])
    elif transport.region is None or (transport.region.box and not transport.region.is_discrete):
        ends = np.where(moving > 0, *transport.hull[::-1])
        is_noise = np.isinf(ends) & (np.abs(moving) <= noise)
        ends = np.where(is_noise | (moving == 0), points[:, :size], ends)
        gains = product(moving, ends).sum(axis=1)
        ends = np.where(np.isinf(gains)[:, None], np.sign(ends) * np.isinf(ends) * extents, ends)
    else:
        gains, ends = _support_function(transport.region, moving, extents, noise)
    points[:, :size], points[np.isinf(gains), size:] = ends, 0
    return Suprema(values + gains, origins, points)


def _local_suprema(transport: Transport, slopes: Array, offsets: Array, data: Array) -> Suprema:
    values, origins = np.empty(len(offsets)), np.empty(len(offsets), dtype=np.intp)
    for part in blocks(len(offsets), len(data), least=1):
        table = local_maxima(transport, slopes[part], offsets[part], data)
        values[part], origins[part] = table.max(axis=1), table.argmax(axis=1)
    points, gradients = data[origins], transport.pull(slopes[:, : transport.size])
    if transport.box and transport.radius:
        shifts = box_shifts(transport, transport.rooms(points), gradients, 0.0)
    else:
        shifts = transport.radius * transport.steepest(gradients)
    return Suprema(values, origins, transport.moved(points, shifts))


def _support_function(
    region: Region, slopes: Array, extents: Array, noise: Array
) -> tuple[Array, Array]:
    """A slope that rises along a ray by no more than noise is first projected off that ray."""
    (gains, ends), slopes = region.maximise(slopes), slopes.copy()
    for _ in range(len(extents)):
        rays = ratio(ends, extents)
        rays = ratio(rays, np.linalg.norm(rays, axis=1, keepdims=True))
        rises = (slopes * extents * rays).sum(axis=1)
        if not len(
            rows := np.flatnonzero(np.isinf(gains) & (rises <= (noise * extents).sum(axis=1)))
        ):
            break
        projected = slopes[rows] - rises[rows, None] * ratio(rays[rows], extents)
        slopes[rows] = projected * (np.abs(projected) > noise[rows])
        gains[rows], ends[rows] = region.maximise(slopes[rows])
    return gains, ends
