"""From a cvxpy problem to a standard form and back, through cvxpy's private solving chain.

tests/backend/test_cvxpy_assumptions.py names each thing that this relies on.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import groupby
from types import SimpleNamespace
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.constraints import Equality, Inequality
from cvxpy.reductions.solvers.conic_solvers.clarabel_conif import CLARABEL
from cvxpy.settings import OFFSET, PARAM_PROB

from wdro_cvx._backend.cones import EXPONENTIAL, NONNEGATIVE, ZERO, Blocks, Cone, rotation, spans
from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array
from wdro_cvx._backend.standard_form import StandardForm
from wdro_cvx.errors import InvalidInputError


class _Layout(CLARABEL):
    """Asks cvxpy for Clarabel's layout, with integers allowed and only the cones that we check."""

    MIP_CAPABLE = True
    SUPPORTED_CONSTRAINTS = MI_SUPPORTED_CONSTRAINTS = [  # noqa: RUF012
        each for each in CLARABEL.SUPPORTED_CONSTRAINTS if each is not cp.PowConeND
    ]

    def name(self) -> str:
        return "WDRO_CVX"


_LAYOUT = _Layout()


class Compiled:
    """A minimisation, and where the entries of a real affine vector ``watched`` stand in it."""

    def __init__(
        self,
        objective: cp.Expression,
        constraints: list[cp.Constraint],
        watched: cp.Expression | None = None,
        *,
        quadratic: bool = True,
    ) -> None:
        """Without ``quadratic``, or with integers, the objective's squares become cones."""
        watched = cp.Constant(np.zeros(1)) if watched is None else watched
        self._copy, self._quadratic = cp.Variable(watched.size), quadratic
        self._problem = cp.Problem(cp.Minimize(objective), [*constraints, self._copy == watched])
        self._quadratic &= not has_integers(self._problem)
        self.refresh()

    def refresh(self) -> None:
        """Read the parameters' current values. cvxpy reuses what it can of its last compilation."""
        problem = self._problem
        if any(isinstance(each, cp.FiniteSet) for each in problem.constraints):
            problem = cp.Problem(
                problem.objective, problem.constraints
            )  # it would keep the old set
        try:
            data, self._chain, self._inverse = problem.get_problem_data(
                _LAYOUT,
                ignore_dpp=True,
                canon_backend="SCIPY" if problem._max_ndim() > 2 else None,
                solver_opts={"use_quad_obj": self._quadratic},
            )
        except cp.SolverError as error:
            plain = (Equality, Inequality, *_LAYOUT.SUPPORTED_CONSTRAINTS)
            names = {
                type(each).__name__ for each in problem.constraints if not isinstance(each, plain)
            }
            raise InvalidInputError(
                f"cvxpy has no conic form for {' or '.join(sorted(names)) or 'this problem'}. "
                "Write that constraint with other cones."
            ) from error
        stuffed, matrix, b = data[PARAM_PROB], data["A"].tocsc(), data["b"]
        matrix.eliminate_zeros()
        if np.isnan(b).any() or not np.isfinite(matrix.data.sum() + data["c"].sum()):
            raise InvalidInputError("The objective or a constraint has a NaN or infinite constant.")
        self._shape, blocks = matrix.shape, _blocks(data["dims"])
        copies = stuffed.var_id_to_col[self._copy.id] + np.arange(self._copy.size)
        links = matrix.indices[matrix.indptr[copies]]
        self._columns = np.delete(np.arange(matrix.shape[1]), copies)
        places = np.zeros(matrix.shape[1] + 1, dtype=np.intp)
        places[self._columns + 1] = 1 + np.arange(len(self._columns))

        # A row with a side of +inf says nothing, and one with -inf is false.
        entries = StandardForm(data["c"], matrix, np.where(np.isinf(b), -1.0, b), blocks).rows
        kept = (entries.cols == 0) | ((places[entries.cols] > 0) & np.isfinite(b)[entries.rows])
        rows = Linear(len(b), entries.rows[kept], places[entries.cols[kept]], entries.vals[kept])
        self.watched = rows.take(links) * (1 / matrix.data[matrix.indptr[copies]])
        is_empty = (b == np.inf) & (np.arange(len(b)) >= blocks[0][1])
        self._rows = np.delete(np.arange(len(b)), np.append(links, np.flatnonzero(is_empty)))
        blocks[:2] = (ZERO, blocks[0][1] - len(links)), (NONNEGATIVE, blocks[1][1] - is_empty.sum())
        rows = rows.take(self._rows)
        blocks = _with_rotated(rows, blocks)
        if (turn := rotation(blocks)) is not None:
            rows = Linear.of(turn).substitute(rows)
        self._turn = turn

        booleans, integers = (
            places[1 + np.array([each[0] for each in indices], dtype=np.intp)]
            for indices in (stuffed.x.boolean_idx, stuffed.x.integer_idx)
        )
        if len(booleans):
            bits = Linear.coordinates(booleans)
            rows = Linear.stack([rows, bits, -bits + 1.0])
            blocks.append((NONNEGATIVE, 2 * len(booleans)))
        costs = np.append(np.ravel(self._inverse[-1][OFFSET]), data["c"][self._columns])
        form = StandardForm.of(Linear.of(costs[None]), rows, blocks, len(costs))
        curvature = None if data.get("P") is None else _symmetric(data["P"].tocsc(), places[1:] - 1)
        self.form = replace(form, P=curvature, integers=np.union1d(booleans, integers) - 1)

    @property
    def has_parameters(self) -> bool:
        return bool(self._problem.parameters())

    def unpack(self, x: Array, y: Array) -> None:
        """Give the variables and the constraints the first entries of a primal and a dual."""
        primal, dual, y = np.zeros(self._shape[1]), np.zeros(self._shape[0]), y[: len(self._rows)]
        primal[self._columns] = x[: len(self._columns)]
        dual[self._rows] = y if self._turn is None else self._turn @ y
        raw = SimpleNamespace(
            status="Solved", x=primal, z=dual, obj_val=0.0, solve_time=0.0, iterations=0
        )
        solution = self._chain.invert(raw, self._inverse)
        for variable in self._problem.variables():
            variable.save_value(solution.primal_vars[variable.id])
        for constraint in self._problem.constraints:
            if constraint.id in solution.dual_vars and not len(self.form.integers):
                constraint.save_dual_value(solution.dual_vars[constraint.id])


def has_integers(problem: cp.Problem) -> bool:
    sets = any(isinstance(each, cp.FiniteSet) for each in problem.constraints)
    return sets or problem.is_mixed_integer()


def _symmetric(matrix: sp.csc_array, places: Array) -> sp.csc_array | None:
    """(P + Pᵀ)/2, with entry j at ``places[j]``. Those at −1 are empty. None if it is 0."""
    size, columns = places.max() + 1, places.repeat(np.diff(matrix.indptr))
    kept = matrix.data != 0
    one, other, halves = places[matrix.indices[kept]], columns[kept], matrix.data[kept] / 2
    both = Linear(size, one, other, halves) + Linear(size, other, one, halves)
    return sp.csc_array(both.compressed(size), shape=(size, size)) if kept.any() else None


def _blocks(dims: Any) -> Blocks:
    cones = [Cone("second-order", size) for size in dims.soc]
    cones += [Cone("semidefinite", side * (side + 1) // 2) for side in dims.psd]
    powers = [Cone("power", 3, float(exponent)) for exponent in dims.p3d]
    linear = [(ZERO, dims.zero), (NONNEGATIVE, dims.nonneg)]
    return linear + _counted(cones) + [(EXPONENTIAL, dims.exp)] + _counted(powers)


def _counted(cones: list[Cone]) -> Blocks:
    return [(cone, len(list(run))) for cone, run in groupby(cones)]


def _with_rotated(rows: Linear, blocks: Blocks) -> Blocks:
    """Name as rotated the cones whose first two rows share a term, as cvxpy's 1 + t and 1 − t do.

    Their factors can then be scaled apart; t would otherwise be lost beside the 1.
    """
    named: Blocks = []
    for cone, span in spans(blocks):
        count = (span.stop - span.start) // cone.size
        if cone.kind != "second-order" or cone.size < 3:
            named.append((cone, count))
            continue
        firsts = np.arange(span.start, span.stop, cone.size)
        one, other = rows.take(firsts), rows.take(firsts + 1)
        entries = np.bincount(np.append(one.rows, other.rows), minlength=count)
        left = np.append((one + other).compact().rows, (one - other).compact().rows)
        is_rotated = np.bincount(left, minlength=count) < entries
        named += _counted([Cone("rotated", cone.size) if each else cone for each in is_rotated])
    return named
