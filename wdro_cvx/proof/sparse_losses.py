"""A loss on sparse rows, in time proportional to their nonzeros."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array, blocks
from wdro_cvx.ambiguity.rows import is_sparse
from wdro_cvx.losses.evaluators import Evaluator, GraphLoss
from wdro_cvx.losses.graph import Graph

_FEW_FORMS = 64  # past this, their values on all the rows could outweigh the rows


def losses_on(evaluator: Evaluator, v: Array, data: Any) -> Array:
    """The loss on each row. Sparse rows enter only through its graph's linear forms."""
    if is_sparse(data) and isinstance(evaluator, GraphLoss):
        forms, graph = _through_forms(evaluator.graph.freeze(v))
        if forms.height <= _FEW_FORMS:
            return graph.values(np.ones(1), data @ forms.matrix(data.shape[1]).T.toarray())
    loss = evaluator.at(v)
    if not is_sparse(data):
        return loss.values(data)
    return np.concatenate([loss.values(data[rows]) for rows in blocks(*data.shape)])


def _through_forms(graph: Graph) -> tuple[Linear, Graph]:
    """A matrix A, and the graph as a function of A·row: each input that reads the row is a form."""
    maps, end = [*(layer.inputs for layer in graph.layers), graph.output], 1 + graph.columns
    reads = [(each.cols > 0) & (each.cols < end) for each in maps]
    rows = [np.unique(each.rows[own]) for each, own in zip(maps, reads, strict=True)]
    count = sum(map(len, rows))
    forms, reduced, start, shift = [], [], 1, count - graph.columns
    for each, own, used in zip(maps, reads, rows, strict=True):
        places = np.searchsorted(used, each.rows[own])
        forms.append(Linear(len(used), places, each.cols[own] - 1, each.vals[own]))
        cols = each.cols[~own]
        rest = Linear(each.height, each.rows[~own], cols + shift * (cols > 0), each.vals[~own])
        taken = Linear.coordinates(start + np.arange(len(used))).place(used, each.height)
        reduced.append(rest + taken)
        start += len(used)
    layers = tuple(
        replace(layer, inputs=inputs, outputs=layer.outputs + shift)
        for layer, inputs in zip(graph.layers, reduced, strict=False)
    )
    smaller = replace(
        graph, columns=count, width=graph.width + shift, layers=layers, output=reduced[-1]
    )
    return Linear.stack(forms), smaller
