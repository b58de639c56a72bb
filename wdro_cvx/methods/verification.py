"""Checking a method's answer by the oracles, which share nothing with its programs."""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import replace

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.cvxpy_internals import set_value
from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array, allowed_gap
from wdro_cvx.errors import WDROError
from wdro_cvx.methods.epigraph import Epigraph, EpigraphForm, Result, Settings
from wdro_cvx.methods.reformulated import Reformulated
from wdro_cvx.methods.solver import Solver
from wdro_cvx.methods.solver.solved import Precision
from wdro_cvx.proof.bounds import RiskBounds, SearchOptions
from wdro_cvx.proof.decision import assuming, still_hold

_HINT_ERROR = 1e-7  # relative, of the λ that a method ends with
_MANY_ROWS = 50_000  # from here on a pass over the data costs more than a check on a subsample
_GRACE = 0.5  # seconds for bounding the last decision's risk, once the time is up
_CROSSING = 10  # times tol, by which the bounds may cross before that refutes one of them
_AGREEMENT = 1e-4  # of a risk's terms, between its program and its oracle on a subsample
_NUDGE = 0.1  # of each decision's unit: far enough to leave a point where the ball has no effect


def verify(
    form: EpigraphForm, result: Result, hints: list[float | None], settings: Settings
) -> None:
    """Bound each risk at the decision by our own dual, and from that the objective."""
    pairs = zip(form.epigraphs, hints, strict=True)
    found = [_bound(each, float(each.variable.value), hint, settings) for each, hint in pairs]
    judge(form, result, found, settings)


def judge(form: EpigraphForm, result: Result, found: list[RiskBounds], settings: Settings) -> None:
    """The objective's upper bound and the decision's feasibility, from bounds on the risks.

    The risks' variables come with the values that the method claims, and leave with those bounds.
    """
    tol, variables = settings.tol, [epigraph.variable for epigraph in form.epigraphs]
    claimed = np.array([float(variable.value) for variable in variables])
    result.risk_bounds = found
    risks, magnitudes = (
        np.array([getattr(b, name) for b in found]) for name in ("upper", "magnitude")
    )
    errors = np.array([each.standard_error or 0.0 for each in found])
    is_held = np.array([epigraph.is_constrained for epigraph in form.epigraphs], dtype=bool)
    least = risks - tol * magnitudes - 6 * errors
    is_feasible = (least <= claimed)[is_held].all() or still_hold(
        form.constraints, variables, least
    )

    for variable, risk in zip(variables, risks, strict=True):
        set_value(variable, np.array(risk))
    with np.errstate(all="ignore"):
        result.value = float(np.nan_to_num(form.objective.value, nan=np.inf, posinf=np.inf))
    result.upper, result.is_feasible = result.value if is_feasible else np.inf, bool(is_feasible)
    if result.value == np.inf:
        return
    # How much the objective would move if every term of every risk changed by its own size.
    with assuming(variables, risks + 1e-3 * magnitudes):
        result.magnitude = max(result.magnitude, 1e3 * abs(form.objective.value - result.value))
    result.noise = max(result.noise, float(errors.sum()))

    # The Lagrangian at any decision is at least the bound that its multipliers proved.
    ceiling, excess = result.upper, (risks - claimed) * is_held
    if result.rates is not None and not settings.is_late:
        ceiling = result.value + result.rates @ np.maximum(2 * excess, excess / 2)
    elif (excess > 0).any():
        ceiling = np.inf
    room = _CROSSING * (allowed_gap(result.value, result.magnitude, tol) + result.noise)
    if result.lower > ceiling + room + 1e-2 * tol * result.unit and form.is_convex:
        result.refute(
            f"the lower bound {result.lower:.9g} is above {ceiling:.9g}, which the decision's own "
            "worst case allows, so a reformulation or an oracle is wrong"
        )
    result.lower = min(max(result.lower, form.trivial_bound), result.upper)


def _bound(
    epigraph: Epigraph, claimed: float, hint: float | None, settings: Settings
) -> RiskBounds:
    recognized, tol = epigraph.recognized, settings.tol
    options = SearchOptions(
        tol / 2,
        hint,
        deadline=max(settings.solver.deadline, time.monotonic() + _GRACE),
        memory=epigraph.memory,
        hint_error=_HINT_ERROR,
    )
    if recognized.condensed.count < _MANY_ROWS:
        return recognized.bound(options)
    # Stopping at the claim would hide a claim that is too high. ``cross_check`` shows that of a
    # program; without one, a λ that spends the budget does.
    bounds = recognized.bound(replace(options, enough=claimed + 0.1 * tol * abs(claimed)))
    is_spent = np.isclose(bounds.spent, recognized.model.transport.budget, rtol=1e-2, atol=0)
    return bounds if is_spent or not recognized.program_obstacle else recognized.bound(options)


def cross_check(form: EpigraphForm, result: Result, units: list[Array], settings: Settings) -> None:
    """Compare programs with oracles on a subsample, where ``verify`` could not tell them apart.

    ``units`` holds the natural sizes of each risk's decisions.
    """
    for k, (epigraph, unit) in enumerate(zip(form.epigraphs, units, strict=True)):
        recognized, model = epigraph.recognized, epigraph.recognized.condensed
        if recognized.program_obstacle or settings.is_late or not result.proven:
            continue
        v = np.append(1.0, np.zeros(model.decisions.size - 1))
        if result.value is not None and result.risk_bounds:
            v = model.decisions.value()
            if (
                model.count < _MANY_ROWS
                and not form.is_integer
                and _shows(result, k, epigraph, v, settings)
            ):
                continue
        steps = _NUDGE * unit[: len(v)] * (0.6 + 0.4 * np.cos(np.arange(len(v))))
        with suppress(WDROError):
            if not _agrees(epigraph, np.clip(v + steps, *model.decisions.limits()), settings):
                result.refute(f"the program of {epigraph.name} disagrees with its oracle")


def _shows(result: Result, k: int, epigraph: Epigraph, v: Array, settings: Settings) -> bool:
    """Whether the ball's effect at the decision is plain in the objective, or cannot matter."""
    model, bounds = epigraph.recognized.condensed, result.risk_bounds[k]
    rate = 1.0 if result.rates is None else result.rates[k]
    visible = 100 * settings.tol * max(result.magnitude, 1e-2 * result.unit)
    if not model.transport.radius:
        return rate * bounds.magnitude > visible
    return bool(rate * (bounds.upper - model.empirical(v)) > visible)


def _agrees(epigraph: Epigraph, v: Array, settings: Settings) -> bool:
    few = epigraph.recognized.condensed.subsample(1)
    recognized = replace(epigraph.recognized, model=few, condensed=few)
    deadline = settings.solver.deadline
    bounds = recognized.bound(SearchOptions(prove=False, deadline=deadline), v)
    program, value = Reformulated.of(recognized).written_out()
    program.zero(Linear.coordinates(np.arange(1, len(v))) - v[1:])
    precision = Precision(_AGREEMENT / 10, bounds.magnitude, is_whole=False)
    solved = Solver(deadline=deadline).minimise(program.standard_form(value), precision)
    room = _AGREEMENT * bounds.magnitude + 1e-8 * solved.unit
    if solved.status == cp.INFEASIBLE:
        return bounds.upper == np.inf
    is_tight = solved.has_point and solved.value - solved.lower <= room
    return solved.lower <= bounds.upper + room and not (
        is_tight and solved.value < bounds.lower - room
    )


def settle(form: EpigraphForm, result: Result, settings: Settings) -> None:
    """The last word on the status, whichever method ran: ``optimal`` means that the bounds meet."""
    doubts = [each.doubt for each in result.risk_bounds]
    result.doubt = next(filter(None, [result.doubt, *doubts]), None)
    if result.status in {cp.INFEASIBLE, cp.UNBOUNDED} and not result.proven:
        result.status += "_inaccurate"
    is_met = result.upper < np.inf and (not form.is_convex or result.gap_is_within(settings.tol))
    if result.status == cp.OPTIMAL and (result.doubt or not is_met):
        result.status = cp.USER_LIMIT if settings.is_late else cp.OPTIMAL_INACCURATE
    if result.status == cp.USER_LIMIT and not result.is_feasible:
        result.value, result.risk_bounds = None, []
