"""Solving private copies of a problem at other radii or on some of its samples, through joblib.

A job takes all its state along and sends it back, so results do not depend on where it ran.
"""

from __future__ import annotations

import copy
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Integral
from typing import Any, TypeVar

import cvxpy as cp
import numpy as np
from joblib import Parallel, delayed
from tqdm.auto import tqdm

from wdro_cvx._backend.cvxpy_internals import set_value
from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.samples import Samples
from wdro_cvx.errors import AccuracyWarning, InvalidInputError, SaturationWarning
from wdro_cvx.modeling.atom import as_atom
from wdro_cvx.modeling.robust_risk import RobustRisk
from wdro_cvx.problem import Problem

Decision = dict[cp.Variable, Array]
Output = TypeVar("Output")

_CVXPY = threading.RLock()  # cvxpy numbers its objects from a counter that threads would race on


def chosen_risk(problem: Any, risk: Any) -> RobustRisk:
    """The risk that an analysis is about."""
    if not isinstance(problem, Problem):
        raise InvalidInputError(f"problem must be a wd.Problem, not {type(problem).__name__}.")
    robust_risks = [each.robust_risk for each in problem._risks()]
    if risk is not None:
        if as_atom(risk).robust_risk not in robust_risks:
            raise InvalidInputError(f"risk is {risk.name()}, which is not in this problem.")
        return risk.robust_risk
    if len(robust_risks) != 1:
        raise InvalidInputError(
            f"The problem has {len(robust_risks)} risks"
            + (": name one with risk=." if robust_risks else ", so there is no radius to vary.")
        )
    return robust_risks[0]


@dataclass(frozen=True, eq=False)
class Fit:
    status: str
    value: float  # of the objective
    values: list[Array] | None = None  # of the problem's variables; None if there is no decision
    robust: float = np.nan  # the chosen risk in its ball
    empirical: float = np.nan
    warm: Any = None

    def decision(self, problem: Problem) -> Decision:
        variables = problem.variables()
        values = self.values or [np.full(variable.shape, np.nan) for variable in variables]
        return dict(zip(variables, values, strict=True))


@dataclass(eq=False)
class Replica:
    """A copy of a problem that shares nothing changeable with it."""

    problem: Problem
    robust_risk: RobustRisk
    options: dict[str, Any]
    tested: RobustRisk | None  # the same risk around test samples

    @staticmethod
    def of(
        problem: Problem,
        robust_risk: RobustRisk,
        options: Mapping[str, Any] | None,
        *,
        rows: Array | None = None,
        test: Samples | None = None,
    ) -> Replica:
        """With ``rows``, every risk in the robust_risk's ball sees those samples only."""
        samples = robust_risk.ball._samples
        shared = {id(samples): samples if rows is None else samples.take(rows)}
        problem, robust_risk = copy.deepcopy((problem, robust_risk), shared)
        tested = robust_risk.unregularised.around(test, 0.0) if test else None
        return Replica(problem, robust_risk, dict(options or {}), tested)

    def fit(self, radius: float, start: Fit | None = None) -> Fit:
        """Solve, starting from an earlier fit. The copy's variables keep the decision."""
        problem, variables = self.problem, self.problem.variables()
        self.robust_risk.ball.radius = radius
        problem._memory = {"start": start.warm} if start and start.warm else {}
        for variable, earlier in zip(variables, (start and start.values) or [], strict=False):
            set_value(variable, earlier)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", AccuracyWarning)  # the status goes back instead
            warnings.simplefilter("ignore", SaturationWarning)
            value = problem.solve(**self.options)
        if value is None or not np.isfinite(value):
            return Fit(problem.status, np.nan if value is None else value)
        recognized = self.robust_risk.read()
        return Fit(
            problem.status,
            value,
            [np.array(variable.value) for variable in variables],
            problem._robust[id(self.robust_risk)],
            recognized.condensed.empirical(recognized.model.decisions.value()),
            problem._memory.get("start"),
        )


def _alone(job: Callable[..., Output], *arguments: Any) -> Output:
    with _CVXPY:
        return job(*arguments)


@dataclass(eq=False)
class Workers:
    parallel: Parallel
    bar: tqdm

    def map(self, job: Callable[..., Output], arguments: Sequence[tuple[Any, ...]]) -> list[Output]:
        outputs = []
        for output in self.parallel(delayed(_alone)(job, *each) for each in arguments):
            outputs.append(output)
            self.bar.update()
        return outputs


@contextmanager
def workers(
    name: str, n_jobs: int | None, progress: bool, total: int | None = None
) -> Iterator[Workers]:
    """The bar appears only once the work has taken two seconds."""
    if n_jobs is not None and not (isinstance(n_jobs, Integral) and n_jobs):
        raise InvalidInputError(f"n_jobs must be None or a nonzero integer, not {n_jobs!r}.")
    with tqdm(desc=name, total=total, delay=2, leave=False, disable=not progress) as bar:
        yield Workers(Parallel(n_jobs, return_as="generator"), bar)


def warn_if_inaccurate(fits: Sequence[Fit]) -> None:
    if count := sum(fit.status in {cp.OPTIMAL_INACCURATE, cp.USER_LIMIT} for fit in fits):
        message = f"{count} of {len(fits)} fits stopped short of their tolerance."
        warnings.warn(message, AccuracyWarning, stacklevel=3)
