"""Affine forms a(x)ᵀξ + b(x), of which the families' structures are made."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array


@dataclass(frozen=True, eq=False)
class Forms:
    """Affine functions of a row of data, whose coefficients are affine in x."""

    slopes: Linear  # row-major (count, width)
    offsets: Linear

    @property
    def count(self) -> int:
        return self.offsets.height

    @property
    def width(self) -> int:
        return self.slopes.height // self.count

    @staticmethod
    def stack(parts: list[Forms]) -> Forms:
        slopes = Linear.stack([part.slopes for part in parts])
        return Forms(slopes, Linear.stack([part.offsets for part in parts]))

    def __mul__(self, factor: float) -> Forms:
        return Forms(self.slopes * factor, self.offsets * factor)

    def plus(self, offsets: Linear) -> Forms:
        return Forms(self.slopes, self.offsets + offsets)

    def at(self, x: Array) -> tuple[Array, Array]:
        """The slopes, (count, width), and the offsets."""
        return self.slopes(x).reshape(self.count, -1), self.offsets(x)

    def on(self, data: Array) -> Linear:
        """Every form on every row, row-major (count, rows)."""
        offsets = self.offsets.take(np.arange(self.count).repeat(len(data)))
        return self.slopes.times(data.T) + offsets

    def leading(self, size: int) -> Linear:
        """The slopes of the first columns alone."""
        if size == self.width:
            return self.slopes
        return self.slopes.take(np.arange(self.count)[:, None] * self.width + np.arange(size))
