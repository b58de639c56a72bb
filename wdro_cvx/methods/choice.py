"""Choosing a method by what each needs, and running it until its answer is certified."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import cvxpy as cp
import numpy as np

from wdro_cvx.errors import (
    InvalidInputError,
    ProgramTooLargeError,
    SolverFailedError,
    UnsupportedLossError,
)
from wdro_cvx.methods.conic import Conic
from wdro_cvx.methods.cutting_plane import CuttingPlane
from wdro_cvx.methods.epigraph import EpigraphForm, Result, Settings
from wdro_cvx.methods.method import Method
from wdro_cvx.methods.working_set.method import WorkingSet

# "auto" takes the first that has no obstacle, and an advantage.
METHODS: tuple[Method, ...] = (
    WorkingSet(),
    Conic(),
    CuttingPlane(),
)
_SMALL_DATA = 2_000  # entries for which multipliers of their own cost less than a second try
_MOVE_LIMITS = (2.0, 8.0, 32.0, np.inf)  # try after try; only the last needs no luck


@dataclass(frozen=True)
class Choice:
    method: Method
    reason: str
    settings: Settings
    obstacles: dict[str, str] = field(default_factory=dict)  # of the methods passed over


def _move_limits(form: EpigraphForm) -> tuple[float, ...]:
    groups = (group for each in form.epigraphs for group in each.recognized.condensed.groups)
    return _MOVE_LIMITS if sum(g.data.size for g in groups) > _SMALL_DATA else _MOVE_LIMITS[-1:]


def _obstacle(method: Method, form: EpigraphForm, settings: Settings) -> str | None:
    try:
        return method.obstacle(form, settings)
    except ProgramTooLargeError:
        return "the finite program would be too large"


def choose(
    form: EpigraphForm, name: str, settings: Settings, move_limit: float | None = None
) -> Choice:
    names = ["auto", *(method.name for method in METHODS)]
    if name not in names:
        raise InvalidInputError(f"method must be one of {names}, not {name!r}.")
    settings = replace(
        settings, move_limit=move_limit or _move_limits(form)[0], is_forced=name != "auto"
    )
    if not form.epigraphs:
        return Choice(Conic(), "the problem has no risk", settings)
    for method in (each for each in METHODS if each.name == name):
        return _asked_for(method, form, settings)
    obstacles = {}
    for method in METHODS:
        if obstacle := _obstacle(method, form, settings):
            obstacles[method.name] = obstacle
        elif reason := method.advantage(form, settings):
            return Choice(method, reason, settings, obstacles)
    raise AssertionError("cutting planes take any risk")


def _asked_for(method: Method, form: EpigraphForm, settings: Settings) -> Choice:
    def way_out() -> str:
        able = [each.name for each in METHODS if not _obstacle(each, form, settings)]
        return "Use " + " or ".join(f"method={name!r}" for name in ("auto", *able)) + "."

    try:
        obstacle = method.obstacle(form, settings)
    except ProgramTooLargeError as error:
        raise ProgramTooLargeError(f"{error} {way_out()}") from None
    if obstacle:
        raise UnsupportedLossError(f"method={method.name!r} cannot run: {obstacle}. {way_out()}")
    return Choice(method, "it was asked for", settings)


def solve(form: EpigraphForm, name: str, settings: Settings) -> tuple[Choice, Result]:
    for move_limit in _move_limits(form):
        choice, result = _run(form, choose(form, name, settings, move_limit))
        # A limit on the moves relaxes the problem: it may be unbounded, or leave a gap, for that.
        is_relaxed = any(epigraph.is_relaxed for epigraph in form.epigraphs)
        if not is_relaxed or result.status in {cp.OPTIMAL, cp.INFEASIBLE, cp.USER_LIMIT}:
            break
    return choice, result


def _run(form: EpigraphForm, choice: Choice) -> tuple[Choice, Result]:
    """Where the whole program defeats the solver, the working set's small ones may not."""
    settings, solver = choice.settings, choice.settings.solver
    is_ours = not (settings.is_forced or solver.name or solver.options or form.is_integer)
    if not (is_ours and form.epigraphs and isinstance(choice.method, Conic)):
        return choice, choice.method.solve(form, settings)
    try:
        result = choice.method.solve(form, settings)
        is_short = result.status in {cp.OPTIMAL_INACCURATE, cp.USER_LIMIT} and not settings.is_late
        if not is_short or any(epigraph.is_relaxed for epigraph in form.epigraphs):
            return choice, result
    except (ProgramTooLargeError, SolverFailedError):
        pass
    choice = Choice(WorkingSet(), "the solver could not finish the whole program", settings)
    return choice, choice.method.solve(form, settings)
