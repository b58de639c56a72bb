"""The radius with the best held-out objective."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from wdro_cvx import plots
from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.inputs import read_random_state
from wdro_cvx.ambiguity.samples import Samples
from wdro_cvx.analysis.held_out import Split, folds
from wdro_cvx.analysis.parallel import Workers, workers
from wdro_cvx.analysis.refits import Fit, Replica, caveats, warn_if_inaccurate
from wdro_cvx.analysis.subject import Subject, natural_radius, read_radii, risks_in
from wdro_cvx.analysis.tables import Table, Tabulated
from wdro_cvx.errors import CalibrationError, InvalidInputError
from wdro_cvx.problem import Problem

# Multiples of the natural radius: from no visible effect to a fit that all but ignores the samples.
GRID = np.geomspace(0.01, 4, 8)
TIE = 1e-6  # relative; scores this close differ by the solves' tolerance alone


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Tuning(Tabulated):
    """What :func:`~wdro_cvx.tune_radius` returns, with one entry per radius, in their order."""

    #: The radius with the best score; the smallest, if several tie.
    radius: float
    radii: Array
    #: The held-out objective, averaged over the folds; NaN where a fold has no solution.
    scores: Array
    #: Of those averages, from the spread between folds; NaN for a single fold.
    standard_errors: Array
    #: Whether every solve is proven, to within its tolerance.
    proven: bool

    def to_frame(self) -> Any:
        """The scores and their standard errors, as a pandas DataFrame indexed by radius."""
        return self._table.frame()

    def plot(self, ax: Any = None) -> Any:
        """Draw the scores and their errors against the radius. Returns the matplotlib axes."""
        return plots.scores(ax, self.radii, self.scores, self.standard_errors, self.radius)


def tune_radius(
    problem: Problem,
    *,
    radii: Sequence[float] | None = None,
    cv: Any = 5,
    groups: Any = None,
    risk: cp.Expression | None = None,
    random_state: Any = 0,
    n_jobs: int | None = None,
    progress: bool = True,
    solve_options: Mapping[str, Any] | None = None,
) -> Tuning:
    """Find the radius whose decisions do best on samples that they were not fitted to.

    A fold's score is the problem's objective, with each risk on the ball taken over the fold's
    test rows at radius 0. It promises no bound: :func:`calibrate_radius` does, and has the same
    options. The ball keeps its radius.

    :param radii: Those to try. By default 0, and eight from 0.01 to 4 times the samples' mean
        distance from their centre over √n.
    :raises CalibrationError: If no radius has a finite score.
    """
    subject = Subject.of(problem, risk)
    sizes = None if radii is None else read_radii(radii)
    splits = folds(subject.ball._samples, cv, groups, read_random_state(random_state))
    with workers("tune_radius", n_jobs, progress, total=len(splits)) as pool:
        tuning, fits = tune(subject, sizes, splits, solve_options, pool)
    warn_if_inaccurate(fits)
    return tuning


def tune(
    subject: Subject,
    radii: Array | None,
    splits: list[Split],
    options: Mapping[str, Any] | None,
    pool: Workers,
) -> tuple[Tuning, list[Fit]]:
    objective, samples = subject.problem.objective, subject.ball._samples
    if not any(risk.ball is subject.ball for risk in risks_in(objective)):
        raise InvalidInputError(
            "The objective has no risk on this ball, so radius 0 would always score best. For a "
            "risk in a constraint, use wd.calibrate_radius."
        )
    radii = natural_radius(subject.ball) * np.append(0, GRID) if radii is None else radii
    distinct, places = np.unique(radii, return_inverse=True)
    jobs = [
        (Replica.of(subject, options, rows=train), samples.take(test), distinct)
        for train, test in splits
    ]
    paths, by_fold = zip(*pool.map(_scored_path, jobs), strict=True)
    fits, table = [fit for path in paths for fit in path], np.array(by_fold)[:, places]
    with np.errstate(invalid="ignore"):  # a score may be infinite
        scores = table.mean(axis=0)
        errors = np.sqrt(table.var(axis=0) / (len(table) - 1))

    costs = -scores if isinstance(objective, cp.Maximize) else scores
    if not np.isfinite(costs).any():
        failed = (f"the problem is {fit.status}" for fit in fits if fit.values is None)
        reason = next(failed, "the loss is infinite on a held-out sample")
        raise CalibrationError(f"No radius has a finite score: on some fold, {reason}.")
    least = np.nanmin(costs)
    best = float(radii[costs <= least + TIE * abs(least)].min())
    notes = caveats(fits)
    if best == distinct[-1] and len(distinct) > 1:
        notes.append("The best radius is the largest tried: a larger one may do better.")
    columns = {"held-out objective": scores, "standard error": errors}
    tuning = Tuning(
        radius=best,
        radii=radii,
        scores=scores,
        standard_errors=errors,
        proven=all(fit.proven for fit in fits),
        _table=Table(f"Best radius {best:.6g}", "radius", list(radii), columns, notes),
    )
    return tuning, fits


def _scored_path(replica: Replica, test: Samples, radii: Array) -> tuple[list[Fit], list[float]]:
    """Fit from the largest radius down, where the problem is best conditioned."""
    fits = list(replica.path(radii[::-1]))[::-1]
    replica.centre(test, 0.0)
    objective = replica.subject.problem.objective
    return fits, [float(objective.value) if replica.adopt(fit) else np.nan for fit in fits]
