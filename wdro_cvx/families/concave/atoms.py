"""The convex and concave functions that a piece is composed of: their shapes and their tangents."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from wdro_cvx._backend.numerics import Array, product, ratio
from wdro_cvx.losses.conic import Norm
from wdro_cvx.losses.functions import Curve, Function, LogSumExp, Maximum, PowerMean, needs_nonneg
from wdro_cvx.losses.graph import Graph

CONCAVE, CONVEX = 1, -1  # the sign of the weight that makes a function concave
_LEAST = 1e-30  # of the largest slope: it stands for 0, where no tangent is flat
_LEAST_SHARE = 1e-15  # of an entry in a maximum: the slopes inside it are divided by its share


Atom = Function | Norm


class Shape(NamedTuple):
    curvature: int  # CONCAVE or CONVEX
    monotonicity: int  # 1, -1, or 0 for neither
    rises_if_nonneg: bool = False  # it is increasing on x ≥ 0
    is_nonneg: bool = False


def shape_of(atom: Atom) -> Shape | None:
    """None if it is neither convex nor concave."""
    if isinstance(atom, Maximum | LogSumExp):
        return Shape(CONVEX, 1)
    if isinstance(atom, PowerMean):
        return Shape(CONCAVE, 1)
    if isinstance(atom, Norm):
        return Shape(CONVEX, 0, True, True)
    if not isinstance(atom, Curve):
        return None
    if atom.name == "power" and atom.constant < 1:
        return Shape(CONCAVE, 1) if atom.constant > 0 else Shape(CONVEX, -1, is_nonneg=True)
    return _SHAPES.get(atom.name)


_SHAPES = {
    "log": Shape(CONCAVE, 1),
    "entr": Shape(CONCAVE, 0),
    **dict.fromkeys(["exp", "logistic"], Shape(CONVEX, 1, is_nonneg=True)),
    **dict.fromkeys(["power", "huber"], Shape(CONVEX, 0, True, True)),
}


def has_kinks(graph: Graph) -> bool:
    return any(isinstance(layer.function, Maximum | Norm) for layer in graph.layers)


def curvature_of(atom: Atom) -> int:
    shape = shape_of(atom)
    assert shape is not None
    return shape.curvature


@np.errstate(all="ignore")
def tangent(atom: Atom, wanted: Array) -> tuple[Array, Array]:
    """A plane above a concave function, or below a convex one, with about the wanted slopes.

    The slopes are (functions, arity, batch), and the intercepts (functions, batch). It holds
    whatever was wanted: it is a true tangent, or a subgradient at 0 of a homogeneous function.
    """
    if isinstance(atom, Norm):
        dual = np.linalg.norm(wanted, atom.p / (atom.p - 1), axis=1, keepdims=True)
        return wanted / np.maximum(dual, 1), 0 * dual[:, 0]
    if isinstance(atom, Maximum | LogSumExp):
        shares = np.clip(wanted, _LEAST_SHARE, 1)
        shares /= shares.sum(axis=1, keepdims=True)
        entropy = -(shares * np.log(shares)).sum(axis=1)
        return shares, entropy * isinstance(atom, LogSumExp)
    if isinstance(atom, PowerMean):
        shares = wanted / np.array(atom.weights)[:, None]
        shares = _positive(ratio(shares, np.abs(shares).max(axis=1, keepdims=True)))
        slopes = atom.slope(shares ** (1 / (atom.p - 1)))
    else:
        assert isinstance(atom, Curve)
        points = _INVERSE_SLOPES[atom.name](wanted, atom.constant)
        slopes = atom.slope(points)
        intercepts = (atom.of(points) - product(slopes, points))[:, 0]
    if needs_nonneg(atom):  # on x ≥ 0 a plane may turn away from the function, about x = 0
        slopes = (np.fmax if curvature_of(atom) == CONCAVE else np.fmin)(slopes, wanted)
    return slopes, 0 * slopes[:, 0] if isinstance(atom, PowerMean) else intercepts


def _positive(slopes: Array) -> Array:
    """A slope of the wrong sign is noise, and one near 0 would put a root's tangent far away."""
    return np.maximum(np.abs(slopes), _LEAST * (np.abs(slopes).max(initial=0) or 1.0))


def _power_point(slopes: Array, p: float) -> Array:
    if p < 1:
        return np.minimum(_positive(slopes / p) ** (1 / (p - 1)), np.finfo(float).max)
    sizes = np.abs(slopes / p) ** (1 / (p - 1))
    return sizes * (slopes > 0 if needs_nonneg(Curve("power", p)) else np.sign(slopes))


#: Where each curve has a given slope, or comes nearest to it.
_INVERSE_SLOPES: dict[str, Callable[[Array, float], Array]] = {
    "power": _power_point,
    "log": lambda s, _: 1 / _positive(s),
    "exp": lambda s, _: np.log(_positive(s)),
    "entr": lambda s, _: np.exp(np.minimum(-1 - s, -np.log(np.finfo(float).tiny) / 2)),
    "huber": lambda s, limit: np.clip(s / 2, -limit, limit),
    "logistic": lambda s, _: logit(np.clip(s, _LEAST, 1 - np.finfo(float).eps)),
}


@np.errstate(all="ignore")
def slopes_at_infinity(curve: Curve) -> tuple[float, float]:
    """To the left and to the right; infinite where the curve outgrows every line, or ends."""
    left, right = curve.of(np.array([-np.inf, np.inf]), 1)
    return (curvature_of(curve) * np.inf if needs_nonneg(curve) else left), right
