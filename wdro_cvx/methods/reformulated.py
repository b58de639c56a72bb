"""One risk's finite program."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array
from wdro_cvx._backend.program import Program
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.modeling.robust_risk import Recognized
from wdro_cvx.reformulation.dual import Reformulation
from wdro_cvx.reformulation.sample_average import SampleAverage

_NAMES = {"nonnegative": "linear inequalities", "zero": "equalities"}


@dataclass(frozen=True, eq=False)
class Reformulated:
    """``program`` holds the cones that the rows share, but not the rows."""

    transport: Transport
    program: Program
    reformulation: Reformulation

    @staticmethod
    def of(recognized: Recognized, move_limit: float = np.inf) -> Reformulated:
        """Moves are modelled up to ``move_limit`` times the length that would spend the budget."""
        model, family = recognized.condensed, recognized.family
        assert family.program is not None
        program, transport = Program(model.decisions.size), model.transport
        length = transport.radius / model.measure.tail_mass ** (1 / transport.p)
        reach = move_limit * length if length else 0.0
        return Reformulated(transport, program, family.program(program, model, reach))

    @property
    def averages(self) -> list[SampleAverage]:
        return self.reformulation.averages

    def written_out(self) -> tuple[Program, Linear]:
        """The program with every row in it, and the risk's value there."""
        program = self.program.copy()
        totals = [average.total(program) for average in self.averages]
        return program, Linear.total([self.reformulation.head, *totals])

    def multiplier(self, x: Array) -> float | None:
        """λ at a point of the program."""
        mu, transport = self.reformulation.mu, self.transport
        if mu is None:
            return None
        return max(float(mu(x)[0]), 1e-300) / transport.radius ** (transport.p - 1)

    def describe(self, *, with_rows: bool) -> list[str]:
        program = self.written_out()[0] if with_rows else self.program
        rows = sum(len(average.data) for average in self.averages)
        kept = "" if with_rows else f"; {rows:,} rows stay outside the solver"
        cones = [
            f"{n:,} {_NAMES.get(kind, kind + ' cones')}" for kind, n in program.census().items()
        ]
        return [
            f"reformulation: {self.reformulation.summary}",
            f"cones:         {', '.join(cones) or 'none'}",
            f"size:          {program.width - 1:,} variables, {program.nonzeros:,} nonzeros{kept}",
        ]
