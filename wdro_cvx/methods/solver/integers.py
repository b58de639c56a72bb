"""Programs with integers. The bound is a tree's; the incumbent is ours.

A solver accepts integers that are off by a tolerance, through which a big-M lets much pass. So its
integers are rounded and fixed, and the rest is solved again and checked. If the value then moves,
we add cuts, shrink the big-M's, or branch ourselves.

Cones and small programs go to our own branch and cut first, whose bounds are checked, and to
HiGHS's tree only if that leaves a gap.
"""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.cones import NONNEGATIVE
from wdro_cvx._backend.cvxpy_internals import SolverStats
from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array, allowed_gap
from wdro_cvx._backend.scaling import Scaling, around, equilibrate
from wdro_cvx._backend.solvers import Iterate, Request, UnsuitableSolverError, run
from wdro_cvx._backend.standard_form import StandardForm
from wdro_cvx.errors import SolverFailedError
from wdro_cvx.methods.solver import big_m
from wdro_cvx.methods.solver.branch_and_cut import BranchAndCut
from wdro_cvx.methods.solver.continuous import Continuous
from wdro_cvx.methods.solver.outer_approximation import OuterApproximation
from wdro_cvx.methods.solver.solved import Precision, Solved, failure

_MAX_BRANCHINGS = 200  # of our own; past that the tolerances are not the cause
_LOOSE = 0.03  # the gap of a tree whose cuts are not final
_NODES = 500  # of our own tree, which cost about as much as the root of HiGHS's
_FEW_INTEGERS, _FEW_NONZEROS = 16, 5_000  # up to here, HiGHS's presolve and cuts save little
_OBJECTIVE_SIZE = 100.0  # solvers' tolerances on the objective are absolute, and about 1e-6


def minimise_mixed(
    form: StandardForm, request: Request, continuous: Request, precision: Precision
) -> Solved:
    relaxation = replace(form, integers=form.integers[:0])
    with suppress(SolverFailedError):
        relaxed = Continuous().minimise(
            relaxation, [continuous], replace(precision, is_whole=False)
        )
        if relaxed.status == cp.INFEASIBLE:
            return relaxed
        if relaxed.ray is not None:
            return _unbounded(form, relaxed, request, continuous)
        if relaxed.has_point:
            return _Tree(form, request, continuous, precision).search(relaxed)
    return _Tree(form, request, continuous, precision).search(Solved(cp.USER_LIMIT))


def _unbounded(
    form: StandardForm, relaxed: Solved, request: Request, continuous: Request
) -> Solved:
    """With a ray of the relaxation, any feasible point shows unboundedness (Meyer 1974)."""
    anywhere = replace(form, c=np.zeros(len(form.c)), head=None)
    point = minimise_mixed(anywhere, request, continuous, Precision(np.inf, needs_bound=False))
    if not point.has_point:
        return point
    assert relaxed.ray is not None
    if form.is_linear or not relaxed.ray[form.integers].any():
        return replace(relaxed, x=point.x, y=point.y)
    fixed = form.fixed(point.x[form.integers])
    if (held := Continuous().minimise(fixed, [continuous], Precision(1.0))).ray is not None:
        return replace(held, x=point.x, y=point.y)
    return Solved(cp.UNBOUNDED_INACCURATE, doubt="its ray may miss the integers", stats=point.stats)


@dataclass(frozen=True, eq=False)
class _Node:
    lower: float
    rows: tuple[Linear, ...] = ()  # our own branchings; each is at least 0


@dataclass(eq=False)
class _Tree:
    form: StandardForm
    request: Request
    continuous: Request
    precision: Precision
    best: Solved = field(default_factory=lambda: Solved(cp.USER_LIMIT))
    outer: OuterApproximation | None = None
    stats: Any = None
    is_interrupted: bool = False
    cutoff: float = np.inf  # on the objective, in the last tree
    _fixed: dict[bytes, Solved] = field(default_factory=dict)
    _big: Array = field(default_factory=lambda: np.zeros(0, np.intp))  # entries of A; see big_m
    _fed: int = 0  # how many of those have given their cuts

    def search(self, relaxed: Solved) -> Solved:
        self.scaling = equilibrate(self.form)
        if relaxed.has_point:
            self._big = big_m.suspects(self.form, relaxed.x, self.scaling.columns)
            self._fix(big_m.rounded(self.form, self._big, relaxed.x[self.form.integers]))
            self._shrink(relaxed)
        self._rescale(relaxed)
        lower = relaxed.lower
        if relaxed.has_point and self._suits_own_tree:
            if not self._is_close(lower):
                lower = self._branch_and_cut(relaxed)
            if lower == np.inf or self._is_close(lower):
                return self._answer(lower)
        waiting, closed, branchings = [_Node(lower)], [np.inf], 0
        while waiting and time.monotonic() < self.request.deadline:
            node = waiting.pop()
            if self._is_close(node.lower):
                closed.append(node.lower)
                continue
            iterate = self._run(node, relaxed)
            if iterate.x is None:
                is_empty = iterate.status == cp.INFEASIBLE
                is_refuted = self.cutoff == np.inf and self._holds_best(node)
                closed.append(self.cutoff if is_empty and not is_refuted else node.lower)
                continue
            x, known = iterate.x[: len(self.form.c)], len(self._fixed)
            is_first = not self.best.has_point
            self._fix(x[self.form.integers].round())
            if is_first and self.best.has_point and len(self._big):
                self._shrink(relaxed)
                self._rescale(relaxed)
                self.outer, self._fed = None, 0
                waiting.append(node)
                continue
            bound = iterate.tree_bound * self.scaling.unit
            if not (self._holds_best(node) and bound > self.best.value + self._allowed):
                node = replace(node, lower=max(node.lower, min(bound, self.cutoff)))
            if self._is_close(node.lower) or iterate.status != cp.OPTIMAL:
                closed.append(node.lower)
            elif self.outer and len(self._fixed) > known:
                self.outer.add_point(x)
                waiting.append(node)
            elif branchings < _MAX_BRANCHINGS and (children := self._branch(node, x)):
                waiting += children
                branchings += 1
            else:
                closed.append(node.lower)
        return self._answer(min(closed + [node.lower for node in waiting]))

    @property
    def _suits_own_tree(self) -> bool:
        form, request = self.form, self.request
        is_small = len(form.integers) <= _FEW_INTEGERS and form.A.nnz <= _FEW_NONZEROS
        is_default = request.name == cp.HIGHS and not request.options
        return is_default and not len(self._big) and (is_small or not form.is_linear)

    def _branch_and_cut(self, relaxed: Solved) -> float:
        """A lower bound from our own tree."""
        outer = self._outer_approximation()
        self.outer = None if self.form.is_linear else outer
        unit, deadline = self.scaling.unit, self.request.deadline

        def fix(values: Array) -> float:
            solved = self._fix(values)
            self._add_cuts(outer, relaxed)
            return solved.lower / unit if solved.proven else -np.inf

        def cutoff() -> float:
            if not self.best.has_point:
                return np.inf
            is_enough = self.precision.gap == np.inf
            return -np.inf if is_enough else (self.best.value - self._allowed / 2) / unit

        self._add_cuts(outer, relaxed)
        tree = BranchAndCut(outer, relaxed.lower / unit, fix, cutoff)
        goes_on = tree.search(_NODES, deadline)
        if goes_on:  # unless presolve and cuts on the integers do more, as they do for set-ups
            root = run(outer.form, replace(self.request, options={"mip_max_nodes": 1}))
            goes_on = root.status != cp.INFEASIBLE and not root.tree_bound > tree.bound
        while goes_on:
            if self.request.verbose:
                print(f"Branch and cut: from {tree.bound * unit:.7g} to {self.best.value:.7g}")
            goes_on = tree.search(_NODES, deadline)
        self.is_interrupted = time.monotonic() > deadline
        is_refuted = tree.bound * unit > self.best.value + self._allowed
        return relaxed.lower if is_refuted else tree.bound * unit

    def _add_cuts(self, outer: OuterApproximation, relaxed: Solved) -> None:
        """From the continuous programs that have not given theirs."""
        found = [relaxed, *self._fixed.values()]
        for solved in (each for each in found[self._fed :] if len(each.y)):
            outer.add_dual(solved.y / self.scaling.rows)
            if solved.has_point:
                outer.add_point(solved.x / self.scaling.columns)
        self._fed = len(found)

    def _shrink(self, relaxed: Solved) -> None:
        """Lower the big-M's as far as the incumbent, if there is one, allows."""
        if len(self._big):
            self.form = big_m.tightened(self.form, self._big, self.best.value, self.continuous)
            self.scaling = equilibrate(self.form)
            self._big = big_m.suspects(self.form, relaxed.x, self.scaling.columns)

    def _rescale(self, relaxed: Solved) -> None:
        known = self.best if self.best.has_point else relaxed
        if known.has_point:
            local = around(self.form, known.x, known.y, self.scaling)
            sizes = local.columns / self.scaling.columns
            scaling = (
                local
                if not 1e-3 < np.delete(sizes, self.form.integers).max(initial=0) < 1e3
                else self.scaling
            )
            unit = max(abs(known.value), 1e-2 * known.magnitude, 1e-6 * scaling.unit)
            self.scaling = Scaling(scaling.rows, scaling.columns, unit / _OBJECTIVE_SIZE)
        self.scaled = self.scaling.apply(self.form)

    @property
    def _allowed(self) -> float:
        magnitude = max(self.best.magnitude, self.precision.magnitude)
        return allowed_gap(self.best.value, magnitude, min(self.precision.gap, 1.0)) / 2

    def _is_close(self, lower: float) -> bool:
        is_enough = self.precision.gap == np.inf or lower >= self.best.value - self._allowed
        return self.best.has_point and is_enough

    def _holds_best(self, node: _Node) -> bool:
        x = np.append(1.0, self.best.x)
        return self.best.has_point and all(rows(x).min() >= 0 for rows in node.rows)

    def _run(self, node: _Node, relaxed: Solved) -> Iterate:
        if self.outer is None and not self.form.is_linear and self.request.name == cp.HIGHS:
            self.outer = self._outer_approximation()
        form = self.scaled
        if self.outer:
            self._add_cuts(self.outer, relaxed)
            form = self.outer.form
        if node.rows:
            rows = Linear.stack(node.rows)
            form = form.with_rows(rows, [(NONNEGATIVE, rows.height)])
        request, self.cutoff = self.request, np.inf
        if len(self._big) and request.name == cp.HIGHS:
            # Beside a big-M, its presolve can discard the optimum, and the bound goes with it.
            request = replace(request, options={"presolve": "off"} | request.options)
        if self.outer and self.best.has_point:
            # Any better point is worth its cuts, so only the last tree, which finds none, is whole.
            self.cutoff, request = self.best.value - self._allowed, replace(request, gap=_LOOSE)
            form = form.with_rows(
                -form.objective + self.cutoff / self.scaling.unit, [(NONNEGATIVE, 1)]
            )
        try:
            iterate = run(form, request)
        except UnsuitableSolverError:
            if self.outer or self.form.is_linear:
                raise
            self.outer = self._outer_approximation()
            return self._run(node, relaxed)
        self.stats = iterate.stats
        self.is_interrupted |= iterate.status == cp.USER_LIMIT
        return iterate

    def _outer_approximation(self) -> OuterApproximation:
        incumbent = self.best.value / self.scaling.unit
        return OuterApproximation(
            self.scaled, partial(big_m.least, self.scaled, incumbent, self.continuous)
        )

    def _fix(self, values: Array) -> Solved:
        """Solve the continuous program at these integers, and keep it if it is the best."""
        if (key := (values + 0.0).tobytes()) in self._fixed:
            return self._fixed[key]
        request = replace(
            self.continuous, deadline=Precision(np.inf).deadline(self.request.deadline)
        )
        precision = replace(self.precision, gap=self.precision.gap / 2, is_whole=False)
        try:
            solved = Continuous().minimise(self.form.fixed(values), [request], precision)
        except SolverFailedError:
            solved = Solved(cp.SOLVER_ERROR)
        self._fixed[key] = solved
        if solved.has_point and solved.value < self.best.value:
            solved.x[self.form.integers] = values
            self.best = solved
        return solved

    def _branch(self, node: _Node, x: Array) -> list[_Node]:
        """Below, at and above the integer whose error lets the most pass."""
        integers = self.form.integers
        leaks = np.abs(x - x.round())[integers] * abs(self.scaled.A[:, integers]).sum(axis=0)
        held = [rows.cols[rows.cols > 0][0] - 1 for rows in node.rows if rows.height == 2]
        leaks[np.isin(integers, held)] = 0
        if not leaks.any():
            return []
        column = integers[leaks.argmax()]
        offset = Linear.coordinates(np.array([column + 1])) - x[column].round()
        sides = -offset - 1.0, offset - 1.0, Linear.stack([offset, -offset])
        return [_Node(node.lower, (*node.rows, rows)) for rows in sides]

    def _answer(self, lower: float) -> Solved:
        stats, units = self.stats or SolverStats(self.request.name), self.scaling.columns
        if self.best.has_point:
            lower, doubt = min(lower, self.best.value), None if lower > -np.inf else self.best.doubt
            return replace(
                self.best, lower=lower, stats=stats, doubt=doubt, is_interrupted=self.is_interrupted
            )
        if lower == np.inf:
            return Solved(cp.INFEASIBLE, np.inf, units=units, stats=stats)
        if time.monotonic() > self.request.deadline or self.is_interrupted:
            return Solved(cp.USER_LIMIT, lower, stats=stats)
        raise failure(self.request.name)
