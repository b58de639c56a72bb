"""The vector v of everything a loss takes from the decisions."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.expressions import flat, inlined, leaves, value_of, with_parameter_values
from wdro_cvx._backend.numerics import Array
from wdro_cvx.errors import InvalidInputError


class Decisions:
    """v is 1, then the loss's variables and its non-affine parts that are free of ξ.

    A program holds a variable in place of each non-affine part. That is exact, because the
    rules of convexity make the loss monotone in it.
    """

    def __init__(self, inputs: Sequence[cp.Expression]) -> None:
        self.inputs = list(inputs)
        starts = np.cumsum([1, *(each.size for each in inputs)])
        self.size = int(starts[-1])
        self._starts = {id(each): start for each, start in zip(inputs, starts, strict=False)}

    def columns(self, expression: cp.Expression) -> Array:
        """The places in v of one of the inputs."""
        return self._starts[id(expression)] + np.arange(expression.size)

    @property
    def is_affine(self) -> bool:
        return all(each.is_affine() for each in self.inputs)

    @cached_property
    def variables(self) -> list[cp.Variable]:
        return [leaf for leaf in leaves(*self.inputs) if isinstance(leaf, cp.Variable)]

    def value(self) -> Array:
        """v at the variables' current values."""
        for variable in (each for each in self.variables if value_of(each) is None):
            raise InvalidInputError(
                f"The variable {variable.name()} has no value: solve first, or set its .value."
            )
        return np.concatenate([[1.0], *(flat(value_of(each)).real for each in self.inputs)])

    def limits(self) -> tuple[Array, Array]:
        """The signs that the loss's convexity may rest on, as bounds on v."""
        sizes = [1, *(each.size for each in self.inputs)]
        lower = [1, *(0 if each.is_nonneg() else -np.inf for each in self.inputs)]
        upper = [1, *(0 if each.is_nonpos() else np.inf for each in self.inputs)]
        return np.repeat(lower, sizes), np.repeat(upper, sizes)

    def stand_ins(self) -> tuple[list[cp.Expression], list[cp.Constraint]]:
        """Affine vectors that make up v[1:], and the constraints that tie them to the inputs."""
        parts, constraints = [], []
        for each in self.inputs:
            if not each.is_dcp():  # its curvature follows from its parameters' values
                each = with_parameter_values(each, each.parameters())
            part = each
            if not each.is_affine():
                part = cp.Variable(each.shape)
                plain, inner = inlined(each)
                constraints += [part >= plain if each.is_convex() else part <= plain, *inner]
            parts.append(part if part.ndim == 1 else cp.vec(part, order="F"))
        return parts, constraints
