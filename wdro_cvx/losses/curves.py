"""Functions of one number: their first two derivatives, and their domains."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import entr, expit, huber, ndtr

from wdro_cvx._backend.numerics import Array, product, ratio

Formula = Callable[[Array], Array]


@dataclass(frozen=True)
class Formulas:
    derivatives: tuple[Formula, Formula, Formula]  # of order 0, 1 and 2
    #: Points right of the given ones that hold every local extremum of the three.
    turning_points: Callable[[Array], list[Array] | list[float]] = lambda low: [0.0]
    outside: float | None = None  # the value left of 0, if the domain ends there
    has_pole: bool = False  # at 0, with the domain on both sides of it


def softplus(x: Array) -> Array:
    """log(1 + eˣ). ``np.logaddexp`` takes four times as long, and logistic fits live here."""
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def _power(p: float) -> Formulas:
    whole_line = p > 1 and np.log2(p).is_integer()  # as in cvxpy: 2, 4, 8, ...
    return Formulas(
        (lambda x: x**p, lambda x: p * x ** (p - 1), lambda x: p * (p - 1) * x ** (p - 2)),
        outside=None if whole_line else -np.inf if 0 < p < 1 else np.inf,
    )


def _huber(limit: float) -> Formulas:
    """cvxpy's Huber function is twice scipy's."""
    return Formulas(
        (
            lambda x: 2 * huber(limit, x),
            lambda x: 2 * np.clip(x, -limit, limit),
            lambda x: 2.0 * (np.abs(x) <= limit),
        )
    )


def _sine(phase: float) -> Formulas:
    """The phase is a multiple of π/2."""

    def turning_points(low: Array) -> list[Array]:
        first = np.ceil(np.nan_to_num(low, neginf=0) / (np.pi / 2))
        return [(first + k) * np.pi / 2 for k in range(4)]

    return Formulas(
        (lambda x: np.sin(x + phase), lambda x: np.cos(x + phase), lambda x: -np.sin(x + phase)),
        turning_points,
    )


def _normal_density(x: Array) -> Array:
    return np.exp(-x * x / 2) / np.sqrt(2 * np.pi)


_TANH_TURN = float(np.arctanh(3**-0.5))
#: By name; each takes the curve's constant.
FORMULAS: dict[str, Callable[[float], Formulas]] = {
    "power": _power,
    "huber": _huber,
    "sin": _sine,
    "exp": lambda _: Formulas((np.exp, np.exp, np.exp)),
    "log": lambda _: Formulas((np.log, np.reciprocal, lambda x: -1 / x**2), outside=-np.inf),
    "logistic": lambda _: Formulas((softplus, expit, lambda x: expit(x) * expit(-x))),
    # Adding 0.0 turns -0.0 into 0.0, so that the pole has one sign.
    "reciprocal": lambda _: Formulas(
        (lambda x: 1 / (x + 0.0), lambda x: -1 / x**2, lambda x: 2 / (x + 0.0) ** 3), has_pole=True
    ),
    "entr": lambda _: Formulas(
        (entr, lambda x: -1 - np.log(x), lambda x: -1 / x), lambda low: [1 / np.e], -np.inf
    ),
    "tanh": lambda _: Formulas(
        (np.tanh, lambda x: np.cosh(x) ** -2, lambda x: -2 * np.tanh(x) * np.cosh(x) ** -2),
        lambda low: [-_TANH_TURN, 0.0, _TANH_TURN],
    ),
    "normcdf": lambda _: Formulas(
        (ndtr, _normal_density, lambda x: product(-x, _normal_density(x))),
        lambda low: [-1.0, 0.0, 1.0],
    ),
    "atan": lambda _: Formulas(
        (
            np.arctan,
            lambda x: 1 / (1 + x * x),
            lambda x: np.nan_to_num(ratio(-2 * x, (1 + x * x) ** 2)),
        ),
        lambda low: [-(3**-0.5), 0.0, 3**-0.5],
    ),
}
