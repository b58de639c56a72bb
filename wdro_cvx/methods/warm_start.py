"""What one solve leaves for the next."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from wdro_cvx._backend.numerics import Array

_FURTHEST = 3.0  # times the last change of the radii, over which its trend is trusted
_SURPRISE = 0.1  # of the change that the trend foretells: more means something else has changed
_FINE = 0.3  # of the radius: over a shorter stretch, a parabola follows a path better than a line


@dataclass(frozen=True, eq=False)
class Start:
    """Where a loop ended."""

    xs: list[Array]
    unit: float
    damping: float
    risks: Array = field(default_factory=lambda: np.empty(0))
    began_near: bool = False  # whether that loop's first move crossed few kinks
    room: Array | None = None  # around ``risks``, if a trend foretold them

    def is_near(self, risks: Array) -> bool:
        """Whether, with these risks at xs, it should be as near the minimum as the last start."""
        return self.room is not None and bool((np.abs(risks - self.risks) <= self.room).all())


@dataclass(frozen=True, eq=False)
class WarmStart:
    """The last few ends of a problem whose minorants have these widths."""

    widths: list[int]
    radii: Array
    end: Start
    before: WarmStart | None = None

    def then(self, radii: Array, end: Start) -> WarmStart:
        before = self.before and replace(self.before, before=None)
        return WarmStart(self.widths, radii, end, replace(self, before=before))

    def starts(self, radii: Array) -> list[Start]:
        """Places to start from, the best first. A path of radii is followed along its secant."""
        if self.before is None:
            return [self.end]
        last, wanted = self.radii - self.before.radii, radii - self.radii
        share = float(wanted @ last / (last @ last)) if last.any() else 0.0
        if not 0 < abs(share) <= _FURTHEST or not np.allclose(wanted, share * last, atol=0):
            return [self.end]
        end, old = self.end, self.before.end
        start = replace(end, xs=[x + share * (x - y) for x, y in zip(end.xs, old.xs, strict=True)])
        if end.began_near and len(end.risks) == len(old.risks) == len(radii):
            change = share * (end.risks - old.risks)
            start = replace(start, risks=end.risks + change, room=_SURPRISE * np.abs(change))
        return [start, end]

    def extrapolated(self, radius: float, count: int) -> list[Array]:
        """The first few ``xs`` at the only radius; on a fine path, by a parabola."""
        start = self.starts(np.array([radius]))[0]
        if start is self.end or not (self.before and self.before.before):
            return start.xs[:count]
        ends = self, self.before, self.before.before
        r0, r1, r2 = (float(each.radii[0]) for each in ends)
        if not 1 / _FURTHEST <= (r1 - r2) / (r0 - r1) <= _FURTHEST or abs(radius - r0) > _FINE * r0:
            return start.xs[:count]
        share = (radius - r0) * (radius - r1) / (r0 - r2)  # Newton's divided differences
        paths = zip(start.xs[:count], *(each.end.xs for each in ends), strict=False)
        return [x + share * ((a - b) / (r0 - r1) - (b - c) / (r1 - r2)) for x, a, b, c in paths]
