"""Inner maxima of a sum of separate maxima of affine pieces."""

from __future__ import annotations

import numpy as np

from wdro_cvx._backend.numerics import Array, top_two
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.families.piecewise.coupled import CoupledTerm
from wdro_cvx.families.piecewise.terms import BoxTerm, FreeTerm
from wdro_cvx.proof.bounds import SearchOptions
from wdro_cvx.proof.model import Case
from wdro_cvx.proof.oracle import Bends, InnerMaxima

_TIE = 1e-9  # growth rates this close, relatively, are equal but for a solver's residual


class PiecewiseOracle:
    """sup over u of Σₜ maxₖ (aₜₖᵀ(ξ + scale·u) + bₜₖ) − λ‖u‖ᵖ, within the support.

    There are several terms only if they see disjoint coordinates and the cost and the support are
    separable. The supremum is then the sum of the terms' own.
    """

    attains = True

    def __init__(
        self, case: Case, v: Array, data: Array, transport: Transport, options: SearchOptions
    ) -> None:
        kind = self._kind(transport)
        self._rank, self._terms, self._places = transport.rank, [], []
        for term in case.structure.terms:
            moving = term.columns[term.columns < transport.size]
            self._places.append(slice(None) if len(moving) == transport.size else moving)
            (slopes, offsets), own = term.pieces.at(v), transport.on(moving)
            self._terms.append(kind(slopes, offsets, term.view(data), own, options))
        self.growth_rate = max(term.growth_rates.max() for term in self._terms)
        self.slope_norm = max(term.slope_norms.max() for term in self._terms)

    @staticmethod
    def _kind(transport: Transport) -> type[FreeTerm]:
        return CoupledTerm if transport.coupled else BoxTerm if transport.box else FreeTerm

    def maximise(self, multiplier: float) -> InnerMaxima:
        parts = [term.maximise(multiplier) for term in self._terms]
        if len(parts) == 1:
            return parts[0]

        def shifts(rows: Array) -> Array:
            total = np.zeros((len(rows), self._rank))
            for places, part in zip(self._places, parts, strict=True):
                total[:, places] += part.shifts(rows)
            return total

        bound, loss, cost = np.sum([(part.bound, part.loss, part.cost) for part in parts], axis=0)
        return InnerMaxima(bound, loss, cost, shifts)

    def bends(self, multiplier: float) -> Bends:
        """A piece of the sum is named by its terms' pieces, as the digits of one number."""
        bends, unit = Bends(), 1
        for term in (each for each in self._terms if len(each.slope_norms) > 1):
            first, second, _, gap = top_two(term.net_values(multiplier))
            first, second = unit * first.astype(int), unit * second.astype(int)
            neighbour = np.where(gap < bends.gap, bends.piece + second, bends.neighbour + first)
            bends = Bends(bends.piece + first, neighbour, np.minimum(gap, bends.gap))
            unit *= len(term.slope_norms)
        return bends

    def recession_directions(self) -> Array:
        directions = []
        for places, term in zip(self._places, self._terms, strict=True):
            for ray in term.rays[term.growth_rates >= self.growth_rate * (1 - _TIE)]:
                directions.append(np.zeros(self._rank))
                directions[-1][places] = ray
        return np.unique(directions, axis=0)
