"""Inner suprema of h(aᵀξ + b) on a box, for a convex h: a global search along one length.

The best move of length r changes the margin m by ±T(r), so each row maximises
h(m ± T(r)) − λrᵖ. That may have several local maxima: Kelly's loss with p = 1 has one at the
sample and one near the box's corner. Two facts bracket them all:

- The best r for the tangent of h at a length rises with that length, and the objective rises on
  the way there. So one such step from each end of an interval discards the parts that it crosses.
- On what is left, h lies below its chord, and the best r for the chord bounds the interval.
"""

from __future__ import annotations

import numpy as np

from wdro_cvx._backend.numerics import Array, blocks
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.families.general.ascent import argmax_by_row
from wdro_cvx.families.general.domain import NEAR, check_domain
from wdro_cvx.families.general.inner_problem import InnerProblem
from wdro_cvx.families.general.search import general_worst_case
from wdro_cvx.families.link_in_box.paths import Paths
from wdro_cvx.families.link_in_box.structure import ConvexLink
from wdro_cvx.losses.evaluators import GraphLoss
from wdro_cvx.losses.functions import SQUARE, needs_nonneg
from wdro_cvx.proof.bounds import RiskBounds, SearchOptions
from wdro_cvx.proof.model import Case, Model
from wdro_cvx.proof.oracle import InnerMaxima
from wdro_cvx.proof.search import by_oracle

_SLACK = 1e-4  # of tol times λρᵖ: by this a bound may exceed its row's move
_ROUNDING = 1e-15  # of the terms of a row's loss
_MAX_ROUNDS = 60  # each splits every open interval; what is open then keeps its wider bound


class _NoLongestMove(Exception):
    """h's slope is unbounded along an open side of the box."""


def worst_case_in_box(model: Model, v: Array, options: SearchOptions) -> RiskBounds:
    try:
        return by_oracle(BoxLinkOracle, takes_options=True)(model, v, options)
    except _NoLongestMove:  # the risk is then mostly infinite, and the general search says why
        return general_worst_case(model, v, options)


class BoxLinkOracle:
    def __init__(
        self, case: Case, v: Array, data: Array, transport: Transport, options: SearchOptions
    ) -> None:
        link: ConvexLink = case.structure
        self._link, self._transport, self._options = link, transport, options
        self._margins, self._offset = link.margins(v, data), link.offset(v)[0]
        self._gradient = transport.pull(link.margin.at(v)[0][0, : transport.size])
        self._live = np.flatnonzero(self._gradient * (transport.radius > 0))
        self._paths: dict[float, Paths] = {}  # by the sign of the margin's change
        self._stays_from = np.full(len(data), np.inf)  # a λ at which no move paid
        self._rates, self.attains = {0.0: 0.0}, link.curve.name != "logistic"
        ends = link.slope(np.array([-np.inf, np.inf]))
        ends[0] = -np.inf if needs_nonneg(link.curve) else ends[0]
        down, up = (room[:, self._live] for room in transport.rooms(data))
        gradient = self._gradient[self._live]
        for sign, end in zip((-1.0, 1.0), ends, strict=True):
            if len(gradient) and sign * end > 0:
                rooms = np.where(sign * gradient > 0, up, down)
                self._paths[sign] = Paths(transport, np.abs(gradient), rooms)
                self._rates[sign] = self._growth_rate(sign, abs(end))
        self._least = np.full(len(data), -np.inf)  # margin in the box
        if needs_nonneg(link.curve):
            self._check_domain(case, v, data)
        slopes = np.nan_to_num(link.slope(self._margins), posinf=0, neginf=0)
        self.growth_rate = max(self._rates.values())
        self.slope_norm = float(transport.slope_norm(self._gradient) * np.sqrt(np.mean(slopes**2)))

    def _open_part(self, sign: float) -> Array:
        return self._transport.open_part(sign * self._gradient)

    def _growth_rate(self, sign: float, steepest: float) -> float:
        p, rate = self._transport.p, float(self._transport.slope_norm(self._open_part(sign)))
        if p == np.inf or not rate:
            return 0.0
        if steepest < np.inf:
            return steepest * rate * (p == 1)
        if p == 2 and self._link.curve == SQUARE:
            return self._link.weight * rate**2
        raise _NoLongestMove

    def _check_domain(self, case: Case, v: Array, data: Array) -> None:
        transport, least = self._transport, self._margins
        if paths := self._paths.get(-1.0):
            corners, (lower, upper) = data.copy(), transport.hull
            corners[:, self._live] = np.where(self._gradient > 0, lower, upper)[self._live]
            self._least = least = self._link.margins(v, corners)
            if transport.p == np.inf:
                radii = np.full(len(data), transport.radius)
                least = self._margins - paths.rise(np.arange(len(data)), radii)
        if least.min() <= NEAR * np.abs(self._margins).max():
            assert isinstance(case.evaluator, GraphLoss)
            check_domain(case.evaluator, v, InnerProblem(data, transport, case.evaluator.at(v)))

    def _moved(self, rows: Array, change: Array) -> Array:
        """The margins after a change."""
        margins = self._margins[rows] + change
        if not needs_nonneg(self._link.curve):
            return margins
        # A curve is steep where its domain ends, so the corner's margin must not be rounded.
        is_corner = margins <= self._least[rows] + _ROUNDING * np.abs(change)
        return np.maximum(np.where(is_corner, self._least[rows], margins), 0)

    def maximise(self, multiplier: float) -> InnerMaxima:
        transport, count = self._transport, len(self._margins)
        loss = self._link.value(self._moved(np.arange(count), np.zeros(count)))
        bound, lengths = loss.copy(), np.zeros(count)  # a length has the sign of its change
        rows = np.flatnonzero(self._stays_from > multiplier)
        for sign in self._paths:
            for part in blocks(len(rows), len(self._live) // 4):
                self._search(sign, rows[part], multiplier, loss, lengths, bound)
        self._stays_from[rows[(lengths[rows] == 0) & (bound[rows] <= loss[rows])]] = multiplier

        def shifts(rows: Array) -> Array:
            result = np.zeros((len(rows), transport.rank))
            for sign, paths in self._paths.items():
                own = np.flatnonzero(sign * lengths[rows] > 0)
                moves = paths.moves(rows[own], sign * lengths[rows[own]])
                result[own[:, None], self._live] = (
                    sign * np.sign(self._gradient[self._live]) * moves
                )
            return result

        cost = transport.cost_of(np.abs(lengths))
        bound = np.maximum(bound, loss - multiplier * cost)
        return InnerMaxima(bound + self._offset, loss + self._offset, cost, shifts)

    @np.errstate(all="ignore")
    def _search(
        self, sign: float, rows: Array, multiplier: float, loss: Array, lengths: Array, bound: Array
    ) -> None:
        """Improves the last three arrays, by moves that change the margins with this sign."""
        link, transport, paths = self._link, self._transport, self._paths[sign]

        def net(values: Array, r: Array) -> Array:
            return values - multiplier * transport.cost_of(np.abs(r))

        def record(rows: Array, r: Array, rises: Array) -> Array:
            values = link.value(self._moved(rows, sign * rises))
            won = np.flatnonzero(net(values, r) > net(loss[rows], lengths[rows]))
            won = won[argmax_by_row(rows[won], net(values, r)[won])]
            loss[rows[won]], lengths[rows[won]] = values[won], sign * r[won]
            return values

        def tangent_step(rows: Array, rises: Array) -> tuple[Array, Array]:
            slopes = sign * link.slope(self._moved(rows, sign * rises))
            return paths.best(rows, np.maximum(slopes, 0), multiplier)

        if transport.p == np.inf:
            radii = np.full(len(rows), transport.radius)
            record(rows, radii, paths.rise(rows, radii))
            return
        slack = _SLACK * self._options.tol * multiplier * transport.budget
        low, high = (
            np.zeros((2, len(rows))),
            np.array([rows + np.inf, self._highest(sign, rows, multiplier)]),
        )
        for count in range(_MAX_ROUNDS, -1, -1):  # the ends hold r, then T
            ahead, behind = (
                np.array(tangent_step(rows, low[1])),
                np.array(tangent_step(rows, high[1])),
            )
            high = np.where(behind[0] < high[0], np.where(behind[0] > low[0], behind, low), high)
            low = np.where(ahead[0] > low[0], np.where(ahead[0] < high[0], ahead, high), low)
            first, second = record(rows, *low), record(rows, *high)
            chords = np.where(high[1] > low[1], (second - first) / (high[1] - low[1]), 0).clip(0)
            middle = np.array(paths.best(rows, chords, multiplier))
            is_inside = (low[0] < middle[0]) & (middle[0] < high[0])
            uppers = np.where(
                is_inside, net(first + chords * (middle[1] - low[1]), middle[0]), -np.inf
            )
            terms = np.abs(first) + chords * np.abs(self._margins[rows])
            is_open = uppers > net(loss[rows], lengths[rows]) + slack + _ROUNDING * terms
            is_open &= count > 0 and not self._options.is_late
            np.maximum.at(bound, rows[~is_open], uppers[~is_open])
            if not is_open.any():
                break
            rows, low, middle, high = (each[..., is_open] for each in (rows, low, middle, high))
            rows, low, high = np.tile(rows, 2), np.hstack([low, middle]), np.hstack([middle, high])

    def _highest(self, sign: float, rows: Array, multiplier: float) -> Array:
        """At least T at any stationary point; it may be inf if h's slope is bounded."""
        link, paths = self._link, self._paths[sign]
        if link.curve != SQUARE or not self._rates[sign]:
            return paths.total[rows]
        # With T ≤ closed + rate·r and T′ ≤ T/r, stationarity gives √λ·r ≤ √weight·(|m| + T).
        rate, closed = np.sqrt(self._rates[sign] / link.weight), paths.bounded_total[rows]
        start = np.abs(self._margins[rows] + link.incline / (2 * link.weight)) + closed
        return np.asarray(closed + rate * start / (np.sqrt(multiplier / link.weight) - rate))

    def recession_directions(self) -> Array:
        signs = [sign for sign in self._paths if self._rates[sign] == self.growth_rate]
        return self._transport.steepest(np.array([self._open_part(sign) for sign in signs]))
