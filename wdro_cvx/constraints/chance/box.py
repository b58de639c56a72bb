"""Bounds on the decisions that multiply ξ, from which the binaries' constants follow."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import ratio
from wdro_cvx._backend.program import Program
from wdro_cvx.constraints.affine_block import emit
from wdro_cvx.constraints.chance.block import Approximation, ChanceBlock
from wdro_cvx.constraints.chance.relaxation import DecisionBox
from wdro_cvx.constraints.generation import with_rows
from wdro_cvx.methods.epigraph import EpigraphForm, Settings

if TYPE_CHECKING:
    from wdro_cvx.constraints.chance.search import ChanceSearch

_ROOM = 1e-6  # relative: the incumbent itself must stay inside its level set


def decision_box(
    search: ChanceSearch, block: ChanceBlock, convex: Approximation, settings: Settings
) -> DecisionBox | None:
    """Each bound is a proven minimum; None if one is infinite.

    The user's constraints are tried alone, which is quickest. Then come the other risks and the
    incumbent's level set, and last the chance constraint, through its groups of samples.
    """
    if block.batch is None or not len(columns := block.slope_columns):
        return None
    form, (emitted, ties) = search.form, emit(Program(block.batch.decisions.size), block.batch)
    level = [form.objective <= search.upper + _ROOM * abs(search.upper)] * (search.upper < np.inf)
    alone = EpigraphForm(form.objective, form.constraints + ties, [], form.variables)
    within = with_rows(form, ties + level)
    chance = next(each for each in block.chances if each.event and not each.event.is_fixed)

    def least(row: Linear) -> float:
        objective = cp.sum(emitted.expression(row))
        if settings.is_late:
            return -np.inf
        solved = settings.solver.solve(cp.Problem(cp.Minimize(objective), alone.constraints))
        if solved.proven and solved.lower > -np.inf:
            return solved.lower
        trial = replace(within, objective=objective)
        solution = search.solve(convex, settings, trial)
        if solution and solution.result.proven and solution.result.lower > -np.inf:
            return solution.result.lower
        return search.least(convex, chance.alternatives(), settings, trial)

    lower, upper = (side.astype(float) for side in block.batch.decisions.limits())
    for column in columns:
        entry = Linear.coordinates(np.array([column]))
        for side, sign in (lower, 1.0), (upper, -1.0):
            if np.isinf(side[column]):
                if (found := least(entry * sign)) == -np.inf:
                    return None
                side[column] = sign * found if found < np.inf else 0.0  # nothing is feasible
    upper = np.maximum(upper, lower)
    widths = (upper - lower)[columns]
    shares = (Linear.coordinates(columns) - lower[columns]).dot(ratio(widths > 0, widths))
    return DecisionBox(lower, upper, max(-least(-shares), 0.0) if len(columns) > 1 else np.inf)
