"""Telling a minimum of 0, which has no relative gap, from one that is small beside its start.

The loop accepts a gap that is negligible beside the objective where it began. But a warm start's
objective can be any size, and even a cold one's can dwarf a minimum that is not 0.
"""

from __future__ import annotations

from dataclasses import replace

import cvxpy as cp

from wdro_cvx._backend.cvxpy_internals import Snapshot, set_value
from wdro_cvx.errors import InfiniteRiskError, SolverFailedError
from wdro_cvx.methods.epigraph import EpigraphForm, Result, Settings
from wdro_cvx.methods.method import Method

_FAR = 1e3  # times the objective: the cuts and tolerances of such a start can stall the loop
_MAX_RESTARTS = 6  # each that ends near 0 again has gained eight digits


def solve(method: Method, form: EpigraphForm, settings: Settings) -> Result:
    """The method's result, whose ``unit`` closes a gap only after a cold start and restarts."""
    is_cold = settings.memory.start is None and Snapshot.of(form.variables).is_empty
    try:
        result = method.solve(form, settings)
    except InfiniteRiskError:
        if is_cold or not method.judges_by_start:
            raise
        result, is_cold = _from_cold(method, form, settings), True
    is_far_below = result.unit > _FAR * abs(result.upper) and result.value is not None
    if not (method.judges_by_start and form.is_convex and is_far_below and result.proven):
        return result
    if replace(result, unit=0.0).gap_is_within(settings.tol):
        return result
    if not is_cold and not settings.is_late:
        found = Snapshot.of(form.all_variables)
        try:
            result, is_cold = _from_cold(method, form, settings), True
        except InfiniteRiskError:  # that is why the user gave a start
            found.restore()
    result.unit *= is_cold
    return _restarted(method, form, settings, result)


def _from_cold(method: Method, form: EpigraphForm, settings: Settings) -> Result:
    settings.memory.start = None
    for variable in form.variables:
        set_value(variable, None)
    return method.solve(form, settings)


def _restarted(method: Method, form: EpigraphForm, settings: Settings, result: Result) -> Result:
    """Go on from the decision, against its own objective, for as long as that keeps halving."""
    for _ in range(_MAX_RESTARTS):
        if result.value is None or settings.is_late:
            break
        if replace(result, unit=0.0).gap_is_within(settings.tol):
            break
        found, warm = Snapshot.of(form.all_variables), settings.memory.start
        if warm:
            settings.memory.start = replace(
                warm, end=replace(warm.end, unit=abs(result.upper)), before=None
            )
        try:
            after = method.solve(form, settings)
        except SolverFailedError:
            after = None
        settings.memory.start = warm
        if after and after.is_refuted:
            return after
        if after is None or not after.proven or not after.upper < result.upper:
            found.restore()
            break
        has_halved = after.upper - result.lower < (result.upper - result.lower) / 2
        status = cp.OPTIMAL if cp.OPTIMAL in {result.status, after.status} else after.status
        lower = min(max(after.lower, result.lower), after.upper)
        result = replace(after, status=status, lower=lower, unit=result.unit)
        if not has_halved:
            break
    return result
