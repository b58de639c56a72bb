"""Any loss as a function of a batch: of decisions and data, or of data at fixed decisions."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from wdro_cvx._backend.numerics import Array, blocks, product
from wdro_cvx.losses.functions import LogSumExp, Range
from wdro_cvx.losses.graph import Graph
from wdro_cvx.losses.ranges import Curvature, curvature, enclose

_ONE = np.ones(1)
_SMALL_BATCH = 30_000  # entries of the state that cost less to evaluate than the graph to freeze


class FixedLoss(Protocol):
    """A loss at fixed decisions. A row of data is ξ, then any label columns."""

    def values(self, data: Array) -> Array: ...

    def gradients(self, data: Array) -> tuple[Array, Array]:
        """The values, and the gradients in ξ."""

    def branches(self) -> list[FixedLoss]:
        """Losses whose maximum is this one."""

    def forms(self) -> Array | None:
        """A matrix A such that the loss sees ξ only through Aξ, if one is known."""

    def curvature(self, box: Range, basis: Array) -> Curvature:
        """Over a box of data, in the coordinates t of steps basis @ t."""

    def gradient_bounds(self, box: Range, basis: Array) -> Array | None:
        """Vectors, one of which is at least as long as any gradient, in any of our norms."""

    def upper_bound(self, box: Range) -> float:
        """At least the loss anywhere in the box."""

    def majorants(self, centres: Array, basis: Array, halves: Array, box: Range) -> Range:
        """Planes (height, slope) above the loss at centre + basis @ t in the box, |t| ≤ half."""


class Evaluator(Protocol):
    """A loss as a function of the decision vector v too."""

    def at(self, v: Array) -> FixedLoss: ...

    def decision_gradients(self, v: Array, data: Array) -> tuple[Array, Array]:
        """The values, and each row's gradient in v."""

    def weighted(self, v: Array, data: Array, weights: Array) -> tuple[float, Array]:
        """The weighted sum of the values, and its gradient in v."""
        value, gradient, used = 0.0, np.zeros(len(v)), np.flatnonzero(weights)
        for part in blocks(len(used), len(v)):
            rows = part if len(used) == len(data) else used[part]
            values, gradients = self.decision_gradients(v, data[rows])
            value, gradient = value + weights[rows] @ values, gradient + weights[rows] @ gradients
        return value, gradient


@dataclass(frozen=True, eq=False)
class GraphLoss(Evaluator):
    graph: Graph
    size: int  # of ξ

    def at(self, v: Array) -> FixedLoss:
        return FixedGraphLoss(self.graph, self.size, v)

    def decision_gradients(self, v: Array, data: Array) -> tuple[Array, Array]:
        return self.graph.derivatives(v, data, slice(0, len(v)))


@dataclass(frozen=True, eq=False)
class FixedGraphLoss:
    source: Graph
    size: int
    v: Array

    @cached_property
    def graph(self) -> Graph:
        """With the decisions folded into its sparse maps."""
        return self.source if len(self.v) == 1 else self.source.freeze(self.v)

    def _cheapest(self, data: Array) -> tuple[Graph, Array]:
        is_small = len(data) * self.source.width < _SMALL_BATCH and "graph" not in vars(self)
        return (self.source, self.v) if is_small else (self.graph, _ONE)

    def values(self, data: Array) -> Array:
        graph, v = self._cheapest(data)
        return graph.values(v, data)

    def gradients(self, data: Array) -> tuple[Array, Array]:
        graph, v = self._cheapest(data)
        return graph.derivatives(v, data, slice(len(v), len(v) + self.size))

    def branches(self) -> list[FixedLoss]:
        return [FixedGraphLoss(graph, self.size, _ONE) for graph in self.graph.branches()]

    def forms(self) -> Array:
        parts = [matrix[:, 1 : 1 + self.size] for matrix in self.graph.matrices]
        return np.vstack([part[np.diff(part.indptr) > 0].toarray() for part in parts])

    def curvature(self, box: Range, basis: Array) -> Curvature:
        return curvature(self.graph, box, basis)

    def gradient_bounds(self, box: Range, basis: Array) -> Array:
        layers = self.graph.layers
        enclosures = enclose(self.graph, (box[0][None], box[1][None]), basis)
        if len(layers) == 1 == len(layers[0].outputs) and isinstance(layers[0].function, LogSumExp):
            # A softmax's gradient is a mixture of its inputs', which intervals would miss.
            weights = self.graph.output.pull_back(_ONE, self.graph.width)
            inner = weights[layers[0].outputs] * enclosures[0].slopes[0][:, 0]
            return weights[1 : 1 + self.size] @ basis + inner
        low, high = enclosures[-1].slopes
        return np.maximum(-low, high)[0]

    def upper_bound(self, box: Range) -> float:
        output = enclose(self.graph, (box[0][None], box[1][None]), np.zeros((self.size, 1)))[-1]
        return float(output.values[1][0, 0])

    def majorants(self, centres: Array, basis: Array, halves: Array, box: Range) -> Range:
        parts = blocks(len(centres), self.graph.width * basis.shape[1])
        planes = [self._majorants(centres[part], basis, halves[part], box) for part in parts]
        return np.concatenate([p[0] for p in planes]), np.concatenate([p[1] for p in planes])

    @np.errstate(all="ignore")
    def _majorants(self, centres: Array, basis: Array, halves: Array, box: Range) -> Range:
        """By the mean value theorem, or by the range of values where that is lower."""
        reach = np.zeros_like(centres)
        reach[:, : self.size] = halves @ np.abs(basis.T)
        # Rounding must not take a cell on a side of the support out of the loss's domain.
        low, high = np.minimum(box[0], centres), np.maximum(box[1], centres)
        box = np.maximum(centres - reach, low), np.minimum(centres + reach, high)
        output = enclose(self.graph, box, basis, (centres, halves))[-1]
        low, high, top = output.slopes[0][0], output.slopes[1][0], output.values[1][0]
        height = self.values(centres) + product((high - low) / 2, halves).sum(axis=1)
        is_lower = np.isfinite(height) & (height < top)
        return np.where(is_lower, height, top), np.where(is_lower[:, None], (low + high) / 2, 0.0)
