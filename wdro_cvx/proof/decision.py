"""Checking a decision against the constraints that hold risks, as the user wrote them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.cvxpy_internals import Snapshot, kinds, set_value
from wdro_cvx._backend.numerics import Array
from wdro_cvx.proof.claims import FEASIBLE


@contextmanager
def assuming(variables: Sequence[cp.Variable], values: Array) -> Iterator[None]:
    before = Snapshot.of(list(variables))
    for variable, value in zip(variables, values, strict=True):
        set_value(variable, np.array(value))
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        before.restore()


def still_hold(
    constraints: Sequence[cp.Constraint], variables: Sequence[cp.Variable], risks: Array
) -> bool:
    """Whether constraints that hold with the variables' values do so with the risks' instead."""
    ids = {variable.id for variable in variables}
    tied = [each for each in constraints if any(v.id in ids for v in each.variables())]
    with np.errstate(all="ignore"):
        allowed = [abs(each.residual) + FEASIBLE * _terms(each.expr) for each in tied]
    with assuming(variables, risks):
        return all(
            np.all(abs(each.residual) <= room) for each, room in zip(tied, allowed, strict=True)
        )


def _terms(expression: cp.Expression) -> Array:
    if {"AddExpression", "NegExpression"}.isdisjoint(kinds(expression)):
        return abs(expression.value)
    return sum(map(_terms, expression.args), start=np.zeros(()))
