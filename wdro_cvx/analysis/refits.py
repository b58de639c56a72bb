"""Solving a private copy of a problem at other radii, or on some of its samples."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.cvxpy_internals import set_value
from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.samples import Samples
from wdro_cvx.errors import AccuracyWarning, InvalidInputError, SaturationWarning
from wdro_cvx.modeling.atom import as_atom
from wdro_cvx.modeling.robust_risk import RobustRisk
from wdro_cvx.problem import Problem

Decision = dict[cp.Variable, Array]

_CONCLUSIVE = {cp.OPTIMAL, cp.INFEASIBLE, cp.UNBOUNDED}


def chosen_risk(problem: Any, risk: Any) -> RobustRisk:
    """The risk that an analysis is about."""
    if not isinstance(problem, Problem):
        raise InvalidInputError(f"problem must be a wd.Problem, not {type(problem).__name__}.")
    risks = [atom.robust_risk for atom in problem._risks()]
    if risk is not None:
        if as_atom(risk).robust_risk not in risks:
            raise InvalidInputError(f"risk is {risk.name()}, which is not in this problem.")
        return risk.robust_risk
    if len(risks) != 1:
        raise InvalidInputError(
            f"The problem has {len(risks)} risks"
            + (": name one with risk=." if risks else ", so there is no radius to vary.")
        )
    return risks[0]


@dataclass(frozen=True, eq=False)
class Fit:
    """The outcome of one solve, in plain arrays that can pass between processes."""

    status: str
    value: float  # of the objective
    proven: bool  # whether the status is conclusive, and rests on proven bounds
    values: list[Array] | None = None  # of the problem's variables; None if there is no decision
    robust: float = np.nan  # the chosen risk in its ball
    empirical: float = np.nan
    warm_start: Any = None

    def decision(self, problem: Problem) -> Decision:
        variables = problem.variables()
        values = self.values or [np.full(variable.shape, np.nan) for variable in variables]
        return dict(zip(variables, values, strict=True))


@dataclass(eq=False)
class Replica:
    """A copy of a problem that shares nothing changeable with it."""

    problem: Problem
    risk: RobustRisk
    options: dict[str, Any]
    test_risk: RobustRisk | None  # the same risk around test samples

    @staticmethod
    def of(
        problem: Problem,
        risk: RobustRisk,
        options: Mapping[str, Any] | None,
        *,
        rows: Array | None = None,
        test: Samples | None = None,
    ) -> Replica:
        """With ``rows``, every risk on the same ball sees those samples only."""
        samples = risk.ball._samples
        shared = {id(samples): samples if rows is None else samples.take(rows)}
        problem, risk = copy.deepcopy((problem, risk), shared)
        test_risk = risk.unregularised.around(test, 0.0) if test else None
        return Replica(problem, risk, dict(options or {}), test_risk)

    def fit(self, radius: float, start: Fit | None = None) -> Fit:
        """Solve, starting from an earlier fit. The copy's variables keep the decision."""
        problem, variables = self.problem, self.problem.variables()
        self.risk.ball.radius = radius
        problem._warm_start = start and start.warm_start
        for variable, earlier in zip(variables, (start and start.values) or [], strict=False):
            set_value(variable, earlier)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", AccuracyWarning)  # the status goes back instead
            warnings.simplefilter("ignore", SaturationWarning)
            value = problem.solve(**self.options)
        proven = problem.status in _CONCLUSIVE and bool(problem.bounds and problem.bounds.proven)
        fit = Fit(problem.status, np.nan if value is None else value, proven)
        if not np.isfinite(fit.value):
            return fit
        recognized = self.risk.read()
        return replace(
            fit,
            values=[_dense_value(variable) for variable in variables],
            robust=problem._robust[id(self.risk)],
            empirical=recognized.condensed.empirical(recognized.model.decisions.value()),
            warm_start=problem._warm_start,
        )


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
