"""The small program of one round: the user's problem, with models in place of its risks."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from wdro_cvx._backend.cvxpy_internals import Compiled
from wdro_cvx._backend.direct import as_matrix, for_clarabel
from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array
from wdro_cvx._backend.program import Program
from wdro_cvx.methods.epigraph import EpigraphForm
from wdro_cvx.methods.solver import Solved, Solver

_TIE_BREAK = 1e-9  # keeps near 0 the entries of an opening point that no distance holds


@dataclass(frozen=True, eq=False)
class MasterBlock:
    """What one risk puts in the program."""

    program: Program
    models: Linear  # the risk's variable is at least each
    distance: Linear  # half its squared length is added to the objective
    centre: Array = field(default_factory=lambda: np.ones(1))  # the first entries of a good x


@dataclass(frozen=True, eq=False)
class Answer:
    """The user's variables hold the rest."""

    solved: Solved
    xs: list[Array] = field(default_factory=list)
    duals: Array | None = None  # the objective's rate in each risk; None with integer decisions


class Master:
    def __init__(self, form: EpigraphForm, solver: Solver) -> None:
        self._form, self._solver = form, solver
        self._sizes: Array | float = 0.0  # of the user's part of the last answer

    def solve(self, pieces: list[MasterBlock], gap: float, *, opening: bool = False) -> Answer:
        """An ``opening`` minimises the distances alone, within the objective's domain."""
        kinds = {cone.kind for piece in pieces for cone in piece.program.cones}
        is_clarabel = self._solver.name in {None, cp.CLARABEL} and not self._form.is_integer
        if is_clarabel and kinds.isdisjoint({"semidefinite", "epigraph"}):
            return self._appended(pieces, gap, opening)
        return self._through_cvxpy(pieces, gap, opening)

    @cached_property
    def _base(self) -> tuple[Compiled, Linear, list[cp.Constraint]]:
        """The user's part, compiled once: cvxpy takes ten times longer than the solver does."""
        links, ties = [], []
        for epigraph in self._form.epigraphs:
            parts, own = epigraph.stand_ins
            entries = cp.hstack([epigraph.variable, *parts])
            links.append(cp.Variable(entries.size) == entries)
            ties += own
        problem = cp.Problem(
            cp.Minimize(self._form.objective), self._form.constraints + ties + links
        )
        compiled = Compiled(problem, cp.CLARABEL)
        matrix, levels = compiled.data["A"], compiled.data["b"]
        return compiled, Linear.of(matrix, 1 + np.arange(matrix.shape[1])) - levels, links

    def _appended(self, pieces: list[MasterBlock], gap: float, opening: bool) -> Answer:
        base, own_rows, links = self._base
        known = len(base.data["c"])
        program, places, squared = Program(1 + known), [], []
        for piece, link in zip(pieces, links, strict=True):
            shared = 1 + base.columns(link.args[0])
            places.append(program.absorb(piece.program, shared[1:]))
            if piece.models.height:
                program.nonpositive(
                    piece.models.renamed(places[-1]) - Linear.coordinates(shared[:1])
                )
            entries = program.new(piece.distance.height)
            program.zero(entries - piece.distance.renamed(places[-1]))
            squared.append(entries.cols - 1)

        rows, cones, sizes = for_clarabel(program)
        matrix, levels = as_matrix(Linear.stack([own_rows, rows]), program.width)
        costs, curvatures = (
            np.zeros(matrix.shape[1]),
            np.full(matrix.shape[1], _TIE_BREAK * opening),
        )
        curvatures[np.concatenate(squared)] = 1
        used = curvatures.nonzero()[0]
        curvature = sp.csc_array((curvatures[used], (used, used)), shape=(len(costs),) * 2)
        if not opening:
            costs[:known] = base.data["c"]
            if base.data.get("P") is not None:
                padding = sp.csc_array((len(costs) - known,) * 2)
                curvature = curvature + sp.block_diag([base.data["P"], padding], format="csc")
        typical = np.zeros(program.width)
        typical[1 : 1 + known] = self._sizes
        for piece, own in zip(pieces, places, strict=True):
            typical[own[: len(piece.centre)]] = np.abs(piece.centre)
        data = {"A": matrix, "b": levels, "c": costs, "P": curvature, "sizes": typical[1:]}
        solved = self._solver.solve_compiled(base.extended(data, cones, sizes), gap)
        if not solved.has_point:
            return Answer(solved)
        self._sizes = np.abs(solved.x[:known]) if len(used) else self._sizes
        x, duals = np.append(1.0, solved.x), np.abs([link.dual_value[0] for link in links])
        return Answer(solved, [x[own] for own in places], duals)

    def _through_cvxpy(self, pieces: list[MasterBlock], gap: float, opening: bool) -> Answer:
        form = self._form
        pairs = [s.emit(p.program, p.models) for s, p in zip(form.epigraphs, pieces, strict=True)]
        distances = [
            emitted.expression(piece.distance)
            for (emitted, _), piece in zip(pairs, pieces, strict=True)
            if piece.distance.height
        ]
        objective, constraints = form.objective, [c for _, added in pairs for c in added]
        if opening:
            used = {variable.id for each in distances for variable in each.variables()}
            distances += [cp.vec(v, order="F") for v in form.all_variables if v.id not in used]
            objective, constraints = 0, constraints + form.objective.domain
        if distances:  # HiGHS takes no quadratic with integers
            objective += (cp.norm1 if form.is_integer else cp.sum_squares)(cp.hstack(distances)) / 2
        problem = cp.Problem(cp.Minimize(objective), form.constraints + constraints)
        solved = self._solver.solve(problem, gap)
        if not solved.has_point:
            return Answer(solved)
        xs = [emitted.value() for emitted, _ in pairs]
        if form.is_integer or opening:
            return Answer(solved, xs)
        return Answer(solved, xs, np.array([np.sum(added[-1].dual_value) for _, added in pairs]))
