"""The first pass: it checks every row, and draws the subsample on which losses are recognised."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.linalg import norm

from wdro_cvx._backend.extras import require
from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.chunked.inputs import Chunk, DaskInputs, Layout
from wdro_cvx.ambiguity.chunked.samples import ChunkedSamples
from wdro_cvx.ambiguity.samples import MAX_CLASSES, Samples
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.errors import InvalidInputError

_SUBSAMPLE_ROWS, _SUBSAMPLE_ENTRIES = 20_000, 2**22  # whichever is less; the latter is 32 MB
_NEAR_ROWS = 100  # nearest the support's edge, which may each have multipliers of their own

Check = Callable[[Samples], None]


@dataclass(frozen=True, eq=False)
class _Scanned:
    """What one chunk reports."""

    length: int
    is_aligned: bool = True  # whether its weights and labels are as many as its samples
    fault: str | None = None
    checksum: int = 0
    mass: float = 0.0
    length_of_weights: float = 0.0  # Euclidean
    drawn: Chunk | None = None  # rows whose weights estimate the chunk's
    classes: Chunk | None = None  # see ``_telling_rows``
    clearances: Array | tuple[()] = ()  # the smallest


def scan(inputs: DaskInputs, check: Check, transport: Transport) -> ChunkedSamples:
    """``check`` refuses rows that the ball cannot hold."""
    dask, layout, lengths = require("dask"), inputs.layout, inputs.lengths
    require("xxhash")
    wanted = min(_SUBSAMPLE_ROWS, _SUBSAMPLE_ENTRIES // layout.empty.size + 1)
    shared, passes = dask.delayed((layout, check, transport), traverse=False), 0
    if (pieces := inputs.pieces()) is None:
        pieces, passes = inputs.pieces(lengths := inputs.measure()), 1
    while True:
        assert pieces is not None
        shares = np.array(lengths) / max(sum(lengths), 1) if lengths else 1 / len(pieces)
        quotas = np.broadcast_to(np.ceil(wanted * shares), len(pieces)).astype(int).tolist()
        jobs = (dask.delayed(_scan)(shared, k, quotas[k], *own) for k, own in enumerate(pieces))
        found, passes = dask.compute(*jobs), passes + 1
        if all(each.is_aligned for each in found):
            return _joined(found, layout, pieces, passes)
        if lengths:
            raise InvalidInputError(
                f"{layout.name} has chunks whose lengths are not those declared, or that change "
                "from one reading to the next."
            )
        pieces = inputs.pieces(lengths := tuple(each.length for each in found))


def _scan(
    shared: tuple[Layout, Check, Transport], place: int, quota: int, samples: Any, *others: Any
) -> _Scanned:
    (layout, check, transport), count = shared, len(samples)
    if any(each is not None and len(each) != count for each in others):
        return _Scanned(count, is_aligned=False)
    try:
        points, weights, labels, *_ = chunk = layout.read(samples, *others)
        check(replace(layout.empty, points=points, weights=weights, labels=labels))
    except InvalidInputError as error:
        return _Scanned(count, fault=str(error))
    scanned = _Scanned(
        count, checksum=chunk.checksum(), mass=float(weights.sum()), length_of_weights=norm(weights)
    )
    if not len(rows := np.flatnonzero(weights)):
        return scanned
    drawn, masses = _priority_sample(weights[rows], max(quota, 1), np.random.default_rng(place))
    scanned = replace(scanned, drawn=_take(chunk, rows[drawn])._replace(weights=masses))
    if labels is not None:
        scanned = replace(scanned, classes=_take(chunk, rows[_telling_rows(labels[rows])]))
    if transport.region is not None and not transport.is_discrete:
        clearances = np.sort(transport.clearance(points)[rows])[:_NEAR_ROWS].copy()
        scanned = replace(scanned, clearances=clearances)
    return scanned


def _priority_sample(weights: Array, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Rows, and weights for them that are unbiased (Duffield, Lund and Thorup 2007)."""
    if count >= len(weights):
        return np.arange(len(weights)), weights
    priorities = weights / (1 - rng.random(len(weights)))
    order = np.argpartition(-priorities, count)
    rows = np.sort(order[:count])
    masses = np.maximum(weights[rows], priorities[order[count]])
    return rows, masses * (weights.sum() / masses.sum())


def _telling_rows(labels: Array) -> Array:
    """A row with each label, until there are more than can be classes, and the extremes."""
    table, left = labels.reshape(len(labels), -1), np.ones(len(labels), dtype=bool)
    rows: list[int] = []
    while left.any() and len(rows) <= MAX_CLASSES:
        rows.append(int(left.argmax()))
        left &= (table != table[rows[-1]]).any(axis=1)
    return np.union1d(rows, [table.min(axis=1).argmin(), table.max(axis=1).argmax()])


def _take(chunk: Chunk, rows: Array) -> Chunk:
    labels = None if chunk.labels is None else chunk.labels[rows]
    return Chunk(chunk.points[rows], chunk.weights[rows], labels)


def _stacked(parts: list[Chunk]) -> Chunk:
    points, weights, labels = zip(*(part[:3] for part in parts), strict=True)
    joined = None if labels[0] is None else np.concatenate(labels)
    return Chunk(np.concatenate(points), np.concatenate(weights), joined)


def _joined(found: list[_Scanned], layout: Layout, pieces: Any, passes: int) -> ChunkedSamples:
    starts = np.cumsum([0, *(each.length for each in found)])
    for start, each in zip(starts, found, strict=False):
        if row := re.search(r"(?<= at row )\d+", fault := each.fault or ""):
            fault = f"{fault[: row.start()]}{start + int(row[0])}{fault[row.end() :]}"
        if fault:
            raise InvalidInputError(fault)
    if not starts[-1]:
        raise InvalidInputError(f"{layout.name} is empty: its shape is {(0, *layout.empty.shape)}.")
    if not 0 < (mass := sum(each.mass for each in found)) < np.inf:
        fault = "has a sum beyond floating point: scale it down" if mass else "is zero on every row"
        raise InvalidInputError(f"weights {fault}.")

    drawn = _stacked([each.drawn for each in found if each.drawn])
    if drawn.labels is not None:  # a rare label must not be missed
        both = _stacked([drawn, *(each.classes for each in found if each.classes)])
        assert both.labels is not None
        drawn = _take(both, np.union1d(np.arange(len(drawn.weights)), _telling_rows(both.labels)))
    points, weights, labels = drawn.points, drawn.weights / drawn.weights.sum(), drawn.labels
    clearances = np.sort(np.concatenate([each.clearances for each in found]))
    return ChunkedSamples(
        layout=layout,
        pieces=pieces,
        starts=starts,
        checksums=[each.checksum for each in found],
        mass=mass,
        effective_count=(mass / norm([each.length_of_weights for each in found])) ** 2,
        subsample=replace(layout.empty, points=points, weights=weights, labels=labels),
        clearance=clearances[_NEAR_ROWS - 1] if len(clearances) >= _NEAR_ROWS else np.inf,
        passes=passes,
    )
