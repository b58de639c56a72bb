"""Stronger cuts for a convex function h of one affine form on a box.

A plain cut fixes the worst-case distribution. These fix only how far each point has moved, and
leave its direction to the master. A point with weight q, slope s = h′(m) and a move u of length r
adds

    q·(sup of s·aᵀu′ over ‖u′‖ ≤ r in the box, less s·aᵀu) ≥ 0

to the plain cut. That is the support function of a convex set, so it is conic in a. It holds the
kinks of the dual norm, which linear cuts would have to find one by one. With h's own curvature in
the metric, the steps are then Newton's.

For p = 1 the master also gets the model of ``jumps.py``.
"""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np

from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array, product, ratio
from wdro_cvx._backend.program import Program
from wdro_cvx.families.link_in_box.structure import ConvexLink
from wdro_cvx.losses.functions import needs_nonneg
from wdro_cvx.methods.cuts import Cuts
from wdro_cvx.methods.jumps import Jumps
from wdro_cvx.methods.working_set.curvature_bound import curvature_root
from wdro_cvx.methods.working_set.rows import Hessian, form_map
from wdro_cvx.modeling.robust_risk import Recognized
from wdro_cvx.proof.bounds import Distribution
from wdro_cvx.reformulation.conjugate import in_shift

_KEPT = 1  # recent worst cases whose cuts stay conic; more slow the master and save no round
_SLOPE_RANGE = 5e-3  # the share by which the bound on curvature may change a slope
_CLEARANCE = 3e-7  # of the margin: steps stay so far inside the domain, clear of its rounding


@dataclass(frozen=True, eq=False)
class _Part:
    """Points of a worst case that see one link."""

    link: ConvexLink
    table: Array  # rows of data after the move, then 1
    weights: Array
    margins: Array
    origin: Array  # among the ball's samples


@dataclass(frozen=True, eq=False)
class _Direction:
    """Points that move by multiples of one u, with ‖u‖ ≤ 1 and −down ≤ u ≤ up."""

    gradient: Linear  # of their weighted tangents in u
    down: Array
    up: Array
    fixed: Linear  # what their moves as they are add to the cut


def _by_sample(parts: list[_Part]) -> Array:
    """The weight that comes from each of the ball's samples."""
    origins = np.concatenate([part.origin for part in parts])
    return np.bincount(origins, np.concatenate([part.weights for part in parts]))


class LinkCuts(Cuts):
    @staticmethod
    def suits(recognized: Recognized) -> bool:
        model = recognized.model
        is_link = isinstance(model.groups[0].cases[0].structure, ConvexLink)
        return is_link and model.measure.is_piecewise_linear and model.decisions.size > 1

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._cases = {
            id(case.evaluator): case.structure
            for group in self._model.groups
            for case in group.cases
        }
        self._recent: deque[tuple[Array, list[_Direction]]] = deque(maxlen=_KEPT)
        self._parts: list[_Part] = []
        self._last_parts: list[_Part] = []
        self._directions: list[_Direction] = []
        transport = self._model.transport
        groups = self._model.groups if transport.p == 1 and transport.radius else ()
        self._jumps = {id(group): Jumps(group, transport) for group in groups}

    def evaluate(self, x: Array) -> float:
        value = super().evaluate(x)
        if value < np.inf and self._last:
            self._last_parts, directions = self._read(self._last.v, self._last.distribution)
            self._recent.append((self._last.cut, directions))
            weights = _by_sample(self._last_parts)
            for jumps in filter(None, self._jumps.values()):
                jumps.look_ahead(self._last.v, self._last.multiplier, weights[jumps.group.rows])
        return value

    def recentre(self) -> None:
        super().recentre()
        self._parts, self._directions = self._last_parts, self._recent[-1][1]
        if self._model.measure.is_linear:
            self._hessian = self._newton_metric()

    def forget(self) -> None:
        super().forget()
        self._recent = deque(list(self._recent)[-1:], maxlen=_KEPT)

    def _read(self, v: Array, distribution: Distribution) -> tuple[list[_Part], list[_Direction]]:
        model, parts, directions = self._model, [], []
        weights = distribution.mass
        if not model.measure.is_linear:
            weights = model.measure.weights(distribution.losses(v), weights)
        ends = np.cumsum([len(each.mass) for each in distribution.point_masses])
        for each, own in zip(distribution.point_masses, np.split(weights, ends), strict=False):
            link, data = self._cases[id(each.evaluator)], each.data()
            table = np.column_stack([data, np.ones(len(data))])
            parts.append(_Part(link, table, own, link.margins(v, data), each.origin))
            group = next(group for group in model.groups if each.origin[0] in group.rows)
            rows = np.searchsorted(group.rows, each.origin)
            if model.transport.radius:
                directions += self._pooled(parts[-1], group.data[rows])
            if self._jumps and len(group.cases) == 1:
                self._jumps[id(group)].note(v, rows, parts[-1].margins, own)
        return parts, directions

    def _pooled(self, part: _Part, samples: Array) -> list[_Direction]:
        transport, size = self._model.transport, self._model.transport.size
        shifts = ratio(part.table[:, :size] - samples[:, :size], transport.scale)
        lengths, (down, up) = transport.length(shifts), transport.rooms(samples)
        pulls = np.nan_to_num(
            product(part.weights, part.link.slope(part.margins)), posinf=0, neginf=0
        )
        gradient = in_shift(part.link.margin.leading(size), transport).compact()
        is_held, pools = np.minimum(down, up).min(axis=1) < lengths, []
        for has_sign in (pulls * lengths > 0, pulls * lengths < 0):
            pools += [np.flatnonzero(has_sign & ~is_held), np.flatnonzero(has_sign & is_held)]
        return [
            _Direction(
                gradient * float(pulls[rows] @ lengths[rows]),
                (down[rows] / lengths[rows, None]).min(axis=0),
                (up[rows] / lengths[rows, None]).min(axis=0),
                gradient.dot(pulls[rows] @ shifts[rows]),
            )
            for rows in pools
            if len(rows)
        ]

    def _newton_metric(self) -> Array:
        hessian = Hessian([Linear.coordinates(np.arange(self.program.width))])
        for part in self._parts:
            curvatures = part.link.least_curvature(part.margins, part.margins)
            hessian.add(form_map(part.link.margin), part.table, part.weights * curvatures)
        return hessian.matrix

    def models(self, program: Program, slack: float | None) -> Linear:
        assert self._centre is not None
        for link in self._cases.values():
            self._keep_in_domain(program, link, is_bound=slack is not None)
        centre, share = Linear.of(self._centre.cut[None]), 1.0
        if slack:
            centre += self._curvature_bound(program, self._parts, slack)
            share -= _SLOPE_RANGE
        models = [centre + self._gains(program, self._directions) * share]
        for cut, directions in self._recent:
            if cut is not self._centre.cut or slack:
                models.append(Linear.of(cut[None]) + self._gains(program, directions))
        if any(self._jumps.values()):
            models.append(self._with_jumps(program, slack))
        return Linear.stack([*models, Linear.of(np.array([self._centre.cut, *self._cuts]))])

    def _with_jumps(self, program: Program, slack: float | None) -> Linear:
        """λρ, plus each sample's tangent or any of its jumps, under the centre's weights."""
        assert self._centre is not None
        v, mu, weights = self._centre.v, program.new(1, nonneg=True), _by_sample(self._parts)
        total, staying = [mu * self._model.transport.radius], []
        for jumps in self._jumps.values():
            link, group = jumps.link, jumps.group
            part, own = jumps.model(program, mu, v, weights[group.rows])
            total.append(part)
            staying.append(_Part(link, jumps.table, own, link.margins(v, group.data), group.rows))
        return Linear.total(
            total + ([self._curvature_bound(program, staying, slack)] if slack else [])
        )

    def _gains(self, program: Program, directions: list[_Direction]) -> Linear:
        """The support function of a unit ball within a box is the least ‖g − z‖* + σ_box(z)."""
        gains = [Linear.zeros(1)]
        for each in directions:
            left, gain = each.gradient, -each.fixed
            for sign, rooms in ((1.0, each.up), (-1.0, each.down)):
                sides = np.flatnonzero(rooms < 1)
                multipliers = program.new(len(sides), nonneg=True)
                left -= multipliers.place(sides, left.height) * sign
                gain += multipliers.dot(rooms[sides])
            gain += program.norms(left, 1, self._model.transport.dual_norm)
            gains.append(program.maximum([Linear.zeros(1), gain]))
        return Linear.total(gains)

    def _curvature_bound(self, program: Program, parts: list[_Part], slack: float) -> Linear:
        """At most what the points add to their tangents, with their moves fixed."""
        assert self._centre is not None
        steps, r = [Linear.zeros(0)], np.sqrt(slack)
        for part in parts:
            link, margins = part.link, part.margins
            slopes = np.nan_to_num(np.abs(link.slope(margins)), posinf=0)
            reach = ratio(_SLOPE_RANGE * slopes, link.least_curvature(margins, margins))
            reach = np.where(reach < np.inf, reach, 0)
            curvatures = link.least_curvature(margins - reach, margins + reach)
            root = curvature_root(part.table, part.weights, curvatures, curvatures * reach, r)
            features = form_map(link.margin)
            steps.append(Linear.of(root).substitute(features - features(self._centre.v)))
        if not (step := Linear.stack(steps)).height:
            return Linear.zeros(1)
        return program.maximum([Linear.zeros(1), program.norms(step, 1, 2) * r - r**2 / 2])

    def _keep_in_domain(self, program: Program, link: ConvexLink, *, is_bound: bool) -> None:
        """The risk is infinite unless the margin is at least 0 on the whole box."""
        transport, margin = self._model.transport, link.margin
        reaches_all = transport.p < np.inf and transport.movable.sum() == margin.width
        if not (needs_nonneg(link.curve) and reaches_all):
            return
        point = self._model.groups[0].data[:1]
        assert transport.region is not None
        support = transport.region.multipliers(program, point)
        program.zero(support.slopes + margin.slopes)
        room = 0.0 if is_bound else _CLEARANCE * max(part.margins.max() for part in self._parts)
        program.nonpositive(support.heights - margin.on(point) + room)
