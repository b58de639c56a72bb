"""From a worst case of the rows that stand for the samples to one of the samples themselves."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from wdro_cvx._backend.extras import require
from wdro_cvx._backend.numerics import Array, blocks, lengths, ratio
from wdro_cvx.ambiguity.chunked.inputs import Chunk
from wdro_cvx.ambiguity.chunked.samples import ChunkedSamples
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.modeling.chunked.cells import CellsPass
from wdro_cvx.modeling.chunked.groups import Grouping
from wdro_cvx.modeling.chunked.risk import ChunkedRisk, is_convex_in_rows
from wdro_cvx.proof.bounds import Distribution
from wdro_cvx.proof.model import Group, Model

_ROUNDING = 1e-7  # of the shifts: a smaller residual about their affine fit is rounding


class Moved(NamedTuple):
    """One chunk's part of a distribution, in the order of its rows."""

    rows: Array
    data: Array
    mass: Array
    is_flipped: Array
    moves: Array  # the place of the move that each point took


@dataclass(frozen=True, eq=False)
class CellMoves:
    """Each row splits its mass as its cell's mean does, and takes the same steps.

    That costs the same. By Jensen's inequality it loses no risk, unless the support cuts it back.
    """

    job: CellsPass
    transport: Transport
    keys: Array
    starts: Array  # of each cell's moves, which are listed cell by cell
    shares: Array
    means: Array
    steps: Array
    is_flipped: Array
    parts: Array  # the place of each move's loss among the ``losses``
    losses: list[Any]

    @staticmethod
    def of(chunked: ChunkedRisk, distribution: Distribution, v: Array) -> CellMoves:
        assert chunked.last is not None
        cells, transport = chunked.last.cells, chunked.subsample.ball._transport
        masses, size = distribution.point_masses, transport.size
        origin = np.concatenate([part.origin for part in masses])
        order = np.argsort(origin, kind="stable")
        origin, mass = origin[order], distribution.mass[order]
        parts = np.arange(len(masses)).repeat([len(part.origin) for part in masses])[order]
        means = cells.means(transport)[origin, :size]
        return CellMoves(
            job=chunked.last.job,
            transport=transport,
            keys=cells.keys,
            starts=np.searchsorted(origin, np.arange(len(cells.keys) + 1)),
            shares=ratio(mass, np.bincount(origin, mass)[origin]),
            means=means,
            steps=np.vstack([part.data()[:, :size] for part in masses])[order] - means,
            is_flipped=np.array([part.flipped for part in masses])[parts],
            parts=parts,
            losses=[part.evaluator.at(v) for part in masses],
        )

    def __call__(self, chunk: Chunk) -> Moved:
        rows, keys, _ = self.job.keys(chunk)
        # Another machine may round a row into a bin that was empty. It then stays where it is.
        cells = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        counts, is_known = np.diff(self.starts)[cells], self.keys[cells] == keys
        moves = np.arange(counts.sum()) + (self.starts[cells] - np.cumsum(counts) + counts).repeat(
            counts
        )
        rows, is_known = rows.repeat(counts), is_known.repeat(counts)
        data, size = self.job.grouping.data(chunk, rows), self.transport.size
        for block in blocks(*data.shape):
            own = moves[block]
            steps = self.steps[own] * is_known[block, None]
            data[block, :size] = self._after(data[block, :size], self.means[own], steps)
        mass = chunk.weights[rows] * self.shares[moves]
        return Moved(rows, data, mass, self.is_flipped[moves] & is_known, moves)

    def _after(self, points: Array, means: Array, steps: Array) -> Array:
        transport = self.transport
        if transport.region is None:
            return np.asarray(points + steps)
        if is_convex_in_rows(transport):  # the same share of the way to a side, in each entry
            sides = np.where(steps > 0, *transport.hull[::-1])
            with np.errstate(invalid="ignore"):
                steps = steps * np.where(
                    np.isfinite(sides) & (sides != means), ratio(sides - points, sides - means), 1
                )
        elif transport.coupled:
            steps = steps * transport.coupled.pull_inside(points, steps)[:, None]
        return transport.region.snap(points + steps)


@dataclass(frozen=True, eq=False)
class AffineMoves:
    """Shifts with the same first and second moments, jointly with the rows, as the given ones.

    They are the affine fit, plus and minus each direction of what that leaves. So they have the
    same quadratic cost, and give a risk that sees two moments the same value.
    """

    grouping: Grouping
    transport: Transport
    fits: list[tuple[Array, Array, Array]]  # for each group: its mean, slopes and offsets

    @staticmethod
    def of(chunked: ChunkedRisk, model: Model, distribution: Distribution) -> AffineMoves:
        transport, fits = chunked.subsample.ball._transport, []
        for group in model.groups:
            parts = [
                p for p in distribution.point_masses if p.evaluator is group.cases[0].evaluator
            ]
            origin, mass = (
                np.concatenate([getattr(p, name) for p in parts]) for name in ("origin", "mass")
            )
            steps = np.vstack([part.data() for part in parts]) - group.data[origin]
            fits.append(_fit(group, origin, mass, transport.shift(steps[:, : transport.size])))
        return AffineMoves(chunked.grouping, transport, fits)

    def __call__(self, chunk: Chunk) -> Moved:
        found = [(np.empty(0, dtype=int), np.empty((0, self.grouping.width)), np.empty(0))]
        for group, rows, data in self.grouping.blocks(chunk):
            mean, slopes, offsets = self.fits[group]
            shifts, mass = (data - mean) @ slopes, chunk.weights[rows] / len(offsets)
            found += [(rows, self.transport.moved(data, shifts + each), mass) for each in offsets]
        rows, data, mass = (np.concatenate(each) for each in zip(*found, strict=True))
        order, zeros = np.argsort(rows, kind="stable"), np.zeros(len(rows), dtype=int)
        return Moved(rows[order], data[order], mass[order], zeros > 0, zeros)


def _fit(group: Group, origin: Array, mass: Array, shifts: Array) -> tuple[Array, Array, Array]:
    shares, mean = mass / mass.sum(), group.data.mean(axis=0)
    roots, centre = np.sqrt(shares)[:, None], shares @ shifts
    centred, targets = roots * (group.data[origin] - mean), roots * (shifts - centre)
    spreads = lengths(centred.T, 2)
    units = ratio(spreads > 1e-14 * np.abs(mean), spreads)
    slopes = units[:, None] * np.linalg.lstsq(centred * units, targets, rcond=1e-9)[0]
    residuals = targets - centred @ slopes
    if np.linalg.norm(residuals) <= _ROUNDING * np.linalg.norm(roots * shifts):
        return mean, slopes, centre[None]
    _, sizes, axes = np.linalg.svd(residuals, full_matrices=False)
    rest = (sizes[:, None] * axes)[sizes > _ROUNDING * sizes[0]]
    return mean, slopes, centre + np.sqrt(len(rest)) * np.vstack([rest, -rest])


class Tally(NamedTuple):
    lengths: list[int]  # of each chunk's part
    masses: Array  # that took each move
    losses: Array  # summed over that mass


@dataclass(frozen=True, eq=False)
class TallyPass:
    """Counts the points, and evaluates the loss on them as it was written."""

    moves: CellMoves | AffineMoves

    def __call__(self, chunk: Chunk) -> Tally:
        moved, moves = self.moves(chunk), self.moves
        if isinstance(moves, AffineMoves):
            return Tally([len(moved.rows)], np.empty(0), np.empty(0))
        losses, parts = np.empty(len(moved.rows)), moves.parts[moved.moves]
        for k, loss in enumerate(moves.losses):
            if len(own := np.flatnonzero(parts == k)):
                losses[own] = loss.values(moved.data[own])
        sums = (
            np.bincount(moved.moves, moved.mass * each, len(moves.parts)) for each in (1, losses)
        )
        return Tally([len(moved.rows)], *sums)

    def merge(self, parts: Sequence[Tally]) -> Tally:
        lengths, masses, losses = zip(*parts, strict=True)
        return Tally([n for own in lengths for n in own], np.sum(masses, 0), np.sum(losses, 0))


def lazy_columns(
    samples: ChunkedSamples, moves: Callable[[Chunk], Moved], lengths: list[int]
) -> list[Any]:
    """The points, their weights, their origins and their labels, as Dask arrays."""
    da, empty = require("dask.array"), samples.layout.empty
    shape, size = empty.shape or (1,), empty.size

    def columns(chunk: Chunk) -> tuple[Any, ...]:
        moved, labels = moves(chunk), chunk.labels
        if labels is not None:
            labels = labels[moved.rows]
            labels[moved.is_flipped] *= -1
        return (
            moved.data[:, :size].reshape(-1, *shape),
            moved.mass,
            chunk.start + moved.rows,
            labels,
        )

    parts = samples.map(columns)
    kinds = [(shape, float), ((), float), ((), int)]
    kinds += [] if empty.labels is None else [(empty.labels.shape[1:], float)]
    arrays = [
        da.concatenate(
            [
                da.from_delayed(part[k], (n, *own), dtype)
                for part, n in zip(parts, lengths, strict=True)
            ]
        )
        for k, (own, dtype) in enumerate(kinds)
    ]
    return [*arrays, None][:4]
