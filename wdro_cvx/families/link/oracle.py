"""Inner suprema of ℓ(aᵀξ + b) for a convex ℓ, with no support: the worst move is along a.

A move of length r changes the margin m by ±r‖a‖*, so the supremum is (Shafieezadeh-Abadeh, Kuhn
and Esfahani 2019, for p = 1 and inf):

    p = 1      ℓ(m), if λ ≥ Lip(ℓ)·‖a‖*, and otherwise infinite
    p = 2      ℓ's envelope at κ = ‖a‖*²/4λ
    p = inf    the larger of ℓ(m ± ρ‖a‖*)
"""

from __future__ import annotations

import numpy as np

from wdro_cvx._backend.numerics import Array, blocks
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.families.link.structure import Link
from wdro_cvx.proof.model import Case
from wdro_cvx.proof.oracle import Bends, InnerMaxima

_TYPICAL_ROWS = 1000  # enough for a first guess of λ
_TEMPORARIES = 16  # arrays that an envelope holds at once


class LinkOracle:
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
            margins = self._margins[:: len(data) // _TYPICAL_ROWS + 1]
            slopes = self._link.envelope(margins, 0.0)[1]
            if not slopes.any():  # a perfect fit
                reach = self._rate * transport.radius
                slopes = self._link.envelope(np.r_[margins + reach, margins - reach], 0.0)[1]
            self.slope_norm = self._rate * float(np.sqrt(np.mean(slopes**2)))
            if transport.p == 1:
                self.growth_rate = self._rate * self._ends.max()
            elif transport.p == 2 and self._ends.max() == np.inf:
                self.growth_rate = self._link.weight * self._rate**2

    def maximise(self, multiplier: float) -> InnerMaxima:
        link, p, count = self._link, self._transport.p, len(self._margins)
        bound, loss, lengths = np.empty(count), np.empty(count), np.zeros(count)
        for rows in blocks(count, _TEMPORARIES):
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
            along=(lengths, self._direction),
        )

    def bends(self, multiplier: float) -> Bends:
        return Bends(margin=self._margins if self._link.weight else None)

    def recession_directions(self) -> Array:
        return np.outer(np.array([-1.0, 1.0])[self._ends == self._ends.max()], self._direction)
