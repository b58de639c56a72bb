"""What passes between an inner oracle, the search in λ, and their callers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.proof.model import Case


@dataclass(frozen=True, eq=False)
class InnerMaxima:
    """Each row's best move at one multiplier of transport."""

    bound: Array  # at least the supremum of loss − multiplier·cost, if proven
    loss: Array  # after the move, which stays in the support
    cost: Array
    shifts: Callable[[Array], Array]  # of the given rows; built only when a distribution is wanted
    proven: bool = True

    @staticmethod
    def staying(loss: Array, rank: int) -> InnerMaxima:
        return InnerMaxima(
            loss, loss, np.zeros(len(loss)), lambda rows: np.zeros((len(rows), rank))
        )


class Oracle(Protocol):
    """The inner problems of one group of rows, for one loss at fixed decisions."""

    growth_rate: float  # the least multiplier at which they are bounded
    slope_norm: (
        float  # a typical slope of the loss in the shift, for a first guess of the multiplier
    )
    attains: bool  # False if far moves only approach the growth_rate, however they look in rounding

    def maximise(self, multiplier: float) -> InnerMaxima:
        """The multiplier is above the growth_rate, and positive unless p = inf."""

    def recession_directions(self) -> Array:
        """Directions of shift, (k, rank), along which far moves gain at the growth rate."""


MakeOracle = Callable[[Case, Array, Array, Transport], Oracle]  # also takes v and the data
