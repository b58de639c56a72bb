"""The finite program on a support that can be listed.

The risk is the least λρᵖ + Σᵢ wᵢsᵢ with sᵢ ≥ f(x, pⱼ) − λ·c(ξᵢ, pⱼ) for every sample i and point j
within its reach: the dual of the transport LP. With ξ fixed at a point, whatever depends on ξ
alone is a constant, so the loss need only be convex in the decisions.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from wdro_cvx._backend.expressions import walk
from wdro_cvx._backend.numerics import Array, blocks
from wdro_cvx._backend.program import check_size
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.families.finite.structure import count_points, distinct_rows, grid
from wdro_cvx.losses.functions import Curve, Function, LogSumExp, Maximum, Product
from wdro_cvx.losses.polynomials import Polynomial, Symbol
from wdro_cvx.proof.model import Model

MAX_POINTS = 2_000  # past them, even a few samples make a program slower than cutting planes
_ROW_NONZEROS = 4
# Pairs of a sample and a point from which cutting planes were measured to be faster: at least so
# many in all, and so many for each decision, since more decisions take more cuts.
_MANY_PAIRS, _PAIRS_A_DECISION = 20_000, 1_000

_CURVES: dict[str, Callable[[Any, float], cp.Expression]] = {
    "power": lambda x, p: cp.power(x, p, approx=False) if p != 2 else cp.square(x),
    "huber": cp.huber,
    "exp": lambda x, _: cp.exp(x),
    "log": lambda x, _: cp.log(x),
    "logistic": lambda x, _: cp.logistic(x),
    "entr": lambda x, _: cp.entr(x),
}


class _NoConesError(Exception):
    pass


@dataclass(frozen=True, eq=False)
class Pointwise:
    """A loss that cvxpy's rules show convex in the decisions at each point of the support."""

    loss: Polynomial
    count: int

    def __str__(self) -> str:
        return f"convex in the decisions at each of {self.count:,} points"


def recognize_pointwise(loss: Polynomial, columns: int, transport: Transport) -> Pointwise | None:
    if count_points(transport) > MAX_POINTS:
        return None
    points, given = grid(transport)
    data = np.full((len(points), columns), np.nan)  # labels and pinned columns may be anything
    data[:, given] = points
    entries = [entry for each in _nested(loss) for entry, _, _ in each.terms]
    try:
        is_convex = _on_rows(loss, cp.Variable(max(entries, default=0) + 1), data).is_convex()
    except _NoConesError:
        return None
    return Pointwise(loss, len(points)) if is_convex else None


def has_many_pairs(model: Model) -> bool:
    samples = sum(len(distinct_rows(group.data)[0]) for group in model.groups)
    pairs = samples * count_points(model.transport)
    return pairs > max(_MANY_PAIRS, _PAIRS_A_DECISION * model.decisions.size)


def inner_suprema(
    structure: Pointwise, v: cp.Expression, data: Array, transport: Transport, multiplier: Any
) -> tuple[cp.Expression, list[cp.Constraint]]:
    assert transport.region is not None
    (data, places), (points, given) = distinct_rows(data), grid(transport)
    check_size(_ROW_NONZEROS * len(data) * len(points))
    data[:, : transport.size] = transport.region.snap(data[:, : transport.size])
    pairs = []
    for block in blocks(len(data), len(points) * transport.size, least=1):
        steps = np.zeros((len(data[block]), len(points), transport.size))
        steps[..., given] = points - data[block, None, given]
        sizes = transport.length(transport.shift(steps))
        i, j = np.nonzero(transport.allows(steps) & (sizes <= transport.reach))
        pairs.append((block.start + i, j, transport.cost_of(sizes[i, j])))
    i, j, costs = map(np.concatenate, zip(*pairs, strict=True))

    # Rows that differ only in the columns that the points give share their outcomes.
    data[:, given] = 0
    kinds, kind = distinct_rows(data)
    keys, outcome = np.unique(kind[i] * len(points) + j, return_inverse=True)
    check_size(len(keys) * data.shape[1])
    outcomes = kinds[keys // len(points)]
    outcomes[:, given] = points[keys % len(points)]
    losses, suprema = cp.Variable(len(keys)), cp.Variable(len(data))
    return suprema[places], [
        losses >= _on_rows(structure.loss, v, outcomes),
        suprema[i] >= losses[outcome] - multiplier * costs,
    ]


def _nested(loss: Polynomial) -> list[Polynomial]:
    """It and the polynomials inside it, the innermost first."""
    return list(walk(loss, children=lambda each: [x for s in each.symbols for x in s.inputs]))


@np.errstate(all="ignore")
def _on_rows(loss: Polynomial, v: cp.Expression, data: Array) -> cp.Expression:
    """The loss on each row. Parts that are free of the decisions are arrays, NaN if unknown."""
    known: dict[int, Any] = {}
    for each in _nested(loss):
        for symbol in (s for s in each.symbols if id(s) not in known):
            known[id(symbol)] = _apply(symbol, [known[id(x)] for x in symbol.inputs])
        parts = [size * known[id(symbol)] for symbol, size in each.symbols.items()]
        fixed, varying = _plain(each, v, data)
        fixed = sum((x for x in parts if isinstance(x, np.ndarray)), fixed)
        varying += [x for x in parts if not isinstance(x, np.ndarray)]
        known[id(each)] = reduce(add, varying) + _constant(fixed) if varying else fixed
    return _constant(known[id(loss)])


def _plain(loss: Polynomial, v: cp.Expression, data: Array) -> tuple[Array, list[cp.Expression]]:
    """The terms outside the symbols: those free of the decisions, and the others if any."""
    entries, first, second = np.array(list(loss.terms), dtype=np.intp).reshape(-1, 3).T
    rows = np.column_stack([data, np.ones(len(data))])  # no column means the last: the constant 1
    terms = rows[:, first] * rows[:, second] * np.array(list(loss.terms.values()))
    used = np.flatnonzero(entries)
    picks = sp.csr_array((np.ones(len(used)), (used, entries[used])), (len(entries), v.size))
    varying = [sp.csr_array(np.nan_to_num(terms, nan=1.0)) @ picks @ v] if len(used) else []
    return terms[:, entries == 0].sum(axis=1), varying


def _apply(symbol: Symbol, inputs: list[Any]) -> Any:
    function: Function = symbol.function
    if all(isinstance(each, np.ndarray) for each in inputs):
        unknown = np.isnan(inputs)
        values = function.value(np.where(unknown, 1.0, inputs)[None])[0]
        return np.where(unknown.any(axis=0), np.nan, values)
    arguments = [_constant(each) for each in inputs]
    if isinstance(function, Maximum):
        return cp.maximum(*arguments)
    if isinstance(function, LogSumExp):
        return cp.log_sum_exp(cp.vstack(arguments), axis=0)
    if isinstance(function, Product):
        return cp.multiply(*arguments)
    if isinstance(function, Curve) and function.name in _CURVES:
        return _CURVES[function.name](arguments[0], function.constant)
    raise _NoConesError


def _constant(values: Any) -> cp.Expression:
    """An array as an expression. If it is not known yet, nor is its sign."""
    if not isinstance(values, np.ndarray):
        return values
    if np.isinf(values).any():
        raise _NoConesError
    return cp.Parameter(len(values)) if np.isnan(values).any() else cp.Constant(values)
