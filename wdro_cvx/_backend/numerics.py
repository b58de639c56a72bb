"""Array types, and the few numerical routines that several layers share."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_BLOCK_ENTRIES = 2**18  # 2 MiB of floats: a block stays in cache between two products


def blocks(count: int, width: int, *, least: int = 64) -> Iterator[slice]:
    """Slices covering ``count`` rows, each small enough for temporaries ``width`` wide."""
    step = max(_BLOCK_ENTRIES // max(width, 1), least)
    for start in range(0, count, step):
        yield slice(start, min(start + step, count))


def ratio(top: Array | float, bottom: Array | float) -> Array:
    """``top / bottom``, with 0 wherever ``top`` is 0."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return np.where(np.equal(top, 0), 0.0, np.divide(top, bottom))


def product(left: Array | float, right: Array | float) -> Array:
    """``left * right``, with 0 · inf = 0."""
    with np.errstate(invalid="ignore", over="ignore"):
        return np.where(np.equal(left, 0) | np.equal(right, 0), 0.0, np.multiply(left, right))


def decreasing_root(function: Callable[[Array], Array], low: Array, high: Array) -> Array:
    """Entry by entry, the least point of [low, high] where ``function`` is at most 0.

    The function must not increase. Where it stays positive, the answer is ``high``.
    """
    with np.errstate(all="ignore"):
        at_low, at_high = function(low), function(high)
        high = np.where(at_low <= 0, low, high)
        low = np.where(at_high >= 0, high, low)
        last = np.zeros(low.shape, dtype=bool)
        for step in range(200):
            width = high - low
            if not (width > 1e-14 * high).any():
                break
            share = at_low / (at_low - at_high)
            # Every fourth step halves, so that a flat stretch cannot stall the secant.
            share = np.where(np.isfinite(share) & (step % 4 != 3), share, 0.5)
            margin = np.minimum(4e-15 * high, width / 2)
            point = np.clip(low + share * width, low + margin, high - margin)
            value = function(point)
            above = value > 0
            damping = np.where(above == last, 0.5, 1.0)  # the Illinois rule
            at_low = np.where(above, value, at_low * damping)
            at_high = np.where(above, at_high * damping, value)
            low, high, last = np.where(above, point, low), np.where(above, high, point), above
    return high


def top_mass(scores: Array, weights: Array, share: float) -> Array:
    """The part of each weight that lies in the top ``share`` of the mass, by score."""
    order = np.arange(len(scores))
    enough = int(1.5 * share * len(scores)) + 8
    if enough < len(scores):
        top = np.argpartition(-scores, enough)[:enough]
        order = top if weights[top].sum() >= share else order
    order = order[np.argsort(-scores[order], kind="stable")]
    ordered = weights[order]
    taken = np.clip(share - (np.cumsum(ordered) - ordered), 0, ordered)
    # Rounding in the running sum must not split a sample that the share covers exactly.
    taken[taken < 1e-13 * share] = 0
    mass = np.zeros(len(scores))
    mass[order] = np.where(ordered - taken < 1e-13 * share, ordered, taken)
    return mass


def top_two(values: Array) -> tuple[Array, Array, Array, Array]:
    """For each column: the largest row, the next, the largest value, and its lead."""
    if len(values) <= 2:
        lead = values[-1] - values[0]
        first = lead > 0
        return first, ~first & (len(values) > 1), np.maximum(values[0], values[-1]), np.abs(lead)
    columns, first = np.arange(values.shape[1]), values.argmax(axis=0)
    top, others = values[first, columns], values.copy()
    others[first, columns] = -np.inf
    second = others.argmax(axis=0)
    return first, second, top, top - others[second, columns]


def moments(data: Array, weights: Array) -> tuple[Array, Array]:
    """The mean, and a factor F of full column rank with F Fᵀ the covariance."""
    mean, covariance = mean_and_covariance(data, weights)
    return mean, covariance_factor(mean, covariance)


def mean_and_covariance(data: Array, weights: Array) -> tuple[Array, Array]:
    share = weights / weights.sum()
    mean = data[0] + (share @ data - data[0] * share.sum())
    uniform = share.min() == share.max()
    covariance = np.zeros((data.shape[1], data.shape[1]))
    for rows in blocks(*data.shape):
        centred = data[rows] - mean
        if not uniform:
            centred *= np.sqrt(share[rows, None])
        covariance += centred.T @ centred
    return mean, covariance * (share[0] if uniform else 1)


def covariance_factor(mean: Array, covariance: Array) -> Array:
    spread = np.sqrt(np.diag(covariance))
    spread[spread <= 1e-14 * np.abs(mean)] = 0
    inverse = ratio(spread > 0, spread)  # the correlations do not depend on the columns' units
    values, vectors = np.linalg.eigh(covariance * inverse * inverse[:, None])
    kept = values > 1e-14 * len(values)
    return spread[:, None] * vectors[:, kept] * np.sqrt(values[kept])


def allowed_gap(value: float, magnitude: float, tol: float) -> float:
    """``tol`` relative to the value, or to a hundredth of its terms if those nearly cancel."""
    return tol * max(abs(value), 1e-2 * magnitude)


def lengths(vectors: Array, norm: float) -> Array:
    """The norm along the last axis."""
    if norm == 2:
        return np.sqrt(np.einsum("...j,...j->...", vectors, vectors))
    return np.abs(vectors).sum(axis=-1) if norm == 1 else np.abs(vectors).max(axis=-1, initial=0)
