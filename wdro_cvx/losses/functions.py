"""The few non-linear functions that every loss is made of.

Each maps inputs (m, k, batch) to values (m, batch), at points and over ranges. Its Hessian lies
between the ends of ``curvature_range`` times ``curvature_pattern``.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from scipy.special import entr, expit, ndtr

from wdro_cvx._backend.numerics import Array, product, ratio

Range = tuple[Array, Array]
Rule = Callable[[Array], Array]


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
        return x[:, 0] * x[:, 1]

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
        top = np.nan_to_num(x.max(axis=1), posinf=0, neginf=0)
        return top + np.log(np.exp(x - top[:, None]).sum(axis=1))

    def slope(self, x: Array) -> Array:
        return np.exp(x - self.value(x)[:, None])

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
class Curve:
    """A function of one number. It and two derivatives are monotone between its ``turns``."""

    name: str
    constant: float = 0.0

    arity: int = field(default=1, init=False)

    @property
    def rules(self) -> _Rules:
        return _CURVES[self.name](self.constant)

    def of(self, x: Array, order: int = 0) -> Array:
        """A derivative, entry by entry. Outside the domain, the value is cvxpy's: ±inf."""
        rules = self.rules
        if rules.outside is None:
            return rules.derivatives[order](x)
        inside = rules.derivatives[order](np.maximum(x, 0.0) + 0.0)
        return inside if order else np.where(x < -1e-12, rules.outside, inside)

    def value(self, x: Array) -> Array:
        return self.of(x[:, 0])

    def slope(self, x: Array) -> Array:
        return self.of(x, 1)

    def _range(self, low: Array, high: Array, order: int) -> Range:
        turns = [np.clip(turn, low, high) for turn in self.rules.turns(low)]
        values = [self.of(point, order) for point in (low, high, *turns)]
        return np.fmin.reduce(values), np.fmax.reduce(values)

    def value_range(self, low: Array, high: Array) -> Range:
        return self._range(low[:, 0], high[:, 0], 0)

    def slope_range(self, low: Array, high: Array) -> Range:
        least, most = self._range(low, high, 1)
        cliff = self._leaves_domain(low)
        return np.where(cliff, -np.inf, least), np.where(cliff, np.inf, most)

    def curvature_range(self, low: Array, high: Array) -> Range:
        least, most = self._range(low[:, 0], high[:, 0], 2)
        cliff, outside = self._leaves_domain(low[:, 0]), self.rules.outside or 0.0
        return np.where(cliff & (outside < 0), -np.inf, least), np.where(
            cliff & (outside > 0), np.inf, most
        )

    def _leaves_domain(self, low: Array) -> Array:
        return (low < -1e-12) & (self.rules.outside is not None)

    def curvature_pattern(self) -> Array:
        return np.ones((1, 1))


@dataclass(frozen=True)
class _Rules:
    derivatives: tuple[Rule, Rule, Rule]
    turns: Callable[[Array], list[Array] | list[float]] = lambda low: [0.0]
    outside: float | None = None  # the value left of 0, if the domain ends there


def _power(p: float) -> _Rules:
    whole_line = p > 1 and np.log2(p).is_integer()  # as in cvxpy: 2, 4, 8, ...
    return _Rules(
        (lambda x: x**p, lambda x: p * x ** (p - 1), lambda x: p * (p - 1) * x ** (p - 2)),
        outside=None if whole_line else -np.inf if 0 < p < 1 else np.inf,
    )


def _huber(limit: float) -> _Rules:
    def value(x: Array) -> Array:
        inner = np.minimum(np.abs(x), limit)
        return inner * (2 * np.abs(x) - inner)

    return _Rules(
        (value, lambda x: 2 * np.clip(x, -limit, limit), lambda x: 2.0 * (np.abs(x) <= limit))
    )


def _wave(phase: float) -> _Rules:
    def turns(low: Array) -> list[Array]:
        first = np.ceil(np.nan_to_num(low, neginf=0) / (np.pi / 2))
        return [(first + k) * np.pi / 2 for k in range(4)]

    return _Rules(
        (lambda x: np.sin(x + phase), lambda x: np.cos(x + phase), lambda x: -np.sin(x + phase)),
        turns,
    )


def _bell(x: Array) -> Array:
    return np.exp(-x * x / 2) / np.sqrt(2 * np.pi)


def softplus(x: Array) -> Array:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


_TANH_TURN = float(np.arctanh(3**-0.5))
_CURVES: dict[str, Callable[[float], _Rules]] = {
    "power": _power,
    "huber": _huber,
    "sin": _wave,
    "exp": lambda _: _Rules((np.exp, np.exp, np.exp)),
    "log": lambda _: _Rules((np.log, np.reciprocal, lambda x: -1 / x**2), outside=-np.inf),
    "logistic": lambda _: _Rules((softplus, expit, lambda x: expit(x) * expit(-x))),
    "entr": lambda _: _Rules(
        (entr, lambda x: -1 - np.log(x), lambda x: -1 / x), lambda low: [1 / np.e], -np.inf
    ),
    "tanh": lambda _: _Rules(
        (np.tanh, lambda x: np.cosh(x) ** -2, lambda x: -2 * np.tanh(x) * np.cosh(x) ** -2),
        lambda low: [-_TANH_TURN, 0.0, _TANH_TURN],
    ),
    "normcdf": lambda _: _Rules(
        (ndtr, _bell, lambda x: product(-x, _bell(x))), lambda low: [-1.0, 0.0, 1.0]
    ),
    "atan": lambda _: _Rules(
        (
            np.arctan,
            lambda x: 1 / (1 + x * x),
            lambda x: np.nan_to_num(ratio(-2 * x, (1 + x * x) ** 2)),
        ),
        lambda low: [-(3**-0.5), 0.0, 3**-0.5],
    ),
}

SQUARE = Curve("power", 2.0)
SQRT = Curve("power", 0.5)
LOGISTIC = Curve("logistic")
