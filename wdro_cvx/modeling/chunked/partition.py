"""Which cell each row falls in.

A cell's rows should share one affine piece of the dual, so that their mean loses nothing at the
present decision. And the cells near a kink should spread in every direction, so that their means
keep the curvature that pins the optimum. So a cell is a piece, a narrow bin of the gap to the next
piece, a narrow bin of the margin where the loss is curved, and a side of a random hyperplane.
The bins are equal in asinh(x/unit): even within a few units of 0, and geometric beyond.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from wdro_cvx._backend.numerics import Array, lengths, moments, ratio
from wdro_cvx.ambiguity.samples import MAX_CLASSES
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.proof.fixed_dual import Candidate, FixedDual
from wdro_cvx.proof.model import Group
from wdro_cvx.proof.oracle import Bends

_MIX = np.int64(-0x61C8864680B583EB)  # 2⁶⁴ over the golden ratio, which scatters keys
_DIRECTIONS = 8  # hyperplanes for each column
_SPLIT_WITHIN = 40.0  # units of the gap; a row further from its kink adds no curvature
_FEW = 0.04  # of a block's rows: so few are quicker to copy than the rest are to multiply
_ON_KINK = 1e-2  # of the innermost bin
_CURVED = 2.0  # a link's margin beyond which the logistic curve is nearly straight


class Hyperplanes(NamedTuple):
    """Through each group's mean, in directions that are even once the rows are whitened."""

    normals: Array
    offsets: Array

    @staticmethod
    def of(group: Group) -> Hyperplanes:
        mean, factor = moments(group.data, group.weights)
        spreads = lengths(factor, 2)
        units = ratio(spreads > 0, spreads)
        whiten = np.linalg.pinv(factor * units[:, None]) * units
        normals = np.random.default_rng(0).normal(size=(_DIRECTIONS * len(mean), len(whiten)))
        return Hyperplanes(normals @ whiten, normals @ whiten @ mean)

    def is_above(self, data: Array, choices: Array) -> Array:
        """Each row against the hyperplane of its choice. A block-sparse product copies neither."""
        chosen, count = choices % len(self.offsets), len(data)
        table = data[:, None, :], chosen, np.arange(count + 1)
        products = sp.bsr_array(table, shape=(count, self.normals.size)) @ self.normals.ravel()
        return np.asarray(products > self.offsets[chosen])


@dataclass(frozen=True, eq=False)
class Partition:
    dual: FixedDual
    hyperplanes: list[Hyperplanes]
    #: Rows that cannot move ``reach`` within its support get a cell each.
    transport: Transport
    reach: float
    gap_unit: float = 1.0
    gap_bins: float = 0.0  # to one unit of asinh
    margin_unit: float = 1.0
    margin_bins: float = 0.0
    copies: int = 1  # of each cell, among which its rows are dealt, where few bins are used
    kink_copies: int = 1  # the same for the rows right on a kink, as at a linear program's vertex
    heavy: float = 0.0  # rows of a larger weight get a cell each

    def keys(self, group: int, data: Array, rows: Array, weights: Array) -> tuple[Array, Array]:
        """Each row's cell and its value in the dual. ``rows`` are their places in the whole.

        A key leaves its group as its remainder by ``MAX_CLASSES``. Other collisions do no harm.
        """
        values, bends = _largest(self.dual, group, data)
        keys = self._bins(bends, rows)
        is_near = (bends.gap < _SPLIT_WITHIN * self.gap_unit) | (bends.margin is not None)
        near: Any = slice(None) if np.mean(is_near) > _FEW else np.flatnonzero(is_near)
        sides = np.zeros(len(rows), dtype=bool)
        sides[near] = self.hyperplanes[group].is_above(data[near], keys[near] >> 32)
        keys += sides & is_near
        keys &= 2**56 - 1
        is_alone = weights > self.heavy
        if self.reach < np.inf:
            is_alone |= self.transport.clearance(data) < self.reach
        keys[is_alone] = -1 - rows[is_alone]
        return keys * MAX_CLASSES + group, values

    def values(self, group: int, data: Array) -> Array:
        return _largest(self.dual, group, data)[0]

    def pieces(self, group: int, data: Array) -> Array:
        return np.broadcast_to(_largest(self.dual, group, data)[1].piece, len(data))

    def _bins(self, bends: Bends, rows: Array) -> Array:
        digits = [bends.piece, _scattered(rows) % self.copies if self.copies > 1 else 0]
        if np.ndim(bends.gap):
            bins = _bin(bends.gap, self.gap_unit, self.gap_bins)
            is_on = bends.gap * self.gap_bins <= _ON_KINK * self.gap_unit
            bins[is_on] = -1 - _scattered(rows[is_on]) % self.kink_copies
            digits += [bends.neighbour, bins]
        if bends.margin is not None:
            digits.append(_bin(bends.margin, self.margin_unit, self.margin_bins))
        keys = np.zeros(len(rows), dtype=np.int64)
        for digit in digits:
            keys += digit
            keys *= _MIX
        return keys

    def fitted(self, groups: tuple[Group, ...], cells: int, band: float, bins: float) -> Partition:
        """With about so many ``cells``, in place of one for each row, judging by weighted rows.

        :param band: The gaps that the next step may cross, as a share of the typical gap.
        :param bins: Of the margin, to one unit of asinh.
        """
        found = [_largest(self.dual, k, group.data)[1] for k, group in enumerate(groups)]
        fitted = replace(self, margin_bins=bins, heavy=2 / cells)
        pairs = [(b, g.weights) for b, g in zip(found, groups, strict=True)]
        if kinked := [(b, weights) for b, weights in pairs if np.ndim(b.gap)]:
            typical = _typical([(b.gap, weights) for b, weights in kinked])
            sides = sum(len(np.unique(b.piece * _MIX + b.neighbour)) for b, _ in kinked)
            span = np.arcsinh(3 / band) + np.arcsinh(min(_SPLIT_WITHIN, 3 / band))
            fitted = replace(fitted, gap_unit=band * typical, gap_bins=cells / (sides * span))
            fitted = replace(fitted, kink_copies=cells // sides + 1)
        if curved := [(b.margin, weights) for b, weights in pairs if b.margin is not None]:
            fitted = replace(fitted, margin_unit=min(_typical(curved), _CURVED))
        used = sum(
            len(np.unique(fitted._bins(b, g.rows))) for b, g in zip(found, groups, strict=True)
        )
        return replace(fitted, copies=max(cells // (4 * used), 1))


def _largest(dual: FixedDual, group: int, data: Array) -> tuple[Array, Bends]:
    """Each row's value, with the bends of all the candidates' maximum."""
    candidates = dual.candidates(group, data)
    first = next(candidates)
    top, best = first.values, _bends(first, 0, dual)
    for k, candidate in enumerate(candidates, 1):
        other, lead = _bends(candidate, k, dual), candidate.values - top
        wins, lead = lead > 0, np.abs(lead)
        winner, loser = (
            np.where(wins, a, b) for a, b in ((other.piece, best.piece), (best.piece, other.piece))
        )
        gap = np.where(wins, other.gap, best.gap)
        neighbour = np.where(lead < gap, loser, np.where(wins, other.neighbour, best.neighbour))
        margin = other.margin if best.margin is None else best.margin
        top = np.maximum(top, candidate.values)
        best = Bends(winner, neighbour, np.minimum(gap, lead), margin)
    return top, best


def _bends(candidate: Candidate, place: int, dual: FixedDual) -> Bends:
    """With pieces that no other candidate has."""
    own = (
        candidate.oracle.bends(dual.multiplier / candidate.factor) if candidate.factor else Bends()
    )
    gap, tag = own.gap * (candidate.factor or 1), place << 32
    return Bends(own.piece + tag, own.neighbour + tag, gap, own.margin)


def _bin(values: Any, unit: float, bins: float) -> Array:
    with np.errstate(invalid="ignore", over="ignore"):
        return np.asarray(np.floor(bins * np.arcsinh(values / unit)).astype(np.int64))


def _scattered(rows: Array) -> Array:
    return np.asarray((rows * _MIX) >> 32)


def _typical(parts: list[tuple[Any, Array]]) -> float:
    """The weighted mean size, or 1 where there is none."""
    values, weights = (np.concatenate(each) for each in zip(*parts, strict=True))
    return float(np.average(np.abs(np.nan_to_num(values, posinf=0)), weights=weights)) or 1.0
