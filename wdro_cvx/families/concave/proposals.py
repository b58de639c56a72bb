"""Asking a conic solver for each row's best move, and for the slopes that prove it best."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from wdro_cvx._backend.direct import minimise
from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array
from wdro_cvx._backend.program import Program
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.families.concave.hypograph import Hypograph, block_diagonal
from wdro_cvx.losses.functions import needs_nonneg
from wdro_cvx.losses.graph import Graph
from wdro_cvx.proof.shift_limits import ShiftLimits, corrected

# A sample outside a piece's domain may be unable to reach it. It then pays this much for the
# shortfall, in typical slopes, which keeps the program feasible and the piece far below the others.
_PENALTY = 1e4


@dataclass(frozen=True, eq=False)
class Proposal:
    shifts: Array
    slopes: list[Array]  # of the piece in each layer's inputs, shaped as those are
    multipliers: Array  # of the support's limits
    values: Array  # of the piece, as the solver has them


def propose(
    graph: Graph,
    form: Hypograph,
    data: Array,
    transport: Transport,
    limits: ShiftLimits,
    multiplier: float,
    *,
    length: float,
    slope: float,
    is_outside: Array,
    deadline: float,
    recession: bool = False,
) -> Proposal:
    """``length`` is that of a typical move, and ``slope`` the loss's along it."""
    count, p, program, unit = len(data), transport.p, Program(1), length * slope
    shifts, auxiliaries = program.new(count * transport.rank), program.new(count * form.auxiliaries)
    steps = Linear.of(length * transport.matrix)
    steps = steps.place(np.arange(transport.size), form.columns)

    def copies(rows: Linear) -> Linear:
        """For each row of data in turn."""
        constants, by_data, by_auxiliaries = form.split(rows, data)
        moved = block_diagonal(by_data.substitute(steps), transport.rank, count)
        own = block_diagonal(by_auxiliaries, form.auxiliaries, count)
        varying = moved.renamed(shifts.cols) + own.renamed(auxiliaries.cols)
        return varying if recession else varying + constants

    has_domain = [
        np.full(layer.inputs.height, needs_nonneg(layer.function)) for layer in graph.layers
    ]
    elastic = np.flatnonzero(np.outer(is_outside, np.concatenate([[], *has_domain])))
    shortfalls, ties = program.new(len(elastic), nonneg=True), copies(form.ties)
    program.zero(ties - shortfalls.place(elastic, ties.height))
    for cone, parts in form.program.cones.items():
        program.add(cone, copies(Linear.stack(parts)))
    read_multipliers = limits.impose(program, shifts, np.full(count, length))
    values = copies(graph.output.substitute(form.state))
    objective = [values * (-1 / unit), shortfalls * _PENALTY]
    if p == np.inf:
        radii = Linear.constant(np.full(count, transport.radius / length))
        program.bound_norms(shifts, radii, transport.norm)
    else:
        costs = lengths = program.norms(shifts, count, transport.norm)
        if p > 1:
            costs = program.new(count)
            program.power(costs, Linear.constant(np.ones(count)), lengths, 1 / p)
        objective.append(costs * (multiplier * length**p / unit))
    answer = minimise(program, Linear.stack(objective), deadline)

    slopes = (answer.duals[: ties.height].reshape(count, -1) * (unit / form.tie_units)).T
    ends = np.cumsum([layer.inputs.height for layer in graph.layers])
    pairs = zip(graph.layers, np.split(slopes, ends), strict=False)
    return Proposal(
        corrected(shifts(answer.x).reshape(count, -1) * length, limits),
        [part.reshape(len(layer.outputs), -1, count) for layer, part in pairs],
        read_multipliers(answer) * slope,
        values(answer.x),
    )
