"""The cones of a conic program."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from math import isqrt

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from wdro_cvx._backend.numerics import Array


@dataclass(frozen=True)
class Cone:
    """The set in which ``size`` consecutive rows s lie.

    zero: s = 0. nonnegative: s ≥ 0. second-order: ‖s[1:]‖ ≤ s₀. rotated: ‖s[2:]‖² ≤ 2s₀s₁.
    exponential: s₁·exp(s₀/s₁) ≤ s₂. power: |s₂| ≤ s₀^exponent · s₁^(1 − exponent).
    semidefinite: the upper triangle by columns, with √2 on the entries off the diagonal.
    """

    kind: str
    size: int = 1
    exponent: float = 0.0

    @property
    def is_linear(self) -> bool:
        return self.kind in {"zero", "nonnegative"}

    @property
    def side(self) -> int:
        """Of a semidefinite cone's matrix."""
        return isqrt(2 * self.size)


ZERO, NONNEGATIVE, EXPONENTIAL = Cone("zero"), Cone("nonnegative"), Cone("exponential", 3)
Blocks = list[tuple[Cone, int]]  # so many of each cone, in the order of the rows


def spans(blocks: Blocks) -> Iterator[tuple[Cone, slice]]:
    start = 0
    for cone, count in blocks:
        if count:
            yield cone, slice(start, start := start + cone.size * count)


def rows_in(blocks: Blocks, *kinds: str) -> Array:
    """Whether each row lies in a cone of one of these kinds."""
    chosen = np.array([cone.kind in kinds for cone, _ in blocks], dtype=bool)
    return chosen.repeat([cone.size * count for cone, count in blocks])


@cache
def triangle(side: int) -> tuple[Array, Array, Array]:
    """For each row of a semidefinite cone: its place (i, j) in the matrix, and its factor."""
    j, i = np.tril_indices(side)
    return i, j, np.where(i == j, 1.0, np.sqrt(2))


@cache
def square(side: int) -> tuple[Array, Array]:
    """For each entry of the matrix: its row of the cone, and the factor on that."""
    i, j, factors = triangle(side)
    places = np.empty((side, side), dtype=np.intp)
    places[i, j] = places[j, i] = np.arange(len(i))
    return places, 1 / factors[places]


def rotation(blocks: Blocks) -> sp.csc_array | None:
    """The matrix that turns rotated cones into second-order ones, and back; None if it is I."""
    return _rotation(tuple(blocks))


@lru_cache(maxsize=4)  # the rounds of a loop repeat their shapes
def _rotation(key: tuple[tuple[Cone, int], ...]) -> sp.csc_array | None:
    blocks = list(key)
    firsts = [np.arange(s.start, s.stop, c.size) for c, s in spans(blocks) if c.kind == "rotated"]
    if not firsts:
        return None
    first, every = np.concatenate(firsts), np.arange(sum(c.size * n for c, n in blocks))
    diagonal = np.ones(len(every))
    diagonal[first], diagonal[first + 1] = np.sqrt(0.5), -np.sqrt(0.5)
    values = np.append(diagonal, np.full(2 * len(first), np.sqrt(0.5)))
    places = np.concatenate([every, first, first + 1]), np.concatenate([every, first + 1, first])
    return sp.csc_array((values, places))


def in_cone(cone: Cone, rows: cp.Expression) -> cp.Constraint:
    """The cvxpy constraint that each run of a vector's entries lies in the cone."""
    if cone.is_linear:
        return rows == 0 if cone == ZERO else rows >= 0
    count = rows.size // cone.size
    if (turn := rotation([(cone, count)])) is not None:
        rows = turn @ rows
    if cone.kind == "semidefinite":
        places, factors = square(cone.side)
        entries = (np.arange(count)[:, None] * cone.size + places.ravel()).ravel()
        matrices = cp.multiply(np.tile(factors.ravel(), count), rows[entries])
        shape = places.shape if count == 1 else (count, *places.shape)
        return cp.PSD(cp.reshape(matrices, shape, order="C"))
    table = cp.reshape(rows, (cone.size, count), order="F")
    if cone == EXPONENTIAL:
        return cp.ExpCone(table[0], table[1], table[2])
    if cone.kind == "power":
        return cp.PowCone3D(table[0], table[1], table[2], cone.exponent)
    return cp.SOC(table[0], table[1:])
