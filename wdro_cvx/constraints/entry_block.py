"""Any loss and any measure: one scalar risk, for the methods, for each entry that binds.

Where the entries are maxima of affine pieces, a Lipschitz bound clears most of them at once, and
an entry with many pieces keeps only those that have mattered.
"""

from __future__ import annotations

import copy
from dataclasses import dataclass, field

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.numerics import Array
from wdro_cvx._backend.program import Program
from wdro_cvx.constraints.affine_block import REFINE_SHARE, at_mean, emit
from wdro_cvx.constraints.block import Block, Check, MasterRows, Stack
from wdro_cvx.constraints.risk_block import NEW_PIECES, largest_of
from wdro_cvx.errors import InfiniteRiskError
from wdro_cvx.methods.epigraph import Epigraph, Settings
from wdro_cvx.modeling.batch import Batch
from wdro_cvx.modeling.entries import is_supremum, term_sizes
from wdro_cvx.modeling.robust_risk import RobustRisk
from wdro_cvx.modeling.supremum import REACHES, Supremum
from wdro_cvx.proof.affine_pieces import is_local
from wdro_cvx.proof.bounds import RiskBounds, SearchOptions

#: With fewer scalar risks, giving the methods all of them costs less than another round.
FEW_ENTRIES = 8
_STANDARD_ERRORS = 6  # by which a sampled risk may pass its bound, since the method's own was too


def epigraph_of(
    risk: RobustRisk, name: str, variable: cp.Variable, *, is_constrained: bool, reach: int = 0
) -> Epigraph:
    if isinstance(risk, Supremum):
        recognized = risk.as_cvar(risk.ball.radius, REACHES[reach])
    else:
        recognized = risk.read()
    recognized.check_convex()
    return Epigraph(name, recognized, variable, is_constrained)


def is_open(risk: RobustRisk) -> bool:
    """Whether it is a supremum over an unbounded set."""
    return isinstance(risk, Supremum) and risk.is_unbounded(risk.ball.radius)


@dataclass(eq=False)
class _Held:
    """An entry in the master."""

    epigraph: Epigraph
    constraints: list[cp.Constraint]  # the limit comes last
    is_exact: bool


@dataclass(eq=False)
class _Entry:
    risk: RobustRisk
    bound: cp.Expression
    held: _Held | None = None
    reach: int = 0  # the place in REACHES
    pieces: set[int] = field(default_factory=set)


class EntryBlock(Block):
    def __init__(self, stack: Stack, batch: Batch | None) -> None:
        self.stack, self._batch, self._entries = stack, batch, dict[int, _Entry]()
        self._mean_rows: list[cp.Constraint] = []
        if stack.size < FEW_ENTRIES and not any(map(self._has_many_pieces, range(stack.size))):
            self.complete()
        elif batch:
            batch.check_convex()
            # Each piece at the samples' mean is below its entry's risk, and bounds the first round.
            emitted, ties = emit(Program(batch.decisions.size), batch)
            self._mean_rows = [*ties, emitted.expression(at_mean(batch) * stack.total_weight) <= 0]

    def _has_many_pieces(self, place: int) -> bool:
        return self._batch is not None and self._batch.pieces.counts[place] > NEW_PIECES

    def _entry(self, place: int) -> _Entry:
        if place not in self._entries:
            self._entries[place] = _Entry(*self.stack.entry(place))
        return self._entries[place]

    def complete(self) -> bool:
        self._mean_rows = []
        return sum(map(self._hold, range(self.stack.size))) > 0

    def _hold(self, place: int, pieces: set[int] | None = None) -> bool:
        """Give the master more of an entry: these pieces, or all. False if there is no more."""
        entry = self._entry(place)
        if entry.held and (entry.held.is_exact or (pieces and pieces <= entry.pieces)):
            return False
        risk, bound, ties = entry.risk, entry.bound, list[cp.Constraint]()
        if pieces:
            entry.pieces |= pieces
            (risk, ties), bound = self._restricted(risk, np.array(sorted(entry.pieces))), 0.0
        elif entry.held and is_open(risk):
            if entry.reach + 1 == len(REACHES):
                return False
            entry.reach += 1
        name, variable = f"entry {place} of {self.stack.name}", cp.Variable()
        epigraph = epigraph_of(risk, name, variable, is_constrained=True, reach=entry.reach)
        entry.held = _Held(epigraph, [*ties, variable <= bound], not (pieces or is_open(risk)))
        return True

    def _restricted(
        self, risk: RobustRisk, pieces: Array
    ) -> tuple[RobustRisk, list[cp.Constraint]]:
        """The risk of the largest of some pieces, which have the bound taken off."""
        assert self._batch is not None
        forms, ball = self._batch.pieces.take(pieces), self.stack.ball
        emitted, ties = emit(Program(self._batch.decisions.size), self._batch)
        draws = [ball.xi, ball.y] if self._batch.parsed.uses_labels else [ball.xi]
        row = cp.hstack([cp.vec(draw, order="C") for draw in draws])
        slopes = cp.reshape(emitted.expression(forms.slopes), (len(pieces), row.size), order="C")
        restricted = copy.copy(risk)
        restricted.loss = cp.max(slopes @ row + emitted.expression(forms.offsets))
        return restricted, ties

    def rows(self) -> MasterRows:
        held = [entry.held for entry in self._entries.values() if entry.held]
        constraints = [constraint for each in held for constraint in each.constraints]
        epigraphs, is_exact = [each.epigraph for each in held], all(each.is_exact for each in held)
        return MasterRows(self._mean_rows + constraints, epigraphs, is_exact)

    def _screen(self) -> tuple[Array, Array]:
        """Upper bounds on the excesses that take no search, and their terms."""
        batch, measure = self._batch, self.stack.first.measure
        if batch is None or (is_supremum(self.stack.first) and not is_local(batch.transport)):
            return np.full(self.stack.size, np.inf), np.zeros(self.stack.size)
        v = batch.decisions.value()
        excesses, largest = batch.risk_bounds(v, measure)
        return excesses, batch.terms(v)[largest] * self.stack.total_weight

    def check(self, found: dict[Epigraph, RiskBounds], settings: Settings) -> Check:
        (excesses, terms), is_refined, proven = self._screen(), False, True
        for place in np.flatnonzero(excesses > 0).tolist():
            entry = self._entry(place)
            bounds = found.get(entry.held.epigraph) if entry.held and entry.held.is_exact else None
            if bounds is None and settings.is_late:
                continue
            try:
                options = SearchOptions(settings.tol / 10, deadline=settings.solver.deadline)
                bounds = bounds or entry.risk.read().bound(options)
            except InfiniteRiskError:
                excesses[place], is_refined = np.inf, self._hold(place) or is_refined
                continue
            level = float(entry.bound.value)
            excesses[place], proven = bounds.upper - level, proven and bounds.proven
            terms[place] = max(
                terms[place] or term_sizes(entry.risk)[0], bounds.magnitude + abs(level)
            )
            terms[place] += _STANDARD_ERRORS * (bounds.standard_error or 0.0) / settings.tol
            if excesses[place] > REFINE_SHARE * settings.tol * terms[place]:
                is_refined |= self._hold(place, self._pieces_behind(place, bounds))
        return Check(excesses, bool((excesses <= settings.tol * terms).all()), is_refined, proven)

    def _pieces_behind(self, place: int, bounds: RiskBounds) -> set[int] | None:
        """Those that are largest somewhere in the worst case, which make the entry exact here."""
        if self._batch is None or not self._has_many_pieces(place):
            return None
        own, distribution = self._batch.pieces.of(place), bounds.distribution()
        slopes, offsets = (
            each[own] for each in self._batch.pieces.forms.at(self._batch.decisions.value())
        )
        points = np.vstack([part.data() for part in distribution.point_masses])
        if points.shape[1] != slopes.shape[1]:
            return None
        table = points @ slopes.T + offsets
        counted = self.stack.first.measure.weights(table.max(axis=1), distribution.mass) > 0
        wanted = largest_of(table.max(axis=0), table.max(axis=0) > 0)
        wanted[table.argmax(axis=1)[counted]] = True
        return set((own.start + np.flatnonzero(wanted)).tolist())

    def duals(self) -> Array | None:
        pairs = [([k], each.held.constraints[-1]) for k, each in self._entries.items() if each.held]
        if self._batch and self._mean_rows:
            pairs.append((self._batch.pieces.owners.tolist(), self._mean_rows[-1]))
        duals = np.zeros(self.stack.size)
        for places, limit in pairs:
            if limit.dual_value is None:
                return None
            np.add.at(duals, places, np.ravel(limit.dual_value))
        return duals

    def describe(self) -> list[str]:
        held = [entry.held.epigraph for entry in self._entries.values() if entry.held]
        recognized = held[0].recognized if held else self._entry(0).risk.read()
        return [
            f"structure:     {self.stack.size:,} entries; the first is "
            f"{recognized.family.name} ({recognized.structure})",
            "reformulation: one scalar risk for each entry"
            + (", after a Lipschitz bound has cleared those that it can" if self._batch else ""),
            f"in the solver: {len(held):,} entries; the rest join once a decision violates them",
        ]
