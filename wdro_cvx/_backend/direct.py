"""Asking Clarabel for a proposal, where the caller evaluates the answer itself."""

from dataclasses import dataclass

import numpy as np

from wdro_cvx._backend.cones import rows_in
from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array
from wdro_cvx._backend.program import Program
from wdro_cvx._backend.solvers import Request, run

_DIVERGED = 1e50  # such entries, and NaNs, become 0: a poor proposal, but one that cannot overflow


@dataclass(frozen=True)
class Answer:
    """The solver's last iterate. Callers derive bounds from it and do not trust its status."""

    x: Array
    duals: Array  # of the equalities, in the order they were added: the objective's rate in each


def minimise(program: Program, objective: Linear, deadline: float = np.inf) -> Answer:
    """For data of order 1."""
    form = program.standard_form(objective)
    iterate = run(form, Request(accuracy=1e-12, deadline=deadline))
    assert iterate.x is not None and iterate.y is not None
    found = np.append(1.0, iterate.x), iterate.y[rows_in(form.blocks, "zero")]
    return Answer(*(np.where(np.abs(each) < _DIVERGED, each, 0.0) for each in found))
