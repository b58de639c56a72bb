"""How fast a loss grows far from the samples, which sets the least multiplier of transport."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from wdro_cvx._backend.numerics import Array
from wdro_cvx.errors import InfiniteRiskError
from wdro_cvx.families.general.ascent import Candidates, local_ascent
from wdro_cvx.families.general.inner_problem import InnerProblem
from wdro_cvx.families.general.multistart import directions

_RUNGS = 4.0 ** np.arange(-1, 21)  # in the landscape's units; the last is 1e12
_OVERFLOW = 16  # units beyond which an infinite value may be a numpy function's overflow


@dataclass(frozen=True, eq=False)
class Growth:
    """What probes found, which is not a proof."""

    growth_rate: float  # the limit of gain/cost along the best ray
    recession_directions: Array
    high_points: Array  # high points of a bounded support
    horizon: float = np.inf

    @staticmethod
    def none(inner: InnerProblem) -> Growth:
        return Growth(0.0, np.zeros((0, inner.transport.rank)), np.zeros((0, inner.transport.size)))


def probe_growth(inner: InnerProblem) -> Growth:
    """Raises ``InfiniteRiskError`` on finding the loss infinite in the support."""
    transport, rays, witnesses = inner.transport, directions(inner, 12), _witnesses(inner)
    own = transport.steepest(np.nan_to_num(inner.at_rest[1][witnesses], posinf=0, neginf=0))
    rows = np.concatenate([witnesses.repeat(len(rays)), witnesses, witnesses])
    rays = np.vstack([np.tile(rays, (len(witnesses), 1)), own, -own])
    radii = inner.unit * _RUNGS
    if transport.is_bounded:
        radii = radii[:8]
    gains = _gains(replace(inner, horizon=0.0), rows, rays, radii)
    broken = np.isneginf(gains).any(axis=0)
    rung = int(broken.argmax())
    if rung and _is_overflow(inner, gains[:, :rung].max(axis=0), radii[:rung]):
        return replace(Growth.none(inner), horizon=radii[rung - 1] / 4)
    if broken.any():
        _gains(inner, rows, rays, radii)  # raises, unless the loss fell to -inf

    wide = replace(inner, transport=replace(transport, p=np.inf, radius=radii[-1]))
    if transport.is_bounded:
        wide = replace(inner, transport=replace(transport, radius=inner.unit))
    best = np.argsort(-gains[:, -1])[:12]
    starts = Candidates.at(wide, rows[best], wide.confine(rows[best], radii[-1] * rays[best]))
    if transport.is_bounded:
        tops = local_ascent(wide, starts, 0.0, 1e-3)
        points = transport.moved(inner.data[tops.rows], tops.shifts)[:, : transport.size]
        return replace(Growth.none(inner), high_points=points[np.argsort(-tops.loss)[:4]])
    return _along_best_rays(inner, local_ascent(wide, starts, 0.0, 1e-8), radii[-1])


def _witnesses(inner: InnerProblem) -> Array:
    """Rows that span the columns which stay put, since the growth may depend on those."""
    fixed = np.ones(inner.data.shape[1], dtype=bool)
    fixed[: inner.transport.size] = ~inner.transport.movable
    columns = inner.data[:, fixed]
    ends = [inner.at_rest[0].argmax(), *columns.argmin(axis=0)[:8], *columns.argmax(axis=0)[:8]]
    return np.unique(ends)


def _gains(inner: InnerProblem, rows: Array, rays: Array, radii: Array) -> Array:
    """(rays, radii), each ray bent to stay in the support."""
    owners = rows.repeat(len(radii))
    shifts = inner.confine(owners, (rays[:, None] * radii[:, None]).reshape(len(owners), -1))
    return (inner.values(owners, shifts) - inner.at_rest[0][owners]).reshape(len(rows), -1)


def _is_overflow(inner: InnerProblem, gains: Array, radii: Array) -> bool:
    """Whether a numpy loss was falling behind the cost until, far out, it stopped being finite."""
    if inner.field.forms() is not None or radii[-1] < _OVERFLOW * inner.unit:
        return False
    return bool(gains[-1] <= 0.6 * max(gains[-2], 0) * (radii[-1] / radii[-2]) ** inner.transport.p)


def _along_best_rays(inner: InnerProblem, tops: Candidates, radius: float) -> Growth:
    p, gains = inner.transport.p, tops.loss - inner.at_rest[0][tops.rows]
    order = np.argsort(-gains)[:4]
    rows, rays = tops.rows[order], tops.shifts[order] / radius
    if gains.max() <= 0 or inner.transport.length(rays[0]) < 0.5:
        return Growth.none(inner)
    factors = np.array([1e-3, 1.0, 1e3, 1e6])
    with np.errstate(over="ignore"):
        near, here, far, farthest = (
            _gains(inner, rows[:1], rays[:1], radius * factors)[0] / factors**p
        )
    if farthest > 1.02 * far > 1.02**2 * here:
        order_of_growth = p + np.log(farthest / far) / np.log(1e3)
        raise InfiniteRiskError(
            f"The loss grows like ‖xi‖^{order_of_growth:.3g}, faster than the cost of order "
            f"p={p:g}, so its worst case is infinite. Use a larger p (p=inf always works) or a "
            "bounded support."
        )
    if here < 0.9 * near:
        return Growth.none(inner)
    steepest = gains[order] >= gains.max() * (1 - 1e-9)
    return replace(
        Growth.none(inner), growth_rate=float(here / radius**p), recession_directions=rays[steepest]
    )
