"""A vector loss whose entries are maxima of affine pieces, read from its graph all at once."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array, blocks
from wdro_cvx.losses.forms import Forms
from wdro_cvx.losses.functions import Maximum, Product
from wdro_cvx.losses.graph import Graph, Layer

# A sum of maxima multiplies out to exponentially many pieces. Past this many, and this multiple of
# the pieces that were written, one risk for each entry is the cheaper way.
_FEW_PIECES, _MAX_GROWTH = 1024, 8


@dataclass(frozen=True, eq=False)
class Pieces:
    """Entry e of the loss is the largest of the forms whose owner is e."""

    forms: Forms
    owners: Array  # ascending, and every entry has a piece

    @cached_property
    def counts(self) -> Array:
        return np.bincount(self.owners)

    @cached_property
    def starts(self) -> Array:
        return np.cumsum(self.counts) - self.counts

    def of(self, entry: int) -> slice:
        return slice(self.starts[entry], self.starts[entry] + self.counts[entry])

    def largest(self, values: Array) -> Array:
        """Entry by entry, the largest of the pieces' values. They run along the last axis."""
        return np.maximum.reduceat(values, self.starts, axis=-1)

    def argmax(self, values: Array) -> Array:
        """Entry by entry, the piece with the largest value."""
        return np.lexsort((-values, self.owners))[self.starts]

    def losses(self, v: Array, data: Array) -> Array:
        """Each entry on each row of data, (rows, entries)."""
        slopes, offsets = self.forms.at(v)
        parts = blocks(len(data), len(offsets))
        return np.vstack([self.largest(data[rows] @ slopes.T + offsets) for rows in parts])

    def take(self, pieces: Array) -> Forms:
        width = self.forms.width
        slopes = self.forms.slopes.take(pieces[:, None] * width + np.arange(width))
        return Forms(slopes, self.forms.offsets.take(pieces))

    @cached_property
    def has_fixed_slope(self) -> Array:
        """For each piece, whether no decision multiplies the data."""
        slopes = self.forms.slopes
        varying = slopes.rows[slopes.cols > 0] // self.forms.width
        return np.bincount(varying, minlength=len(self.owners)) == 0

    def terms(self, sizes: Array) -> tuple[Array, Array]:
        """The sum of the absolute terms of each slope and offset, for decisions of these sizes."""
        parts = (self.forms.slopes, self.forms.offsets)
        return Forms(*(replace(part, vals=np.abs(part.vals)) for part in parts)).at(sizes)


def affine_pieces(graph: Graph) -> Pieces | None:
    """None unless the graph only multiplies decisions by data, and adds up maxima of that."""
    products = [layer for layer in graph.layers if isinstance(layer.function, Product)]
    maxima = [layer for layer in graph.layers if isinstance(layer.function, Maximum)]
    if len(products) + len(maxima) < len(graph.layers):
        return None
    rows, owners = graph.output.compact(), np.arange(graph.output.height)
    written = rows.height + sum(layer.inputs.height for layer in maxima)
    for layer in reversed(maxima):
        while np.isin(rows.cols, layer.outputs).any():
            expanded = _expand_one(rows, layer, graph.width)
            if expanded is None or len(expanded[1]) > max(_FEW_PIECES, _MAX_GROWTH * written):
                return None
            rows, owners = expanded[0], owners[expanded[1]]
    forms = _multiplied_out(rows, products, graph)
    return None if forms is None else Pieces(forms, owners)


def _expand_one(rows: Linear, layer: Layer, width: int) -> tuple[Linear, Array] | None:
    """Replace one maximum in each row by each of its inputs. Also returns the rows' sources."""
    slots, arity = np.full(width, -1), layer.function.arity
    slots[layer.outputs] = np.arange(len(layer.outputs))
    hits = np.flatnonzero(slots[rows.cols] >= 0)
    if (rows.vals[hits] < 0).any():
        return None
    held, first = np.unique(rows.rows[hits], return_index=True)
    hits, copies, others = hits[first], np.ones(rows.height, dtype=int), rows.vals.copy()
    copies[held], others[hits] = arity, 0
    sources = np.repeat(np.arange(rows.height), copies)
    inputs = layer.inputs.take(slots[rows.cols[hits], None] * arity + np.arange(arity))
    targets = (np.cumsum(copies) - copies)[held, None] + np.arange(arity)
    chosen = (inputs * rows.vals[hits].repeat(arity)).place(targets, len(sources))
    return (replace(rows, vals=others).take(sources) + chosen).compact(), sources


def _multiplied_out(rows: Linear, products: list[Layer], graph: Graph) -> Forms | None:
    """Each term of a row is an entry of v times at most one column of the data."""
    known = graph.decisions + graph.columns
    # The monomials of each place in the state, with 0 for "no such factor".
    own = np.arange(known)
    places: list[Array] = [own]
    sizes: list[Array] = [np.ones(known)]
    entries: list[Array] = [own * (own < graph.decisions)]
    columns: list[Array] = [own - entries[0]]
    for layer in products:
        inputs, count = layer.inputs.compact(), len(layer.outputs)
        left, right = (inputs.take(2 * np.arange(count) + side) for side in (0, 1))
        pairs = left.take(right.rows)
        low, high = (pick(pairs.cols, right.cols[pairs.rows]) for pick in (np.minimum, np.maximum))
        is_data = high >= graph.decisions
        if (high >= known).any() or (low >= np.where(is_data, graph.decisions, 1)).any():
            return None
        places.append(layer.outputs[right.rows[pairs.rows]])
        sizes.append(pairs.vals * right.vals[pairs.rows])
        entries.append(np.where(is_data, low, high))
        columns.append(np.where(is_data, high, 0))
    place, size, entry, column = (np.concatenate(a) for a in (places, sizes, entries, columns))
    terms = rows.substitute(Linear(graph.width, place, np.arange(len(place)), size))
    entry, column = entry[terms.cols], column[terms.cols] - graph.decisions
    sloped, count = column >= 0, rows.height
    slots = (terms.rows * graph.columns + column)[sloped]
    return Forms(
        Linear(count * graph.columns, slots, entry[sloped], terms.vals[sloped]).compact(),
        Linear(count, terms.rows[~sloped], entry[~sloped], terms.vals[~sloped]).compact(),
    )
