"""Maxima, and sums of maxima, of forms that are affine in ξ and in x."""

import itertools
from typing import Any

import cvxpy as cp
import numpy as np

from ..balls import Ball, random_ball
from ..referee import affine, ratio_at_most
from ..risks import Loss, Program
from ..units import pick


def supremum_of_forms(
    ball: Ball, forms: np.ndarray, x: cp.Expression, multiplier: Any, reach: float
) -> Program:
    """``Loss.supremum`` for the largest of (ξ, 1)·forms[i, k]·(x, 1) over k, at sample i.

    With slope a, it is the form at the sample plus the least σ(z) − z·ξ + φ(‖stepsᵀ(a − z)‖*). σ is
    the support function, and φ the conjugate of the cost (Mohajerin Esfahani and Kuhn 2018).
    """
    count, pieces = forms.shape[:2]
    forms = forms.reshape(count * pieces, *forms.shape[2:])
    points = ball.samples.repeat(pieces, axis=0)
    values = affine(np.einsum("rj,rjm->rm", points, forms[:, :-1]) + forms[:, -1], x)
    constraints = []
    if multiplier is not None or reach > 0:
        slopes = affine(np.einsum("jl,rjm->rlm", ball.steps, forms[:, :-1]), x)
        if ball.support == "ellipsoid":
            (center, shape), z = ball.region, cp.Variable(points.shape)
            values += cp.sum(cp.multiply(center - points, z), axis=1) + cp.norm(z @ shape, axis=1)
            slopes -= z @ ball.steps
        elif ball.support != "none":
            A, b = ball.facets()
            z = cp.Variable((len(points), len(b)), nonneg=True)
            values += cp.sum(cp.multiply(b - points @ A.T, z), axis=1)
            slopes -= z @ (A @ ball.steps)
        lengths = cp.norm(slopes, ball.dual_norm, axis=1)
        if multiplier is None:
            values += reach * lengths
        elif ball.p == 1:
            constraints.append(lengths <= multiplier)
        else:
            q, gain, length = ball.p / (ball.p - 1), *(cp.Variable(len(points)) for _ in range(2))
            each = multiplier * np.ones(len(points))
            if ball.p == 2:
                constraints += [lengths <= length, ratio_at_most(length, each, gain)]
            else:
                constraints += [lengths <= length, cp.PowCone3D(gain, each, length, 1 / q)]
            values += (ball.p - 1) * ball.p**-q * gain
    if pieces > 1:
        values = cp.max(cp.reshape(values, (count, pieces), order="C"), axis=1)
    return values, constraints


def form(matrix: np.ndarray, x: cp.Expression, xi: cp.Expression) -> cp.Expression:
    """(ξ, 1)·matrix·(x, 1), with no product of ξ and x unless it has one."""
    slope = affine(matrix[:-1], x) if matrix[:-1, :-1].any() else matrix[:-1, -1]
    return slope @ xi + matrix[-1, :-1] @ x + matrix[-1, -1]


class Piecewise(Loss):
    """The sum over terms of the largest (ξ, 1)·term[k]·(x, 1). A label multiplies ξ."""

    def __init__(self, name: str, ball: Ball, terms: list[np.ndarray]) -> None:
        self.name, self.ball, self.terms, self.is_linear = name, ball, terms, ball.is_linear

    def stated(self, x: cp.Expression, xi: cp.Expression, y: Any) -> cp.Expression:
        xi = xi if y is None else y * xi
        return sum(_largest(term, x, xi) for term in self.terms)

    def supremum(self, x: cp.Expression, y: Any, multiplier: Any, reach: float) -> Program:
        pieces = np.array([sum(chosen) for chosen in itertools.product(*self.terms)])
        forms = np.tile(pieces, (len(self.ball.samples), 1, 1, 1))
        if y is not None:
            forms[:, :, :-1] *= y[:, None, None, None]
        return supremum_of_forms(self.ball, forms, x, multiplier, reach)

    def mean_at(self, x: np.ndarray) -> float:
        """The empirical mean, from which generators take a plausible bound."""
        ball = self.ball
        points = ball.samples if ball.y is None else ball.samples * ball.y[:, None]
        points, x = np.column_stack([points, np.ones(len(points))]), np.append(x, 1)
        return sum(ball.weights @ (points @ (term @ x).T).max(axis=1) for term in self.terms)


def _largest(term: np.ndarray, x: cp.Expression, xi: cp.Expression) -> cp.Expression:
    if len(term) == 1:
        return form(term[0], x, xi)
    if len(term) == 2 and not term[1].any():
        return cp.pos(form(term[0], x, xi))
    if len(term) == 2 and not term.sum(axis=0).any():
        return cp.abs(form(term[0], x, xi))
    return cp.maximum(*(form(piece, x, xi) for piece in term))


def random_term(rng: np.random.Generator, dimension: int, size: int, pieces: int) -> np.ndarray:
    term = 0.7 * rng.normal(size=(pieces, dimension + 1, size + 1))
    if rng.random() < 0.3:
        term[:, :-1, :-1] = 0  # as in a newsvendor, the decision moves only the offsets
    if pieces == 2:
        term[1] = pick(rng, [term[1], 0 * term[0], -term[0]])
    return term


def maximum(rng: np.random.Generator, size: int, **ball_options: Any) -> Piecewise:
    dimension, pieces = pick(rng, [1, 2, 3]), pick(rng, [1, 2, 2, 3])
    ball = random_ball(rng, dimension, **{"y": pick(rng, [None] * 5 + ["labels"]), **ball_options})
    return Piecewise(f"max{pieces}", ball, [random_term(rng, dimension, size, pieces)])


def linear_maximum(rng: np.random.Generator, size: int) -> Piecewise:
    """One with a linear program."""
    supports = ("none", "none", "box", "half-box", "polytope")
    return maximum(rng, size, orders=(1, 1, np.inf), norms=(1, np.inf), supports=supports)


def sum_of_maxima(rng: np.random.Generator, size: int) -> Piecewise:
    """Half of them split by term: each has its own column, and p equals the norm."""
    dimension = pick(rng, [2, 2, 3])
    terms = [random_term(rng, dimension, size, 2) for _ in range(dimension)]
    if rng.random() < 0.5:
        return Piecewise("sum", random_ball(rng, dimension, count=4), terms[:2])
    for column, term in enumerate(terms):
        term[:, :-1] *= (np.arange(dimension) == column)[:, None]
    p, supports = [pick(rng, [1, 2, np.inf])], ("none", "box", "half-box")
    ball = random_ball(
        rng, dimension, count=4, orders=p, norms=p, supports=supports, scales=("none", "vector")
    )
    return Piecewise("separate-sum", ball, terms)
