"""The finite program of a log-sum-exp of affine forms aₖᵀξ + bₖ, for p = 1 with no support.

A convex loss has the worst case mean + ρ·Lip (Esfahani and Kuhn 2018, theorem 6.3), and here Lip is
the largest ‖aₖ‖*. For a classifier, that is the largest ‖wₖ − w_y‖* over the classes k and the
labels y that occur.
"""

from __future__ import annotations

import numpy as np

from wdro_cvx._backend.program import Program, check_size
from wdro_cvx.losses.conic import bound_by_cones
from wdro_cvx.losses.functions import LogSumExp
from wdro_cvx.proof.model import Model
from wdro_cvx.reformulation.conjugate import in_shift
from wdro_cvx.reformulation.dual import DualVariables, Reformulation
from wdro_cvx.reformulation.matrices import transposed
from wdro_cvx.reformulation.sample_average import on_rows

_TALL = 100  # rows for each decision, past which hundreds of cuts cost less than the cones


def has_many_rows(model: Model) -> bool:
    """At radius 0 the risk has no kinks, and a few cuts will do."""
    return model.count > _TALL * model.decisions.size or not model.transport.radius


def reformulate_multinomial(program: Program, model: Model, reach: float) -> Reformulation:
    variables, steepest = DualVariables(program, model), model.measure.branches[-1].factor
    reformulation = variables.reformulation(
        "the mean loss plus the radius times its steepest slope"
    )
    for group in model.groups:
        count, options = len(group.data), []
        for case, transport in model.options(group):
            scores, weight = case.structure.scores, case.structure.weight
            check_size(program.nonzeros + 2 * scores.count * group.data.size)
            rows, units = on_rows(program, scores, group.data), np.ones((count, scores.count))
            function = LogSumExp(scores.count)
            losses = bound_by_cones(program, function, transposed(rows, count), units, units[:, 0])
            for factor, rates in model.measure.branches:
                options.append(losses * (weight * factor) + variables.offset(rates, case))
            if transport.radius:
                slopes = in_shift(scores.leading(transport.size), transport) * (weight * steepest)
                program.bound_norms(slopes, variables.mu.tile(scores.count), transport.dual_norm)
        reformulation.head += program.maximum(options).dot(group.weights)
    return reformulation
