"""A chunk's rows, split by label as the subsample's were."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.chunked.inputs import Chunk

_BLOCK_ENTRIES, _LEAST_ROWS = 2**20, 1024  # a block's copies stay in cache, and outweigh its calls


@dataclass(frozen=True, eq=False)
class Grouping:
    labels: list[Array | None]  # of each group; one None if the rows are not split
    width: int  # of a group's data: ξ, then any label columns

    def data(self, chunk: Chunk, rows: Array | slice = slice(None)) -> Array:
        if self.width == chunk.points.shape[1]:
            return chunk.points[rows]
        assert chunk.labels is not None
        return np.column_stack([chunk.points[rows], chunk.labels[rows]])

    def blocks(self, chunk: Chunk) -> Iterator[tuple[int, Array, Array]]:
        """A group, some of its rows that have weight, and their data."""
        count, step = len(chunk.weights), max(_BLOCK_ENTRIES // self.width, _LEAST_ROWS)
        for block in (slice(start, start + step) for start in range(0, count, step)):
            has_weight = chunk.weights[block] > 0
            for group, label in enumerate(self.labels):
                is_own = has_weight
                if label is not None and chunk.labels is not None:
                    table = chunk.labels[block].reshape(len(is_own), -1)
                    is_own = is_own & (table == label).all(axis=1)
                if len(rows := block.start + np.flatnonzero(is_own)):
                    yield group, rows, self.data(chunk, block if is_own.all() else rows)
