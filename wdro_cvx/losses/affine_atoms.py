"""cvxpy's affine atoms and its products, as sparse maps of a graph's state.

A rule takes the builder, the atom, and its arguments flattened in cvxpy's column-major order. It
returns the atom's entries in that order.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from wdro_cvx._backend.expressions import flat
from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array
from wdro_cvx.losses.functions import RECIPROCAL, Curve, Product
from wdro_cvx.losses.graph import GraphBuilder

Rule = Callable[[GraphBuilder, Any, list[Linear]], Linear]


class NoRule(Exception):
    """This use of an atom has no translation; the message says why."""


def positions(node: Any, start: int = 0) -> Array:
    """An array of the node's shape, which holds each entry's place once flattened."""
    return np.arange(start, start + node.size).reshape(node.shape, order="F")


def broadcast(node: Any, args: list[Linear]) -> list[Linear]:
    """The arguments, broadcast to the atom's shape."""
    return [
        arg
        if arg.height == node.size
        else arg.take(flat(np.broadcast_to(positions(a), node.shape)))
        for a, arg in zip(node.args, args, strict=True)
    ]


def along_axis(node: Any) -> Array:
    """The places of an atom's first argument, with one row for each line along its ``axis``."""
    places = positions(node.args[0])
    if getattr(node, "axis", None) is None or not places.ndim:
        return flat(places)[None]
    axes = np.atleast_1d(node.axis)
    length = np.prod(np.take(places.shape, axes), dtype=int)
    return flat(np.moveaxis(places, axes, range(len(axes)))).reshape(-1, length)


def runs(node: Any, arg: Linear) -> tuple[Linear, int]:
    """The argument of a reduction, in which each output's entries form a run, and their length."""
    if node.size == 1:
        return arg, arg.height
    lines = along_axis(node)
    return arg.take(lines), lines.shape[1]


def total(node: Any, arg: Linear) -> Linear:
    """The sums along an atom's axis."""
    entries, length = runs(node, arg)
    return entries.sum_runs(length)


def accumulate(node: Any, arg: Linear, step: Callable[[Linear, Linear], Linear]) -> Linear:
    """``step`` of the last result and the next entry, along the axis of a cumulative atom."""
    lines = targets = along_axis(node)
    if node.axis is None:  # numpy then flattens by rows
        lines = positions(node.args[0]).reshape(1, -1)
    results = [arg.take(lines[:, 0])]
    for column in lines.T[1:]:
        results.append(step(results[-1], arg.take(column)))
    return Linear.stack(results).place(targets.T, node.size)


def times(builder: GraphBuilder, left: Linear, right: Linear) -> Linear:
    """The product, entry by entry."""
    for factor, other in (left, right), (right, left):
        if factor.is_constant and np.isfinite(factor.vals).all():
            return (other * factor(np.ones(1))).compact()
    return builder.apply(Product(), Linear.interleave([left, right], left.height))


def divide(builder: GraphBuilder, top: Linear, bottom: Linear, reciprocal: Curve) -> Linear:
    if not bottom.is_constant:
        return times(builder, top, builder.apply(reciprocal, bottom))
    with np.errstate(divide="ignore"):
        factors = reciprocal.of(bottom(np.ones(1)))
    if not np.isfinite(factors).all():
        raise NoRule("its denominator is 0, or outside the atom's domain")
    return top * factors


def _quotient(builder: GraphBuilder, node: Any, args: list[Linear]) -> Linear:
    top, bottom = broadcast(node, args)
    return divide(builder, top, bottom, RECIPROCAL)


def _select(builder: GraphBuilder, node: Any, args: list[Linear]) -> Linear:
    """An atom that only rearranges: its own numpy code, run on positions, says how."""
    starts = np.cumsum([1, *(arg.height for arg in args)])
    places = [1.0 * positions(a, start) for a, start in zip(node.args, starts, strict=False)]
    sources = flat(node.numeric(places)).astype(np.intp)
    filled = sources.nonzero()[0]
    return Linear.stack(args).take(sources[filled] - 1).place(filled, node.size)


def _matmul(builder: GraphBuilder, node: Any, args: list[Linear]) -> Linear:
    if any(a.shape == () for a in node.args):
        return times(builder, *broadcast(node, args))
    if any(a.ndim > 2 for a in node.args):
        raise NoRule("products of arrays with more than two axes are not supported")
    left, right = args
    inner = node.args[1].shape[0]
    height, width = left.height // inner, right.height // inner
    if left.is_constant:
        targets = (left.rows % height)[:, None] + height * np.arange(width)
        sources = (left.rows // height)[:, None] + inner * np.arange(width)
        mixing = Linear(node.size, targets.ravel(), sources.ravel(), left.vals.repeat(width))
        return mixing.substitute(right)
    if right.is_constant:
        targets = (right.rows // inner * height)[:, None] + np.arange(height)
        sources = (right.rows % inner * height)[:, None] + np.arange(height)
        mixing = Linear(node.size, targets.ravel(), sources.ravel(), right.vals.repeat(height))
        return mixing.substitute(left)
    if node.size > 1:
        j, i, k = np.indices((width, height, inner))
        left, right = left.take(i + height * k), right.take(k + inner * j)
    return times(builder, left, right).sum_runs(inner)


def _trace(builder: GraphBuilder, node: Any, args: list[Linear]) -> Linear:
    diagonals = np.diagonal(positions(node.args[0]), axis1=-2, axis2=-1)
    return args[0].take(flat(np.moveaxis(diagonals, -1, 0))).sum_runs(diagonals.shape[-1])


def _kron(builder: GraphBuilder, node: Any, args: list[Linear]) -> Linear:
    left, right = map(positions, node.args)
    first, second = np.kron(left, np.ones_like(right)), np.kron(np.ones_like(left), right)
    return times(builder, args[0].take(flat(first)), args[1].take(flat(second)))


def _convolve(builder: GraphBuilder, node: Any, args: list[Linear]) -> Linear:
    i, j = np.indices([arg.height for arg in args])
    return times(builder, args[0].take(i), args[1].take(j)).place(i + j, node.size)


_REARRANGING = """index special_index reshape transpose Promote broadcast_to Hstack Vstack
    Concatenate diag_vec diag_mat upper_tri real imag conj nonneg_wrap nonpos_wrap psd_wrap nsd_wrap
    symmetric_wrap hermitian_wrap skew_symmetric_wrap"""

#: Affine in each argument. Those of ``PRODUCTS`` are not affine in both together.
AFFINE_RULES: dict[str, Rule] = {
    **dict.fromkeys(_REARRANGING.split(), _select),
    "AddExpression": lambda b, node, args: Linear.total(broadcast(node, args)),
    "NegExpression": lambda b, node, args: -args[0],
    "Sum": lambda b, node, args: total(node, args[0]),
    "Trace": _trace,
    "cumsum": lambda b, node, args: accumulate(node, args[0], Linear.__add__),
    "multiply": lambda b, node, args: times(b, *broadcast(node, args)),
    "MulExpression": _matmul,
    "DivExpression": _quotient,
    "kron": _kron,
    **dict.fromkeys(["conv", "convolve"], _convolve),
}
PRODUCTS = {"multiply", "MulExpression", "DivExpression", "kron", "conv", "convolve"}
