"""Inner maxima of a loss whose affine pieces are too many to list.

A pool holds the pieces found so far, and any piece's best move has a closed form. The linear
program at the point moved to gives a better piece, if there is one there. That ascent ends at local
maxima. Branch and bound then proves them, or finds the pieces that were missed.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from wdro_cvx._backend.numerics import Array, product
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.families.recourse.branch_and_bound import Gains
from wdro_cvx.families.recourse.infeasible import InfeasibleOutcome, far_along
from wdro_cvx.families.recourse.pool import Pool, PoolMoves
from wdro_cvx.families.recourse.rule_bound import AffineRule, rule_bound
from wdro_cvx.families.recourse.slopes import axes
from wdro_cvx.proof.bounds import SearchOptions
from wdro_cvx.proof.model import Case
from wdro_cvx.proof.oracle import InnerMaxima

_SEEDS = 256  # of the samples' own pieces: neighbours share theirs
_CROSSING = 1e-5  # of the terms: a move that earns this much more than its bound refutes it
_TIE = 1e-9  # slopes this close, relatively, are equal but for rounding


@dataclass(eq=False)
class Effort:
    """How far the oracles of one search go. It changes between their calls."""

    options: SearchOptions = field(default_factory=SearchOptions)
    boxes: float | None = None  # for each row, on average; None asks for no bound at all
    slack: float = 0.0  # by which a row's bound may exceed its best move


class RecourseOracle:
    attains = True

    def __init__(
        self, case: Case, v: Array, data: Array, transport: Transport, pool: Pool, effort: Effort
    ) -> None:
        self._case, self._data, self._transport = case, data, transport
        self._pool, self._effort, self._fixed = pool, effort, case.structure.stage.at(v)
        self.losses, _, self._own = self._fixed.solve(data)
        if (self.losses == np.inf).any():
            raise InfeasibleOutcome(case, data[self.losses == np.inf], transport.size)
        self.rule: AffineRule | None = None
        self.slope_norm, self._tried = 0.0, set[bytes]()
        self.can_move = bool(transport.radius and transport.movable.any())
        if self.can_move:
            self._slopes = pool.slopes(self._fixed, transport)
            self._check_open_sides()
            self._seeds = np.vstack([self._slopes.duals, self._own[:: len(data) // _SEEDS + 1]])
            if transport.p == 1 and not transport.coupled:
                pool.add(self._slopes.steepest(transport, *self._open, effort.options)[1])
            self._refresh()

    def _refresh(self) -> None:
        """Take in what the pool has gained."""
        self._duals = np.unique(np.vstack([self._seeds, *self._pool.duals]), axis=0)
        slopes, offsets = self._fixed.pieces(self._duals)
        self._moves = PoolMoves(slopes, offsets, self._data, self._transport, self._effort.options)
        self.slope_norm = self._moves.slope_norm

    @property
    def growth_rate(self) -> float:
        """Of the pieces found. If a steeper one is missed, the bounds are infinite."""
        return self._moves.growth_rate if self.can_move else 0.0

    def recession_directions(self) -> Array:
        return self._moves.recession_directions()

    @cached_property
    def _rooms(self) -> tuple[Array, Array]:
        """How far each entry of a shift can go, at most."""
        transport = self._transport
        if transport.coupled and transport.scale.ndim == 1:
            lower, upper = transport.hull
            points = self._data[:, : transport.size]
            with np.errstate(divide="ignore", invalid="ignore"):
                rooms = (points - lower) / transport.scale, (upper - points) / transport.scale
        else:
            rooms = transport.rooms(self._data)
        down, up = (np.where(transport.free, np.maximum(room, 0), 0.0) for room in rooms)
        return down, up

    @property
    def _open(self) -> tuple[Array, Array]:
        return np.isinf(self._rooms[0][0]), np.isinf(self._rooms[1][0])

    def _check_open_sides(self) -> None:
        """An infinite slope along an endless axis of the support means an infeasible outcome."""
        transport, pieces = self._transport, self._slopes.pieces
        if transport.p == np.inf:
            return
        is_cliff = np.concatenate(self._open) & np.isinf(np.append(pieces.low, pieces.high))
        if is_cliff.any():
            shifts = np.vstack([-np.eye(transport.rank), np.eye(transport.rank)])[is_cliff]
            far_along(self._case, self._fixed, self._data[:1], transport, shifts)

    def maximise(self, multiplier: float) -> InnerMaxima:
        if not self.can_move:
            return InnerMaxima.staying(self.losses, self._transport.rank)
        found = self._moves.maximise(multiplier, self.losses)
        if self._effort.boxes is None:
            return found
        bounds = self._without_search(multiplier)
        if self.rule:
            np.fmin(bounds, rule_bound(self.rule, self._fixed, multiplier), out=bounds)
        rows = np.flatnonzero(bounds > found.bound + self._effort.slack)
        if len(rows) and self._effort.boxes:
            searched = self._branch_and_bound(rows, found.bound[rows], multiplier)
            bounds[rows] = np.minimum(bounds[rows], searched)
            found = self._moves.maximise(multiplier, self.losses)
        terms = np.abs(found.loss) + np.abs(self.losses).max() + multiplier * found.cost
        is_crossed = (found.bound - bounds > self._effort.slack + _CROSSING * terms).any()
        return replace(found, bound=np.maximum(bounds, found.bound), proven=not is_crossed)

    @cached_property
    def lipschitz(self) -> float:
        """At least the dual norm of every gradient."""
        free = self._transport.free
        return self._slopes.steepest(self._transport, free, free, self._effort.options)[0]

    def _without_search(self, multiplier: float) -> Array:
        """The loss at the sample, plus the most that the steepest piece could gain."""
        transport, pieces = self._transport, self._slopes.pieces
        gain = transport.free_gain(np.array(self.lipschitz), multiplier * (1 + _TIE))
        gains = self._separable(multiplier)
        by_entry = np.maximum(gains(pieces.low), gains(pieces.high)).sum(axis=1)
        return np.asarray(self.losses + np.fmin(gain, by_entry))

    def _separable(self, multiplier: float) -> Gains:
        """Gains under a separable cost that is at most the true one, and equals it if p = norm."""
        transport = self._transport
        if transport.p < transport.norm:  # ‖u‖ᵖ ≥ k^(p/norm − 1)·Σ|uⱼ|ᵖ for k entries
            multiplier *= transport.free.sum() ** (transport.p / transport.norm - 1)
        return Gains(transport, multiplier, *self._rooms)

    def _branch_and_bound(self, rows: Array, records: Array, multiplier: float) -> Array:
        transport, effort, pieces = self._transport, self._effort, self._slopes.pieces
        gains, owners = self._separable(multiplier).take(rows), np.arange(len(rows))
        if np.isinf([gains.moves(pieces.low), gains.moves(pieces.high)]).any():
            return np.full(len(rows), np.inf)
        if transport.norm == 1 < transport.p and transport.region is None:  # one entry moves
            owners, alone = (
                owners.repeat(transport.rank),
                np.tile(np.eye(transport.rank), (len(rows), 1)),
            )
            gains = gains.take(owners)
            gains = replace(gains, down=product(gains.down, alone), up=product(gains.up, alone))
        data = self._data[rows[owners]]
        base = data @ self._fixed.slope + self._fixed.offset
        limit = (effort.boxes or 0) * len(self._data)
        found = pieces.maximise(
            self._fixed.sides(data),
            gains,
            records[owners] - base,
            effort.slack,
            lambda boxes: boxes < limit and not effort.options.is_late,
        )
        broken, shifts = found.infeasible
        self._evaluate(transport.moved(data[broken], transport.confine(data[broken], shifts)))
        if self._pool.add(found.duals):
            self._refresh()
        bounds = np.full(len(rows), -np.inf)
        np.maximum.at(bounds, owners, found.bounds + base)
        return bounds

    def _evaluate(self, points: Array) -> tuple[Array, Array]:
        values, _, duals = self._fixed.solve(points)
        if (values == np.inf).any():
            raise InfeasibleOutcome(self._case, points[values == np.inf], self._transport.size)
        return values, duals

    def ascend(self, moves: InnerMaxima, rows: Array) -> bool:
        """Look for better pieces where these rows have moved to. Returns whether any was found."""
        if not self.can_move:
            return False
        shifts = moves.shifts(rows)
        points = self._transport.moved(self._data[rows], shifts)[shifts.any(axis=1)]
        new = {
            key: k for k, point in enumerate(points) if (key := point.tobytes()) not in self._tried
        }
        self._tried.update(new)
        points = points[list(new.values())]
        values, duals = self._evaluate(points)
        is_better = values > self._moves.best_pieces(points)[1] + self._effort.slack
        if is_new := self._pool.add(duals[is_better]):
            self._refresh()
        return is_new

    def outcomes(self, moves: InnerMaxima, rows: Array) -> tuple[Array, Array, Array]:
        """Where these rows move to, what that costs, and the best piece known there."""
        shifts, duals = moves.shifts(rows), self._own[rows]
        points, has_moved = self._transport.moved(self._data[rows], shifts), shifts.any(axis=1)
        if has_moved.any():
            duals[has_moved] = self._duals[self._moves.best_pieces(points[has_moved])[0]]
            self._pool.add(duals[has_moved])
        return points, moves.cost[rows], duals

    def rays(self) -> tuple[Array, Array]:
        """The steepest directions of data, each of unit cost, and their pieces."""
        if not self.growth_rate:
            return self._data[:0], self._own[:0]
        shifts = self.recession_directions()
        steps = (
            shifts
            / self._transport.length(shifts)[:, None]
            @ axes(self._transport, self._data.shape[1])
        )
        return steps, self._duals[(steps @ self._fixed.pieces(self._duals)[0].T).argmax(axis=1)]
