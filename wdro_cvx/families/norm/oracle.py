"""Inner maxima of a Euclidean norm of affine forms, with no support."""

from __future__ import annotations

import numpy as np

from wdro_cvx._backend.numerics import Array, lengths
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.proof.model import Case
from wdro_cvx.proof.oracle import InnerMaxima
from wdro_cvx.proof.trust_region import trust_region

_TIE = 1e-12  # gains this close, relatively, are equal but for rounding


class OrderOneOracle:
    """For p = 1, sup over u of ‖r + Mu‖₂ − λ‖u‖ is ‖r‖₂ if λ is at least the operator norm of M.

    Below that it is infinite (Esfahani and Kuhn 2018, theorem 6.3).
    """

    attains = True

    def __init__(self, case: Case, v: Array, data: Array, transport: Transport) -> None:
        self._losses, self._rank = case.evaluator.at(v).values(data), transport.rank
        matrix = transport.pull(case.structure.forms.at(v)[0][:, : transport.size])
        self._shifts = np.linalg.svd(matrix, full_matrices=False)[2]
        if transport.norm != 2:
            self._shifts = _vertices(transport)
        self._gains = lengths(self._shifts @ matrix.T, 2)
        self.growth_rate = self.slope_norm = float(self._gains.max(initial=0))

    def maximise(self, multiplier: float) -> InnerMaxima:
        return InnerMaxima.staying(self._losses, self._rank)

    def recession_directions(self) -> Array:
        steepest = self._shifts[self._gains >= self.growth_rate * (1 - _TIE)]
        return np.vstack([steepest, -steepest])


def _vertices(transport: Transport) -> Array:
    """Of the unit ball of ℓ1 or ℓ∞, up to sign. A convex function peaks at one.

    The program lists them too, by other code, so that a fault in either shows as a gap.
    """
    axes = np.eye(transport.rank)[transport.free]
    if transport.norm == 1 or not len(axes):
        return axes
    bits = np.arange(2 ** (len(axes) - 1))[:, None] >> np.arange(len(axes)) & 1
    return (1.0 - 2 * bits) @ axes


class OrderTwoOracle:
    """For p = 2 and ℓ2, the best u for ‖r + Mu‖ − λ‖u‖² is Mᵀz/2λ.

    The unit vector z maximises z·r + ‖Mᵀz‖²/4λ, which is a trust-region problem.
    """

    attains, growth_rate = True, 0.0

    def __init__(self, case: Case, v: Array, data: Array, transport: Transport) -> None:
        slopes, offsets = case.structure.forms.at(v)
        matrix = transport.pull(slopes[:, : transport.size])
        squares, axes = np.linalg.eigh(matrix @ matrix.T)
        self._squares, self._matrix = np.maximum(squares, 0), axes.T @ matrix
        self._residuals = data @ (slopes.T @ axes) + offsets @ axes
        self._offset = case.structure.offset(v)[0]
        self.slope_norm = float(np.sqrt(self._squares[-1]))

    def maximise(self, multiplier: float) -> InnerMaxima:
        residuals, squares = self._residuals, self._squares
        bound, units = trust_region(
            squares / (4 * multiplier),
            residuals / 2,
            np.zeros_like(residuals),
            np.ones(len(residuals)),
        )
        scaled = units / (2 * multiplier)
        loss, cost = lengths(residuals + scaled * squares, 2), np.square(scaled) @ squares
        bound = np.maximum(bound, loss - multiplier * cost)
        return InnerMaxima(
            bound + self._offset,
            loss + self._offset,
            cost,
            lambda rows: scaled[rows] @ self._matrix,
        )

    def recession_directions(self) -> Array:
        return np.zeros((0, self._matrix.shape[1]))
