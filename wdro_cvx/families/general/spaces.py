"""Where branch and bound can work: in up to three directions, or along a convex loss's one form."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from wdro_cvx._backend.numerics import Array, ratio
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.families.general.ascent import Candidates
from wdro_cvx.families.general.branch_and_bound import Cells, Space
from wdro_cvx.families.general.inner_problem import InnerProblem, dots
from wdro_cvx.families.general.majorants import Majorants
from wdro_cvx.proof.affine_in_box import affine_gains, box_shifts

MAX_DIMENSIONS = 3  # the cells near a maximum grow exponentially in number
_RANK = 1e-14  # of the largest singular value: a smaller one is rounding
_ROUNDING = 1e-12  # of a cell's width: a facet or a side this near touches it
_BELOW_ONE = 1 - 1e-15  # keeps a slope within λ for p = 1, despite rounding


def small_space(majorants: Majorants) -> Space | None:
    inner, transport = majorants.inner, majorants.inner.transport
    forms, seen = inner.loss.forms(), inner.transport.free
    if forms is None and majorants.curvature.largest == np.inf:
        return None  # a numpy loss with no curvature given may do anything between two points
    if forms is not None and (forms := transport.pull(forms)).any():
        forms = forms[forms.any(axis=1)]
        _, sizes, axes = np.linalg.svd(
            forms / np.abs(forms).max(axis=1)[:, None], full_matrices=False
        )
        axes = axes[sizes > _RANK * sizes[0]]
        if transport.region is None and len(axes) == 1:
            return Directions(inner, transport.steepest(axes).T)
        if transport.region is None and transport.norm == 2 and len(axes) <= MAX_DIMENSIONS:
            return Directions(inner, axes.T)
        if transport.box and len(axes) == 1 and majorants.curvature.is_convex:
            return Chords(inner, forms[0])
        if transport.coupled is None:
            seen = np.asarray(forms.any(axis=0))
    if 0 < seen.sum() <= MAX_DIMENSIONS:
        return Directions(inner, np.eye(transport.rank)[:, seen])
    return None


@dataclass(frozen=True, eq=False)
class Directions(Space):
    """The shift is basis @ t, and as long as t. With a support, the basis picks out entries."""

    inner: InnerProblem
    basis: Array

    def _rooms(self, rows: Array) -> tuple[Array, Array]:
        if self.inner.transport.box is None:
            endless = np.full((len(rows), self.basis.shape[1]), np.inf)
            return endless, endless
        down, up = (room[rows][:, self.basis.argmax(axis=0)] for room in self.inner.rooms)
        return down, up

    def roots(self, rows: Array, reach: Array) -> Cells:
        down, up = (np.minimum(room, reach[:, None]) for room in self._rooms(rows))
        cells = Cells(np.arange(len(rows)), -down, up)
        for axis in range(self.basis.shape[1]):  # the cost has kinks where an entry is 0
            cells = cells.cut(np.full(len(cells.owners), axis), np.zeros(len(cells.owners)))
        return cells

    def examine(self, maxima: Candidates, cells: Cells, multiplier: float) -> tuple[Array, Array]:
        inner, transport, rows = self.inner, self.inner.transport, maxima.rows[cells.owners]
        centres, halves = (cells.high + cells.low) / 2, (cells.high - cells.low) / 2
        shifts, rooms = centres @ self.basis.T, self._rooms(rows)
        points = transport.moved(inner.data[rows], shifts, clipped=transport.coupled is None)
        planes = [inner.loss.majorants(points, transport.matrix @ self.basis, halves, inner.hull)]
        is_outside = np.zeros(len(rows), dtype=bool)
        if transport.p == np.inf:
            is_outside = transport.length(np.abs(centres) - halves) > transport.radius
        if inner.facets:
            excess = inner.excess(rows, shifts)
            worst, normals = inner.worst_facet(rows, shifts, excess)
            is_outside |= worst > dots(np.abs(normals @ self.basis), halves) * (1 + _ROUNDING)
            duals, (height, slope) = maxima.multipliers[cells.owners], planes[0]
            slope = slope - inner.excess_gradient(rows, shifts, duals) @ self.basis
            planes.append((height - dots(duals, excess), slope))  # of the Lagrangian
        plain = replace(transport, region=None)
        heights = [
            height + _best_in_cell(plain, slope, centres, halves, rooms, multiplier)
            for height, slope in planes
        ]
        return np.where(is_outside, -np.inf, np.fmin.reduce(heights)), inner.confine(rows, shifts)


def _best_in_cell(
    transport: Transport,
    slope: Array,
    centres: Array,
    halves: Array,
    rooms: tuple[Array, Array],
    multiplier: float,
) -> Array:
    """At least slope·(t − centre) − multiplier·cost(t) in each cell.

    Any slope gives a plane below the cost, by Fenchel's inequality. Each choice suits another kink.
    """
    p, boxed = transport.p, bool(np.isfinite(rooms).any())
    multipliers = np.full(len(slope), multiplier)
    bounds = [
        affine_gains(transport, rooms if boxed else None, slope, multipliers) - dots(slope, centres)
    ]
    is_held = np.abs(centres) + halves >= np.where(slope > 0, rooms[1], rooms[0]) * (1 - _ROUNDING)
    free = slope * ~(is_held & (slope * centres > 0))
    outward = replace(transport, norm=transport.dual_norm).steepest(centres)
    length = transport.length(centres)
    rate = (
        np.maximum(dots(free, centres), 0) / length
        if p == np.inf
        else multiplier * p * length ** (p - 1)
    )
    for direction in (outward, ratio(free, transport.slope_norm(free)[:, None]), 0 * slope):
        tangent = direction * (rate * _BELOW_ONE)[:, None]
        conjugate = transport.free_gain(transport.slope_norm(tangent), multiplier) if p > 1 else 0.0
        bounds.append(conjugate - dots(tangent, centres) + dots(np.abs(slope - tangent), halves))
    return np.fmin.reduce(bounds)


@dataclass(frozen=True, eq=False)
class Chords(Space):
    """t is form @ shift. A convex loss lies below its chords, whose best moves are known."""

    inner: InnerProblem
    form: Array

    def roots(self, rows: Array, reach: Array) -> Cells:
        down, up = (np.minimum(room[rows], reach[:, None]) for room in self.inner.rooms)
        rising, falling = np.maximum(self.form, 0), np.maximum(-self.form, 0)
        low, high = -(down @ rising + up @ falling), up @ rising + down @ falling
        return Cells(np.arange(len(rows)), low[:, None], high[:, None])

    def examine(self, maxima: Candidates, cells: Cells, multiplier: float) -> tuple[Array, Array]:
        inner, transport, rows = self.inner, self.inner.transport, maxima.rows[cells.owners]
        unit = self.form / (self.form @ self.form)
        left, right = (
            inner.loss.values(transport.moved(inner.data[rows], end * unit, clipped=False))
            for end in (cells.low, cells.high)
        )
        slopes = ratio(right - left, (cells.high - cells.low)[:, 0])
        is_known = np.isfinite(slopes)
        gradients = np.where(is_known, slopes, 0)[:, None] * self.form
        rooms = inner.rooms[0][rows], inner.rooms[1][rows]
        gains = affine_gains(transport, rooms, gradients, np.full(len(rows), multiplier))
        shifts = box_shifts(transport, rooms, gradients * np.isfinite(gains)[:, None], multiplier)
        heights = np.where(is_known, left - slopes * cells.low[:, 0] + gains, np.inf)
        return heights, inner.confine(rows, shifts)
