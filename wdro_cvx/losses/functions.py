"""The few non-linear functions that every loss is made of.

Each maps inputs (m, k, batch) to values (m, batch), at points and over ranges. Its Hessian lies
between the ends of ``curvature_range`` times ``curvature_pattern``.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import scipy.sparse as sp
from scipy.special import expit, softmax

from wdro_cvx._backend.numerics import Array, product
from wdro_cvx.losses.curves import FORMULAS, Formulas

Range = tuple[Array, Array]

#: An argument this far left of a domain's end, relative to its terms, is taken to be at the end.
#: A point on a facet of the support, or a solver's decision, is no more exact than that.
DOMAIN_ROUNDING = 1e-9


def range_product(left: Range, right: Range) -> Range:
    a, b, c, d = (product(x, y) for x in left for y in right)
    low = np.minimum(np.minimum(a, b), np.minimum(c, d))
    return low, np.maximum(np.maximum(a, b), np.maximum(c, d))


class Function(Protocol):
    @property
    def arity(self) -> int: ...
    def value(self, x: Array) -> Array: ...
    def slope(self, x: Array) -> Array: ...
    def value_range(self, low: Array, high: Array) -> Range: ...
    def slope_range(self, low: Array, high: Array) -> Range: ...
    def curvature_range(self, low: Array, high: Array) -> Range: ...
    def curvature_pattern(self) -> Array: ...


@dataclass(frozen=True)
class Product:
    arity: int = 2

    def value(self, x: Array) -> Array:
        """With 0·inf = 0, as in rel_entr(0, 0)."""
        value = x[:, 0] * x[:, 1]
        return product(x[:, 0], x[:, 1]) if np.isnan(value.sum()) else value

    def slope(self, x: Array) -> Array:
        return x[:, ::-1]

    def value_range(self, low: Array, high: Array) -> Range:
        return range_product((low[:, 0], high[:, 0]), (low[:, 1], high[:, 1]))

    def slope_range(self, low: Array, high: Array) -> Range:
        return low[:, ::-1], high[:, ::-1]

    def curvature_range(self, low: Array, high: Array) -> Range:
        return np.ones_like(low[:, 0]), np.ones_like(low[:, 0])

    def curvature_pattern(self) -> Array:
        return 1 - np.eye(2)


@dataclass(frozen=True)
class Maximum:
    arity: int

    def value(self, x: Array) -> Array:
        return x.max(axis=1)

    def slope(self, x: Array) -> Array:
        return 1.0 * (np.arange(self.arity)[:, None] == x.argmax(axis=1)[:, None])

    def value_range(self, low: Array, high: Array) -> Range:
        return low.max(axis=1), high.max(axis=1)

    def slope_range(self, low: Array, high: Array) -> Range:
        possible = high >= low.max(axis=1, keepdims=True)
        return 1.0 * (possible & (possible.sum(axis=1, keepdims=True) == 1)), 1.0 * possible

    def curvature_range(self, low: Array, high: Array) -> Range:
        kinked = self.slope_range(low, high)[1].sum(axis=1) > 1
        return np.zeros(kinked.shape), np.where(kinked, np.inf, 0.0)

    def curvature_pattern(self) -> Array:
        return np.eye(self.arity) - 1 / self.arity


@dataclass(frozen=True)
class LogSumExp:
    arity: int

    def value(self, x: Array) -> Array:
        # scipy's logsumexp takes over ten times as long, at any size of batch.
        top = np.nan_to_num(x.max(axis=1), posinf=0, neginf=0)
        return top + np.log(np.exp(x - top[:, None]).sum(axis=1))

    def slope(self, x: Array) -> Array:
        return softmax(x, axis=1)

    def value_range(self, low: Array, high: Array) -> Range:
        return self.value(low), self.value(high)

    def slope_range(self, low: Array, high: Array) -> Range:
        # An entry's share is least when it is low and all the others are high.
        least, most = np.empty_like(low), np.empty_like(low)
        for k in range(self.arity):
            least[:, k] = expit(low[:, k] - self.value(np.delete(high, k, axis=1)))
            most[:, k] = expit(high[:, k] - self.value(np.delete(low, k, axis=1)))
        return np.nan_to_num(least, nan=0), np.nan_to_num(most, nan=1)

    def curvature_range(self, low: Array, high: Array) -> Range:
        return np.zeros_like(low[:, 0]), np.full_like(low[:, 0], 0.5)

    def curvature_pattern(self) -> Array:
        return np.eye(self.arity) - 1 / self.arity


@dataclass(frozen=True)
class PowerMean:
    """(Σ wⱼxⱼᵖ)^(1/p) for p < 1, or Π xⱼ^wⱼ for p = 0. Concave on x ≥ 0, and -inf elsewhere."""

    p: float
    weights: tuple[float, ...]  # positive; they sum to 1 if p = 0

    @property
    def arity(self) -> int:
        return len(self.weights)

    def value(self, x: Array) -> Array:
        logs, weights = np.log(np.maximum(x, 0.0)), np.array(self.weights)[:, None]
        if self.p:
            log_mean = LogSumExp(self.arity).value(self.p * logs + np.log(weights)) / self.p
        else:
            log_mean = (weights * logs).sum(axis=1)
        return np.where((x < 0).any(axis=1), -np.inf, np.exp(log_mean))

    def _slope(self, mean: Array, x: Array) -> Array:
        shares = (np.maximum(mean, 0)[:, None] / x) ** (1 - self.p)
        return np.where(x > 0, np.array(self.weights)[:, None] * shares, np.inf)

    def slope(self, x: Array) -> Array:
        return self._slope(self.value(x), x)

    def value_range(self, low: Array, high: Array) -> Range:
        return self.value(low), self.value(high)

    def slope_range(self, low: Array, high: Array) -> Range:
        least = np.nan_to_num(self._slope(self.value(low), high), posinf=0)
        return least, self._slope(self.value(high), low)

    def curvature_range(self, low: Array, high: Array) -> Range:
        """The Hessian is at least −(1 − p)·diag(slope / x)."""
        steepest = (self.slope_range(low, high)[1] / np.abs(low)).max(axis=1)
        return (self.p - 1) * np.nan_to_num(steepest, nan=np.inf, posinf=np.inf), np.zeros_like(
            steepest
        )

    def curvature_pattern(self) -> Array:
        return np.eye(self.arity)


@dataclass(frozen=True)
class Curve:
    """A function of one number, by its name in ``curves.FORMULAS``."""

    name: str
    constant: float = 0.0

    arity: int = field(default=1, init=False)

    @property
    def formulas(self) -> Formulas:
        return FORMULAS[self.name](self.constant)

    def of(self, x: Array, order: int = 0) -> Array:
        """A derivative, entry by entry. Outside the domain, the value is cvxpy's: ±inf."""
        formulas = self.formulas
        if formulas.outside is None:
            return formulas.derivatives[order](x)
        inside = formulas.derivatives[order](np.maximum(x, 0.0) + 0.0)
        return inside if order else np.where(x < 0, formulas.outside, inside)

    def value(self, x: Array) -> Array:
        return self.of(x[:, 0])

    def slope(self, x: Array) -> Array:
        return self.of(x, 1)

    def _range(self, low: Array, high: Array, order: int) -> Range:
        formulas = self.formulas
        turns = [np.clip(turn, low, high) for turn in formulas.turning_points(low)]
        values = [self.of(point, order) for point in (low, high, *turns)]
        least, most = np.fmin.reduce(values), np.fmax.reduce(values)
        if formulas.has_pole:
            falls = rises = (low < 0) & (high >= 0)
        elif formulas.outside is not None and order:
            # A jump to -inf keeps a function concave, and one to +inf keeps it convex.
            falls = (low < 0) & (order == 1 or formulas.outside < 0)
            rises = (low < 0) & (order == 1 or formulas.outside > 0)
        else:
            return least, most
        return np.where(falls, -np.inf, least), np.where(rises, np.inf, most)

    def value_range(self, low: Array, high: Array) -> Range:
        return self._range(low[:, 0], high[:, 0], 0)

    def slope_range(self, low: Array, high: Array) -> Range:
        return self._range(low, high, 1)

    def curvature_range(self, low: Array, high: Array) -> Range:
        return self._range(low[:, 0], high[:, 0], 2)

    def curvature_pattern(self) -> Array:
        return np.ones((1, 1))


SQUARE = Curve("power", 2.0)
SQRT = Curve("power", 0.5)
LOGISTIC = Curve("logistic")
RECIPROCAL = Curve("reciprocal")


def needs_nonneg(function: Function) -> bool:
    """Whether its domain is x ≥ 0."""
    if isinstance(function, Curve):
        return function.formulas.outside is not None
    return isinstance(function, PowerMean)


def arguments(function: Function, matrix: sp.csr_array, state: Array) -> Array:
    """``matrix @ state``, with 0 in place of what leaves the domain by rounding alone."""
    x = matrix @ state
    if needs_nonneg(function) and (x < 0).any():
        x[(x < 0) & (x > -DOMAIN_ROUNDING * (abs(matrix) @ np.abs(state)))] = 0
    return x
