"""Affine rows that hold for every draw: their robust counterpart (Ben-Tal and Nemirovski 1999)."""

from __future__ import annotations

import numpy as np

from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array, blocks
from wdro_cvx._backend.program import Program, check_size
from wdro_cvx.ambiguity.transport import Transport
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
from wdro_cvx.losses.forms import Forms
from wdro_cvx.methods.epigraph import Epigraph, Settings
from wdro_cvx.modeling.batch import Batch
from wdro_cvx.modeling.supremum import no_upper_limit
from wdro_cvx.proof.affine_pieces import is_local, local_maxima, reaches_everywhere
from wdro_cvx.proof.bounds import RiskBounds
from wdro_cvx.reformulation.conjugate import in_shift


class SupremumBlock(AffineBlock):
    """The master has pairs of a piece and a sample: the piece holds wherever the sample can go."""

    def __init__(self, stack: Stack, batch: Batch) -> None:
        super().__init__(stack, batch)
        transport, self._anchors = batch.transport, batch.group.data
        if not is_local(transport) and (transport.region or transport.scale.ndim == 1):
            # The coordinates that move go anywhere, so only the others tell samples apart.
            moves = np.zeros(self._anchors.shape[1], dtype=bool)
            moves[: transport.size] = transport.movable
            self._anchors = np.unique(np.where(moves, self._anchors[0], self._anchors), axis=0)
        elif reaches_everywhere(transport):
            self._anchors = self._anchors[
                : 1 if batch.group.data.shape[1] == transport.size else None
            ]
        self._pairs = np.zeros(0, dtype=np.intp)  # piece·anchors + anchor
        self._varying = np.flatnonzero(~self.pieces.has_fixed_slope)
        if self._size() <= SMALL_PROGRAM:
            self._mean[self._varying] = False
            self.complete()
        else:
            self._start_sparse(self.pieces.has_fixed_slope)

    def _size(self) -> int:
        return len(self._varying) * len(self._anchors) * (self._anchors.shape[1] + 1)

    def _first_rows(self) -> Linear:
        rows, origin = at_mean(self.batch), self.batch.origin
        fixed, values = self.pieces.has_fixed_slope, self.batch.suprema(origin).values
        for piece in np.flatnonzero(fixed & np.isinf(values)):
            raise no_upper_limit(self.stack.entry(self.pieces.owners[piece])[0].loss)
        return rows + np.where(fixed, values - rows(origin), 0.0)

    def complete(self) -> bool:
        check_size(self._size())
        return self._add(self._varying[:, None], np.arange(len(self._anchors)))

    def _add(self, pieces: Array, anchors: Array) -> bool:
        before = len(self._pairs)
        self._pairs = np.union1d(self._pairs, pieces * len(self._anchors) + anchors)
        return len(self._pairs) > before

    def check(self, found: dict[Epigraph, RiskBounds], settings: Settings) -> Check:
        batch, v = self.batch, self.batch.decisions.value()
        values, transport = batch.suprema(v).values, batch.transport
        allowed = settings.tol * batch.terms(v)
        violated = np.flatnonzero((values > REFINE_SHARE * allowed) & ~self.pieces.has_fixed_slope)
        (slopes, offsets), is_refined = self.pieces.forms.at(v), False
        for part in blocks(len(violated), len(self._anchors), least=1):
            own = violated[part]
            if is_local(transport):
                table = local_maxima(transport, slopes[own], offsets[own], self._anchors)
            else:
                table = slopes[own] @ self._anchors.T
            # As many samples as can bind a piece at once.
            is_refined |= self._add(
                own[:, None], np.argsort(-table, axis=1)[:, : slopes.shape[1] + 1]
            )
        if is_refined:
            self._drop_slack_rows(v, self.pieces.has_fixed_slope)
        is_feasible = bool((values <= allowed).all())
        return Check(self.pieces.largest(values), is_feasible, is_refined)

    def _generated(self, program: Program) -> tuple[Linear, Array]:
        pieces, anchors = np.divmod(self._pairs, len(self._anchors))
        if not len(pieces):
            return Linear.zeros(0), pieces
        held, places = np.unique(pieces, return_inverse=True)
        forms = aliased(program, self.pieces.take(held))
        rows = reachable_maxima(
            program, forms, self.batch.transport, places, self._anchors[anchors]
        )
        return rows, self.pieces.owners[pieces]

    def describe(self) -> list[str]:
        transport, held = self.batch.transport, len(np.unique(self._pairs // len(self._anchors)))
        if is_local(transport):
            how = "each piece's maximum within the radius of each sample"
        else:
            how = "the support function of each piece; no slope may rise towards an open side"
        return self._describe(
            how if transport.radius else "each piece on each sample",
            f"{int(self.pieces.has_fixed_slope.sum()):,} pieces as one row each, and {held:,} "
            "more; the rest join once a decision violates them",
        )


def reachable_maxima(
    program: Program, forms: Forms, transport: Transport, pieces: Array, points: Array
) -> Linear:
    """At least the maximum of piece k of ``pieces`` wherever the mass at point k can go.

    For finite p, the points must agree in the coordinates that move. The support's multipliers z
    give sup a·(ζ − ξ) = min over z of σ(z) − z·ξ + ρ‖a − z‖*, and the last term forces a = z if
    there is no limit ρ (Esfahani and Kuhn 2018, theorem 4.2).
    """
    values, size, region = on_pairs(forms, pieces, points), transport.size, transport.region
    slopes = forms.leading(size)
    if not transport.radius:
        return values
    if is_local(transport) and region is None:
        return values + norms(program, forms, transport).take(pieces) * transport.radius
    if is_local(transport):
        assert region is not None
        z, heights = region.multipliers(program, points[:, :size])
        left = in_shift(slopes.take(pieces[:, None] * size + np.arange(size)) - z, transport)
        return (
            values
            + heights
            + program.norms(left, len(pieces), transport.dual_norm) * transport.radius
        )
    if transport.scale.ndim == 1 and (region is None or (region.box and not region.is_discrete)):
        return values + _box_gains(program, slopes, transport, points[0, :size]).take(pieces)
    if region is None:
        program.zero(in_shift(slopes, transport).compact())
        return values
    z, heights = region.multipliers(program, np.tile(points[0, :size], (forms.count, 1)))
    program.zero(slopes - z)
    return values + heights.take(pieces)


def _box_gains(program: Program, slopes: Linear, transport: Transport, point: Array) -> Linear:
    """Σ max(a·up, a·down), for the steps up and down from the point to the sides of a box."""
    used = np.unique(slopes.rows)
    used = used[transport.movable[used % len(point)]]
    entries = slopes.take(used)
    down, up = ((side - point)[used % len(point)] for side in transport.hull)
    open_below, open_above = np.isinf(down), np.isinf(up)
    program.zero(entries.take(np.flatnonzero(open_below & open_above)))
    program.nonpositive(
        (entries * (1.0 * open_above - open_below)).take(np.flatnonzero(open_below ^ open_above))
    )
    # Go to the lower side, or the only one; a rising slope then gains the whole width.
    gains = entries * np.where(open_below, np.where(open_above, 0.0, up), down)
    closed = np.flatnonzero(~open_below & ~open_above)
    rising = program.new(len(closed), nonneg=True)
    program.nonpositive(entries.take(closed) - rising)
    gains += (rising * (up - down)[closed]).place(closed, len(used))
    return gains.place(used // len(point), slopes.height // len(point))
