"""Users' Dask arrays and data frames, as one delayed piece of each for every chunk of rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import prod
from typing import Any, NamedTuple

import numpy as np

from wdro_cvx._backend.extras import require
from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.inputs import column_names, is_dask, order_by_name, read_array
from wdro_cvx.ambiguity.samples import Samples, check_per_sample, check_weights
from wdro_cvx.errors import InvalidInputError


class Chunk(NamedTuple):
    """Consecutive rows."""

    points: Array
    weights: Array
    labels: Array | None
    place: int = 0  # among the chunks
    start: int = 0  # of its first row, among all the rows

    def checksum(self) -> int:
        digest = require("xxhash").xxh3_64()
        for array in (each for each in self[:3] if each is not None):
            digest.update(array)
        return int(digest.intdigest())


@dataclass(frozen=True, eq=False)
class Layout:
    """How the pieces of one chunk become arrays. It goes to the workers."""

    empty: Samples  # has the shapes and the names, and no rows
    name: str
    y_name: str
    order: Array | slice  # that lines the columns up with ``empty``'s
    label_order: Array | slice

    def read(self, samples: Any, weights: Any, y: Any, *, is_checked: bool = False) -> Chunk:
        """Rows in errors are counted from the chunk's first."""
        count, labels = len(samples), self.empty.labels
        points = _floats(samples, self.name, is_checked).reshape(count, self.empty.size)
        if labels is not None:
            given = _floats(y, self.y_name, is_checked).reshape(count, *labels.shape[1:])
            labels = np.ascontiguousarray(given[..., self.label_order])
        weights = np.ones(count) if weights is None else _floats(weights, "weights", is_checked)
        check_weights(weights := np.ascontiguousarray(weights.reshape(count)), "weights")
        return Chunk(np.ascontiguousarray(points[:, self.order]), weights, labels)


def _floats(piece: Any, name: str, is_checked: bool) -> Array:
    """As ``read_array``, but with no copy of what is float already."""
    if hasattr(piece, "columns") and all(each == np.dtype(float) for each in piece.dtypes):
        plain = piece.to_numpy()
    else:
        plain = piece
    with np.errstate(all="ignore"):
        is_float = type(plain) is np.ndarray and plain.dtype == float
        is_clean = is_float and (is_checked or np.isfinite(plain.sum()))
    return plain if is_clean else read_array(piece, name)


@dataclass(frozen=True, eq=False)
class DaskInputs:
    """Samples, weights and labels that have not been read yet."""

    layout: Layout
    samples: Any
    weights: Any
    y: Any

    @staticmethod
    def of(samples: Any, weights: Any, y: Any, name: str, y_name: str) -> DaskInputs:
        weights, y = (
            each if each is None or is_dask(each) else _kept(each, own)
            for each, own in ((weights, "weights"), (y, y_name))
        )
        shape = _row_shape(samples, name)
        if len(shape) > 2 or not prod(shape):
            raise InvalidInputError(
                f"{name} must have shape (n,), (n, d) or (n, T, d), none of them 0, but its rows "
                f"have shape {shape}."
            )
        if weights is not None and prod(own := _row_shape(weights, "weights")) != 1:
            raise InvalidInputError(f"weights must have one number per sample, not shape {own}.")
        labels = label_columns = None
        if y is not None:
            if len(own := _row_shape(y, y_name)) > 1 or not prod(own):
                raise InvalidInputError(
                    f"{y_name} must have shape (n,) or (n, k), not (n, *{own})."
                )
            labels = np.empty((0, *own) if prod(own) > 1 else 0)
            label_columns = column_names(y) if labels.ndim == 2 else None
        points, columns = np.empty((0, prod(shape))), column_names(samples)
        empty = Samples(points, np.empty(0), labels, shape, columns, label_columns)
        return DaskInputs(
            Layout(empty, name, y_name, slice(None), slice(None)), samples, weights, y
        )

    def like(self, other: Samples, name: str, y_name: str) -> DaskInputs:
        """As ``Samples.like``."""
        own = self.layout.empty
        layout = replace(
            self.layout,
            empty=own.like(other, name, y_name),
            order=order_by_name(own.columns, other.columns, name),
            label_order=order_by_name(own.label_columns, other.label_columns, y_name),
        )
        return replace(self, layout=layout)

    def pieces(self, lengths: tuple[int, ...] | None = None) -> list[tuple[Any, ...]] | None:
        """For each chunk: its samples, weights and labels. None if that needs their ``lengths``.

        Chunks of unknown length are paired as they come, if there are as many of each.
        """
        samples = delayed_chunks(self.samples)
        lengths, columns = lengths or self.lengths, [samples]
        for value, name in (self.weights, "weights"), (self.y, self.layout.y_name):
            if value is None:
                columns.append([None] * len(samples))
            elif (
                is_dask(value)
                and len(own := delayed_chunks(value)) == len(samples)
                and (_lengths(value) == lengths or not lengths)
            ):
                columns.append(own)
            elif lengths:
                columns.append(delayed_chunks(_cut(value, name, lengths)))
            else:
                return None
        return list(zip(*columns, strict=True))

    @property
    def lengths(self) -> tuple[int, ...] | None:
        return _lengths(self.samples)

    def measure(self) -> tuple[int, ...]:
        """The chunks' lengths, by a pass."""
        dask = require("dask")
        return tuple(dask.compute(*map(dask.delayed(len), delayed_chunks(self.samples))))


def _kept(value: Any, name: str) -> Any:
    """A checked copy, with a data frame's names."""
    array = read_array(value, name)
    return (
        require("pandas").DataFrame(array, columns=value.columns) if column_names(value) else array
    )


def _is_array(value: Any) -> bool:
    return hasattr(value, "chunks")


def _row_shape(value: Any, name: str) -> tuple[int, ...]:
    if (columns := column_names(value)) is not None:
        return (len(columns),)
    if not getattr(value, "ndim", 0):
        raise InvalidInputError(
            f"{name} must have one row per sample, not be a {type(value).__name__} with none."
        )
    if np.isnan(shape := value.shape[1:]).any():
        raise InvalidInputError(
            f"{name} has an unknown number of columns. Call its compute_chunk_sizes() first."
        )
    return tuple(shape)


def _lengths(value: Any) -> tuple[int, ...] | None:
    return value.chunks[0] if _is_array(value) and not np.isnan(value.shape[0]) else None


def delayed_chunks(value: Any) -> list[Any]:
    if _is_array(value):
        value = value.rechunk(dict.fromkeys(range(1, value.ndim), -1))
        return list(value.to_delayed().ravel())
    return list(value.to_delayed())


def as_dask_array(value: Any) -> Any:
    """With chunks of known lengths, which may take a pass over it."""
    if not is_dask(value):
        return require("dask.array").from_array(np.asarray(value), name=False)
    if not _is_array(value):
        return value.to_dask_array(lengths=True)
    return value if _lengths(value) else value.copy().compute_chunk_sizes()


def _cut(value: Any, name: str, lengths: tuple[int, ...]) -> Any:
    check_per_sample((array := as_dask_array(value)).shape, name, sum(lengths))
    return array.rechunk({0: lengths})
