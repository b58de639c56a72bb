"""Inner maxima of a maximum of quadratics, for p = 2 and the ℓ2 norm, by diagonalising each."""

from __future__ import annotations

import numpy as np

from wdro_cvx._backend.numerics import Array, blocks
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.families.quadratic.structure import FixedQuadratic, steps_of, with_ones
from wdro_cvx.proof.model import Case
from wdro_cvx.proof.oracle import InnerMaxima
from wdro_cvx.proof.trust_region import trust_region

_ROUNDING = 1e-15  # of a sum, relative to its terms, for each of them
_TIE = 1e-12  # curvatures this close, relatively, are equal but for rounding
_RANK = 1e-14  # a singular value this small beside the largest is 0


class QuadraticOracle:
    """With no support, or on an ellipsoid. Each row takes the piece whose best move pays most."""

    attains = True

    def __init__(self, case: Case, v: Array, data: Array, transport: Transport) -> None:
        confined = transport.region is not None and transport.movable.any()
        kind = _ConfinedPiece if confined else FreePiece
        self._pieces = [kind(piece.at(v), data, transport) for piece in case.structure.pieces]
        self._rank = transport.rank
        self.growth_rate = (
            0.0 if confined else max(0.0, *(each.curvatures[-1] for each in self._pieces))
        )
        self.slope_norm = max(each.slope_norm for each in self._pieces)

    def maximise(self, multiplier: float) -> InnerMaxima:
        parts = [piece.maximise(multiplier) for piece in self._pieces]
        if len(parts) == 1:
            return parts[0]
        loss, cost = np.array([m.loss for m in parts]), np.array([m.cost for m in parts])
        chosen = (loss - multiplier * cost).argmax(axis=0)

        def shifts(rows: Array) -> Array:
            result = np.empty((len(rows), self._rank))
            for k in np.unique(chosen[rows]):
                own = chosen[rows] == k
                result[own] = parts[k].shifts(rows[own])
            return result

        picked = chosen, np.arange(len(chosen))
        return InnerMaxima(
            np.max([m.bound for m in parts], axis=0), loss[picked], cost[picked], shifts
        )

    def recession_directions(self) -> Array:
        steepest = [
            each.axes[each.curvatures >= self.growth_rate * (1 - _TIE)] for each in self._pieces
        ]
        return np.vstack([*steepest, *(-each for each in steepest)])


class FreePiece:
    """After a shift of y @ axes, a row's loss is base + Σ 2·slope·y + curvature·y².

    For λ above every curvature, the best move is y = slope / (λ − curvature), and its gain net of
    cost is Σ slope² / (λ − curvature).
    """

    def __init__(self, piece: FixedQuadratic, data: Array, transport: Transport) -> None:
        steps = steps_of(transport, data.shape[1] + 1)
        curvature = piece.between(steps, steps)
        self.curvatures, vectors = np.linalg.eigh(curvature)
        self.axes = vectors.T
        # A flat direction of a concave loss must not turn upwards by rounding.
        rounding = (
            _ROUNDING * len(steps) * (abs(self.axes) @ abs(curvature) * abs(self.axes)).sum(1)
        )
        self.curvatures[np.abs(self.curvatures) <= rounding] = 0
        self.curvatures = np.maximum.accumulate(self.curvatures)
        self._base, self._slopes = np.empty(len(data)), np.empty((len(data), len(steps)))
        for rows in blocks(*data.shape):
            points = with_ones(data[rows])
            self._base[rows] = piece.values(points)
            self._slopes[rows] = piece.between(points, self.axes @ steps)
        typical = 2 * np.linalg.norm(self._slopes) / np.sqrt(len(data))
        self.slope_norm = float(typical or np.abs(self.curvatures).max() * transport.radius)

    def maximise(self, multiplier: float) -> InnerMaxima:
        gaps = multiplier - self.curvatures
        inverses = 1 / gaps if multiplier else np.zeros_like(gaps)  # nothing moves at radius 0
        gain, cost = np.empty((2, len(self._base)))
        for block in blocks(*self._slopes.shape):
            squares = np.square(self._slopes[block])
            gain[block], cost[block] = squares @ inverses, squares @ inverses**2
        bound = self._base + gain
        return InnerMaxima(
            bound,
            bound + multiplier * cost,
            cost,
            lambda rows: self._slopes[rows] * inverses @ self.axes,
        )


class _ConfinedPiece(FreePiece):
    """In coordinates where the ellipsoid is a ball, a row's move is a trust-region problem."""

    def __init__(self, piece: FixedQuadratic, data: Array, transport: Transport) -> None:
        super().__init__(piece, data, transport)
        ellipsoid = transport.ellipsoid
        assert ellipsoid is not None
        self._data, self._transport = data, transport
        image = transport.pull(ellipsoid.inverse) @ self.axes.T
        left, sizes, right = np.linalg.svd(image, full_matrices=False)
        kept = sizes > _RANK * sizes[0]
        self._from_ball = right[kept] / sizes[kept, None]
        places = ellipsoid.whiten(data[:, : transport.size])
        self._starts = places @ left[:, kept]
        self._slacks = np.maximum(1 - np.square(places).sum(axis=1), 0)

    def maximise(self, multiplier: float) -> InnerMaxima:
        curvatures, rotation = np.linalg.eigh(
            self._from_ball * (self.curvatures - multiplier) @ self._from_ball.T
        )
        to_axes = rotation.T @ self._from_ball
        gain, shifts = np.empty(len(self._base)), np.empty(self._slopes.shape)
        for rows in blocks(*shifts.shape):
            slopes, starts = self._slopes[rows] @ to_axes.T, self._starts[rows] @ rotation
            gain[rows], moves = trust_region(curvatures, slopes, starts, self._slacks[rows])
            shifts[rows] = self._transport.confine(self._data[rows], moves @ to_axes @ self.axes)
        moves = shifts @ self.axes.T
        loss = self._base + (moves * (2 * self._slopes + self.curvatures * moves)).sum(axis=1)
        cost = self._transport.cost(shifts)
        bound = np.maximum(self._base + gain, loss - multiplier * cost)
        return InnerMaxima(bound, loss, cost, lambda rows: shifts[rows])
