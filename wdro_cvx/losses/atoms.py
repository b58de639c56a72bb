"""What each cvxpy atom computes, in terms of sparse maps and the graph's few functions.

A rule takes the builder, the atom, and its arguments flattened in cvxpy's column-major order.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import combinations
from math import comb
from typing import Any

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.cvxpy_internals import kinds, substitute
from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.draws import Draw
from wdro_cvx.losses.functions import (
    LOGISTIC,
    SQRT,
    SQUARE,
    Curve,
    Function,
    LogSumExp,
    Maximum,
    Product,
)
from wdro_cvx.losses.graph import GraphBuilder

MAX_PIECES = 4096

Rule = Callable[[GraphBuilder, Any, list[Linear]], Linear]


class NoRule(Exception):
    """This use of an atom has no translation; the message says why."""


def _places(node: Any, start: int = 0) -> Array:
    return np.arange(start, start + node.size).reshape(node.shape, order="F")


def _flat(values: Any) -> Array:
    return np.ravel(values.toarray() if hasattr(values, "toarray") else values, order="F")


def _spread(node: Any, args: list[Linear]) -> list[Linear]:
    """The arguments, broadcast to the atom's shape."""
    return [
        arg if arg.height == node.size else arg.take(_flat(np.broadcast_to(_places(a), node.shape)))
        for a, arg in zip(node.args, args, strict=True)
    ]


def _runs(node: Any, arg: Linear) -> tuple[Linear, int]:
    """The argument of a reduction, ordered so that each output's entries form a run."""
    places, axis = _places(node.args[0]), getattr(node, "axis", None)
    length = places.size // node.size
    if axis is None:
        return arg, length
    axes = np.atleast_1d(axis)
    return arg.take(_flat(np.moveaxis(places, axes, range(len(axes))))), length


def _select(builder: GraphBuilder, node: Any, args: list[Linear]) -> Linear:
    """An atom that only rearranges: its own numpy code, run on positions, says how."""
    starts = np.cumsum([1, *(arg.height for arg in args)])
    positions = [1.0 * _places(a, start) for a, start in zip(node.args, starts, strict=False)]
    sources = _flat(node.numeric(positions)).astype(np.intp)
    filled = sources.nonzero()[0]
    return Linear.stack(args).take(sources[filled] - 1).place(filled, node.size)


def _probe(builder: GraphBuilder, node: Any, args: list[Linear]) -> Linear:
    """An atom that is linear in one argument: its matrix, from its value on a basis."""
    varying = [k for k, arg in enumerate(args) if not arg.is_constant] or [0]
    if len(varying) > 1:
        raise NoRule("only one of its arguments may vary")
    k = varying[0]
    columns = []
    for j in range(args[k].height):
        flat = [1.0 * (np.arange(a.height) == j) if a is args[k] else a(np.ones(1)) for a in args]
        shaped = [x.reshape(a.shape, order="F") for x, a in zip(flat, node.args, strict=True)]
        columns.append(Linear.of(_flat(node.numeric(shaped))[:, None], np.array([j])))
    return Linear.total(columns).substitute(args[k])


def _times(builder: GraphBuilder, left: Linear, right: Linear) -> Linear:
    if left.is_constant or right.is_constant:
        factor, other = (left, right) if left.is_constant else (right, left)
        return (other * factor(np.ones(1))).compact()
    return builder.apply(Product(), Linear.interleave([left, right], left.height))


def _matmul(builder: GraphBuilder, node: Any, args: list[Linear]) -> Linear:
    if any(a.shape == () for a in node.args):
        return _times(builder, *_spread(node, args))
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
    return _times(builder, left, right).sum_runs(inner)


def _divide(builder: GraphBuilder, top: Linear, bottom: Linear) -> Linear:
    if not bottom.is_constant:
        return _times(builder, top, builder.apply(Curve("power", -1.0), bottom))
    divisors = bottom(np.ones(1))
    if not divisors.all():
        raise NoRule("it divides by zero")
    return top * (1 / divisors)


def _absolute(builder: GraphBuilder, source: Any, arg: Linear) -> Linear:
    if source.is_nonneg() or source.is_nonpos():
        # The sign of y is only that of the labels seen, which test labels need not share.
        labels = [leaf for leaf in source.parameters() if isinstance(leaf, Draw) and leaf.is_label]
        source = substitute(source, {id(y): cp.Parameter(y.shape) for y in labels})
    if source.is_nonneg() or source.is_nonpos():
        return arg if source.is_nonneg() else -arg
    return builder.apply(Maximum(2), Linear.interleave([arg, -arg], arg.height))


def _extreme(sign: float) -> Rule:
    def rule(builder: GraphBuilder, node: Any, args: list[Linear]) -> Linear:
        inputs = Linear.interleave(_spread(node, args), node.size)
        return builder.apply(Maximum(len(args)), inputs * sign) * sign

    return rule


def _reduction(function: Callable[[int], Function], sign: float = 1.0) -> Rule:
    def rule(builder: GraphBuilder, node: Any, args: list[Linear]) -> Linear:
        runs, length = _runs(node, args[0])
        return builder.apply(function(length), runs * sign) * sign

    return rule


def _sum(node: Any, arg: Linear) -> Linear:
    runs, length = _runs(node, arg)
    return runs.sum_runs(length)


def _curve(curve: Curve) -> Rule:
    return lambda builder, node, args: builder.apply(curve, args[0])


def _power(builder: GraphBuilder, arg: Linear, p: float) -> Linear:
    if p in {0, 1}:
        return arg if p else Linear.constant(np.ones(arg.height))
    return builder.apply(Curve("power", p), arg)


def _pnorm(builder: GraphBuilder, node: Any, args: list[Linear]) -> Linear:
    p = float(node.p)
    if p == 2:
        return builder.apply(SQRT, _sum(node, builder.apply(SQUARE, args[0])))
    base = _absolute(builder, node.args[0], args[0]) if p > 1 else args[0]
    return _power(builder, _sum(node, _power(builder, base, p)), 1 / p)


def _norm_inf(builder: GraphBuilder, node: Any, args: list[Linear]) -> Linear:
    return _reduction(Maximum)(builder, node, [_absolute(builder, node.args[0], args[0])])


def _quad_over_lin(builder: GraphBuilder, node: Any, args: list[Linear]) -> Linear:
    return _divide(builder, _sum(node, builder.apply(SQUARE, args[0])), args[1].tile(node.size))


def _quad_form(builder: GraphBuilder, node: Any, args: list[Linear]) -> Linear:
    vector, matrix = args
    size = vector.height
    if not matrix.is_constant:
        rows = _times(builder, matrix, vector.tile(size)).sum_runs(size)
        return _times(builder, rows, vector).sum_runs(size)
    dense = matrix(np.ones(1)).reshape(size, size)
    units = np.sqrt(np.abs(np.diag(dense)))
    units[units == 0] = 1
    values, vectors = np.linalg.eigh((dense + dense.T) / 2 / units / units[:, None])
    kept = np.abs(values) > 1e-14 * size * np.abs(values).max()
    squares = builder.apply(SQUARE, vector.times(units[:, None] * vectors[:, kept]))
    return squares.dot(values[kept])


def _sum_largest(builder: GraphBuilder, node: Any, args: list[Linear]) -> Linear:
    runs, length = _runs(node, args[0])
    whole, part = divmod(min(float(getattr(node.k, "value", node.k)), length), 1)
    whole = int(whole)
    if comb(length, whole) * (length - whole if part else 1) > MAX_PIECES:
        raise NoRule(f"it is a maximum of more than {MAX_PIECES} sums, which is the limit")
    choices = np.array(
        [np.isin(np.arange(length), chosen) for chosen in combinations(range(length), whole)]
    )
    if part:
        row, extra = np.nonzero(~choices)
        choices = choices[row] + part * np.eye(length)[extra]
    return builder.apply(Maximum(len(choices)), runs.times(1.0 * choices.T))


def _geo_mean(builder: GraphBuilder, node: Any, args: list[Linear]) -> Linear:
    weights = np.array(node.w, dtype=float)
    if len(weights) != args[0].height:
        raise NoRule("only the geometric mean of a whole vector, with positive weights, is known")
    return builder.apply(Curve("exp"), builder.apply(Curve("log"), args[0]).dot(weights))


def _relative_entropy(builder: GraphBuilder, node: Any, args: list[Linear]) -> Linear:
    x, y = _spread(node, args)
    return -builder.apply(Curve("entr"), x) - _times(builder, x, builder.apply(Curve("log"), y))


def _huber(builder: GraphBuilder, node: Any, args: list[Linear]) -> Linear:
    limit = float(node.M.value)
    return builder.apply(Curve("huber", limit), args[0]) if limit else Linear.zeros(node.size)


_REARRANGING = "index special_index reshape transpose Promote broadcast_to Hstack Vstack "
_REARRANGING += "Concatenate diag_vec diag_mat upper_tri Wrap real conj"
AFFINE_RULES: dict[str, Rule] = {
    **dict.fromkeys(_REARRANGING.split(), _select),
    **dict.fromkeys(["cumsum", "conv", "convolve", "kron"], _probe),
    "AddExpression": lambda b, node, args: Linear.total(_spread(node, args)),
    "NegExpression": lambda b, node, args: -args[0],
    "Sum": lambda b, node, args: _sum(node, args[0]),
    "Trace": lambda b, node, args: args[0].dot(np.eye(node.args[0].shape[0])),
    "multiply": lambda b, node, args: _times(b, *_spread(node, args)),
    "MulExpression": _matmul,
    "DivExpression": lambda b, node, args: _divide(b, *_spread(node, args)),
}
_RULES: dict[str, Rule] = {
    **AFFINE_RULES,
    **{name: _curve(Curve(name)) for name in ("exp", "log", "entr", "sin", "tanh", "atan")},
    "normcdf": _curve(Curve("normcdf")),
    "cos": _curve(Curve("sin", np.pi / 2)),
    "logistic": _curve(LOGISTIC),
    "log1p": lambda b, node, args: b.apply(Curve("log"), args[0] + 1.0),
    "xexp": lambda b, node, args: _times(b, args[0], b.apply(Curve("exp"), args[0])),
    **dict.fromkeys(["huber", "HuberAtom"], _huber),
    **dict.fromkeys(
        ["power", "Power"], lambda b, node, args: _power(b, args[0], float(node.p.value))
    ),
    "rel_entr": _relative_entropy,
    "kl_div": lambda b, node, args: _relative_entropy(b, node, args) - args[0] + args[1],
    "abs": lambda b, node, args: _absolute(b, node.args[0], args[0]),
    "maximum": _extreme(1.0),
    "minimum": _extreme(-1.0),
    "max": _reduction(Maximum),
    "min": _reduction(Maximum, -1.0),
    "log_sum_exp": _reduction(LogSumExp),
    "sum_largest": _sum_largest,
    "norm1": lambda b, node, args: _sum(node, _absolute(b, node.args[0], args[0])),
    "norm_inf": _norm_inf,
    "Pnorm": _pnorm,
    "quad_over_lin": _quad_over_lin,
    "QuadForm": _quad_form,
    **dict.fromkeys(["geo_mean", "GeoMean"], _geo_mean),
}


def translate(builder: GraphBuilder, node: Any, args: list[Linear]) -> Linear:
    for kind in kinds(node):
        if kind in _RULES:
            return _RULES[kind](builder, node, args)
    raise NoRule(f"the atom {type(node).__name__} is not supported on a function of ξ or y")
