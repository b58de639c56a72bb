"""From the plans that a search ends with to a distribution in the ball."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from wdro_cvx._backend.numerics import Array, blocks, decreasing_root
from wdro_cvx.proof.bounds import Distribution, PointMasses
from wdro_cvx.proof.dual_function import DualFunction, Flow, Option, TransportPlan


@dataclass(frozen=True, eq=False)
class _Batch:
    """Mass on one option, and where it lands."""

    option: Option
    factor: float
    rows: Array
    mass: Array
    data: Array
    flows: list[tuple[Array, Flow]]  # each row's shift is the weighted sum of these flows'

    def shifts(self, places: Array | slice) -> Array:
        rows = self.rows[places]
        parts = (share[places, None] * each.moves.shifts(rows) for share, each in self.flows)
        return reduce(np.add, parts)

    def atoms(self) -> PointMasses:
        kept = slice(None) if self.mass.all() else self.mass > 0
        case, origin = self.option.case, self.option.group.rows[self.rows[kept]]
        data = self.data[kept]
        return PointMasses(case.evaluator, lambda: data, self.mass[kept], origin, case.flipped)


def distribution(
    dual: DualFunction, mixture: list[tuple[float, TransportPlan]], spare: float, slack: float
) -> Distribution:
    """``spare`` budget goes on a far move. ``slack`` is the risk that may be given up."""
    batches = []
    shares = [share for share, _ in mixture]
    for flows in zip(*(plan.flows for _, plan in mixture), strict=True):
        batches += _mix(list(zip(shares, flows, strict=True)), dual.v, 1e-3 * slack)
    point_masses, attained = [], True
    if spare * dual.growth_rate > 0:
        far, attained = _escape(dual, batches, spare, slack)
        point_masses += far
    point_masses = [batch.atoms() for batch in batches if batch.mass.any()] + point_masses
    return Distribution(point_masses, attained)


def _inner(rows: Array, mass: Array, flows: list[tuple[Array, Flow]]) -> _Batch:
    first = flows[0][1]
    option = first.option
    batch = _Batch(option, first.factor, rows, mass, option.group.data[rows], flows)
    for block in blocks(*batch.data.shape):
        batch.data[block] = option.transport.moved(batch.data[block], batch.shifts(block))
    return batch


def _mix(parts: list[tuple[float, Flow]], v: Array, slack: float) -> list[_Batch]:
    """Send each row to the barycentre of its moves, or split it where that would lose risk.

    The cost is convex, so the barycentre costs no more than the split.
    """
    masses = [share * flow.mass for share, flow in parts]
    total = np.sum(masses, axis=0)
    rows = np.flatnonzero(total)
    if not len(rows):
        return []
    weighted = [(m[rows] / total[rows], flow) for m, (_, flow) in zip(masses, parts, strict=True)]
    merged = _inner(rows, total[rows], weighted)
    if len(parts) == 1 or merged.factor == 0:
        return [merged]
    promised = sum(share * flow.moves.loss[rows] for share, flow in weighted)
    found = merged.option.case.evaluator.at(v).values(merged.data)
    split = ~(merged.factor * (promised - found) <= slack)
    batches = [replace(merged, mass=merged.mass * ~split)]
    for mass, (_, flow) in zip(masses, parts, strict=True):
        own = rows[split & (mass[rows] > 0)]
        if len(own):
            batches.append(_inner(own, mass[own], [(np.ones(len(own)), flow)]))
    return batches


@dataclass(frozen=True, eq=False)
class _Flight:
    shortfall: float
    batch: _Batch
    place: int
    mass: float
    point: Array


def _escape(
    dual: DualFunction, batches: list[_Batch], spare: float, slack: float
) -> tuple[list[PointMasses], bool]:
    """Spend the spare budget on one row: all its mass if that loses nothing, else a sliver."""
    due = spare * dual.growth_rate
    open_ = [
        b
        for b in batches
        if b.factor * b.option.oracle.growth_rate >= dual.growth_rate * (1 - 1e-9)
    ]
    best: _Flight | None = None
    for batch in open_:
        for block in blocks(*batch.data.shape):
            if best is None or best.shortfall > 1e-9 * due:
                best = _fly(dual, batch, np.arange(block.start, block.stop), 1.0, spare, best)
    attained = best is not None and best.shortfall <= 1e-9 * due
    starts = [] if attained else _sliver_starts(dual, batches, best)
    for batch, place in starts:
        for fraction in 10.0 ** -np.arange(1, 25):
            if best is not None and best.shortfall <= slack:
                break
            best = _fly(dual, batch, np.array([place]), fraction, spare, best)
    if best is None:
        return [], False
    source = best.batch
    if not any(source is batch for batch in batches):  # it borrowed the row for another option
        source = next(b for b in batches if b.mass is source.mass)
    source.mass[best.place] -= best.mass
    option, origin = best.batch.option, best.batch.option.group.rows[source.rows[[best.place]]]
    point, case = best.point[None], option.case
    far = PointMasses(case.evaluator, lambda: point, np.array([best.mass]), origin, case.flipped)
    return [far], attained and option.oracle.attains


def _sliver_starts(
    dual: DualFunction, batches: list[_Batch], best: _Flight | None
) -> list[tuple[_Batch, int]]:
    """A sliver can leave from any row, on the steepest option, whichever its row took."""
    if best is not None:
        return [(best.batch, best.place)]
    steepest = max(
        (r for routes in dual.routes for r in routes), key=lambda r: r.oracle.growth_rate
    )
    own = [b for b in batches if b.option.group is steepest.group and b.mass.any()]
    return [
        (replace(b, option=steepest, factor=dual.factors[-1]), int(b.mass.argmax()))
        for b in own[:1]
    ]


def _fly(
    dual: DualFunction,
    batch: _Batch,
    places: Array,
    fraction: float,
    spare: float,
    best: _Flight | None,
) -> _Flight | None:
    """The better of ``best`` and the best far move for a fraction of one of these rows."""
    places = places[batch.mass[places] > 0]
    if not len(places):
        return best
    option, mass, starts = batch.option, fraction * batch.mass[places], batch.shifts(places)
    transport, field = option.transport, option.case.evaluator.at(dual.v)
    extra = np.maximum(spare / mass - option.flip_cost + batch.flows[0][1].option.flip_cost, 0)
    length = (transport.cost(starts) + extra) ** (1 / transport.p)
    before, origins = field.values(batch.data[places]), option.group.data[batch.rows[places]]
    for direction in option.oracle.recession_directions():
        unit = direction / transport.length(direction)

        def short(distance: Array, unit: Array = unit) -> Array:
            return length - transport.length(starts + distance[:, None] * unit)

        distance = decreasing_root(short, np.zeros(len(mass)), 2 * length) * (1 - 1e-13)
        shifts = transport.confine(origins, starts + distance[:, None] * unit)
        points = transport.moved(origins, shifts)
        gains = batch.factor * mass * (field.values(points) - before)
        k = int(np.nan_to_num(gains, nan=-np.inf).argmax())
        shortfall = float(spare * dual.growth_rate - gains[k])
        if best is None or shortfall < best.shortfall:
            best = _Flight(shortfall, batch, int(places[k]), float(mass[k]), points[k])
    return best
