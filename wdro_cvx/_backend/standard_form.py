"""A conic program as arrays, which is what every solver gets and every check reads."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from wdro_cvx._backend.cones import Blocks, rows_in
from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array

_CANCELLED = 1e-13  # a sum this small against its terms is 0


@dataclass(frozen=True, eq=False)
class StandardForm:
    """Minimise ½xᵀPx + cᵀx + offset, with b − Ax in a product of cones."""

    c: Array
    A: sp.csc_array
    b: Array
    blocks: Blocks
    P: sp.csc_array | None = None  # both triangles
    offset: float = 0.0
    integers: Array = field(default_factory=lambda: np.empty(0, dtype=np.intp))
    #: The first rows and columns, if only they must hold exactly: the user's own constraints.
    head: StandardForm | None = None

    def __post_init__(self) -> None:
        # Scaled copies share the indices, which a solver would otherwise sort in place.
        for matrix in (self.A,) if self.P is None else (self.A, self.P):
            matrix.sum_duplicates()

    @staticmethod
    def of(objective: Linear, rows: Linear, blocks: Blocks, width: int) -> StandardForm:
        """From maps of [1 | x], which has ``width`` entries."""
        varying = rows.cols > 0
        columns = Linear(width - 1, rows.cols[varying] - 1, rows.rows[varying], -rows.vals[varying])
        matrix = sp.csc_array(columns.compressed(rows.height), shape=(rows.height, width - 1))
        b = np.bincount(rows.rows[~varying], rows.vals[~varying], rows.height).astype(float)
        costs = objective.pull_back(np.ones(objective.height), width)
        return StandardForm(costs[1:], matrix, b, blocks, offset=float(costs[0]))

    @cached_property
    def columns(self) -> Array:
        """The column of each of A's entries."""
        return np.arange(len(self.c)).repeat(np.diff(self.A.indptr))

    @cached_property
    def rows(self) -> Linear:
        """b − Ax, as a map of [1 | x]."""
        varying = Linear(
            len(self.b), self.A.indices.astype(np.intp), self.columns + 1, -self.A.data
        )
        return varying + self.b

    @cached_property
    def objective(self) -> Linear:
        """Without the quadratic part."""
        return Linear.of(np.append(self.offset, self.c)[None])

    @property
    def is_linear(self) -> bool:
        return self.P is None and all(cone.is_linear for cone, count in self.blocks if count)

    def value(self, x: Array) -> float:
        return float(self.c @ x + self.offset + (0.0 if self.P is None else x @ (self.P @ x) / 2))

    def terms(self, x: Array) -> Array:
        """|b| + |A||x|, against which a row's error has no unit."""
        sizes = np.abs(self.A.data * x[self.columns])
        return np.abs(self.b) + np.bincount(self.A.indices, sizes, len(self.b))

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        """On x, from the linear rows that have one entry."""
        rows, lone = self.A.indices, np.bincount(self.A.indices, minlength=len(self.b)) == 1
        fixed = (lone & rows_in(self.blocks, "zero"))[rows]
        one_sided, ends = (
            (lone & rows_in(self.blocks, "nonnegative"))[rows],
            self.b[rows] / self.A.data,
        )
        lower, upper = np.full(len(self.c), -np.inf), np.full(len(self.c), np.inf)
        below, above = (
            fixed | (one_sided & (self.A.data < 0)),
            fixed | (one_sided & (self.A.data > 0)),
        )
        np.maximum.at(lower, self.columns[below], ends[below] + 0.0)
        np.minimum.at(upper, self.columns[above], ends[above])
        return lower, upper

    def with_rows(self, rows: Linear, blocks: Blocks) -> StandardForm:
        more = StandardForm.of(
            self.objective, Linear.stack([self.rows, rows]), self.blocks + blocks, len(self.c) + 1
        )
        return replace(self, A=more.A, b=more.b, blocks=more.blocks)

    def fixed(self, values: Array) -> StandardForm:
        """With the integers, which P does not touch, at these values. Their columns are empty."""
        x, free = np.zeros(len(self.c)), np.ones(len(self.c))
        x[self.integers], free[self.integers] = values, 0
        matrix, b = sp.csc_array(self.A @ sp.diags_array(free)), self.b - self.A @ x
        matrix.eliminate_zeros()
        b[np.abs(b) <= _CANCELLED * self.terms(x)] = 0
        head = self.head and self.head.fixed(values)
        offset = self.offset + float(self.c @ x)
        return StandardForm(self.c * free, matrix, b, self.blocks, self.P, offset, head=head)
