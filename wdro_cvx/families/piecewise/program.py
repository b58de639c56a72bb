"""The finite program of a maximum of affine pieces, or of a sum of separate maxima.

After Esfahani and Kuhn 2018, with one multiplier vector per piece wherever that is exact.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array, ratio
from wdro_cvx._backend.program import Program, check_size
from wdro_cvx.ambiguity.supports.box import BoxRegion
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.families.piecewise.structure import Term
from wdro_cvx.losses.forms import Forms
from wdro_cvx.proof.model import Group, Model
from wdro_cvx.reformulation.conjugate import cost_conjugate, in_shift
from wdro_cvx.reformulation.dual import DualVariables, Reformulation
from wdro_cvx.reformulation.sample_average import SampleAverage, rows_of


@dataclass(frozen=True, eq=False)
class _Option:
    """One branch of the risk, with the label kept or flipped."""

    terms: tuple[Term, ...]
    factor: float
    offset: Linear
    transport: Transport


def is_compact(transport: Transport) -> bool:
    """Whether all rows can share their multipliers."""
    separable = transport.box is not None and transport.p == transport.norm != 2
    return transport.region is None or separable


def reformulate_piecewise(program: Program, model: Model, reach: float) -> Reformulation:
    """Rows that can move by ``reach`` without meeting the support are not let move further."""
    variables, transport = DualVariables(program, model), model.transport
    reformulation, own = variables.reformulation(""), 0
    for group in model.groups:
        options = [
            _Option(case.structure.terms, factor, variables.offset(rates, case), moves)
            for factor, rates in model.measure.branches
            for case, moves in model.options(group)[: None if factor else 1]
        ]
        if is_compact(transport):
            _add_shared(program, reformulation, variables.mu, options, group, np.inf)
            continue
        near = transport.clearance(group.data) < (
            transport.radius if transport.p == np.inf else reach
        )
        near |= reach == np.inf
        own += near.sum()
        if not near.all():
            far = group if not near.any() else group.take(~near, group.weights[~near].sum())
            _add_shared(program, reformulation, variables.mu, options, far, reach)
            reformulation.is_exact &= transport.p == np.inf
        if near.any():
            data = group.data[near]
            values = [_own_rows(program, variables.mu, option, data) for option in options]
            reformulation.head += program.maximum(values).dot(group.weights[near])
    reformulation.summary = "the dual of Esfahani and Kuhn (2018), " + (
        "compact: all samples share each piece's multipliers"
        if is_compact(transport)
        else f"with support multipliers for {own:,} of {model.count:,} samples"
    )
    return reformulation


def _add_shared(
    program: Program,
    reformulation: Reformulation,
    mu: Linear,
    options: list[_Option],
    group: Group,
    reach: float,
) -> None:
    """Add rows whose pieces share one regulariser, or one vector of multipliers."""
    averages = [
        [_shared_average(program, mu, term, option, group, reach) for term in option.terms]
        for option in options
    ]
    if len(options) == 1:
        reformulation.averages += averages[0]
        reformulation.head += options[0].offset * group.weights.sum()
    elif all(len(each) == 1 for each in averages):
        tables = {id(each[0].data): each[0].data for each in averages}
        stacked = []
        for (average,), option in zip(averages, options, strict=True):
            assert average.affine is not None
            stacked.append(
                _widened(average.affine, average.data, list(tables.values())).plus(option.offset)
            )
        data = np.hstack(list(tables.values())) if len(tables) > 1 else averages[0][0].data
        reformulation.averages.append(SampleAverage(data, group.weights, Forms.stack(stacked)))
    else:
        check_size(
            program.nonzeros
            + sum(average.nonzeros + average.data.size for each in averages for average in each)
        )
        values = [
            Linear.total([option.offset, *(_row_values(program, average) for average in each)])
            for each, option in zip(averages, options, strict=True)
        ]
        reformulation.head += program.maximum(values).dot(group.weights)


def _row_values(program: Program, average: SampleAverage) -> Linear:
    base, rest = rows_of(program, average)
    return rest if base is None else rest + base.on(average.data)


def _widened(forms: Forms, own: Array, tables: list[Array]) -> Forms:
    """Forms over one of several tables, as forms over all of them side by side."""
    start = sum(table.shape[1] for table in tables[: [t is own for t in tables].index(True)])
    width = sum(table.shape[1] for table in tables)
    places = np.arange(forms.count)[:, None] * width + start + np.arange(forms.width)
    return Forms(forms.slopes.place(places, forms.count * width), forms.offsets)


def _prepared(term: Term, option: _Option) -> tuple[Forms, Transport]:
    """A term's pieces in one branch, and the transport of the coordinates that it sees."""
    transport = option.transport.on(term.columns[term.columns < option.transport.size])
    if option.factor:
        return term.pieces * option.factor, transport
    return Forms(Linear.zeros(term.pieces.width), Linear.zeros(1)), transport


def _shared_average(
    program: Program, mu: Linear, term: Term, option: _Option, group: Group, reach: float
) -> SampleAverage:
    (pieces, transport), data = _prepared(term, option), term.view(group.data)
    slopes = pieces.leading(transport.size).compact()
    if not slopes.vals.size or transport.radius == 0:
        return SampleAverage(data, group.weights, pieces)
    if transport.box and is_compact(option.transport):
        if transport.p == 1:
            return SampleAverage(
                data, group.weights, _to_the_sides(program, mu, pieces, transport, transport.box)
            )
        return _corners(program, pieces, transport, transport.box, data, group.weights)
    regulariser = cost_conjugate(program, in_shift(slopes, transport), transport, mu, reach)
    return SampleAverage(data, group.weights, pieces.plus(regulariser))


def _to_the_sides(
    program: Program, mu: Linear, pieces: Forms, transport: Transport, box: BoxRegion
) -> Forms:
    """p = 1 and ℓ1: what a slope has beyond λ is earned all the way to the side of the box."""
    count, size = pieces.count, transport.size
    places = (np.arange(count)[:, None] * pieces.width + np.arange(size)).ravel()
    gradients = in_shift(pieces.leading(size), transport)
    per_step = np.tile(ratio(transport.movable, transport.scale), count)
    for sign, side in ((1.0, box.upper), (-1.0, box.lower)):
        closed = np.flatnonzero(np.tile(np.isfinite(side) & transport.movable, count))
        excess = program.new(len(closed), nonneg=True)
        program.nonpositive(gradients * sign - excess.place(closed, count * size) - mu)
        slope = excess * (sign * per_step[closed])
        pieces = Forms(
            pieces.slopes - slope.place(places[closed], pieces.slopes.height),
            pieces.offsets + (slope * side[closed % size]).place(closed // size, count),
        )
    return pieces


def _corners(
    program: Program,
    pieces: Forms,
    transport: Transport,
    box: BoxRegion,
    data: Array,
    weights: Array,
) -> SampleAverage:
    """p = inf and ℓ∞: each entry goes as far as the radius and the box allow, up or down."""
    size, step = transport.size, transport.radius * transport.scale
    low = np.maximum(data[:, :size] - step, box.lower)
    widths = np.minimum(data[:, :size] + step, box.upper) - low
    rising = program.maximum([Linear.zeros(pieces.count * size), pieces.leading(size)])
    if (widths == widths[0]).all():
        offsets = pieces.offsets + rising.times(widths[:1].T)
        return SampleAverage(
            np.hstack([low, data[:, size:]]), weights, Forms(pieces.slopes, offsets)
        )
    slopes = Linear.interleave([pieces.slopes, rising], pieces.count)
    return SampleAverage(
        np.hstack([low, data[:, size:], widths]), weights, Forms(slopes, pieces.offsets)
    )


def _own_rows(program: Program, mu: Linear, option: _Option, data: Array) -> Linear:
    """Each row's value, with a vector of multipliers for every row and piece."""
    total = option.offset.tile(len(data))
    for term in option.terms:
        (pieces, transport), rows = _prepared(term, option), term.view(data)
        coupled = transport.inequalities
        assert coupled is not None
        check_size(program.nonzeros + 8 * rows.size * pieces.count)
        slopes, values = program.alias(pieces.leading(transport.size)), pieces.on(rows)
        each = []
        for k in range(pieces.count):
            value = values.take(k * len(rows) + np.arange(len(rows)))
            slope = slopes.take(k * transport.size + np.arange(transport.size))
            if (
                slope.vals.size
                and transport.radius
                and coupled.excess(rows[:1, : transport.size]).size
            ):
                support = coupled.multipliers(program, rows[:, : transport.size])
                left = in_shift(slope.tile(len(rows)) - support.slopes, transport)
                value += support.heights + cost_conjugate(program, left, transport, mu)
            elif slope.vals.size:
                value += cost_conjugate(program, in_shift(slope, transport), transport, mu)
            each.append(value)
        tops = program.new(len(rows))
        program.nonpositive(Linear.stack([value - tops for value in each]))
        total += tops
    return total
