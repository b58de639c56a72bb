"""A family's program written in plain cvxpy, turned into the sparse form that methods take."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array
from wdro_cvx._backend.program import Program, check_size
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.proof.model import Model
from wdro_cvx.reformulation.dual import DualVariables, Reformulation, Reformulator

#: Takes a structure, the decision vector v (v[0] is 1), rows of data, the transport and λ. Returns
#: a convex expression for each row's sup of loss − λ·cost, and the constraints that it needs.
InnerSuprema = Callable[
    [Any, cp.Expression, Array, Transport, cp.Expression],
    tuple[cp.Expression, list[cp.Constraint]],
]


def in_cvxpy(suprema: InnerSuprema, summary: str) -> Reformulator:
    """The program λρᵖ + mean of the suprema, for every risk measure and with label flips."""
    return partial(_reformulate, suprema, summary)


def _reformulate(
    suprema: InnerSuprema, summary: str, program: Program, model: Model, reach: float
) -> Reformulation:
    variables, transport = DualVariables(program, model), model.transport
    reformulation = variables.reformulation(summary)
    v, mu = cp.Variable(model.decisions.size), cp.Variable(nonneg=True)
    multiplier = mu / transport.radius ** (transport.p - 1) if transport.p < np.inf else mu
    leaves, constraints = [v, mu], []
    entries = [Linear.coordinates(np.arange(v.size)), variables.mu]
    for group in model.groups:
        options, count = [], len(group.data)
        check_size(group.data.size * len(model.measure.branches))
        for factor, rates in model.measure.branches:
            for case, moves in model.options(group)[: None if factor else 1]:
                options.append(variables.offset(rates, case).tile(count))
                if factor:  # sup of factor·loss − λ·cost is factor times that at λ/factor
                    values, own = suprema(case.structure, v, group.data, moves, multiplier / factor)
                    leaves.append(cp.Variable(count))
                    entries.append(program.new(count))
                    constraints += [*own, values <= leaves[-1]]
                    options[-1] += entries[-1] * factor
        reformulation.head += program.maximum(options).dot(group.weights)
    program.include(constraints, cp.hstack(leaves), Linear.stack(entries))
    return reformulation
