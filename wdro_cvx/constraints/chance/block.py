"""The chance constraints on one ball, read together and written into one program."""

from __future__ import annotations

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.expressions import show, value_of
from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array
from wdro_cvx._backend.program import Program
from wdro_cvx.constraints.affine_block import emit
from wdro_cvx.constraints.block import Stack
from wdro_cvx.constraints.chance.constraint import Chance
from wdro_cvx.constraints.chance.event import AffineEvent
from wdro_cvx.constraints.chance.relaxation import DecisionBox, piece_quantiles, relax
from wdro_cvx.constraints.chance.restriction import restrict
from wdro_cvx.constraints.chance.subproblems import Approximation
from wdro_cvx.errors import InvalidInputError, UnsupportedLossError
from wdro_cvx.modeling.batch import Batch
from wdro_cvx.modeling.entries import margin_of
from wdro_cvx.modeling.robust_risk import RobustRisk
from wdro_cvx.modeling.value_at_risk import ValueAtRisk

_LARGE_BIG_M = 5e8  # operations: the constants compare every sample with every other


def is_chance(risk: RobustRisk) -> bool:
    """A probability with no decision in it is only a number."""
    return isinstance(risk, ValueAtRisk) or (risk.name == "probability" and bool(risk.variables))


class ChanceBlock:
    def __init__(self, stack: Stack) -> None:
        self.stack, self.is_impossible, found = stack, False, []
        for risk, bound in map(stack.entry, range(stack.size)):
            if isinstance(risk, ValueAtRisk):
                found.append(Chance(risk, bound, False, None))
            elif (eps := _read_eps(risk, bound)) < 0:
                self.is_impossible = True
            elif eps < 1:
                margin = ValueAtRisk(risk.name, margin_of(risk), risk.ball, eps)
                found.append(Chance(margin, cp.Constant(0.0), True, None))
        self.chances, self.batch = found, None
        if found and all(isinstance(each.risk.loss, cp.Expression) for each in found):
            margins = cp.hstack([cp.vec(each.risk.loss - each.bound, order="C") for each in found])
            self.batch = Batch.read(margins, stack.ball)
        for place, chance in enumerate(found):
            if self.batch and chance.alpha:
                chance.event = AffineEvent(self.batch, place, chance.alpha, chance.is_strict)
            elif not self.batch:
                _check_convex(chance)
        if self.batch:
            self.batch.check_convex()

    def _program(self) -> Program:
        return Program(self.batch.decisions.size if self.batch else 1)

    def _constraints(self, program: Program, binaries: Linear | None = None) -> list[cp.Constraint]:
        if self.batch is None or not program.cones:
            return []
        emitted, ties = emit(program, self.batch)
        if binaries is not None and binaries.height:
            ties.append(emitted.expression(binaries) == cp.Variable(binaries.height, boolean=True))
        return [*ties, *emitted.constraints]

    def restriction(
        self, extra: int, share: float, slack: float, *, prefer_safe: bool
    ) -> Approximation:
        """Around the variables' values. ``slack`` is relative to each piece's terms."""
        program, result = self._program(), Approximation()
        v = self.batch.decisions.value() if self.batch else np.ones(1)
        terms = self.batch.terms(v) if self.batch else np.zeros(0)
        for chance in self.chances:
            event, is_safe = chance.event, prefer_safe and chance.needs_safe_forms
            if event is None or is_safe or not chance.has_restriction:
                result.limits.append(chance.safe_limit(share, slack))
                continue
            slacks = slack * chance.is_strict * terms[event.own] * ~event.is_rounded
            if chance.quantile_range:
                program.nonpositive(event.forms.offsets + chance.quantile_range[1] + slacks)
            else:
                restrict(program, event, v, extra, slacks)
        result.constraints = self._constraints(program)
        return result

    @property
    def slope_columns(self) -> Array:
        """The entries of v that binaries' constants need bounds on."""
        events = [chance.event for chance in self.chances if _takes_binaries(chance)]
        columns = [event.forms.slopes.cols for event in events if event]
        return np.setdiff1d(np.concatenate([[0], *columns]), [0])

    def relaxation(
        self, box: DecisionBox | None = None, *, with_binaries: bool = False
    ) -> Approximation:
        """Without binaries, each half-space with a fixed slope keeps its own chance constraint."""
        program, result, binaries = self._program(), Approximation(), [Linear.zeros(0)]
        for chance in self.chances:
            event, obstacle = chance.event, None
            if event and event.is_fixed:
                lows = chance.quantile_range[0] if chance.quantile_range else piece_quantiles(event)
                program.nonpositive(event.forms.offsets + lows)
            if not chance.alpha:
                result.limits += chance.alternatives()
            elif event is None:
                obstacle = "the event is no union of half-spaces, or labels can flip"
            elif not _takes_binaries(chance):
                obstacle = None if chance.quantile_range else "it has too many rows and samples"
            elif not with_binaries:
                obstacle = event.obstacle
            elif box is None and not event.is_fixed:
                obstacle = "no bounds were found on the decisions that multiply ξ; give them some"
            else:
                z, obstacle = relax(program, event, box)
                binaries.append(z)
            result.obstacles += [obstacle] if obstacle else []
        result.constraints = self._constraints(program, Linear.stack(binaries))
        result.constraints += [cp.Constant(1.0) <= 0] * self.is_impossible
        result.binaries = sum(z.height for z in binaries)
        return result

    def describe(self) -> list[str]:
        obstacles = self.relaxation().obstacles
        events = [chance.event for chance in self.chances if chance.event]
        mixed = [
            chance.event for chance in self.chances if _takes_binaries(chance) and chance.event
        ]
        binaries = sum(len(np.unique(event.local.pairs[1])) for event in mixed)
        pieces = sum(event.forms.count for event in events)
        return [
            f"structure:     chance constraints: {len(self.chances):,}"
            + f"; half-spaces in all: {pieces:,}" * bool(events),
            "decisions:     the cvar form, then convex restrictions that give up samples",
            "lower bound:   a quantile for each fixed slope"
            + f", then a program with {binaries:,} binaries" * bool(binaries),
            f"exact:         no: {obstacles[0]}" if obstacles else "exact:         yes",
        ]


def _takes_binaries(chance: Chance) -> bool:
    if (event := chance.event) is None or chance.quantile_range:
        return False
    work = len(event.data) ** 2 * event.forms.count * len(np.unique(event.forms.slopes.cols))
    return event.is_fixed or (chance.has_restriction and work <= _LARGE_BIG_M)


def _read_eps(risk: RobustRisk, bound: cp.Expression) -> float:
    if not bound.is_constant():
        raise UnsupportedLossError(
            f"The bound on a probability must be a number or a parameter, not {show(bound)}. "
            "Search over a parameter, or minimise wd.value_at_risk of the event's margin."
        )
    for parameter in (each for each in bound.parameters() if each.value is None):
        raise InvalidInputError(f"The parameter {parameter.name()} has no value.")
    if np.isnan(eps := float(value_of(bound))):
        raise InvalidInputError(f"The bound on {risk.name}({show(risk.loss)}) is NaN.")
    return eps


def _check_convex(chance: Chance) -> None:
    try:
        chance.risk.read().check_convex()
    except UnsupportedLossError as error:
        raise UnsupportedLossError(
            "A chance constraint needs a margin that is convex in the decisions, such as one "
            "inequality or a union, cp.max(...) >= 0. A list of inequalities that must all hold is "
            f"an intersection: limit the probability of any one of them instead. {error}"
        ) from None
