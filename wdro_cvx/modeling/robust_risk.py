"""A loss, a ball and a risk robust_risk, read into numbers at the current radius and parameters."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.numerics import Array, allowed_gap
from wdro_cvx.ambiguity.ball import WassersteinBall
from wdro_cvx.ambiguity.samples import Samples
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.errors import InfiniteRiskError, InvalidInputError, UnsupportedLossError
from wdro_cvx.families import LOSS_FAMILIES
from wdro_cvx.families.family import Family
from wdro_cvx.losses.decisions import Decisions
from wdro_cvx.losses.evaluators import Evaluator, GraphLoss
from wdro_cvx.losses.expression import ParsedLoss, show
from wdro_cvx.losses.polynomials import expand
from wdro_cvx.losses.smooth import NumpyLoss, SmoothLoss
from wdro_cvx.proof.bounds import RiskBounds, SearchOptions
from wdro_cvx.proof.labels import MAX_CLASSES, by_label, whole
from wdro_cvx.proof.model import Case, Group, Model
from wdro_cvx.risks.expectation import Expectation
from wdro_cvx.risks.measure import RiskMeasure

Label = Array | None  # None where the labels, if any, are columns of the data


@dataclass(frozen=True, eq=False)
class Recognized:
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

    def bound(self, goal: SearchOptions, v: Array | None = None) -> RiskBounds:
        """The worst case, when its distribution is not wanted."""
        v = self.model.decisions.value() if v is None else v
        return self.family.worst_case(self.condensed, v, goal)

    def is_saturated(self, bounds: RiskBounds, v: Array | None = None) -> bool:
        """Whether no larger radius would change this worst case."""
        transport = self.model.transport
        if transport.p < np.inf or not transport.radius:
            return bounds.saturated
        for factor in (1.5, 1e4):  # for p = inf there is no price to tell
            try:
                wider = self.at_radius(factor * transport.radius).bound(
                    SearchOptions(prove=False), v
                )
            except InfiniteRiskError:
                return False
            if wider.lower - bounds.lower > allowed_gap(bounds.lower, bounds.magnitude, 1e-8):
                return False
        return True


class RobustRisk:
    """What a risk stands for. It keeps its last recognized, which a new radius does not undo."""

    def __init__(
        self,
        name: str,
        loss: cp.Expression | SmoothLoss,
        ball: WassersteinBall,
        families: tuple[Family, ...],
        measure: RiskMeasure | None = None,
        *,
        is_regularised: bool = False,
    ) -> None:
        self.is_regularised = is_regularised
        self.name, self.loss, self.ball, self.families = name, loss, ball, families
        self.measure = measure or Expectation()
        self._by_zero_radius: dict[bool, tuple[list[bytes], Recognized]] = {}

    def __getstate__(self) -> dict[str, Any]:
        kept = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        return kept | {"_by_zero_radius": {}}

    def around(self, samples: Samples, radius: float) -> RobustRisk:
        """The same robust_risk with another centre and radius."""
        robust_risk = copy.copy(self)
        robust_risk.ball = self.ball._around(samples, radius)
        return robust_risk

    @property
    def unregularised(self) -> RobustRisk:
        """With the plain Wasserstein worst case, if this one is entropic."""
        if not self.is_regularised:
            return self
        return RobustRisk("expectation", self.loss, self.ball, LOSS_FAMILIES)

    @cached_property
    def _parsed(self) -> ParsedLoss | None:
        return None if isinstance(self.loss, SmoothLoss) else ParsedLoss(self.loss, self.ball)

    @property
    def variables(self) -> list[cp.Variable]:
        if self._parsed:
            return self._parsed.variables
        return [] if self.loss.theta is None else [self.loss.theta]

    @property
    def parameters(self) -> list[cp.Parameter]:
        return self._parsed.parameters if self._parsed else []

    def read(self, radius: float | None = None) -> Recognized:
        radius = self.ball.radius if radius is None else radius
        for parameter in (each for each in self.parameters if each.value is None):
            raise InvalidInputError(f"The parameter {parameter.name()} has no value.")
        key = [_bytes(each.value) for each in self.parameters]
        if self._by_zero_radius.get(radius == 0, (None,))[0] != key:
            self._by_zero_radius[radius == 0] = key, self._read(self._transport(radius))
        return self._by_zero_radius[radius == 0][1].at_radius(radius)

    def _transport(self, radius: float) -> Transport:
        transport = self.ball._transport
        if radius:
            return replace(transport, radius=radius)
        return Transport(np.inf, np.inf, 0.0, np.zeros(transport.size), None)  # nothing moves

    @cached_property
    def _groups(self) -> list[tuple[Label, Group]]:
        parsed, samples = self._parsed, self.ball._samples
        uses_labels = parsed.uses_labels if parsed else samples.labels is not None
        flips = uses_labels and self.ball.flip_cost < np.inf
        classes = by_label(samples) if flips or (parsed and parsed.is_nonlinear_in_labels) else None
        return list(classes) if classes else [(None, whole(samples, uses_labels))]

    def _read(self, transport: Transport) -> Recognized:
        flip_cost, parsed = self.ball.flip_cost, self._parsed
        sides = [
            [label] if label is None or flip_cost == np.inf else [label, -label]
            for label, _ in self._groups
        ]
        labels = {_bytes(label): label for each in sides for label in each}
        columns = self._groups[0][1].data.shape[1]
        evaluators = {
            key: self._evaluator(label, columns, transport) for key, label in labels.items()
        }
        family, structures, obstacle = self._recognize(evaluators, columns, transport)

        def case(label: Label, flipped: bool) -> Case:
            evaluator, structure = evaluators[_bytes(label)], structures.get(_bytes(label))
            return Case(
                family.wrap(evaluator, structure), structure, flip_cost if flipped else 0.0, flipped
            )

        groups = tuple(
            replace(group, cases=tuple(case(label, k > 0) for k, label in enumerate(each)))
            for (_, group), each in zip(self._groups, sides, strict=True)
        )
        decisions = parsed.decisions if parsed else Decisions(self.variables)
        is_convex = bool(parsed or self.loss.convex or not self.variables)
        model = Model(decisions, groups, transport, self.measure, is_convex)

        def check_convex() -> None:
            # An exact structure is convex in v by its form, even where cvxpy's rules fall short.
            if parsed and not (structures and family.is_convex and decisions.is_affine):
                for label in labels.values():
                    parsed.check_convex(label)

        return Recognized(family, model, family.condense(model), obstacle, check_convex)

    def _evaluator(self, label: Label, columns: int, transport: Transport) -> Evaluator:
        if self._parsed:
            return GraphLoss(self._parsed.graph(columns, label), transport.size)
        data, labels = self._groups[0][1].data, self.ball._samples.labels
        shape = None if labels is None else labels.shape[1:]
        return NumpyLoss(self.loss, transport, data[:: len(data) // 64 + 1], label, shape)

    def _recognize(
        self, evaluators: dict[bytes, Evaluator], columns: int, transport: Transport
    ) -> tuple[Family, dict[bytes, Any], str | None]:
        """The first family that fits the loss under every label."""
        graphs = {
            key: each.graph for key, each in evaluators.items() if isinstance(each, GraphLoss)
        }
        polynomials = {key: expand(graph) for key, graph in graphs.items()}
        obstacle = None
        for family in self.families if transport.radius else self.unregularised.families:
            if family.recognize is None:
                return family, {}, obstacle
            found = {key: family.recognize(p, columns, transport) for key, p in polynomials.items()}
            if found and None not in found.values():
                reasons = (family.obstacle(each, transport) for each in found.values())
                if (reason := next(filter(None, reasons), None)) is None:
                    return family, found, None
                obstacle = obstacle or reason
        many = self._groups[0][0] is None and self._parsed and self._parsed.is_nonlinear_in_labels
        raise UnsupportedLossError(
            f"{self.name} cannot handle {show(self.loss)}: "
            + (obstacle or "it must be built from affine functions of ξ, maxima and minima")
            + (f", and y must take at most {MAX_CLASSES} values." if many else ".")
        )


def _bytes(value: Any) -> bytes:
    dense = value.toarray() if hasattr(value, "toarray") else value
    return b"" if value is None else (np.asarray(dense) + 0.0).tobytes()
