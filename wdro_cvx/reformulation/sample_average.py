"""A risk with its inner suprema solved: a few cones, and a sum over rows of a maximum.

The conic method writes every row out. The working set keeps the rows in numpy.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array
from wdro_cvx._backend.program import Program, check_size
from wdro_cvx.losses.forms import Forms


class ConvexPiece(Protocol):
    def epigraph(self, program: Program, data: Array) -> Linear:
        """Entries that are at least the piece on each row."""


@dataclass(frozen=True, eq=False)
class SampleAverage:
    """The weighted sum, over rows of data, of the largest of some affine and convex pieces."""

    data: Array
    weights: Array
    affine: Forms | None
    convex: tuple[ConvexPiece, ...] = ()

    def take(self, rows: Array) -> SampleAverage:
        return replace(self, data=self.data[rows], weights=self.weights[rows])

    def total(self, program: Program) -> Linear:
        """Its value, with every row written into the program."""
        return total_of(program, self)

    @property
    def nonzeros(self) -> int:
        """About how many its rows would put in a program."""
        dense = (self.affine.count - 1 if self.affine else 0) + len(self.convex)
        return dense * len(self.data) * (self.data.shape[1] + 4)


def rows_of(program: Program, average: SampleAverage) -> tuple[Forms | None, Linear]:
    """Each row's value, as one affine form of the row plus a rest."""
    count, options, base = len(average.data), [], None
    if average.affine is not None:
        affine, width = average.affine, average.affine.width
        base = Forms(affine.slopes.take(np.arange(width)), affine.offsets.take(np.arange(1)))
        options.append(Linear.zeros(count))
        if affine.count > 1:
            others = np.arange(1, affine.count)
            slopes = affine.slopes.take(others[:, None] * width + np.arange(width))
            gaps = Forms(
                slopes - base.slopes.tile(len(others)), affine.offsets.take(others) - base.offsets
            )
            excess = program.new(count, nonneg=True)
            program.nonpositive(on_rows(program, gaps, average.data) - excess.tile(len(others)))
            options = [excess]
    below = base.on(average.data) if base and average.convex else 0.0
    options += [piece.epigraph(program, average.data) - below for piece in average.convex]
    return base, program.maximum(options)


def total_of(program: Program, average: SampleAverage) -> Linear:
    check_size(program.nonzeros + average.nonzeros)
    base, rest = rows_of(program, average)
    total, mass = rest.dot(average.weights), average.weights.sum()
    if base is None:
        return total
    return total + base.slopes.dot(average.weights @ average.data) + base.offsets * mass


def on_rows(program: Program, forms: Forms, data: Array) -> Linear:
    """Every form on every row, with about one nonzero for each entry of the data."""
    if len(data) > 4:
        forms = Forms(program.alias(forms.slopes), program.alias(forms.offsets))
    return forms.on(data)
