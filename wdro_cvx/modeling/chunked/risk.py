"""One scalar risk on samples in chunks: what each pass asks, and what is known after it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.numerics import Array, allowed_gap, covariance_factor
from wdro_cvx.ambiguity.chunked.samples import ChunkedSamples
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.modeling.chunked.cells import Cells, CellsPass
from wdro_cvx.modeling.chunked.groups import Grouping
from wdro_cvx.modeling.chunked.moments import MomentsPass
from wdro_cvx.modeling.chunked.partition import Hyperplanes, Partition
from wdro_cvx.modeling.recognition import Recognized
from wdro_cvx.modeling.robust_risk import RobustRisk
from wdro_cvx.proof.bounds import RiskBounds, SearchOptions
from wdro_cvx.proof.fixed_dual import FixedDual
from wdro_cvx.risks.deviation import Deviation

_LEAST_CELLS, _CELLS_PER_COLUMN = 2_000, 80  # the estimate's curvature is off by √(columns/cells)
_MAX_CELL_ENTRIES = 2**22  # 32 MB, of which each chunk's result holds two tables
_MAX_COLUMNS = 500  # past it, so few cells take too many passes
_FIRST_BINS = 300.0  # of the margin; they lose about 1e-6 of a logistic loss
_JENSEN_SHARE = 0.2  # of the allowed gap, which the means may lose at the decision
_WIDEST_BAND, _NEXT_STEP = 0.2, 0.3  # of the typical gap; and of the last step
_REFINEMENT = 3
_MAX_SEARCH_PASSES = 6
_CROSSING = 1e-8  # of the terms: a lower bound further above the upper is no rounding


def may_run_in_chunks(risk: RobustRisk) -> bool:
    """What can be told without reading the loss."""
    is_plain = not risk.is_regularised and risk.name != "probability"
    is_known = risk.measure.is_piecewise_linear or isinstance(risk.measure, Deviation)
    return isinstance(risk.ball._data, ChunkedSamples) and is_plain and is_known


def in_chunks(risk: RobustRisk, radius: float | None = None) -> ChunkedRisk | None:
    """None if the samples are in memory, or have had to be gathered for this scalar risk."""
    if not isinstance(samples := risk.ball._data, ChunkedSamples):
        return None
    if risk._chunked is None or risk._chunked.samples is not samples:
        risk._chunked = ChunkedRisk(risk.around(samples.subsample, 0.0), samples)
    chunked: ChunkedRisk = risk._chunked
    chunked.radius = risk.ball.radius if radius is None else radius
    obstacle = chunked.obstacle() if may_run_in_chunks(risk) else "no such risk does"
    if obstacle:
        samples.gathered(f"this {risk.name} cannot run chunk by chunk: {obstacle}")
    return None if obstacle else chunked


def is_convex_in_rows(transport: Transport) -> bool:
    """Whether a convex loss's inner supremum is convex in the row, however far it moves.

    On a box with p = 1 and ℓ1, a piece's gain is linear in the room that a row has.
    """
    return transport.region is None or bool(transport.box and transport.p == 1 == transport.norm)


@dataclass(frozen=True, eq=False)
class Visit:
    """A pass at one decision."""

    on: Recognized  # the subsample, at that radius and those parameters
    job: CellsPass
    cells: Cells
    bounds: RiskBounds


class ChunkedRisk:
    """It holds two risks in memory that stand for the user's: see ``cells``."""

    def __init__(self, subsample: RobustRisk, samples: ChunkedSamples) -> None:
        self.samples, self.subsample = samples, subsample
        self._estimate, self._relaxation, self._moments = subsample, subsample, subsample
        self.last: Visit | None = None
        self._bins, self._growth = _FIRST_BINS, 1

    @property
    def radius(self) -> float:
        return self.subsample.ball.radius

    @radius.setter
    def radius(self, radius: float) -> None:
        self.subsample.ball.radius = radius  # the others share its ball

    def obstacle(self) -> str | None:
        recognized, loss = self.subsample.read(), self.subsample.loss
        family, model, transport = recognized.family, recognized.model, recognized.model.transport
        if isinstance(loss, cp.Expression) and not (model.decisions.is_affine or loss.is_convex()):
            return "its convexity rests on the signs of the samples"
        if self.is_exact:
            return None
        if isinstance(model.measure, Deviation):
            return "that needs a loss that is affine in ξ, p = 2 and no support"
        if not family.cell_oracle:
            return f"its loss is {recognized.structure}" + ", on a support" * bool(transport.region)
        if self._cells >= self.samples.count:
            return None
        if self.grouping.width > _MAX_COLUMNS:
            return f"it has {self.grouping.width:,} columns, and the limit is {_MAX_COLUMNS}"
        if self._reach < transport.radius / model.measure.tail_mass ** (1 / transport.p):
            return "too many samples are within a worst-case move of the support's edge"
        cases = (case for group in model.groups for case in group.cases)
        return next(filter(None, (family.cell_obstacle(case.structure) for case in cases)), None)

    @property
    def is_exact(self) -> bool:
        """Whether two moments give the risk at every decision, so that it has no cells."""
        recognized = self.subsample.read()
        return recognized.family.sees_two_moments(recognized.model)

    @property
    def is_whole(self) -> bool:
        """Whether the last pass gave each row a cell of its own."""
        return bool(self.last and self.last.cells.counts.max() == 1)

    @property
    def estimate(self) -> RobustRisk:
        return self._condensed() if self.is_exact else self._estimate

    @property
    def relaxation(self) -> RobustRisk:
        """Only after a pass."""
        assert self.is_exact or self.last
        return self._condensed() if self.is_exact else self._relaxation

    @cached_property
    def grouping(self) -> Grouping:
        self.subsample.read()
        labels, groups = zip(*self.subsample._groups, strict=True)
        return Grouping([own[0] for own in labels], groups[0].data.shape[1])

    def _condensed(self) -> RobustRisk:
        if self._moments is self.subsample:
            (found,) = self.samples.reduce(MomentsPass(self.grouping))
            groups = (
                group.with_moments(mass, mean, covariance_factor(mean, covariance))
                for k, group in enumerate(self.subsample.read().model.groups)
                for mass, mean, covariance in [found[k]]
            )
            self._moments = self.subsample.on(list(groups))
        return self._moments

    @property
    def _cells(self) -> int:
        width = self.grouping.width
        wanted = self._growth * max(_LEAST_CELLS, _CELLS_PER_COLUMN * width)
        return min(wanted, _MAX_CELL_ENTRIES // width)

    def refine(self) -> None:
        """Use more cells from now on, as when the last ones brought no progress."""
        self._growth *= _REFINEMENT

    @property
    def _reach(self) -> float:
        """It holds at any radius, since cells outlast the one that they were made at."""
        is_free = is_convex_in_rows(self.subsample.ball._transport)
        return np.inf if is_free or self._cells >= self.samples.count else self.samples.clearance

    @cached_property
    def _hyperplanes(self) -> list[Hyperplanes]:
        return [Hyperplanes.of(group) for group in self.subsample.read().model.groups]

    def job(self, v: Array, tol: float) -> CellsPass:
        """The pass at v, with the λ and the thresholds that the last one suggests."""
        is_same = self.last and np.array_equal(v, self.last.job.partition.dual.v)
        recognized, transport = self.estimate.read(), self.subsample.ball._transport
        model = (self.relaxation.read() if is_same else recognized).model
        if model.transport.p == 1 and self._reach < np.inf:
            # Any smaller λ would send every row to the edge, which takes a search for each.
            model = replace(model, transport=replace(model.transport, region=None))
        assert recognized.family.cell_oracle
        dual = FixedDual.best_for(model, v, recognized.family.cell_oracle, tol / 10)
        partition = Partition(dual, self._hyperplanes, transport, self._reach)
        if self._cells < self.samples.count:
            groups = recognized.model.groups
            partition = partition.fitted(groups, self._cells, self._band(v), self._bins)
        return CellsPass(self.grouping, partition)

    def _band(self, v: Array) -> float:
        """By how much the next step may change the losses, as a share of their spread."""
        if self.last is None:
            return _WIDEST_BAND
        few = self.subsample.read().model.subsample(_LEAST_CELLS)
        now, before = few.losses(v), few.losses(self.last.job.partition.dual.v)
        step = np.std(now - before) / (max(np.std(now), np.std(before)) or 1.0)
        narrowest = self._cells / self.samples.count / 10  # with about a row in each of its cells
        return float(min(max(_NEXT_STEP * step, narrowest), _WIDEST_BAND))

    def absorb(self, job: CellsPass, cells: Cells, tol: float) -> RiskBounds:
        """The bounds at the pass's decision. With a support, ``lower`` is only an estimate."""
        transport, dual = self.subsample.ball._transport, job.partition.dual
        self._estimate = self.subsample.on(cells.estimate(job.partition))
        self._relaxation = self.subsample.on(cells.relaxation(transport, job.partition.reach))
        relaxed, upper = self._relaxation.read(), dual.head + cells.total
        bounds = relaxed.family.worst_case(relaxed.model, dual.v, SearchOptions(tol / 10))
        doubt = bounds.doubt
        if job.partition.reach == np.inf and bounds.lower - upper > _CROSSING * bounds.magnitude:
            doubt = f"a distribution in the ball has risk {bounds.lower:.9g}, above the dual bound"
        bounds = replace(bounds, upper=upper, proven=bounds.proven and not doubt, doubt=doubt)
        self.last = Visit(self.subsample.read(), job, cells, bounds)

        # What the means lose falls with the square of the bins.
        groups = enumerate(relaxed.model.groups)
        kept = sum(g.weights @ job.partition.values(k, g.data) for k, g in groups)
        allowed = _JENSEN_SHARE * allowed_gap(upper, bounds.magnitude, tol)
        if cells.total - kept > allowed > 0:
            room = _MAX_CELL_ENTRIES / cells.sums.size
            self._bins *= min(np.sqrt(2 * (cells.total - kept) / allowed), room)
        return bounds

    def known(self, v: Array) -> RiskBounds | None:
        """The last pass's bounds, if it was at this decision, radius and parameters."""
        if self.last is None or not np.array_equal(v, self.last.job.partition.dual.v):
            return None
        now, then = self.subsample.read().model, self.last.on.model
        is_same = now.groups[0].cases[0] is then.groups[0].cases[0]
        return (
            self.last.bounds if is_same and now.transport.radius == then.transport.radius else None
        )

    def bound(self, v: Array, options: SearchOptions) -> RiskBounds:
        """The worst case at fixed decisions. Its distribution is that of the relaxation's rows."""
        if self.is_exact:
            exact = self.relaxation.read()
            return exact.family.worst_case(exact.model, v, options)
        bounds, gap = self.known(v), np.inf
        for _ in range(_MAX_SEARCH_PASSES):
            if bounds:
                before, gap = gap, bounds.upper - bounds.lower
                is_closed = gap <= allowed_gap(bounds.lower, bounds.magnitude, options.tol)
                if is_closed or options.is_late:
                    break
                if gap > before / 2:
                    self.refine()
            (bounds,) = visit([self], [v], options.tol)
        assert bounds is not None
        return bounds


def visit(risks: Sequence[ChunkedRisk], vs: Sequence[Array], tol: float) -> list[RiskBounds]:
    """Bound each risk at its decision, in one pass for all those on the same samples."""
    jobs = {risk: risk.job(v, tol) for risk, v in zip(risks, vs, strict=True)}
    found: dict[ChunkedRisk, Any] = {}
    for samples in dict.fromkeys(risk.samples for risk in risks):
        own = [risk for risk in risks if risk.samples is samples]
        found.update(zip(own, samples.reduce(*(jobs[risk] for risk in own)), strict=True))
    return [risk.absorb(jobs[risk], found[risk], tol) for risk in risks]
