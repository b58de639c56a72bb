"""A reformulated risk as a minorant: its cones go to the solver, and its rows stay in numpy."""

from __future__ import annotations

from collections import deque
from dataclasses import replace

import numpy as np

from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array
from wdro_cvx._backend.program import Program
from wdro_cvx.families.link.rows import link_pieces
from wdro_cvx.losses.forms import Forms
from wdro_cvx.methods.minorant import Metric, Minorant
from wdro_cvx.methods.reformulated import Reformulated
from wdro_cvx.methods.working_set.affine_rows import AffineRows
from wdro_cvx.methods.working_set.link_rows import LinkRows
from wdro_cvx.methods.working_set.rows import Hessian, Rows
from wdro_cvx.methods.working_set.sorted_rows import SortedRows
from wdro_cvx.reformulation.sample_average import SampleAverage
from wdro_cvx.reformulation.sorted_average import SortedAverage

_SINGLES = 6  # rows kept on their own near the kinks, for each column of the data
_LEAST_SINGLES = 30  # cost the solver no more than fewer would
_NARROW = 4  # columns, up to which averages are terms of a sum, each with kinks of its own
_ALIASED_FROM = 30  # columns
_LEAST_CUTS = 50  # that are kept, and two more for each column
_COARSE = 16  # the first steps see one row in this many,
_COARSE_FROM = 1_000_000  # if the data has this many entries,
_LEAST_COARSE_ROWS = 1000  # but at least these rows,
_COARSE_PER_SINGLE = 8  # and only if so many are left for each single row


def _rows(average: SampleAverage, singles: int, norm: float) -> Rows:
    if isinstance(average, SortedAverage):
        return SortedRows(average, singles)
    return LinkRows(average, singles, norm) if average.convex else AffineRows(average, singles)


def with_own_slopes(reformulated: Reformulated) -> Reformulated:
    """With an entry of x for each slope by which two affine pieces differ.

    Only that difference curves their maximum. On a box it is a sum of three vectors of variables,
    which would make the Hessian and the master's dense block three times as wide.
    """
    program, averages = reformulated.program.copy(), []
    for average in reformulated.averages:
        forms = average.affine
        if forms and forms.count == 2 and not average.convex and forms.width >= _ALIASED_FROM:
            parts = (_aliased(program, each) for each in (forms.slopes, forms.offsets))
            average = replace(average, affine=Forms(*parts))
        averages.append(average)
    reformulation = replace(reformulated.reformulation, averages=averages)
    return replace(reformulated, program=program, reformulation=reformulation)


def _aliased(program: Program, pair: Linear) -> Linear:
    first, second = map(pair.take, np.arange(pair.height).reshape(2, -1))
    return Linear.stack([first, first + program.alias(second - first)])


class RowMinorant(Minorant):
    can_resume = True

    def __init__(
        self, reformulated: Reformulated, norm: float, averages: list[SampleAverage] | None = None
    ) -> None:
        """The ``norm`` of the models is 2, or inf for a solver that takes no cones."""
        self._reformulated, self._norm, self.program = reformulated, norm, reformulated.program
        self._averages = reformulated.reformulation.averages if averages is None else averages
        widest = max((average.data.shape[1] for average in self._averages), default=0)
        shared = len(self._averages) if widest > _NARROW else 1
        self._singles = max(_SINGLES * (widest + 1) // shared, _LEAST_SINGLES)
        self._rows = [_rows(average, self._singles, norm) for average in self._averages]
        self.is_smooth = any(rows.is_smooth for rows in self._rows)
        self._cuts: deque[Linear] = deque(maxlen=_LEAST_CUTS + 2 * widest)
        self._x = self._centre = np.empty(0)

    @property
    def has_kinks(self) -> bool:  # type: ignore[override]
        return any(rows.has_kinks for rows in self._rows)

    def evaluate(self, x: Array) -> float:
        head = self._reformulated.reformulation.head
        value = head(x)[0] + sum(rows.evaluate(x) for rows in self._rows)
        if np.isfinite(value):
            self._x, self.magnitude = (
                x,
                abs(head(x)[0]) + sum(rows.magnitude for rows in self._rows),
            )
            self._cuts.append(Linear.total([head, *(rows.cut() for rows in self._rows)]).compact())
        return float(value)

    def recentre(self) -> None:
        self._centre = self._x
        for rows in self._rows:
            rows.recentre()

    def models(self, program: Program, slack: float | None) -> Linear:
        head = self._reformulated.reformulation.head
        model = Linear.total([head, *(rows.model(program, slack) for rows in self._rows)])
        self.cuts = len(self._cuts) + sum(rows.size for rows in self._rows)
        minorants = [
            rows.affine_minorant() if isinstance(rows, LinkRows) else rows.cut()
            for rows in self._rows
        ]
        return Linear.stack([model, Linear.total([head, *minorants]), *self._cuts])

    def forget(self) -> None:
        self._cuts.clear()

    def metric(self, damping: float) -> Metric | None:
        if not self._rows:
            return None
        hessian = Hessian([each for rows in self._rows for each in rows.maps()])
        for rows in self._rows:
            rows.add_curvature(hessian, damping)
        return Metric.of(hessian.matrix, hessian.columns) if len(hessian.columns) else None

    def multiplier(self) -> float | None:
        return self._reformulated.multiplier(self._centre)

    def opening(self, program: Program) -> Linear:
        for piece in (piece for average in self._averages for piece in link_pieces(average)):
            if piece.kappa is not None and piece.link.kappa_limit < np.inf:
                program.nonpositive(piece.kappa - piece.link.kappa_limit / 2)
        return super().opening(program)

    def coarse(self) -> Minorant | None:
        if sum(average.data.size for average in self._averages) < _COARSE_FROM:
            return None
        rng, averages = np.random.default_rng(0), []
        for average in self._averages:
            count = len(average.data)
            rows = np.sort(
                rng.choice(
                    count, min(count, max(count // _COARSE, _LEAST_COARSE_ROWS)), replace=False
                )
            )
            part = average.take(rows)
            averages.append(
                replace(part, weights=part.weights * (average.weights.sum() / part.weights.sum()))
            )
        enough = (
            sum(len(average.data) for average in averages) >= _COARSE_PER_SINGLE * self._singles
        )
        smaller = 2 * sum(len(s.data) for s in averages) < sum(len(s.data) for s in self._averages)
        return RowMinorant(self._reformulated, self._norm, averages) if enough and smaller else None

    def is_settled(self) -> bool:
        return all(rows.is_settled() for rows in self._rows)

    def sharpen(self) -> None:
        for rows in self._rows:
            rows.sharpen()
