"""The robust decision beside that of empirical risk minimisation."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from wdro_cvx import plots
from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.inputs import read_sizes
from wdro_cvx.analysis.held_out import read_test
from wdro_cvx.analysis.parallel import workers
from wdro_cvx.analysis.refits import Decision, Fit, Replica, chosen_risk, warn_if_inaccurate
from wdro_cvx.analysis.tables import Table, Tabulated
from wdro_cvx.analysis.violations import broken_constraints
from wdro_cvx.errors import InfiniteRiskError, InvalidInputError
from wdro_cvx.losses.expression import show
from wdro_cvx.modeling.robust_risk import RobustRisk
from wdro_cvx.problem import Problem
from wdro_cvx.proof.bounds import SearchOptions

_MAX_NAMED = 3  # broken constraints that a printed table spells out


@dataclass(frozen=True, eq=False, kw_only=True)
class Column:
    """One decision and its risks. They are NaN if the problem has no solution."""

    #: Each variable's value.
    decision: Decision
    #: The risk on the samples.
    empirical: float
    #: The worst case in the ball.
    worst_case: float
    #: The risk on the test samples, or None.
    test: float | None
    #: That risk after the worst shift of each size.
    shifted: Array
    #: The problem's constraints that this decision breaks at the ball's radius.
    broken: list[cp.Constraint]
    #: The status of its solve.
    status: str
    #: Whether the solve, and each worst case above, is proven.
    proven: bool


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Comparison(Tabulated):
    """What :func:`~wdro_cvx.compare` returns. It prints as a table."""

    #: At radius 0.
    erm: Column
    #: At the ball's radius.
    robust: Column

    def to_frame(self) -> Any:
        """The table as a pandas DataFrame."""
        return self._table.frame()

    def plot(self, ax: Any = None) -> Any:
        """Draw the table as bars. Returns the matplotlib axes."""
        return plots.bars(ax, self._table.index, self._table.columns)


def compare(
    problem: Problem,
    *,
    test: Any = None,
    test_y: Any = None,
    shifts: Sequence[float] = (),
    risk: cp.Expression | None = None,
    n_jobs: int | None = None,
    progress: bool = True,
    solve_options: Mapping[str, Any] | None = None,
) -> Comparison:
    """Solve at radius 0 and at the ball's radius, and score both decisions.

    :param test: Other samples; a data frame's columns are matched by name.
    :param test_y: Their labels, if the ball has ``y``.
    :param shifts: Wasserstein distances. For each, ``test`` is moved as far in the worst way.
    :param risk: The risk to score and whose ball to shrink, if the problem has several.
    :param n_jobs: As in joblib.
    :param progress: Whether long work shows a bar.
    :param solve_options: Keyword arguments for :meth:`Problem.solve`.
    """
    chosen, sizes = chosen_risk(problem, risk), read_sizes(shifts, "shifts")
    radius, unseen = chosen.ball.radius, read_test(chosen.ball, test, test_y)
    labels = ["on the samples", "worst case in the ball"]
    if unseen:
        labels += ["on the test samples", *(f"test, worst shift of {size:g}" for size in sizes)]
    elif len(sizes):
        raise InvalidInputError("shifts move the test samples: pass test= as well.")
    jobs = [
        (Replica.of(problem, chosen, solve_options, test=unseen), at, radius, sizes)
        for at in (0.0, radius)
    ]
    with workers("compare", n_jobs, progress, total=2) as pool:
        scores = dict(zip(("ERM", "robust"), pool.map(_scored, jobs), strict=True))
    warn_if_inaccurate([each.fit for each in scores.values()])

    columns = {
        name: Column(
            decision=each.fit.decision(problem),
            empirical=float(each.risks[0]),
            worst_case=float(each.risks[1]),
            test=float(each.risks[2]) if unseen else None,
            shifted=each.risks[3:],
            broken=[problem.constraints[k] for k in each.broken],
            status=each.fit.status,
            proven=each.proven,
        )
        for name, each in scores.items()
    }
    notes = [note for name, column in columns.items() for note in _notes(name, column)]
    risks = {name: each.risks for name, each in scores.items()}
    table = Table(f"{chosen.name} at radius {radius:g}", "", labels, risks, notes)
    return Comparison(erm=columns["ERM"], robust=columns["robust"], _table=table)


def _notes(name: str, column: Column) -> Iterator[str]:
    if column.status != cp.OPTIMAL:
        yield f"{name} is {column.status}."
    if not column.proven:
        yield f"The {name} column is not proven."
    for constraint in column.broken[:_MAX_NAMED]:
        yield f"The {name} decision breaks the robust constraint {show(constraint)}."
    if len(column.broken) > _MAX_NAMED:
        yield f"It breaks {len(column.broken) - _MAX_NAMED} more."


@dataclass(frozen=True, eq=False)
class _Scores:
    fit: Fit
    risks: Array  # one for each row of the table
    proven: bool
    broken: list[int]


def _scored(replica: Replica, fitted_at: float, radius: float, shifts: Array) -> _Scores:
    """Fit at one radius, and judge the decision in the ball of the other."""
    fit = replica.fit(fitted_at)
    cases = [(replica.risk, radius)]
    cases += [(replica.test_risk, size) for size in (0.0, *shifts)] if replica.test_risk else []
    if fit.values is None:
        return _Scores(fit, np.full(1 + len(cases), np.nan), fit.proven, [])
    risks, proven = zip(*(_worst_case(*case) for case in cases), strict=True)
    replica.risk.ball.radius = radius
    broken = broken_constraints(replica.problem)
    return _Scores(fit, np.array([fit.empirical, *risks]), fit.proven and all(proven), broken)


def _worst_case(risk: RobustRisk, radius: float) -> tuple[float, bool]:
    """Its value at the current decision, and whether that is proven."""
    try:
        bounds = risk.read(radius).bound(SearchOptions())
    except InfiniteRiskError:
        return np.inf, True
    return bounds.upper, bounds.proven
