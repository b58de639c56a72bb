"""The robust decision beside that of empirical risk minimisation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import cvxpy as cp
import numpy as np

from wdro_cvx import plots
from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.inputs import read_sizes
from wdro_cvx.analysis.held_out import read_test
from wdro_cvx.analysis.refits import (
    Decision,
    Fit,
    Replica,
    chosen_risk,
    warn_if_inaccurate,
    workers,
)
from wdro_cvx.analysis.tables import Table
from wdro_cvx.errors import InfiniteRiskError, InvalidInputError
from wdro_cvx.modeling.robust_risk import RobustRisk
from wdro_cvx.problem import Problem
from wdro_cvx.proof.bounds import SearchOptions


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


@dataclass(frozen=True, eq=False, kw_only=True)
class Comparison:
    """What :func:`~wdro_cvx.compare` returns. It prints as a table."""

    #: At radius 0.
    erm: Column
    #: At the ball's radius.
    robust: Column
    _table: Table = field(repr=False)

    def __repr__(self) -> str:
        return self._table.text()

    def _repr_html_(self) -> str:
        return self._table.html()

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
    robust_risk, sizes = chosen_risk(problem, risk), read_sizes(shifts, "shifts")
    radius, unseen = robust_risk.ball.radius, read_test(robust_risk.ball, test, test_y)
    labels = ["on the samples", "worst case in the ball"]
    if unseen:
        labels += ["on the test samples", *(f"test, worst shift of {size:g}" for size in sizes)]
    elif len(sizes):
        raise InvalidInputError("shifts move the test samples: pass test= as well.")
    jobs = [
        (Replica.of(problem, robust_risk, solve_options, test=unseen), at, radius, sizes)
        for at in (0.0, radius)
    ]
    with workers("compare", n_jobs, progress, total=2) as pool:
        results = dict(zip(("ERM", "robust"), pool.map(_scored, jobs), strict=True))
    warn_if_inaccurate([fit for fit, _ in results.values()])

    title = f"{robust_risk.name} at radius {radius:g}"
    title += "".join(
        f"; {k} is {fit.status}" for k, (fit, _) in results.items() if fit.values is None
    )
    erm, robust = (
        Column(
            decision=fit.decision(problem),
            empirical=float(risks[0]),
            worst_case=float(risks[1]),
            test=float(risks[2]) if unseen else None,
            shifted=risks[3:],
        )
        for fit, risks in results.values()
    )
    table = Table(title, "", labels, {name: risks for name, (_, risks) in results.items()})
    return Comparison(erm=erm, robust=robust, _table=table)


def _scored(replica: Replica, at: float, radius: float, shifts: Array) -> tuple[Fit, Array]:
    fit = replica.fit(at)
    cases = [(replica.tested, size) for size in (0.0, *shifts)] if replica.tested else []
    if fit.values is None:
        return fit, np.full(2 + len(cases), np.nan)
    worst = fit.robust if at == radius else _worst(replica.robust_risk, radius)
    return fit, np.array([fit.empirical, worst, *(_worst(*case) for case in cases)])


def _worst(robust_risk: RobustRisk, radius: float) -> float:
    try:
        return robust_risk.read(radius).bound(SearchOptions()).upper
    except InfiniteRiskError:
        return np.inf
