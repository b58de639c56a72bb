"""Checking an oracle's inner maxima against the loss itself.

An oracle works from the structure that was recognised. Here the loss is evaluated as it was
written, at points of the support: f(ζ) − λ·c(ξ, ζ) above the oracle's bound refutes that bound.
A few rows are enough for a wrong formula or growth rate. Passing is evidence, not a second proof.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cache

import numpy as np

from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.proof.bounds import RiskBounds
from wdro_cvx.proof.dual_function import NOISE, DualFunction, Flow, Option, TransportPlan

_ROWS = 12  # of each group: so few that the check costs numpy's overhead and no more
_ENTRIES = 2**14  # in those rows, so that wide samples get fewer
_FAR = 1e4  # times the radius and the samples' own size: there the loss grows at its growth rate
_ROUNDING = 1e-8  # of the terms compared; a support may be overstepped by a hundredth of that
_PERTURBATION, _PERTURBATIONS = 1e-10, 16  # well above rounding; a few could cancel by chance


def checked(bounds: RiskBounds, dual: DualFunction, plan: TransportPlan) -> RiskBounds:
    """The bounds, no longer proven if a trial point beats the plan that gave the upper one."""
    if not bounds.proven:
        return bounds
    for option in (option for options in dual.options for option in options):
        flows = [flow for flow in plan.flows if flow.option is option and flow.factor]
        if flows and (doubt := _refutation(dual, plan, flows, bounds.magnitude)):
            return replace(bounds, proven=False, doubt=doubt)
    return bounds


@np.errstate(all="ignore")
def _refutation(
    dual: DualFunction, plan: TransportPlan, flows: list[Flow], magnitude: float
) -> str | None:
    """The flows are those of one option, one for each branch."""
    option = flows[0].option
    transport, moves, count = option.transport, flows[-1].moves, len(option.group.data)
    wanted = min(_ROWS, _ENTRIES // transport.size)
    rows = np.append(np.arange(wanted) * count // max(wanted, 1), moves.bound.argmax())
    data, loss = option.group.data[rows], option.case.evaluator.at(dual.v)
    multipliers = np.array([plan.multiplier / flow.factor for flow in flows])

    # First: staying put, the oracle's move, and far points, where other pieces may be the largest.
    own, size = moves.shifts(rows), _size(transport, data)
    far = _FAR * size if transport.p < np.inf else transport.radius
    rays = far * _directions(len(rows), transport.rank)
    points, lengths = _allowed(transport, data, np.concatenate([0 * own, own, rays, -rays]))
    values, gradients = loss.gradients(points)
    # Then the best move for the loss's tangent at each of those, and a short one along it.
    more, further = _allowed(transport, data, _along(transport, gradients, multipliers[-1], far))
    values = np.concatenate([values, loss.values(more)])

    lengths = np.concatenate([lengths, further])
    charges = multipliers[:, None] * transport.cost_of(lengths)  # (branches, points)
    bounds = np.array([flow.moves.bound[rows] for flow in flows])
    excess = values - charges - bounds[:, np.arange(len(values)) % len(rows)]
    rounding = _ROUNDING * (np.abs(values) + charges + magnitude / flows[-1].factor)
    rounding += NOISE * dual.slope_norm * (size + lengths)
    branches, beaten = np.nonzero(excess > rounding)
    if not len(beaten):
        return None
    points = np.concatenate([points, more])[beaten]
    cancelled = (
        _sensitivity(option, dual.v, points)
        + _sensitivity(option, dual.v, data)[beaten % len(rows)]
    )
    for k in np.flatnonzero((excess - rounding)[branches, beaten] > _ROUNDING * cancelled):
        point = np.array2string(points[k, : transport.size], 999, precision=4, threshold=8)
        amount = excess[branches[k], beaten[k]]
        return f"the loss at xi={point} is {amount:.3g} higher than the dual bound allows"
    return None


def _along(transport: Transport, gradients: Array, multiplier: float, far: float) -> Array:
    gradients = transport.pull(np.where(np.isfinite(gradients), gradients, 0.0))
    best = np.minimum(transport.free_length(transport.slope_norm(gradients), multiplier), far)
    steepest = transport.steepest(gradients)
    return np.concatenate([steepest * best[:, None], steepest * transport.radius])


def _sensitivity(option: Option, v: Array, points: Array) -> Array:
    """The size of the terms inside the loss, which may cancel in its value.

    That is its change under a small relative change of each decision and coordinate, per unit of
    that change. A gradient would miss a piece that ties with the largest, and rounding itself.
    """
    evaluator, transport, rng = option.case.evaluator, option.transport, np.random.default_rng(0)
    values, largest = evaluator.at(v).values(points), np.zeros(len(points))
    for _ in range(_PERTURBATIONS):
        near_v, near = (x * (1 + _PERTURBATION * rng.uniform(-1, 1, x.shape)) for x in (v, points))
        near[:, : transport.size] = np.clip(near[:, : transport.size], *transport.hull)
        changed = evaluator.at(np.append(1.0, near_v[1:])).values(near)
        largest = np.fmax(largest, np.abs(changed - values))
    return largest / _PERTURBATION


def _allowed(transport: Transport, data: Array, shifts: Array) -> tuple[Array, Array]:
    """Points of the support and their distances, for several runs of shifts of the same rows."""
    origins = data[np.arange(len(shifts)) % len(data)]
    shifts = transport.confine(origins, shifts)
    if transport.coupled:  # a cut may overstep a facet by the rounding of the uncut shift
        shifts = transport.confine(origins, shifts)
    return transport.moved(origins, shifts), transport.length(shifts)


def _size(transport: Transport, data: Array) -> float:
    """The radius plus the samples' distance from 0, as a length of shift."""
    largest = np.abs(data[:, : transport.size]).max()
    return float(transport.radius + largest / (np.abs(transport.scale).max() or 1.0))


@cache
def _directions(count: int, rank: int) -> Array:
    """Always the same ones, so that a result can be repeated."""
    return np.random.default_rng(0).standard_normal((count, rank))
