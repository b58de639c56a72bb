"""Checked samples in chunks, and passes over them. Dask does the scheduling and the retries."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from wdro_cvx._backend.extras import require
from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.chunked.inputs import Chunk, Layout
from wdro_cvx.ambiguity.rows import MAX_DENSE_ENTRIES
from wdro_cvx.ambiguity.samples import Samples
from wdro_cvx.errors import GatherWarning, InvalidInputError

MAX_GATHERED_ENTRIES = 125_000_000  # 1 GB of floats; a solve takes two or three times that
_IN_GENERAL = "only solve, risk.value, certify, compare and radius_path run chunk by chunk"
_FAN_IN = 4  # of the reduction's tree; a task holds so many results at once


class Reduction(Protocol):
    """What a pass computes."""

    def __call__(self, chunk: Chunk) -> Any: ...

    def merge(self, parts: Sequence[Any]) -> Any:
        """The result for several consecutive chunks together."""


@dataclass(frozen=True, eq=False)
class _Reader:
    """Reads a chunk as the first pass did, or refuses."""

    layout: Layout
    starts: Array
    checksums: list[int]
    mass: float

    def __call__(self, place: int, *pieces: Any) -> Chunk:
        try:
            chunk = self.layout.read(*pieces, is_checked=True)
        except ValueError:
            chunk = None
        if chunk is None or chunk.checksum() != self.checksums[place]:
            start, stop = self.starts[place : place + 2]
            raise InvalidInputError(
                f"The data has changed since it was first read, in the chunk of rows {start} to "
                f"{stop - 1}. Seed or persist() it so that every pass reads the same; for new "
                "data, call ball.update."
            )
        return chunk._replace(
            weights=chunk.weights / self.mass, place=place, start=int(self.starts[place])
        )


@dataclass(eq=False, kw_only=True)
class ChunkedSamples:
    """The counterpart of ``Samples``. Its data never changes either: every pass checks that."""

    layout: Layout
    pieces: list[tuple[Any, ...]]
    starts: Array  # each chunk's first row, then the number of rows
    checksums: list[int]
    mass: float  # the sum of the weights as given
    effective_count: float  # of equally weighted rows with a mean as precise (Kish 1965)
    subsample: Samples  # has the extreme labels, and all if they are few enough to be classes
    clearance: float  # all rows but a few can move this far within the support
    passes: int  # so far
    _gathered: Samples | None = field(default=None, repr=False)

    @property
    def count(self) -> int:
        return int(self.starts[-1])

    def __deepcopy__(self, memo: Any) -> ChunkedSamples:
        return self

    def map(self, function: Callable[[Chunk], Any]) -> list[Any]:
        """A delayed result for each chunk."""
        delayed = require("dask").delayed
        reader = _Reader(self.layout, self.starts, self.checksums, self.mass)
        shared = delayed((reader, function), traverse=False)
        return [delayed(_on_chunk)(shared, k, *own) for k, own in enumerate(self.pieces)]

    def reduce(self, *reductions: Reduction) -> list[Any]:
        """All of them in one pass. The order of the sums is fixed, wherever the tasks run."""
        delayed, fused = require("dask").delayed, _Fused(reductions)
        results, shared = self.map(fused), delayed(fused, traverse=False)
        while len(results) > 1:
            runs = (results[k : k + _FAN_IN] for k in range(0, len(results), _FAN_IN))
            results = [delayed(_Fused.merge)(shared, *run) for run in runs]
        self.passes += 1
        return list(results[0].compute())

    def collect(self, name: str) -> Array:
        """The points or the weights, for a caller who asked for them."""
        if self._gathered is not None:
            return np.asarray(getattr(self._gathered, name))
        if (entries := self.count * getattr(self.subsample, name)[0].size) > MAX_DENSE_ENTRIES:
            raise InvalidInputError(
                f"As a numpy array this has {entries:,} entries, and the limit is "
                f"{MAX_DENSE_ENTRIES:,}. Use the Dask collection that the ball was given."
            )
        return self._arrays(name)[0]

    @property
    def can_gather(self) -> bool:
        return self.count * self.subsample.size <= MAX_GATHERED_ENTRIES

    def gathered(self, reason: str = _IN_GENERAL) -> Samples:
        """In this process's memory, with a warning; past the limit, an error."""
        if self._gathered is None:
            size = (
                f"{self.count:,} Dask samples ({self.count * self.subsample.size / 125e3:,.0f} MB)"
            )
            if not self.can_gather:
                raise InvalidInputError(
                    f"This needs all {size} in one process, because {reason}. The limit is "
                    f"{MAX_GATHERED_ENTRIES / 125e3:,.0f} MB. Use fewer rows, or pass "
                    "samples.compute() if they fit in memory."
                )
            warnings.warn(f"Gathering {size}, because {reason}.", GatherWarning, stacklevel=2)
            names = ("points", "weights", "labels")[: 2 + (self.subsample.labels is not None)]
            arrays: dict[str, Any] = dict(zip(names, self._arrays(*names), strict=True))
            self._gathered = replace(self.subsample, **arrays)
        return self._gathered

    def _arrays(self, *names: str) -> list[Array]:
        self.passes += 1
        parts = self.map(lambda chunk: [getattr(chunk, name) for name in names])
        arrays = [
            np.concatenate(each) for each in zip(*require("dask").compute(*parts), strict=True)
        ]
        for array in arrays:
            array.flags.writeable = False
        return arrays


@dataclass(frozen=True, eq=False)
class _Fused:
    reductions: Sequence[Reduction]

    def __call__(self, chunk: Chunk) -> list[Any]:
        return [reduction(chunk) for reduction in self.reductions]

    def merge(self, *parts: list[Any]) -> list[Any]:
        pairs = zip(self.reductions, zip(*parts, strict=True), strict=True)
        return [reduction.merge(own) for reduction, own in pairs]


def _on_chunk(shared: tuple[_Reader, Callable[[Chunk], Any]], place: int, *pieces: Any) -> Any:
    reader, function = shared
    return function(reader(place, *pieces))
