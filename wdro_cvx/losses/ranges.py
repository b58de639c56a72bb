"""Ranges of a graph and of its derivatives over a whole box, by interval arithmetic."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from wdro_cvx._backend.numerics import Array, product
from wdro_cvx.losses.functions import DOMAIN_ROUNDING, Range, needs_nonneg, range_product
from wdro_cvx.losses.graph import Graph

_FROZEN = np.ones(1)  # the v of a graph with no decisions


@dataclass(frozen=True)
class Enclosure:
    """Ranges of a layer's inputs (rows, batch), and of their derivatives (rows, batch, r)."""

    values: Range
    slopes: Range


def _map_range(matrix: sp.csr_array, ends: Range) -> Range:
    low, high = (end.reshape(len(end), -1) for end in ends)
    plus, minus = matrix.maximum(0).copy(), matrix.minimum(0).copy()  # they may share its indices
    for part in (plus, minus):
        part.eliminate_zeros()  # a stored 0 times an endless range would be NaN
    least, most = plus @ low + minus @ high, plus @ high + minus @ low
    least[np.isnan(least)], most[np.isnan(most)] = -np.inf, np.inf
    shape = (matrix.shape[0], *ends[0].shape[1:])
    return least.reshape(shape), most.reshape(shape)


def _rounded_into_domain(matrix: sp.csr_array, state: Range, ends: Range) -> Range:
    """As ``functions.arguments`` does at a point."""
    if not (ends[0] < 0).any():
        return ends
    terms = -_map_range(matrix, (-np.abs(state[0]), np.abs(state[1])))[0]
    is_rounding = ends[0] > -DOMAIN_ROUNDING * np.nan_to_num(terms, posinf=0)
    low, high = (np.where(is_rounding, np.maximum(end, 0), end) for end in ends)
    return low, high


def _reshape(ends: Range, *shape: int) -> Range:
    return ends[0].reshape(shape), ends[1].reshape(shape)


@np.errstate(all="ignore")
def enclose(
    graph: Graph,
    box: Range,
    basis: Array,
    cell: tuple[Array, Array] | None = None,
    v: Array = _FROZEN,
) -> list[Enclosure]:
    """Enclose each layer's inputs, then the output, over a batch of boxes of data.

    Derivatives are taken along the columns of ``basis``. A ``cell`` (centres, half-widths) says
    that only centre + basis @ t with |t| ≤ half-width matters, which tightens the ranges by the
    mean value theorem (Moore, Kearfott and Cloud 2009, chapter 6).
    """
    batch, rank = len(box[0]), basis.shape[1]
    values = np.zeros((graph.width, batch)), np.zeros((graph.width, batch))
    slopes = np.zeros((graph.width, batch, rank)), np.zeros((graph.width, batch, rank))
    for side in (0, 1):
        values[side][: len(v)], values[side][graph.data_slice] = v[:, None], box[side].T
        slopes[side][len(v) : len(v) + len(basis)] = basis[:, None]
    if cell is not None:
        output, inputs = graph.forward(v, cell[0])
        centres = [each.reshape(-1, batch) for each in (*inputs, output)]
    enclosures = []
    for k, matrix in enumerate(graph.matrices):
        ends, rates = _map_range(matrix, values), _map_range(matrix, slopes)
        if cell is not None:
            reach = product(np.maximum(-rates[0], rates[1]), cell[1]).sum(axis=2)
            ends = np.fmax(ends[0], centres[k] - reach), np.fmin(ends[1], centres[k] + reach)
        if k < len(graph.layers) and needs_nonneg(graph.layers[k].function):
            ends = _rounded_into_domain(matrix, values, ends)
        enclosures.append(Enclosure(ends, rates))
        if k < len(graph.layers):
            layer = graph.layers[k]
            ends = _reshape(ends, len(layer.outputs), -1, batch)
            outer = _reshape(layer.function.slope_range(*ends), -1, batch, 1)
            chained = _reshape(range_product(outer, rates), len(layer.outputs), -1, batch, rank)
            for side, end in enumerate(layer.function.value_range(*ends)):
                values[side][layer.outputs] = end
                slopes[side][layer.outputs] = chained[side].sum(axis=1)
    return enclosures


@dataclass(frozen=True)
class Curvature:
    """The second derivatives of a loss over its support, in the shift."""

    largest: float  # at least every eigenvalue of the Hessian; inf if there is no bound
    is_convex: bool


@np.errstate(all="ignore")
def curvature(graph: Graph, box: Range, basis: Array) -> Curvature:
    """Bound the Hessian of a frozen graph over one box.

    It is the sum over functions h of (∂loss/∂h)·Jᵀ∇²h·J, where J is the Jacobian of h's arguments.
    Terms with a constant J are summed as matrices; the others add their norms to the diagonal.
    """
    rank = basis.shape[1]
    enclosures = enclose(graph, (box[0][None], box[1][None]), basis)
    weights = graph.output.pull_back(np.ones(1), graph.width)[:, None]
    adjoint = weights, weights
    hessian, ridge, is_convex = np.zeros((rank, rank)), 0.0, True
    for layer, matrix, enclosure in reversed(
        list(zip(graph.layers, graph.matrices, enclosures, strict=False))
    ):
        count, function = len(layer.outputs), layer.function
        ends = _reshape(enclosure.values, count, -1, 1)
        outer = adjoint[0][layer.outputs], adjoint[1][layer.outputs]
        least, most = _reshape(range_product(outer, function.curvature_range(*ends)), count)
        low, high = _reshape(enclosure.slopes, count, -1, rank)
        pattern = function.curvature_pattern()
        one_signed = pattern[0, 0] > 0
        sizes = np.sqrt(np.square(np.maximum(-low, high)).sum(axis=2))
        size = product(product(sizes[:, :, None], sizes[:, None]), abs(pattern)).sum(axis=(1, 2))
        is_convex &= bool((size == 0)[(least < 0) | (not one_signed)].all())

        exact = (low == high).all(axis=(1, 2)) & np.isfinite(most) & (one_signed | (least == most))
        weighted = most[exact, None, None] * (pattern @ low[exact])
        hessian += low[exact].reshape(-1, rank).T @ weighted.reshape(-1, rank)
        factor = np.maximum(most, 0 if one_signed else -least)
        ridge += product(factor, size)[~exact].sum()

        through = range_product(_reshape(outer, count, 1, 1), function.slope_range(*ends))
        extra = _map_range(matrix.T.tocsr(), _reshape(through, -1, 1))
        adjoint = adjoint[0] + extra[0], adjoint[1] + extra[1]
    if not np.isfinite(ridge + hessian.sum()):
        return Curvature(np.inf, is_convex)
    return Curvature(float(np.linalg.eigvalsh(hessian)[-1] + ridge), is_convex)
