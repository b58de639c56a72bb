"""A risk as numbers: everything the layers below the modelling interface work from."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from wdro_cvx._backend.numerics import Array, moments
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.losses.decisions import Decisions
from wdro_cvx.losses.evaluators import Evaluator
from wdro_cvx.risks.measure import RiskMeasure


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

    def take(self, rows: Array, mass: float) -> Group:
        """Some of the rows, reweighted to a total ``mass``."""
        weights = self.weights[rows]
        return Group(self.rows[rows], self.data[rows], weights * (mass / weights.sum()), self.cases)

    def condensed(self) -> Group:
        """A few points with the same mass, mean and covariance: all that a quadratic sees."""
        if len(self.data) <= 2 * self.data.shape[1]:
            return self
        mean, factor = moments(self.data, self.weights)
        arms = np.sqrt(factor.shape[1]) * factor.T
        data = mean + np.vstack([arms, -arms]) if len(arms) else mean[None]
        weights = np.full(len(data), self.weights.sum() / len(data))
        return Group(np.arange(len(data)), data, weights, self.cases)


@dataclass(frozen=True, eq=False)
class Model:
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
            wanted = min(size, max(count * size // self.count, 20))
            rows = np.sort(rng.choice(size, wanted, replace=False))
            groups.append(group.take(rows, group.weights.sum()))
        return replace(self, groups=tuple(groups))

    def losses(self, v: Array) -> Array:
        """The loss on each sample, group after group."""
        return np.concatenate([g.cases[0].evaluator.at(v).values(g.data) for g in self.groups])

    def probe(self, v: Array) -> Array:
        """A decision at which to learn the loss's size: v, unless v is 0 and so is the loss."""
        if np.abs(v[1:]).max(initial=0) > 1e-6 or self.subsample(100).losses(v.round()).any():
            return v
        return np.clip(np.cos(np.arange(len(v))) / 2 + 0.5, *self.decisions.limits())

    def empirical(self, v: Array) -> float:
        return self.measure.value(self.losses(v), self.weights)
