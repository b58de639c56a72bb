"""Inner maxima on a support that can be listed: maxⱼ f(pⱼ) − λ·c(ξ, pⱼ), for any loss f.

Only the loss's values at the points are used, so its shape in ξ does not matter.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.spatial.distance import cdist

from wdro_cvx._backend.numerics import Array
from wdro_cvx.errors import InfiniteRiskError
from wdro_cvx.families.finite.oracle.candidates import Candidates, ListOracle
from wdro_cvx.families.finite.structure import grid, scale_rank
from wdro_cvx.proof.bounds import RiskBounds, SearchOptions
from wdro_cvx.proof.model import Model
from wdro_cvx.proof.search import by_oracle

_METRICS = {1.0: "cityblock", 2.0: "euclidean", np.inf: "chebyshev"}


def worst_case_on_points(model: Model, v: Array, options: SearchOptions) -> RiskBounds:
    """The oracle evaluates the loss itself at every point, so trial points could add nothing."""
    return by_oracle(PointsOracle, takes_options=True)(model, v, replace(options, prove=False))


def _widened(columns: Array, size: int, steps: Array) -> Array:
    wide = np.zeros((*steps.shape[:-1], size))
    wide[..., columns] = steps
    return wide


class PointsOracle(ListOracle):
    def _prepare(self) -> int:
        transport = self._transport
        self._loss = self._case.evaluator.at(self._v)
        self._points, self._columns = grid(transport)
        self._kept = np.setdiff1d(np.arange(self._data.shape[1]), self._columns)
        # The loss at each point, if it is the same for every row. Some may never be within reach.
        self._shared = np.full(len(self._points), np.nan)
        self._is_shared = bool((self._data[:, self._kept] == self._data[0, self._kept]).all())
        self._reaches_all = scale_rank(transport) == len(self._columns)
        self._widened = partial(_widened, self._columns, transport.size)
        self._positions = transport.shift(self._widened(self._points - self._points[0]))
        return len(self._points) * (1 if self._is_shared and self._reaches_all else transport.size)

    def _candidates(self, data: Array) -> Candidates:
        transport = self._transport
        assert transport.region is not None
        origins = transport.region.snap(data[:, : transport.size])[:, self._columns]
        starts = transport.shift(self._widened(origins - self._points[0]))
        distances = cdist(starts, self._positions, _METRICS[transport.norm])
        if not self._reaches_all:
            distances[~transport.allows(self._widened(self._points - origins[:, None]))] = np.inf
        distances[distances > transport.reach] = np.inf
        losses = self._losses(data, np.isfinite(distances))

        # From the highest loss down, a point is on the front if it is the nearest so far.
        order = np.argsort(-losses, axis=1)
        distances = np.take_along_axis(distances, order, axis=1)
        is_front = np.isfinite(distances)
        is_front[:, 1:] = distances[:, 1:] < np.minimum.accumulate(distances, axis=1)[:, :-1]
        rows, ranks = is_front.nonzero()
        points = np.broadcast_to(order, distances.shape)[rows, ranks]
        values = np.broadcast_to(losses, distances.shape)[rows, points]
        listed, widened = self._points, self._widened  # not self, which keeps the candidates

        def shifts(moves: Array) -> Array:
            return transport.shift(widened(listed[points[moves]] - origins[rows[moves]]))

        return Candidates(rows, distances[rows, ranks], values, shifts, len(rows))

    def _losses(self, data: Array, is_within_reach: Array) -> Array:
        """(rows or 1, points). What is out of reach is not evaluated, and may be undefined."""
        if self._is_shared:
            new = np.flatnonzero(is_within_reach.any(axis=0) & np.isnan(self._shared))
            self._shared[new] = self._evaluate(data[np.zeros_like(new)], new)
            return self._shared[None]
        losses, (rows, points) = np.full(is_within_reach.shape, np.nan), is_within_reach.nonzero()
        losses[rows, points] = self._evaluate(data[rows], points)
        return losses

    def _evaluate(self, data: Array, points: Array) -> Array:
        data[:, self._columns] = self._points[points]
        values = self._loss.values(data) if len(data) else np.zeros(0)
        for row in np.flatnonzero(~(values < np.inf)):
            place = np.array2string(data[row, : self._transport.size], 999, threshold=12)
            raise InfiniteRiskError(
                f"The loss is infinite or undefined at xi={place}, a point of the support that the "
                "ball can reach, so its worst case is infinite. Leave that point out, or constrain "
                "the decisions to keep the loss finite there."
            )
        return values
