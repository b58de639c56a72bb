"""The finite program of a maximum of concave pieces (Esfahani and Kuhn 2018, theorem 4.2).

A piece is the maximum of c(v)ᵀ(ξ, t) over the t with b + Aξ + Gt ∈ K, its hypograph. By conic
duality, every y ∈ K* with Gᵀy + c_t = 0 gives an affine function above it,

    bᵀy + (c_ξ + Aᵀy)ᵀξ,

and the piece is the least of these. That is their conjugate [−ℓ]*, and it is linear in v and y.
The minimum in y commutes with the supremum in ξ, so each sample takes its own y, and is then
treated as an affine piece is. It holds for every order, norm and convex support.
"""

from __future__ import annotations

import numpy as np

from wdro_cvx._backend.cones import ZERO
from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array
from wdro_cvx._backend.program import Program, check_size
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.families.concave.atoms import has_kinks
from wdro_cvx.families.concave.hypograph import Hypograph, block_diagonal, hypograph
from wdro_cvx.families.concave.structure import Piece
from wdro_cvx.proof.dual_cones import from_primal
from wdro_cvx.proof.model import Model
from wdro_cvx.reformulation.conjugate import cost_conjugate, in_shift
from wdro_cvx.reformulation.dual import DualVariables, Reformulation

_MANY_CONES = 10_000  # from here on, a round of ascents costs under a hundredth of the program


def is_large_and_smooth(model: Model) -> bool:
    """An ascent then finds each worst case, with no solver."""
    graphs = [piece.graph for piece in model.groups[0].cases[0].structure.pieces]
    cones = model.count * sum(len(layer.outputs) for each in graphs for layer in each.layers)
    is_smooth = not (model.transport.coupled or any(map(has_kinks, graphs)))
    return is_smooth and model.transport.radius > 0 and cones > _MANY_CONES


def reformulate_concave(program: Program, model: Model, reach: float) -> Reformulation:
    variables = DualVariables(program, model)
    reformulation = variables.reformulation(
        "the dual of Esfahani and Kuhn (2018), with the conjugate of each piece at each sample"
        if model.transport.radius
        else "the empirical risk"
    )
    for group in model.groups:
        data, epigraph = group.data, program.new(len(group.data))
        for factor, rates in model.measure.branches:
            for case, transport in model.options(group)[: None if factor else 1]:
                room = epigraph - variables.offset(rates, case)
                if not factor:
                    program.nonpositive(-room)
                for piece in case.structure.pieces if factor else ():
                    scaled = Piece(piece.graph, piece.weights * factor)
                    rows, values = _suprema(program, variables.mu, scaled, data, transport)
                    program.nonpositive(values - room.take(rows))
        reformulation.head += epigraph.dot(group.weights)
    return reformulation


def _suprema(
    program: Program, mu: Linear, piece: Piece, data: Array, transport: Transport
) -> tuple[Array, Linear]:
    """The rows on which the piece can be finite, and at least its inner supremum on each."""
    if not (transport.radius and transport.movable.any()):
        state = _state(piece, data)
        rows = np.flatnonzero(np.isfinite(state).all(axis=0))
        return rows, piece.weights.times(state[:, rows])
    form = hypograph(piece.graph, data, transport)
    trial = Program(program.width)  # one row tells the size of them all before they are built
    for_one = _conjugate(trial, mu, piece.weights, form, data[:1], transport).vals.size
    check_size(program.nonzeros + (for_one + trial.nonzeros) * len(data))
    return np.arange(len(data)), _conjugate(program, mu, piece.weights, form, data, transport)


def _state(piece: Piece, data: Array) -> Array:
    graph = piece.graph
    state = np.zeros((graph.width, len(data)))
    state[0], state[graph.data_slice] = 1, data.T
    for layer, x in zip(graph.layers, graph.forward(np.ones(1), data)[1], strict=True):
        with np.errstate(all="ignore"):
            state[layer.outputs] = layer.function.value(x)
    return state


def _conjugate(
    program: Program,
    mu: Linear,
    weights: Linear,
    form: Hypograph,
    data: Array,
    transport: Transport,
) -> Linear:
    count, size = len(data), transport.size
    rows, multipliers = [form.state], [program.alias(weights).tile(count)]
    for cone, parts in form.program.cones.items():
        rows.append(Linear.stack(parts))
        y = program.new(rows[-1].height * count)
        if cone != ZERO:
            program.add(cone, y)
        multipliers.append(y if (to_dual := from_primal(cone)) is None else y.times(to_dual.T))
    # The Lagrangian of a row of data is its run of multipliers times the rows.
    y, (constants, by_data, by_auxiliaries) = (
        Linear.interleave(multipliers, count),
        form.split(Linear.stack(rows), data),
    )
    program.zero(_transposed(by_auxiliaries, form.auxiliaries, count).substitute(y))
    values = (y * constants).compact().sum_runs(constants.shape[1])
    slopes = _transposed(by_data, form.columns, count).substitute(y)
    slopes = slopes.take(np.arange(count)[:, None] * form.columns + np.arange(size))
    if not slopes.vals.size:
        return values
    if transport.region:
        support = transport.region.multipliers(program, data[:, :size])
        slopes, values = slopes - support.slopes, values + support.heights
    return values + cost_conjugate(program, in_shift(slopes, transport), transport, mu)


def _transposed(rows: Linear, width: int, count: int) -> Linear:
    """A block diagonal of ``count`` copies of the transpose."""
    return block_diagonal(Linear(width, rows.cols, rows.rows, rows.vals), rows.height, count)
