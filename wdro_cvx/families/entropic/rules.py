"""Quadrature of sharply peaked densities, given by their logarithms, for many rows at once."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from wdro_cvx._backend.numerics import Array

LogDensity = Callable[[Array, Array], Array]  # of places among the rows, and points

_ORDER = 16
_OFFSETS = np.array([-8.0, -3.0, 0.0, 3.0, 8.0])  # the first panels' ends, in widths from a peak
_TAIL = 25  # the density has ended where its logarithm has fallen this far


@dataclass(frozen=True, eq=False)
class Nodes:
    owners: Array
    points: Array  # (m, k)
    logs: Array  # of weight times density

    @staticmethod
    def join(parts: list[Nodes]) -> Nodes:
        columns = zip(*((each.owners, each.points, each.logs) for each in parts), strict=True)
        return Nodes(*map(np.concatenate, columns))

    def take(self, places: Array) -> Nodes:
        return Nodes(self.owners[places], self.points[places], self.logs[places])

    def totals(self, count: int) -> Array:
        """The logarithm of each row's integral."""
        return _log_sums(self.owners, self.logs, count)


def _log_sums(owners: Array, logs: Array, count: int) -> Array:
    tops = np.full(count, -1e300)
    np.maximum.at(tops, owners, logs)
    with np.errstate(divide="ignore"):
        return tops + np.log(np.bincount(owners, np.exp(logs - tops[owners]), count))


@cache
def _hermite(order: int, size: int) -> tuple[Array, Array]:
    nodes, weights = np.polynomial.hermite_e.hermegauss(order)
    grid = np.indices((order,) * size).reshape(size, -1).T
    return nodes[grid], (np.log(weights) + nodes**2 / 2)[grid].sum(axis=1)


def nearly_gaussian(
    density: LogDensity, peaks: Array, widths: Array, tolerance: Array
) -> tuple[Nodes, Array]:
    """A small Gauss–Hermite rule around each peak, and where a larger one confirms it."""
    count, size = peaks.shape
    rules = []
    for order in (6, 11):
        unit, logs = _hermite(order, size)
        owners = np.arange(count).repeat(len(unit))
        points = (peaks[:, None] + widths[:, None] * unit).reshape(-1, size)
        logs = (
            density(owners, points).reshape(count, -1) + logs + np.log(widths).sum(axis=1)[:, None]
        )
        nodes = Nodes(owners, points, logs.ravel())
        total = nodes.totals(count)
        moments = np.exp(logs - total[:, None]) @ np.hstack([unit, unit**2])
        rules.append((nodes, total, moments))
    (small, total, moments), (_, finer, finer_moments) = rules
    agrees = np.abs(moments - finer_moments).max(axis=1) <= 100 * tolerance
    return small, agrees & (np.abs(total - finer) <= tolerance)


@cache
def _clenshaw_curtis(order: int) -> tuple[Array, Array]:
    """On [0, 1]. The ends are nodes, so that a peak at a panel's end is never missed."""
    nodes, degrees = -np.cos(np.arange(order + 1) * np.pi / order), np.arange(0, order + 1, 2)
    integrals = np.zeros(order + 1)
    integrals[degrees] = 1 / (1.0 - degrees**2)
    return (nodes + 1) / 2, np.linalg.solve(
        np.polynomial.chebyshev.chebvander(nodes, order).T, integrals
    )


@np.errstate(all="ignore")
def adaptive(
    density: LogDensity, peaks: Array, width: float, limits: tuple[Array, Array], tolerance: Array
) -> Nodes:
    """In one dimension: halve each panel until two nested rules agree on it."""
    count = len(peaks)
    edges = _first_edges(density, peaks, width, limits)
    owners, k = np.nonzero(edges[:, 1:] > edges[:, :-1])
    low, high = edges[owners, k], edges[owners, k + 1]
    (unit, fine), (_, coarse) = _clenshaw_curtis(_ORDER), _clenshaw_curtis(_ORDER // 2)
    done, settled = [Nodes(owners[:0], np.empty((0, 1)), np.empty(0))], np.full(count, -np.inf)
    for depth in range(60, -1, -1):
        if not len(owners):
            break
        points = low[:, None] + (high - low)[:, None] * unit
        logs = density(owners.repeat(len(unit)), points.reshape(-1, 1)).reshape(points.shape)
        logs += np.log(high - low)[:, None]
        tops = np.maximum(logs.max(axis=1), -1e300)
        heights = np.exp(logs - tops[:, None])
        masses = tops + np.log(heights @ fine)
        errors = tops + np.log(np.abs(heights @ fine - heights[:, ::2] @ coarse))
        totals = np.logaddexp(settled, _log_sums(owners, masses, count))
        middle = (low + high) / 2
        is_open = (errors > (totals + np.log(tolerance))[owners]) & (low < middle) & (depth > 0)
        shut = ~is_open
        settled = np.logaddexp(settled, _log_sums(owners[shut], masses[shut], count))
        logs = (logs[shut] + np.log(fine)).ravel()
        done.append(Nodes(owners[shut].repeat(len(unit)), points[shut].reshape(-1, 1), logs))
        owners = np.tile(owners[is_open], 2)
        low, high = np.r_[low[is_open], middle[is_open]], np.r_[middle[is_open], high[is_open]]
    nodes = Nodes.join(done)
    return nodes.take(nodes.logs > settled[nodes.owners] - 30)


def _first_edges(
    density: LogDensity, peaks: Array, width: float, limits: tuple[Array, Array]
) -> Array:
    """Around the peaks, then outwards in growing steps for as long as the density lasts."""
    low, high = (each[:, None] for each in limits)
    peaks, every = np.clip(peaks, low, high), np.arange(len(peaks))
    edges = np.clip((peaks[:, :, None] + width * _OFFSETS).reshape(len(peaks), -1), low, high)
    top = density(every, peaks[:, :1])
    for sign in (-1, 1):
        end, rows = sign * (sign * edges).max(axis=1), every
        for step in 8 * width * 2.0 ** np.arange(40):
            rows = rows[(end[rows] > low[rows, 0]) & (end[rows] < high[rows, 0])]
            rows = rows[density(rows, end[rows, None]) > top[rows] - _TAIL] if len(rows) else rows
            if not len(rows):
                break
            end[rows] = np.clip(end[rows] + sign * step, low[rows, 0], high[rows, 0])
            edges = np.column_stack([edges, end])
    return np.sort(edges, axis=1)
