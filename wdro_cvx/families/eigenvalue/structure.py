"""Recognising λmax(A(v, ξ)), for a symmetric matrix A that is affine in ξ and in v.

The largest singular value of M is λmax of [[0, M], [Mᵀ, 0]], and c·λmax(A) + b is λmax(cA + bI) for
c ≥ 0. So one structure holds both atoms, with a weight and an affine term.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product
from math import isqrt
from typing import Any

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.expressions import flat, leaves, replaced, value_of
from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.draws import Draw
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.losses.affine_atoms import NoRule, positions
from wdro_cvx.losses.forms import Forms
from wdro_cvx.losses.functions import Range
from wdro_cvx.losses.graph import GraphBuilder
from wdro_cvx.losses.polynomials import Polynomial, combine, forms

MAX_CUBE = 6  # dimensions in which the vertices of an ℓ∞ ball are listed: 64 matrix inequalities
_ASYMMETRY = 1e-10  # of the largest entry: rounding leaves less


@dataclass(frozen=True)
class LargestEigenvalue:
    """The function that the atoms add to a loss's graph. Its inputs are a matrix's entries.

    The ranges let the general family take the balls for which this one has no formula.
    """

    side: int

    @property
    def arity(self) -> int:
        return self.side**2

    def _matrices(self, x: Array) -> Array:
        finite = np.nan_to_num(x, posinf=0, neginf=0)
        return np.moveaxis(finite, 1, 2).reshape(len(x), -1, self.side, self.side)

    def value(self, x: Array) -> Array:
        values = np.linalg.eigvalsh(self._matrices(x))[..., -1]
        return np.where(np.isfinite(x).all(axis=1), values, np.inf)

    def slope(self, x: Array) -> Array:
        """zzᵀ, for a leading eigenvector z."""
        z = np.linalg.eigh(self._matrices(x))[1][..., -1]
        return np.einsum("mbi,mbj->mijb", z, z).reshape(x.shape)

    def value_range(self, low: Array, high: Array) -> Range:
        """By Weyl's inequality, around the middle of the box."""
        middle, spread = self.value((low + high) / 2), self.value((high - low) / 2)
        return np.where(spread < np.inf, middle - spread, -np.inf), middle + spread

    def slope_range(self, low: Array, high: Array) -> Range:
        diagonal = np.broadcast_to(np.eye(self.side).reshape(-1, 1), low.shape)
        return (diagonal - 1) / 2, (diagonal + 1) / 2

    def curvature_range(self, low: Array, high: Array) -> Range:
        """It is convex, with a kink where the largest eigenvalue repeats."""
        return np.zeros_like(low[:, 0]), np.full_like(low[:, 0], np.inf)

    def curvature_pattern(self) -> Array:
        return np.eye(self.arity)


def _lambda_max(builder: GraphBuilder, node: Any, args: list[Linear]) -> Linear:
    if node.size > 1:
        raise NoRule("it must be of one matrix")
    # cvxpy would constrain the matrix to be symmetric, which no decision can do for every draw.
    if not _is_symmetric(node.args[0]):
        raise NoRule("its matrix must be symmetric for every draw, as (M + M.T) / 2 is")
    places = positions(node.args[0])
    lower_triangle = args[0].take(np.minimum(places, places.T))
    return builder.apply(LargestEigenvalue(len(places)), lower_triangle)


def _is_symmetric(matrix: cp.Expression) -> bool:
    """At a random draw and decision. The graph does not know which variables are symmetric."""
    rng = np.random.default_rng(0)
    free = [leaf for leaf in leaves(matrix) if isinstance(leaf, cp.Variable | Draw)]
    values = {id(x): cp.Constant(x.project(rng.uniform(1, 2, x.shape))) for x in free}
    entries = flat(value_of(replaced(matrix, values))).reshape(matrix.shape)
    return not (np.abs(entries - entries.T) > _ASYMMETRY * np.abs(entries).max()).any()


def _sigma_max(builder: GraphBuilder, node: Any, args: list[Linear]) -> Linear:
    if node.args[0].ndim != 2:
        raise NoRule("it must be of one matrix")
    height, side = node.args[0].shape[0], sum(node.args[0].shape)
    places = np.arange(side * side).reshape(side, side)
    blocks = (args[0].place(flat(each[:height, height:]), side**2) for each in (places, places.T))
    return builder.apply(LargestEigenvalue(side), Linear.total(list(blocks)))


ATOMS = {"lambda_max": _lambda_max, "sigma_max": _sigma_max}


@dataclass(frozen=True, eq=False)
class Eigenvalue:
    """λmax of the symmetric matrix whose entries are these forms."""

    entries: Forms

    @property
    def side(self) -> int:
        return isqrt(self.entries.count)

    def losses(self, v: Array, data: Array, weight: float = 1.0) -> Array:
        """With a ``weight`` of 0, the rows are directions, and these are the slopes far along."""
        slopes, offsets = self.entries.at(v)
        matrices = (data @ slopes.T + weight * offsets).reshape(-1, self.side, self.side)
        return np.asarray(np.linalg.eigvalsh(matrices)[:, -1])

    def __str__(self) -> str:
        return f"the largest eigenvalue of a {self.side} × {self.side} matrix affine in ξ"


def recognize(loss: Polynomial, columns: int, transport: Transport) -> Eigenvalue | None:
    symbol, weight = loss.sole_symbol() or (None, 0.0)
    if symbol is None or weight < 0 or not isinstance(symbol.function, LargestEigenvalue):
        return None
    pairs = zip(symbol.inputs, np.eye(symbol.function.side).ravel(), strict=True)
    entries = [combine([(weight, entry), (identity, loss.plain)]) for entry, identity in pairs]
    is_affine = all(entry.is_affine for entry in entries)
    return Eigenvalue(forms(entries, range(columns))) if is_affine else None


def obstacle(structure: Eigenvalue, transport: Transport) -> str | None:
    """A convex function peaks at a vertex of the unit ball, which must have few."""
    moving = transport.free.sum()
    if transport.radius == 0 or not moving:
        return None
    if transport.p not in {1, np.inf} or transport.region is not None:
        return f"{structure} has an exact program for p = 1 and inf, with no support, only"
    if moving > {1: np.inf, 2: 1, np.inf: MAX_CUBE}[transport.norm]:
        return f"{structure} has an exact program for norm 1, or inf in {MAX_CUBE} dimensions, only"
    return None


def vertices(transport: Transport) -> Array:
    """The shifts of length 1 of which all others are mixtures."""
    axes = np.eye(transport.rank)[transport.free]
    if transport.norm == 1 and len(axes):
        return np.vstack([axes, -axes])
    return np.array(list(product((1.0, -1.0), repeat=len(axes)))) @ axes
