"""Tight solves of the hand-written programs."""

from typing import Any

import cvxpy as cp
import numpy as np

from .case import NoRefereeError, Truth

#: Clarabel's settings, tried in turn: it cannot reach the first on every cone.
ATTEMPTS = [
    {"tol_gap_abs": tol, "tol_gap_rel": tol, "tol_feas": tol, "equilibrate_enable": equilibrate}
    for tol, equilibrate in [(1e-11, True), (1e-10, False), (1e-9, True)]
]
#: The residuals bound the error only to first order, so it is taken to be this many times as large.
SAFETY = 10
#: Errors: the least that we claim, one that needs no other attempt, and the most that we accept.
ROUNDING, GOOD, WORST = 1e-8, 1e-7, 3e-6


def solve_tightly(program: cp.Problem) -> Truth:
    """The value of a minimisation in tame units, with an error taken from the residuals.

    The status is no guide to that error: at a tolerance of 1e-10, a value may be off by 1e-7.
    """
    if not program.variables():
        return Truth(float(program.objective.value))
    data, chain, inverse = program.get_problem_data(cp.CLARABEL, solver_opts={})
    least, best = WORST, None
    for settings in ATTEMPTS:
        found = chain.solve_via_data(program, data, solver_opts=dict(settings))
        status = str(found.status)
        if status in ("PrimalInfeasible", "DualInfeasible") and best is None:
            return Truth(np.inf if status == "PrimalInfeasible" else -np.inf)
        if status in ("Solved", "AlmostSolved") and (error := _error(data, found)) < least:
            least, best = error, found
        if least <= GOOD:
            break
    if best is None:
        raise NoRefereeError(f"Clarabel could not solve it tightly ({status})")
    program.unpack(chain.invert(best, inverse))
    # Clarabel's value leaves out the objective's constant.
    value = float(program.value)
    return Truth(value, least * max(1, abs(best.obj_val) / max(1, abs(value))))


def _error(data: dict[str, Any], found: Any) -> float:
    """For min ½xᵀPx + cᵀx with Ax + s = b: the gap sᵀz, and what the residuals could hide."""
    x, s, z = np.array(found.x), np.array(found.s), np.array(found.z)
    primal = data["A"] @ x + s - data["b"]
    dual = data["A"].T @ z + data["c"] + (data["P"] @ x if "P" in data else 0)
    hidden = np.abs(primal) @ np.abs(z) + np.abs(dual) @ np.maximum(np.abs(x), 1)
    return float(ROUNDING + SAFETY * (abs(s @ z) + hidden) / max(1, abs(found.obj_val)))


def affine(tensor: np.ndarray, x: cp.Expression) -> cp.Expression:
    """tensor·(x, 1) over the last axis, as one product: cvxpy compiles that fastest."""
    flat = tensor.reshape(-1, tensor.shape[-1])
    product = flat[:, :-1] @ x + flat[:, -1]
    return product if tensor.ndim == 2 else cp.reshape(product, tensor.shape[:-1], order="C")


def ratio_at_most(top: cp.Expression, bottom: cp.Expression, bound: cp.Expression) -> cp.Constraint:
    """top² / bottom ≤ bound, entry by entry."""
    return cp.SOC(bound + bottom, cp.vstack([2 * top, bound - bottom]), axis=0)
