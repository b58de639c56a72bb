"""Solving a private copy of a problem at other radii, or on some of its samples."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.cvxpy_internals import set_value
from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.ball import Data
from wdro_cvx.analysis.subject import Subject, empirical_value, with_risks_at
from wdro_cvx.errors import AccuracyWarning, SaturationWarning
from wdro_cvx.modeling.entries import worst_cases
from wdro_cvx.modeling.robust_risk import RobustRisk
from wdro_cvx.problem import Problem

Decision = dict[cp.Variable, Array]

_CONCLUSIVE = {cp.OPTIMAL, cp.INFEASIBLE, cp.UNBOUNDED}


@dataclass(frozen=True, eq=False)
class Fit:
    """The outcome of one solve, in plain arrays that can pass between processes."""

    status: str
    value: float  # of the objective
    proven: bool  # whether the status is conclusive, and rests on proven bounds
    values: list[Array] | None  # of the problem's variables; None if there is no decision
    robust: Any  # the scored risk in its ball, with the risk's shape
    empirical: Any
    warm_start: Any = None

    def decision(self, problem: Problem) -> Decision:
        variables = problem.variables()
        values = self.values or [np.full(variable.shape, np.nan) for variable in variables]
        return dict(zip(variables, values, strict=True))


@dataclass(eq=False)
class Replica:
    """A copy of a problem that shares nothing changeable with it."""

    subject: Subject
    options: dict[str, Any]

    @staticmethod
    def of(
        subject: Subject, options: Mapping[str, Any] | None, *, rows: Array | None = None
    ) -> Replica:
        """With ``rows``, every risk on the ball sees those samples only."""
        data = subject.ball._data
        memo: dict[int, Any] = {id(data): data if rows is None else data.gathered().take(rows)}
        copied = copy.deepcopy(subject, memo)
        # cvxpy leaves a bound method on each original: a cycle that would keep the samples alive.
        for original in memo[id(memo)]:
            getattr(original, "__dict__", {}).pop("__deepcopy__", None)
        return Replica(copied, dict(options or {}))

    def centre(self, samples: Data, radius: float) -> None:
        self.subject.ball._data, self.subject.ball.radius = samples, radius

    def adopt(self, fit: Fit) -> bool:
        """Give the variables a fit's decision. False if it has none."""
        for variable, value in zip(
            self.subject.problem.variables(), fit.values or [], strict=False
        ):
            set_value(variable, value)
        return fit.values is not None

    def fit(self, radius: float, start: Fit | None = None) -> Fit:
        """Solve, starting from an earlier fit. The variables keep the decision."""
        problem, self.subject.ball.radius = self.subject.problem, radius
        problem._warm_start = start.warm_start if start and self.adopt(start) else None
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", AccuracyWarning)  # the status goes back instead
            warnings.simplefilter("ignore", SaturationWarning)
            value = problem.solve(**self.options)
            proven = problem.status in _CONCLUSIVE and bool(
                problem.bounds and problem.bounds.proven
            )
            scored = self.subject.expression
            if value is None or not np.isfinite(value):
                unknown = np.full(scored.shape, np.nan)
                value = np.nan if value is None else value
                return Fit(problem.status, value, proven, None, unknown, unknown)
            return Fit(
                problem.status,
                value,
                proven,
                [_dense_value(variable) for variable in problem.variables()],
                with_risks_at(scored, self.robust_value).value,
                with_risks_at(scored, empirical_value).value,
                problem._warm_start,
            )

    def path(self, radii: Array) -> Iterator[Fit]:
        fit = None
        for radius in radii:
            yield (fit := self.fit(radius, fit))

    def robust_value(self, risk: RobustRisk) -> Array | float:
        """Right after a fit, which has bounded most risks already."""
        known = self.subject.problem._robust.get(id(risk))
        return worst_cases(risk) if known is None else known


def _dense_value(variable: cp.Variable) -> Array:
    """cvxpy stores a diagonal variable, or one with a sparsity pattern, as a sparse array."""
    value = variable.value if variable.sparse_idx is None else variable.value_sparse
    return value.toarray() if hasattr(value, "toarray") else np.array(value)


def warn_if_inaccurate(fits: Sequence[Fit]) -> None:
    if count := sum(fit.status not in _CONCLUSIVE for fit in fits):
        message = f"{count} of {len(fits)} fits stopped short of their tolerance."
        warnings.warn(message, AccuracyWarning, stacklevel=3)


def caveats(fits: Sequence[Fit]) -> list[str]:
    """What a printed result must say of the fits behind it."""
    count = sum(not fit.proven for fit in fits)
    return [f"{count} of {len(fits)} fits are not proven optimal."] if count else []
