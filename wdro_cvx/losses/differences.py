"""Finite differences whose steps follow the function, and so do not depend on units.

``scipy.differentiate`` starts from an absolute step, and takes about ten times the evaluations.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from wdro_cvx._backend.numerics import Array

STEP = 6e-6  # of a length scale: the cube root of the machine precision suits central differences
_ROUNDING = 1e-15  # of the values
_USABLE, _AMPLE = 1e-3, 1e-11  # relative errors of a difference
_SEARCHED = 100.0 ** np.arange(-6, 10)  # times the guess, if no earlier step is usable
_SHORTEST = 1e-10  # of the entry: a shorter step is lost in adding it
_NEARBY = 1e4  # steps; within that distance, a step is kept


@np.errstate(all="ignore")
def central_difference(function: Callable[[float], Array], step: Array | float) -> Array:
    """Of ``function(s)``, the values s steps away; one-sided where the other side is undefined."""
    ahead, behind = function(1.0), function(-1.0)
    slope = (ahead - behind) / (2 * step)
    if np.isfinite(slope).all():
        return slope
    here = function(0.0)
    sided = np.where(np.isfinite(ahead), ahead - here, here - behind) / step
    return np.where(np.isfinite(slope), slope, sided)


@dataclass(frozen=True, eq=False)
class Steps:
    """A step for each entry of a point."""

    point: Array
    sizes: Array
    reach: Array  # how far each entry may move before they are chosen again

    def suit(self, point: Array) -> bool:
        return bool((np.abs(point - self.point) <= self.reach).all())

    @staticmethod
    def at(function: Callable[[Array], Array], point: Array, last: Steps | None) -> Steps:
        """Long enough to change the function's values, and short enough to change them linearly."""
        guesses, here = np.where(point == 0, STEP, STEP * np.abs(point)), function(point)
        kept, found = np.isfinite(here), np.zeros(len(point))

        @np.errstate(all="ignore")
        def error(j: int, step: float) -> float:
            if step < _SHORTEST * abs(point[j]):
                return np.inf
            move = step * (np.arange(len(point)) == j)
            a, b, c, d = ((function(point + s * move) - here)[kept] for s in (1, -1, 1 / 3, -1 / 3))
            change, rounding = np.abs(a - b).sum(), _ROUNDING * np.abs(here[kept]).sum()
            # The even part cancels in a central difference, but it betrays a distant kink.
            odd, even = np.abs(a - b - 3 * (c - d)).sum(), np.abs(a + b).sum()
            return float((odd + rounding) / change + (even / change) ** 2)

        for j, guess in enumerate(guesses):
            starts = [*(last.sizes[j : j + 1] if last else []), *(guess * _SEARCHED)]
            found[j] = _best_step(cache(partial(error, j)), starts)
        sizes = np.where(found > 0, found, guesses)
        return Steps(point, sizes, np.where(found > 0, _NEARBY * sizes, np.abs(point) / 2))


def _best_step(error: Callable[[float], float], starts: list[float]) -> float:
    """Downhill from the first usable start; 0 if the function is flat, or bends at every scale."""
    step = next((each for each in starts if error(each) < _USABLE), 0.0)
    for factor in (10.0, 0.1) if step else ():
        while error(step * factor) < error(step) / 2 > _AMPLE:
            step *= factor
    return step
