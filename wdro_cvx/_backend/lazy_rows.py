"""A linear program that is solved again and again, as its bounds change and its rows grow.

HiGHS holds only the rows that have lately had a dual, and starts from its last basis. The bound
that comes back is computed here from its duals, by weak duality.
"""

from __future__ import annotations

import time
from typing import Any

import highspy
import numpy as np
import scipy.sparse as sp

from wdro_cvx._backend.cones import rows_in
from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array
from wdro_cvx._backend.standard_form import StandardForm

_STATUS = highspy.HighsModelStatus
_OPTIONS: dict[str, Any] = {
    "output_flag": False,
    "presolve": "off",  # it would discard the basis
    "primal_feasibility_tolerance": 1e-8,
    "dual_feasibility_tolerance": 1e-9,
    "simplex_dual_edge_weight_strategy": 1,  # Devex: exact weights cost more than they save
    "simplex_scale_strategy": 0,
    "small_matrix_value": 1e-12,
}
_BROKEN = 1e-7  # a row that is missed by more goes to the solver
_RESIDUAL = 1e-8  # of its terms: a reduced cost that is 0, on a side that has no bound
_ROUNDING = 1e-12  # of a sum's terms
_IDLE = 30  # solves without a dual, after which the solver drops a row


class LazyRows:
    """Of an equilibrated linear program."""

    def __init__(self, form: StandardForm) -> None:
        self._c, self._offset, self._solves = form.c, form.offset, 0
        self._lower, self._upper = (side.copy() for side in form.bounds)
        self._highs: Any = highspy.Highs()  # its annotations lack half of its methods
        for name, value in _OPTIONS.items():
            self._highs.setOptionValue(name, value)
        self._highs.addVars(len(form.c), self._lower, self._upper)
        self._highs.changeColsCost(len(form.c), np.arange(len(form.c), dtype=np.int32), form.c)
        rows = np.flatnonzero(np.bincount(form.A.indices, minlength=len(form.b)) != 1)
        # Row k is matrix[k] @ x ≥ sides[k].
        self._matrix, self._sides = sp.csr_array(-form.A)[rows], -form.b[rows]
        self._is_equal = rows_in(form.blocks, "zero")[rows]
        self._held, self._last_used = np.empty(0, dtype=np.intp), np.empty(0, dtype=np.intp)
        self._hold(np.arange(len(rows)))

    def add(self, rows: Linear) -> None:
        """Each of these maps of [1 | x] is at least 0."""
        if rows.height:
            known, matrix = len(self._sides), rows.matrix(len(self._c) + 1)
            self._matrix = sp.vstack([self._matrix, matrix[:, 1:]], format="csr")
            self._sides = np.append(self._sides, -rows(np.eye(1, matrix.shape[1])[0]))
            self._is_equal = np.append(self._is_equal, np.zeros(rows.height, dtype=bool))
            self._hold(known + np.arange(rows.height))

    def _hold(self, rows: Array) -> None:
        matrix, sides = self._matrix[rows], self._sides[rows]
        upper = np.where(self._is_equal[rows], sides, np.inf)
        entries = matrix.nnz, matrix.indptr[:-1], matrix.indices, matrix.data
        if self._highs.addRows(len(rows), sides, upper, *entries) != highspy.HighsStatus.kError:
            self._held = np.append(self._held, rows)
            self._last_used = np.append(self._last_used, np.full(len(rows), self._solves))

    def _drop_idle(self) -> None:
        is_idle = (self._last_used <= self._solves - _IDLE) & ~self._is_equal[self._held]
        self._highs.deleteRows(int(is_idle.sum()), np.flatnonzero(is_idle).astype(np.int32))
        self._held, self._last_used = self._held[~is_idle], self._last_used[~is_idle]

    def restrict(self, columns: Array, lower: Array, upper: Array) -> None:
        self._lower[columns], self._upper[columns] = lower, upper
        self._highs.changeColsBounds(len(columns), columns.astype(np.int32), lower, upper)

    def solve(self, cutoff: float, deadline: float) -> tuple[float, Array | None]:
        """A lower bound, and the minimiser unless the bound reaches the cutoff or HiGHS fails."""
        self._solves += 1
        if self._solves % _IDLE == 0:
            self._drop_idle()
        bound, x = self._solve(cutoff, deadline)
        if bound == -np.inf or (x is None and bound < cutoff):
            self._highs.clearSolver()
            self._hold(np.setdiff1d(np.arange(len(self._sides)), self._held))
            bound, x = self._solve(np.inf, deadline)
        return bound, x

    def _solve(self, cutoff: float, deadline: float) -> tuple[float, Array | None]:
        highs = self._highs
        highs.setOptionValue("objective_bound", cutoff - self._offset + _BROKEN)
        highs.setOptionValue("time_limit", highs.getRunTime() + max(deadline - time.monotonic(), 0))
        while True:
            highs.run()
            status, solution = highs.getModelStatus(), highs.getSolution()
            x, duals = np.array(solution.col_value), np.array(solution.row_dual)
            if status == _STATUS.kInfeasible:
                is_empty = self._bound(0 * self._c, np.array(highs.getDualRay()[2]), x) > 0
                return np.inf if is_empty else -np.inf, None
            if status not in {_STATUS.kOptimal, _STATUS.kObjectiveBound}:
                return -np.inf, None
            self._last_used[duals != 0] = self._solves
            is_broken, count = self._matrix @ x < self._sides - _BROKEN, len(self._held)
            is_broken[self._held] = False
            if status == _STATUS.kOptimal and is_broken.any():
                self._hold(np.flatnonzero(is_broken))
            if len(self._held) == count:
                bound = self._bound(self._c, duals, x) + self._offset
                return bound, x if status == _STATUS.kOptimal else None

    def _bound(self, costs: Array, duals: Array, x: Array) -> float:
        """min costsᵀx ≥ yᵀsides + min rᵀx over the bounds, with r = costs − matrixᵀy."""
        y, matrix = np.zeros(len(self._sides)), self._matrix
        y[self._held] = np.where(self._is_equal[self._held], duals, np.maximum(duals, 0))
        parts = matrix.data * y.repeat(np.diff(matrix.indptr))
        reduced = costs - np.bincount(matrix.indices, parts, len(costs))
        terms = np.abs(costs) + np.bincount(matrix.indices, np.abs(parts), len(costs))
        ends = np.where(reduced > 0, self._lower, self._upper)
        is_open = np.isinf(ends)
        if (np.abs(reduced) > _RESIDUAL * (terms + np.abs(y).max(initial=0)))[is_open].any():
            return -np.inf
        sums = np.append(y * self._sides, reduced[~is_open] * ends[~is_open])
        error = np.abs(reduced * x)[is_open].sum() + _ROUNDING * np.abs(sums).sum()
        return float(sums.sum() - error)
