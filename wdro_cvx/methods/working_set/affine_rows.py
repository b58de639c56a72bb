"""A sample average of a maximum of affine pieces, modelled by aggregating its rows.

The rows are partitioned into cells. By Jensen's inequality the maximum at a cell's mean row is at
most the mean of its rows' maxima, with equality once they share their largest piece. Cells that do
not are split (the adaptive partitions of Song and Luedtke 2015).
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array, blocks, top_two
from wdro_cvx._backend.program import Program
from wdro_cvx.methods.working_set.rows import (
    SETTLED,
    Hessian,
    Rows,
    form_map,
    kink_band,
    nearest,
)
from wdro_cvx.reformulation.sample_average import SampleAverage, total_of

_FEW_CROSSINGS = 1 / 8  # of the rows: up to here, updating the sums beats another pass
_SPREAD = 4  # times the single rows: the selection that gives the damping its shape
_NARROWEST_BAND = 1e-6  # of the typical gap, so that ties give a finite curvature


@dataclass(frozen=True, eq=False)
class _Evaluation:
    """The rows at one x."""

    first: Array  # each row's largest piece
    second: Array
    gap: Array  # between those two pieces
    sums: Array  # of weight·(row, 1) over the rows of each piece


class AffineRows(Rows):
    is_smooth = False

    def __init__(self, average: SampleAverage, singles: int) -> None:
        assert average.affine is not None
        self._average, self._forms, self._singles = average, average.affine, singles
        self._map = form_map(average.affine)
        self.has_kinks = average.affine.count > 1
        self._last = self._centre = _Evaluation(*[np.empty(0)] * 4)
        self._cells = np.empty(0, dtype=np.intp)
        self._cell_sums = np.empty((0, 0))
        self._crossings = np.inf

    def maps(self) -> list[Linear]:
        return [self._difference(k, 0) for k in range(self._forms.count)]

    def _difference(self, one: int, other: int) -> Linear:
        side = np.arange(self._forms.width + 1)
        first, second = (self._map.take(k * len(side) + side) for k in (one, other))
        return (first - second).compact()

    def _sums(self, rows: Array | slice, keys: Array, count: int) -> Array:
        data, weights = self._average.data[rows], self._average.weights[rows]
        table = sp.csc_array((weights, keys, np.arange(len(keys) + 1)), shape=(count, len(keys)))
        return np.column_stack([table @ data, np.bincount(keys, weights, count)])

    def evaluate(self, x: Array) -> float:
        (slopes, offsets), data, count = self._forms.at(x), self._average.data, self._forms.count
        first, second = np.empty((2, len(data)), dtype=np.min_scalar_type(count))
        gap, self.magnitude = np.empty(len(data)), 0.0
        for rows in blocks(len(data), 4 * count):
            values = slopes @ data[rows].T + offsets[:, None]
            first[rows], second[rows], top, gap[rows] = top_two(values)
            self.magnitude += self._average.weights[rows] @ np.abs(top)
        before = self._centre
        crossed = (
            np.flatnonzero(first != before.first) if len(before.first) else np.arange(len(data))
        )
        if len(crossed) > _FEW_CROSSINGS * len(data):
            sums = self._sums(slice(None), first, count)
        else:
            sums = before.sums + self._sums(crossed, first[crossed], count)
            sums -= self._sums(crossed, before.first[crossed], count)
        self._last, self._crossings = _Evaluation(first, second, gap, sums), len(crossed)
        if len(self._cells):
            self._refine(self._last)
        return float(np.sum(sums * np.column_stack([slopes, offsets])))

    def recentre(self) -> None:
        self._centre = self._last

    def is_settled(self) -> bool:
        return self._crossings <= SETTLED * self._singles

    def sharpen(self) -> None:
        state, count = self._centre, self._forms.count
        self._cells, self._cell_sums = state.first.astype(np.intp), state.sums.copy()
        self._cell_pieces = np.arange(count)
        if count > 1:
            rows = nearest(state.gap, self._singles)
            self._split(rows, self._distinct(rows), state)

    def _distinct(self, rows: Array) -> Array:
        """A key for each row that equal rows share."""
        return np.unique(self._average.data[rows], axis=0, return_inverse=True)[1].ravel()

    def _split(self, rows: Array, keys: Array, state: _Evaluation) -> None:
        """Move the rows into new cells, one for each key."""
        _, samples, keys = np.unique(keys, return_index=True, return_inverse=True)
        known = len(self._cell_sums)
        self._cell_sums -= self._sums(rows, self._cells[rows], known)
        self._cell_sums = np.vstack([self._cell_sums, self._sums(rows, keys, len(samples))])
        self._cell_pieces = np.append(self._cell_pieces, state.first[rows[samples]])
        self._cells[rows] = known + keys

    def _refine(self, state: _Evaluation) -> None:
        """Split the cells that hold rows with different largest pieces."""
        sizes = np.bincount(self._cells, minlength=len(self._cell_sums))
        misplaced = np.flatnonzero(state.first != self._cell_pieces[self._cells])
        whole = np.bincount(self._cells[misplaced], minlength=len(sizes)) == sizes
        if self._forms.count == 2:  # a cell that changed sides as one is still of one piece
            self._cell_pieces[whole] ^= 1
            misplaced = misplaced[~whole[self._cells[misplaced]]]
        else:
            misplaced = misplaced[sizes[self._cells[misplaced]] > 1]
        if not len(misplaced):
            return
        keys = self._cells[misplaced] * self._forms.count + state.first[misplaced]
        # The rows that were nearest their kink get a cell each; the rest merge by cell and piece.
        close = nearest(self._centre.gap[misplaced], self._singles // 2)
        keys[close] = -1 - self._distinct(misplaced[close])
        self._split(misplaced, keys, state)

    def model(self, program: Program, slack: float | None) -> Linear:
        if not len(self._cells):
            return self.cut(self._centre)
        sums = self._cell_sums[np.bincount(self._cells, minlength=len(self._cell_sums)) > 0]
        sums = sums[sums[:, -1] > 0]
        self.size = len(sums)
        return total_of(
            program, SampleAverage(sums[:, :-1] / sums[:, -1:], sums[:, -1], self._forms)
        )

    def cut(self, state: _Evaluation | None = None) -> Linear:
        return self._map.dot((state or self._last).sums)

    def add_curvature(self, hessian: Hessian, damping: float) -> None:
        """A kernel estimate: a row within h of its kink adds the curvature weight / 2h."""
        if not self.has_kinks:
            return
        state, count = self._centre, len(self._average.data)
        spread = np.arange(0, count, count // (_SPREAD * self._singles) + 1)
        typical = float(state.gap[spread].mean()) or self.magnitude or 1.0
        self._add_band(hessian, spread, damping * count / len(spread) / typical)
        if not len(self._cells):
            band = kink_band(state.gap, self._singles)
            half = max(float(state.gap[band].max()), _NARROWEST_BAND * typical)
            tied = np.count_nonzero(state.gap <= half) / len(band)
            self._add_band(hessian, band, tied / (2 * half))

    def _add_band(self, hessian: Hessian, rows: Array, factor: float) -> None:
        state, count = self._centre, self._forms.count
        first, second = state.first[rows].astype(np.intp), state.second[rows].astype(np.intp)
        pairs = np.minimum(first, second) * count + np.maximum(first, second)
        for pair in np.unique(pairs):
            own = rows[pairs == pair]
            table = np.column_stack([self._average.data[own], np.ones(len(own))])
            features = self._difference(*divmod(pair, count))
            hessian.add(features, table, factor * self._average.weights[own])
