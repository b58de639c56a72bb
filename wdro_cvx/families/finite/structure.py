"""The points of a discrete support, and what each oracle needs of it."""

from __future__ import annotations

from math import prod

import numpy as np

from wdro_cvx._backend.numerics import Array, lengths
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.families.link.structure import Link

MAX_GRID = 65_536  # points of an integer box that are listed: 16 binary columns


def count_points(transport: Transport) -> float:
    """Of a discrete support, over the columns that can move; inf if they are not finitely many."""
    assert transport.region is not None
    if (box := transport.region.box) is None:
        return len(grid(transport)[0])
    spans = box.upper - box.lower
    counts = np.where(box.integer | (spans == 0), spans + 1, np.inf)
    return float(prod(counts[transport.movable].tolist()))


def grid(transport: Transport) -> tuple[Array, Array]:
    """The points, and the columns that they give. In the others, each sample keeps its own."""
    assert transport.region is not None
    if (points := transport.region.points) is not None:
        return points, np.arange(transport.size)
    columns = np.flatnonzero(transport.movable)
    lower, upper = (side[columns] for side in transport.hull)
    points = lower[None]
    for j in np.flatnonzero(upper > lower):
        steps = np.outer(np.arange(upper[j] - lower[j] + 1), np.arange(len(columns)) == j)
        points = (points[:, None] + steps).reshape(-1, len(columns))
    return points, columns


def listing_obstacle(structure: object, transport: Transport) -> str | None:
    if transport.norm != 2 and scale_rank(transport) < transport.free.sum():
        return (
            "on a finite support with norm 1 or inf, the columns of a matrix scale must be "
            "independent. Use norm=2, or drop the dependent columns"
        )
    if (count := count_points(transport)) > MAX_GRID and transport.region and transport.region.box:
        size = (
            f"{count:,.0f}" if count < 1e9 else "billions" if count < np.inf else "infinitely many"
        )
        return (
            f"on an integer Box it needs every point listed, and the limit is {MAX_GRID:,} points, "
            f"not {size}. Bound every column that can move and make it integer, give the "
            "scenarios as wd.Points, or drop integer=, which is conservative"
        )
    return None


def scale_rank(transport: Transport) -> int:
    """The dimension of the steps that a shift can take."""
    if transport.scale.ndim == 1:
        return int(transport.movable.sum())
    rows = transport.scale[transport.movable]
    return int(np.linalg.matrix_rank(rows / lengths(rows, 2)[:, None])) if len(rows) else 0


def moves_whole_steps_only(transport: Transport) -> bool:
    return bool(transport.box and transport.box.integer[transport.movable].all())


def link_obstacle(link: Link, transport: Transport) -> str | None:
    if transport.p == 1 == transport.norm or (
        moves_whole_steps_only(transport) and transport.is_bounded
    ):
        return None
    return (
        f"on an integer Box with an open side or a continuous column, {link} is exact for p=1 with "
        "norm=1. Use those, or drop integer=, which is conservative"
    )


def distinct_rows(table: Array) -> tuple[Array, Array]:
    """The distinct rows, and each row's place among them. Bytes sort faster than numpy's axis=0."""
    table = np.ascontiguousarray(table + 0.0)  # adding 0 makes −0 into 0
    keys = table.view(np.dtype((np.void, table.itemsize * table.shape[1]))).ravel()
    _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
    return table[firsts], places
