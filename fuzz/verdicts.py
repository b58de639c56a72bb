"""Solve one case, and hold the answer against the referee's."""

import traceback
from collections.abc import Callable
from pathlib import Path

import cvxpy as cp
import numpy as np

import wdro_cvx as wd

from .case import TERM_SIZE, Case, Decision, NoRefereeError, Truth

VERDICTS = (
    "proven",
    "inaccurate",
    "unproven",
    "refused",
    "timeout",
    "crash",
    "wrong",
    "no referee",
)
#: The default of ``solve``.
TOL = 1e-6


def describe(error: BaseException) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    message = " ".join(str(error).split())[:110]
    return f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}: {message}"


def judge(case: Case, truth: Truth, show: Callable[[str], None] | None = None) -> tuple[str, str]:
    """The verdict, and what wdro_cvx said, in tame units and as a minimum."""
    try:
        with case.context():
            problem = case.state()
            if show:
                show(str(problem))
            problem.solve(**case.options, **({"verbose": True} if show else {}))
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # a panic in a solver is no Exception
        if show:
            show(traceback.format_exc())
        if not isinstance(error, wd.WDROError):
            return "crash", describe(error)
        if isinstance(error, wd.InfiniteRiskError):  # a claim, and not a refusal
            return "proven" if truth.value == np.inf else "wrong", describe(error)
        return "unproven" if isinstance(error, cp.SolverError) else "refused", describe(error)

    status, bounds = problem.status, problem.bounds
    ends = bounds.lower / case.unit, bounds.upper / case.unit
    lower, upper = ends if case.unit > 0 else ends[::-1]
    said = f"{status} [{lower:.9g}, {upper:.9g}]"
    if not bounds.proven:
        return "unproven", said
    tol = case.options.get("tol", TOL)
    value = None if problem.value is None else problem.value / case.unit
    decision = None
    if np.isfinite(upper):
        if any(variable.value is None for variable in problem.variables()):
            return "wrong", f"{said}: an upper bound with no decision"
        try:
            decision = case.inspect() if case.inspect else None
        except NoRefereeError as error:
            # The bounds can still be refuted, but not confirmed.
            if not _contradiction(status, value, lower, upper, truth, None, tol):
                return "no referee", f"{said}: at the decision, {error}"
    if reason := _contradiction(status, value, lower, upper, truth, decision, tol):
        return "wrong", f"{said}: {reason}"
    settled = status in (cp.OPTIMAL, cp.INFEASIBLE, cp.UNBOUNDED)
    return "proven" if settled else "inaccurate", said


def _contradiction(
    status: str,
    value: float | None,
    lower: float,
    upper: float,
    truth: Truth,
    decision: Decision | None,
    tol: float,
) -> str | None:
    """What is false in an answer that was called proven."""
    if not lower <= upper:
        return "the bounds cross"
    for claim, meaning in (cp.INFEASIBLE, np.inf), (cp.UNBOUNDED, -np.inf):
        if status == claim and truth.value != meaning:
            return f"it is not {claim}"
    violation = tol * TERM_SIZE
    if decision:
        error = decision.error * max(1, abs(decision.objective))
        if not decision.violation <= violation + error:
            return f"the decision breaks a constraint by {decision.violation:.2g}"
        if decision.objective > upper + error:
            return f"the decision's objective is {decision.objective:.9g}"
        violation = max(decision.violation, 0) + error
    if not np.isfinite(truth.value):
        excluded = status == cp.OPTIMAL or not lower <= truth.value <= upper
        return "the true value is infinite" if excluded else None
    error = truth.error * max(1, abs(truth.value))
    if lower > truth.value + error:
        return f"the lower bound is {lower - truth.value:.2g} too high"
    # Constraints hold only to a tolerance, which lets the value fall that much.
    if upper < truth.value - error - truth.sensitivity * violation:
        return f"the upper bound is {truth.value - upper:.2g} too low"
    if status == cp.OPTIMAL:
        gap = tol * max(TERM_SIZE, abs(truth.value))
        if (
            value is None
            or not abs(value - truth.value) <= gap + error + truth.sensitivity * violation
        ):
            return f"the value {value} is off by more than tol"
        if upper - lower > gap:
            return "optimal, but the bounds do not meet"
    return None
