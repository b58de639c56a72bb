"""A loss, a ball and a risk measure, read into numbers at the current radius and parameters."""

from __future__ import annotations

import copy
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.expressions import flat, show, value_of
from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.ball import Data, WassersteinBall
from wdro_cvx.ambiguity.samples import MAX_CLASSES, Samples
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.errors import InvalidInputError, UnsupportedLossError
from wdro_cvx.families import LOSS_FAMILIES
from wdro_cvx.families.family import Family
from wdro_cvx.losses.convexity import check_convex
from wdro_cvx.losses.decisions import Decisions
from wdro_cvx.losses.evaluators import Evaluator, GraphLoss
from wdro_cvx.losses.expression import ParsedLoss
from wdro_cvx.losses.reference import Reference
from wdro_cvx.losses.smooth import NumpyLoss, SmoothLoss
from wdro_cvx.modeling.recognition import Match, Recognized, first_match, parse
from wdro_cvx.proof.labels import by_label, whole
from wdro_cvx.proof.model import Group, Model
from wdro_cvx.risks.expectation import Expectation
from wdro_cvx.risks.measure import RiskMeasure

Label = Array | None  # None where the labels, if any, are columns of the data

_TRIAL_ROWS = 64  # on which a loss in numpy is tried out


class RobustRisk:
    """What a risk stands for. Its loss is recognised again only when a parameter changes."""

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
        self._forget()

    def _forget(self) -> None:
        self._samples: Samples | None = None
        self._chunked: Any = None  # what the passes over Dask samples have learnt
        self._groups: list[tuple[list[Label], Group]] = []
        # Both are kept by whether the radius is 0, with the parameters' values that they are for.
        self._last: dict[bool, tuple[list[bytes], Recognized]] = {}
        self._matches: dict[bool, tuple[list[bytes], Match]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._forget()

    def around(self, samples: Data, radius: float) -> RobustRisk:
        """The same risk with another centre and radius."""
        robust_risk = copy.copy(self)
        robust_risk.ball = self.ball._around(samples, radius)
        robust_risk._parsed, robust_risk._matches = self._parsed, self._matches
        return robust_risk

    def on(self, groups: list[Group]) -> RobustRisk:
        """The same risk in the same ball, with other rows for each of the groups last read."""
        robust_risk = copy.copy(self)
        robust_risk._parsed, robust_risk._matches = self._parsed, self._matches
        robust_risk._samples, pairs = self._samples, zip(self._groups, groups, strict=True)
        robust_risk._groups = [(labels, group) for (labels, _), group in pairs]
        return robust_risk

    @property
    def unregularised(self) -> RobustRisk:
        """With the plain Wasserstein worst case, if this one is entropic."""
        if not self.is_regularised:
            return self
        return RobustRisk("expectation", self.loss, self.ball, LOSS_FAMILIES)

    @cached_property
    def _parsed(self) -> ParsedLoss | None:
        return None if isinstance(self.loss, SmoothLoss) else parse(self.loss, self.ball)

    @property
    def _decisions(self) -> Decisions:
        return self._parsed.decisions if self._parsed else Decisions(self.variables)

    @property
    def variables(self) -> list[cp.Variable]:
        return (self._parsed or self.loss).variables

    @property
    def parameters(self) -> list[cp.Parameter]:
        """All that the loss depends on: in thresholds, exponents and variables' bounds too."""
        return self._parsed.parameters if self._parsed else []

    def read(self, radius: float | None = None) -> Recognized:
        radius = self.ball.radius if radius is None else radius
        if self._samples is not self.ball._samples:
            self._samples, self._groups = self.ball._samples, self._split_by_label()
            self._last = {}
        values, is_still = [_value_as_bytes(each) for each in self.parameters], radius == 0
        if self._last.get(is_still, (None,))[0] != values:
            self._last[is_still] = values, self._read(self._transport(radius), values)
        return self._last[is_still][1].at_radius(radius)

    def _transport(self, radius: float) -> Transport:
        transport = self.ball._transport
        if radius:
            return replace(transport, radius=radius)
        return Transport(np.inf, np.inf, 0.0, np.zeros(transport.size), None)  # nothing moves

    def _split_by_label(self) -> list[tuple[list[Label], Group]]:
        """Each group, with the labels that it can end up with: its own, then the flipped one."""
        parsed, samples = self._parsed, self.ball._samples
        uses_labels = parsed.uses_labels if parsed else samples.labels is not None
        flips = uses_labels and self.ball.flip_cost < np.inf
        classes = by_label(samples) if flips or (parsed and parsed.is_nonlinear_in_labels) else None
        if not classes:
            return [([None], whole(samples, uses_labels))]
        return [([y, -y] if flips else [y], group) for y, group in classes]

    def _read(self, transport: Transport, values: list[bytes]) -> Recognized:
        parsed = self._parsed
        labels = {_bytes(y): y for sides, _ in self._groups for y in sides}
        before, match = self._matches.get(transport.radius == 0, (None, None))
        # A loss in numpy keeps some of the samples that it was tried out on.
        if not (parsed and match and before == values and labels.keys() <= match.cases.keys()):
            match = self._match(labels, transport)
            self._matches[transport.radius == 0] = values, match
        flip = partial(replace, flip_cost=self.ball.flip_cost, flipped=True)
        groups = []
        for sides, group in self._groups:
            own, *others = (match.cases[_bytes(y)] for y in sides)
            groups.append(replace(group, cases=(own, *map(flip, others))))
        decisions = self._decisions
        is_convex = bool(parsed or self.loss.convex or not self.variables)
        model = Model(decisions, tuple(groups), transport, self.measure, is_convex)
        family = match.family
        # An exact structure is convex in v by its form, even where cvxpy's rules fall short.
        is_evident = bool(family.recognize and family.is_convex and decisions.is_affine)
        doubtful = [] if is_evident else list(labels.values())
        # No method: that cycle would keep a dropped risk's samples until a garbage collection.
        check = cache(partial(_check_convex, parsed, self.loss, self.ball, doubtful))
        return Recognized(family, model, family.condense(model), match.obstacle, check)

    def _match(self, labels: dict[bytes, Label], transport: Transport) -> Match:
        parsed, data = self._parsed, self._groups[0][1].data
        evaluators = {key: self._evaluator(y, data, transport) for key, y in labels.items()}
        references = [
            Reference(parsed, self.ball._transport, data, y) for y in labels.values() if parsed
        ]
        families = self.families if transport.radius else self.unregularised.families
        match = first_match(families, evaluators, references, transport, self._decisions)
        if isinstance(match, Match):
            return match
        many = b"" in labels and parsed and parsed.is_nonlinear_in_labels
        raise UnsupportedLossError(
            f"{self.name} cannot handle {show(self.loss)}: {match}"
            + (f", and y must take at most {MAX_CLASSES} values." if many else ".")
        )

    def _evaluator(self, label: Label, data: Array, transport: Transport) -> Evaluator:
        if self._parsed:
            return GraphLoss(self._parsed.graph(data.shape[1], label), transport.size)
        samples, rows = self.ball._samples, data[:: len(data) // _TRIAL_ROWS + 1]
        label_shape = None if samples.labels is None else samples.labels.shape[1:]
        return NumpyLoss(self.loss, transport, rows, label, label_shape, samples.shape)


def _check_convex(
    parsed: ParsedLoss | None,
    loss: cp.Expression | SmoothLoss,
    ball: WassersteinBall,
    labels: list[Label],
) -> None:
    if parsed is None or isinstance(loss, SmoothLoss):
        return
    for label in labels:
        check_convex(parsed, ball, label)
    y, values = ball._y, ball._samples.labels
    if parsed.y is not y and loss.is_nonneg() and not parsed.loss.is_nonneg():
        assert y is not None and values is not None
        if values.min() < 0 if y.is_nonneg() else values.max() > 0:
            raise InvalidInputError(
                "The loss's sign rests on the sign that y had when the ball was made, which "
                "the new labels do not have. Make a new ball."
            )


def _bytes(value: Any) -> bytes:
    return b"" if value is None else (flat(value) + 0.0).tobytes()  # adding 0 makes −0 into 0


def _value_as_bytes(parameter: cp.Parameter) -> bytes:
    if (value := value_of(parameter)) is None:
        raise InvalidInputError(f"The parameter {parameter.name()} has no value.")
    return _bytes(value)
