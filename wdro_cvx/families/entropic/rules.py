"""Quadrature of sharply peaked densities, given by their logarithms, for many rows at once.

``scipy.integrate.tanhsinh`` gives an integral, but not the nodes that make the worst case.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from wdro_cvx._backend.numerics import Array

LogDensity = Callable[[Array, Array], Array]  # of places among the rows, and points

_ORDER = 16  # of the Clenshaw–Curtis rule; every other node makes the rule that checks it
_HERMITE_ORDERS = (6, 11)
_MOMENTS = 100  # times the tolerance; an error in the moments only misplaces λ
_HALVINGS, _DOUBLINGS = 60, 40  # of a panel, and of the steps into a tail: beyond any density
_LOWEST = -1e300  # stands for the logarithm of 0, so that differences stay defined
_OFFSETS = np.array([-8.0, -3.0, 0.0, 3.0, 8.0])  # the first panels' ends, in widths from a mode
_TAIL = 25  # the density has ended where its logarithm has fallen this far
_WEIGHTLESS = 30  # a node this far below the logarithm of the integral is dropped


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
    """logsumexp over groups of different sizes, which scipy's does not take."""
    highest = np.full(count, _LOWEST)
    np.maximum.at(highest, owners, logs)
    with np.errstate(divide="ignore"):
        return highest + np.log(np.bincount(owners, np.exp(logs - highest[owners]), count))


@cache
def _hermite(order: int, size: int) -> tuple[Array, Array]:
    nodes, weights = np.polynomial.hermite_e.hermegauss(order)
    grid = np.indices((order,) * size).reshape(size, -1).T
    return nodes[grid], (np.log(weights) + nodes**2 / 2)[grid].sum(axis=1)


def nearly_gaussian(
    density: LogDensity, modes: Array, widths: Array, tolerance: Array
) -> tuple[Nodes, Array]:
    """A small Gauss–Hermite rule around each mode, and where a larger one confirms it."""
    count, size = modes.shape
    rules = []
    for order in _HERMITE_ORDERS:
        unit, logs = _hermite(order, size)
        owners = np.arange(count).repeat(len(unit))
        points = (modes[:, None] + widths[:, None] * unit).reshape(-1, size)
        logs = (
            density(owners, points).reshape(count, -1) + logs + np.log(widths).sum(axis=1)[:, None]
        )
        nodes = Nodes(owners, points, logs.ravel())
        total = nodes.totals(count)
        moments = np.exp(logs - total[:, None]) @ np.hstack([unit, unit**2])
        rules.append((nodes, total, moments))
    (small, total, moments), (_, finer, finer_moments) = rules
    agrees = np.abs(moments - finer_moments).max(axis=1) <= _MOMENTS * tolerance
    return small, agrees & (np.abs(total - finer) <= tolerance)


@cache
def _clenshaw_curtis(order: int) -> tuple[Array, Array]:
    """On [0, 1]. The ends are nodes, so that a mode at a panel's end is never missed."""
    nodes, degrees = -np.cos(np.arange(order + 1) * np.pi / order), np.arange(0, order + 1, 2)
    integrals = np.zeros(order + 1)
    integrals[degrees] = 1 / (1.0 - degrees**2)
    return (nodes + 1) / 2, np.linalg.solve(
        np.polynomial.chebyshev.chebvander(nodes, order).T, integrals
    )


@np.errstate(all="ignore")
def adaptive(
    density: LogDensity, modes: Array, width: float, limits: tuple[Array, Array], tolerance: Array
) -> Nodes:
    """In one dimension: halve each panel until two nested rules agree on it."""
    count = len(modes)
    edges = _first_edges(density, modes, width, limits)
    owners, k = np.nonzero(edges[:, 1:] > edges[:, :-1])
    low, high = edges[owners, k], edges[owners, k + 1]
    (unit, fine), (_, coarse) = _clenshaw_curtis(_ORDER), _clenshaw_curtis(_ORDER // 2)
    done, settled = [Nodes(owners[:0], np.empty((0, 1)), np.empty(0))], np.full(count, -np.inf)
    for depth in range(_HALVINGS, -1, -1):
        if not len(owners):
            break
        points = low[:, None] + (high - low)[:, None] * unit
        logs = density(owners.repeat(len(unit)), points.reshape(-1, 1)).reshape(points.shape)
        logs += np.log(high - low)[:, None]
        highest = np.maximum(logs.max(axis=1), _LOWEST)
        heights = np.exp(logs - highest[:, None])
        masses = highest + np.log(heights @ fine)
        errors = highest + np.log(np.abs(heights @ fine - heights[:, ::2] @ coarse))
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
    return nodes.take(nodes.logs > settled[nodes.owners] - _WEIGHTLESS)


def _first_edges(
    density: LogDensity, modes: Array, width: float, limits: tuple[Array, Array]
) -> Array:
    """Around the modes, then outwards in growing steps for as long as the density lasts."""
    low, high = (each[:, None] for each in limits)
    modes, every = np.clip(modes, low, high), np.arange(len(modes))
    edges = np.clip((modes[:, :, None] + width * _OFFSETS).reshape(len(modes), -1), low, high)
    top = density(every, modes[:, :1])
    for sign in (-1, 1):
        end, rows = sign * (sign * edges).max(axis=1), every
        for step in _OFFSETS[-1] * width * 2.0 ** np.arange(_DOUBLINGS):
            rows = rows[(end[rows] > low[rows, 0]) & (end[rows] < high[rows, 0])]
            rows = rows[density(rows, end[rows, None]) > top[rows] - _TAIL] if len(rows) else rows
            if not len(rows):
                break
            end[rows] = np.clip(end[rows] + sign * step, low[rows, 0], high[rows, 0])
            edges = np.column_stack([edges, end])
    return np.sort(edges, axis=1)
