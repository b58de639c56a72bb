"""Events on a discrete support: by listing its points, or by a knapsack for each half-space."""

from __future__ import annotations

import numpy as np

from wdro_cvx._backend.numerics import Array, product, ratio
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.families.event.structure import ROUNDING, Event
from wdro_cvx.families.finite.oracle.candidates import Candidates, ListOracle
from wdro_cvx.families.finite.oracle.knapsack import rooms_along, whole_moves
from wdro_cvx.families.finite.structure import listing_obstacle, moves_whole_steps_only


def discrete_obstacle(event: Event, transport: Transport) -> str | None:
    is_half_spaces = len(event.starts) == event.facets.count
    if not transport.is_discrete or (is_half_spaces and moves_whole_steps_only(transport)):
        return None
    return listing_obstacle(event, transport)


class HalfSpacesOracle(ListOracle):
    """A row's way into a half-space is the shortest move on the front that gains enough."""

    def _prepare(self) -> int:
        self._union = self._case.structure.at(self._v)
        return self._union.slopes.size

    def _candidates(self, data: Array) -> Candidates:
        transport, count = self._transport, len(data)
        violations = self._union.violations(data)
        is_inside, shifts = (violations <= 0).any(axis=1), np.zeros((count, transport.rank))
        lengths = np.where(is_inside, 0, np.inf)
        gradients = -transport.pull(self._union.slopes[:, : transport.size])
        for needed, gradient in zip(violations.T / (1 + ROUNDING), gradients, strict=True):
            limit = np.minimum(lengths, transport.reach)
            may_arrive = needed <= product(limit, transport.slope_norm(gradient))
            if not len(rows := np.flatnonzero(may_arrive & ~is_inside)):
                continue
            rooms, needed = rooms_along(transport, data[rows], gradient), needed[rows]
            # No way need be longer than one along a single coordinate that has the room.
            steps = np.ceil(ratio(needed[:, None], transport.shift(np.abs(gradient))))
            alone = ratio(steps, transport.scale)
            alone = np.where(alone <= rooms, alone, np.inf).min(axis=1) * (1 + ROUNDING)
            moves = whole_moves(transport, rooms, gradient, np.minimum(limit[rows], alone))
            arrive = np.flatnonzero(moves.values >= needed[moves.rows])
            arrive = arrive[np.argsort(moves.lengths[arrive])]
            found, firsts = np.unique(moves.rows[arrive], return_index=True)
            if len(found):
                lengths[rows[found]] = moves.lengths[arrive[firsts]]
                shifts[rows[found]] = moves.shifts(arrive[firsts])
        every = np.arange(count)
        stay = Candidates(every, np.zeros(count), 1.0 * is_inside, lambda rows: 0 * shifts[rows], 0)
        go = Candidates(every, lengths, np.ones(count), lambda rows: shifts[rows], shifts.size)
        return Candidates.join([stay, go.take(np.flatnonzero(lengths < np.inf))])
