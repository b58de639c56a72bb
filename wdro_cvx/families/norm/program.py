"""The finite program of ‖A(x)ξ + c(x)‖₂ for p = 1 and no support.

The worst mean is the empirical one plus ρ times the loss's Lipschitz constant (Esfahani and Kuhn
2018, theorem 6.3), which is the largest ‖A·scale·u‖₂ over ‖u‖ ≤ 1. That is a spectral norm for ℓ2,
and a maximum over the corners of the unit ball for ℓ1 and ℓ∞.
"""

from __future__ import annotations

from itertools import product

import numpy as np

from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array
from wdro_cvx._backend.program import Program, check_size
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.proof.model import Model
from wdro_cvx.reformulation.conjugate import in_shift
from wdro_cvx.reformulation.dual import DualVariables, Reformulation
from wdro_cvx.reformulation.matrices import block_matrices, diagonal, transposed
from wdro_cvx.reformulation.sample_average import on_rows

_COPIES = 4  # of each row's forms, allowed for while they are sorted into cones


def corners(transport: Transport) -> Array:
    """One of each opposite pair of corners of the unit ball, for the norms 1 and inf."""
    axes = np.eye(transport.rank)[transport.free]
    if transport.norm == 1 or not len(axes):
        return axes
    return np.array([(1, *signs) for signs in product((1, -1), repeat=len(axes) - 1)]) @ axes


def reformulate_norm(program: Program, model: Model, reach: float) -> Reformulation:
    variables = DualVariables(program, model)
    reformulation = variables.reformulation("the mean loss plus the radius times an operator norm")
    for group in model.groups:
        count, options = len(group.data), []
        for case, transport in model.options(group):
            forms = case.structure.forms
            check_size(program.nonzeros + _COPIES * forms.count * group.data.size)
            sizes = program.norms(transposed(on_rows(program, forms, group.data), count), count, 2)
            for factor, rates in model.measure.branches:
                options.append(
                    (sizes + case.structure.offset) * factor + variables.offset(rates, case)
                )
            if transport.radius:
                matrix = (
                    in_shift(forms.leading(transport.size), transport)
                    * model.measure.branches[-1][0]
                )
                _bound_operator(program, matrix, variables.mu, transport)
        reformulation.head += program.maximum(options).dot(group.weights)
    return reformulation


def _bound_operator(program: Program, matrix: Linear, top: Linear, transport: Transport) -> None:
    """‖matrix @ u‖₂ ≤ top for every shift u of length 1."""
    sides = matrix.height // transport.rank, transport.rank
    if transport.norm != 2:
        if len(shifts := corners(transport)):
            images = transposed(matrix.times(shifts.T), len(shifts))
            program.bound_norms(images, top.tile(len(shifts)), 2)
    elif matrix.is_constant:
        program.nonpositive(-top + float(np.linalg.norm(matrix(np.ones(1)).reshape(sides), 2)))
    elif min(sides) == 1:
        program.bound_norms(matrix, top, 2)
    else:
        blocks = {(0, 0): diagonal(top, sides[0]), (1, 1): diagonal(top, sides[1]), (0, 1): matrix}
        program.semidefinite(block_matrices(blocks, sides, 1), sum(sides))
