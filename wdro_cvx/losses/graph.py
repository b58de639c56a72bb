"""A loss as layers of sparse maps and non-linear functions, evaluated on whole batches."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array, blocks, product
from wdro_cvx.losses.functions import (
    LOGISTIC,
    Function,
    LogSumExp,
    Maximum,
    Product,
    arguments,
    needs_nonneg,
)

_FEW_PRODUCTS = 4_000  # numpy does this many in the time that scipy takes to build a matrix
_MAX_BRANCHES = 256  # nested maxima can have exponentially many, and each is searched on its own


@dataclass(frozen=True, eq=False)
class Layer:
    """One function, applied to many affine maps of the state."""

    function: Function
    inputs: Linear  # arity rows for each output
    outputs: Array  # the places in the state that it fills


@dataclass(frozen=True, eq=False)
class Graph:
    """A function of the state [decisions v | one row of data | the layers' outputs]; v[0] is 1."""

    decisions: int
    columns: int
    width: int
    layers: tuple[Layer, ...]
    output: Linear

    @property
    def data_slice(self) -> slice:
        return slice(self.decisions, self.decisions + self.columns)

    @cached_property
    def matrices(self) -> list[sp.csr_array]:
        """Each layer's input map, then the output's."""
        return [each.matrix(self.width) for each in self._maps]

    @cached_property
    def _maps(self) -> list[Linear]:
        return [*(layer.inputs for layer in self.layers), self.output]

    @cached_property
    def _transposes(self) -> list[sp.csr_array]:
        return [matrix.T.tocsr() for matrix in self.matrices]

    def _map(self, k: int, batch: Array, *, transposed: bool = False) -> Array:
        """``matrices[k] @ batch``."""
        each = self._maps[k]
        is_cheap = "matrices" not in vars(self) and each.vals.size * batch.shape[1] <= _FEW_PRODUCTS
        if not (is_cheap and np.isfinite(batch.sum())):  # triplets that cancel would make inf NaN
            return (self._transposes if transposed else self.matrices)[k] @ batch
        targets, sources = (each.cols, each.rows) if transposed else (each.rows, each.cols)
        height, count = self.width if transposed else each.height, batch.shape[1]
        places = (targets[:, None] * count + np.arange(count)).ravel()
        sums = np.bincount(places, (each.vals[:, None] * batch[sources]).ravel(), height * count)
        return sums.reshape(height, count).astype(float, copy=False)

    def forward(self, v: Array, data: Array) -> tuple[Array, list[Array]]:
        """The values on a batch, and each layer's inputs."""
        state = np.zeros((self.width, len(data)))
        state[: self.decisions], state[self.data_slice] = v[:, None], data.T
        inputs = []
        with np.errstate(all="ignore"):
            for k, layer in enumerate(self.layers):
                x = self._map(k, state)
                if needs_nonneg(layer.function) and (x < 0).any():
                    x = arguments(layer.function, self.matrices[k], state)
                inputs.append(x.reshape(len(layer.outputs), -1, len(data)))
                state[layer.outputs] = layer.function.value(inputs[-1])
        return self._map(-1, state)[0], inputs

    def values(self, v: Array, data: Array) -> Array:
        values = np.empty(len(data))
        for rows in blocks(len(data), self.width):
            values[rows] = self.forward(v, data[rows])[0]
        return values

    def derivatives(self, v: Array, data: Array, wanted: slice) -> tuple[Array, Array]:
        """The values, and each row's gradient in part of the state."""
        values, gradients = np.empty(len(data)), np.empty((len(data), wanted.stop - wanted.start))
        for rows in blocks(len(data), self.width):
            values[rows], inputs = self.forward(v, data[rows])
            count = rows.stop - rows.start
            adjoint = self._map(-1, np.ones((1, count)), transposed=True)
            with np.errstate(all="ignore"):
                for k, layer in reversed(list(enumerate(self.layers))):
                    outer, inner = adjoint[layer.outputs, None], layer.function.slope(inputs[k])
                    through = outer * inner
                    if not np.isfinite(through.sum()):
                        through = product(outer, inner)  # as at the tip of a norm
                    adjoint += self._map(k, through.reshape(-1, count), transposed=True)
            gradients[rows] = adjoint[wanted].T
        return values, gradients

    def freeze(self, v: Array) -> Graph:
        """The loss at fixed decisions: products with them become sparse maps of the data."""
        builder = GraphBuilder(1, self.columns)
        state = Linear.stack([Linear.constant(v), builder.data])
        state = state.place(np.arange(state.height), self.width)
        for layer in self.layers:
            outputs = builder.apply(layer.function, layer.inputs.substitute(state))
            state = state + outputs.place(layer.outputs, self.width)
        return builder.finish(self.output.substitute(state))

    def branches(self) -> list[Graph]:
        """Graphs whose maximum is this one, split for as long as they end in one maximum."""
        found: list[Graph] = []
        pending = [self]
        while pending and len(found) + len(pending) <= _MAX_BRANCHES:
            options = (graph := pending.pop())._options()
            found += [] if options else [graph]
            pending += reversed(options)
        return [self] if pending else found

    def _options(self) -> list[Graph]:
        """The graph with each input of its last maximum in that one's place, if it has just one."""
        weights = self.output.pull_back(np.ones(1), self.width)
        maxima = [
            (layer, entry)
            for layer in self.layers
            if isinstance(layer.function, Maximum)
            for entry in np.flatnonzero(weights[layer.outputs] > 0)
        ]
        if len(maxima) != 1:
            return []
        layer, entry = maxima[0]
        column, arity = layer.outputs[entry : entry + 1], layer.function.arity
        rest = self.output - Linear.coordinates(column) * weights[column]
        pieces = [layer.inputs.take(np.array([entry * arity + k])) for k in range(arity)]
        return [self.ending_in(rest + piece * weights[column]) for piece in pieces]

    def ending_in(self, output: Linear) -> Graph:
        """This graph with another output, less the entries that it does not need."""
        output = output.compact()
        needed = np.zeros(self.width, dtype=bool)
        needed[output.cols] = True
        layers = []
        for layer in reversed(self.layers):
            kept, arity = np.flatnonzero(needed[layer.outputs]), layer.function.arity
            if 0 < len(kept) < len(layer.outputs):
                inputs = layer.inputs.take(kept[:, None] * arity + np.arange(arity))
                layer = Layer(layer.function, inputs, layer.outputs[kept])
            if len(kept):
                needed[layer.inputs.cols] = True
                layers.append(layer)
        return replace(self, layers=tuple(reversed(layers)), output=output)


class GraphBuilder:
    """Collects function applications, folding constants and merging like ones into layers."""

    def __init__(self, decisions: int, columns: int) -> None:
        self._decisions, self._columns = decisions, columns
        self.data = Linear.coordinates(decisions + np.arange(columns))
        self._depths = np.zeros(decisions + columns, dtype=int)
        self._applied: dict[tuple[int, Function], list[Layer]] = defaultdict(list)

    def apply(self, function: Function, inputs: Linear) -> Linear:
        """``function`` of each run of ``function.arity`` rows."""
        arity = function.arity
        count = inputs.height // arity
        if arity == 1 and isinstance(function, Maximum | LogSumExp):
            return inputs
        if isinstance(function, LogSumExp) and (arity == 2 or not self._depth(inputs)):
            # Differences show the logistic loss, or that a softmax has one direction fewer.
            first = inputs.take(np.arange(count) * arity)
            if arity == 2:
                return first + self.apply(LOGISTIC, inputs.take(np.arange(count) * 2 + 1) - first)
            differences = inputs - first.take(np.arange(inputs.height) // arity)
            return first + self._fold(function, differences.compact())
        return self._fold(function, inputs)

    def _fold(self, function: Function, inputs: Linear) -> Linear:
        """Evaluate the runs that are constant, and record the others."""
        arity = function.arity
        count = inputs.height // arity
        varies: Array = np.zeros(inputs.height, dtype=bool)
        varies[inputs.rows[inputs.cols > 0]] = True
        if varies.all():
            return self._record(function, inputs)
        varies = varies.reshape(count, arity)
        constants = np.bincount(inputs.rows, inputs.vals * (inputs.cols == 0), inputs.height)
        fixed = constants.reshape(count, arity).astype(float)
        if isinstance(function, Product):
            factor_side = varies[:, 0].astype(int)
            factors = fixed[np.arange(count), factor_side]
            live = varies.all(axis=1) | ~np.isfinite(factors)  # a sparse map cannot give 0·inf = 0
            factors = np.where(live, 0, factors)
            folded = (inputs.take(2 * np.arange(count) + 1 - factor_side) * factors).compact()
        else:
            live = varies.any(axis=1)
            with np.errstate(all="ignore"):
                folded = Linear.constant(np.where(live, 0, function.value(fixed[..., None])[:, 0]))
        entries = np.flatnonzero(live)
        if len(entries) == count:
            return self._record(function, inputs)
        if not len(entries):
            return folded
        kept = inputs.take(entries[:, None] * arity + np.arange(arity))
        return folded + self._record(function, kept).place(entries, count)

    def _depth(self, inputs: Linear) -> int:
        return int(self._depths[inputs.cols].max(initial=0))

    def _record(self, function: Function, inputs: Linear) -> Linear:
        count, depth = inputs.height // function.arity, self._depth(inputs) + 1
        outputs = len(self._depths) + np.arange(count)
        self._depths = np.concatenate([self._depths, np.full(count, depth)])
        self._applied[depth, function].append(Layer(function, inputs, outputs))
        return Linear.coordinates(outputs)

    def finish(self, output: Linear) -> Graph:
        layers = tuple(
            Layer(
                function,
                Linear.stack([part.inputs for part in parts]),
                np.concatenate([part.outputs for part in parts]),
            )
            for (_, function), parts in sorted(self._applied.items(), key=lambda item: item[0][0])
        )
        graph = Graph(self._decisions, self._columns, len(self._depths), layers, output)
        return graph.ending_in(output)
