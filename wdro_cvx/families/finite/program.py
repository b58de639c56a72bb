"""The finite program on a support that can be listed.

The risk is the least λρᵖ + Σᵢ wᵢsᵢ with sᵢ ≥ f(x, pⱼ) − λ·c(ξᵢ, pⱼ) for every sample i and point j
within its reach: the dual of the transport LP. With ξ fixed at a point, whatever depends on ξ
alone is a constant, so the loss need only be convex in the decisions. A second stage has a copy of
its variables for each point.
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
from wdro_cvx.errors import ProgramTooLargeError
from wdro_cvx.families.finite.structure import count_points, distinct_rows, grid
from wdro_cvx.families.recourse.second_stage import SecondStage
from wdro_cvx.losses.functions import Curve, Function, LogSumExp, Maximum, Product
from wdro_cvx.losses.polynomials import Polynomial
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
    has_second_stage: bool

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
        values, copies = _on_rows(loss, cp.Variable(max(entries, default=0) + 1), data)
    except (_NoConesError, ProgramTooLargeError):
        return None
    is_convex = values.is_convex() and all(each.is_dcp() for each in copies)
    return Pointwise(loss, len(points), bool(copies)) if is_convex else None


def has_many_pairs(model: Model) -> bool:
    if model.groups[0].cases[0].structure.has_second_stage:
        return False  # only the program keeps the first stage where the second is feasible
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
    values, copies = _on_rows(structure.loss, v, outcomes)
    return suprema[places], [
        *copies,
        losses >= values,
        suprema[i] >= losses[outcome] - multiplier * costs,
    ]


def _nested(loss: Polynomial) -> list[Polynomial]:
    """It and the polynomials inside it, the innermost first."""
    return list(walk(loss, children=lambda each: [x for s in each.symbols for x in s.inputs]))


@np.errstate(all="ignore")
def _on_rows(loss: Polynomial, v: cp.Expression, data: Array) -> tuple[Any, list[cp.Constraint]]:
    """The loss on each row, and the constraints of its second stages.

    Parts that are free of the decisions are held as arrays, with NaN for what is not known yet.
    """
    known: dict[int, Any] = {}
    copies: list[cp.Constraint] = []
    for each in _nested(loss):
        for symbol in (s for s in each.symbols if id(s) not in known):
            known[id(symbol)] = _apply(
                symbol.function, [known[id(x)] for x in symbol.inputs], copies
            )
        parts = [size * known[id(symbol)] for symbol, size in each.symbols.items()]
        fixed, varying = _plain(each, v, data)
        fixed = sum((x for x in parts if isinstance(x, np.ndarray)), fixed)
        varying += [x for x in parts if not isinstance(x, np.ndarray)]
        known[id(each)] = reduce(add, varying) + _constant(fixed) if varying else fixed
    return _constant(known[id(loss)]), copies


def _plain(loss: Polynomial, v: cp.Expression, data: Array) -> tuple[Array, list[cp.Expression]]:
    """The terms outside the symbols: those free of the decisions, and the others if any."""
    entries, first, second = np.array(list(loss.terms), dtype=np.intp).reshape(-1, 3).T
    rows = np.column_stack([data, np.ones(len(data))])  # no column means the last: the constant 1
    terms = rows[:, first] * rows[:, second] * np.array(list(loss.terms.values()))
    used = np.flatnonzero(entries)
    picks = sp.csr_array((np.ones(len(used)), (used, entries[used])), (len(entries), v.size))
    varying = [sp.csr_array(np.nan_to_num(terms, nan=1.0)) @ picks @ v] if len(used) else []
    return terms[:, entries == 0].sum(axis=1), varying


def _apply(function: Function, inputs: list[Any], copies: list[cp.Constraint]) -> Any:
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
    if isinstance(function, SecondStage):
        return _second_stage(function, arguments, copies)
    raise _NoConesError


def _second_stage(stage: SecondStage, inputs: list[Any], copies: list[cp.Constraint]) -> Any:
    """min qᵀy subject to Wy ≥ r, with a copy of y for each row."""
    programs, height = stage.programs, len(stage.programs.equal)
    check_size(inputs[0].size * (programs.matrix.nnz + len(programs.nonneg)))
    y = cp.Variable((len(programs.nonneg), inputs[0].size))
    for is_equal in set(programs.equal.tolist()):
        rows = np.flatnonzero(programs.equal == is_equal)
        left = programs.matrix[rows] @ y
        right = cp.vstack([inputs[k] + inputs[height + k] for k in rows])
        copies.append(left == right if is_equal else left >= right)
    if programs.nonneg.any():
        copies.append(y[np.flatnonzero(programs.nonneg)] >= 0)
    costs = cp.sum(cp.multiply(cp.vstack(inputs[2 * height :]), y), axis=0, keepdims=True)
    return cp.max(costs, axis=0)  # so that cvxpy takes it for convex, as a minimum over y is


def _constant(values: Any) -> cp.Expression:
    """An array as an expression. If it is not known yet, nor is its sign."""
    if not isinstance(values, np.ndarray):
        return values
    if np.isinf(values).any():
        raise _NoConesError
    return cp.Parameter(len(values)) if np.isnan(values).any() else cp.Constant(values)
