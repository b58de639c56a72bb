"""The robust decision beside that of empirical risk minimisation."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import cvxpy as cp
import numpy as np

from wdro_cvx import plots
from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.ball import Data
from wdro_cvx.ambiguity.inputs import read_sizes
from wdro_cvx.analysis.held_out import read_test
from wdro_cvx.analysis.parallel import workers
from wdro_cvx.analysis.refits import Decision, Fit, Replica, warn_if_inaccurate
from wdro_cvx.analysis.subject import Subject, risks_in, with_risks_at
from wdro_cvx.analysis.tables import Table, Tabulated, largest_entries
from wdro_cvx.analysis.violations import broken_constraints, violations
from wdro_cvx.errors import InvalidInputError
from wdro_cvx.losses.expression import show
from wdro_cvx.modeling.entries import worst_case_bounds
from wdro_cvx.modeling.robust_risk import RobustRisk
from wdro_cvx.problem import Problem

_MAX_NAMED = 3  # constraints that a printed table spells out


@dataclass(frozen=True, eq=False, kw_only=True)
class Column:
    """One decision and its risks. They have the risk's shape, and are NaN without a solution."""

    #: Each variable's value.
    decision: Decision
    #: The problem's optimal value.
    value: float
    #: The risk on the samples.
    empirical: Any
    #: The worst case in the ball.
    worst_case: Any
    #: The risk on the test samples, or None.
    test: Any
    #: That risk after the worst shift of each size.
    shifted: Array
    #: The share of the test samples on which some constraint on the ball fails, or None.
    violation_rate: float | None
    #: That share for each such constraint, entry by entry.
    violations: dict[cp.Constraint, Any]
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
    _drawn: slice = field(repr=False)

    def to_frame(self) -> Any:
        """The table as a pandas DataFrame."""
        return self._table.frame()

    def plot(self, ax: Any = None) -> Any:
        """Draw the risks as bars, or else the violations. Returns the matplotlib axes."""
        labels, columns = self._table.index, self._table.columns
        # Objectives, risks and shares have no common axis.
        rows = self._drawn
        return plots.bars(ax, labels[rows], {name: each[rows] for name, each in columns.items()})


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
    :param risk: The risk to score and whose ball to shrink. It is needed if there are several
        balls. Without it, the objective is scored where no one risk stands out.
    :param n_jobs: As in joblib.
    :param progress: Whether long work shows a bar.
    :param solve_options: Keyword arguments for :meth:`Problem.solve`.
    """
    subject, sizes = Subject.of(problem, risk), read_sizes(shifts, "shifts")
    radius, unseen = subject.ball.radius, read_test(subject.ball, test, test_y)
    if len(sizes) and not unseen:
        raise InvalidInputError("shifts move the test samples: pass test= as well.")
    jobs = [(Replica.of(subject, solve_options), at, unseen, sizes) for at in (0.0, radius)]
    with workers("compare", n_jobs, progress, total=2) as pool:
        scores = pool.map(_scored, jobs)
    warn_if_inaccurate([each.fit for each in scores])

    limits = [limit.constraint for limit in subject.limits] if unseen else []
    erm, robust = (
        Column(
            decision=each.fit.decision(problem),
            value=each.fit.value,
            empirical=each.risks[0],
            worst_case=each.risks[1],
            test=each.risks[2] if unseen else None,
            shifted=each.risks[3:],
            violation_rate=each.violation_rate if limits else None,
            violations=dict(zip(limits, each.violations, strict=False)),
            broken=[problem.constraints[k] for k in each.broken],
            status=each.fit.status,
            proven=each.proven,
        )
        for each in scores
    )
    table, drawn = _table(subject, {"ERM": erm, "robust": robust}, sizes, limits)
    return Comparison(erm=erm, robust=robust, _table=table, _drawn=drawn)


def _table(
    subject: Subject, columns: dict[str, Column], shifts: Array, limits: list[cp.Constraint]
) -> tuple[Table, slice]:
    """The table, and the rows of it that are drawn."""
    sides, rows, risk = list(columns.values()), [], subject.risk
    if risks_in(subject.expression):
        rows += [("on the samples", [side.empirical for side in sides])]
        rows += [("worst case in the ball", [side.worst_case for side in sides])]
        if sides[0].test is not None:
            rows += [("on the test samples", [side.test for side in sides])]
        for k, size in enumerate(shifts):
            rows += [(f"test, worst shift of {size:g}", [side.shifted[k] for side in sides])]
    drawn = slice(len(rows)) if rows else slice(1 if limits else 0, None)
    if not risks_in(subject.problem.objective):
        rows += [("objective", [side.value for side in sides])]
    if limits:
        rows += [("share of test samples in violation", [side.violation_rate for side in sides])]
    for limit in limits if 1 < len(limits) <= _MAX_NAMED else []:
        label = f"  of constraint {subject.problem.constraints.index(limit)}"
        rows += [(label, [side.violations[limit] for side in sides])]

    title = f"{risk.name if risk else 'objective'} at radius {subject.ball.radius:g}"
    if (size := subject.expression.size) > 1:
        title += f", the largest of {size} entries"
    cells = np.array([largest_entries(values) for _, values in rows])
    notes = [note for name, column in columns.items() for note in _notes(name, column)]
    labels = [label for label, _ in rows]
    return Table(title, "", labels, dict(zip(columns, cells.T, strict=True)), notes), drawn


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
    risks: Array  # on the samples, in their ball, on the test samples, and after each shift
    proven: bool
    broken: list[int]
    violation_rate: float
    violations: list[Array]


def _scored(replica: Replica, fitted_at: float, test: Data | None, shifts: Array) -> _Scores:
    """Fit at one radius, and judge the decision at the ball's own."""
    subject, radius = replica.subject, replica.subject.ball.radius
    fit = replica.fit(fitted_at)
    if fit.values is None:
        risks = np.array([fit.robust] * (3 + len(shifts)))
        unknown = [np.full(limit.risk.shape, np.nan) for limit in subject.limits]
        return _Scores(fit, risks, fit.proven, [], np.nan, unknown)
    proofs = [fit.proven]

    def worst_case(risk: RobustRisk) -> Array:
        is_shift = subject.ball._data is test  # a real one, which pays no entropic penalty
        values, proven = worst_case_bounds(risk.unregularised if is_shift else risk)
        proofs.append(proven)
        return values

    subject.ball.radius = radius
    values = [fit.empirical, with_risks_at(subject.expression, worst_case).value]
    broken = broken_constraints(subject.problem)
    if not test:
        return _Scores(fit, np.array(values), all(proofs), broken, np.nan, [])
    for size in (0.0, *shifts):
        replica.centre(test, size)
        values.append(with_risks_at(subject.expression, worst_case).value)
    return _Scores(fit, np.array(values), all(proofs), broken, *violations(subject))
