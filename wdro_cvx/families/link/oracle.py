"""Inner maxima of a convex function of one affine form: the worst move is along the form."""

from __future__ import annotations

import numpy as np

from wdro_cvx._backend.numerics import Array, blocks
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.families.link.structure import Link
from wdro_cvx.proof.model import Case
from wdro_cvx.proof.oracle import InnerMaxima


class LinkOracle:
    """For p = 1, 2 or inf, with no support."""

    def __init__(self, case: Case, v: Array, data: Array, transport: Transport) -> None:
        self._link: Link = case.structure
        self._transport, self._offset = transport, self._link.offset(v)[0]
        slopes, offsets = self._link.margin.at(v)
        self._margins = data @ slopes[0] + offsets[0]
        gradient = transport.pull(slopes[0, : transport.size])
        self._rate = float(transport.slope_norm(gradient))  # of the margin, per unit of length
        self._direction = transport.steepest(gradient)
        self._ends = np.abs(self._link.slopes)
        self.attains = self._link.curve.attains or not self._link.weight
        self.growth_rate, self.slope_norm = 0.0, 0.0
        if self._rate:
            typical = self._link.envelope(self._margins[:: len(data) // 1000 + 1], 0.0)[1]
            self.slope_norm = self._rate * (float(np.sqrt(np.mean(typical**2))) or 1.0)
            if transport.p == 1:
                self.growth_rate = self._rate * self._ends.max()
            elif transport.p == 2 and self._ends.max() == np.inf:
                self.growth_rate = self._link.weight * self._rate**2

    def maximise(self, multiplier: float) -> InnerMaxima:
        link, p, count = self._link, self._transport.p, len(self._margins)
        bound, loss, lengths = np.empty(count), np.empty(count), np.zeros(count)
        for rows in blocks(count, 16):
            margins = self._margins[rows]
            if p == 2:
                bound[rows], slope, _ = link.envelope(margins, self._rate**2 / (4 * multiplier))
                lengths[rows] = self._rate / (2 * multiplier) * slope
                loss[rows] = bound[rows] + multiplier * lengths[rows] ** 2
            elif p == 1 or self._transport.radius == 0:
                bound[rows] = loss[rows] = link.value(margins)
            else:
                radius = self._transport.radius
                up, down = (link.value(margins + s * radius * self._rate) for s in (1, -1))
                bound[rows] = loss[rows] = np.maximum(up, down)
                lengths[rows] = np.where(up >= down, radius, -radius)
        return InnerMaxima(
            bound + self._offset,
            loss + self._offset,
            self._transport.cost_of(np.abs(lengths)),
            lambda rows: lengths[rows, None] * self._direction,
        )

    def recession_directions(self) -> Array:
        return np.outer(np.array([-1.0, 1.0])[self._ends == self._ends.max()], self._direction)
