"""Losses that are the optimal value of a linear program."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wdro_cvx._backend.numerics import Array
from wdro_cvx._backend.simplex import LinearPrograms, Solutions
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.families.piecewise.structure import Piecewise, expanded, recognize_piecewise
from wdro_cvx.families.recourse.epigraph import NotLinear, Rows
from wdro_cvx.families.recourse.nested import Nested
from wdro_cvx.losses.atoms import MAX_PIECES
from wdro_cvx.losses.forms import Forms
from wdro_cvx.losses.polynomials import Polynomial, count_pieces, forms, pieces

_MAX_CONCAVE_PIECES = 256  # each takes a copy of its second stage for each sample


@dataclass(frozen=True, eq=False)
class Stage:
    """base(ξ) + min q(ξ)ᵀy subject to Wy ≥ r(ξ), where base and r are affine in v too."""

    base: Forms
    costs: Forms
    sides: Forms
    programs: LinearPrograms
    nested: Nested | None  # if it is made of maxima alone, and so needs no solver

    @staticmethod
    def of(loss: Polynomial, columns: int) -> Stage:
        if not loss.plain.is_affine:
            raise NotLinear
        rows = Rows()
        weights = rows.weights(loss)
        rows.pad()
        each = [weights.get(column, Polynomial()) for column in range(len(rows.nonneg))]
        base, costs, sides = (forms(x, range(columns)) for x in ([loss.plain], each, rows.sides))
        programs = rows.programs(costs.offsets(np.ones(1)))
        is_nested = min(rows.owners, default=-1) >= 0
        nested = Nested(programs, np.array(rows.owners)) if is_nested else None
        return Stage(base, costs, sides, programs, nested)

    def at(self, v: Array) -> FixedStage:
        (slope,), (offset,) = self.base.at(v)
        offsets = self.sides.offsets
        terms = np.bincount(offsets.rows, np.abs(offsets.vals * v[offsets.cols]), offsets.height)
        slopes = self.sides.slopes(v).reshape(-1, len(slope))
        return FixedStage(self, slope, offset, slopes, offsets(v), terms)

    def costs_at(self, data: Array) -> Array:
        slopes = self.costs.slopes(np.ones(1)).reshape(-1, data.shape[1])
        return np.asarray(data @ slopes.T + self.programs.costs)


@dataclass(frozen=True, eq=False)
class FixedStage:
    """A stage at fixed decisions, where base(ξ) = slope·ξ + offset and r(ξ) = Tξ + h."""

    stage: Stage
    slope: Array
    offset: float
    slopes: Array  # T
    offsets: Array  # h
    offset_terms: Array  # the sizes of the terms that h sums

    def sides(self, data: Array, weight: float = 1.0) -> tuple[Array, Array]:
        """r at each row, and the sizes of its terms. With a ``weight`` of 0, h is left out."""
        terms = np.abs(data) @ np.abs(self.slopes.T) + weight * self.offset_terms
        return data @ self.slopes.T + weight * self.offsets, terms

    def solve(self, data: Array, weight: float = 1.0) -> Solutions:
        """With a ``weight`` of 0 the rows are directions, and the values are slopes at infinity."""
        stage, (sides, terms) = self.stage, self.sides(data, weight)
        if stage.nested:
            found = stage.nested.solve(sides)
        elif stage.costs.slopes.vals.size:
            costs = stage.costs_at(data)
            found = stage.programs.for_costs(costs).solve(sides, terms, costs)
        else:
            found = stage.programs.solve(sides, terms)
        return found._replace(values=found.values + data @ self.slope + weight * self.offset)

    def pieces(self, duals: Array) -> tuple[Array, Array]:
        """The slopes and offsets of base(ξ) + πᵀr(ξ), for each row π."""
        return self.slope + duals @ self.slopes, self.offset + duals @ self.offsets


@dataclass(frozen=True, eq=False)
class TwoStage:
    """A stage with fixed costs: the maximum of base(ξ) + πᵀr(ξ) over the vertices π of its dual.

    So it is convex and piecewise linear in ξ (Hanasusanto and Kuhn 2018).
    """

    stage: Stage
    loss: Polynomial

    @property
    def stages(self) -> tuple[Stage, ...]:
        return (self.stage,)

    def losses(self, v: Array, data: Array) -> Array:
        return self.stage.at(v).solve(data).values

    @cached_property
    def count(self) -> float:
        """Of its pieces, if they are few enough to write out; otherwise inf."""
        count = count_pieces(self.loss) if self.stage.nested else np.inf
        return count if count <= MAX_PIECES else np.inf

    @cached_property
    def expansion(self) -> Piecewise:
        return expanded(self.loss, self.stage.base.width)

    def __str__(self) -> str:
        height, width = self.stage.programs.matrix.shape
        if self.stage.nested:
            return f"{width:,} nested or summed maxima of affine pieces"
        return f"a linear program of {width:,} variables and {height:,} constraints"


@dataclass(frozen=True, eq=False)
class UncertainCosts:
    """A maximum of stages in which only the costs move. Each is concave in ξ."""

    stages: tuple[Stage, ...]

    def losses(self, v: Array, data: Array) -> Array:
        return np.max([stage.at(v).solve(data).values for stage in self.stages], axis=0)

    def __str__(self) -> str:
        if len(self.stages) == 1:
            return "a linear program with uncertain costs"
        return f"a maximum of {len(self.stages)} linear programs with uncertain costs"


def recognize_two_stage(loss: Polynomial, columns: int, transport: Transport) -> TwoStage | None:
    try:
        stage = Stage.of(loss, columns)
    except NotLinear:
        return None
    return TwoStage(stage, loss) if loss.symbols and not stage.costs.slopes.vals.size else None


def is_whole_box(transport: Transport) -> bool:
    """For p = 1 and ℓ1 a coordinate stays or goes to a bound, so whole numbers stay whole."""
    return (
        transport.is_discrete and transport.box is not None and transport.p == transport.norm == 1
    )


def recognize_unlisted(loss: Polynomial, columns: int, transport: Transport) -> TwoStage | None:
    """Only if its pieces are too many to write out."""
    is_listed = recognize_piecewise(loss, columns, transport) is not None
    return None if is_listed else recognize_two_stage(loss, columns, transport)


def recognize_uncertain_costs(
    loss: Polynomial, columns: int, transport: Transport
) -> UncertainCosts | None:
    try:
        stages = [Stage.of(loss, columns)]
        if _sides_move(stages[0], transport):
            raise NotLinear
    except NotLinear:
        if not 1 < count_pieces(loss) <= _MAX_CONCAVE_PIECES:
            return None
        try:
            stages = [Stage.of(piece, columns) for piece in pieces(loss)]
        except NotLinear:
            return None
    if any(_sides_move(stage, transport) for stage in stages):
        return None
    has_costs = any(stage.costs.slopes.vals.size for stage in stages)
    return UncertainCosts(tuple(stages)) if has_costs else None


def _sides_move(stage: Stage, transport: Transport) -> bool:
    columns = stage.sides.slopes.rows % stage.base.width
    return bool(np.isin(columns, np.flatnonzero(transport.movable)).any())
