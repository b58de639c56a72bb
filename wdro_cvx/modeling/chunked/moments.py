"""Each group's mean and covariance, for the risks that see nothing else of the samples."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from wdro_cvx._backend.numerics import Array, mean_and_covariance
from wdro_cvx.ambiguity.chunked.inputs import Chunk
from wdro_cvx.modeling.chunked.groups import Grouping


class Moments(NamedTuple):
    mass: float
    mean: Array
    covariance: Array

    def joined(self, other: Moments) -> Moments:
        """The update of Chan, Golub and LeVeque (1983), which no large mean can spoil."""
        mass, step = self.mass + other.mass, other.mean - self.mean
        share = other.mass / mass
        within = (1 - share) * self.covariance + share * other.covariance
        between = share * (1 - share) * np.outer(step, step)
        return Moments(mass, self.mean + share * step, within + between)


@dataclass(frozen=True, eq=False)
class MomentsPass:
    grouping: Grouping

    def __call__(self, chunk: Chunk) -> dict[int, Moments]:
        blocks = ((k, chunk.weights[rows], data) for k, rows, data in self.grouping.blocks(chunk))
        return self.merge(
            [{k: Moments(own.sum(), *mean_and_covariance(data, own))} for k, own, data in blocks]
        )

    def merge(self, parts: Sequence[dict[int, Moments]]) -> dict[int, Moments]:
        found: dict[int, Moments] = {}
        items: Iterable[tuple[int, Moments]] = (item for part in parts for item in part.items())
        for group, moments in items:
            found[group] = found[group].joined(moments) if group in found else moments
        return found
