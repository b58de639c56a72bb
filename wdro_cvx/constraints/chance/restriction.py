"""A convex set of decisions that meet a chance constraint, around a given decision.

With dᵢ the distance from sample i to the unsafe set, the constraint asks for t and r ≥ 0 with

    αt ≥ ρᵖ + Σ wᵢrᵢ,    dᵢᵖ ≥ t − rᵢ    (Chen, Kuhn and Wiesemann 2024).

The samples that are given up count as dᵢ = 0. For the others, dᵢ is at least the least margin over
its row's dual norm, and dᵢᵖ at least its tangent. Both bounds are tight at the given decision, so a
feasible one stays feasible and the next is no worse. A support can only lengthen the distances.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array, ratio
from wdro_cvx._backend.program import Program
from wdro_cvx.constraints.affine_block import norms
from wdro_cvx.constraints.chance.event import AffineEvent
from wdro_cvx.modeling.value_at_risk import worst_samples
from wdro_cvx.proof.affine_pieces import local_maxima
from wdro_cvx.proof.chance import least_shift, quantiles

_ON_BOUNDARY = 1e-7  # of a piece's terms: a sample this near the unsafe set is only held out of it
_FLATTEST = 1e-2  # the least slope of a tangent, against the steepest, so that rows stay scaled


def restrict(program: Program, event: AffineEvent, v: Array, extra: int, slacks: Array) -> None:
    """Give up the samples that are unsafe at v, and ``extra`` more.

    Each piece must stay its ``slacks`` below 0, since the event is closed.
    """
    rows = event.local if event.is_local else event.plain
    if event.is_local and event.is_blocked:
        rows = replace(rows, transport=replace(event.transport, region=None))
    factors = event.factors if event.shares_a_norm else event.norms(v)
    factors = np.where(factors > 0, factors, event.factors)
    if event.shares_a_norm and (now := event.norms(v).max()) > 0:
        factors = factors * (now / factors.max())
    (slopes, offsets), near = event.forms.at(v), _ON_BOUNDARY * event.batch.terms(v)[event.own]
    table, cuts = (
        local_maxima(rows.transport, slopes, offsets + near, event.data),
        rows.quantile_rows(),
    )
    is_beyond = np.zeros(len(offsets), dtype=bool)
    if event.ceilings is not None:  # a piece that no point of the box reaches is kept so
        is_beyond = offsets + event.ceilings <= near
        cuts += np.where(is_beyond, event.ceilings - rows.quantiles, 0.0)
        table[is_beyond], factors = -np.inf, factors * ~is_beyond
    distances = ratio(-table, factors[:, None]).min(axis=0)
    weights, transport = event.weights, event.transport
    if event.is_local:
        shift = max(float(quantiles(-distances[None], weights, rows.mass)[0]), 0.0)
    else:
        shift = least_shift(distances, weights, event.alpha, transport.radius, transport.p)
    distances = distances + (shift if np.isfinite(shift) else 0.0)
    unsafe = int((distances <= 0).sum()) + extra
    given_up = worst_samples(-distances, weights, rows.mass, unsafe)
    left = event.alpha - float(weights @ given_up)

    kept = ~given_up[rows.pairs[1]] & ~is_beyond[rows.pairs[0]]
    pieces, samples = (each[kept] for each in rows.pairs)
    values = Linear.stack([rows.values(program, pieces, samples), cuts])
    pieces = np.append(pieces, np.arange(cuts.height))
    values += slacks[pieces]
    if event.is_local and left < weights.min() / 2:
        program.nonpositive(values)
        return
    used, places = np.unique(samples, return_inverse=True)
    t, r = program.new(1, nonneg=True), program.new(len(used), nonneg=True)
    credits = t.tile(values.height) - Linear.stack([r.take(places), Linear.zeros(cuts.height)])
    cost = r.dot(weights[used]) - t * left
    if not event.is_local:
        norm = Linear.constant([1.0]) if event.is_fixed else program.new(1)
        if not event.is_fixed:
            bound_norms(program, event, norm, factors)
        slopes, heights = _tangents(event, distances, samples, cuts.height)
        values, credits = values * slopes, credits + norm.tile(values.height) * heights
        cost += norm * (event.alpha * event.margin)
    program.nonpositive(Linear.stack([values + credits * factors[pieces], cost]))


def bound_norms(program: Program, event: AffineEvent, norm: Linear, factors: Array) -> None:
    """‖aⱼ‖* ≤ κⱼN for each piece."""
    limits = norm.tile(len(factors)) * factors
    program.nonpositive(norms(program, event.forms, event.transport) - limits)


def _tangents(
    event: AffineEvent, distances: Array, samples: Array, cuts: int
) -> tuple[Array, Array]:
    """δ(d/δ)ᵖ ≥ slope·d − height, touching at each sample's distance; then at the quantile's."""
    p, delta = event.transport.p, event.margin
    if p == 1:
        return np.ones(len(samples) + cuts), np.zeros(len(samples) + cuts)
    top = -float(quantiles(-distances[None], event.weights, event.plain.mass)[0])
    top = top if delta < top < np.inf else delta
    points = np.append(
        np.clip(distances[samples], top * _FLATTEST ** (1 / (p - 1)), top), [top] * cuts
    )
    return p * (points / delta) ** (p - 1), (p - 1) * delta * (points / delta) ** p
