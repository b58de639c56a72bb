"""A spectral risk of one affine form, modelled by its tangent and the rows nearest each level.

A tail's sum is the largest over all choices of rows with the tail's mass. The model lets only the
rows near the level's quantile change places, so it lies below the risk, and is exact until others
do. With many levels the kinks are small and dense, and steps follow their average curvature.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array
from wdro_cvx._backend.program import Program
from wdro_cvx.methods.working_set.rows import Hessian, Rows, form_map, nearest
from wdro_cvx.reformulation.sorted_average import SortedAverage

_BAND_POWER = 0.6  # a density is estimated over n to this power of ranks, as for one CVaR
_GROWTH = 1.5  # of the pairs modelled, for each round that they do not close the gap
_MOST_PAIRS = 200  # times the first number; past that, cuts alone refine the model


@dataclass(frozen=True, eq=False)
class _Ranking:
    """The rows at one x, by falling loss."""

    order: Array
    losses: Array
    above: Array  # the mass down to and with each rank
    sums: Array  # of weight·(row, 1), weighted by the spectrum


class SortedRows(Rows):
    is_smooth = False
    has_kinks = True

    def __init__(self, average: SortedAverage, singles: int) -> None:
        self._average, self._singles = _without_repeats(average), singles
        self._map, self._tails = form_map(average.affine), average.measure.tails[1:]
        self._last = self._centre = _Ranking(*[np.empty(0)] * 4)
        self._is_sharp, self._crossings = False, np.inf
        self._modelled = singles  # pairs of a row and a level

    def maps(self) -> list[Linear]:
        return [self._map]

    def evaluate(self, x: Array) -> float:
        average, coefficients = self._average, self._map(x)
        losses = average.data @ coefficients[:-1] + coefficients[-1]
        order, weights = np.argsort(-losses), np.empty(len(losses))
        above = np.cumsum(average.weights[order])
        weights[order] = np.diff(average.measure.top_weights(above), prepend=0)
        sums = np.append(weights @ average.data, weights.sum())
        self._last, self.magnitude = (
            _Ranking(order, losses[order], above, sums),
            weights @ abs(losses),
        )
        if self._is_sharp:  # the model was not enough, or there would be no need to ask
            self._modelled = min(int(_GROWTH * self._modelled), _MOST_PAIRS * self._singles)
        elif len(self._centre.order):
            self._crossings = np.abs(self._steps(self._last) - self._steps(self._centre)).sum()
        return float(sums @ coefficients)

    def _steps(self, ranking: _Ranking) -> Array:
        """For each row, the number of levels above it."""
        steps = np.empty(len(ranking.order), dtype=np.intp)
        steps[ranking.order] = np.searchsorted(self._tails[::-1], ranking.above)
        return steps

    def recentre(self) -> None:
        self._centre = self._last

    def cut(self) -> Linear:
        return self._map.dot(self._last.sums)

    def is_settled(self) -> bool:
        return self._crossings <= self._singles / 3

    def sharpen(self) -> None:
        self._is_sharp = True

    def _quantile_ranks(self) -> Array:
        above = self._centre.above
        return np.minimum(np.searchsorted(above, self._tails), len(above) - 1)

    def _near(self, count: int) -> tuple[Array, Array]:
        """The ranks and levels of the rows nearest a quantile, and of those at these quantiles."""
        losses, middles = self._centre.losses, self._quantile_ranks()
        reach = min(count, len(losses))
        ranks = middles[:, None] + np.delete(np.arange(-reach, reach + 1), reach)
        levels, places = np.nonzero((ranks >= 0) & (ranks < len(losses)))
        ranks = ranks[levels, places]
        chosen = nearest(np.abs(losses[ranks] - losses[middles[levels]]), count)
        used = np.unique(levels[chosen])
        return np.append(ranks[chosen], middles[used]), np.append(levels[chosen], used)

    def model(self, program: Program, slack: float | None) -> Linear:
        average, centre = self._average, self._centre
        if not self._is_sharp:
            return self._map.dot(centre.sums)
        ranks, levels = self._near(self._modelled)
        rows, self.size = centre.order[ranks], len(ranks)
        mass = average.weights[rows]
        inside = np.clip(self._tails[levels] - (centre.above[ranks] - mass), 0, mass)
        counted = inside * np.diff(average.measure.spectrum)[levels]
        others = centre.sums - np.append(counted @ average.data[rows], counted.sum())
        tails = np.bincount(levels, inside, len(self._tails))
        return self._map.dot(others) + average.tail_sums(program, rows, levels, tails)

    def add_curvature(self, hessian: Hessian, damping: float) -> None:
        """Each level adds the density at its quantile times the covariance of the rows there."""
        average, centre, count = self._average, self._centre, len(self._centre.order)
        spread = np.arange(0, count, count // (4 * self._singles) + 1)
        typical = float(np.abs(centre.losses[spread] - centre.losses[count // 2]).mean())
        typical = typical or self.magnitude or 1.0
        rate = average.measure.top_weights(np.ones(1)) / typical
        self._add_bands(hessian, spread[None], damping * rate)
        if not len(self._tails):
            return
        middles, half = self._quantile_ranks(), int(count**_BAND_POWER / 2) + 1
        first, last = np.maximum(middles - half, 0), np.minimum(middles + half, count - 1)
        widths = np.maximum(centre.losses[first] - centre.losses[last], 1e-6 * typical)
        densities = (centre.above[last] - centre.above[first]) / widths
        each = max(4 * max(self._singles, half) // len(middles), 4)
        ranks = np.linspace(first, last, each, axis=1).round().astype(np.intp)
        self._add_bands(hessian, ranks, densities * np.diff(average.measure.spectrum))

    def _add_bands(self, hessian: Hessian, ranks: Array, factors: Array) -> None:
        bands, size = self._average.data[self._centre.order[ranks]], ranks.shape[1]
        table = (bands - bands.mean(axis=1, keepdims=True)).reshape(ranks.size, -1)
        weights = np.repeat(factors / max(size - 1, 1), size)
        hessian.add(self._map, np.column_stack([table, np.zeros(len(table))]), weights)


def _without_repeats(average: SortedAverage) -> SortedAverage:
    """Equal rows tie at every x, and would crowd out the rows that can change places."""
    data = average.data
    keys = np.sort(data @ np.cos(np.arange(data.shape[1])))
    if np.diff(keys).all():
        return average
    data, places = np.unique(data, axis=0, return_inverse=True)
    return replace(average, data=data, weights=np.bincount(places.ravel(), average.weights))
