"""A worst-case risk as numbers: the samples, the loss, the transport cost and the risk measure."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from wdro_cvx._backend.numerics import Array, moments
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.losses.decisions import Decisions
from wdro_cvx.losses.evaluators import Evaluator
from wdro_cvx.proof.sparse_losses import losses_on
from wdro_cvx.risks.measure import RiskMeasure

_LEAST_ROWS = 20  # of each group in a subsample, so that a rare label is still seen
_PROBED_ROWS = 100
_SOLVERS_ZERO = 1e-15  # what a solver returns for 0; a millionth of the smallest unit we promise


@dataclass(frozen=True, eq=False)
class Case:
    """The loss that a group sees with its label kept, or flipped."""

    evaluator: Evaluator
    structure: Any  # of the model's family
    flip_cost: float = 0.0
    flipped: bool = False


@dataclass(frozen=True, eq=False)
class Group:
    """Samples that see the same loss: all of them, or those with one label."""

    rows: Array  # their places among the ball's samples
    data: Array  # ξ, then the labels unless the group has just one
    weights: Array
    cases: tuple[Case, ...] = ()
    #: If rows are means of samples: the longest move that all of those samples can make too.
    reach: float = np.inf

    def take(self, rows: Array, mass: float) -> Group:
        """Some of the rows, reweighted to a total ``mass``."""
        weights = self.weights[rows] * (mass / self.weights[rows].sum())
        return replace(self, rows=self.rows[rows], data=self.data[rows], weights=weights)

    def condensed(self) -> Group:
        """Points with the same mass, mean and covariance, which is all that a quadratic sees.

        They are mean ± √r·(each column of F), for a covariance FFᵀ of rank r.
        """
        if len(self.data) <= 2 * self.data.shape[1]:
            return self
        return self.with_moments(self.weights.sum(), *moments(self.data, self.weights))

    def with_moments(self, mass: float, mean: Array, factor: Array) -> Group:
        offsets = np.sqrt(factor.shape[1]) * factor.T
        data = mean + np.vstack([offsets, -offsets]) if len(offsets) else mean[None]
        return Group(np.arange(len(data)), data, np.full(len(data), mass / len(data)), self.cases)


@dataclass(frozen=True, eq=False)
class Model:
    """sup over the ball of measure(loss(v, ξ)), as a function of the decision vector v."""

    decisions: Decisions
    groups: tuple[Group, ...]
    transport: Transport
    measure: RiskMeasure
    is_convex: bool = True  # in the decisions

    @property
    def count(self) -> int:
        return sum(len(group.data) for group in self.groups)

    @cached_property
    def weights(self) -> Array:
        return np.concatenate([group.weights for group in self.groups])

    @property
    def rows(self) -> Array:
        """The places among the ball's samples, group after group."""
        return np.concatenate([group.rows for group in self.groups])

    def options(self, group: Group) -> list[tuple[Case, Transport]]:
        """The cases that a group can afford, each with the moves left to it."""
        transport = self.transport
        if transport.p < np.inf:
            return [
                (case, transport) for case in group.cases if transport.radius or not case.flip_cost
            ]
        affordable = [case for case in group.cases if case.flip_cost <= transport.radius]
        return [
            (case, replace(transport, radius=transport.radius - case.flip_cost))
            for case in affordable
        ]

    def at_radius(self, radius: float) -> Model:
        return replace(self, transport=replace(self.transport, radius=radius))

    def subsample(self, count: int) -> Model:
        """About ``count`` rows, always the same ones, with each group's mass kept."""
        rng, groups = np.random.default_rng(0), []
        for group in self.groups:
            size = len(group.data)
            wanted = min(size, max(count * size // self.count, _LEAST_ROWS))
            rows = np.sort(rng.choice(size, wanted, replace=False))
            groups.append(group.take(rows, group.weights.sum()))
        return replace(self, groups=tuple(groups))

    def losses(self, v: Array) -> Array:
        """The loss on each sample, group after group."""
        return np.concatenate([losses_on(g.cases[0].evaluator, v, g.data) for g in self.groups])

    def typical_loss(self, v: Array) -> float:
        """The median size of the loss on a few samples."""
        few = ((g.cases[0], g.data[:: len(g.data) // _PROBED_ROWS + 1]) for g in self.groups)
        sizes = np.abs(np.concatenate([losses_on(case.evaluator, v, data) for case, data in few]))
        return float(np.nan_to_num(np.median(sizes), posinf=0))

    def probe(self, v: Array) -> Array:
        """A decision at which the loss has a size: v, unless the loss is 0 on the samples there.

        A loss that vanishes at v = 0 has no unit of its own. Each entry is then chosen to change
        it by about 1, which is free of the units of the data and of each variable. So this suits
        the shape of a first step, and must not set a tolerance.
        """
        few = self.subsample(_PROBED_ROWS)
        zero = np.eye(1, len(v))[0]
        if np.abs(v - zero).max() > _SOLVERS_ZERO or few.losses(zero).any():
            return v
        parts = (g.cases[0].evaluator.decision_gradients(zero, g.data)[1] for g in few.groups)
        rates = np.nan_to_num(np.abs(np.vstack(list(parts))).mean(axis=0), posinf=0)
        generic = np.cos(np.arange(len(v))) / 2 + 0.5  # unequal, so that entries do not cancel
        return np.clip(generic / np.where(rates > 0, rates, 1), *self.decisions.limits())

    def empirical(self, v: Array) -> float:
        """The risk at radius 0."""
        return self.measure.value(self.losses(v), self.weights)
