"""Inner suprema of a log-sum-exp of affine forms aₖᵀξ + bₖ, for p = 1 with no support.

Its gradient is a mixture of the aₖ, so its Lipschitz constant is the largest ‖aₖ‖*. That is also
its slope at infinity, along the best direction for that aₖ. Above it, no move pays.
"""

from __future__ import annotations

from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.proof.model import Case
from wdro_cvx.proof.oracle import InnerMaxima


class MultinomialOracle:
    attains = False

    def __init__(self, case: Case, v: Array, data: Array, transport: Transport) -> None:
        loss = case.structure
        gradients = transport.pull(loss.weight * loss.scores.at(v)[0][:, : transport.size])
        rates = transport.slope_norm(gradients)
        self.growth_rate = self.slope_norm = float(rates.max())
        self._directions = transport.steepest(gradients[rates == rates.max()])
        self._staying = InnerMaxima.staying(loss.losses(v, data), transport.rank)

    def maximise(self, multiplier: float) -> InnerMaxima:
        return self._staying

    def recession_directions(self) -> Array:
        return self._directions
