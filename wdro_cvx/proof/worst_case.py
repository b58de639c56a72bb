"""From the plans that the search ends with to a worst-case distribution.

It has the form of Gao and Kleywegt 2023, corollary 1: each sample goes to a point that attains its
inner supremum, or is split between two. If the best λ is the growth rate and budget is left, a
vanishing mass recedes to infinity, and the supremum may not be attained (Esfahani and Kuhn 2018,
theorem 4.4 and example 2).
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import reduce
from typing import cast

import numpy as np

from wdro_cvx._backend.numerics import Array, blocks, decreasing_root
from wdro_cvx.ambiguity.rows import SparseRows, as_rows, is_sparse
from wdro_cvx.proof.bounds import Distribution, PointMasses
from wdro_cvx.proof.dual_function import DualFunction, Flow, Option, TransportPlan
from wdro_cvx.proof.sparse_losses import losses_on

_ROUNDING = 1e-9  # a rate or a gain this near its limit, relatively, has reached it
_MERGING_SHARE = 1e-3  # of the slack, which merging a row's two points may lose
_FRACTIONS = 10.0 ** -np.arange(1, 25)  # of a row's mass, tried in turn for a far move
_INSIDE = 1 - 1e-13  # keeps a far move within the budget, despite rounding


@dataclass(frozen=True, eq=False)
class _MovedRows:
    """Some rows of a group that take one option in one branch, and where they land."""

    option: Option
    factor: float
    rows: Array
    mass: Array
    data: Array
    flows: list[tuple[Array, Flow]]  # each row's shift is the weighted sum of these flows'

    @staticmethod
    def of(rows: Array, mass: Array, flows: list[tuple[Array, Flow]]) -> _MovedRows:
        option, factor = flows[0][1].option, flows[0][1].factor
        data, transport = option.group.data, option.transport
        if is_sparse(data) and (moves := _along_lines(rows, flows)):
            steps = np.pad(transport.step(moves[1]), ((0, 0), (0, data.shape[1] - transport.size)))
            data = as_rows(cast(SparseRows, data).matrix[rows], moves[0], steps)
            return _MovedRows(option, factor, rows, mass, data, flows)
        moved = _MovedRows(option, factor, rows, mass, np.asarray(data[rows]), flows)
        for block in blocks(*moved.data.shape):
            moved.data[block] = transport.moved(moved.data[block], moved.shifts(block))
        return moved

    def shifts(self, places: Array | slice) -> Array:
        rows = self.rows[places]
        parts = (share[places, None] * each.moves.shifts(rows) for share, each in self.flows)
        return reduce(np.add, parts)

    def point_masses(self) -> PointMasses:
        kept = slice(None) if self.mass.all() else self.mass > 0
        case, origin = self.option.case, self.option.group.rows[self.rows[kept]]
        data = self.data[kept]
        return PointMasses(case.evaluator, lambda: data, self.mass[kept], origin, case.flipped)


@dataclass(frozen=True, eq=False)
class _FarMove:
    """Some of one row's mass, sent along a recession direction with all the unspent budget."""

    shortfall: float  # of its gain, from the growth rate times that budget
    source: _MovedRows
    place: int
    mass: float
    point: Array


def _along_lines(rows: Array, flows: list[tuple[Array, Flow]]) -> tuple[Array, Array] | None:
    """Amounts and directions whose product is the rows' shifts, if every flow has such."""
    amounts, directions = np.zeros((len(rows), 0)), np.zeros((0, flows[0][1].option.transport.rank))
    for share, flow in flows:
        if flow.option.transport.p < np.inf and not flow.moves.cost[rows].any():
            continue
        if flow.moves.along is None:
            return None
        amounts = np.column_stack([amounts, share * flow.moves.along[0][rows]])
        directions = np.vstack([directions, flow.moves.along[1]])
    return amounts, directions


def distribution(
    dual: DualFunction, mixture: list[tuple[float, TransportPlan]], unspent: float, slack: float
) -> Distribution:
    """The ``unspent`` budget goes on a far move. ``slack`` is the risk that may be given up."""
    parts, shares = [], [share for share, _ in mixture]
    for flows in zip(*(plan.flows for _, plan in mixture), strict=True):
        parts += _mix(list(zip(shares, flows, strict=True)), dual.v, _MERGING_SHARE * slack)
    far, attained = (
        _recede(dual, parts, unspent, slack) if unspent * dual.growth_rate else ([], True)
    )
    return Distribution([part.point_masses() for part in parts if part.mass.any()] + far, attained)


def _mix(flows: list[tuple[float, Flow]], v: Array, slack: float) -> list[_MovedRows]:
    """Send each row to the barycentre of its moves, or split it where that would lose risk.

    The cost is convex, so the barycentre costs no more than the split.
    """
    masses = [share * flow.mass for share, flow in flows]
    total = np.sum(masses, axis=0)
    rows = np.flatnonzero(total)
    if not len(rows):
        return []
    weighted = [(m[rows] / total[rows], flow) for m, (_, flow) in zip(masses, flows, strict=True)]
    merged = _MovedRows.of(rows, total[rows], weighted)
    if len(flows) == 1 or merged.factor == 0:
        return [merged]
    if merged.option.transport.is_discrete:  # the barycentre of two points is not in the support
        split = np.ptp([flow.moves.shifts(rows) for _, flow in flows], axis=0).any(axis=1)
    else:
        promised = sum(share * flow.moves.loss[rows] for share, flow in weighted)
        found = losses_on(merged.option.case.evaluator, v, merged.data)
        split = ~(merged.factor * (promised - found) <= slack)
    parts = [replace(merged, mass=merged.mass * ~split)]
    for mass, (_, flow) in zip(masses, flows, strict=True):
        own = rows[split & (mass[rows] > 0)]
        if len(own):
            parts.append(_MovedRows.of(own, mass[own], [(np.ones(len(own)), flow)]))
    return parts


def _recede(
    dual: DualFunction, parts: list[_MovedRows], unspent: float, slack: float
) -> tuple[list[PointMasses], bool]:
    """Spend the rest of the budget on one row, and take that mass out of ``parts``.

    If a whole row can go far at the growth rate, the supremum is attained. Otherwise ever less
    mass goes ever further, until the gain is within ``slack`` of its limit.
    """
    negligible = _ROUNDING * unspent * dual.growth_rate
    best: _FarMove | None = None
    for part in parts:
        if part.factor * part.option.oracle.growth_rate >= dual.growth_rate * (1 - _ROUNDING):
            for places in _candidates(part):
                if best is None or best.shortfall > negligible:
                    best = _best_far_move(dual, part, places, 1.0, unspent, best)
    attained = best is not None and best.shortfall <= negligible
    if not attained:
        part, place = (best.source, best.place) if best else _steepest_start(dual, parts)
        for fraction in _FRACTIONS:
            if best is not None and best.shortfall <= slack:
                break
            best = _best_far_move(dual, part, np.array([place]), fraction, unspent, best)
    if best is None:
        return [], False
    best.source.mass[best.place] -= best.mass
    option, point = best.source.option, best.point[None]
    origin, case = option.group.rows[best.source.rows[[best.place]]], option.case
    far = PointMasses(case.evaluator, lambda: point, np.array([best.mass]), origin, case.flipped)
    return [far], attained and option.oracle.attains


def _candidates(part: _MovedRows) -> list[Array]:
    """Blocks of rows to try. Of sparse rows, only that of the largest loss."""
    if is_sparse(part.option.group.data):
        losses = np.where(part.mass > 0, part.flows[0][1].moves.loss[part.rows], -np.inf)
        return [np.array([losses.argmax()])]
    return [np.arange(block.start, block.stop) for block in blocks(*part.data.shape)]


def _steepest_start(dual: DualFunction, parts: list[_MovedRows]) -> tuple[_MovedRows, int]:
    """A vanishing mass can take the steepest option, even if no row did. It shares ``mass``."""
    options = (option for options in dual.options for option in options)
    steepest = max(options, key=lambda option: option.oracle.growth_rate)
    part = next(each for each in parts if each.option.group is steepest.group and each.mass.any())
    return replace(part, option=steepest, factor=dual.factors[-1]), int(part.mass.argmax())


def _best_far_move(
    dual: DualFunction,
    part: _MovedRows,
    places: Array,
    fraction: float,
    unspent: float,
    best: _FarMove | None,
) -> _FarMove | None:
    """The better of ``best`` and the best far move for a fraction of one of these rows."""
    places = places[part.mass[places] > 0]
    if not len(places):
        return best
    option, mass, starts = part.option, fraction * part.mass[places], part.shifts(places)
    transport, loss = option.transport, option.case.evaluator.at(dual.v)
    flip_cost = option.flip_cost - part.flows[0][1].option.flip_cost
    length = (transport.cost(starts) + np.maximum(unspent / mass - flip_cost, 0)) ** (
        1 / transport.p
    )
    before, origins = loss.values(part.data[places]), option.group.data[part.rows[places]]
    for direction in option.oracle.recession_directions():
        unit = direction / transport.length(direction)

        def length_left(distance: Array, unit: Array = unit) -> Array:
            return length - transport.length(starts + distance[:, None] * unit)

        distance = decreasing_root(length_left, np.zeros(len(mass)), 2 * length) * _INSIDE
        shifts = transport.confine(origins, starts + distance[:, None] * unit)
        points = transport.moved(origins, shifts)
        gains = part.factor * mass * (loss.values(points) - before)
        k = int(np.nan_to_num(gains, nan=-np.inf).argmax())
        shortfall = float(unspent * dual.growth_rate - gains[k])
        if best is None or shortfall < best.shortfall:
            best = _FarMove(shortfall, part, int(places[k]), float(mass[k]), points[k])
    return best
