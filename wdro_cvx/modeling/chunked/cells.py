"""The pass that sums the dual and each cell's rows, and the two models that its cells give.

The relaxation has each cell's mean. Where the inner supremum is convex in the row, Jensen's
inequality puts its risk below the samples' at every decision (Song and Luedtke 2015).

The estimate has one random row of each cell, and that row's reflection through the mean. It has
the relaxation's gradient and, in expectation, the samples' curvature, so its minimum is about a
Newton step. It bounds nothing.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.chunked.inputs import Chunk
from wdro_cvx.ambiguity.samples import MAX_CLASSES
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.modeling.chunked.groups import SMALL_ENTRIES, Grouping
from wdro_cvx.modeling.chunked.partition import Partition
from wdro_cvx.proof.model import Group

_SHORTENINGS = (0.5, 0.5, 0.25, 0.25, 0.0)  # in turn; the last leaves the mean alone


@dataclass(frozen=True, eq=False)
class Cells:
    total: float  # of the weighted values in the dual
    keys: Array  # ascending
    counts: Array
    masses: Array
    sums: Array  # of the weighted rows
    drawn: Array  # one row of each
    priorities: Array  # the least wins the draw, which makes it proportional to mass

    def means(self, transport: Transport) -> Array:
        means = np.where(self.counts[:, None] > 1, self.sums / self.masses[:, None], self.drawn)
        return transport.moved(means, np.zeros((1, transport.rank)))  # rounding may leave a support

    def relaxation(self, transport: Transport, reach: float) -> list[Group]:
        return _by_group(self.keys, self.means(transport), self.masses, reach)

    def estimate(self, partition: Partition) -> list[Group]:
        """A reflection that would leave its piece or the support is shortened, and weighs more."""
        transport, reach = partition.transport, partition.reach
        means, many = self.means(transport), np.flatnonzero(self.counts > 1)
        steps, size = means[many] - self.drawn[many], transport.size
        shares, groups = np.ones(len(many)), self.keys[many] % MAX_CLASSES
        if transport.inequalities and len(many):
            shares = transport.inequalities.pull_inside(means[many, :size], steps[:, :size])
        for group in np.unique(groups).tolist():
            rows = np.flatnonzero(groups == group)
            pieces = partition.pieces(group, means[many[rows]])
            for factor in _SHORTENINGS:
                ends = means[many[rows]] + shares[rows, None] * steps[rows]
                if not (has_left := partition.pieces(group, ends) != pieces).any():
                    break
                rows, pieces = rows[has_left], pieces[has_left]
                shares[rows] *= factor
        reflected = means[many] + shares[:, None] * steps
        reflected = transport.moved(reflected, np.zeros((1, transport.rank)))
        masses = self.masses.copy()
        masses[many] *= shares / (1 + shares)
        return _by_group(
            np.append(self.keys, self.keys[many]),
            np.vstack([self.drawn, reflected]),
            np.append(masses, self.masses[many] / (1 + shares)),
            reach,
        )


def _by_group(keys: Array, data: Array, masses: Array, reach: float) -> list[Group]:
    groups = keys % MAX_CLASSES
    places = (np.flatnonzero((groups == k) & (masses > 0)) for k in range(groups.max() + 1))
    return [Group(rows, data[rows], masses[rows], reach=reach) for rows in places]


@dataclass(frozen=True, eq=False)
class CellsPass:
    grouping: Grouping
    partition: Partition

    def keys(self, chunk: Chunk) -> tuple[Array, Array, float]:
        """The rows that have weight, their cells, and their part of the dual."""
        keys, total = np.empty(len(chunk.weights), dtype=np.int64), 0.0
        for group, rows, data in self.grouping.blocks(chunk):
            weights = chunk.weights[rows]
            keys[rows], values = self.partition.keys(group, data, chunk.start + rows, weights)
            total += weights @ values
        rows = np.flatnonzero(chunk.weights > 0)
        return rows, keys if len(rows) == len(keys) else keys[rows], float(total)

    def __call__(self, chunk: Chunk) -> Cells:
        rows, keys, total = self.keys(chunk)
        order = np.argsort(keys)
        rows, keys = rows[order], keys[order]
        starts = np.flatnonzero(np.r_[True, keys[1:] != keys[:-1]][: len(keys)])
        weights, edges = chunk.weights[rows], np.append(starts, len(rows))
        table = sp.csr_array((weights, rows, edges), shape=(len(starts), len(chunk.weights)))
        table = table.tocsc()  # so that the product reads the rows in order
        labels = None if chunk.labels is None else table @ chunk.labels
        sums = self.grouping.data(Chunk(table @ chunk.points, weights, labels))
        masses, rng = np.add.reduceat(weights, starts), np.random.default_rng(chunk.place)
        targets = np.cumsum(masses) - masses * rng.random(len(masses))
        drawn = rows[np.searchsorted(np.cumsum(weights), targets).clip(starts, edges[1:] - 1)]
        priorities = rng.standard_exponential(len(masses)) / masses
        return Cells(
            total,
            keys[starts],
            np.diff(edges),
            masses,
            sums,
            self.grouping.data(chunk, drawn),
            priorities,
        )

    def merge(self, parts: Sequence[Cells]) -> Cells:
        keys = np.unique(np.concatenate([part.keys for part in parts]))
        count, width = len(keys), self.grouping.width
        sums, drawn, least = (
            np.zeros((count, width)),
            np.empty((count, width)),
            np.full(count, np.inf),
        )
        merged = Cells(0.0, keys, np.zeros(count, dtype=int), np.zeros(count), sums, drawn, least)
        step = SMALL_ENTRIES // width + 1
        for part in parts:
            places = np.searchsorted(keys, part.keys)
            merged.counts[places] += part.counts
            merged.masses[places] += part.masses
            wins = np.flatnonzero(part.priorities <= least[places])
            least[places[wins]] = part.priorities[wins]
            for own in (slice(k, k + step) for k in range(0, len(places), step)):
                sums[places[own]] += part.sums[own]
                drawn[places[wins[own]]] = part.drawn[wins[own]]
        return replace(merged, total=sum(part.total for part in parts))
