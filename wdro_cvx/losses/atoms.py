"""cvxpy's non-linear atoms, in terms of the few functions that a graph is made of.

A rule is found by the exact name of the atom's class: a subclass may compute something else.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from itertools import combinations
from math import comb
from typing import Any

import numpy as np

from wdro_cvx._backend.expressions import flat, value_of
from wdro_cvx._backend.linear import Linear
from wdro_cvx.losses.affine_atoms import (
    AFFINE_RULES,
    NoRule,
    Rule,
    accumulate,
    along_axis,
    broadcast,
    divide,
    runs,
    times,
    total,
)
from wdro_cvx.losses.functions import (
    LOGISTIC,
    SQRT,
    SQUARE,
    Curve,
    Function,
    LogSumExp,
    Maximum,
    PowerMean,
)
from wdro_cvx.losses.graph import GraphBuilder

#: The most pieces that are ever written out; a program with more is slower than generating them.
MAX_PIECES = 4096

_EXP, _LOG, _INV_POS = Curve("exp"), Curve("log"), Curve("power", -1.0)
_EIGENVALUE_ROUNDING = 1e-14  # of the largest, for each row of a matrix with a unit diagonal


def _larger(builder: GraphBuilder, left: Linear, right: Linear) -> Linear:
    return builder.apply(Maximum(2), Linear.interleave([left, right], left.height))


def _absolute(builder: GraphBuilder, node: Any, args: list[Linear]) -> Linear:
    """Of the atom's first argument."""
    source, arg = node.args[0], args[0]
    if source.is_nonneg() or source.is_nonpos():
        return arg if source.is_nonneg() else -arg
    return _larger(builder, arg, -arg)


def _extreme(sign: float) -> Rule:
    def rule(builder: GraphBuilder, node: Any, args: list[Linear]) -> Linear:
        inputs = Linear.interleave(broadcast(node, args), node.size)
        return builder.apply(Maximum(len(args)), inputs * sign) * sign

    return rule


def _reduction(function: Callable[[int], Function], sign: float = 1.0) -> Rule:
    def rule(builder: GraphBuilder, node: Any, args: list[Linear]) -> Linear:
        entries, length = runs(node, args[0])
        return builder.apply(function(length), entries * sign) * sign

    return rule


def _curve(curve: Curve) -> Rule:
    return lambda builder, node, args: builder.apply(curve, args[0])


def _power(builder: GraphBuilder, arg: Linear, p: float) -> Linear:
    if p in {0, 1}:
        return arg if p else Linear.constant(np.ones(arg.height))
    return builder.apply(Curve("power", p), arg)


def _pnorm(builder: GraphBuilder, node: Any, args: list[Linear]) -> Linear:
    p = float(node.p)
    if p == 2:
        return builder.apply(SQRT, total(node, builder.apply(SQUARE, args[0])))
    if p < 1:
        return _reduction(lambda length: PowerMean(p, (1.0,) * length))(builder, node, args)
    return _power(builder, total(node, _power(builder, _absolute(builder, node, args), p)), 1 / p)


def _quad_over_lin(builder: GraphBuilder, node: Any, args: list[Linear]) -> Linear:
    squares = total(node, builder.apply(SQUARE, args[0]))
    return divide(builder, squares, args[1].tile(node.size), _INV_POS)


def _quad_form(builder: GraphBuilder, node: Any, args: list[Linear]) -> Linear:
    """A sum of squares where the matrix allows it, since they show convexity."""
    vector, matrix = args
    size = vector.height
    if matrix.is_constant:
        dense = matrix(np.ones(1)).reshape(size, size)
        dense, units = (dense + dense.T) / 2, np.sqrt(np.abs(np.diag(dense)))
        # Otherwise it is indefinite, and its diagonal says nothing of the entries' units.
        if (np.abs(dense) <= 2 * np.outer(units, units)).all():
            units[units == 0] = 1
            values, vectors = np.linalg.eigh(dense / units / units[:, None])
            kept = np.abs(values) > _EIGENVALUE_ROUNDING * size * np.abs(values).max()
            squares = builder.apply(SQUARE, vector.times(units[:, None] * vectors[:, kept]))
            return squares.dot(values[kept])
    rows = times(builder, matrix, vector.tile(size)).sum_runs(size)
    return times(builder, rows, vector).sum_runs(size)


def _largest_sums(builder: GraphBuilder, entries: Linear, length: int, most: int) -> list[Linear]:
    """Of each run, the sum of its k largest entries, for k from 0 to ``most``.

    Among the first j entries, S(j, k) = max(S(j − 1, k), S(j − 1, k − 1) + entry j).
    """
    count = entries.height // length
    sums = Linear.zeros(count)  # row-major (k, run)
    for j in range(length):
        entry, places = entries.take(np.arange(count) * length + j), np.arange(sums.height)
        taken = sums + entry.tile(sums.height // count)
        parts = [Linear.zeros(count)]
        if j:
            parts.append(_larger(builder, sums.take(places[count:]), taken.take(places[:-count])))
        sums = Linear.stack(parts + [taken.take(places[-count:])] * (j < most))
    return [sums.take(k * count + np.arange(count)) for k in range(most + 1)]


def _sum_largest(builder: GraphBuilder, node: Any, args: list[Linear]) -> Linear:
    entries, length = runs(node, args[0])
    whole, part = divmod(min(float(getattr(node.k, "value", node.k)), length), 1)
    k = int(whole)
    if comb(length, k) * (length - k if part else 1) > MAX_PIECES:
        sums = _largest_sums(builder, entries, length, k + (part > 0))
        return (sums[k] * (1 - part) + sums[-1] * part).compact()
    choices = np.array([np.isin(range(length), each) for each in combinations(range(length), k)])
    if part:
        row, extra = np.nonzero(~choices)
        choices = choices[row] + part * np.eye(length)[extra]
    return builder.apply(Maximum(len(choices)), entries.times(1.0 * choices.T))


def _dotsort(builder: GraphBuilder, node: Any, args: list[Linear]) -> Linear:
    """Σₖ (wₖ − wₖ₊₁)·(the sum of the k largest entries), for weights in decreasing order."""
    entries, weights = args
    if not weights.is_constant:
        raise NoRule("its weights must be constant")
    ordered = -np.sort(-np.pad(weights(np.ones(1)), (0, entries.height - weights.height)))
    steps = np.trim_zeros(-np.diff(ordered), "b")
    sums = Linear.stack(_largest_sums(builder, entries, entries.height, len(steps)))
    return sums.dot(np.append(0.0, steps)) + entries.sum_runs(entries.height) * ordered[-1]


def _prod(builder: GraphBuilder, node: Any, args: list[Linear]) -> Linear:
    return reduce(partial(times, builder), map(args[0].take, along_axis(node).T))


def _geo_mean(builder: GraphBuilder, node: Any, args: list[Linear]) -> Linear:
    lines = along_axis(node)[:, getattr(node, "_keep", slice(None))]  # weights of 0 are left out
    weights = np.array(node.w, dtype=float)  # an approximation may round more of them to 0
    mean = PowerMean(0.0, tuple(weights[weights > 0]))
    return builder.apply(mean, args[0].take(lines[:, weights > 0]))


def _rel_entr(builder: GraphBuilder, node: Any, args: list[Linear]) -> Linear:
    x, y = broadcast(node, args)
    return -builder.apply(Curve("entr"), x) - times(builder, x, builder.apply(_LOG, y))


def _kl_div(builder: GraphBuilder, node: Any, args: list[Linear]) -> Linear:
    x, y = broadcast(node, args)
    return _rel_entr(builder, node, args) - x + y


def _huber(builder: GraphBuilder, node: Any, args: list[Linear]) -> Linear:
    limit = float(flat(value_of(node.M))[0])
    return builder.apply(Curve("huber", limit), args[0]) if limit else Linear.zeros(node.size)


def _huber_perspective(builder: GraphBuilder, node: Any, args: list[Linear]) -> Linear:
    x, t = broadcast(node, args)
    return times(builder, t, _huber(builder, node, [divide(builder, x, t, _INV_POS)]))


RULES: dict[str, Rule] = {
    **AFFINE_RULES,
    **{name: _curve(Curve(name)) for name in ("exp", "log", "entr", "sin", "tanh", "atan")},
    "normcdf": _curve(Curve("normcdf")),
    "cos": _curve(Curve("sin", np.pi / 2)),
    "logistic": _curve(LOGISTIC),
    "log1p": lambda b, node, args: b.apply(_LOG, args[0] + 1.0),
    "xexp": lambda b, node, args: times(b, args[0], b.apply(_EXP, args[0])),
    **dict.fromkeys(["huber", "HuberAtom"], _huber),
    "HuberPerspectiveAtom": _huber_perspective,
    **dict.fromkeys(
        ["power", "Power", "PowerApprox"],
        lambda b, node, args: _power(b, args[0], float(node.p.value)),
    ),
    "rel_entr": _rel_entr,
    "kl_div": _kl_div,
    "abs": _absolute,
    "maximum": _extreme(1.0),
    "minimum": _extreme(-1.0),
    "max": _reduction(Maximum),
    "min": _reduction(Maximum, -1.0),
    "cummax": lambda b, node, args: accumulate(node, args[0], partial(_larger, b)),
    "cumprod": lambda b, node, args: accumulate(node, args[0], partial(times, b)),
    "Prod": _prod,
    "log_sum_exp": _reduction(LogSumExp),
    "sum_largest": _sum_largest,
    "dotsort": _dotsort,
    "norm1": lambda b, node, args: total(node, _absolute(b, node, args)),
    "norm_inf": lambda b, node, args: _reduction(Maximum)(b, node, [_absolute(b, node, args)]),
    **dict.fromkeys(["Pnorm", "PnormApprox"], _pnorm),
    "quad_over_lin": _quad_over_lin,
    "QuadForm": _quad_form,
    **dict.fromkeys(["geo_mean", "GeoMean", "GeoMeanApprox"], _geo_mean),
}
