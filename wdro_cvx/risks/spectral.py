"""Spectral risk measures: mixtures of CVaRs (Acerbi 2002)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wdro_cvx._backend.numerics import Array
from wdro_cvx.risks.assignment import assign, sorted_coupling
from wdro_cvx.risks.measure import Branch, LineWorstCase, Moves, RiskMeasure, Split


@dataclass(frozen=True)
class Spectral(RiskMeasure):
    """Σₖ wₖ·CVaR(levelₖ) = ∫ φ(u)·quantile(u) du for φ = Σₖ wₖ·1{u > levelₖ}/(1 − levelₖ).

    The spectrum φ is a rising step function. Each step is one branch, with φ's height as its
    factor and the step's width as its mass, so K levels make K + 1 branches and not 2ᴷ.
    """

    levels: tuple[float, ...]  # rising, and the first is 0
    coefficients: tuple[float, ...]  # wₖ; only the first may be 0

    @cached_property
    def tails(self) -> Array:
        """The mass above each level."""
        return 1 - np.array(self.levels)

    @cached_property
    def spectrum(self) -> Array:
        """φ on each step."""
        return np.cumsum(np.array(self.coefficients) / self.tails)

    @cached_property
    def widths(self) -> Array:
        return np.diff([*self.levels, 1.0])

    @cached_property
    def branches(self) -> list[Branch]:
        """The offsets are any whose mean is 0: each is a threshold, but for the widest step's."""
        widest = int(self.widths.argmax())
        others = np.delete(self.widths, widest)
        rates = np.insert(np.eye(len(others)), widest, -others / self.widths[widest], axis=0)
        pairs = zip(self.spectrum.tolist(), rates.tolist(), strict=True)
        return [Branch(factor, tuple(own)) for factor, own in pairs]

    @property
    def is_linear(self) -> bool:
        return False  # level 0 alone is a multiple of the mean, not the mean

    @property
    def tail_mass(self) -> float:
        return float(self.tails[-1])

    def split(self, values: list[Array], mass: Array) -> Split:
        masses, bound = assign(np.array(values), mass, self.tails)
        return Split(list(masses), bound)

    def top_weights(self, above: Array) -> Array:
        """The integral of φ over the top shares ``above`` of the mass."""
        totals = np.cumsum((self.spectrum * self.widths)[::-1])
        return np.asarray(np.interp(above, [0, *self.tails[::-1]], [0, *totals]))

    def weights(self, losses: Array, mass: Array) -> Array:
        order, weights = np.argsort(-losses), np.empty(len(mass))
        weights[order] = np.diff(self.top_weights(np.cumsum(mass[order])), prepend=0)
        return weights

    def influences(self, losses: Array, mass: Array) -> Array:
        """The sum of the CVaRs' own, which rises with the loss at the rate φ."""
        order, terms = np.argsort(losses), np.zeros(len(mass))
        steps = np.searchsorted(self.levels, np.cumsum(mass[order])[:-1], side="right") - 1
        terms[order[1:]] = np.cumsum(np.diff(losses[order]) * self.spectrum[steps])
        return terms + (self.value(losses, mass) - mass @ terms)

    def norm(self, p: float) -> tuple[float, Array]:
        """‖φ‖ in the order q conjugate to p, and the step function of p-norm 1 that attains it."""
        shape = (self.spectrum / self.spectrum[-1]) ** (np.inf if p == 1 else 1 / (p - 1))
        shape /= (self.widths @ shape**p) ** (1 / p)
        return float(self.widths @ (self.spectrum * shape)), shape

    def on_the_line(self, losses: Array, mass: Array, radius: float, p: float) -> LineWorstCase:
        """The empirical risk + radius·‖φ‖_q, by Hölder's inequality on the quantile function."""
        norm, shape = self.norm(p)

        def moves() -> Moves:
            points, steps, parts = sorted_coupling(losses, mass, self.tails)
            return Moves(points, parts, radius * shape[steps])

        return LineWorstCase(self.value(losses, mass) + radius * norm, norm, moves)
