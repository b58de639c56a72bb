"""Inner maxima of ℓ(aᵀξ + b) for a convex ℓ, on an integer box too large to list.

At any length of move the worst one takes the form as far up or as far down as it can, so the
Pareto fronts of a and of −a hold a maximiser. With p = 1 and ℓ1, the loss less the cost is convex
on each orthant of shifts. Each coordinate then stays or goes to a side, the steepest first, which
holds for continuous columns too.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from wdro_cvx._backend.numerics import Array, product
from wdro_cvx.families.finite.oracle.candidates import Candidates, ListOracle
from wdro_cvx.families.finite.oracle.knapsack import rooms_along, steepest_first, whole_moves


class IntegerLinkOracle(ListOracle):
    def _prepare(self) -> int:
        transport, link = self._transport, self._case.structure
        slopes, offsets = link.margin.at(self._v)
        self._slopes, self._intercept = slopes[0], offsets[0]
        signs = np.array([-1.0, 1.0])
        self._gradients = np.outer(signs, transport.pull(self._slopes[: transport.size]))
        open_parts = transport.open_part(self._gradients) * (transport.p == 1)
        rates = product(np.maximum(signs * link.slopes, 0), transport.slope_norm(open_parts))
        self.growth_rate, self.attains = rates.max(), link.curve.attains or not link.weight
        self._rays = transport.steepest(open_parts)[rates == rates.max()]
        return 2 * transport.rank

    def _candidates(self, data: Array) -> Candidates:
        transport, link, parts = self._transport, self._case.structure, []
        margins = data @ self._slopes + self._intercept
        for sign, gradient in zip((-1, 1), self._gradients, strict=True):
            rooms = rooms_along(transport, data, gradient)
            if transport.p == 1 == transport.norm:
                moves = steepest_first(transport, np.where(rooms < np.inf, rooms, 0), gradient)
            else:
                moves = whole_moves(transport, rooms, gradient, np.full(len(data), transport.reach))
            losses = link.value(margins[moves.rows] + sign * moves.values) + link.offset(self._v)[0]
            parts.append(replace(moves, values=losses))
        return Candidates.join(parts)

    def recession_directions(self) -> Array:
        return np.asarray(self._rays)
