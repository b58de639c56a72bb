"""The finite program of f(ξ) = λmax(A₀ + Σⱼ ξⱼAⱼ), in plain cvxpy.

f is convex in ξ, so over a ball of shifts it is largest at one of the vertices u.

- p = inf: a sample's supremum is the largest f(ξ + radius·scale·u).
- p = 1: it is f(ξ), provided that λ is at least f's Lipschitz constant, which is the largest
  λmax(Σⱼ (scale·u)ⱼAⱼ) (Esfahani and Kuhn 2018, theorem 6.3).
"""

from __future__ import annotations

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.numerics import Array
from wdro_cvx._backend.program import check_size
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.families.eigenvalue.structure import Eigenvalue, vertices


def inner_suprema(
    loss: Eigenvalue, v: cp.Expression, data: Array, transport: Transport, multiplier: cp.Expression
) -> tuple[cp.Expression, list[cp.Constraint]]:
    entries, side = loss.entries, loss.side
    slopes = cp.reshape(entries.slopes.matrix(v.size) @ v, (entries.count, -1), order="C")
    offsets = cp.reshape(entries.offsets.matrix(v.size) @ v, (1, entries.count), order="C")
    steps = transport.moved(np.zeros((len(u := vertices(transport)), data.shape[1])), u)

    def at_most(matrices: cp.Expression, tops: cp.Expression) -> cp.Constraint:
        """λmax(matrix) ≤ top, for each row of entries."""
        slack = cp.outer(tops, np.eye(side).ravel()) - matrices
        return cp.PSD(cp.reshape(slack, (tops.size, side, side), order="C"))

    values = cp.Variable(len(data))
    moves = transport.radius * steps if transport.p == np.inf else 0 * steps[:1]
    check_size(len(moves) * len(data) * (entries.slopes.vals.size + entries.count))
    constraints = [at_most((data + move) @ slopes.T + offsets, values) for move in moves]
    if transport.p == 1:
        constraints.append(at_most(steps @ slopes.T, multiplier * np.ones(len(steps))))
    return values, constraints
