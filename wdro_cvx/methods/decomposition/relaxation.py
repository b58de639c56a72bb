"""A two-stage risk over the outcomes found so far, which is at most the true one.

It is λρᵖ + mean sᵢ, subject to sᵢ ≥ f(v, ζ) − λ·c(ξᵢ, ζ) for each outcome ζ found for sample i.
There f(v, ζ) is a copy of the second stage, which is exact at every decision; or a Benders cut,
which is one affine piece, and much smaller. For p = 1, λ is also at least f's slope along each ray.
"""

from __future__ import annotations

import numpy as np

from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array
from wdro_cvx._backend.program import Program
from wdro_cvx.families.recourse.infeasible import InfeasibleOutcome
from wdro_cvx.families.recourse.program import by_row, copies
from wdro_cvx.families.recourse.structure import Stage
from wdro_cvx.losses.forms import Forms
from wdro_cvx.proof.bracket import Bracket
from wdro_cvx.proof.dual_function import Option
from wdro_cvx.proof.model import Case, Group, Model
from wdro_cvx.reformulation.dual import DualVariables

# Cuts need rounds in proportion to the first stage's size, and copies make each round dearer.
_SMALL_STAGE = 8  # rows and columns for each decision, up to which copies are always quicker
_FEW_NONZEROS = 10_000  # of all the samples' copies; ten times that where each round is a tree
_MANY_NONZEROS = 3_000_000  # past it, copies take gigabytes
_COPIES_PER_SAMPLE = 6  # later outcomes only refine λ, which cuts do as well
_INFEASIBLE_COPIES = 8  # in one round: the first few rule out most of the others


def _stage(case: Case) -> Stage:
    return case.structure.stage


def takes_copies(model: Model, *, is_integer: bool) -> bool:
    matrix = _stage(model.groups[0].cases[0]).programs.matrix
    nonzeros = model.count * (matrix.nnz + sum(matrix.shape))
    if sum(matrix.shape) <= _SMALL_STAGE * model.decisions.size:
        return nonzeros <= _MANY_NONZEROS
    return nonzeros <= _FEW_NONZEROS * (10 if is_integer else 1)


class Relaxation:
    def __init__(self, model: Model, *, is_integer: bool) -> None:
        self.model, self.program = model, Program(model.decisions.size)
        self._variables = DualVariables(self.program, model)
        self._epigraphs = {group: self.program.new(len(group.data)) for group in model.groups}
        means = [each.dot(group.weights) for group, each in self._epigraphs.items()]
        self.head = Linear.total([self._variables.reformulation("").head, *means])
        self.outcomes, self.last_infeasible = 0, ""
        self._sides: dict[Case, Forms] = {}
        self._losses: dict[tuple[Case, float, bytes], int] = {}  # the place of each copy's value
        self._seen: set[bytes] = set()  # samples with pieces that they have had a copy for
        has_copies = takes_copies(model, is_integer=is_integer)
        self._copies_left = has_copies * _COPIES_PER_SAMPLE * model.count
        for group, epigraph in self._epigraphs.items():
            case, count = group.cases[0], len(group.data)
            for _, rates in (each for each in model.measure.branches if not each.factor):
                self.program.nonpositive(self._variables.offset(rates, case) - epigraph)
            if has_copies:
                self._require(epigraph, case, self._copies(case, group.data), np.zeros(count))
            else:  # by Jensen's inequality; it keeps the first master bounded
                shares = group.weights / group.weights.sum()
                at_mean = self._copies(case, (shares @ group.data)[None])
                self._require(epigraph.dot(shares), case, at_mean, np.zeros(1))

    def multiplier(self, x: Array) -> float | None:
        transport = self.model.transport
        if transport.p == np.inf:
            return None
        return float(self._variables.mu(x)[0]) / transport.radius ** (transport.p - 1) or None

    def _excesses(self, epigraph: Linear, case: Case, losses: Linear, costs: Array) -> list[Linear]:
        """In each branch of the risk measure, by how much these outcomes pass their epigraphs."""
        transport, variables = self.model.transport, self._variables
        if transport.p < np.inf:
            epigraph += variables.mu.tile(len(costs)) * (
                costs / transport.radius ** (transport.p - 1)
            )
        branches = (each for each in self.model.measure.branches if each.factor)
        return [losses * a + variables.offset(rates, case) - epigraph for a, rates in branches]

    def _require(self, epigraph: Linear, case: Case, losses: Linear, costs: Array) -> None:
        if sum(each.factor > 0 for each in self.model.measure.branches) > 1:
            losses = self.program.alias(losses)
        self.program.nonpositive(Linear.stack(self._excesses(epigraph, case, losses, costs)))
        self.outcomes += len(costs)

    def _copies(self, case: Case, points: Array, weight: float = 1.0) -> Linear:
        """At least the loss at each point; with a ``weight`` of 0, its slope along each."""
        stage, program = _stage(case), self.program
        if case not in self._sides:  # so that each copy has about as many nonzeros as W
            sides = stage.sides
            self._sides[case] = Forms(program.alias(sides.slopes), program.alias(sides.offsets))
        # Samples that repeat, or that move to one corner, share a copy.
        keys = [(case, weight, point.tobytes()) for point in points + 0.0]
        if new := {key: k for k, key in enumerate(keys) if key not in self._losses}:
            points, losses = points[list(new.values())], program.new(len(new))
            y = copies(program, stage, by_row(self._sides[case], points, weight), len(new))
            costs = (y * np.tile(stage.programs.costs, len(new))).sum_runs(stage.costs.count)
            program.nonpositive(by_row(stage.base, points, weight) + costs - losses)
            self._losses.update(zip(new, losses.cols.tolist(), strict=True))
            self._copies_left -= len(new)
        return Linear.coordinates(np.array([self._losses[key] for key in keys]))

    def _cuts(self, case: Case, points: Array, duals: Array, weight: float = 1.0) -> Linear:
        """At most the loss at each point: base + πᵀr."""
        stage = _stage(case)
        pieces = (by_row(stage.sides, points, weight) * duals).sum_runs(stage.sides.count)
        return (by_row(stage.base, points, weight) + pieces).compact()

    def exclude(self, failure: InfeasibleOutcome) -> bool:
        """Require a second stage at outcomes that had none. Returns whether any is new."""
        self.last_infeasible, before = failure.place, len(self._losses)
        for rows, weight in (failure.points, 1.0), (failure.rays, 0.0):
            if len(rows):
                self._copies(failure.case, rows[:_INFEASIBLE_COPIES], weight)
        self.outcomes += len(self._losses) - before
        return len(self._losses) > before

    def add(self, bracket: Bracket, x: Array, slack: float) -> bool:
        """Add the worst case's outcomes that x misses by more than ``slack``, if there are any."""
        before, found = self.outcomes, dict[Option, list[tuple[Array, ...]]]()
        for flow in (flow for _, plan in bracket.mixture for flow in plan.flows if flow.factor):
            rows = np.flatnonzero(flow.mass)
            outcomes = flow.option.oracle.outcomes(flow.moves, rows)  # type: ignore[attr-defined]
            found.setdefault(flow.option, []).append((rows, *outcomes))
        for option, parts in found.items():
            rows, points, costs, duals = map(np.concatenate, zip(*parts, strict=True))
            kept = np.unique(np.column_stack([rows, points]), axis=0, return_index=True)[1]
            outcomes = (each[kept] for each in (rows, points, costs, duals))
            self._add_outcomes(option.group, option.case, x, slack, *outcomes)
        for option in (option for options in bracket.dual.options for option in options):
            self._add_rays(option.case, x, slack, *option.oracle.rays())  # type: ignore[attr-defined]
        return self.outcomes > before

    def _add_outcomes(
        self, group: Group, case: Case, x: Array, slack: float, *outcomes: Array
    ) -> None:
        rows, points, costs, duals = outcomes
        if not len(rows):
            return
        epigraph, cuts = self._epigraphs[group].take(rows), self._cuts(case, points, duals)
        excesses = [each(x) for each in self._excesses(epigraph, case, cuts, costs)]
        is_missed, is_copy = np.max(excesses, axis=0) > slack, np.zeros(len(rows), dtype=bool)
        for k in np.flatnonzero(is_missed)[: max(self._copies_left, 0)]:
            key = group.rows[rows[k]].tobytes() + duals[k].astype(np.float32).tobytes()
            is_copy[k] = key not in self._seen
            self._seen.add(key)
        if len(own := np.flatnonzero(is_copy)):
            self._require(epigraph.take(own), case, self._copies(case, points[own]), costs[own])
        if len(own := np.flatnonzero(is_missed & ~is_copy)):
            self._require(epigraph.take(own), case, cuts.take(own), costs[own])

    def _add_rays(self, case: Case, x: Array, slack: float, rays: Array, duals: Array) -> None:
        if not len(rays):
            return
        factor, mu = self.model.measure.branches[-1].factor, self._variables.mu
        slopes = self._cuts(case, rays, duals, 0.0)
        missed = np.flatnonzero((slopes * factor - mu)(x) * self.model.transport.radius > slack)
        if len(missed):
            is_fixed = _stage(case).sides.slopes.is_constant or self._copies_left <= 0
            slopes = slopes.take(missed) if is_fixed else self._copies(case, rays[missed], 0.0)
            self.program.nonpositive(slopes * factor - mu)
            self.outcomes += len(missed)
