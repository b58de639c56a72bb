"""Risks of maxima of affine pieces, with no support, as one program that grows by rows.

Entry e is its empirical risk plus ρ·‖φ‖·maxⱼ‖aⱼ‖* (``proof.affine_pieces.spectrum_norm``); for
p = inf, each piece gains ρ‖aⱼ‖* instead. The master keeps only some pieces, and merges the samples
into cells with their means, which can only lower a convex loss's risk. That is exact at a decision
once each cell's samples share their largest piece and their weight in the measure (the adaptive
partition of Song and Luedtke 2015).
"""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array
from wdro_cvx._backend.program import Program, check_size
from wdro_cvx.constraints.affine_block import (
    REFINE_SHARE,
    SMALL_PROGRAM,
    AffineBlock,
    aliased,
    at_mean,
    norms,
    on_pairs,
)
from wdro_cvx.constraints.block import Check, Stack
from wdro_cvx.methods.epigraph import Epigraph, Settings
from wdro_cvx.modeling.batch import Batch
from wdro_cvx.proof.affine_pieces import is_local, slope_norms, spectrum_norm
from wdro_cvx.proof.bounds import RiskBounds

#: Violated pieces that an entry takes on in one round, beyond those that make it exact.
NEW_PIECES = 32
_DIGITS = 9  # of a sample's weight in the measure, past which it differs by rounding


class RiskBlock(AffineBlock):
    def __init__(self, stack: Stack, batch: Batch) -> None:
        super().__init__(stack, batch)
        self._measure, pieces = stack.first.measure, self.pieces
        self._is_exact = pieces.has_fixed_slope & (pieces.counts == 1)[pieces.owners]
        self._cells: dict[int, Array] = {}  # each sample's, for the entries in the master
        self._kept = np.zeros(len(pieces.owners), dtype=bool)  # pieces that have rows
        self._steep = self._kept.copy()  # pieces that bound the Lipschitz constant
        if self._size(~self._is_exact) <= SMALL_PROGRAM:
            self.complete()
        else:
            self._start_sparse(self._is_exact)

    def _size(self, pieces: Array) -> int:
        count, width = self.batch.group.data.shape
        return int(pieces.sum()) * count * (width + 3)

    def _first_rows(self) -> Linear:
        rows, origin = (
            at_mean(self.batch) * self.stack.total_weight,
            self.batch.origin,
        )
        if not self._is_exact.any():
            return rows
        risks = self.batch.risk_bounds(origin, self._measure).values[self.pieces.owners]
        return rows + np.where(self._is_exact, risks - rows(origin), 0.0)

    def complete(self) -> bool:
        check_size(self._size(~self._is_exact))
        self._mean &= self._is_exact
        return self._make_exact(np.unique(self.pieces.owners[~self._is_exact]))

    def grow(self) -> bool:
        """The tails at any one decision, with the regularisers, usually bound the master."""
        if self._restore_first_rows():
            return True
        entries = np.setdiff1d(self.pieces.owners[~self._is_exact], list(self._cells))
        slopes, offsets = self.batch.moved_pieces(self.batch.origin)
        for entry in entries.tolist():
            self._refine(entry, slopes, offsets)
        return bool(len(entries)) or self.complete()

    def _make_exact(self, entries: Array) -> bool:
        before, singles = self._extent(), np.arange(len(self.batch.group.data))
        self._cells |= dict.fromkeys(entries.tolist(), singles)
        self._kept |= np.isin(self.pieces.owners, entries)
        return self._extent() > before

    def _extent(self) -> int:
        cells = sum(int(cells.max()) + 1 for cells in self._cells.values())
        return cells + int(self._kept.sum() + (self._kept | self._steep).sum())

    def check(self, found: dict[Epigraph, RiskBounds], settings: Settings) -> Check:
        batch, v, before = self.batch, self.batch.decisions.value(), self._extent()
        excesses, largest = batch.risk_bounds(v, self._measure)
        allowed = settings.tol * batch.terms(v)[largest] * self.stack.total_weight
        violated = np.flatnonzero((excesses > REFINE_SHARE * allowed) & ~self._is_exact[largest])
        if self._size(np.isin(self.pieces.owners, violated)) <= SMALL_PROGRAM:
            self._make_exact(violated)
        else:
            slopes, offsets = batch.moved_pieces(v)
            for entry in violated.tolist():
                self._refine(entry, slopes, offsets)
        if is_refined := self._extent() > before:
            self._drop_slack_rows(v, self._is_exact)
        return Check(excesses, bool((excesses <= allowed).all()), is_refined)

    def _refine(self, entry: int, slopes: Array, offsets: Array) -> None:
        """Make the entry exact at this decision, and nearly so around it."""
        (losses, largest, tops), group = self.batch.tail(slopes, offsets, entry), self.batch.group
        count, own = len(losses), self.pieces.of(entry)
        shares = np.round(self._measure.weights(losses, group.weights) / group.weights, _DIGITS)
        self._kept[largest[shares > 0]] = True
        self._kept[own] |= largest_of(tops, (tops > 0) | (len(tops) > NEW_PIECES))
        steepness = slope_norms(self.batch.transport, slopes[own])
        known = (self._kept | self._steep)[own]
        self._steep[own] |= largest_of(steepness, steepness > steepness[known].max(initial=0))

        # The samples next to a threshold are those that a nearby decision moves across it.
        order, alone = np.argsort(losses), np.zeros(count, dtype=np.intp)
        reach = np.arange(-group.data.shape[1], group.data.shape[1] + 2)
        near = order[np.clip(np.flatnonzero(np.diff(shares[order]))[:, None] + reach, 0, count - 1)]
        alone[near] = 1 + near
        cells = self._cells.get(entry, np.zeros(count, dtype=np.intp))
        levels = np.unique(shares, return_inverse=True)[1]
        for labels in (levels, np.where(shares > 0, 1 + largest - own.start, 0), alone):
            cells = np.unique(cells * (labels.max() + 1) + labels, return_inverse=True)[1]
        self._cells[entry] = cells

    def _generated(self, program: Program) -> tuple[Linear, Array]:
        entries = np.array(sorted(self._cells), dtype=np.intp)
        if not len(entries):
            return Linear.zeros(0), entries
        transport, branches = self.batch.transport, self._measure.branches
        masses, means, counts = self._cell_means(entries)
        held = np.flatnonzero(self._kept | self._steep)
        forms = aliased(program, self.pieces.take(held))
        places = np.searchsorted(entries, self.pieces.owners[held])
        # One pair for each kept piece and each cell of its entry.
        sizes = counts[places] * self._kept[held]
        pieces = np.repeat(np.arange(len(held)), sizes)
        cells = (
            np.arange(len(pieces))
            + ((np.cumsum(counts) - counts)[places] - (np.cumsum(sizes) - sizes))[pieces]
        )
        values, risks = on_pairs(forms, pieces, means[cells]), Linear.zeros(len(entries))
        if transport.radius and is_local(transport):
            values += norms(program, forms, transport).take(pieces) * transport.radius
        elif transport.radius:
            steepest = program.new(len(entries))
            program.nonpositive(norms(program, forms, transport) - steepest.take(places))
            risks = steepest * (transport.radius * spectrum_norm(self._measure, transport.p))
        # A cell's value is its largest branch over the largest factor, which keeps rows near 1.
        owners, tops = np.repeat(np.arange(len(entries)), counts), program.new(len(masses))
        thresholds, top = program.new(len(entries) * len(branches[0].rates)), branches[-1].factor
        for factor, rates in branches:
            rows = -tops
            if len(rates):
                rows += thresholds.times(np.array(rates)[:, None] / top).take(owners)
            program.nonpositive(values * (factor / top) + rows.take(cells) if factor else rows)
        return risks + (tops * (top * masses)).place(owners, len(entries)), entries

    def _cell_means(self, entries: Array) -> tuple[Array, Array, Array]:
        """Each cell's mass and mean, entry after entry, and how many cells each entry has."""
        group, labels = self.batch.group, np.array([self._cells[entry] for entry in entries])
        counts = labels.max(axis=1) + 1
        rows = (labels + (np.cumsum(counts) - counts)[:, None]).ravel()
        columns = np.tile(np.arange(len(group.data)), len(entries))
        table = sp.csr_array((group.weights[columns], (rows, columns)))
        masses = table.sum(axis=1)
        return masses, table @ group.data / masses[:, None], counts

    def describe(self) -> list[str]:
        exact, held = int(self._is_exact.sum()), len(self._cells)
        return self._describe(
            "the empirical risk plus the radius times a dual norm",
            f"{exact:,} entries as one row each, and {held:,} more with {int(self._kept.sum()):,} "
            "pieces; the rest join once a decision violates them",
        )


def largest_of(values: Array, wanted: Array) -> Array:
    """The mask ``wanted``, cut down to its largest values if it has more than ``NEW_PIECES``."""
    return wanted & (values >= np.sort(values[wanted])[-NEW_PIECES:].min(initial=np.inf))
