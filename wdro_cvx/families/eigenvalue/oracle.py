"""Each sample's worst point for the largest eigenvalue, by numpy's eigenvalues alone."""

from __future__ import annotations

import numpy as np

from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.families.eigenvalue.structure import vertices
from wdro_cvx.proof.model import Case
from wdro_cvx.proof.oracle import InnerMaxima

_TIE = 1e-12  # slopes this close, relatively, are equal but for rounding


class EigenvalueOracle:
    """sup over u of f(ξ + scale·u) − λ‖u‖ᵖ, for a convex f and no support.

    For p = inf it is attained at a vertex of the ball. For p = 1 it is f(ξ) if λ is at least f's
    steepest slope, which f has far along a vertex, and infinite otherwise.
    """

    attains = True

    def __init__(self, case: Case, v: Array, data: Array, transport: Transport) -> None:
        loss, self._vertices = case.structure, vertices(transport)
        steps = transport.moved(np.zeros((len(self._vertices), data.shape[1])), self._vertices)
        self._slopes = loss.losses(v, steps, 0.0)
        self.slope_norm = max(float(self._slopes.max()), 0.0)
        self.growth_rate = self.slope_norm if transport.p == 1 else 0.0
        if transport.p == 1:
            self._maxima = InnerMaxima.staying(loss.losses(v, data), transport.rank)
        else:
            values = np.array([loss.losses(v, data + transport.radius * step) for step in steps])
            best, shifts = values.max(axis=0), transport.radius * self._vertices[values.argmax(0)]
            self._maxima = InnerMaxima(best, best, np.zeros(len(data)), lambda rows: shifts[rows])

    def maximise(self, multiplier: float) -> InnerMaxima:
        return self._maxima

    def recession_directions(self) -> Array:
        return self._vertices[self._slopes >= self.growth_rate * (1 - _TIE)]
