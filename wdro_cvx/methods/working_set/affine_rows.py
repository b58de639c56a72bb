"""A average of affine pieces, modelled by cells: a cell's mean row lies below its rows (Jensen).

The model is exact once the rows of each cell share their largest piece.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array, blocks
from wdro_cvx._backend.program import Program
from wdro_cvx.methods.working_set.rows import Hessian, Rows, form_map, nearest, top_two
from wdro_cvx.reformulation.sample_average import SampleAverage, total_of


@dataclass(frozen=True, eq=False)
class _View:
    first: Array  # each row's largest piece
    second: Array
    gap: Array
    sums: Array  # of weight·(row, 1) over the rows of each piece


class AffineRows(Rows):
    is_smooth = False

    def __init__(self, average: SampleAverage, singles: int) -> None:
        assert average.affine is not None
        self._average, self._forms, self._singles = average, average.affine, singles
        self._map = form_map(average.affine)
        self.has_kinks = average.affine.count > 1
        self._last = self._centre = _View(*[np.empty(0)] * 4)
        self._cells = np.empty(0, dtype=np.intp)
        self._cell_sums = np.empty((0, 0))
        self._crossings = np.inf

    def maps(self) -> list[Linear]:
        return [self._map]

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
        if len(crossed) > len(data) // 8:
            sums = self._sums(slice(None), first, count)
        else:
            sums = before.sums + self._sums(crossed, first[crossed], count)
            sums -= self._sums(crossed, before.first[crossed], count)
        self._last, self._crossings = _View(first, second, gap, sums), len(crossed)
        if len(self._cells):
            self._refine(self._last)
        return float(np.sum(sums * np.column_stack([slopes, offsets])))

    def recentre(self) -> None:
        self._centre = self._last

    def is_settled(self) -> bool:
        return self._crossings <= self._singles / 3

    def sharpen(self) -> None:
        view, count = self._centre, self._forms.count
        self._cells, self._cell_sums = view.first.astype(np.intp), view.sums.copy()
        self._cell_pieces = np.arange(count)
        if count > 1:
            rows = nearest(view.gap, self._singles)
            self._split(rows, self._distinct(rows), view)

    def _distinct(self, rows: Array) -> Array:
        """A key for each row that equal rows share."""
        return np.unique(self._average.data[rows], axis=0, return_inverse=True)[1].ravel()

    def _split(self, rows: Array, keys: Array, view: _View) -> None:
        """Move the rows into new cells, one for each key."""
        _, samples, keys = np.unique(keys, return_index=True, return_inverse=True)
        known = len(self._cell_sums)
        self._cell_sums -= self._sums(rows, self._cells[rows], known)
        self._cell_sums = np.vstack([self._cell_sums, self._sums(rows, keys, len(samples))])
        self._cell_pieces = np.append(self._cell_pieces, view.first[rows[samples]])
        self._cells[rows] = known + keys

    def _refine(self, view: _View) -> None:
        """Split the cells that hold rows with different largest pieces."""
        sizes = np.bincount(self._cells, minlength=len(self._cell_sums))
        strayed = np.flatnonzero(view.first != self._cell_pieces[self._cells])
        whole = np.bincount(self._cells[strayed], minlength=len(sizes)) == sizes
        if self._forms.count == 2:  # a cell that changed sides as one is still of one piece
            self._cell_pieces[whole] ^= 1
            strayed = strayed[~whole[self._cells[strayed]]]
        else:
            strayed = strayed[sizes[self._cells[strayed]] > 1]
        if not len(strayed):
            return
        keys = self._cells[strayed] * self._forms.count + view.first[strayed]
        # The rows that were nearest their kink get a cell each; the rest merge by cell and piece.
        close = nearest(self._centre.gap[strayed], self._singles // 2)
        keys[close] = -1 - self._distinct(strayed[close])
        self._split(strayed, keys, view)

    def model(self, program: Program, slack: float | None) -> Linear:
        if not len(self._cells):
            return self.cut(self._centre)
        sums = self._cell_sums[np.bincount(self._cells, minlength=len(self._cell_sums)) > 0]
        sums = sums[sums[:, -1] > 0]
        self.size = len(sums)
        return total_of(
            program, SampleAverage(sums[:, :-1] / sums[:, -1:], sums[:, -1], self._forms)
        )

    def cut(self, view: _View | None = None) -> Linear:
        return self._map.dot((view or self._last).sums)

    def add_curvature(self, hessian: Hessian, damping: float) -> None:
        """Kinks smeared over a band: the rows in it curve the sum by weight / (2·half-width)."""
        if not self.has_kinks:
            return
        view, count = self._centre, len(self._average.data)
        spread = np.arange(0, count, count // (4 * self._singles) + 1)
        typical = float(view.gap[spread].mean()) or self.magnitude or 1.0
        self._add_band(hessian, spread, damping * count / len(spread) / typical)
        if not len(self._cells):
            band = nearest(view.gap, min(count // 4, max(2 * self._singles, int(count**0.62))) + 1)
            half = max(float(view.gap[band].max()), 1e-6 * typical)
            tied = np.count_nonzero(view.gap <= half) / len(band)
            self._add_band(hessian, band, tied / (2 * half))

    def _add_band(self, hessian: Hessian, rows: Array, factor: float) -> None:
        view, side, count = self._centre, self._average.data.shape[1] + 1, self._forms.count
        first, second = view.first[rows].astype(np.intp), view.second[rows].astype(np.intp)
        pairs = np.minimum(first, second) * count + np.maximum(first, second)
        for pair in np.unique(pairs):
            own = rows[pairs == pair]
            one, other = (self._map.take(k * side + np.arange(side)) for k in divmod(pair, count))
            table = np.column_stack([self._average.data[own], np.ones(len(own))])
            hessian.add(one - other, table, factor * self._average.weights[own])
