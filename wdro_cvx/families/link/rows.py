"""A link as one piece of a sample average."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array
from wdro_cvx._backend.program import Program
from wdro_cvx.families.link.curves import Square
from wdro_cvx.families.link.structure import Link
from wdro_cvx.losses.conic import bound_by_cones
from wdro_cvx.reformulation.sample_average import SampleAverage, on_rows

_TYPICAL_ROWS = 1000  # enough for an order of magnitude


@dataclass(frozen=True, eq=False)
class LinkPiece:
    """``link.envelope(m, kappa) + offset``, where m is the link's margin on a row."""

    link: Link
    kappa: Linear | None  # None for no envelope

    def epigraph(self, program: Program, data: Array) -> Linear:
        link = self.link
        margins, unit = on_rows(program, link.margin, data), link_unit(link, data)
        if link.curve == Square(one_sided=True):
            margins = program.maximum([Linear.zeros(len(data)), margins])
        if self.kappa is None:
            units = np.full((len(data), 1), unit)
            values = bound_by_cones(
                program, link.curve.function, margins, units, np.ones(len(data))
            )
            return values * link.weight + margins * link.incline + link.offset
        # A square's envelope is weight·m² / (1 − 4·weight·κ); no other curve's is conic.
        values = program.new(len(data))
        room = (self.kappa * (-4 * link.weight) + 1.0) * unit
        program.rotated(values, room, margins * 2.0)
        return values * (link.weight * unit) + link.offset


def link_unit(link: Link, data: Array) -> float:
    """A guess of the margin's size: that of its part which no decision multiplies."""
    fixed = np.zeros(
        max(link.margin.slopes.cols.max(initial=0), link.margin.offsets.cols.max(initial=0)) + 1
    )
    fixed[0] = 1
    slopes, offsets = link.margin.at(fixed)
    rows = data[:: len(data) // _TYPICAL_ROWS + 1]
    return float(np.abs(rows @ slopes[0] + offsets[0]).mean() or np.abs(rows).mean() or 1.0)


def link_pieces(average: SampleAverage) -> list[LinkPiece]:
    return [piece for piece in average.convex if isinstance(piece, LinkPiece)]
