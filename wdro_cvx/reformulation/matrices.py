"""Matrices whose entries are affine in x, for matrix inequalities."""

from __future__ import annotations

import numpy as np

from wdro_cvx._backend.linear import Linear


def transposed(matrix: Linear, width: int) -> Linear:
    """Of a row-major matrix with rows of the given width."""
    return matrix.take(np.arange(matrix.height).reshape(-1, width).T)


Blocks = dict[tuple[int, int], Linear]  # each holds that block of every matrix, row-major


def block_matrices(blocks: Blocks, sides: tuple[int, ...], count: int) -> Linear:
    """Symmetric matrices, from one of each pair of mirrored blocks."""
    starts, side = np.cumsum([0, *sides]), sum(sides)
    places = np.arange(count * side * side).reshape(count, side, side)
    parts = []
    for (i, j), block in blocks.items():
        for grid in (places,) if i == j else (places, places.transpose(0, 2, 1)):
            targets = grid[:, starts[i] : starts[i + 1], starts[j] : starts[j + 1]]
            parts.append(block.place(targets, places.size))
    return Linear.total(parts).compact()


def diagonal(entry: Linear, side: int) -> Linear:
    return entry.times(np.eye(side).reshape(1, -1))
