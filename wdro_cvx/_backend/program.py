"""A conic program as sparse maps, so that its size does not set the number of cvxpy objects."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cache

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.compiled import Compiled
from wdro_cvx._backend.cones import (
    EXPONENTIAL,
    NONNEGATIVE,
    ZERO,
    Blocks,
    Cone,
    in_cone,
    spans,
    triangle,
)
from wdro_cvx._backend.cvxpy_internals import decompose, dyad_completion
from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array, lengths
from wdro_cvx._backend.standard_form import StandardForm
from wdro_cvx.errors import ProgramTooLargeError

MAX_NONZEROS = 20_000_000
_MAX_DENOMINATOR = 16  # of an exponent that is written with second-order cones
_MAX_IMBALANCE = 300  # a factor of a rotated cone that is near 0 at one point may not stay there


_size_limit: ContextVar[float] = ContextVar("size_limit", default=np.inf)


def size_limit() -> float:
    return min(_size_limit.get(), MAX_NONZEROS)


@contextmanager
def limited_to(nonzeros: float) -> Iterator[None]:
    """Within it, programs past this size are refused too."""
    token = _size_limit.set(nonzeros)
    try:
        yield
    finally:
        _size_limit.reset(token)


def too_large() -> ProgramTooLargeError:
    return ProgramTooLargeError(
        f"The finite program would have too many nonzeros: the limit is {size_limit():,.0f}."
    )


def check_size(nonzeros: float) -> None:
    """Refuse a program before it is built."""
    if nonzeros > size_limit():
        raise too_large()


@dataclass(eq=False)
class Program:
    """Constraints on x = [1 | the decisions | auxiliary entries]."""

    width: int
    cones: dict[Cone, list[Linear]] = field(default_factory=dict)

    @staticmethod
    def of(form: StandardForm) -> Program:
        program = Program(len(form.c) + 1)
        for cone, span in spans(form.blocks):
            program.add(cone, form.rows.take(np.arange(span.start, span.stop)))
        return program

    def stacked(self) -> tuple[Linear, Blocks]:
        """All the rows, and the cones that they lie in."""
        rows = Linear.stack([part for parts in self.cones.values() for part in parts])
        heights = (sum(part.height for part in parts) for parts in self.cones.values())
        return rows, [(cone, n // cone.size) for cone, n in zip(self.cones, heights, strict=True)]

    def standard_form(self, objective: Linear) -> StandardForm:
        """To minimise the sum of the objective's rows."""
        return StandardForm.of(objective, *self.stacked(), self.width)

    def copy(self) -> Program:
        return Program(self.width, {cone: list(rows) for cone, rows in self.cones.items()})

    def new(self, count: int, *, nonneg: bool = False) -> Linear:
        entries = Linear.coordinates(self.width + np.arange(count))
        self.width += count
        if nonneg:
            self.add(NONNEGATIVE, entries)
        return entries

    def absorb(self, other: Program, shared: Array) -> Array:
        """Add a program whose first entries are ``shared`` with this one. Returns its places."""
        places = np.concatenate([[0], shared, self.new(other.width - 1 - len(shared)).cols])
        for cone, parts in other.cones.items():
            self.add(cone, Linear.stack(parts).renamed(places))
        return places

    def add(self, cone: Cone, rows: Linear) -> None:
        """Each run of ``cone.size`` rows lies in the cone."""
        if rows.height:
            self.cones.setdefault(cone, []).append(rows)

    def nonpositive(self, rows: Linear) -> None:
        self.add(NONNEGATIVE, -rows)

    def zero(self, rows: Linear) -> None:
        self.add(ZERO, -rows)

    def second_order(self, tops: Linear, vectors: Linear) -> None:
        """‖vector‖₂ ≤ top, for each run of ``vectors``."""
        cone = Cone("second-order", 1 + vectors.height // tops.height)
        self.add(cone, Linear.interleave([tops, vectors], tops.height))

    def rotated(self, left: Linear, right: Linear, vectors: Linear) -> None:
        """‖vector‖₂² ≤ 4·left·right, for each run of ``vectors``. A single factor is shared."""
        count = max(left.height, right.height)
        factors = [each if each.height == count else each.tile(count) for each in (left, right)]
        rows = Linear.interleave([*factors, vectors * np.sqrt(0.5)], count)
        self.add(Cone("rotated", rows.height // count), rows)

    def balanced(self, x: Array) -> Program:
        """A copy in which each rotated cone's two factors are about equal at x.

        Otherwise the smaller is lost in their sum, and the solver cannot keep the cone.
        """
        program = self.copy()
        for cone in (each for each in self.cones if each.kind == "rotated"):
            rows = Linear.stack(self.cones[cone])
            sizes = rows(x).reshape(-1, cone.size)[:, :2]
            sizes = np.maximum(sizes, 1e-8 * np.abs(sizes.sum(axis=1, keepdims=True)) + 1e-300)
            factors = np.ones((len(sizes), cone.size))
            factors[:, :2] = np.clip(
                np.sqrt(sizes[:, ::-1] / sizes), 1 / _MAX_IMBALANCE, _MAX_IMBALANCE
            )
            program.cones[cone] = [rows * factors]
        return program

    def exponential(self, x: Linear, y: Linear, z: Linear) -> None:
        """y·exp(x/y) ≤ z, row by row."""
        self.add(EXPONENTIAL, Linear.interleave([x, y, z], x.height))

    def power(self, left: Linear, right: Linear, bounded: Linear, exponent: float) -> None:
        """|bounded| ≤ left^exponent · right^(1 − exponent), row by row."""
        share = Fraction(exponent).limit_denominator(_MAX_DENOMINATOR)
        if abs(share - exponent) > 1e-15:
            rows = Linear.interleave([left, right, bounded], bounded.height)
            self.add(Cone("power", 3, exponent), rows)
            return
        # Solvers stall on power cones far more often than on this exact tower of second-order ones.
        top, weights = self.new(bounded.height), dyad_completion((share, 1 - share))
        halves = decompose(weights)

        @cache
        def mean(node: tuple[Fraction, ...]) -> Linear:
            """At most the geometric mean of left, right and top with these weights."""
            if 1 in node:
                return (left, right, top)[node.index(1)]
            entries, (first, second) = self.new(top.height), halves[node]
            self.rotated(mean(first), mean(second), entries * 2.0)
            return entries

        self.nonpositive(Linear.stack([bounded - top, -bounded - top, top - mean(weights)]))

    def semidefinite(self, matrices: Linear, side: int) -> None:
        """Each run of side² rows is a symmetric matrix with no negative eigenvalue."""
        (i, j, factors), starts = triangle(side), np.arange(0, matrices.height, side * side)
        rows = matrices.take(starts[:, None] + i * side + j) * np.tile(factors, len(starts))
        self.add(Cone("semidefinite", len(factors)), rows)

    def include(
        self, constraints: list[cp.Constraint], leaves: cp.Expression, entries: Linear
    ) -> None:
        """Add cvxpy's constraints, in which the affine vector ``leaves`` stands for ``entries``."""
        compiled = Compiled(cp.Constant(0.0), constraints, leaves)
        places = self.absorb(Program.of(compiled.form), np.empty(0, dtype=np.intp))
        self.zero(compiled.watched.renamed(places) - entries)

    def alias(self, rows: Linear) -> Linear:
        """The same map with one entry per row, so that multiplying it by data stays sparse."""
        rows = rows.compact()
        long = np.bincount(rows.rows, minlength=rows.height) > 1
        if not long.any():
            return rows
        places = np.flatnonzero(long)
        entries = self.new(len(places))
        self.zero(entries - rows.take(places))
        return (rows * (1.0 * ~long)).compact() + entries.place(places, rows.height)

    def bound_norms(self, vectors: Linear, tops: Linear, norm: float) -> None:
        """‖vector‖ ≤ top, for each run of ``vectors``."""
        size = vectors.height // tops.height
        if vectors.is_constant:
            fixed = lengths(vectors(np.ones(1)).reshape(-1, size), norm)
            self.nonpositive(Linear.constant(fixed) - tops)
        elif norm == 2 and size > 1:
            self.second_order(tops, vectors)
        elif norm == 1 and size > 1:
            entries = self.new(vectors.height)
            self.bound_norms(vectors, entries, np.inf)
            self.nonpositive(entries.sum_runs(size) - tops)
        else:
            each = tops.take(np.arange(vectors.height) // size)
            self.nonpositive(Linear.stack([vectors - each, -vectors - each]))

    def norms(self, vectors: Linear, count: int, norm: float) -> Linear:
        """Entries that are at least the norm of each of ``count`` vectors."""
        if vectors.is_constant:
            return Linear.constant(lengths(vectors(np.ones(1)).reshape(count, -1), norm))
        tops = self.new(count)
        self.bound_norms(vectors, tops, norm)
        return tops

    def maximum(self, options: list[Linear]) -> Linear:
        """At least the largest option, row by row: the first, plus an excess."""
        if len(options) == 1:
            return options[0]
        excess = self.new(options[0].height, nonneg=True)
        self.nonpositive(Linear.stack([each - options[0] - excess for each in options[1:]]))
        return options[0] + excess

    def census(self) -> Counter[str]:
        """How many cones of each kind there are."""
        counts: Counter[str] = Counter()
        for cone, parts in self.cones.items():
            counts[cone.kind] += sum(part.height for part in parts) // cone.size
        return counts

    @property
    def is_linear(self) -> bool:
        return all(cone.is_linear for cone in self.cones)

    @property
    def nonzeros(self) -> int:
        return sum(part.vals.size for parts in self.cones.values() for part in parts)


class Emitted:
    """A program as cvxpy constraints, given the expressions that its first entries stand for."""

    def __init__(self, program: Program, known: list[cp.Expression]) -> None:
        self.width = program.width
        spare = self.width - 1 - sum(part.size for part in known)
        self._parts = [*known, cp.Variable(spare)] if spare else known
        self._x = cp.hstack(self._parts) if len(self._parts) > 1 else next(iter(self._parts), None)
        self.constraints = [
            in_cone(cone, self.expression(Linear.stack(parts)))
            for cone, parts in program.cones.items()
        ]

    def expression(self, rows: Linear) -> cp.Expression:
        matrix = rows.matrix(self.width)
        fixed = np.bincount(rows.rows, rows.vals * (rows.cols == 0), rows.height).astype(float)
        if self._x is None:
            return cp.Constant(fixed)
        varying = cp.Constant(matrix[:, 1:]) @ self._x
        return varying + fixed if fixed.any() else varying

    def value(self) -> Array:
        """x, once solved."""
        return np.concatenate([[1.0], *(np.ravel(part.value) for part in self._parts)])
