"""The dual of a worst-case risk, as a family's program builds it.

    min over λ ≥ 0 and thresholds t of  λρᵖ + meanᵢ max over branches and labels of
        sup over ζ of {factor·loss(ζ) + rates·t − λ·cost(ξᵢ, ζ)}

(Gao and Kleywegt 2023; Blanchet and Murthy 2019). A family supplies the supremum. Programs hold
μ = λρᵖ⁻¹ in place of λ: it has the units of a slope whatever p is.
"""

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


#: Fills a program over [1 | v]. The number is the length up to which moves must be modelled.
Reformulator = Callable[[Program, Model, float], Reformulation]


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
