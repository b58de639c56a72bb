"""What one solve leaves for the next."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from wdro_cvx._backend.numerics import Array

_FURTHEST = 3.0  # times the last change of the radii, over which its trend is trusted


@dataclass(frozen=True, eq=False)
class Start:
    """Where a loop ended."""

    xs: list[Array]
    unit: float
    damping: float


@dataclass(frozen=True, eq=False)
class WarmStart:
    """The last one or two ends of a problem whose minorants have these widths."""

    widths: list[int]
    radii: Array
    end: Start
    before: WarmStart | None = None

    def then(self, radii: Array, end: Start) -> WarmStart:
        return WarmStart(self.widths, radii, end, replace(self, before=None))

    def starts(self, radii: Array) -> list[Start]:
        """Places to start from, the best first. A path of radii is followed along its secant."""
        if self.before is None:
            return [self.end]
        last, wanted = self.radii - self.before.radii, radii - self.radii
        share = float(wanted @ last / (last @ last)) if last.any() else 0.0
        if not 0 < abs(share) <= _FURTHEST or not np.allclose(wanted, share * last, atol=0):
            return [self.end]
        pairs = zip(self.end.xs, self.before.end.xs, strict=True)
        return [replace(self.end, xs=[x + share * (x - old) for x, old in pairs]), self.end]
