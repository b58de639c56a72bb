"""Bounds on the decisions that multiply ξ, from which the binaries' constants follow."""

from __future__ import annotations

from dataclasses import replace

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import ratio
from wdro_cvx._backend.program import Program
from wdro_cvx.constraints.affine_block import emit
from wdro_cvx.constraints.chance.block import ChanceBlock
from wdro_cvx.constraints.chance.relaxation import DecisionBox
from wdro_cvx.constraints.chance.subproblems import Approximation, Subproblem

_ROOM = 1e-6  # relative: the incumbent itself must stay inside its level set


def decision_box(
    block: ChanceBlock, problem: Subproblem, convex: Approximation, upper_bound: float
) -> DecisionBox | None:
    """Each bound is a proven minimum; None if one is infinite.

    The user's constraints are tried alone, which is quickest. Then come the other risks and the
    incumbent's level set, and last the chance constraint, through its groups of samples.
    """
    if block.batch is None or not len(columns := block.slope_columns):
        return None
    form, (emitted, ties) = problem.form, emit(Program(block.batch.decisions.size), block.batch)
    alone = replace(problem, form=replace(form, epigraphs=[]), blocks=[])
    level = [form.objective <= upper_bound + _ROOM * abs(upper_bound)] * (upper_bound < np.inf)
    chance = next(each for each in block.chances if each.event and not each.event.is_fixed)
    groups = [convex + Approximation(limits=[limit]) for limit in chance.alternatives()]
    tries = (
        (alone, level[:0], [Approximation()]),
        (problem, level, [convex]),
        (problem, level, groups),
    )

    def least(row: Linear) -> float:
        objective = cp.sum(emitted.expression(row))
        found = (p.minimising(objective, *ties, *rows).lower_bound(a) for p, rows, a in tries)
        return next((each for each in found if each > -np.inf), -np.inf)

    lower, upper = (side.astype(float) for side in block.batch.decisions.limits())
    for column in columns:
        for side, sign in (lower, 1.0), (upper, -1.0):
            if np.isinf(side[column]):
                if (found := least(Linear.coordinates(np.array([column])) * sign)) == -np.inf:
                    return None
                side[column] = sign * found if found < np.inf else 0.0  # nothing is feasible
    upper = np.maximum(upper, lower)
    widths = (upper - lower)[columns]
    shares = (Linear.coordinates(columns) - lower[columns]).dot(ratio(widths > 0, widths))
    return DecisionBox(lower, upper, max(-least(-shares), 0.0) if len(columns) > 1 else np.inf)
