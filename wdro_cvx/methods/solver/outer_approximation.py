"""A polyhedron around a program's cones, for a solver that takes integers in linear programs only.

Any y in a dual cone gives the cut yᵀs ≥ 0. With the duals of the program at fixed integers, those
integers cannot return with a lower value (Coey, Lubin and Vielma 2020). A second-order cone is
first split into one small cone for each entry, which needs far fewer cuts (Vielma et al. 2017).
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from wdro_cvx._backend.cones import NONNEGATIVE, Cone, spans
from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array, lengths, ratio
from wdro_cvx._backend.program import Program
from wdro_cvx._backend.standard_form import StandardForm
from wdro_cvx.methods.solver.perspective import Switches
from wdro_cvx.proof.dual_cones import retract

_FIRST_CUTS = 400  # for each cone block, spread over the ratios at which its entries may end
_LONG_ROW, _MANY_ROWS = 10, 100  # so many rows of so many entries wait until a point comes near
_NEAR = 0.1  # of a row's terms
_FEW_CONES = 8  # of one size: more are one for each sample, and too many to strengthen
_MAX_RATIO = 1e5  # a steeper tangent would only upset the solver's tolerances
_WORST = 0.2  # of its cone's largest error: an entry with less gets no cut
_EXACT = 1e-7  # a cone's relative error that the solver's tolerances would hide
_INACTIVE = 1e-9  # of the largest dual


@dataclass(frozen=True, eq=False)
class _Split:
    """entry² ≤ 2·factor·part for each entry; the parts of a cone add up to its other factor."""

    entries: Linear
    factors: Linear
    parts: Linear


class OuterApproximation:
    """Of an equilibrated program with a linear objective."""

    def __init__(self, form: StandardForm, least: Callable[[Linear], float]) -> None:
        """``least`` bounds a map from below, over the points that could still be optimal."""
        self._form, self._program, self._least = form, Program(len(form.c) + 1), least
        self.switches, self._waiting, self._given = Switches(form), Linear.zeros(0), 0
        self._cones: list[tuple[Cone, slice, Linear, _Split | None]] = []
        for cone, span in spans(form.blocks):
            rows = form.rows.take(np.arange(span.start, span.stop))
            if cone == NONNEGATIVE:
                is_long = np.bincount(rows.rows, minlength=rows.height) > _LONG_ROW
                is_long &= np.count_nonzero(is_long) > _MANY_ROWS
                self._waiting = Linear.stack([self._waiting, rows.take(np.flatnonzero(is_long))])
                self._program.add(cone, rows.take(np.flatnonzero(~is_long)))
            elif cone.is_linear:
                self._program.add(cone, rows)
            else:
                is_round = cone.kind in {"second-order", "rotated"}
                self._cones.append(
                    (cone, span, rows, self._split(cone, rows) if is_round else None)
                )

    @property
    def form(self) -> StandardForm:
        linear = self._program.standard_form(self._form.objective)
        return replace(linear, integers=self._form.integers)

    def whole_form(self) -> StandardForm:
        """With no row left waiting. Later cuts come from ``new_rows``."""
        self._program.add(NONNEGATIVE, self._waiting)
        self._waiting = Linear.zeros(0)
        self.new_rows()
        return self.form

    def new_rows(self) -> Linear:
        parts = self._program.cones.get(NONNEGATIVE, [])
        rows, self._given = Linear.stack(parts[self._given :]), len(parts)
        return rows

    def _split(self, cone: Cone, rows: Linear) -> _Split:
        places, first = np.arange(rows.height).reshape(-1, cone.size), 1 + (cone.kind == "rotated")
        size, factor = cone.size - first, rows.take(places[:, 0])
        other = rows.take(places[:, 1]) if cone.kind == "rotated" else factor * 0.5
        parts = self._program.new(len(places) * size, nonneg=True)
        self._program.add(NONNEGATIVE, Linear.stack([factor, other - parts.sum_runs(max(size, 1))]))
        entries, owners = rows.take(places[:, first:]), np.arange(len(places)).repeat(size)
        factors = self._program.alias(factor).take(owners)
        if len(places) <= _FEW_CONES:
            each = [np.flatnonzero(owners == k) for k in range(len(places))]
            factors = Linear.stack(
                [self._factors(factors.take(own), entries.take(own)) for own in each]
            )
        split = _Split(self._program.alias(entries), factors, parts)
        for slope in np.geomspace(
            1, 0.5 / np.sqrt(size or 1), min(_FIRST_CUTS // (parts.height + 1), 7) + 1
        ):
            for sign in (1, -1):
                self._tangents(split, sign * slope * self._may_be_positive(entries * sign))
        return split

    def _may_be_positive(self, entries: Linear) -> Array:
        lower, upper = (np.append(1.0, side)[entries.cols] for side in self._form.bounds)
        largest = entries.vals * np.where(entries.vals > 0, upper, lower)
        return np.bincount(entries.rows, largest, entries.height) > 0

    def _factors(self, tops: Linear, entries: Linear) -> Linear:
        """One cone's factor for each entry: its product with the entry's switch, if it has one."""
        if np.count_nonzero(switches := self.switches.of(entries)) < 2:
            return tops
        top = tops.take(np.zeros(1, dtype=np.intp))
        ends = max(self._least(top), 0.0), -self._least(-top)
        return self.switches.products(self._program, top, switches, ends)

    def _tangents(self, split: _Split, ratios: Array) -> None:
        """part ≥ q·entry − q²·factor/2, which touches where entry = q·factor."""
        kept = np.flatnonzero((np.abs(ratios) > 1 / _MAX_RATIO) & (np.abs(ratios) < _MAX_RATIO))
        q = np.nan_to_num(ratios, posinf=0, neginf=0)
        rows = split.parts - split.entries * q + split.factors * (q * q / 2)
        self._program.add(NONNEGATIVE, rows.take(kept) * (1 / np.abs(q[kept])))

    @np.errstate(all="ignore")
    def add_dual(self, y: Array) -> None:
        for cone, span, rows, split in self._cones:
            z = retract(cone, y[span].reshape(-1, cone.size))
            z[lengths(z, np.inf) <= _INACTIVE * np.abs(y).max()] = 0
            if split:
                first = 1 + (cone.kind == "rotated")
                self._tangents(split, -ratio(z[:, first:], z[:, first - 1 : first]).ravel())
            else:
                cuts = (rows * ratio(z, lengths(z, np.inf)[:, None])).sum_runs(cone.size)
                self._program.add(NONNEGATIVE, cuts.take(np.flatnonzero(z.any(axis=1))))

    @np.errstate(all="ignore")
    def separate(self, x: Array, share: float) -> bool:
        """Cut off a solution of ``form``, if it misses a second-order cone by this share."""
        point, found = np.append(1.0, x), False
        for cone, _, rows, split in self._cones:
            if split and split.parts.height:
                shape = rows.height // cone.size, -1
                entries, parts = (f(point).reshape(shape) for f in (split.entries, split.parts))
                ratios = ratio(entries, split.factors(point).reshape(shape))
                errors = np.nan_to_num(entries * ratios / 2 - parts, posinf=0).clip(0)
                is_far = errors.sum(axis=1) > max(share, _EXACT) * parts.sum(axis=1)
                chosen = is_far[:, None] & (errors > _WORST * errors.max(axis=1, keepdims=True))
                if chosen.any():
                    self._tangents(split, np.where(chosen, ratios, 0.0).ravel())
                    found = True
        return found

    @np.errstate(all="ignore")
    def add_point(self, x: Array) -> None:
        """Add the long rows that a point breaks or nearly does, and its second-order cuts."""
        point, waiting = np.append(1.0, x), self._waiting
        terms = np.bincount(
            waiting.rows, np.abs(waiting.vals * point[waiting.cols]), waiting.height
        )
        is_near = waiting(point) <= _NEAR * terms
        self._program.add(NONNEGATIVE, waiting.take(np.flatnonzero(is_near)))
        self._waiting = waiting.take(np.flatnonzero(~is_near))
        for cone, _, rows, split in self._cones:
            if split:
                s = rows(point).reshape(-1, cone.size)
                inside = retract(cone, s)
                entries = s[:, 1 + (cone.kind == "rotated") :] * (inside != s).any(axis=1)[:, None]
                self._tangents(split, ratio(entries, inside[:, :1]).ravel())
