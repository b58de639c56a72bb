"""The exact finite program, as a plain cvxpy problem."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from typing import Any

import cvxpy as cp

from wdro_cvx.errors import InvalidInputError, ProgramTooLargeError, UnsupportedLossError
from wdro_cvx.methods.epigraph import EpigraphForm


def finite_program(form: EpigraphForm, *, maximise: bool) -> cp.Problem:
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
