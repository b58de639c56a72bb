"""A conic program as sparse maps, so that its size does not set the number of cvxpy objects."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from fractions import Fraction

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array, lengths
from wdro_cvx.errors import ProgramTooLargeError

MAX_NONZEROS = 20_000_000
_MAX_DENOMINATOR = 16

Convex = Callable[[cp.Expression], cp.Expression]


@dataclass(frozen=True)
class Cone:
    kind: str  # nonpositive, zero, second-order, power, semidefinite or epigraph
    size: int = 1  # rows for each cone
    detail: float | Convex | None = None  # a power's exponent, or an epigraph's function
    is_rotated: bool = False


NONPOSITIVE, ZERO = Cone("nonpositive"), Cone("zero")


def too_large() -> ProgramTooLargeError:
    return ProgramTooLargeError(
        f"The finite program would have too many nonzeros: the limit is {MAX_NONZEROS:,}."
    )


def check_size(nonzeros: float) -> None:
    """Refuse a program before it is built."""
    if nonzeros > MAX_NONZEROS:
        raise too_large()


@dataclass(eq=False)
class Program:
    """Constraints on x = [1 | the decisions | auxiliary entries]."""

    width: int
    cones: dict[Cone, list[Linear]] = field(default_factory=dict)

    def copy(self) -> Program:
        return Program(self.width, {cone: list(rows) for cone, rows in self.cones.items()})

    def new(self, count: int, *, nonneg: bool = False) -> Linear:
        entries = Linear.coordinates(self.width + np.arange(count))
        self.width += count
        if nonneg:
            self.nonpositive(-entries)
        return entries

    def absorb(self, other: Program, shared: Array) -> Array:
        """Add a program whose first entries are ``shared`` with this one. Returns its places."""
        places = np.concatenate([[0], shared, self.new(other.width - 1 - len(shared)).cols])
        for cone, parts in other.cones.items():
            self._add(cone, Linear.stack(parts).renamed(places))
        return places

    def _add(self, cone: Cone, rows: Linear) -> None:
        if rows.height:
            self.cones.setdefault(cone, []).append(rows)

    def nonpositive(self, rows: Linear) -> None:
        self._add(NONPOSITIVE, rows)

    def zero(self, rows: Linear) -> None:
        self._add(ZERO, rows)

    def second_order(self, tops: Linear, vectors: Linear) -> None:
        """‖vector‖₂ ≤ top, for each run of ``vectors``."""
        cone = Cone("second-order", 1 + vectors.height // tops.height)
        self._add(cone, Linear.interleave([tops, vectors], tops.height))

    def rotated(self, left: Linear, right: Linear, vectors: Linear) -> None:
        """‖vector‖₂² ≤ 4·left·right. Give all three the same units: cones are scaled whole."""
        count = max(left.height, right.height)
        cone = Cone("second-order", 2 + vectors.height // count, is_rotated=True)
        self._add(cone, Linear.interleave([left + right, left - right, vectors], count))

    def balanced(self, x: Array) -> Program:
        """A copy in which each rotated cone's two factors are about equal at x.

        Otherwise the smaller is lost in their sum, and the solver cannot keep the cone.
        """
        program = self.copy()
        for cone in (each for each in self.cones if each.is_rotated):
            rows = Linear.stack(self.cones[cone])
            places = np.arange(rows.height).reshape(-1, cone.size)
            total, difference = rows.take(places[:, 0]), rows.take(places[:, 1])
            left, right = (total + difference).compact() * 0.5, (total - difference).compact() * 0.5
            tiny = 1e-8 * np.abs(total(x)) + 1e-300
            factor = np.sqrt(np.maximum(right(x), tiny) / np.maximum(left(x), tiny))
            factor = np.clip(factor, 1 / 300, 300)
            program.cones[cone] = []
            program.rotated(left * factor, right * (1 / factor), rows.take(places[:, 2:]))
        return program

    def power(self, left: Linear, right: Linear, bounded: Linear, exponent: float) -> None:
        """|bounded| ≤ left^exponent · right^(1 − exponent), row by row."""
        share = Fraction(exponent).limit_denominator(_MAX_DENOMINATOR)
        if abs(share - exponent) > 1e-15:
            rows = Linear.interleave([left, right, bounded], bounded.height)
            self._add(Cone("power", 3, exponent), rows)
            return
        # Solvers stall on power cones far more often than on this exact tower of second-order ones.
        top, spare = self.new(bounded.height), 2 ** (share.denominator - 1).bit_length()
        factors = [left] * share.numerator + [right] * (share.denominator - share.numerator)
        mean = self._geometric_mean(factors + [top] * (spare - len(factors)))
        self.nonpositive(Linear.stack([bounded - top, -bounded - top, top - mean]))

    def _geometric_mean(self, factors: list[Linear]) -> Linear:
        """At most the geometric mean of 2ᵏ factors, of which equal ones are adjacent."""
        if factors[0] is factors[-1]:
            return factors[0]
        half, mean = len(factors) // 2, self.new(factors[0].height)
        first, second = self._geometric_mean(factors[:half]), self._geometric_mean(factors[half:])
        self.rotated(first, second, mean * 2.0)
        return mean

    def semidefinite(self, matrices: Linear, side: int) -> None:
        """Each run of side² rows is a symmetric matrix with no negative eigenvalue."""
        self._add(Cone("semidefinite", side * side), matrices)

    def epigraph(self, function: Convex, inputs: Linear) -> Linear:
        """Entries that are at least a convex function of each input."""
        tops = self.new(inputs.height)
        self._add(Cone("epigraph", 2, function), Linear.interleave([tops, inputs], tops.height))
        return tops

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
        return self.cones.keys() <= {NONPOSITIVE, ZERO}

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
            self._constraint(cone, Linear.stack(parts)) for cone, parts in program.cones.items()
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

    def _constraint(self, cone: Cone, rows: Linear) -> cp.Constraint:
        if cone == NONPOSITIVE:
            return self.expression(rows) <= 0
        if cone == ZERO:
            return self.expression(rows) == 0
        places = np.arange(rows.height).reshape(-1, cone.size)

        def part(columns: int | slice) -> cp.Expression:
            return self.expression(rows.take(places[:, columns]))

        if cone.kind == "second-order":
            shape = (cone.size - 1, len(places))
            return cp.SOC(part(0), cp.reshape(part(slice(1, None)), shape, order="F"))
        if cone.kind == "power":
            return cp.PowCone3D(part(0), part(1), part(2), cone.detail)
        if callable(cone.detail):
            return cone.detail(part(1)) <= part(0)
        side = round(cone.size**0.5)
        matrices = (side, side) if len(places) == 1 else (len(places), side, side)
        return cp.PSD(cp.reshape(self.expression(rows), matrices, order="C"))
