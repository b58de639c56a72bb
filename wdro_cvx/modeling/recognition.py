"""Finding the family of a loss."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.numerics import Array, allowed_gap
from wdro_cvx.ambiguity.ball import WassersteinBall
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.errors import InfiniteRiskError
from wdro_cvx.families import LOSS_FAMILIES
from wdro_cvx.families.family import Family
from wdro_cvx.losses.atoms import RULES
from wdro_cvx.losses.decisions import Decisions
from wdro_cvx.losses.evaluators import Evaluator, GraphLoss
from wdro_cvx.losses.expression import ParsedLoss
from wdro_cvx.losses.graph import Graph
from wdro_cvx.losses.polynomials import expand
from wdro_cvx.losses.reference import Reference
from wdro_cvx.modeling.recourse import with_recourse
from wdro_cvx.proof.bounds import RiskBounds, SearchOptions
from wdro_cvx.proof.model import Case, Model

_RULES = RULES | {name: rule for family in LOSS_FAMILIES for name, rule in family.atoms.items()}
_WIDER = (1.5, 1e4)  # radii at which to look for a larger worst case: a near one and a far one
_NO_GAIN = 1e-8  # relative: below it, a larger radius is taken to change nothing


@dataclass(frozen=True, eq=False)
class Recognized:
    """A risk in numbers, with the family that its loss belongs to."""

    family: Family
    model: Model
    condensed: Model  # has the same value, but its worst case is not one of the ball's samples
    obstacle: str | None  # why a recognised structure went to a more general family
    check_convex: Callable[[], None]

    @property
    def structure(self) -> str:
        return str(self.model.groups[0].cases[0].structure or "a general function of ξ")

    @property
    def program_obstacle(self) -> str | None:
        """Why there is no exact finite program."""
        if self.family.program is None:
            return self.obstacle or "its family has no finite program"
        return self.family.program_obstacle(self.model)

    def at_radius(self, radius: float) -> Recognized:
        return replace(
            self, model=self.model.at_radius(radius), condensed=self.condensed.at_radius(radius)
        )

    def bound(self, options: SearchOptions, v: Array | None = None) -> RiskBounds:
        """The worst case, when its distribution is not wanted."""
        v = self.model.decisions.value() if v is None else v
        return self.family.worst_case(self.condensed, v, options)

    def is_saturated(self, bounds: RiskBounds, v: Array | None = None) -> bool:
        """Whether no larger radius would change this worst case."""
        transport = self.model.transport
        if transport.p < np.inf or not transport.radius:
            return bounds.saturated
        for factor in _WIDER:  # for p = inf there is no multiplier to tell
            try:
                wider = self.at_radius(factor * transport.radius).bound(
                    SearchOptions(prove=False), v
                )
            except InfiniteRiskError:
                return False
            if wider.lower - bounds.lower > allowed_gap(bounds.lower, bounds.magnitude, _NO_GAIN):
                return False
        return True


@dataclass(frozen=True, eq=False)
class Match:
    """A family, and the loss in its terms under each label. It does not depend on the samples."""

    family: Family
    cases: dict[bytes, Case]
    obstacle: str | None


def parse(loss: cp.Expression, ball: WassersteinBall) -> ParsedLoss:
    """With the atoms that the families bring. Any family may then take a loss that has them."""
    return ParsedLoss(with_recourse(loss), ball, _RULES)


def first_match(
    families: Sequence[Family],
    evaluators: dict[bytes, Evaluator],
    references: list[Reference],
    transport: Transport,
    decisions: Decisions,
) -> Match | str:
    """The first family that fits the loss under every label, or the reason why none does.

    It must have cvxpy's values at the references' points. A loss in numpy has no references.
    """
    graphs = [each.graph for each in evaluators.values() if isinstance(each, GraphLoss)]
    polynomials, obstacle = [expand(graph) for graph in graphs], None
    for family in (each for each in families if each.applies(transport)):
        structures: list[Any] = [None] * len(evaluators)
        if family.recognize:
            structures = [family.recognize(p, graphs[0].columns, transport) for p in polynomials]
            if not structures or any(
                s is None or not family.fits(s, decisions) for s in structures
            ):
                continue
        reasons = (family.obstacle(each, transport) for each in structures)
        reason = next(filter(None, reasons), None) or _mismatch(structures, graphs, references)
        if reason is None:
            cases = {
                key: Case(family.wrap(evaluator, structure), structure)
                for (key, evaluator), structure in zip(evaluators.items(), structures, strict=True)
            }
            return Match(family, cases, obstacle)
        obstacle = obstacle or reason
    return obstacle or "it must be built from affine functions of ξ, maxima and minima"


def _mismatch(
    structures: list[Any], graphs: list[Graph], references: list[Reference]
) -> str | None:
    """Where a structure does not give the whole loss, its family works from the graph."""
    for structure, graph, reference in zip(structures, graphs, references, strict=False):
        if not reference.agrees(getattr(structure, "losses", graph.values)):
            return (
                f"read as {structure or 'a graph'}, it does not have the values that cvxpy gives "
                "it. Check any sign that it declares with a wrap atom, or use a wd.SmoothLoss"
            )
    return None
