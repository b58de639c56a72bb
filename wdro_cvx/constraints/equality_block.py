"""Affine equalities that hold for every draw.

They hold on the affine hull of the points that mass can reach: at one sample, and with no slope
along each direction of the hull. Two inequalities would leave the program with no interior.
"""

from __future__ import annotations

from dataclasses import replace

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array
from wdro_cvx._backend.program import Program
from wdro_cvx.constraints.affine_block import emit
from wdro_cvx.constraints.block import Block, Check, MasterRows, Stack
from wdro_cvx.methods.epigraph import Epigraph, Settings
from wdro_cvx.modeling.batch import Batch
from wdro_cvx.proof.affine_pieces import has_closed_suprema, suprema
from wdro_cvx.proof.bounds import RiskBounds

_FLAT = 1e-9  # a set is flat where its width is less, relative to the columns' ranges


class EqualityBlock(Block):
    def __init__(self, stack: Stack, batch: Batch) -> None:
        batch.check_convex()
        self.stack, self.batch, forms = stack, batch, batch.pieces.forms
        self._directions = hull_directions(batch)
        emitted, _ = emit(Program(batch.decisions.size), batch)
        self._constraints = [emitted.expression(forms.on(batch.group.data[:1])) == 0]
        along = forms.slopes.times(self._directions.T) if len(self._directions) else Linear.zeros(0)
        if len(used := np.unique(along.rows)):
            self._constraints.append(emitted.expression(along.take(used)) == 0)

    @staticmethod
    def of(stack: Stack) -> EqualityBlock | None:
        """None unless the equalities are affine in ξ, and the hull can be found."""
        differences = cp.hstack([cp.vec(limit.difference, order="C") for limit in stack.limits])
        batch = Batch.read(differences, stack.ball)
        if batch is None or batch.pieces.counts.max() > 1:
            return None
        if has_closed_suprema(batch.transport):
            return EqualityBlock(stack, batch)
        # If the samples span all that moves, a support changes nothing.
        free, still = (
            replace(batch, transport=replace(batch.transport, region=None, radius=radius))
            for radius in (batch.transport.radius, 0.0)
        )
        is_spanned = len(hull_directions(free)) == len(hull_directions(still))
        return EqualityBlock(stack, free) if is_spanned else None

    def rows(self) -> MasterRows:
        return MasterRows(self._constraints)

    def check(self, found: dict[Epigraph, RiskBounds], settings: Settings) -> Check:
        batch, v = self.batch, self.batch.decisions.value()
        excesses = np.maximum(batch.suprema(v).values, batch.suprema(v, -1.0).values)
        return Check(excesses, bool((excesses <= settings.tol * batch.terms(v)).all()), False)

    def complete(self) -> bool:
        return False

    def duals(self) -> Array | None:
        value = self._constraints[0].dual_value
        return None if value is None else np.ravel(value)

    def describe(self) -> list[str]:
        return [
            f"structure:     {self.batch.size:,} affine equalities",
            "reformulation: equalities on the coefficients, at one sample and along "
            f"{len(self._directions):,} directions",
        ]


def hull_directions(batch: Batch) -> Array:
    """A basis of the steps between points that mass can reach.

    The samples' own steps come first. A slope that is 0 along all steps so far, but not constant
    over the reachable points, then shows another.
    """
    data = batch.group.data
    units = np.ptp(data, axis=0)
    units = np.where(units > 0, units, np.where(batch.data_sizes > 0, batch.data_sizes, 1.0))
    steps = (data - data[0]) / units
    while True:
        _, sizes, axes = np.linalg.svd(np.linalg.qr(steps, mode="r"))
        rank = int((sizes > _FLAT * max(sizes[0], 1.0)).sum())
        slopes = np.vstack([axes[rank:], -axes[rank:]]) / units
        if not len(slopes):
            break
        found = suprema(
            batch.transport,
            slopes,
            -slopes @ data[0],
            data,
            np.tile(_FLAT / units, (len(slopes), 1))[:, : batch.transport.size],
        )
        noise = _FLAT * np.maximum(1e-3 * np.abs(slopes) @ np.abs(data[0]), 1.0)
        if (
            not (is_new := found.values > noise).any()
            or len(steps) > len(data) + 2 * len(units) ** 2
        ):
            break
        new = (found.points - np.isfinite(found.values)[:, None] * data[0])[is_new] / units
        new -= new @ axes[:rank].T @ axes[:rank]
        steps = np.vstack([steps, new / np.linalg.norm(new, axis=1, keepdims=True)])
    varies = np.abs(axes[:rank]).max(axis=0, initial=0) > _FLAT
    return (np.eye(len(units))[varies] if varies.sum() == rank else axes[:rank]) * units
