"""The finite program of a maximum of affine pieces, or of a sum of separate maxima.

The risk is the least λρᵖ + Σᵢ wᵢsᵢ such that, for each sample ξᵢ and piece aₖᵀξ + bₖ, some z has

    sᵢ ≥ aₖᵀξᵢ + bₖ + σ(z) − zᵀξᵢ + sup over u of (aₖ − z)ᵀ·scale·u − λ‖u‖ᵖ,

where σ is the support function of a closed convex support (Esfahani and Kuhn 2018, theorem 4.2).
With no support z is 0. On a box with p = norm = 1 or inf, one z serves all the samples.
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
class _Branch:
    """One branch of the risk measure, with the label kept or flipped."""

    terms: tuple[Term, ...]
    factor: float
    offset: Linear
    transport: Transport


_Regularisers = dict[Term, tuple[float, Linear]]  # of each term's pieces, times that factor


def is_compact(transport: Transport) -> bool:
    """Whether all rows can share their multipliers."""
    separable = transport.box is not None and transport.p == transport.norm != 2
    return transport.region is None or separable


def reformulate_piecewise(program: Program, model: Model, reach: float) -> Reformulation:
    """Rows that can move by ``reach`` without meeting the support are not let move further."""
    variables, transport = DualVariables(program, model), model.transport
    reformulation, own = variables.reformulation(""), 0
    reach = min(reach, *(group.reach for group in model.groups))
    for group in model.groups:
        branches = [
            _Branch(case.structure.terms, factor, variables.offset(rates, case), moves)
            for factor, rates in model.measure.branches
            for case, moves in model.options(group)[: None if factor else 1]
        ]
        if is_compact(transport):
            _add_shared(program, reformulation, variables.mu, branches, group, np.inf)
            continue
        near = transport.clearance(group.data) < (
            transport.radius if transport.p == np.inf else reach
        )
        near |= reach == np.inf
        own += near.sum()
        if not near.all():
            far = group if not near.any() else group.take(~near, group.weights[~near].sum())
            _add_shared(program, reformulation, variables.mu, branches, far, reach)
            reformulation.is_exact &= transport.p == np.inf
        if near.any():
            data = group.data[near]
            values = [_own_rows(program, variables.mu, branch, data) for branch in branches]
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
    branches: list[_Branch],
    group: Group,
    reach: float,
) -> None:
    """Add rows whose pieces share one regulariser, or one vector of multipliers."""
    known: _Regularisers = {}
    averages = [
        [_shared_average(program, mu, term, branch, group, reach, known) for term in branch.terms]
        for branch in reversed(branches)  # the largest factor first
    ][::-1]
    if len(branches) == 1:
        reformulation.averages += averages[0]
        reformulation.head += branches[0].offset * group.weights.sum()
    elif all(len(each) == 1 for each in averages):
        tables = {id(each[0].data): each[0].data for each in averages}
        stacked = []
        for (average,), branch in zip(averages, branches, strict=True):
            assert average.affine is not None
            stacked.append(
                _widened(average.affine, average.data, list(tables.values())).plus(branch.offset)
            )
        data = np.hstack(list(tables.values())) if len(tables) > 1 else averages[0][0].data
        reformulation.averages.append(SampleAverage(data, group.weights, Forms.stack(stacked)))
    else:
        check_size(
            program.nonzeros
            + sum(average.nonzeros + average.data.size for each in averages for average in each)
        )
        values = [
            Linear.total([branch.offset, *(_row_values(program, average) for average in each)])
            for each, branch in zip(averages, branches, strict=True)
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


def _prepared(term: Term, branch: _Branch) -> tuple[Forms, Transport]:
    """A term's pieces in one branch, and the transport of the coordinates that it sees."""
    transport = branch.transport.on(term.columns[term.columns < branch.transport.size])
    if branch.factor:
        return term.pieces * branch.factor, transport
    return Forms(Linear.zeros(term.pieces.width), Linear.zeros(1)), transport


def _shared_average(
    program: Program,
    mu: Linear,
    term: Term,
    branch: _Branch,
    group: Group,
    reach: float,
    known: _Regularisers,
) -> SampleAverage:
    (pieces, transport), data = _prepared(term, branch), term.view(group.data)
    slopes = pieces.leading(transport.size).compact()
    if not slopes.vals.size or transport.radius == 0:
        return SampleAverage(data, group.weights, pieces)
    if transport.box and is_compact(branch.transport):
        if transport.p == 1:
            return SampleAverage(
                data, group.weights, _to_the_sides(program, mu, pieces, transport, transport.box)
            )
        return _corners(program, pieces, transport, transport.box, data, group.weights)
    # With no limit on a move, the conjugate is homogeneous of degree q. For p = 1 it is 0, under a
    # constraint that the largest factor implies. So the branches share one set of cones.
    if term not in known or reach < np.inf:
        gradients = in_shift(slopes, transport)
        known[term] = branch.factor, cost_conjugate(program, gradients, transport, mu, reach)
    factor, regulariser = known[term]
    degree = 1 / (1 - 1 / transport.p) if transport.p > 1 else 1
    return SampleAverage(
        data, group.weights, pieces.plus(regulariser * (branch.factor / factor) ** degree)
    )


def _to_the_sides(
    program: Program, mu: Linear, pieces: Forms, transport: Transport, box: BoxRegion
) -> Forms:
    """p = 1 and ℓ1: each entry earns (±gⱼ − λ)₊ per unit of its room up to the side of the box."""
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
    step = np.where(box.integer, np.floor(transport.reach * transport.scale), step)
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


def _own_rows(program: Program, mu: Linear, branch: _Branch, data: Array) -> Linear:
    """Each row's value, with multipliers z of the support for every row and piece.

    A piece aᵀξ + b becomes aᵀξ + b + σ(z) − zᵀξ + the cost's conjugate at a − z.
    """
    total = branch.offset.tile(len(data))
    for term in branch.terms:
        (pieces, transport), rows = _prepared(term, branch), term.view(data)
        slopes = program.alias(pieces.leading(transport.size))
        # A trial on one row tells the size of them all before they are built.
        trial = Program(program.width)
        for_one = _gains(trial, mu, slopes, rows[:1], transport).vals.size + trial.nonzeros
        for_one += pieces.slopes.vals.size + pieces.offsets.vals.size + pieces.count
        check_size(program.nonzeros + for_one * len(rows))
        values = pieces.on(rows) + _gains(program, mu, slopes, rows, transport)
        epigraph = program.new(len(rows))
        program.nonpositive(values - epigraph.tile(pieces.count))
        total += epigraph
    return total


def _gains(
    program: Program, mu: Linear, slopes: Linear, rows: Array, transport: Transport
) -> Linear:
    """At least what each piece gains on each row, net of the cost; row-major (pieces, rows)."""
    size, count, support = transport.size, len(rows), transport.inequalities
    height, sloped = slopes.height // size * count, np.unique(slopes.rows // size)
    if not len(sloped) or not transport.radius:
        return Linear.zeros(height)
    slopes = slopes.take(sloped.repeat(count)[:, None] * size + np.arange(size))
    gains = Linear.zeros(len(sloped) * count)
    points = np.tile(rows[:, :size], (len(sloped), 1))
    if support and support.excess(points[:1]).size:  # a term's own coordinates may be unbounded
        multipliers, gains = support.multipliers(program, points)
        slopes -= multipliers
    gains += cost_conjugate(program, in_shift(slopes, transport), transport, mu)
    return gains.place(sloped[:, None] * count + np.arange(count), height)
