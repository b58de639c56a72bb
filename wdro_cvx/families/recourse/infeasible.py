"""Outcomes at which a second stage has no solution."""

from __future__ import annotations

from typing import Any

import numpy as np

from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.errors import InfiniteRiskError
from wdro_cvx.families.recourse.slopes import axes
from wdro_cvx.families.recourse.structure import FixedStage
from wdro_cvx.proof.model import Case

_LENGTHS = 4.0 ** np.arange(20)  # in units of the samples' size; the last stands for infinity


class InfeasibleOutcome(InfiniteRiskError):
    """It carries the outcomes, so that a method can rule out the decisions that fail on them."""

    def __init__(self, case: Case, points: Array, size: int, rays: Array | None = None) -> None:
        self.case, self.points = case, points
        self.rays = points[:0] if rays is None else rays  # along which it fails sooner or later
        self.place = f"xi={np.array2string(points[0, :size], 999, precision=6, threshold=60)}"
        super().__init__(
            f"The second stage is infeasible at {self.place}, which the ball can reach, so the "
            "risk is infinite. Let the second stage make up any shortfall at a price, or narrow "
            "the support."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return InfiniteRiskError, self.args  # a solver's state cannot leave its process


def far_along(
    case: Case, fixed: FixedStage, origin: Array, transport: Transport, shifts: Array
) -> None:
    """Raises ``InfeasibleOutcome`` at the nearest failure along these directions, if any."""
    unit = (
        transport.radius + np.abs(origin[0, : transport.size]).max() / np.abs(transport.scale).max()
    )
    origins = origin.repeat(len(shifts), axis=0)
    farthest = shifts * unit * _LENGTHS[-1]
    is_endless = (transport.confine(origins, farthest) == farthest).all(axis=1)
    for length in unit * _LENGTHS:
        points = transport.moved(origins, transport.confine(origins, length * shifts))
        if (fails := fixed.solve(points).values == np.inf).any():
            rays = shifts[is_endless] @ axes(transport, origin.shape[1])
            raise InfeasibleOutcome(case, points[fails], transport.size, rays)
