"""Where to start ascents: the most promising of many probes along rays and at far points."""

from __future__ import annotations

import numpy as np
from scipy.stats import qmc

from wdro_cvx._backend.numerics import Array, blocks, lengths, ratio
from wdro_cvx.families.general.ascent import Candidates, argmax_by_row
from wdro_cvx.families.general.inner_problem import InnerProblem, right_inverse

KEPT = 4  # distinct local maxima for each row
_STARTS = 4  # new ones for each row, from rays and again from far points
_FEW_ROWS, _RAYS = 200, {True: 8, False: 3}  # by whether the rows are few: a probe costs a pass
_PROBES, _PROBES_EACH = 40_000, (4, 256)  # at far points: for all the rows, and limits for each
_LENGTHS = np.array([0.5, 1.0, 2.0, 4.0, 10.0, 100.0])  # along a ray, in ``InnerProblem.unit``
_RADII = np.array([0.4, 0.7, 1.0, 3.0])  # the same for p = inf; the last slides along a facet
_SMALL_RADIUS = 0.3  # in units; such a radius is tried as a length too
_MARGIN = 3.0  # units around the samples, which stand for an open side of the support
_OVERHANG = 0.1  # of the support's width: it puts points on its edges, where a convex loss peaks
_APART = 0.02  # of their length: closer shifts are one local maximum
_ROUNDING = 1e-13  # of the loss


def directions(inner: InnerProblem, count: int) -> Array:
    """Opposite pairs of unit shifts: along the loss's forms, the axes, then at random."""
    transport, forms = inner.transport, inner.loss.forms()
    rank = int(transport.free.sum())
    along = np.zeros((0, transport.rank)) if forms is None else transport.pull(forms)
    along = along[np.argsort(-lengths(along, 2))[: max(count // 2, 1)]]
    axes = np.eye(transport.rank)[transport.free][: rank if rank <= count else 0]
    drawn = np.random.default_rng(0).standard_normal((count * (rank > 1), transport.rank))
    rays = transport.steepest(np.vstack([along, axes, drawn]) * transport.free)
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
    rays, steps = directions(inner, _RAYS[count <= _FEW_ROWS]), _lengths(inner)
    far = _far_points(inner, int(np.clip(_PROBES // count, *_PROBES_EACH)))
    points, inverse, parts = np.vstack([high_points, far]), right_inverse(transport.matrix), []
    width = (len(rays) * len(steps) + len(points)) * (transport.rank + inner.facets) // 4
    for block in blocks(count, width, least=1):
        rows = wanted[block]
        gradients = np.nan_to_num(inner.at_samples[1][rows], posinf=1e100, neginf=-1e100)
        own, shared = transport.steepest(gradients), np.broadcast_to(rays, (len(rows), *rays.shape))
        fan = np.concatenate([own[:, None], -own[:, None], shared], axis=1)
        jumps = (points - inner.data[rows, None, : transport.size]) @ inverse.T
        parts.append(_promising(inner, rows, fan[:, :, None] * steps[:, None], multiplier))
        parts.append(_promising(inner, rows, jumps[:, :, None], multiplier))
        if inner.is_late:
            break
    return Candidates.join(parts)


def _lengths(inner: InnerProblem) -> Array:
    radius = inner.transport.radius
    if inner.transport.p == np.inf:
        return radius * _RADII
    far = inner.unit * _LENGTHS
    return np.append(far, radius) if radius < _SMALL_RADIUS * inner.unit else far


def _far_points(inner: InnerProblem, count: int) -> Array:
    """Other samples, and points spread evenly over the support near them."""
    transport = inner.transport
    samples = inner.data[:, : transport.size]
    margin = _MARGIN * inner.unit * transport.slope_norm(transport.matrix)
    lower, upper = transport.hull
    lower = np.where(np.isfinite(lower), lower, samples.min(axis=0) - margin)
    upper = np.where(np.isfinite(upper), upper, samples.max(axis=0) + margin)
    even = qmc.Halton(transport.size, scramble=False).random(count)
    even = lower + np.clip((1 + 2 * _OVERHANG) * even - _OVERHANG, 0, 1) * (upper - lower)
    return np.vstack([samples[:: 4 * len(samples) // count + 1], even])


def _promising(inner: InnerProblem, rows: Array, probes: Array, multiplier: float) -> Candidates:
    """Of probes (rows, rays, lengths, rank): the best length along each row's best rays."""
    _, rays, steps, rank = probes.shape
    owners = rows.repeat(rays * steps)
    shifts = inner.confine(owners, probes.reshape(-1, rank))
    nets = inner.values(owners, shifts) - multiplier * inner.transport.cost(shifts)
    nets = nets.reshape(-1, steps)
    places = (np.arange(len(nets)) * steps + nets.argmax(axis=1)).reshape(len(rows), rays)
    order = np.argsort(-nets.ravel()[places], axis=1)[:, :_STARTS]
    chosen = np.take_along_axis(places, order, axis=1).ravel()
    chosen = chosen[nets.ravel()[chosen] > -np.inf]
    return Candidates.at(inner, owners[chosen], shifts[chosen])


def distinct(inner: InnerProblem, candidates: Candidates) -> Array:
    """The places of each row's few best candidates that stand apart."""
    left, kept, nets = np.arange(len(candidates.rows)), [], candidates.net
    spans = inner.transport.radius + lengths(candidates.shifts, 2)
    for _ in range(KEPT):
        kept.append(best := left[argmax_by_row(candidates.rows[left], nets[left])])
        own = best[np.searchsorted(candidates.rows[best], candidates.rows[left])]
        apart = ratio(lengths(candidates.shifts[left] - candidates.shifts[own], 2), spans[own])
        # Equal values at different places are a ridge or a plateau, of which one point will do.
        level = nets[left] >= nets[own] - _ROUNDING * np.abs(candidates.loss[own])
        left = left[(apart > _APART) & ~level]
    return np.concatenate(kept)
