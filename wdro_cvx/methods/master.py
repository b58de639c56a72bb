"""The user's problem with a program in place of each risk: the whole one, or one round's model."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np
import scipy.sparse as sp

from wdro_cvx._backend.cones import NONNEGATIVE
from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array
from wdro_cvx._backend.program import Program
from wdro_cvx._backend.scaling import equilibrate, is_tame
from wdro_cvx._backend.standard_form import StandardForm
from wdro_cvx.methods.epigraph import EpigraphForm, Settings
from wdro_cvx.methods.solver import Solved
from wdro_cvx.methods.solver.solved import Precision

_TIE_BREAK = 1e-3  # keeps near 0 the entries of a first point that no distance holds


@dataclass(frozen=True, eq=False)
class MasterBlock:
    """What one risk puts in the program."""

    program: Program
    models: Linear  # the risk's variable is at least each
    distance: Linear = field(default_factory=lambda: Linear.zeros(0))  # from a centre


@dataclass(frozen=True, eq=False)
class Answer:
    """If there is a point, the user's variables hold the rest of it."""

    solved: Solved
    places: list[Array]  # of each block's entries in [1 | x]
    rates: Array | None = None  # of the objective in each risk

    def split(self, x: Array) -> list[Array]:
        """The part of a vector like x that belongs to each block."""
        return [np.append(1.0, x)[own] for own in self.places]


class Master:
    def __init__(self, form: EpigraphForm, settings: Settings) -> None:
        """The user's part is compiled once: cvxpy takes ten times longer than the solver does."""
        self._solver, self.compiled = settings.solver, settings.memory.compiled(form)
        watched = self.compiled.watched
        self._base = Program(len(self.compiled.form.c) + 1)
        # An entry that is no plain variable of the compiled program gets one.
        is_plain = (watched.vals == 1) & (watched.cols > 0)
        is_plain &= np.bincount(watched.rows)[watched.rows] == 1
        places = np.zeros(watched.height, dtype=np.intp)
        places[watched.rows[is_plain]] = watched.cols[is_plain]
        others = np.flatnonzero(places == 0)
        places[others] = self._base.new(len(others)).cols
        self._base.zero(Linear.coordinates(places[others]) - watched.take(others))
        sizes = [epigraph.recognized.model.decisions.size for epigraph in form.epigraphs]
        self._places, self._shared = places, np.split(places, np.cumsum(sizes))[:-1]

    def _joined(self, blocks: list[MasterBlock]) -> tuple[Program, list[Array], Linear, Linear]:
        """One program, each block's places in it, the models' slacks, and the distances."""
        program, places, slacks, distances = self._base.copy(), [], [], []
        for block, shared in zip(blocks, self._shared, strict=True):
            places.append(own := program.absorb(block.program, shared[1:]))
            risk = Linear.coordinates(shared[:1].repeat(block.models.height))
            slacks.append(risk - block.models.renamed(own))
            distances.append(block.distance.renamed(own))
        return program, places, Linear.stack(slacks), Linear.stack(distances)

    def _standard_form(self, program: Program, slacks: Linear, objective: Linear) -> StandardForm:
        head, (rows, blocks) = self.compiled.form, program.stacked()
        rows = Linear.stack([head.rows, rows, slacks])
        blocks = [*head.blocks, *blocks, (NONNEGATIVE, slacks.height)]
        form = StandardForm.of(objective, rows, blocks, program.width)
        return replace(form, integers=head.integers, head=head)

    def solve(self, blocks: list[MasterBlock], precision: Precision) -> Answer:
        """Minimise the objective plus half the squared distances."""
        head, (program, places, slacks, distance) = self.compiled.form, self._joined(blocks)
        steps = program.new(distance.height)
        program.zero(steps - distance)
        form = self._standard_form(program, slacks, head.objective)
        if head.P is not None or steps.height:
            size, squared = len(form.c), steps.cols - 1
            entries = Linear(size, squared, squared, steps.vals)
            if head.P is not None:
                columns = np.arange(len(head.c)).repeat(np.diff(head.P.indptr))
                entries += Linear(size, columns, head.P.indices, head.P.data)
            form = replace(form, P=sp.csc_array(entries.compressed(size), shape=(size, size)))
        answer = self._answer(form, places, precision)
        if not answer.solved.has_point:
            return answer
        owners = np.arange(len(blocks)).repeat([block.models.height for block in blocks])
        duals = np.maximum(answer.solved.y[len(form.b) - slacks.height :], 0)
        return replace(answer, rates=np.bincount(owners, duals, len(blocks)))

    def nearest(self, blocks: list[MasterBlock]) -> Answer:
        """A feasible point with small distances, each measured in its own unit."""
        program, places, slacks, distance = self._joined(blocks)
        form, units = self._standard_form(program, slacks, Linear.zeros(1)), np.ones(program.width)
        if not is_tame(form):
            units[1:] = equilibrate(form).columns
        others = np.setdiff1d(np.arange(1, len(self.compiled.form.c) + 1), distance.cols)
        weights = np.repeat([1.0, _TIE_BREAK], [distance.height, len(others)])
        distance = Linear.stack([distance, Linear.coordinates(others)])
        terms = np.abs(distance.vals) * units[distance.cols] * (distance.cols > 0)
        spans = np.bincount(distance.rows, terms, distance.height)
        sizes = program.norms(distance * (1 / np.where(spans > 0, spans, 1)), distance.height, 1)
        form = self._standard_form(program, slacks, sizes.dot(weights))
        return self._answer(form, places, Precision(np.inf, needs_bound=False, is_whole=False))

    def _answer(self, form: StandardForm, places: list[Array], precision: Precision) -> Answer:
        solved = self._solver.minimise(form, precision)
        if solved.has_point:
            solved.x[self._places - 1] = self.compiled.watched(np.append(1.0, solved.x))
            self.compiled.unpack(solved.x, solved.y)
        return Answer(solved, places)
