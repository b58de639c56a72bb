"""The optimal value of a linear program, as one of the functions that a graph is made of."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations
from math import comb

import numpy as np
from scipy.linalg import null_space

from wdro_cvx._backend.numerics import Array, lengths
from wdro_cvx._backend.simplex import LinearPrograms, Solutions
from wdro_cvx.losses.functions import Range

_MAX_BASES = 20_000  # trying this many takes about as long as a small solve
_SINGULAR = 1e-11  # a determinant of rows of unit length
_ON_FACE = 1e-10  # relative to a constraint's terms


@dataclass(frozen=True, eq=False)
class SecondStage:
    """Q(r, q) = min qᵀy subject to Wy ≥ r. It is convex in r and concave in q.

    Its inputs are two vectors that add up to r, and then q. The two keep apart the terms of either
    sign, whose size tells how far rounding can take r past the edge of feasibility.
    """

    programs: LinearPrograms

    @property
    def arity(self) -> int:
        return 2 * len(self.programs.equal) + len(self.programs.costs)

    def _solve(self, x: Array) -> Solutions:
        height = len(self.programs.equal)
        rows = np.moveaxis(x, 1, 2).reshape(-1, self.arity)
        is_finite = np.asarray(np.isfinite(rows).all(axis=1))
        plus, minus, costs = np.split(
            np.where(is_finite[:, None], rows, 0), [height, 2 * height], 1
        )
        found = self.programs.for_costs(costs).solve(
            plus + minus, np.abs(plus) + np.abs(minus), costs
        )
        found.values[~is_finite] = np.inf
        return found

    def value(self, x: Array) -> Array:
        return self._solve(x).values.reshape(len(x), -1)

    def slope(self, x: Array) -> Array:
        _, y, duals = self._solve(x)
        return np.moveaxis(np.hstack([duals, duals, y]).reshape(len(x), -1, self.arity), 2, 1)

    @property
    def _rises(self) -> Array:
        """The inputs that it never falls in."""
        return np.concatenate([~self.programs.equal] * 2 + [self.programs.nonneg])

    def value_range(self, low: Array, high: Array) -> Range:
        is_monotone = (low == high)[:, ~self._rises].all(axis=1)
        least = np.where(is_monotone & np.isfinite(low).all(axis=1), self.value(low), -np.inf)
        return least, np.where(is_monotone, self.value(high), np.inf)

    def slope_range(self, low: Array, high: Array) -> Range:
        least = np.where(self._rises, 0.0, -np.inf)[:, None]
        return np.broadcast_to(least, low.shape), np.full(low.shape, np.inf)

    def curvature_range(self, low: Array, high: Array) -> Range:
        return np.full_like(low[:, 0], -np.inf), np.full_like(low[:, 0], np.inf)

    def curvature_pattern(self) -> Array:
        return np.eye(self.arity)


def dual_generators(programs: LinearPrograms) -> tuple[Array, Array] | None:
    """The vertices and the extreme rays of {π : Wᵀπ ≤ q}, or None if there are too many bases.

    Then Q(r) is the largest πᵀr over the vertices, wherever no ray has πᵀr > 0. Both come from the
    extreme rays of the cone {(π, t) : Wᵀπ ≤ qt, t ≥ 0}. In k dimensions, each lies on k − 1 faces.
    """
    height, costs = len(programs.equal), programs.costs * programs.column_units
    free = ~programs.nonneg
    faces = programs.nonneg.sum() + (~programs.equal).sum() + 1
    if comb(faces, min(max(height - free.sum(), 0), faces)) > _MAX_BASES:
        return None
    unit = np.abs(costs).max(initial=0) or 1.0
    columns = np.column_stack([programs.scaled.T.toarray(), -costs / unit])
    signs = -np.eye(height + 1)[np.append(~programs.equal, True)]
    subspace = null_space(columns[free]) if free.any() else np.eye(height + 1)
    limits = np.vstack([columns[~free], signs]) @ subspace  # limits @ z ≤ 0
    sizes = lengths(limits, 2)
    limits, size = limits[sizes > _SINGULAR] / sizes[sizes > _SINGULAR, None], subspace.shape[1]
    if not size or comb(len(limits), size - 1) > _MAX_BASES or np.linalg.matrix_rank(limits) < size:
        return None
    bases = limits[np.array(list(combinations(range(len(limits)), size - 1)), dtype=np.intp)]
    # The vector orthogonal to a basis has its minors for entries.
    rays = np.column_stack([(-1) ** j * np.linalg.det(np.delete(bases, j, 2)) for j in range(size)])
    rays = rays[lengths(rays, 2) > _SINGULAR]
    rays = np.vstack([rays, -rays]) / np.tile(lengths(rays, 2), 2)[:, None]
    slacks = -rays @ limits.T
    is_inside = (slacks >= -_ON_FACE).all(axis=1)
    distinct = np.unique(slacks[is_inside] <= _ON_FACE, axis=0, return_index=True)[1]
    rays = rays[is_inside][distinct] @ subspace.T
    rays[np.abs(rays) < _SINGULAR / 100] = 0
    is_vertex, duals = rays[:, -1] > 0, rays[:, :-1] / programs.row_units
    return duals[is_vertex] * (unit / rays[is_vertex, -1:]), duals[~is_vertex]
