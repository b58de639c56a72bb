"""What the blocks of affine pieces share: one program, and the rows that start it."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import replace
from functools import cached_property

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array
from wdro_cvx._backend.program import Emitted, Program
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.constraints.block import Block, MasterRows, Stack
from wdro_cvx.losses.forms import Forms
from wdro_cvx.modeling.batch import Batch
from wdro_cvx.reformulation.conjugate import in_shift

#: Nonzeros that a solver takes in less time than another round would.
SMALL_PROGRAM = 20_000
#: Of the tolerance. A violation above it is cut off, so that the errors of many rows stay below it.
REFINE_SHARE = 1e-2
_SPARSE_ROW = 8  # nonzeros
_NEARLY_BINDING = 1e-3  # of a row's terms: a first row with more slack leaves the master


class AffineBlock(Block):
    """It starts from each piece at the samples' mean, which is below its risk (Jensen).

    A piece whose risk is a constant plus its offset has that exact row instead.
    """

    def __init__(self, stack: Stack, batch: Batch) -> None:
        batch.check_convex()
        self.stack, self.batch, self.pieces = stack, batch, batch.pieces
        self._mean = np.ones(len(self.pieces.owners), dtype=bool)
        self._omitted = ~self._mean
        self._last: tuple[cp.Constraint, Array] | None = None

    @abstractmethod
    def _first_rows(self) -> Linear:
        """One for each piece."""

    @abstractmethod
    def _generated(self, program: Program) -> tuple[Linear, Array]:
        """Rows that must be at most 0, and the entry of each."""

    @cached_property
    def _first(self) -> Linear:
        return self._first_rows().compact()

    def _start_sparse(self, is_exact: Array) -> None:
        """Dense rows, such as a network's lines, cost more than the round that they might save."""
        sizes = np.bincount(self._first.rows, minlength=len(self._mean))
        self._mean = is_exact | (sizes <= _SPARSE_ROW) | (sizes.sum() <= SMALL_PROGRAM)
        self._omitted = ~self._mean

    def _restore_first_rows(self) -> bool:
        omitted, self._omitted = self._omitted, np.zeros_like(self._omitted)
        self._mean |= omitted
        return bool(omitted.any())

    def grow(self) -> bool:
        return self._restore_first_rows() or self.complete()

    def _drop_slack_rows(self, v: Array, is_exact: Array) -> None:
        self._mean &= is_exact | (self._first(v) >= -_NEARLY_BINDING * self.batch.terms(v))

    def rows(self) -> MasterRows:
        program, first = Program(self.batch.decisions.size), np.flatnonzero(self._mean)
        rows, owners = self._generated(program)
        rows = Linear.stack([self._first.take(first), rows])
        emitted, ties = emit(program, self.batch)
        if not rows.height:
            self._last = None
            return MasterRows([])
        limit = emitted.expression(rows) <= 0
        self._last = limit, np.append(self.pieces.owners[first], owners)
        return MasterRows([*ties, *emitted.constraints, limit])

    def duals(self) -> Array | None:
        if self._last is None:
            return np.zeros(self.batch.size)
        limit, owners = self._last
        if limit.dual_value is None:
            return None
        return np.bincount(owners, np.ravel(limit.dual_value), self.batch.size)

    def _describe(self, reformulation: str, held: str) -> list[str]:
        return [
            f"structure:     {self.batch.size:,} entries with {len(self.pieces.owners):,} affine "
            "pieces in all, recognised as one block",
            f"reformulation: {reformulation}",
            f"in the solver: {held}",
        ]


def emit(program: Program, batch: Batch) -> tuple[Emitted, list[cp.Constraint]]:
    parts, ties = batch.decisions.stand_ins()
    return Emitted(program, parts), ties


def at_mean(batch: Batch) -> Linear:
    """Each piece at the samples' mean."""
    return batch.pieces.forms.on((batch.group.weights @ batch.group.data)[None])


def aliased(program: Program, forms: Forms) -> Forms:
    """With a variable for each long coefficient, so that a piece on a sample stays sparse."""
    return Forms(_shared_alias(program, forms.slopes), _shared_alias(program, forms.offsets))


def _shared_alias(program: Program, rows: Linear) -> Linear:
    """Rows that differ only by a constant and a sign, as under participation factors, share one."""
    varying = replace(rows, vals=rows.vals * (rows.cols > 0)).compact()
    hashes = varying(np.random.default_rng(0).uniform(1, 2, program.width))
    _, firsts, kinds = np.unique(np.abs(hashes), return_index=True, return_inverse=True)
    distinct, signs = varying.take(firsts) * np.sign(hashes[firsts]), np.sign(hashes)
    # What is left is the constant, and whatever tells apart two rows with one hash.
    left = (rows - distinct.take(kinds) * signs).compact()
    return left + program.alias(distinct).take(kinds) * signs


def on_pairs(forms: Forms, pieces: Array, points: Array) -> Linear:
    """Piece k of ``pieces`` at point k."""
    slopes = forms.slopes.take(pieces[:, None] * forms.width + np.arange(forms.width))
    return (slopes * points).sum_runs(forms.width) + forms.offsets.take(pieces)


def norms(program: Program, forms: Forms, transport: Transport) -> Linear:
    """At least each piece's ‖a‖*."""
    gradients = in_shift(forms.leading(transport.size), transport).compact()
    return program.norms(gradients, forms.count, transport.dual_norm)
