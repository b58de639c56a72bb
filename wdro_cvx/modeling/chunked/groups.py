"""A chunk's rows, split by label as the subsample's were."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.chunked.inputs import Chunk

# On Dask's workers, malloc takes every array above 128 kB fresh from the system, and the page
# faults cost more than the arithmetic. So a pass's temporaries stay below that.
SMALL_ENTRIES = 8000
_BLOCK_ENTRIES = 2**22  # of a block's copy: 32 MB


@dataclass(frozen=True, eq=False)
class Grouping:
    labels: list[Array | None]  # of each group; one None if the rows are not split
    width: int  # of a group's data: ξ, then any label columns

    def data(self, chunk: Chunk, rows: Array | slice = slice(None)) -> Array:
        return self._with_labels(chunk.points[rows], chunk, rows)

    def blocks(self, chunk: Chunk) -> Iterator[tuple[int, Array, Array]]:
        """A group, some of its rows that have weight, and their data, which the next overwrites."""
        step = min(SMALL_ENTRIES, _BLOCK_ENTRIES // self.width + 1)
        buffer = np.empty((step, chunk.points.shape[1]))
        for group, label in enumerate(self.labels):
            is_own = chunk.weights > 0
            if label is not None and chunk.labels is not None:
                is_own &= (chunk.labels.reshape(len(is_own), np.size(label)) == label).all(axis=1)
            members = np.flatnonzero(is_own)
            for rows in (members[k : k + step] for k in range(0, len(members), step)):
                if rows[-1] - rows[0] < len(rows):
                    points = chunk.points[rows[0] : rows[-1] + 1]
                else:
                    points = chunk.points.take(rows, 0, buffer[: len(rows)], mode="clip")
                yield group, rows, self._with_labels(points, chunk, rows)

    def _with_labels(self, points: Array, chunk: Chunk, rows: Array | slice) -> Array:
        if self.width == points.shape[1]:
            return points
        assert chunk.labels is not None
        return np.column_stack([points, chunk.labels[rows]])
