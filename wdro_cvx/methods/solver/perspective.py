"""Products of binaries with a cone's top, which make "at most k of n" tight for a norm.

Where a binary z switches an entry v of a cone off, v² ≤ 2·t·part may become v² ≤ 2·s·part with
s = t·z (Frangioni and Gentile 2006). Each row on binaries alone, multiplied by t, then holds for s
(Sherali and Adams 1990). With Σz ≤ k, the norm is relaxed to the k-support norm, not to itself.
"""

from __future__ import annotations

import numpy as np

from wdro_cvx._backend.cones import NONNEGATIVE, ZERO, rows_in
from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array
from wdro_cvx._backend.program import Program
from wdro_cvx._backend.standard_form import StandardForm


class Switches:
    """Columns are places in [1 | x]."""

    def __init__(self, form: StandardForm) -> None:
        (lower, upper), rows, self._form = form.bounds, form.A.indices, form
        is_binary = np.zeros(len(form.c), dtype=bool)
        is_binary[form.integers] = (lower[form.integers] >= 0) & (upper[form.integers] <= 1)
        on_binary, counts = is_binary[form.columns], np.bincount(rows, minlength=len(form.b))
        binaries = np.bincount(rows, on_binary, len(form.b))
        self._is_pure = (binaries == counts) & (counts > 1)

        # Rows ±x ≤ M·z hold x at 0 from one side each, as does a bound of 0.
        is_link = (
            rows_in(form.blocks, "nonnegative") & (form.b == 0) & (counts == 2) & (binaries == 1)
        )
        partner, sides = (
            np.zeros(len(form.b), dtype=np.intp),
            np.zeros((2, len(form.c)), dtype=np.intp),
        )
        partner[rows[on_binary]] = form.columns[on_binary] + 1
        own = is_link[rows] & ~on_binary
        sizes = np.bincount(rows, -form.A.data * on_binary, len(form.b))[rows[own]]
        self._links = partner[rows[own]] - 1, form.columns[own], form.A.data[own] / sizes
        sides[1 * (form.A.data[own] > 0), form.columns[own]] = partner[rows[own]]
        below, above = (
            np.where(lower >= 0, sides[1], sides[0]),
            np.where(upper <= 0, sides[0], sides[1]),
        )
        self._switch = np.append(0, np.where(below == above, above, 0))

    def needed(self, x: Array) -> Array:
        """For each binary, the least value that its rows ±v ≤ M·z allow at x."""
        needed, (switches, columns, rates) = np.zeros(len(x)), self._links
        np.maximum.at(needed, switches, rates * x[columns])
        return needed

    def of(self, entries: Linear) -> Array:
        """The binary that switches each entry off, or 0."""
        switches = np.zeros(entries.height, dtype=np.intp)
        is_alone = np.bincount(entries.rows, minlength=entries.height)[entries.rows] == 1
        switches[entries.rows[is_alone]] = self._switch[entries.cols[is_alone]]
        return switches

    def products(
        self, program: Program, top: Linear, switches: Array, ends: tuple[float, float]
    ) -> Linear:
        """top·z for each of these binaries, or the top itself for a 0. ``ends`` bound the top."""
        form, pure = self._form, np.flatnonzero(self._is_pure)
        rows = form.rows.take(pure)
        columns = np.union1d(np.append(switches, rows.cols), [0])
        count, z = len(columns) - 1, Linear.coordinates(columns[1:])
        products, tops = program.new(count), top.tile(count)
        (low, high), off = ends, -z + 1.0
        mccormick = [products - z * low, tops - products - off * low]
        if high < np.inf:
            mccormick += [z * high - products, off * high - tops + products]
        program.add(NONNEGATIVE, Linear.stack(mccormick))
        scaled = Linear.stack([top, products]).place(columns, columns[-1] + 1)
        for cone in (ZERO, NONNEGATIVE):
            chosen = np.flatnonzero(rows_in(form.blocks, cone.kind)[pure])
            program.add(cone, rows.take(chosen).substitute(scaled))
        return scaled.take(switches)
