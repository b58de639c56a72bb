"""Programs that every decision which meets a chance constraint satisfies.

For p = 1, with margins mᵢⱼ = −aⱼ·ξᵢ − bⱼ and dual norms κⱼN, a binary zᵢ gives sample i up:

    αt ≥ ρN + Σ wᵢrᵢ,    mᵢⱼ + Mᵢⱼzᵢ ≥ κⱼ(t − rᵢ),    rᵢ ≥ t − T(1 − zᵢ),    Σ wᵢzᵢ ≤ α.

This is the strengthened form of Ho-Nguyen, Kılınç-Karzan, Küçükyavuz and Lee (2022). For p = inf
it is the sample chance constraint with moved samples, which also relaxes any other order.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array, blocks, product, ratio
from wdro_cvx._backend.program import Program
from wdro_cvx.constraints.chance.event import AffineEvent, SampleRows, slope_ranges
from wdro_cvx.constraints.chance.restriction import bound_norms
from wdro_cvx.proof.affine_pieces import slope_norms
from wdro_cvx.proof.chance import least_gap, quantiles, worst_quantiles


@dataclass(frozen=True, eq=False)
class DecisionBox:
    """Holds a minimiser: v = lower + u·(upper − lower), with u in [0, 1] and Σu ≤ ``total``."""

    lower: Array
    upper: Array
    total: float = np.inf


def piece_quantiles(event: AffineEvent) -> Array:
    """For fixed slopes: each aⱼ·ξ's own worst value at risk, or less where a support blocks."""
    if event.is_local or event.is_blocked:
        return event.local.quantiles
    found = worst_quantiles(
        event.plain.table, event.factors, event.weights, event.alpha, event.transport
    )
    return found if event.ceilings is None else np.minimum(found, event.ceilings)


def relax(
    program: Program, event: AffineEvent, box: DecisionBox | None
) -> tuple[Linear, str | None]:
    """Add the rows. Returns the entries that must be binary, and why it is not exact."""
    obstacle, longest = event.obstacle, np.inf
    if not event.is_local and not obstacle:
        big = _big_m(event.plain, box)
        longest = _longest_move(event, box, big)
        obstacle = None if longest < np.inf else "a pinned row meets unequal weights"
    rows = event.plain if longest < np.inf else event.local
    big = big if longest < np.inf else _big_m(rows, box)
    (pieces, samples), weights = rows.pairs, event.weights
    used, places = np.unique(samples, return_inverse=True)
    values, z = rows.values(program, pieces, samples), program.new(len(used))
    if weights.min() == weights.max():
        program.nonpositive(z.dot(np.ones(len(used))) - np.floor(rows.mass * len(weights)))
    else:
        program.nonpositive(z.dot(weights[used] / rows.mass) - 1.0)
    if longest == np.inf:
        program.nonpositive(values - z.take(places) * big)
        return z, obstacle
    t, r, binaries = program.new(1, nonneg=True), program.new(len(used), nonneg=True), z
    factors, norm = event.factors, Linear.constant([1.0]) if event.is_fixed else program.new(1)
    waived = Linear.zeros(len(factors))  # what a piece that is out of reach is spared
    if event.ceilings is not None:
        closed = np.flatnonzero(np.isfinite(event.ceilings))
        beyond = program.new(len(closed))
        steps = (beyond * (event.ceilings - rows.quantiles)[closed]).place(closed, len(factors))
        program.nonpositive(rows.quantile_rows() + steps)
        waived = (beyond * (longest * factors[closed])).place(closed, len(factors))
        binaries = Linear.stack([z, beyond])
    if event.is_fixed:
        program.nonpositive(rows.quantile_rows() + t.tile(len(factors)) * factors - waived)
    else:
        bound_norms(program, event, norm, factors)
    credits, values = t.tile(len(used)) - r, values - waived.take(pieces)
    program.nonpositive(values + credits.take(places) * factors[pieces] - z.take(places) * big)
    program.nonpositive(Linear.stack([credits + (z - np.ones(len(used))) * longest, t - longest]))
    program.nonpositive(r.dot(weights[used]) + norm * event.transport.radius - t * event.alpha)
    return binaries, None


def _largest_norms(event: AffineEvent, box: DecisionBox | None) -> Array:
    if event.is_fixed:
        return event.factors
    assert box is not None
    low, high = slope_ranges(event.forms, box.lower, box.upper)
    transport = replace(event.transport, scale=np.abs(event.transport.scale))
    return slope_norms(transport, np.maximum(-low, high))


def _longest_move(event: AffineEvent, box: DecisionBox | None, big: Array) -> float:
    """T, as in ``AffineEvent.longest_move``, times the largest N."""
    if event.is_fixed:
        return event.longest_move
    moving = event.factors > 0
    norm = float((_largest_norms(event, box)[moving] / event.factors[moving]).min(initial=np.inf))
    by_gap = float(ratio(event.transport.radius * norm, least_gap(event.weights, event.alpha)))
    by_excess = event.margin * norm + float(ratio(big, event.factors[event.plain.pairs[0]]).max())
    return min(by_gap, by_excess)


def _big_m(rows: SampleRows, box: DecisionBox | None) -> Array:
    """For each pair, the most by which its value can exceed that of a safe sample.

    Some one of any samples with more than the allowed mass is safe, so the quantile over k of the
    largest aⱼ·(ξᵢ − ξₖ) will do. It needs bounds on the slopes alone.
    """
    event = rows.event
    if event.is_fixed:
        return (rows.table - rows.quantiles[:, None])[rows.pairs]
    assert box is not None
    data, forms, big = event.data, event.forms, []
    used = np.setdiff1d(forms.slopes.cols, [0])
    jacobians = forms.slopes.matrix(len(box.lower))[:, used]
    corners = forms.slopes(np.where(np.isfinite(box.lower), box.lower, 0)).reshape(forms.count, -1)
    for piece, corner in enumerate(corners):
        own = jacobians[piece * forms.width : (piece + 1) * forms.width]
        base, rates = data @ corner, (own.T @ data.T).T * (box.upper - box.lower)[used]
        for part in blocks(len(data), rates.size, least=1):
            rises = np.maximum(rates[part, None] - rates, 0)
            gains = np.minimum(rises.sum(axis=2), product(box.total, rises.max(axis=2, initial=0)))
            big.append(-quantiles(base - base[part, None] - gains, event.weights, rows.mass))
    total = np.maximum(np.concatenate(big), 0)
    if rows.transport.region is not None:  # one sample may have room to move, and another none
        total += rows.transport.radius * _largest_norms(event, box)[rows.pairs[0]]
    return total
