"""What the search in λ asks of a family: the inner suprema of the dual.

For each sample ξ, that is φ(λ) = sup over ζ in the support of f(ζ) − λ·c(ξ, ζ). A move is given
as a shift u, with ζ = ξ + scale·u and c = ‖u‖ᵖ. For p = inf, c is 0 and ‖u‖ ≤ radius.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.proof.model import Case


@dataclass(frozen=True, eq=False)
class InnerMaxima:
    """For each row at one λ: a bound on φ(λ), and the best point ζ found."""

    bound: Array  # at least φ(λ), if proven
    loss: Array  # f(ζ), with ζ in the support
    cost: Array  # c(ξ, ζ)
    shifts: Callable[[Array], Array]  # of the given rows; built only when they are wanted
    proven: bool = True
    #: Signed lengths and one direction, if their products are the shifts. Sparse rows stay so.
    along: tuple[Array, Array] | None = field(default=None, kw_only=True)

    @staticmethod
    def staying(loss: Array, rank: int) -> InnerMaxima:
        """Where no move pays: ζ = ξ."""
        return InnerMaxima(
            loss, loss, np.zeros(len(loss)), lambda rows: np.zeros((len(rows), rank))
        )


class Oracle(Protocol):
    """The inner suprema of one group of rows, for one loss at fixed decisions."""

    #: A typical dual norm of the loss's gradient in the shift, for a first guess of λ.
    slope_norm: float
    #: False if far moves only approach the growth rate, even where rounding hides that.
    attains: bool

    @property
    def growth_rate(self) -> float:
        """κ = limsup f(ζ)/c(ξ, ζ) far out, or 0: below it φ is infinite (Gao and Kleywegt 2023)."""

    def maximise(self, multiplier: float) -> InnerMaxima:
        """λ is above the growth rate, and positive unless p = inf.

        Past its deadline an oracle returns what it has: a looser bound, and any allowed moves.
        """

    def recession_directions(self) -> Array:
        """Directions of shift, (k, rank), along which far moves gain at the growth rate."""


class Bends(NamedTuple):
    """Where each row lies among the kinks and curves of φ, as a function of the row."""

    piece: Array | int = 0  # names the affine piece of φ that the row is on
    neighbour: Array | int = 0  # and the piece across the nearest kink
    gap: Array | float = np.inf  # between the values of those two
    margin: Array | None = None  # the one affine form along which φ is curved


class ConvexOracle(Oracle, Protocol):
    """Its loss is convex in the row, so a mean of rows bounds them from below."""

    def bends(self, multiplier: float) -> Bends:
        """They only guide which rows are averaged, and no proof rests on them."""


MakeOracle = Callable[[Case, Array, Array, Transport], Oracle]  # also takes v and the data
MakeConvexOracle = Callable[[Case, Array, Array, Transport], ConvexOracle]
