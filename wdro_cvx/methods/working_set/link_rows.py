"""A sample average with links among its pieces, modelled by tangents.

Rows near a kink keep a tangent for each piece. The rest make one tangent, and the curvature of a
subsample adds a cone to it, which pins the minimum without another pass over the data.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array, blocks, top_two
from wdro_cvx._backend.program import Program
from wdro_cvx.families.link.curves import Logistic
from wdro_cvx.families.link.rows import LinkPiece, link_pieces
from wdro_cvx.families.link.structure import Link
from wdro_cvx.losses.forms import Forms
from wdro_cvx.methods.working_set.curvature_bound import curvature_root
from wdro_cvx.methods.working_set.rows import (
    SETTLED,
    Hessian,
    Rows,
    form_map,
    kink_band,
    nearest,
)
from wdro_cvx.reformulation.sample_average import SampleAverage, on_rows

# The Hessian is taken from the largest of these selections of rows.
_ROWS_PER_SINGLE, _ONE_ROW_IN, _LEAST_ROWS = 20, 40, 2000
_TIED = 1e-100  # a band of gaps this narrow has no density to speak of


@dataclass(frozen=True, eq=False)
class _Tangents:
    """Candidates for each row, (candidates, rows): level + slope·m + slope²·κ + offset."""

    margins: Array
    values: Array
    slopes: Array
    curvatures: Array
    pieces: Array  # the piece that each candidate belongs to

    def levels(self, kappas: Array, offsets: Array) -> Array:
        kappa, offset = kappas[self.pieces, None], offsets[self.pieces, None]
        return self.values - self.slopes * (self.margins + kappa * self.slopes) - offset


@dataclass(frozen=True, eq=False)
class _Evaluation:
    """The rows at one x."""

    x: Array
    cut: Linear
    first: Array  # each row's largest candidate; empty if there is only one
    gap: Array


class LinkRows(Rows):
    is_smooth = True

    def __init__(self, average: SampleAverage, singles: int, norm: float) -> None:
        self._average, self._singles, self._norm = average, singles, norm
        self._pieces = [*link_pieces(average), *_as_links(average.affine)]
        self._margins = Forms.stack([piece.link.margin for piece in self._pieces])
        self._kappas = Linear.stack([piece.kappa or Linear.zeros(1) for piece in self._pieces])
        self._offsets = Linear.stack([piece.link.offset for piece in self._pieces])
        # Piece by piece: the margin's slopes and offset, κ, and the piece's offset.
        parts = [form_map(self._margins), self._kappas, self._offsets]
        self._map = Linear.interleave(parts, len(self._pieces))
        count, self._side = len(average.data), average.data.shape[1] + 3
        wanted = max(_ROWS_PER_SINGLE * singles, count // _ONE_ROW_IN, _LEAST_ROWS)
        self._sample = np.arange(0, count, count // wanted + 1)
        self._last = self._centre = _Evaluation(
            np.empty(0), Linear.zeros(1), np.empty(0), np.empty(0)
        )
        self._near: Array | None = None
        self._crossings = 0

    @property
    def has_kinks(self) -> bool:  # type: ignore[override]
        return len(self._centre.first) > 0

    def maps(self) -> list[Linear]:
        return [self._map]

    def _tangents(self, margins: Array, kappas: Array, offsets: Array) -> _Tangents:
        found = []
        for k, piece in enumerate(self._pieces):
            value, slope, curvature = piece.link.envelope(margins[k], max(kappas[k], 0.0))
            if kappas[k] < 0:  # a predicted start may lie outside the cones; its tangent must hold
                value = value + kappas[k] * slope**2
            found.append((margins[k], value + offsets[k], slope, curvature, k))
            if other := piece.link.second_maximum(margins[k], kappas[k], value, slope):
                found.append((margins[k], other[0] + offsets[k], other[1], curvature, k))
        return _Tangents(*(np.array(each) for each in zip(*found, strict=True)))

    def _at(self, x: Array, data: Array, shift: float = 0.0) -> _Tangents:
        slopes, offsets = self._margins.at(x)
        margins = slopes @ data.T + (offsets[:, None] + shift)
        return self._tangents(margins, self._kappas(x), self._offsets(x))

    def _totals(self, found: _Tangents, first: Array | None, data: Array, weights: Array) -> Array:
        """The coefficients on ``_map`` of the rows' tangents, then their value."""
        totals = np.zeros(self._map.height + 1)
        for c, k in enumerate(found.pieces):
            own = weights if first is None else weights * (first == c)
            rates = own * found.slopes[c]
            part = totals[k * self._side : (k + 1) * self._side]
            part[:-3] += rates @ data
            part[-3:] += rates.sum(), rates @ found.slopes[c], own.sum()
            totals[-1] += own @ found.values[c]
        return totals

    def _tangent(self, totals: Array, x: Array) -> Linear:
        return self._map.dot(totals[:-1]) + (totals[-1] - totals[:-1] @ self._map(x))

    def _is_finite(self, x: Array) -> bool:
        pairs = zip(self._pieces, self._kappas(x), strict=True)
        return all(kappa < piece.link.kappa_limit for piece, kappa in pairs)

    def evaluate(self, x: Array) -> float:
        if not self._is_finite(x):
            return np.inf
        data, weights = self._average.data, self._average.weights
        slopes, offsets = self._margins.at(x)
        kappas, shifts = self._kappas(x), self._offsets(x)
        totals, firsts, gaps, self.magnitude = np.zeros(self._map.height + 1), [], [], 0.0
        for rows in blocks(len(data), data.shape[1] // 2 + 8):
            found = self._tangents(slopes @ data[rows].T + offsets[:, None], kappas, shifts)
            first, top = None, found.values[0]
            if len(found.pieces) > 1:
                first, _, top, gap = top_two(found.values)
                firsts.append(first)
                gaps.append(gap)
            totals += self._totals(found, first, data[rows], weights[rows])
            self.magnitude += weights[rows] @ np.abs(top)
        first, gap = (np.concatenate(each) if each else np.empty(0) for each in (firsts, gaps))
        self._last = _Evaluation(x, self._tangent(totals, x), first, gap)
        if len(first) and len(self._centre.first):
            crossed = np.flatnonzero(first != self._centre.first)
            self._crossings = len(crossed)
            if self._near is not None:
                close = nearest(self._centre.gap[crossed], self._singles // 4)
                self._near = np.union1d(self._near, crossed[close])
        return float(totals[-1])

    def recentre(self) -> None:
        self._centre = self._last
        if self._near is not None and self.has_kinks:
            kept = self._near[nearest(self._centre.gap[self._near], 2 * self._singles)]
            self._near = np.union1d(kept, nearest(self._centre.gap, self._singles // 2))

    def cut(self) -> Linear:
        return self._last.cut

    def is_settled(self) -> bool:
        return self._crossings <= SETTLED * self._singles

    def sharpen(self) -> None:
        self._near = nearest(self._centre.gap, self._singles // 2)

    def _cut_of(self, rows: Array, x: Array) -> Linear:
        data = self._average.data[rows]
        found = self._at(x, data)
        first = found.values.argmax(axis=0) if len(found.pieces) > 1 else None
        return self._tangent(self._totals(found, first, data, self._average.weights[rows]), x)

    def model(self, program: Program, slack: float | None) -> Linear:
        x, total = self._centre.x, self._centre.cut
        near = (
            self._near if self._near is not None and self.has_kinks else np.empty(0, dtype=np.intp)
        )
        self.size = len(near)
        if len(near):
            total += self._near_rows(program, near, slack) - self._cut_of(near, x)
        if slack:
            total += self._curvature_bound(
                program, np.setdiff1d(self._sample, near), np.sqrt(slack)
            )
        return total

    def _curvature_bound(self, program: Program, rows: Array, r: float) -> Linear:
        """At most what these rows add to their tangent at the centre."""
        x, data, weights = self._centre.x, self._average.data[rows], self._average.weights[rows]
        found, steps = self._at(x, data), [Linear.zeros(0)]
        first = found.values.argmax(axis=0)
        for k, piece in enumerate(self._pieces):
            c = int(np.argmax(found.pieces == k))
            if piece.link.weight and (own := first == c).any():
                slopes = found.slopes[c, own]
                features, table = self._curved_directions(k, data[own], slopes)
                root = curvature_root(table, weights[own], *piece.link.strong_convexity(slopes), r)
                steps.append(Linear.of(root).substitute(features - features(x)))
        if not (step := Linear.stack(steps)).height:
            return Linear.zeros(1)
        top = program.new(1, nonneg=True)
        program.nonpositive(program.norms(step, 1, self._norm) * r - r**2 / 2 - top)
        return top

    def _curved_directions(self, k: int, data: Array, slopes: Array) -> tuple[Linear, Array]:
        """A piece is curved along m + 2·slope·κ only: that is each row of a table, times a map."""
        envelope = [] if self._pieces[k].kappa is None else [2 * slopes]
        table = np.column_stack([data, np.ones(len(data)), *envelope])
        return self._map.take(k * self._side + np.arange(table.shape[1])), table

    def _near_rows(self, program: Program, rows: Array, slack: float | None) -> Linear:
        data, x, count = self._average.data[rows], self._centre.x, len(rows)
        margins, tops = program.alias(on_rows(program, self._margins, data)), program.new(count)
        batches = [self._at(x, data)]
        if slack is not None and (curvature := batches[0].curvatures.mean()):
            batches += [self._at(x, data, sign * np.sqrt(slack / curvature)) for sign in (1, -1)]
        for found in batches:
            levels = found.levels(self._kappas(x), self._offsets(x))
            for c, k in enumerate(found.pieces):
                slope, own = found.slopes[c], np.full(count, k)
                tangent = margins.take(k * count + np.arange(count)) * slope + levels[c]
                tangent += self._kappas.take(own) * slope**2 + self._offsets.take(own)
                program.nonpositive(tangent - tops)
        return tops.dot(self._average.weights[rows])

    def affine_minorant(self) -> Linear:
        """The first piece less its curve, which is never negative."""
        link, data, weights = self._pieces[0].link, self._average.data, self._average.weights
        line = link.offset * weights.sum()
        if link.incline:
            line += form_map(link.margin).dot(
                np.append(weights @ data, weights.sum()) * link.incline
            )
        return line

    def add_curvature(self, hessian: Hessian, damping: float) -> None:
        state, rows = self._centre, self._sample
        data, weights = self._average.data[rows], self._average.weights[rows]
        weights = weights * (self._average.weights.sum() / weights.sum())
        found = self._at(state.x, data)
        first = found.values.argmax(axis=0)
        typical = np.average(np.abs(found.values).max(axis=0), weights=weights) or 1.0
        ridge = damping * max(float(np.mean(found.slopes**2)) / typical, found.curvatures.mean())
        for k, piece in enumerate(self._pieces):
            c = int(np.argmax(found.pieces == k))
            curvatures = np.where(found.pieces[first] == k, found.curvatures[c], 0.0) + ridge
            hessian.add(*self._curved_directions(k, data, found.slopes[c]), weights * curvatures)
            if piece.kappa is not None:
                hessian.add(
                    piece.kappa,
                    np.ones((1, 1)),
                    np.array([4 * ridge * weights @ found.slopes[c] ** 2]),
                )
        if self.has_kinks:
            self._add_kinks(hessian, ridge)

    def _add_kinks(self, hessian: Hessian, ridge: float) -> None:
        """A kernel estimate: a row within h of its kink adds the curvature weight / 2h."""
        state = self._centre
        rows = kink_band(state.gap, self._singles)
        data, half = self._average.data[rows], float(state.gap[rows].max())
        found = self._at(state.x, data)
        first, second, _, _ = top_two(found.values)
        table = np.zeros((len(rows), len(self._pieces), self._side))
        for sign, candidates in ((1, first.astype(int)), (-1, second.astype(int))):
            slope = found.slopes[candidates, np.arange(len(rows)), None]
            row = np.hstack([slope * data, slope, slope**2, np.ones_like(slope)])
            table[np.arange(len(rows)), found.pieces[candidates]] += sign * row
        factor = 1 / (2 * half) if half > _TIED and self._near is None else ridge
        hessian.add(self._map, table.reshape(len(rows), -1), factor * self._average.weights[rows])


def _as_links(forms: Forms | None) -> list[LinkPiece]:
    """Affine pieces as links of no weight."""
    if forms is None:
        return []
    rows = np.arange(forms.slopes.height).reshape(forms.count, -1)
    each = [
        Forms(forms.slopes.take(own), forms.offsets.take(np.array([k])))
        for k, own in enumerate(rows)
    ]
    return [LinkPiece(Link(Logistic(), margin, 0.0, 1.0, Linear.zeros(1)), None) for margin in each]
