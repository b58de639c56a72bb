"""The solution as the radius varies."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import cvxpy as cp
import numpy as np

from wdro_cvx import plots
from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.inputs import Names, read_sizes
from wdro_cvx.analysis.held_out import read_test
from wdro_cvx.analysis.parallel import workers
from wdro_cvx.analysis.refits import (
    Decision,
    Fit,
    Replica,
    caveats,
    chosen_risk,
    warn_if_inaccurate,
)
from wdro_cvx.analysis.tables import Table, Tabulated
from wdro_cvx.errors import InvalidInputError
from wdro_cvx.problem import Problem

_CHAIN = 8  # radii that start from each other. It is fixed, so that n_jobs changes no result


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
    #: Whether each solve is proven, to within its tolerance.
    proven: Array
    _columns: Names = field(repr=False)

    def to_frame(self) -> Any:
        """A pandas DataFrame indexed by radius, with a column for each entry of the decisions."""
        columns = dict(self._table.columns)
        for variable in self.decisions[0]:
            named = (
                self._columns if self._columns and variable.shape == (len(self._columns),) else None
            )
            for place in np.ndindex(variable.shape):
                entry = named[place[0]] if named else ", ".join(map(str, place))
                name = f"{variable.name()}[{entry}]" if place else variable.name()
                while name in columns:  # cvxpy lets variables share a name
                    name += "'"
                columns[name] = np.array([each[variable][place] for each in self.decisions])
        return replace(self._table, columns=columns).frame()

    def plot(self, ax: Any = None) -> Any:
        """Draw the risks against the radius. Returns the matplotlib axes."""
        risks = {name: each for name, each in self._table.columns.items() if name != "value"}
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
    chosen, sizes = chosen_risk(problem, risk), read_sizes(radii, "radii")
    if not len(sizes):
        raise InvalidInputError("radii is empty.")
    unseen, order = read_test(chosen.ball, test, test_y), np.argsort(sizes, kind="stable")
    jobs = [
        (Replica.of(problem, chosen, solve_options, test=unseen), chain)
        for chain in np.array_split(sizes[order], -(-len(sizes) // _CHAIN))
    ]
    with workers("radius_path", n_jobs, progress, total=len(jobs)) as pool:
        ascending = [pair for chain in pool.map(_chain, jobs) for pair in chain]
    fits, tests = zip(*(ascending[k] for k in order.argsort()), strict=True)
    warn_if_inaccurate(fits)
    columns = {
        "value": np.array([fit.value for fit in fits]),
        "robust risk": np.array([fit.robust for fit in fits]),
        "empirical risk": np.array([fit.empirical for fit in fits]),
    } | ({"test risk": np.array(tests)} if unseen else {})
    return RadiusPath(
        radii=sizes,
        values=columns["value"],
        decisions=[fit.decision(problem) for fit in fits],
        robust_risks=columns["robust risk"],
        empirical_risks=columns["empirical risk"],
        test_risks=columns.get("test risk"),
        proven=np.array([fit.proven for fit in fits]),
        _columns=chosen.ball._samples.columns,
        _table=Table("Radius path", "radius", list(sizes), columns, caveats(fits)),
    )


def _chain(replica: Replica, radii: Array) -> list[tuple[Fit, float]]:
    results: list[tuple[Fit, float]] = []
    for radius in radii:
        fit, test = replica.fit(radius, results[-1][0] if results else None), np.nan
        if replica.test_risk and fit.values is not None:
            model = replica.test_risk.read().condensed
            test = model.empirical(model.decisions.value())
        results.append((fit, test))
    return results
