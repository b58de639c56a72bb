"""An affine or quadratic loss with no support: each Gibbs distribution is Gaussian.

Along an axis where the loss has curvature c, its variance is ε/2(stiffness − c). The integral is
the plain inner maximum at that stiffness, plus ``Smoothing.gaussian_gain`` for each axis.
"""

from __future__ import annotations

import numpy as np

from wdro_cvx._backend.numerics import Array
from wdro_cvx.families.entropic.gibbs import MAX_LISTED, Gibbs, Integrator, WeightedShifts
from wdro_cvx.families.quadratic.oracle import FreePiece
from wdro_cvx.proof.model import Case


class ClosedForm(Integrator):
    def prepare(self, case: Case, v: Array) -> tuple[float, float]:
        self._piece = FreePiece(case.structure.pieces[0].at(v), self.data, self.transport)
        return float(self._piece.curvatures[-1]), self._piece.slope_norm

    def maximise(self, multiplier: float) -> Gibbs:
        piece, stiffness = self._piece, multiplier + self.smoothing.prior_stiffness
        modes, variances = (
            piece.maximise(stiffness),
            self.smoothing.variance(stiffness - piece.curvatures),
        )
        bound = modes.bound + self.smoothing.gaussian_gain(stiffness - piece.curvatures).sum()

        def parts() -> list[WeightedShifts]:
            """Pairs of points along the axes. Together they have the Gaussians' two moments."""
            count, rank = len(self.data), len(variances)
            pairs = int(np.clip(MAX_LISTED // (2 * self.data.size), -(-rank // count), rank))
            rows = np.arange(count).repeat(pairs)
            axes = np.arange(len(rows)) % rank
            mass = np.bincount(axes, self.weights[rows]) / (pairs * self.weights.sum())
            reach = np.sqrt(variances / mass)[:, None] * piece.axes
            shares = np.full(len(rows), 0.5 / pairs)
            return [
                WeightedShifts(rows, shares, lambda: modes.shifts(rows) + reach[axes]),
                WeightedShifts(rows, shares, lambda: modes.shifts(rows) - reach[axes]),
            ]

        mean_loss = modes.loss + piece.curvatures @ variances
        return Gibbs.of(bound, mean_loss, modes.cost + variances.sum(), multiplier, parts)
