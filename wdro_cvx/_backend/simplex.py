"""Many linear programs with one matrix, each started from the last one's basis.

HiGHS proposes. Its solutions and rays are checked here, after scaling that removes the units.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

import highspy
import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import spsolve

from wdro_cvx._backend.numerics import Array, ratio
from wdro_cvx.errors import SolverFailedError

#: A row may be missed by this share of its terms: a solver's decision is no more exact, and the
#: best first stage often leaves the second only just feasible.
FEASIBILITY = 1e-7
_ACCURACY = 1e-9  # asked of HiGHS, for data near 1
_RESIDUAL = 1e-8  # what a check allows for that, relative to the terms
_TAME = 100.0  # entries within this factor of 1 need no scaling
_RIDGE = 1e-10  # settles the factors that the entries leave free
_STATUS = highspy.HighsModelStatus
_OPTIONS: dict[str, Any] = {
    "output_flag": False,
    "presolve": "off",  # it would discard the basis, and gives no rays
    "primal_feasibility_tolerance": _ACCURACY,
    "dual_feasibility_tolerance": _ACCURACY,
    "small_matrix_value": 1e-12,
}


class Solutions(NamedTuple):
    """One row for each program. If it is infeasible or unbounded, its value is ±inf."""

    values: Array
    primal: Array
    duals: Array


class LinearPrograms:
    """min qᵀy subject to Wy ≥ r, with equality on some rows and y ≥ 0 on some columns."""

    def __init__(self, matrix: sp.csr_array, equal: Array, nonneg: Array, costs: Array) -> None:
        """``costs`` are the ones to use by default. Others should have the same units."""
        self.matrix, self.equal, self.nonneg, self.costs = matrix, equal, nonneg, costs
        self.row_units, self.column_units = _units(matrix, costs)
        rows, columns = sp.diags_array(1 / self.row_units), sp.diags_array(self.column_units)
        self.scaled = sp.csr_array(rows @ matrix @ columns)
        self._sizes = abs(self.scaled)
        self._cost_size = np.abs(costs * self.column_units).max(initial=0) or 1.0

    def for_costs(self, costs: Array) -> LinearPrograms:
        """The same matrix, scaled to suit these rows of costs."""
        if (costs == self.costs).all():
            return self
        return LinearPrograms(self.matrix, self.equal, self.nonneg, np.abs(costs).mean(axis=0))

    @cached_property
    def _blocks(self) -> tuple[Array, Array]:
        """The independent block of each row and of each column. Each has its own unit of r."""
        graph = sp.block_array([[None, self._sizes], [self._sizes.T, None]])
        labels = connected_components(graph, directed=False)[1]
        return labels[: len(self.equal)], labels[len(self.equal) :]

    @cached_property
    def _highs(self) -> Any:
        """Its annotations lack half of its methods."""
        highs, (height, width) = highspy.Highs(), self.scaled.shape
        for name, value in _OPTIONS.items():
            highs.setOptionValue(name, value)
        highs.addVars(width, np.where(self.nonneg, 0.0, -np.inf), np.full(width, np.inf))
        entries = self.scaled.nnz, self.scaled.indptr[:-1], self.scaled.indices, self.scaled.data
        highs.addRows(height, np.zeros(height), np.full(height, np.inf), *entries)
        return highs

    def solve(self, sides: Array, terms: Array, costs: Array | None = None) -> Solutions:
        """For each row r of ``sides``, which is a sum of terms whose sizes add up to ``terms``.

        A cost of inf keeps its entry of y at 0.
        """
        count, (row_blocks, column_blocks) = len(sides), self._blocks
        units = self._side_units(sides / self.row_units, terms / self.row_units)
        row_units = self.row_units * units[:, row_blocks]
        costs = np.broadcast_to(self.costs if costs is None else costs, (count, len(self.costs)))
        costs = costs * self.column_units
        sizes = np.abs(costs).max(axis=1, initial=0, where=np.isfinite(costs)) / self._cost_size
        sizes[sizes == 0] = 1
        problems = sides / row_units, 1 + terms / row_units, costs / sizes[:, None]
        found = self._propose(*problems, slack=0.0)
        # Those that fail, or look infeasible, are tried again from no basis and with some slack.
        again = np.flatnonzero(~self._is_right(found, *problems) | (found.values == np.inf))
        if len(again):
            own = [each[again] for each in problems]
            retried = self._propose(*own, slack=FEASIBILITY)
            if not self._is_right(retried, *own).all():
                raise SolverFailedError(
                    "HiGHS gave no answer to a second stage that passes our checks. Its "
                    "coefficients may differ too much in size: try smaller penalties and big-M's."
                )
            for whole, part in zip(found, retried, strict=True):
                whole[again] = part
        is_finite = np.isfinite(found.values)
        duals = found.duals * (is_finite * sizes)[:, None] / self.row_units
        primal = found.primal * is_finite[:, None] * self.column_units * units[:, column_blocks]
        return Solutions(
            np.where(is_finite, (duals * sides).sum(axis=1), found.values), primal, duals
        )

    def _side_units(self, sides: Array, terms: Array) -> Array:
        """Of each block: from the rows that y = 0 breaks, since the others may be far bounds."""
        row_blocks, column_blocks = self._blocks
        shape = (len(sides), 1 + max(row_blocks.max(initial=0), column_blocks.max(initial=0)))
        largest, least = np.zeros(shape), np.full(shape, np.inf)
        np.maximum.at(largest.T, row_blocks, (terms * ((sides > 0) | self.equal)).T)
        np.minimum.at(least.T, row_blocks, np.where(terms > 0, terms, np.inf).T)
        return np.where(largest > 0, largest, np.where(least < np.inf, least, 1.0))

    def _propose(self, sides: Array, terms: Array, costs: Array, *, slack: float) -> Solutions:
        """Where a program has no optimum, a ray stands in for its solution."""
        highs, (height, width) = self._highs, self.scaled.shape
        found = Solutions(np.zeros(len(sides)), np.zeros(costs.shape), np.zeros(sides.shape))
        rows, columns = np.arange(height, dtype=np.int32), np.arange(width, dtype=np.int32)
        lower, upper = sides - slack * terms, np.where(self.equal, sides + slack * terms, np.inf)
        is_new = np.append(True, (costs[1:] != costs[:-1]).any(axis=1))
        free, lowest = np.isfinite(costs), np.where(self.nonneg, 0.0, -np.inf)
        for k in range(len(sides)):
            if is_new[k]:
                highs.changeColsCost(width, columns, np.where(free[k], costs[k], 0.0))
                if k == 0 or not free[k - 1 : k + 1].all():
                    highs.changeColsBounds(width, columns, lowest, np.where(free[k], np.inf, 0.0))
            highs.changeRowsBounds(height, rows, lower[k], upper[k])
            if slack:
                highs.clearSolver()
            highs.run()
            status = highs.getModelStatus()
            if status == _STATUS.kOptimal:
                solution = highs.getSolution()
                found.primal[k], found.duals[k] = solution.col_value, solution.row_dual
            elif status == _STATUS.kInfeasible:
                found.values[k] = np.inf
                found.duals[k] = self._farkas(lower[k], upper[k]) if slack else 0
            elif status == _STATUS.kUnbounded:
                found.values[k], found.primal[k] = -np.inf, self._falling_ray(costs[k])
            else:
                found.values[k] = np.nan
        np.maximum(found.duals, 0, out=found.duals, where=~self.equal)
        np.maximum(found.primal, 0, out=found.primal, where=self.nonneg)
        return found

    def _farkas(self, lower: Array, upper: Array) -> Array:
        """HiGHS finds a broken row that has no entries before the simplex, and has no ray then."""
        broken = (np.diff(self.scaled.indptr) == 0) * (1.0 * (lower > 0) - (upper < 0))
        ray = broken if broken.any() else np.array(self._highs.getDualRay()[2])
        return ratio(ray, np.abs(ray).max())

    def _falling_ray(self, costs: Array) -> Array:
        """The same holds of a column with no entries."""
        is_empty = np.bincount(self.scaled.indices, minlength=len(costs)) == 0
        falls = is_empty * (1.0 * (costs < 0) - (costs > 0) * ~self.nonneg)
        ray = falls if falls.any() else np.array(self._highs.getPrimalRay()[2])
        return ratio(ray, np.abs(ray).max())

    def _is_right(self, found: Solutions, sides: Array, terms: Array, costs: Array) -> Array:
        """Both solutions are feasible and have one value, or a ray proves that there is none."""
        y, duals, free = found.primal, found.duals, np.isfinite(costs)
        is_infeasible, is_unbounded = found.values == np.inf, found.values == -np.inf
        costs = np.where(free, costs, 0.0)
        missed = sides * ~is_unbounded[:, None] - y @ self.scaled.T
        room = _RESIDUAL * (np.abs(y) @ self._sizes.T) + 2 * FEASIBILITY * terms
        is_primal = (np.where(self.equal, np.abs(missed), missed) <= room).all(axis=1)
        excess = (duals @ self.scaled - costs * ~is_infeasible[:, None]) * free
        allowed = _RESIDUAL * (np.abs(duals) @ self._sizes + np.abs(costs) + 1)
        is_dual = (np.where(self.nonneg, excess, np.abs(excess)) <= allowed).all(axis=1)
        above, below = (costs * y).sum(axis=1), (duals * sides).sum(axis=1)
        gap = (np.abs(duals) * room).sum(axis=1) + (np.abs(y) * allowed).sum(axis=1)
        is_optimal = (found.values == 0) & is_primal & is_dual & (np.abs(above - below) <= gap)
        is_ray = np.where(is_infeasible, is_dual & (below > 0), is_primal & (above < 0))
        return np.where(is_infeasible | is_unbounded, is_ray, is_optimal)


def _units(matrix: sp.csr_array, costs: Array) -> tuple[Array, Array]:
    """Of the rows and of y: they bring the logarithms of W and q nearest to 0.

    Curtis and Reid 1972. The normal equations are those of a bipartite graph's Laplacian.
    """
    height, width = matrix.shape
    entries = sp.vstack([matrix, sp.csr_array(costs[None])]).tocoo()
    logs = np.log(np.abs(entries.data))
    if np.abs(logs).max(initial=0) <= np.log(_TAME):
        return np.ones(height), np.ones(width)
    places = np.tile(np.arange(len(logs)), 2), np.append(entries.row, height + 1 + entries.col)
    system = sp.csc_array(
        (np.repeat([1.0, -1.0], len(logs)), places), (len(logs), height + 1 + width)
    )
    normal = system.T @ system + _RIDGE * sp.eye_array(system.shape[1])
    fit = spsolve(sp.csc_array(normal), system.T @ logs)
    units = np.exp(fit - fit[height])  # the costs keep their unit
    return units[:height], units[height + 1 :]
