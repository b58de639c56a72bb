"""Shrinking a big-M to what its row can need.

In a row aᵀx ≤ b + M·z, with z a whole number from 0 up, M may be lowered to the largest aᵀx − b
of any point that is no worse than the incumbent (Savelsbergh 1994). So too with 1 − z for z.
"""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import replace

import numpy as np

from wdro_cvx._backend.cones import NONNEGATIVE, rows_in
from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array
from wdro_cvx._backend.scaling import equilibrate
from wdro_cvx._backend.solvers import Request
from wdro_cvx._backend.standard_form import StandardForm
from wdro_cvx.errors import SolverFailedError
from wdro_cvx.methods.solver.continuous import Continuous
from wdro_cvx.methods.solver.solved import Precision

_BIG = 1e4  # times the rest of its row: an integrality tolerance then costs about the whole gap
_LEEWAY = 1e-4  # above the incumbent, so that the level set has an interior
_MAX_FLOORS = 8  # each costs a solve of the relaxation
_MARGIN = 1e-2  # by which a new M exceeds the least, so that its own bound need not be tight


def _ends(form: StandardForm) -> Array:
    """For each entry of A, the value of its variable at which the row is tightest."""
    lower, upper = form.bounds
    return np.where(form.A.data < 0, lower[form.columns], upper[form.columns])


def suspects(form: StandardForm, x: Array, units: Array) -> Array:
    """The entries of A that are big-M's, judged at a solution of the relaxation."""
    is_whole, rows, ends = np.isin(form.columns, form.integers), form.A.indices, _ends(form)
    is_single = np.bincount(rows, is_whole, len(form.b)) == 1
    is_mixed = np.bincount(rows, ~is_whole, len(form.b)) > 0
    usable = (rows_in(form.blocks, "nonnegative") & is_single & is_mixed)[rows]
    usable &= is_whole & (ends == ends.round())
    if not usable.any():
        return np.flatnonzero(usable)
    # A big-M drags the units of its row's variables along, so they are fitted without it too.
    others = form.A.copy()
    others.data[usable] = 0
    others.eliminate_zeros()
    own = equilibrate(replace(form, A=others)).columns
    sizes = np.minimum(
        units * np.delete(np.abs(x) / units, form.integers).max(),
        own * max(np.median(np.delete(np.abs(x) / own, form.integers)), 1),
    )
    rest = np.bincount(rows, np.abs(form.A.data) * sizes[form.columns] * ~is_whole, len(form.b))
    with np.errstate(invalid="ignore"):
        side = np.abs(form.b[rows] - form.A.data * ends)
    return np.flatnonzero(usable & (np.abs(form.A.data) > _BIG * (rest[rows] + side)))


def rounded(form: StandardForm, entries: Array, values: Array) -> Array:
    """The integers' nearest values, but one step from its tight end for each big-M's."""
    x = np.zeros(len(form.c))
    x[form.integers] = values.round()
    x[form.columns[entries]] = _ends(form)[entries] - np.sign(form.A.data[entries])
    return np.clip(x, *form.bounds)[form.integers].round()


def least(form: StandardForm, incumbent: float, request: Request, function: Linear) -> float:
    """A proven lower bound on a function, over the relaxation's points that beat the incumbent."""
    within = replace(form, integers=form.integers[:0], head=None)
    if incumbent < np.inf:
        level = incumbent + _LEEWAY * abs(incumbent)
        within = within.with_rows(-form.objective + level, [(NONNEGATIVE, 1)])
    costs = function.pull_back(np.ones(1), len(form.c) + 1)
    with suppress(SolverFailedError):
        search = replace(within, c=costs[1:], offset=costs[0])
        solved = Continuous().minimise(search, [request], Precision(_MARGIN, is_whole=False))
        if solved.has_point:
            return solved.lower
    return -np.inf


def _at_floors(form: StandardForm, slack: Linear) -> list[Linear]:
    """The slack, with an epigraph variable in it replaced by each function that it lies above.

    In |x| ≤ M·z, nothing keeps the variable t ≥ |x| below M, but lowering it to |x| loses nothing.
    """
    rates = slack.pull_back(np.ones(1), len(form.c) + 1)[1:]
    is_linear = rows_in(form.blocks, "nonnegative")
    for column in np.setdiff1d(np.flatnonzero((rates < 0) & (form.c >= 0)), form.integers):
        entries = form.A[:, [column]]
        rows, sizes = entries.indices, entries.data
        is_curved = form.P is not None and form.P[:, [column]].nnz > 0
        if is_linear[rows].all() and 0 < (sizes < 0).sum() <= _MAX_FLOORS and not is_curved:
            return [
                slack + form.rows.take(np.array([row])) * (rates[column] / size)
                for row, size in zip(rows[sizes < 0], sizes[sizes < 0], strict=True)
            ]
    return [slack]


def tightened(
    form: StandardForm, entries: Array, incumbent: float, request: Request
) -> StandardForm:
    matrix, b, ends = form.A.copy(), form.b.copy(), _ends(form)
    for entry in entries:
        if time.monotonic() > request.deadline:
            break
        row, size, end = matrix.indices[entry], matrix.data[entry], ends[entry]
        slack = form.rows.take(np.array([row]))
        slack = slack + (Linear.coordinates(form.columns[[entry]] + 1) - end) * size
        needed = -least(form, incumbent, request, slack)
        if needed > abs(size) / _BIG:
            floors = _at_floors(form, slack)
            needed = min(needed, -min(least(form, incumbent, request, each) for each in floors))
        if 0 < (needed := needed * (1 + _MARGIN)) < abs(size):
            matrix.data[entry] = np.copysign(needed, size)
            b[row] = (form.b[row] - size * end) + matrix.data[entry] * end
    return replace(form, A=matrix, b=b)
