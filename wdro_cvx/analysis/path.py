"""The solution as the radius varies."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import cvxpy as cp
import numpy as np

from wdro_cvx import plots
from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.ball import Data
from wdro_cvx.ambiguity.inputs import Names
from wdro_cvx.analysis.held_out import read_test
from wdro_cvx.analysis.parallel import chains, workers
from wdro_cvx.analysis.refits import Decision, Fit, Replica, caveats, warn_if_inaccurate
from wdro_cvx.analysis.subject import Subject, empirical_value, read_radii, with_risks_at
from wdro_cvx.analysis.tables import Table, Tabulated, largest_entries, with_decisions
from wdro_cvx.analysis.violations import violations
from wdro_cvx.problem import Problem


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class RadiusPath(Tabulated):
    """What :func:`~wdro_cvx.radius_path` returns, with one entry per radius, in their order."""

    radii: Array
    #: The problem's optimal values; infinite where it is infeasible or unbounded.
    values: Array
    #: Each variable's value; NaN where there is no solution.
    decisions: list[Decision]
    #: The risk's worst case in the ball.
    robust_risks: Array
    #: The risk on the samples.
    empirical_risks: Array
    #: The risk on the test samples, or None.
    test_risks: Array | None
    #: The share of the test samples on which some constraint on the ball fails, or None.
    test_violations: Array | None
    #: Whether each solve is proven, to within its tolerance.
    proven: Array
    _columns: Names = field(repr=False)

    def to_frame(self) -> Any:
        """A pandas DataFrame indexed by radius, with a column for each entry of the decisions."""
        return with_decisions(self._table, self.decisions, self._columns).frame()

    def plot(self, ax: Any = None) -> Any:
        """Draw the risks against the radius. Returns the matplotlib axes."""
        risks = {name: each for name, each in self._table.columns.items() if name.endswith("risk")}
        return plots.curves(ax, self.radii, risks)


def radius_path(
    problem: Problem,
    radii: Sequence[float],
    *,
    test: Any = None,
    test_y: Any = None,
    risk: cp.Expression | None = None,
    n_jobs: int | None = None,
    progress: bool = True,
    solve_options: Mapping[str, Any] | None = None,
) -> RadiusPath:
    """Solve at each radius, starting from the one before. The options are :func:`compare`'s."""
    subject, sizes = Subject.of(problem, risk), read_radii(radii)
    unseen, order = read_test(subject.ball, test, test_y), np.argsort(sizes, kind="stable")
    jobs = [(Replica.of(subject, solve_options), chain, unseen) for chain in chains(sizes[order])]
    with workers("radius_path", n_jobs, progress, total=len(jobs)) as pool:
        ascending = [step for chain in pool.map(_chain, jobs) for step in chain]
    fits, tests, shares = zip(*(ascending[k] for k in order.argsort()), strict=True)
    warn_if_inaccurate(fits)
    risks = {
        "robust risk": np.array([fit.robust for fit in fits]),
        "empirical risk": np.array([fit.empirical for fit in fits]),
    } | ({"test risk": np.array(tests)} if unseen else {})
    columns = {"value": np.array([fit.value for fit in fits])}
    columns |= {name: largest_entries(values) for name, values in risks.items()}
    columns |= {"test violations": np.array(shares)} if unseen and subject.limits else {}
    return RadiusPath(
        radii=sizes,
        values=columns["value"],
        decisions=[fit.decision(problem) for fit in fits],
        robust_risks=risks["robust risk"],
        empirical_risks=risks["empirical risk"],
        test_risks=risks.get("test risk"),
        test_violations=columns.get("test violations"),
        proven=np.array([fit.proven for fit in fits]),
        _columns=subject.ball._data.subsample.columns,
        _table=Table("Radius path", "radius", list(sizes), columns, caveats(fits)),
    )


def _chain(replica: Replica, radii: Array, test: Data | None) -> list[tuple[Fit, Any, float]]:
    """Each fit, with its risk and its share of violations on the test samples."""
    fits, subject = list(replica.path(radii)), replica.subject
    if test:
        replica.centre(test, 0.0)
    return [
        (fit, with_risks_at(subject.expression, empirical_value).value, violations(subject)[0])
        if test and replica.adopt(fit)
        else (fit, np.nan * fit.robust, np.nan)
        for fit in fits
    ]
