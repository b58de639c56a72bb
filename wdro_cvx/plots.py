"""Drawing results. matplotlib is loaded on first use."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from wdro_cvx._backend.extras import require
from wdro_cvx._backend.numerics import Array, ratio
from wdro_cvx.ambiguity.samples import Samples
from wdro_cvx.errors import InvalidInputError

# Safe for colour-blind eyes.
_GREY, _BLUE, _ORANGE, _PURPLE = "#7f7f7f", "#0072b2", "#d55e00", "#882255"
_MAX_POINTS = 1500  # more only hide each other, and slow the drawing
_VIEW = 3.0  # a point further than this many times the samples' range is left out of view


@dataclass(frozen=True, eq=False)
class Arrivals:
    """The worst case's points, each with its mass, its sample, and whether its label flipped."""

    points: Array
    weights: Array
    origin: Array
    flipped: Array


def _axes(ax: Any) -> Any:
    if ax is None:
        return require("matplotlib.pyplot").subplots(figsize=(7, 4.5), layout="constrained")[1]
    return ax


def bars(ax: Any, labels: list[str], series: dict[str, Array]) -> Any:
    """Pairs of labelled bars, from the top down."""
    ax, places = _axes(ax), np.arange(len(labels))
    for (name, values), offset, colour in zip(
        series.items(), (-0.2, 0.2), (_GREY, _BLUE), strict=True
    ):
        lengths = np.where(np.isfinite(values), values, 0)
        drawn = ax.barh(places + offset, lengths, 0.4, label=name, color=colour)
        ax.bar_label(drawn, [f"{value:.4g}" for value in values], padding=3)
    ax.set_yticks(places, labels)
    ax.yaxis.set_inverted(True)
    ax.margins(x=0.15)
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    return ax


def curves(ax: Any, radii: Array, series: dict[str, Array]) -> Any:
    """Risks against the radius, on a logarithmic axis if the radii are spread that way."""
    ax, order = _axes(ax), np.argsort(radii)
    for (name, values), colour in zip(series.items(), (_BLUE, _GREY, _ORANGE), strict=False):
        ax.plot(radii[order], values[order], marker="o", markersize=3, label=name, color=colour)
    return _against_radius(ax, radii, "risk")


def scores(ax: Any, radii: Array, means: Array, errors: Array, best: float) -> Any:
    """Held-out scores against the radius, in a band of one standard error."""
    ax, order = _axes(ax), np.argsort(radii)
    ax.plot(radii[order], means[order], marker="o", markersize=3, label="mean", color=_BLUE)
    band = (means - errors)[order], (means + errors)[order]
    ax.fill_between(radii[order], *band, alpha=0.2, lw=0, label="± standard error", color=_BLUE)
    ax.axvline(best, ls=":", label="best radius", color=_GREY)
    return _against_radius(ax, radii, "held-out objective")


def _against_radius(ax: Any, radii: Array, name: str) -> Any:
    positive = radii[radii > 0]
    if len(positive) > 2 and np.median(positive) < positive.max() / 5:
        scale = (
            {"value": "log"} if radii.all() else {"value": "symlog", "linthresh": positive.min()}
        )
        ax.set_xscale(**scale)
    ax.set(xlabel="radius", ylabel=name)
    ax.legend()
    return ax


def cumulative(ax: Any, dates: Any, series: dict[str, Array]) -> Any:
    """Running totals of losses, against dates or row numbers."""
    ax, order = _axes(ax), np.argsort(dates, kind="stable")
    dates = dates.to_timestamp() if hasattr(dates, "to_timestamp") else dates  # pandas' periods
    for (name, losses), colour in zip(series.items(), (_GREY, _BLUE), strict=True):
        ax.plot(dates[order], np.nancumsum(losses[order]), label=name, color=colour)
    ax.set_ylabel("cumulative loss")
    ax.legend()
    return ax


def transport(ax: Any, samples: Samples, moves: Arrivals, columns: Any) -> Any:
    """The samples, the worst case's points with areas by mass, and a line for each move."""
    chosen = _columns(samples, moves, columns)
    ax, names = _axes(ax), [_name(samples, j) for j in chosen]
    starts, ends = samples.points[:, chosen], moves.points[:, chosen]
    span = np.ptp(starts, axis=0) + np.quantile(abs(ends - starts[moves.origin]), 0.5, axis=0)
    far = (abs(ends - starts[moves.origin]) > _VIEW * np.where(span > 0, span, np.inf)).any(axis=1)
    moved = (ends != starts[moves.origin]).any(axis=1)
    if len(chosen) == 1:  # one row of the picture for each sample, in order
        ranks = starts[:, 0].argsort(kind="stable").argsort()
        starts, ends = np.c_[starts, ranks], np.c_[ends, ranks[moves.origin]]
        names.append("sample, by rank")
        ax.yaxis.get_major_locator().set_params(integer=True)

    area = float(np.clip(3000 / len(starts), 8, 40))
    ax.scatter(*starts[_thinned(np.arange(len(starts)))].T, area, _GREY, lw=0, label="samples")
    kinds = (
        ("worst case", ~moves.flipped & moved, _ORANGE, "o"),
        ("label flipped", moves.flipped, _PURPLE, "X"),
    )
    for label, wanted, colour, marker in kinds:
        if len(shown := _thinned(np.flatnonzero(wanted & ~far))):
            shares = moves.weights[shown] / samples.weights[moves.origin[shown]]
            areas = area * np.maximum(shares, 0.2)
            ax.scatter(*ends[shown].T, areas, colour, marker=marker, lw=0, label=label, zorder=3)
            lines = np.stack([starts[moves.origin[shown]], ends[shown]], axis=1)
            paths = require("matplotlib.collections").LineCollection
            ax.add_collection(paths(lines, color=colour, alpha=0.4, lw=0.8))
    ax.set_xlabel(names[0], parse_math=False)  # a column called "$ spent" is not a formula
    ax.set_ylabel(names[1], parse_math=False)
    ax.legend(title=f"mass {moves.weights[far].sum():.2g} moves out of view" if far.any() else None)
    return ax


def _thinned(places: Array) -> Array:
    return places[:: len(places) // _MAX_POINTS + 1]


def _name(samples: Samples, column: int) -> str:
    if samples.columns is not None:
        return str(samples.columns[column])
    if samples.is_scalar:
        return "xi"
    return f"xi[{', '.join(map(str, np.unravel_index(column, samples.shape)))}]"


def _columns(samples: Samples, moves: Arrivals, columns: Any) -> list[int]:
    size = samples.points.shape[1]
    if columns is None:
        travel = moves.weights @ np.abs(moves.points - samples.points[moves.origin])
        most = np.argsort(-ratio(travel, samples.points.std(axis=0)), kind="stable")
        return sorted(most[:2].tolist())
    wanted = list(columns) if isinstance(columns, list | tuple | np.ndarray) else [columns]
    places = {j: j for j in range(size)} | {name: j for j, name in enumerate(samples.columns or ())}
    if not 1 <= len(wanted) <= 2 or any(each not in places for each in wanted):
        known = list(samples.columns or range(size))
        raise InvalidInputError(f"columns must be one or two of {known}, not {columns!r}.")
    return [places[each] for each in wanted]
