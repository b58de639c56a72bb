"""The dual of a worst-case risk, as a family's program builds it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.program import Program
from wdro_cvx.proof.model import Case, Model
from wdro_cvx.reformulation.sample_average import SampleAverage


@dataclass(eq=False)
class Reformulation:
    """The risk is the least value, over the program's auxiliary entries, of head + averages."""

    head: Linear
    mu: Linear | None  # λρᵖ⁻¹, if the program has it
    summary: str
    averages: list[SampleAverage] = field(default_factory=list)
    is_exact: bool = True  # False if some rows' moves were limited, which gives a lower bound


Reformulator = Callable[
    [Program, Model, float], Reformulation
]  # the float is how far moves must be modelled


class DualVariables:
    """The entries that all of a risk's rows share: μ, and the risk measure's thresholds."""

    def __init__(self, program: Program, model: Model) -> None:
        self._transport = transport = model.transport
        self.mu = program.new(1, nonneg=True) if transport.p < np.inf else Linear.zeros(1)
        self._thresholds = program.new(len(model.measure.branches[0].rates))

    def reformulation(self, summary: str) -> Reformulation:
        has_multiplier = self._transport.p < np.inf
        return Reformulation(
            self.mu * self._transport.radius, self.mu if has_multiplier else None, summary
        )

    def offset(self, rates: tuple[float, ...], case: Case) -> Linear:
        """What a branch adds to a row's loss, less the cost of flipping its label."""
        transport, offset = self._transport, self._thresholds.dot(np.array(rates))
        if case.flip_cost and transport.p < np.inf:
            return offset - self.mu * (case.flip_cost / transport.radius ** (transport.p - 1))
        return offset
