"""The exact finite program, as a plain cvxpy problem."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from typing import Any

import cvxpy as cp

from wdro_cvx.constraints.block import MasterRows
from wdro_cvx.constraints.chance.block import ChanceBlock
from wdro_cvx.constraints.generation import joined
from wdro_cvx.constraints.lowering import Lowered
from wdro_cvx.errors import InvalidInputError, ProgramTooLargeError, UnsupportedLossError


def finite_program(lowered: Lowered, *, maximise: bool) -> cp.Problem:
    for block in lowered.blocks:
        block.complete()
    parts = [block.rows() for block in lowered.blocks]
    if not all(part.can_be_exact for part in parts):
        raise UnsupportedLossError(
            "A curved constraint for every draw has no exact finite program on an unbounded "
            "support. Bound the support, or use solve()."
        )
    form = joined(lowered.form, parts + [_mixed_integer(block) for block in lowered.chances])
    for epigraph in form.epigraphs:
        if obstacle := epigraph.recognized.program_obstacle:
            raise UnsupportedLossError(
                f"{epigraph.name} has no exact finite program: {obstacle}. Solve it with "
                "method='auto' or method='cutting_plane'."
            )
    try:
        added = [each for epigraph in form.epigraphs for each in epigraph.constraints()]
    except ProgramTooLargeError as error:
        raise ProgramTooLargeError(f"{error} solve() does not need it.") from None
    objective = cp.Maximize(-form.objective) if maximise else cp.Minimize(form.objective)
    return cp.Problem(objective, form.constraints + added)


def _mixed_integer(block: ChanceBlock) -> MasterRows:
    """The closure of the chance constraints: a sample may lie on the event's boundary."""
    mixed = block.relaxation(with_binaries=True)
    obstacles = mixed.obstacles if not len(block.slope_columns) else ["decisions multiply ξ"]
    for obstacle in obstacles or ["its bound is 0"] * len(mixed.limits):
        raise UnsupportedLossError(
            f"The limit on {block.stack.name} has no program to export: {obstacle}. Use solve(), "
            "or the safe form wd.cvar(margin, ball, level=1 - eps) <= 0."
        )
    return MasterRows(mixed.constraints)


class _Values:
    """The values that some parameters had when a program was built."""

    def __init__(self, parameters: list[cp.Parameter]) -> None:
        self.parameters = parameters
        self._then = self._now()

    def _now(self) -> bytes:
        return pickle.dumps([each.value for each in self.parameters])

    @property
    def have_changed(self) -> bool:
        return self._now() != self._then

    def __call__(self) -> float:
        if self.have_changed:
            raise InvalidInputError(
                "These constraints came from to_cvxpy(), and a parameter inside a loss has changed "
                "since. Take the exported problem's .constraints again."
            )
        return 0.0


class ParametricProgram(cp.Problem):
    """A program whose coefficients come from parameters. It is built again when they change."""

    def __init__(self, build: Callable[[], cp.Problem], parameters: list[cp.Parameter]) -> None:
        self._build, self._values = build, _Values(parameters)
        plain = build()
        # The guard keeps constraints that were copied into another problem from going stale.
        super().__init__(plain.objective, [*plain.constraints, cp.CallbackParam(self._values) <= 1])

    def _refresh(self) -> None:
        if self._values.have_changed:
            build, parameters = self._build, self._values.parameters
            self.__dict__.clear()  # cvxpy caches the variables, and its compilation
            ParametricProgram.__init__(self, build, parameters)

    @property
    def constraints(self) -> list[cp.Constraint]:
        self._refresh()
        return super().constraints

    def parameters(self) -> list[cp.Parameter]:
        self._refresh()
        return list(
            {each.id: each for each in (*self._values.parameters, *super().parameters())}.values()
        )

    def solve(self, *args: Any, **kwargs: Any) -> Any:
        self._refresh()
        return super().solve(*args, **kwargs)

    def get_problem_data(self, *args: Any, **kwargs: Any) -> Any:
        self._refresh()
        return super().get_problem_data(*args, **kwargs)
