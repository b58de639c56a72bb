"""Measuring time and memory, checking answers, and judging a figure against its target."""

import gc
import time
import tracemalloc
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

MAX_RUNS = 7
REPEAT_SECONDS = 8.0


class DisagreementError(Exception):
    """The two sides gave different answers, so their times cannot be compared."""


@dataclass(frozen=True)
class Target:
    """A bound on a row's figure."""

    bound: float | None
    at_least: bool = False

    def met_by(self, figure: float) -> bool | None:
        if self.bound is None:
            return None
        return figure >= self.bound if self.at_least else figure <= self.bound


NO_TARGET = Target(None)


def faster_by(factor: float | None) -> Target:
    """Theirs / ours is at least `factor`; None reports that ratio without judging it."""
    return Target(factor, at_least=True)


def at_most(bound: float) -> Target:
    """Ours / theirs is at most `bound`; in a row with no other side, ours itself is."""
    return Target(bound)


@dataclass(frozen=True)
class Row:
    """One line of the table. `ours` and `theirs` share a unit, "s" or "MB"."""

    work: str
    ours: float
    against: str = ""
    theirs: float | None = None
    target: Target = NO_TARGET
    unit: str = "s"
    note: str = ""

    @property
    def figure(self) -> float:
        if self.theirs is None:
            return self.ours
        return self.theirs / self.ours if self.target.at_least else self.ours / self.theirs


@dataclass(frozen=True)
class Case:
    """`run(quick)` yields rows; `peer` is the package it needs; `page` shows the rows."""

    run: Callable[[bool], Iterable[Row]]
    peer: str | None = None
    page: str = "performance"


def timed(work: Callable[..., Any], *args: Any, **kwargs: Any) -> tuple[float, Any]:
    """The best wall time of `work(*args, **kwargs)`, and its result. Long work runs once."""
    times: list[float] = []
    while len(times) < MAX_RUNS and sum(times) < REPEAT_SECONDS:
        result = None  # frees the last run's copy of the data
        gc.collect()
        start = time.perf_counter()
        result = work(*args, **kwargs)
        times.append(time.perf_counter() - start)
    return min(times), result


def peak_megabytes(work: Callable[..., Any], *args: Any, **kwargs: Any) -> float:
    """The most that `work` holds at once in Python and numpy, beyond its arguments."""
    gc.collect()
    tracemalloc.start()
    try:
        work(*args, **kwargs)
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def check_equal(ours: float, other: float, source: str, rtol: float = 5e-6) -> None:
    """The default leaves room for a gap of 1e-6 on each side."""
    if not abs(ours - other) <= rtol * abs(other):
        raise DisagreementError(f"wdro_cvx gives {ours:.9g}, {source} gives {other:.9g}")


def check_no_worse(ours: float, other: float, source: str, rtol: float = 5e-6) -> None:
    if not ours <= other + rtol * abs(other):
        raise DisagreementError(f"wdro_cvx scores {ours:.9g}, worse than {source}: {other:.9g}")
