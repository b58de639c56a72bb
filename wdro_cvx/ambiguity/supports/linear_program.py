"""Linear programs over a polytope, in any units. HiGHS proposes; its answers are checked here."""

from __future__ import annotations

import numpy as np
from scipy.optimize import linprog, nnls

from wdro_cvx._backend.numerics import Array, ratio

_ROUNDING = 1e-12  # a residual this small beside the terms that were summed is taken for 0
_NOISE = 1e-9  # HiGHS drops entries below this, so they must not set a row's or a column's unit
_OPTIONS = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}


class LinearProgram:
    """The set {x : Ax ≤ b}, held with its rows and columns equilibrated."""

    def __init__(self, A: Array, b: Array) -> None:
        rows, columns = _equilibrate(np.column_stack([A, b]))
        self._units = columns[:-1] / columns[-1]  # of x
        self._A, self._b = rows[:, None] * A * columns[:-1], rows * b * columns[-1]

    def maximise(self, slopes: Array) -> tuple[Array, Array]:
        """For each slope c, an upper bound on cᵀx and a maximiser; or inf and a rising ray.

        Any y ≥ 0 with Aᵀy = c proves the bound bᵀy. Without one, the bound is infinite.
        """
        slopes = slopes * self._units
        sizes = np.abs(slopes).max(axis=1)
        bounds, points = np.empty(len(slopes)), np.empty(slopes.shape)
        for k, slope in enumerate(ratio(slopes, sizes[:, None])):
            result = linprog(-slope, self._A, self._b, bounds=(None, None), options=_OPTIONS)
            y = (
                None
                if result.x is None
                else _conic_weights(self._A, slope, -result.ineqlin.marginals)
            )
            if y is None:
                ray = linprog(-slope, self._A, 0 * self._b, bounds=(-1, 1), options=_OPTIONS).x
                bounds[k], points[k] = np.inf, 0 if ray is None else ray
            else:
                bounds[k], points[k] = sizes[k] * (y @ self._b), result.x
        return bounds, points * self._units

    def is_infeasible(self) -> bool:
        """Whether some y ≥ 0 has Aᵀy = 0 and bᵀy < 0 (Farkas's lemma), beyond rounding."""
        zeros = np.zeros(self._A.shape[1])
        y = linprog(self._b, A_eq=self._A.T, b_eq=zeros, bounds=(0, 1), options=_OPTIONS).x
        if y is None or not _is_combination(self._A, zeros, y := np.maximum(y, 0)):
            return False
        return bool(y @ self._b < -_NOISE * (y @ np.abs(self._b)))


def _is_combination(A: Array, target: Array, y: Array) -> bool:
    return bool((np.abs(y @ A - target) <= _ROUNDING * (y @ np.abs(A) + np.abs(target))).all())


def _conic_weights(A: Array, target: Array, guess: Array) -> Array | None:
    """Some y ≥ 0 with Aᵀy = target: the guess, or it corrected for what the solver left over."""
    y = np.maximum(guess, 0)
    y[y < _ROUNDING * y.max(initial=0)] = 0
    for _ in range(3):
        if _is_combination(A, target, y):
            return y
        # The rows in use may go down as well as up.
        used, residual = np.flatnonzero(y), target - y @ A
        size = np.abs(residual).max()
        try:
            change = size * nnls(np.vstack([A, -A[used]]).T, residual / size)[0]
        except (RuntimeError, np.linalg.LinAlgError):  # out of iterations, or singular
            return None
        change[change < _NOISE * size] = 0
        y = y + change[: len(y)]
        y[used] = np.maximum(y[used] - change[len(y) :], 0)
    return y if _is_combination(A, target, y) else None


def _equilibrate(matrix: Array) -> tuple[Array, Array]:
    """Factors of rows and columns that bring the entries' logarithms nearest to 0.

    Curtis and Reid 1972, solved directly, so that the result does not depend on the units given.
    """
    weights = 1.0 * (matrix != 0)
    logs = np.log(np.where(matrix != 0, np.abs(matrix), 1))
    for _ in range(2):
        shares = ratio(weights, weights.sum(axis=1, keepdims=True))
        means = (shares * logs).sum(axis=1)
        normal = np.diag(weights.sum(axis=0)) - weights.T @ shares
        columns = np.linalg.lstsq(normal, (weights * (means[:, None] - logs)).sum(axis=0), 1e-12)[0]
        rows = -means - shares @ columns
        scaled = np.where(matrix != 0, logs + rows[:, None] + columns, -np.inf)
        # Entries that stay tiny, such as a cosine's 6e-17, must not drag their row and column.
        weights[scaled < np.log(_NOISE) / 2] *= 1e-4
    largest = scaled[:, :-1].max(axis=1)
    return np.exp(rows - np.where(np.isfinite(largest), largest, 0)), np.exp(columns)
