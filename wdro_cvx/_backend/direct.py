"""Solving a program of our own with Clarabel, without the cost of going through cvxpy."""

from dataclasses import dataclass
from typing import Any

import clarabel
import numpy as np
import scipy.sparse as sp

from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array
from wdro_cvx._backend.program import NONPOSITIVE, ZERO, Program


@dataclass(frozen=True)
class Answer:
    """The solver's last iterate. Callers derive bounds from it and do not trust its status."""

    x: Array
    duals: Array  # of the equalities, in the order they were added: the objective's rate in each


def for_clarabel(program: Program) -> tuple[Linear, list[Any], Array]:
    """Rows whose negation lies in Clarabel's cones, those cones, and each one's size.

    For linear, second-order and power cones. Equalities come first.
    """
    blocks, cones, sizes = [], [], [np.zeros(0)]
    for cone, parts in sorted(program.cones.items(), key=lambda item: item[0] != ZERO):
        rows = Linear.stack(parts)
        blocks.append(rows if cone in {ZERO, NONPOSITIVE} else -rows)
        sizes.append(np.full(rows.height // cone.size, cone.size))
        if cone == ZERO:
            cones.append(clarabel.ZeroConeT(rows.height))
        elif cone == NONPOSITIVE:
            cones.append(clarabel.NonnegativeConeT(rows.height))
        elif cone.kind == "power":
            cones += [clarabel.PowerConeT(cone.detail)] * len(sizes[-1])
        else:
            cones += [clarabel.SecondOrderConeT(cone.size)] * len(sizes[-1])
    return Linear.stack(blocks), cones, np.concatenate(sizes)


def as_matrix(rows: Linear, width: int) -> tuple[sp.csc_array, Array]:
    """A and b, for rows that are Ax − b."""
    varying = rows.cols > 0
    entries = rows.vals[varying], (rows.rows[varying], rows.cols[varying] - 1)
    matrix = sp.csc_array(entries, shape=(rows.height, width - 1))
    matrix.eliminate_zeros()
    return matrix, -np.bincount(rows.rows[~varying], rows.vals[~varying], rows.height).astype(float)


def minimise(program: Program, objective: Linear) -> Answer:
    """For data of order 1."""
    rows, cones, _ = for_clarabel(program)
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    settings.tol_feas = settings.tol_gap_abs = settings.tol_gap_rel = 1e-12
    solution = clarabel.DefaultSolver(
        sp.csc_array((program.width - 1, program.width - 1)),
        objective.pull_back(np.ones(objective.height), program.width)[1:],
        *as_matrix(rows, program.width),
        cones,
        settings,
    ).solve()
    equalities = sum(part.height for part in program.cones.get(ZERO, []))
    return Answer(np.nan_to_num([1.0, *solution.x]), np.nan_to_num(solution.z[:equalities]))
