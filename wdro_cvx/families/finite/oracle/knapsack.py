"""The Pareto front of length and gain gᵀu over the whole steps of an integer box.

Unless the cost separates by coordinate, the best move is a knapsack problem. Dynamic programming
adds one coordinate at a time and keeps the front alone (Nemhauser and Ullmann 1969).
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.errors import UnsupportedLossError
from wdro_cvx.families.finite.oracle.candidates import Candidates
from wdro_cvx.families.finite.structure import MAX_GRID

_BLOCK_STATES = 2**20  # at one stage, about 100 MB; rows that need more are halved
_SAME_LENGTH = 1e-13  # sums of the same steps in another order differ by less, relatively


def rooms_along(transport: Transport, data: Array, gradient: Array) -> Array:
    """How far each entry of a shift can go the way that the gradient points."""
    down, up = transport.rooms(data)
    return np.where(gradient > 0, up, np.where(gradient < 0, down, 0))


def whole_moves(transport: Transport, rooms: Array, gradient: Array, limit: Array) -> Candidates:
    """Every move on the front that is within each row's limit on the length."""
    steps = np.rint(transport.step(transport.whole(np.minimum(rooms, limit[:, None]))))
    live = np.flatnonzero(steps.any(axis=0))
    if steps.max(initial=0) <= 1 and len(set(transport.scale[live])) <= 1:
        moves = steepest_first(transport, transport.shift(steps), gradient)  # all steps cost alike
        return moves.take(np.flatnonzero(moves.lengths <= limit[moves.rows]))
    return _by_stage(transport, steps, live, gradient, limit)


def steepest_first(transport: Transport, rooms: Array, gradient: Array) -> Candidates:
    """The moves that use up the room of the k steepest entries, for k = 0, 1, …"""
    ranks = np.argsort(np.argsort(-np.abs(gradient), kind="stable")) + 1
    amounts, gains = np.zeros((2, len(rooms), len(gradient) + 1))
    amounts[:, ranks], gains[:, ranks] = rooms, rooms * np.abs(gradient)
    rows, counts = np.nonzero((amounts > 0) | (np.arange(len(gradient) + 1) == 0))
    if transport.norm == np.inf:
        lengths = np.maximum.accumulate(amounts, axis=1)[rows, counts]
    else:
        lengths = np.cumsum(amounts**transport.norm, axis=1)[rows, counts] ** (1 / transport.norm)

    def shifts(moves: Array) -> Array:
        return rooms[rows[moves]] * (ranks <= counts[moves, None]) * np.sign(gradient)

    return Candidates(rows, lengths, np.cumsum(gains, axis=1)[rows, counts], shifts, rooms.size)


def _by_stage(
    transport: Transport, steps: Array, live: Array, gradient: Array, limit: Array
) -> Candidates:
    count, norm = len(steps), transport.norm
    rows, (lengths, gains), stages = np.arange(count), np.zeros((2, count)), []
    for j in live:
        options = steps[rows, j] + 1
        if np.bincount(rows, options).max() > MAX_GRID:
            raise UnsupportedLossError(
                f"On this integer Box a sample has more than {MAX_GRID:,} moves to compare, which "
                "is the limit. Narrow the Box, use p=1 with norm=1, or drop integer=, which is "
                "conservative and changes little where the counts are large."
            )
        if options.sum() > _BLOCK_STATES:
            first, second = (
                _by_stage(transport, steps[half], live, gradient, limit[half])
                for half in (slice(count // 2), slice(count // 2, None))
            )
            return Candidates.join([first, replace(second, rows=second.rows + count // 2)])
        parents = np.arange(len(rows)).repeat(options := options.astype(np.intp))
        taken = np.arange(len(parents)) - (np.cumsum(options) - options)[parents]
        amounts = taken / transport.scale[j]
        combined = {1: np.add, 2: np.hypot, np.inf: np.maximum}[norm]
        rows, lengths = rows[parents], combined(lengths[parents], amounts)
        gains = gains[parents] + amounts * abs(gradient[j])
        kept = np.flatnonzero(lengths <= limit[rows])
        kept = kept[_front(rows[kept], lengths[kept], gains[kept])]
        rows, lengths, gains = rows[kept], lengths[kept], gains[kept]
        stages.append((j, parents[kept], taken[kept]))

    def shifts(moves: Array) -> Array:
        result = np.zeros((len(moves), transport.rank))
        for j, parents, taken in reversed(stages):
            result[:, j], moves = taken[moves] / transport.scale[j], parents[moves]
        return result * np.sign(gradient)

    return Candidates(rows, lengths, gains, shifts, count + sum(len(each[1]) for each in stages))


def _front(rows: Array, lengths: Array, gains: Array) -> Array:
    """The moves that gain more than every shorter move of their row."""
    with np.errstate(divide="ignore"):
        order = np.lexsort((-gains, np.rint(np.log(lengths) / _SAME_LENGTH), rows))
    # Ranks, unlike gains, can be offset row by row without rounding.
    ranks = np.unique(gains, return_inverse=True)[1]
    keys = rows[order] * len(gains) + ranks[order]
    return order[np.append(True, keys[1:] > np.maximum.accumulate(keys)[:-1])]
