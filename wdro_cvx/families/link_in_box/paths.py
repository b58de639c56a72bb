"""The shortest moves that raise an affine form inside a box.

T(r) is the most that gᵀu can be with ‖u‖ ≤ r and 0 ≤ u ≤ room. It is concave, and between the
lengths at which one more entry meets the box it has a closed form:

    ℓ1, ℓ∞    T = level + rate·r
    ℓ2        T = level + rate·√(r² − stopped)

``proof.affine_in_box`` solves for one multiple of g. Here one sort serves hundreds of them.
"""

from __future__ import annotations

import numpy as np

from wdro_cvx._backend.numerics import Array, decreasing_root, product, ratio
from wdro_cvx.ambiguity.transport import Transport

_SHARES = np.arange(1, 10) / 10  # of a segment: any few serve, as they only suggest moves


def _before(values: Array) -> Array:
    """Column k sums the first k entries."""
    return np.pad(np.cumsum(values, axis=1), ((0, 0), (1, 0)))


def _from(values: Array) -> Array:
    """Column k sums all but the first k."""
    return _before(values[:, ::-1])[:, ::-1]


class Paths:
    """For positive slopes g, and each row's rooms. On segment k, k entries are at the box."""

    @np.errstate(all="ignore")
    def __init__(self, transport: Transport, slopes: Array, rooms: Array) -> None:
        self._transport, self._slopes, self._rooms = transport, slopes, rooms
        norm, p = transport.norm, transport.p
        keys = -slopes[None] if norm == 1 else rooms / slopes if norm == 2 else rooms
        self._order = np.broadcast_to(np.argsort(keys, axis=1), rooms.shape)
        g, rooms = slopes[self._order], np.take_along_axis(rooms, self._order, axis=1)
        self._levels = _before(g * rooms)
        self.total = self._levels[:, -1].copy()
        self.bounded_total = np.where(rooms < np.inf, g * rooms, 0).sum(axis=1)
        if norm == 1:
            self._knots, self._rates = _before(rooms), np.pad(g, ((0, 0), (0, 1)))
            self._levels -= product(self._rates, self._knots)
        elif norm == 2:
            self._stopped, self._rates = _before(rooms**2), np.sqrt(_from(g**2))
            ends = np.sqrt(self._stopped[:, :-1] + (self._rates[:, :-1] * rooms / g) ** 2)
            self._knots = np.pad(ends, ((0, 0), (1, 0)))
        else:
            self._knots, self._rates = np.pad(rooms, ((0, 0), (1, 0))), _from(g)
        # A segment is passed if slope/λ is at least the marginal cost over T′ at its end.
        ends = self._knots[:, 1:]
        rates = ends * g / rooms if norm == 2 else self._rates[:, :-1]
        thresholds = np.where(ends > 0, p * ends ** (p - 1) / rates, 0.0)
        self._thresholds = np.where(ends < np.inf, thresholds, np.nan)

    def _segments(self, rows: Array, lengths: Array) -> Array:
        return np.asarray((self._knots[rows, 1:] <= lengths[:, None]).sum(axis=1))

    def _rise(self, rows: Array, k: Array, lengths: Array) -> Array:
        if self._transport.norm == 2:
            lengths = np.sqrt(np.maximum(lengths**2 - self._stopped[rows, k], 0))
        return self._levels[rows, k] + self._rates[rows, k] * lengths

    def rise(self, rows: Array, lengths: Array) -> Array:
        """T at these lengths."""
        return self._rise(rows, self._segments(rows, lengths), lengths)

    @np.errstate(all="ignore")
    def stations(self) -> tuple[Array, Array]:
        """For each row, the lengths at which one more entry meets the box, and T there.

        For ℓ2 the first segment is most of the way, so some lengths along it are added.
        """
        lengths, k = self._knots[:, 1:], np.arange(len(self._slopes))
        if self._transport.norm == 2:
            lengths = np.hstack([lengths[:, :1] * _SHARES, lengths])
            k = np.pad(k, (len(_SHARES), 0))
        return lengths, self._rise(np.arange(len(lengths))[:, None], k, lengths)

    @np.errstate(all="ignore")
    def best(self, rows: Array, slopes: Array, multiplier: float) -> tuple[Array, Array]:
        """The r that maximises slope·T(r) − λrᵖ, and T there. The slopes are at least 0."""
        transport, p, last = self._transport, self._transport.p, len(self._slopes)
        k = (self._thresholds[rows] <= (slopes / multiplier)[:, None]).sum(axis=1)
        low, high = self._knots[rows, k], self._knots[rows, np.minimum(k + 1, last)]
        rates = product(slopes, self._rates[rows, k])
        if transport.norm != 2:
            lengths = transport.free_length(rates, multiplier)
        elif p == 1:
            lengths = np.sqrt(
                ratio(self._stopped[rows, k], (1 - (rates / multiplier) ** 2).clip(0))
            )
        elif p == 2:
            lengths = np.sqrt(self._stopped[rows, k] + (rates / (2 * multiplier)) ** 2)
        else:
            stopped = self._stopped[rows, k]

            def surplus(r: Array) -> Array:
                return ratio(rates * r ** (1 - p), p * multiplier) ** 2 + stopped / r**2 - 1

            ends = [
                np.maximum(transport.free_length(c * rates, multiplier), c * np.sqrt(stopped))
                for c in (1, np.sqrt(2))
            ]
            lengths = decreasing_root(surplus, *ends)
        lengths = np.fmin(np.fmax(lengths, low), high)
        return lengths, self._rise(rows, k, lengths)

    @np.errstate(all="ignore")
    def moves(self, rows: Array, lengths: Array) -> Array:
        """The u that attain T."""
        rooms, r = self._rooms[rows], lengths[:, None]
        if self._transport.norm == 1:
            starts = self._knots[rows][:, np.argsort(self._order[0])]
            return np.clip(r - starts, 0, rooms)
        if self._transport.norm == 2:
            k = self._segments(rows, lengths)
            left = np.sqrt(np.maximum(lengths**2 - self._stopped[rows, k], 0))
            r = np.where(k < len(self._slopes), left / self._rates[rows, k], np.inf)[:, None]
            r = r * self._slopes
        return np.minimum(r, rooms)
