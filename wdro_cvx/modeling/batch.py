"""Many losses on one ball, recognised at once as maxima of affine pieces."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.expressions import value_of
from wdro_cvx._backend.numerics import Array, blocks
from wdro_cvx.ambiguity.ball import WassersteinBall
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.errors import InvalidInputError
from wdro_cvx.losses.convexity import check_convex
from wdro_cvx.losses.decisions import Decisions
from wdro_cvx.losses.expression import ParsedLoss
from wdro_cvx.losses.pieces import Pieces, affine_pieces
from wdro_cvx.losses.reference import Reference
from wdro_cvx.modeling.recognition import parse
from wdro_cvx.proof.affine_pieces import Suprema, is_local, slope_norms, spectrum_norm, suprema
from wdro_cvx.proof.labels import whole
from wdro_cvx.proof.model import Group
from wdro_cvx.risks.measure import RiskMeasure

# Of a slope's own terms: how nearly a solve makes them cancel, and how nearly constants do.
_SLOPE_NOISE, _ROUNDING = 1e-7, 1e-14


class Tail(NamedTuple):
    """One entry on the samples, after the moves of a local transport."""

    losses: Array
    largest: Array  # each sample's largest piece, among all the batch's
    peaks: Array  # each of the entry's pieces, at its own worst sample


class RiskValues(NamedTuple):
    values: Array
    largest: Array  # each entry's largest piece at its worst sample, whose terms give its size


@dataclass(frozen=True, eq=False)
class Batch:
    parsed: ParsedLoss
    ball: WassersteinBall
    pieces: Pieces
    group: Group  # the samples that have weight, with any labels as columns
    transport: Transport

    @staticmethod
    def read(
        loss: cp.Expression, ball: WassersteinBall, radius: float | None = None
    ) -> Batch | None:
        """The entries are in row-major order. None unless all are maxima of affine pieces."""
        if not isinstance(loss, cp.Expression):
            return None
        parsed = parse(loss if loss.ndim < 2 else cp.vec(loss, order="C"), ball)
        radius = ball.radius if radius is None else radius
        if parsed.uses_labels and ball.flip_cost < np.inf and radius:
            return None
        for parameter in (each for each in parsed.parameters if value_of(each) is None):
            raise InvalidInputError(f"The parameter {parameter.name()} has no value.")
        group, transport = whole(ball._samples, parsed.uses_labels), ball._transport
        if (pieces := affine_pieces(parsed.graph(group.data.shape[1], None))) is None:
            return None
        if not Reference(parsed, transport, group.data, None).agrees(
            lambda *at: pieces.losses(*at).T
        ):
            return None
        transport = replace(transport, radius=radius, region=transport.region if radius else None)
        return Batch(parsed, ball, pieces, group, transport)

    @property
    def size(self) -> int:
        return len(self.pieces.counts)

    @property
    def decisions(self) -> Decisions:
        return self.parsed.decisions

    @property
    def origin(self) -> Array:
        """v with every decision at 0."""
        return np.eye(1, self.decisions.size)[0]

    @cached_property
    def data_sizes(self) -> Array:
        """How large each column of the data is, or can become at the cost of the radius."""
        steps = self.transport.radius * np.abs(self.transport.matrix).max(axis=1)
        sizes = np.abs(self.group.data).max(axis=0)
        return sizes + np.pad(steps, (0, len(sizes) - len(steps)))

    def check_convex(self) -> None:
        if not self.decisions.is_affine:
            check_convex(self.parsed, self.ball, None)

    def terms(self, v: Array) -> Array:
        """The size of each piece's terms, against which to judge its sign."""
        slopes, offsets = self.pieces.terms(np.abs(v))
        return slopes @ self.data_sizes + offsets

    def suprema(self, v: Array, sign: float = 1.0) -> Suprema:
        """Of each piece, or of its negation."""
        slopes, offsets = self.pieces.forms.at(v)
        shares = np.where(self.pieces.has_fixed_slope, _ROUNDING, _SLOPE_NOISE)
        noise = shares[:, None] * self.pieces.terms(np.abs(v))[0][:, : self.transport.size]
        return suprema(self.transport, sign * slopes, sign * offsets, self.group.data, noise)

    @property
    def is_closed_form(self) -> Array:
        """For each entry, whether its value in ``risk_bounds`` is exact.

        For 1 < p < inf every sample must gain at the same rate, as under an absolute value.
        """
        transport, pieces = self.transport, self.pieces
        if transport.region is not None or transport.p == 1 or is_local(transport):
            return np.full(self.size, transport.region is None)
        slopes, width = pieces.forms.slopes, pieces.forms.width
        firsts = pieces.take(pieces.starts[pieces.owners]).slopes
        differs = [
            np.bincount(
                (slopes + firsts * sign).compact().rows // width, minlength=len(pieces.owners)
            )
            for sign in (1.0, -1.0)
        ]
        return pieces.largest(np.minimum(*differs)) == 0

    def risk_bounds(self, v: Array, measure: RiskMeasure) -> RiskValues:
        """At least each entry's worst case: its empirical risk plus a Lipschitz regulariser."""
        transport, (slopes, offsets) = self.transport, self.moved_pieces(v)
        risks, peaks = np.empty(self.size), np.empty(len(offsets))
        for entry in range(self.size):
            losses, _, peaks[self.pieces.of(entry)] = self.tail(slopes, offsets, entry)
            risks[entry] = measure.value(losses, self.group.weights)
        if not is_local(transport):
            steepest = self.pieces.largest(slope_norms(transport, slopes))
            risks += transport.radius * spectrum_norm(measure, transport.p) * steepest
        return RiskValues(risks, self.pieces.argmax(peaks))

    def moved_pieces(self, v: Array) -> tuple[Array, Array]:
        """Slopes and offsets. For p = inf, the offsets include the gain of a free move."""
        slopes, offsets = self.pieces.forms.at(v)
        if is_local(self.transport):
            offsets = offsets + self.transport.radius * slope_norms(self.transport, slopes)
        return slopes, offsets

    def tail(self, slopes: Array, offsets: Array, entry: int) -> Tail:
        own, data = self.pieces.of(entry), self.group.data
        losses, largest = np.empty(len(data)), np.full(len(data), own.start)
        if own.stop - own.start == 1:
            losses = data @ slopes[own.start] + offsets[own.start]
            return Tail(losses, largest, losses.max(keepdims=True))
        peaks = np.full(own.stop - own.start, -np.inf)
        for rows in blocks(len(data), len(peaks)):
            table = data[rows] @ slopes[own].T + offsets[own]
            losses[rows], largest[rows] = table.max(axis=1), own.start + table.argmax(axis=1)
            np.maximum(peaks, table.max(axis=0), out=peaks)
        return Tail(losses, largest, peaks)
