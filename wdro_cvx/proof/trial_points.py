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
from wdro_cvx.proof.bounds import RiskBounds
from wdro_cvx.proof.dual_function import DualFunction, Flow, Option, TransportPlan

_ROWS = 12  # of each group: so few that the check costs numpy's overhead and no more
_FAR = 1e4  # times the radius and the samples' own size: there the loss grows at its growth rate
_ROUNDING = 1e-8  # of the terms compared; a support may be overstepped by a hundredth of that


def checked(bounds: RiskBounds, dual: DualFunction, plan: TransportPlan) -> RiskBounds:
    """The bounds, no longer proven if a trial point beats the plan that gave the upper one."""
    if not bounds.proven:
        return bounds
    for option in (option for options in dual.options for option in options):
        flows = [flow for flow in plan.flows if flow.option is option and flow.factor]
        if flows and (doubt := _refutation(option, flows, plan, dual.v)):
            return replace(bounds, proven=False, doubt=doubt)
    return bounds


@np.errstate(all="ignore")
def _refutation(option: Option, flows: list[Flow], plan: TransportPlan, v: Array) -> str | None:
    transport, moves, count = option.transport, flows[-1].moves, len(option.group.data)
    rows = np.append(np.arange(0, count, -(-count // _ROWS)), moves.bound.argmax())
    data, loss = option.group.data[rows], option.case.evaluator.at(v)
    factors = np.array([flow.factor for flow in flows])[:, None, None]
    multipliers, bounds = plan.multiplier / factors, np.array([f.moves.bound[rows] for f in flows])

    def evaluate(shifts: Array) -> tuple[Array, Array, Array, Array]:
        """For shifts (trials, rows, rank): points, losses, gradients and costs, trial by trial."""
        origins = np.tile(data, (len(shifts), 1))
        shifts = transport.confine(origins, shifts.reshape(len(origins), -1))
        points = transport.moved(origins, shifts)
        return points, *loss.gradients(points), transport.cost(shifts)

    # First: staying put, the oracle's move, and far points, where other pieces may be the largest.
    own, far = moves.shifts(rows), _far_length(option, data)
    rays = far * _directions(len(rows), transport.rank)
    first = evaluate(np.array([0 * own, own, rays, -rays]))
    # Then the best move for the loss's tangent at each of those, and a short one along it.
    gradients = transport.pull(np.where(np.isfinite(first[2]), first[2], 0.0))
    best = transport.free_length(transport.slope_norm(gradients), multipliers[-1, 0])
    steepest = transport.steepest(gradients)
    along = [steepest * np.minimum(best, far)[:, None], steepest * transport.radius]
    second = evaluate(np.reshape(along, (-1, *own.shape)))

    points, values, gradients, costs = map(np.concatenate, zip(first, second, strict=True))
    terms = np.abs(values) + np.abs(gradients * points[:, : transport.size]).sum(axis=1)
    values, costs, terms = (each.reshape(-1, len(rows)) for each in (values, costs, terms))
    charges = multipliers * costs  # (branches, trials, rows)
    excess = values - charges - bounds[:, None]
    beaten = excess > _ROUNDING * (terms + charges + plan.magnitude / factors[-1])
    if not beaten.any():
        return None
    branch, trial, row = np.argwhere(beaten)[0]
    point = points[trial * len(rows) + row, : transport.size]
    return (
        f"the loss at xi={np.array2string(point, precision=4, threshold=8, max_line_width=999)} "
        f"is {excess[branch, trial, row]:.3g} higher than the dual bound allows"
    )


def _far_length(option: Option, data: Array) -> float:
    transport = option.transport
    if transport.p == np.inf:
        return transport.radius
    size = np.abs(data[:, : transport.size]).max() / (np.abs(transport.scale).max() or 1.0)
    return _FAR * (transport.radius + size)


@cache
def _directions(count: int, rank: int) -> Array:
    """Always the same ones, so that a result can be repeated."""
    return np.random.default_rng(0).standard_normal((count, rank))
