"""Random units, and random choices."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")

KINDS = ("data", "columns", "variables", "objective", "rows", "facets")
#: Units run from 1e-9 to 1e9, the range that the manual promises.
DECADES = 9
#: A fault that shows in tame units is the easiest to read.
TAME_SHARE = 0.25


def pick(rng: np.random.Generator, choices: Sequence[T]) -> T:
    """Unlike ``rng.choice``, it keeps the type. Repeat a choice to make it likelier."""
    return choices[rng.integers(len(choices))]


class Units:
    """The factors from tame numbers to stated ones.

    They have a random stream of their own, so a case can be replayed with some kinds left tame.
    """

    def __init__(self, rng: np.random.Generator, allowed: Sequence[str] = KINDS) -> None:
        self._rng = rng
        share = 0 if rng.random() < TAME_SHARE else pick(rng, [0.3, 0.6, 1])
        self.wild = [kind for kind in KINDS if rng.random() < share and kind in allowed]
        self._decades = pick(rng, [3, 6, DECADES, DECADES])
        #: What holds a ball's samples, labels and weights.
        self.container: Callable[[np.ndarray], Any] = np.asarray

    def draw(self, kind: str, shape: tuple[int, ...] = (), around: float = 1.0) -> Any:
        """A unit for each entry, or ``around`` for each if this kind is tame."""
        if kind not in KINDS:
            raise ValueError(f"kind must be one of {KINDS}, not {kind!r}.")
        factors = 10.0 ** self._rng.uniform(-self._decades, self._decades, shape)
        factors = factors if kind in self.wild else np.ones(shape)
        units = np.clip(around * factors, 10.0**-DECADES, max(10.0**DECADES, around))
        return units if shape else float(units)

    def __str__(self) -> str:
        return f"1e±{self._decades}:{'+'.join(self.wild)}" if self.wild else "tame"
