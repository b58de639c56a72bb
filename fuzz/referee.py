"""Tight solves of the hand-written programs."""

import cvxpy as cp
import numpy as np

from .case import NoRefereeError, Truth

#: Clarabel's tolerances, tried in turn: it cannot reach the first on every cone.
TOLERANCES = (1e-10, 1e-9, 1e-8)
#: The error of a value over that tolerance, which bounds residuals and not the value.
ERROR_PER_TOLERANCE = 300


def solve_tightly(program: cp.Problem) -> Truth:
    """The value of a minimisation in tame units. An inaccurate status is never accepted."""
    for tol in TOLERANCES:
        try:
            program.solve(
                cp.CLARABEL, warm_start=False, tol_gap_abs=tol, tol_gap_rel=tol, tol_feas=tol
            )
        except cp.SolverError:
            continue
        if program.status in (cp.OPTIMAL, cp.INFEASIBLE, cp.UNBOUNDED):
            return Truth(float(program.value), ERROR_PER_TOLERANCE * tol)
    raise NoRefereeError(f"Clarabel ended with {program.status}")


def affine(tensor: np.ndarray, x: cp.Expression) -> cp.Expression:
    """tensor·(x, 1) over the last axis, as one product: cvxpy compiles that fastest."""
    flat = tensor.reshape(-1, tensor.shape[-1])
    product = flat[:, :-1] @ x + flat[:, -1]
    return product if tensor.ndim == 2 else cp.reshape(product, tensor.shape[:-1], order="C")


def ratio_at_most(top: cp.Expression, bottom: cp.Expression, bound: cp.Expression) -> cp.Constraint:
    """top² / bottom ≤ bound, entry by entry."""
    return cp.SOC(bound + bottom, cp.vstack([2 * top, bound - bottom]), axis=0)
