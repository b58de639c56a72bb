"""Choosing a method by what each needs, and running it until its answer is certified."""

from __future__ import annotations

import time
from dataclasses import dataclass, field, replace

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.program import limited_to
from wdro_cvx.errors import (
    InvalidInputError,
    ProgramTooLargeError,
    SolverFailedError,
    UnsupportedLossError,
)
from wdro_cvx.methods import near_zero
from wdro_cvx.methods.conic import Conic
from wdro_cvx.methods.cutting_plane import CuttingPlane
from wdro_cvx.methods.decomposition.method import Decomposition
from wdro_cvx.methods.epigraph import EpigraphForm, Result, Settings
from wdro_cvx.methods.first_order.method import FirstOrder
from wdro_cvx.methods.method import Method
from wdro_cvx.methods.verification import settle
from wdro_cvx.methods.working_set.method import WorkingSet

# "auto" takes the first that has no obstacle, and an advantage.
METHODS: tuple[Method, ...] = (
    Decomposition(),
    FirstOrder(),
    WorkingSet(),
    Conic(),
    CuttingPlane(),
)
_FINAL = {cp.OPTIMAL, cp.INFEASIBLE, cp.UNBOUNDED, cp.USER_LIMIT}
_SMALL_DATA = 2_000  # entries for which multipliers of their own cost less than a second try
_MOVE_LIMITS = (2.0, 8.0, 32.0, np.inf)  # try after try; only the last needs no luck
_NONZEROS_A_SECOND = 500_000  # that are built and factorised once, which nothing can interrupt


@dataclass(frozen=True)
class Choice:
    method: Method
    reason: str
    settings: Settings
    obstacles: dict[str, str] = field(default_factory=dict)  # of the methods passed over


def _move_limits(form: EpigraphForm) -> tuple[float, ...]:
    groups = (group for each in form.epigraphs for group in each.recognized.condensed.groups)
    return _MOVE_LIMITS if sum(g.data.size for g in groups) > _SMALL_DATA else _MOVE_LIMITS[-1:]


def _make_dense(method: Method, form: EpigraphForm) -> None:
    """A master program holds dense rows, so sparse ones warn or are refused before it is built."""
    if not isinstance(method, FirstOrder | Decomposition):
        for group in (g for each in form.epigraphs for g in each.recognized.condensed.groups):
            np.asarray(group.data)


def _obstacle(method: Method, form: EpigraphForm, settings: Settings) -> str | None:
    _make_dense(method, form)
    try:
        return method.obstacle(form, settings)
    except ProgramTooLargeError:
        return "the finite program would be too large, or slower than cuts"


def choose(
    form: EpigraphForm,
    name: str,
    settings: Settings,
    move_limit: float | None = None,
    *,
    without: Method | None = None,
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
    for epigraph in form.epigraphs:
        if epigraph.recognized.family.prefers_cuts(epigraph.recognized.condensed):
            epigraph.forgo_program(settings.move_limit)
    obstacles, seconds = {}, max(settings.solver.deadline - time.monotonic(), 1)
    with limited_to(_NONZEROS_A_SECOND * seconds):
        for method in (each for each in METHODS if each is not without):
            if obstacle := _obstacle(method, form, settings):
                obstacles[method.name] = obstacle
            elif reason := method.advantage(form, settings):
                return Choice(method, reason, settings, obstacles)
    raise AssertionError("cutting planes take any risk")


def _asked_for(method: Method, form: EpigraphForm, settings: Settings) -> Choice:
    def way_out() -> str:
        able = [each.name for each in METHODS if not _obstacle(each, form, settings)]
        return "Use " + " or ".join(f"method={name!r}" for name in ("auto", *able)) + "."

    _make_dense(method, form)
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
        if not is_relaxed or result.status in _FINAL or result.is_refuted:
            break
    return choice, result


def _run(form: EpigraphForm, choice: Choice) -> tuple[Choice, Result]:
    """Where the chosen method falls short, another may not."""
    settings, solver, is_conic = (
        choice.settings,
        choice.settings.solver,
        choice.method.name == "conic",
    )
    is_ours = not (settings.is_forced or solver.name or solver.options or form.is_integer)
    if choice.method.may_stall and not settings.is_forced:
        result = _settled(form, choice)
        if result.status in _FINAL or result.is_refuted:
            return choice, result
        other = choose(form, "auto", settings, settings.move_limit, without=choice.method)
        return _run(form, replace(other, reason=f"{choice.method.name} left a gap"))
    has_second = is_conic and is_ours and bool(form.epigraphs)
    try:
        result = _settled(form, choice)
    except (ProgramTooLargeError, SolverFailedError):
        if not has_second:
            raise
    else:
        if (
            result.status == cp.UNBOUNDED_INACCURATE
            and not is_conic
            and not _obstacle(Conic(), form, settings)
        ):
            choice = Choice(Conic(), "only the whole program can prove a ray", settings)
            return choice, _settled(form, choice)
        is_final = result.status in _FINAL or result.is_refuted
        if is_final or not has_second or any(epigraph.is_relaxed for epigraph in form.epigraphs):
            return choice, result
    choice = Choice(WorkingSet(), "the solver could not finish the whole program", settings)
    return choice, _settled(form, choice)


def _settled(form: EpigraphForm, choice: Choice) -> Result:
    result = near_zero.solve(choice.method, form, choice.settings)
    settle(form, result, choice.settings)
    return result
