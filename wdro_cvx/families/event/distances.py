"""The shortest shift that takes a row into a polytope, without leaving the support.

The solver is asked for the least ‖u‖ with h − Gu ∈ K, the polytope's facets and the support
together. Whatever multipliers y ∈ K it returns, every such u has ‖u‖ ≥ −hᵀy / ‖Gᵀy‖*.
"""

from __future__ import annotations

import numpy as np

from wdro_cvx._backend.direct import minimise
from wdro_cvx._backend.numerics import Array, lengths, ratio
from wdro_cvx._backend.program import Program
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.families.event.structure import Union
from wdro_cvx.proof.shift_limits import ShiftLimits, corrected

_RESIDUAL = 1e-10  # of the solver, on data near 1: it aims at 1e-12
_LEAST_UNIT = 1e-4  # of the radius: a row that nearly touches a facet may still have far to go
_PAST = 1 + 1e-13  # a move ends a hair beyond its facet, so that a user's own test agrees


def to_facet(transport: Transport, union: Union, facets: Array, data: Array) -> tuple[Array, Array]:
    """The distance to each row's facet, and the shift that goes straight there."""
    slopes = union.slopes[facets]
    gradients = transport.pull(slopes[:, : transport.size])
    excess = (slopes * data).sum(axis=1) + union.offsets[facets]
    distances = ratio(np.maximum(excess, 0), transport.slope_norm(gradients))
    amounts = np.where(np.isfinite(distances), distances, 0) * _PAST
    return distances, -amounts[:, None] * transport.steepest(gradients)


def to_polytope(
    transport: Transport, union: Union, facets: Array, data: Array, deadline: float
) -> tuple[Array, Array]:
    """For each row and its facets, a lower bound on the distance, and a shift that nears it."""
    slopes = union.slopes[facets]
    gradients = transport.pull(slopes[..., : transport.size])
    excess = (slopes @ data[..., None])[..., 0] + union.offsets[facets]
    rates = lengths(gradients, 2)
    offsets = ratio(-excess * (rates > 0), rates)
    units = np.maximum(-offsets.min(axis=1), _LEAST_UNIT * transport.radius)
    # The caller has seen that the facets which no shift changes hold.
    offsets = np.where(rates > 0, offsets, units[:, None])
    polytope = ShiftLimits(ratio(gradients, rates[..., None]), offsets)
    support = ShiftLimits.of(transport, data)

    # One row with no way in would make the whole batch infeasible, so those are found first.
    least, shifts, violations = _solve(
        transport, polytope, support, units, deadline, is_elastic=True
    )
    if len(rows := np.flatnonzero(violations <= 10 * _RESIDUAL)):
        polytope, support = polytope.take(rows), support.take(rows)
        least[rows], found, _ = _solve(
            transport, polytope, support, units[rows], deadline, is_elastic=False
        )
        shifts[rows] = corrected(found, polytope, support)
    return least, shifts


def _solve(
    transport: Transport,
    polytope: ShiftLimits,
    support: ShiftLimits,
    units: Array,
    deadline: float,
    *,
    is_elastic: bool,
) -> tuple[Array, Array, Array]:
    """Minimise the length of each shift, or if elastic, its violation of the polytope's facets.

    Returns the bound on the distance, the shift, and the objective.
    """
    program, count = Program(1), len(units)
    shifts = program.new(count * transport.rank)
    if is_elastic:
        objective = program.new(count, nonneg=True)
    else:
        objective = program.norms(shifts, count, transport.norm)
    readers = [
        (polytope, polytope.impose(program, shifts, units, objective if is_elastic else None)),
        (support, support.impose(program, shifts, units)),
    ]
    answer = minimise(program, objective, deadline)
    multipliers = [(limits, read(answer)) for limits, read in readers]
    gain = -sum((y * limits.offsets).sum(axis=1) for limits, y in multipliers)
    slope = transport.slope_norm(np.add(*(limits.slopes(y) for limits, y in multipliers)))
    terms = sum(y.sum(axis=1) for _, y in multipliers)
    least = ratio(np.maximum(gain, 0), slope)
    # With no slope left, y is Farkas's certificate that the polytope is out of reach.
    is_empty = (slope <= _RESIDUAL * terms) & (gain > 10 * _RESIDUAL * terms * units)
    least[is_empty | (least > 2 * transport.widest)] = np.inf
    least[gain <= _RESIDUAL * terms * units] = 0  # the gain itself is rounding
    return least, shifts(answer.x).reshape(count, -1) * units[:, None], objective(answer.x)
