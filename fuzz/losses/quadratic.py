"""Euclidean norms and quadratics of ξ, whose inner suprema are matrix inequalities."""

import itertools
from typing import Any

import cvxpy as cp
import numpy as np

from ..balls import Ball, random_ball
from ..referee import affine
from ..risks import Loss, Program
from ..units import pick
from .piecewise import form


def vector(tensor: np.ndarray, x: cp.Expression, xi: cp.Expression) -> cp.Expression:
    """The vector whose entry k is (ξ, 1)·tensor[k]·(x, 1)."""
    return affine(tensor[:, :-1], x) @ xi + affine(tensor[:, -1], x)


def _moves(ball: Ball, reach: float = 1.0) -> np.ndarray:
    """For each sample, the matrix that takes (u, 1) to (ξ + reach·steps·u, 1)."""
    count, size = ball.samples.shape
    moves = np.tile(np.eye(size + 1), (count, 1, 1))
    moves[:, :-1, :-1], moves[:, :-1, -1] = reach * ball.steps, ball.samples
    return moves


class Norm(Loss):
    """‖r + Wu‖₂, where r and W are affine in x."""

    name = "norm"

    def __init__(self, ball: Ball, tensor: np.ndarray) -> None:
        self.ball, self.tensor = ball, tensor
        if ball.p == 2:
            self.methods = ("auto", "cutting_plane")

    def stated(self, x: cp.Expression, xi: cp.Expression, y: Any) -> cp.Expression:
        return cp.norm(vector(self.tensor, x, xi))

    def supremum(self, x: cp.Expression, y: Any, multiplier: Any, reach: float) -> Program:
        moved = np.einsum("kjm,ijl->iklm", self.tensor, _moves(self.ball))
        count, rows, size = len(moved), moved.shape[1], moved.shape[2] - 1
        if multiplier is None or self.ball.p == 1:
            norms = cp.norm(affine(moved[:, :, -1], x), axis=1)
            if multiplier is None:  # the radius is 0
                return norms, []
            return norms, [self._operator_norm(affine(moved[0, :, :-1], x)) <= multiplier]
        # The sup over ‖v‖ ≤ 1 of v·r + ‖Wᵀv‖²/4λ, by the S-lemma. The order is (v, u, 1).
        value, extra, side = cp.Variable(count), cp.Variable(count), rows + size + 1
        blocks = np.zeros((count, side, side, x.size + 1))
        blocks[:, :rows, rows:] = -moved / 2
        blocks += blocks.swapaxes(1, 2)
        diagonal = np.zeros((side, side, 3))
        diagonal[range(side), range(side)] = [(0, 1, 0)] * rows + [(1, 0, 0)] * size + [(0, -1, 1)]
        return value, [
            affine(np.concatenate([diagonal, block], 2), cp.hstack([multiplier, e, v, x])) >> 0
            for block, e, v in zip(blocks, extra, value, strict=True)
        ]

    def _operator_norm(self, matrix: cp.Expression) -> cp.Expression:
        size = matrix.shape[1]
        if self.ball.norm == 2:
            return cp.sigma_max(matrix)
        signs = np.array(list(itertools.product([-1, 1], repeat=size))).T
        return cp.max(cp.norm(matrix @ (np.eye(size) if self.ball.norm == 1 else signs), axis=0))


class Quadratic(Loss):
    """The largest of ‖vector‖² + ξᵀQξ + form, for pieces (vector, Q, form). Q may be indefinite."""

    def __init__(self, ball: Ball, pieces: list[tuple[np.ndarray, ...]]) -> None:
        self.name, self.ball, self.pieces = f"quadratic{len(pieces)}", ball, pieces

    def stated(self, x: cp.Expression, xi: cp.Expression, y: Any) -> cp.Expression:
        pieces = []
        for tensor, Q, matrix in self.pieces:
            terms = [cp.sum_squares(vector(tensor, x, xi))] if tensor.any() else []
            terms += [xi @ affine(Q, x) @ xi] if Q.any() else []
            pieces.append(sum(terms, form(matrix, x, xi)))
        return cp.maximum(*pieces) if len(pieces) > 1 else pieces[0]

    def supremum(self, x: cp.Expression, y: Any, multiplier: Any, reach: float) -> Program:
        """value − f + λ‖u‖² − extra·(1 − ‖v‖²) ≥ 0 for all u, where ‖v‖ ≤ 1 is the ellipsoid."""
        ball, constraints = self.ball, []
        moves = _moves(ball, multiplier is not None)  # with no multiplier, the radius is 0
        value, size = cp.Variable(len(moves)), moves.shape[1]
        corner = np.diag(np.eye(size)[-1])
        for (tensor, Q, matrix), (i, move) in itertools.product(self.pieces, enumerate(moves)):
            scalars = [(value[i], corner)]
            if multiplier is not None:
                scalars.append((multiplier, np.eye(size) - corner))
                if ball.support == "ellipsoid":
                    center, shape = ball.region
                    v = np.linalg.solve(shape, move[:-1] - np.outer(center, move[-1]))
                    scalars.append((cp.Variable(nonneg=True), v.T @ v - corner))
            plain = np.zeros((size, size, x.size + 1))
            plain[:-1, :-1], plain[-1] = Q, matrix
            # The squared vector enters by a Schur complement.
            block = np.zeros((size + len(tensor), size + len(tensor), len(scalars) + x.size + 1))
            block[:size, :size, : len(scalars)] = np.stack([each for _, each in scalars], axis=2)
            block[:size, :size, len(scalars) :] = -np.einsum("ja,jkm,kb->abm", move, plain, move)
            block[size:, :size, len(scalars) :] = 2 * np.einsum("kjm,jl->klm", tensor, move)
            block[size:, size:, -1] = np.eye(len(tensor))
            unknowns = cp.hstack([*(scalar for scalar, _ in scalars), x])
            constraints.append(affine((block + block.swapaxes(0, 1)) / 2, unknowns) >> 0)
        return value, constraints


def norm(rng: np.random.Generator, size: int) -> Norm:
    dimension, p = pick(rng, [1, 2, 2]), pick(rng, [1, 1, 1, 2])
    norms = (2,) if p == 2 else (1, 2, np.inf)
    ball = random_ball(rng, dimension, count=3, orders=[p], norms=norms, supports=["none"])
    return Norm(ball, 0.7 * rng.normal(size=(2, dimension + 1, size + 1)))


def quadratic(rng: np.random.Generator, size: int) -> Quadratic:
    dimension, pieces = pick(rng, [1, 2, 2]), []
    for _ in range(pick(rng, [1, 1, 1, 2])):
        squared, indefinite = pick(rng, [(1, 0), (1, 0), (0, 1), (1, 1)])
        tensor = 0.5 * squared * rng.normal(size=(2, dimension + 1, size + 1))
        Q = 0.5 * indefinite * rng.normal(size=(dimension, dimension, size + 1))
        pieces.append((tensor, Q, 0.5 * rng.normal(size=(dimension + 1, size + 1))))
    supports = ("none", "none", "ellipsoid")
    ball = random_ball(rng, dimension, count=3, orders=[2], norms=[2], supports=supports)
    return Quadratic(ball, pieces)
