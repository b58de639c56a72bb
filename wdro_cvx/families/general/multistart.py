"""Where to start climbing: the most promising of many probes along rays and at far points."""

from __future__ import annotations

import numpy as np
from scipy.stats import qmc

from wdro_cvx._backend.numerics import Array, blocks, lengths, ratio
from wdro_cvx.families.general.ascent import Candidates, leaders
from wdro_cvx.families.general.inner_problem import InnerProblem

_STARTS = 4  # new ones for each row, from rays and again from far points
KEPT = 4  # distinct local maxima for each row
_PROBES = 40_000  # at far points, for all the rows together


def directions(inner: InnerProblem, count: int) -> Array:
    """Opposite pairs of unit shifts: along the loss's forms, the axes, then at random."""
    transport, forms = inner.transport, inner.field.forms()
    rank = int(inner.transport.free.sum())
    along = np.zeros((0, transport.rank)) if forms is None else transport.pull(forms)
    along = along[np.argsort(-lengths(along, 2))[: max(count // 2, 1)]]
    axes = np.eye(transport.rank)[inner.transport.free][: rank if rank <= count else 0]
    drawn = np.random.default_rng(0).standard_normal((count * (rank > 1), transport.rank))
    rays = transport.steepest(np.vstack([along, axes, drawn]) * inner.transport.free)
    rays = rays[rays.any(axis=1)]
    rays *= np.sign(rays[np.arange(len(rays)), (rays != 0).argmax(axis=1)])[:, None]
    first = np.unique(rays.round(9) + 0.0, axis=0, return_index=True)[1]
    rays = rays[np.sort(first)[:count]]
    return np.vstack([rays, -rays])


def starting_points(
    inner: InnerProblem, wanted: Array, multiplier: float, high_points: Array
) -> Candidates:
    """``high_points`` are points of the support where the loss is known to be high."""
    transport, count = inner.transport, len(wanted)
    rays = directions(inner, 8 if count <= 200 else 3)
    ladder = _ladder(inner)
    points = np.vstack([high_points, _far_points(inner, int(np.clip(_PROBES // count, 4, 256)))])
    inverse, parts = np.linalg.pinv(transport.matrix), []
    for block in blocks(count, (len(rays) * len(ladder) + len(points)) * transport.rank // 4):
        rows = wanted[block]
        own = transport.steepest(np.nan_to_num(inner.at_rest[1][rows], posinf=1e100, neginf=-1e100))
        shared = np.broadcast_to(rays, (len(rows), *rays.shape))
        fan = np.concatenate([own[:, None], -own[:, None], shared], axis=1)
        jumps = (points - inner.data[rows, None, : transport.size]) @ inverse.T
        parts.append(_promising(inner, rows, fan[:, :, None] * ladder[:, None], multiplier))
        parts.append(_promising(inner, rows, jumps[:, :, None], multiplier))
    return Candidates.join(parts)


def _ladder(inner: InnerProblem) -> Array:
    radius = inner.transport.radius
    if inner.transport.p == np.inf:
        return radius * np.array([0.4, 0.7, 1.0, 3.0])  # the last slides along the support's edge
    far = inner.unit * np.array([0.5, 1.0, 2.0, 4.0, 10.0, 100.0])
    return np.append(far, radius) if radius < 0.3 * inner.unit else far


def _far_points(inner: InnerProblem, count: int) -> Array:
    """Other samples, and points spread evenly over the support near them."""
    transport = inner.transport
    samples = inner.data[:, : transport.size]
    margin = 3 * inner.unit * transport.slope_norm(transport.matrix)
    lower, upper = transport.hull
    lower = np.where(np.isfinite(lower), lower, samples.min(axis=0) - margin)
    upper = np.where(np.isfinite(upper), upper, samples.max(axis=0) + margin)
    even = qmc.Halton(transport.size, scramble=False).random(count)
    # Stretched, so that some fall on the edges, where a convex loss is support_function.
    even = lower + np.clip(1.2 * even - 0.1, 0, 1) * (upper - lower)
    return np.vstack([samples[:: 4 * len(samples) // count + 1], even])


def _promising(inner: InnerProblem, rows: Array, probes: Array, multiplier: float) -> Candidates:
    """Of probes (rows, families, members, rank): the best member of each row's best families."""
    _, families, members, rank = probes.shape
    owners = rows.repeat(families * members)
    shifts = inner.confine(owners, probes.reshape(-1, rank))
    nets = inner.values(owners, shifts) - multiplier * inner.transport.cost(shifts)
    nets = nets.reshape(-1, members)
    places = (np.arange(len(nets)) * members + nets.argmax(axis=1)).reshape(len(rows), families)
    order = np.argsort(-nets.ravel()[places], axis=1)[:, :_STARTS]
    chosen = np.take_along_axis(places, order, axis=1).ravel()
    chosen = chosen[nets.ravel()[chosen] > -np.inf]
    return Candidates.at(inner, owners[chosen], shifts[chosen])


def distinct(inner: InnerProblem, candidates: Candidates) -> Array:
    """The places of each row's few best candidates that stand apart."""
    left, kept = np.arange(len(candidates.rows)), []
    spans = inner.transport.radius + lengths(candidates.shifts, 2)
    for _ in range(KEPT):
        kept.append(top := left[leaders(candidates.rows[left], candidates.net[left])])
        own = top[np.searchsorted(candidates.rows[top], candidates.rows[left])]
        apart = ratio(lengths(candidates.shifts[left] - candidates.shifts[own], 2), spans[own])
        # Equal heights at different places are a ridge or a plateau, of which one point will do.
        level = candidates.net[left] >= candidates.net[own] - 1e-13 * np.abs(candidates.loss[own])
        left = left[(apart > 0.02) & ~level]
    return np.concatenate(kept)
