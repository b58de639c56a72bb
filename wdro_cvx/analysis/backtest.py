"""Walking forward through the samples, beside empirical risk minimisation."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import cvxpy as cp
import numpy as np

from wdro_cvx import plots
from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.inputs import Names, read_confidence, read_number
from wdro_cvx.analysis.held_out import windows
from wdro_cvx.analysis.parallel import chains, workers
from wdro_cvx.analysis.refits import Decision, Replica, caveats, warn_if_inaccurate
from wdro_cvx.analysis.subject import Subject
from wdro_cvx.analysis.tables import Table, Tabulated, largest_entries, with_decisions
from wdro_cvx.analysis.walk import Outcome, walk
from wdro_cvx.errors import AccuracyWarning, InvalidInputError
from wdro_cvx.problem import Problem

_ROUNDING = 1e-6  # relative; a risk this little above its bound is within the solve's tolerance


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Backtest(Tabulated):
    """What :func:`~wdro_cvx.backtest` returns. A window with no solution has NaN.

    A vector risk adds its shape to the losses and risks.
    """

    #: The test rows, window after window: their dates, or else their positions.
    index: Any
    #: The plain loss of each of those rows.
    losses: Array
    erm_losses: Array
    #: The risk of all those losses together.
    realised_risk: Any
    erm_realised_risk: Any
    #: Each window's radius.
    radii: Array
    #: The risk that each window's fit promised: its robust value, and ERM's on its samples.
    bounds: Array
    erm_bounds: Array
    #: The risk on each window's test rows.
    risks: Array
    erm_risks: Array
    #: The share of the windows in which that exceeded the bound.
    exceeded: float
    erm_exceeded: float
    #: Each window's value of each variable.
    decisions: list[Decision]
    erm_decisions: list[Decision]
    #: The ℓ1 change of the loss's variables since the window before; NaN in the first.
    turnover: Array
    erm_turnover: Array
    #: Whether all the solves of each window are proven, to within their tolerance.
    proven: Array
    _windows: Table = field(repr=False)
    _columns: Names = field(repr=False)

    def to_frame(self) -> Any:
        """A pandas DataFrame with a row for each window, by the date of its first test row."""
        return with_decisions(self._windows, self.decisions, self._columns).frame()

    def plot(self, ax: Any = None) -> Any:
        """Draw the cumulative losses. Returns the matplotlib axes."""
        series = {"ERM": largest_entries(self.erm_losses), "robust": largest_entries(self.losses)}
        return plots.cumulative(ax, self.index, series)


def backtest(
    problem: Problem,
    *,
    cv: Any,
    radius: float | str | None = None,
    confidence: float = 0.95,
    risk: cp.Expression | None = None,
    n_jobs: int | None = None,
    progress: bool = True,
    solve_options: Mapping[str, Any] | None = None,
) -> Backtest:
    """Fit to each window of the ball's samples, and score the decision on the rows that follow.

    The last options are :func:`compare`'s.

    :param cv: A scikit-learn or skfolio splitter, a list of (train, test) rows, or a number of
        expanding windows.
    :param radius: None for the ball's, or a number. ``"tune"`` and ``"calibrate"`` choose it from
        each window's training rows alone: on three contiguous folds, or with ``block="auto"``.
    :param confidence: For ``"calibrate"``. A window where no radius reaches it is tuned instead,
        with a warning.
    """
    subject, confidence = Subject.of(problem, risk), read_confidence(confidence)
    if (scored := subject.risk) is None:
        raise InvalidInputError("The problem has several risks: name one with risk=.")
    if isinstance(radius, str) and radius not in {"calibrate", "tune"}:
        raise InvalidInputError(
            f"radius must be None, a number, 'calibrate' or 'tune', not {radius!r}."
        )
    if not isinstance(radius, str):
        radius = subject.ball.radius if radius is None else read_number(radius, "radius")
    samples = subject.ball._samples
    splits = windows(samples, cv)
    jobs = [
        (Replica.of(subject, solve_options), part, radius, confidence) for part in chains(splits)
    ]
    with workers("backtest", n_jobs, progress, total=len(jobs)) as pool:
        steps = [step for chain in pool.map(walk, jobs) for step in chain]
    fits = [fit for step in steps for fit in step.fits]
    warn_if_inaccurate(fits)

    doubts = []
    if count := sum(step.refusal is not None for step in steps):
        refusal = next(step.refusal for step in steps if step.refusal)
        doubts.append(f"{count} windows were tuned, since calibration failed. First: {refusal}")
    if count := sum(split.train.max() >= split.test.min() for split in splits):
        doubts.append(f"{count} windows train on rows that do not precede their test rows.")
    for doubt in doubts:
        warnings.warn(doubt, AccuracyWarning, stacklevel=2)

    rows = np.concatenate([split.test for split in splits])
    sides = {
        "ERM": _Side(subject, [step.erm for step in steps], samples.weights[rows]),
        "robust": _Side(subject, [step.robust for step in steps], samples.weights[rows]),
    }
    erm, robust = sides.values()
    notes = [
        f"{name} has no solution in {count} windows, which its figures leave out."
        for name, side in sides.items()
        if (count := len(steps) - side.is_solved.sum())
    ]
    summaries = {name: side.summary() for name, side in sides.items()}
    summary = Table(
        f"{scored.name} in {len(steps)} windows, on {len(rows)} test rows",
        "",
        list(summaries["ERM"]),
        {name: np.array(list(each.values())) for name, each in summaries.items()},
        notes + caveats(fits) + doubts,
    )
    dates = np.arange(len(samples.weights)) if samples.index is None else samples.index
    radii = np.array([step.radius for step in steps])
    columns = {"radius": radii} | robust.columns("") | erm.columns("ERM ")
    return Backtest(
        index=dates[rows],
        losses=robust.losses,
        erm_losses=erm.losses,
        realised_risk=robust.realised,
        erm_realised_risk=erm.realised,
        radii=radii,
        bounds=robust.bounds,
        erm_bounds=erm.bounds,
        risks=robust.risks,
        erm_risks=erm.risks,
        exceeded=robust.mean(robust.is_exceeded),
        erm_exceeded=erm.mean(erm.is_exceeded),
        decisions=robust.decisions,
        erm_decisions=erm.decisions,
        turnover=robust.turnover,
        erm_turnover=erm.turnover,
        proven=np.array([all(fit.proven for fit in step.fits) for step in steps]),
        _table=summary,
        _windows=Table("", "", dates[[split.test[0] for split in splits]], columns),
        _columns=samples.columns,
    )


class _Side:
    """The windows of one of the two fits, put together."""

    def __init__(self, subject: Subject, outcomes: list[Outcome], weights: Array) -> None:
        scored = subject.expression
        self.is_solved = np.array([each.fit.values is not None for each in outcomes])
        self.losses = np.concatenate([each.losses for each in outcomes])
        self.bounds = np.array([each.fit.robust for each in outcomes])
        self.risks = np.array([each.risk for each in outcomes])
        excess = self.risks - self.bounds - _ROUNDING * np.abs(self.bounds)
        self.is_exceeded = largest_entries(excess) > 0
        self.violations = (
            np.array([each.violations for each in outcomes]) if subject.limits else None
        )

        self.decisions = [each.fit.decision(subject.problem) for each in outcomes]
        self.turnover = np.append(np.nan, np.zeros(len(outcomes) - 1))
        for variable in scored.variables():
            values = np.array([np.ravel(each[variable]) for each in self.decisions])
            self.turnover[1:] += np.abs(np.diff(values, axis=0)).sum(axis=1)

        kept = (weights > 0) & self.is_solved.repeat([len(each.losses) for each in outcomes])
        measure, self.realised = scored.robust_risk.measure, np.full(scored.shape, np.nan)[()]
        if kept.any():
            mass = weights[kept] / weights[kept].sum()
            self.realised = np.apply_along_axis(measure.value, 0, self.losses[kept], mass)[()]

    def mean(self, values: Array) -> float:
        """Over the windows that have a figure."""
        known = values[self.is_solved & ~np.isnan(values)]
        return float(known.mean()) if len(known) else np.nan

    def columns(self, prefix: str) -> dict[str, Array]:
        columns = {
            "bound": largest_entries(self.bounds),
            "risk": largest_entries(self.risks),
            "exceeded": self.is_exceeded,
            "turnover": self.turnover,
        } | ({} if self.violations is None else {"violations": self.violations})
        return {prefix + name: values for name, values in columns.items()}

    def summary(self) -> dict[str, float]:
        rows = {
            "realised risk": np.max(self.realised),
            "mean bound": self.mean(largest_entries(self.bounds)),
            "share of windows over the bound": self.mean(self.is_exceeded),
            "mean turnover": self.mean(self.turnover),
        }
        if self.violations is not None:
            rows["share of test rows in violation"] = self.mean(self.violations)
        return rows
