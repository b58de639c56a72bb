"""The empirical spectral risk of one affine form: a sum over rows, weighted by their ranks."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array
from wdro_cvx._backend.program import Program, check_size
from wdro_cvx.losses.forms import Forms
from wdro_cvx.reformulation.sample_average import SampleAverage, on_rows
from wdro_cvx.risks.spectral import Spectral

_PER_EXCESS = 4  # nonzeros for each row and level


@dataclass(frozen=True, eq=False, kw_only=True)
class SortedAverage(SampleAverage):
    """Σₖ wₖ·(tₖ + E[(f − tₖ)₊]/tailₖ), at the best thresholds t."""

    affine: Forms
    measure: Spectral

    @property
    def nonzeros(self) -> int:
        return self.data.size + _PER_EXCESS * len(self.data) * (len(self.measure.levels) - 1)

    def total(self, program: Program) -> Linear:
        check_size(program.nonzeros + self.nonzeros)
        tails = self.measure.tails[1:]
        rows, levels = np.indices((len(self.data), len(tails))).reshape(2, -1)
        mean = self.affine.slopes.dot(self.weights @ self.data) + self.affine.offsets
        return mean * self.measure.spectrum[0] + self.tail_sums(program, rows, levels, tails)

    def tail_sums(self, program: Program, rows: Array, levels: Array, tails: Array) -> Linear:
        """For each level above 0, wₖ/tailₖ times the sum of its rows over their top ``tails[k]``.

        ``rows`` and ``levels`` list the pairs that count.
        """
        if not len(rows):
            return Linear.zeros(1)
        (kept, places), (used, own) = (np.unique(x, return_inverse=True) for x in (rows, levels))
        losses = on_rows(program, self.affine, self.data[kept])
        losses = program.alias(losses) if len(rows) > 2 * len(kept) else losses
        thresholds, excess = program.new(len(used)), program.new(len(rows), nonneg=True)
        program.nonpositive(losses.take(places) - thresholds.take(own) - excess)
        jumps = np.diff(self.measure.spectrum)
        return thresholds.dot((jumps * tails)[used]) + excess.dot(
            jumps[levels] * self.weights[rows]
        )
