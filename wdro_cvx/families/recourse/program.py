"""Copies of a second stage, and the finite programs that are made of them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array
from wdro_cvx._backend.program import Program, check_size, too_large
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.families.piecewise.program import reformulate_piecewise
from wdro_cvx.families.recourse.structure import Stage
from wdro_cvx.losses.atoms import MAX_PIECES
from wdro_cvx.losses.forms import Forms
from wdro_cvx.proof.model import Model
from wdro_cvx.proof.shift_limits import ShiftLimits
from wdro_cvx.reformulation.conjugate import cost_conjugate, in_shift
from wdro_cvx.reformulation.dual import DualVariables, Reformulation


def by_row(forms: Forms, data: Array, weight: float = 1.0) -> Linear:
    """Every form on every row, row-major (rows, forms). A ``weight`` of 0 drops the offsets."""
    places = np.arange(len(data) * forms.count).reshape(len(data), -1).T
    values = forms.slopes.times(data.T).place(places, places.size)
    return values + forms.offsets.tile(len(data)) if weight else values


def each_of(matrix: sp.sparray, vectors: Linear) -> Linear:
    """``matrix @ vector`` for each of some vectors of a program's own entries."""
    count = vectors.height // matrix.shape[1]
    return Linear.of(sp.kron(sp.eye_array(count), matrix, format="coo"), vectors.cols)


def copies(program: Program, stage: Stage, sides: Linear, count: int) -> Linear:
    """So many vectors y with Wy ≥ r, one for each run r of ``sides``."""
    programs = stage.programs
    check_size(program.nonzeros + count * programs.matrix.nnz + sides.vals.size)
    y = program.new(count * len(programs.nonneg))
    program.nonpositive(-y.take(np.flatnonzero(np.tile(programs.nonneg, count))))
    missed, equal = sides - each_of(programs.matrix, y), np.tile(programs.equal, count)
    program.nonpositive(missed.take(np.flatnonzero(~equal)))
    program.zero(missed.take(np.flatnonzero(equal)))
    return y


def gains(
    program: Program, gradients: Linear, mu: Linear, data: Array, transport: Transport
) -> tuple[Linear, Linear]:
    """At least sup gᵀu − λ‖u‖ᵖ in the support, for a gradient g at each row of data.

    With the support as h − Gu ∈ K, it is hᵀz plus the cost's conjugate at g − Gᵀz, for the best
    multipliers z ∈ K (Esfahani and Kuhn 2018, theorem 4.2). Those are returned too.
    """
    limits = ShiftLimits.of(transport, data)
    count, size = limits.offsets.shape
    z = program.new(count * size, nonneg=limits.is_linear)
    if not size:
        return cost_conjugate(program, gradients, transport, mu), z
    if not limits.is_linear:
        places = np.arange(z.height).reshape(count, size)
        program.second_order(z.take(places[:, 0]), z.take(places[:, 1:]))
    left = gradients - each_of(sp.csr_array(limits.matrix.T), z)
    return (z * limits.offsets).sum_runs(size) + cost_conjugate(program, left, transport, mu), z


def reformulate_by_copies(program: Program, model: Model, reach: float) -> Reformulation:
    """Each sample has its own copy y, and with it the affine loss base(ξ) + q(ξ)ᵀy.

    The minimum over y commutes with the supremum over ξ, since the function is convex in one and
    concave in the other (Esfahani and Kuhn 2018, corollary 5.4).
    """
    variables = DualVariables(program, model)
    reformulation = variables.reformulation("one copy of the second stage for each sample")
    for group in model.groups:
        options, count = [], len(group.data)
        for factor, rates in model.measure.branches:
            for case, transport in model.options(group)[: None if factor else 1]:
                offset = variables.offset(rates, case).tile(count)
                mu = variables.mu * (1 / (factor or 1))
                stages = case.structure.stages if factor else []
                suprema = [_supremum(program, x, mu, group.data, transport) for x in stages]
                options += [offset + each * factor for each in suprema] or [offset]
        reformulation.head += program.maximum(options).dot(group.weights)
    return reformulation


def _supremum(
    program: Program, stage: Stage, mu: Linear, data: Array, transport: Transport
) -> Linear:
    y = copies(program, stage, by_row(stage.sides, data), len(data))
    values, slopes = by_row(stage.base, data), stage.base.leading(transport.size).tile(len(data))
    rates = stage.costs.leading(transport.size)(np.ones(1)).reshape(-1, transport.size)
    values += (y * stage.costs_at(data)).sum_runs(stage.costs.count)
    slopes += each_of(sp.csr_array(rates.T), y)
    return values + gains(program, in_shift(slopes, transport), mu, data, transport)[0]


def written_out(model: Model) -> Model | None:
    """The model as one of the piecewise family, if its pieces are few enough to list."""
    if any(case.structure.count == np.inf for group in model.groups for case in group.cases):
        return None
    groups = [
        replace(
            group, cases=tuple(replace(c, structure=c.structure.expansion) for c in group.cases)
        )
        for group in model.groups
    ]
    return replace(model, groups=tuple(groups))


def two_stage_obstacle(model: Model) -> str | None:
    structures = (case.structure for group in model.groups for case in group.cases)
    if not model.transport.radius or all(each.count < np.inf for each in structures):
        return None
    return f"its affine pieces may be more than the {MAX_PIECES:,} that are written out"


def reformulate_two_stage(program: Program, model: Model, reach: float) -> Reformulation:
    """At radius 0, a copy for each sample. Otherwise all the pieces, if they can be listed."""
    if model.transport.radius:
        if (expanded := written_out(model)) is None:
            raise too_large()
        return reformulate_piecewise(program, expanded, reach)
    return reformulate_by_copies(program, model, reach)
