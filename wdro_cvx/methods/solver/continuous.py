"""Solving a conic program again, rescaled or by another solver, until the answer checks out."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from wdro_cvx._backend.numerics import Array, allowed_gap
from wdro_cvx._backend.scaling import Scaling, around, equilibrate, is_tame
from wdro_cvx._backend.solvers import Iterate, Request, run
from wdro_cvx._backend.standard_form import StandardForm
from wdro_cvx.methods.solver.solved import GRACE, Precision, Solved, failure
from wdro_cvx.proof import claims

_INFEASIBLE = {cp.INFEASIBLE, cp.INFEASIBLE_INACCURATE}
_UNBOUNDED = {cp.UNBOUNDED, cp.UNBOUNDED_INACCURATE}
_REFINEMENTS = 3  # each gains up to nine digits
_NEGLIGIBLE = 1e-8  # in scaled units: an entry that the solver cannot tell from 0
_LEAST_UNIT = 1e-4  # of the equilibrated one, which far bounds may have inflated
_INSIDE = 0.3  # of the gap that is wanted: as early a stop as still gives a useful bound
_USABLE = 1e-3  # the relative error of a point that outweighs an unproven verdict


@dataclass(eq=False)
class Continuous:
    rescale_first: bool = False  # learnt from the last program

    def minimise(self, form: StandardForm, requests: list[Request], precision: Precision) -> Solved:
        """Try each solver in turn."""
        search = _Search(form, precision, self.rescale_first or not is_tame(form))
        solved = search.run(requests)
        self.rescale_first = search.needed_rescaling
        if solved.status == cp.UNBOUNDED and precision.is_whole:
            start = replace(form, c=np.zeros(len(form.c)), P=None, head=None)
            point = self.minimise(start, requests, Precision(np.inf, needs_bound=False))
            return replace(solved, x=point.x, y=point.y) if point.has_point else point
        return solved


@dataclass(frozen=True, eq=False)
class _Attempt:
    solved: Solved
    scaling: Scaling
    guess: Array  # the solver's own x, before any correction
    error: float  # in the objective's units; inf if the point is not feasible


@dataclass(eq=False)
class _Search:
    form: StandardForm
    precision: Precision
    rescale_first: bool
    needed_rescaling: bool = False
    lower: float = -np.inf
    attempts: list[_Attempt] = field(default_factory=list)
    verdicts: list[Iterate] = field(default_factory=list)  # that failed their check

    @cached_property
    def balanced(self) -> Scaling:
        return equilibrate(self.form)

    @cached_property
    def plain(self) -> Scaling:
        return Scaling.identity(self.form)

    def run(self, requests: list[Request]) -> Solved:
        for request in requests:
            for turn, scaling in enumerate(self._scalings()):
                scaled = self.form if scaling is self.plain else scaling.apply(self.form)
                iterate = run(scaled, request)
                if solved := self._checked(iterate, scaled, scaling):
                    self.needed_rescaling = scaling is not self.plain and self.rescale_first
                    return solved
                is_cut_short = iterate.status == cp.USER_LIMIT and bool(request.options)
                if is_cut_short or time.monotonic() > request.deadline:
                    return replace(self._at_limit(iterate), is_interrupted=True)
                if request is not requests[-1] and (turn or iterate.y is None):
                    break
        if self.precision.needs_bound and self.lower == -np.inf and (best := self._best_point()):
            self._bound_from_inside(best.scaling, requests[-1])
        return self._best(requests[0].name)

    def _bound_from_inside(self, scaling: Scaling, request: Request) -> None:
        """From an earlier iterate, whose dual gives weight to the nearly active rows too.

        Where the active rows are flat but for rounding, as cuts at a minimum are, only that dual
        has terms large enough for its equations to hold to rounding.
        """
        scaled = scaling.apply(self.form)
        accuracy = _INSIDE * min(self.precision.gap, _USABLE)
        iterate = run(scaled, replace(request, accuracy=accuracy))
        if iterate.x is not None and iterate.y is not None and np.isfinite(iterate.x).all():
            self.lower = claims.lower_bound(scaled, iterate.x, iterate.y) * scaling.unit

    def _scalings(self) -> Iterator[Scaling]:
        """Ways to scale the data, each followed by the units of the point that it led to."""
        for turn in range(3):
            seen = len(self.attempts)
            if turn == 2:  # the far bounds may be what holds the solution
                yield equilibrate(self.form, slack_weight=1e3)
            else:
                yield self.balanced if self.rescale_first != bool(turn) else self.plain
            error = np.inf
            for _ in range(_REFINEMENTS):
                if (
                    len(self.attempts) == seen
                    or not (last := self.attempts[-1]).error <= error / 10
                ):
                    break
                seen, error = len(self.attempts), min(last.error, 1e300)
                yield around(self.form, last.guess, last.solved.y, last.scaling)

    def _checked(self, iterate: Iterate, scaled: StandardForm, scaling: Scaling) -> Solved | None:
        """An answer that needs no further attempt, if this is one."""
        x, y, stats = iterate.x, iterate.y, iterate.stats
        if iterate.status in _INFEASIBLE | _UNBOUNDED or x is None:
            return self._checked_verdict(iterate, scaled, scaling)
        y = np.zeros(len(scaled.b)) if y is None else y
        if not np.isfinite(x.sum() + y.sum()):
            return None
        if self.precision.needs_bound:
            self.lower = max(self.lower, claims.lower_bound(scaled, x, y) * scaling.unit)
        self.attempts.append(attempt := self._measured(x, y, scaling, stats))
        solved, gap = attempt.solved, self.precision.gap
        if attempt.error == np.inf or (gap == np.inf and iterate.status != cp.OPTIMAL):
            return None
        magnitude = max(solved.magnitude, self.precision.magnitude)
        # Where the rows' terms vanish too, only refinements that keep shrinking it show a 0.
        unit = max(float(np.abs(solved.y) @ self.form.terms(solved.x)), 1e-6 * solved.unit)
        is_zero = abs(solved.value) <= attempt.error <= 1e-3 * gap * unit
        if (
            gap == np.inf
            or is_zero
            or attempt.error <= allowed_gap(solved.value, magnitude, gap) / 4
        ):
            return solved
        return None

    def _checked_verdict(
        self, iterate: Iterate, scaled: StandardForm, scaling: Scaling
    ) -> Solved | None:
        x, y, units = iterate.x, iterate.y, scaling.columns
        self.verdicts += [iterate] * (iterate.status in _INFEASIBLE | _UNBOUNDED)
        if iterate.status in _INFEASIBLE and y is not None:
            if (y := claims.infeasibility_certificate(scaled, y)) is not None:
                return Solved(
                    cp.INFEASIBLE, np.inf, y=y * scaling.rows, units=units, stats=iterate.stats
                )
        elif x is not None and np.isfinite(x).all():
            if (ray := claims.ray(scaled, x)) is not None:
                return Solved(cp.UNBOUNDED, ray=ray * units, units=units, stats=iterate.stats)
            # A far side stops the ray: the solution is about where they meet.
            cone = replace(scaled, b=np.zeros(len(scaled.b)))
            speeds = claims.violations(cone, x)
            stops = (speeds > _USABLE * cone.terms(x)) & (scaled.b != 0)
            if stops.any():
                guess = x * units * np.abs(scaled.b[stops] / speeds[stops]).min()
                self.attempts.append(
                    _Attempt(Solved(cp.UNBOUNDED, y=cone.b, units=units), scaling, guess, np.inf)
                )
        return None

    @np.errstate(all="ignore")
    def _measured(self, x: Array, y: Array, scaling: Scaling, stats: Any) -> _Attempt:
        form, guess, y = self.form, x * scaling.columns, y * scaling.rows * scaling.unit
        point, first = (
            self._feasible(guess, scaling),
            self.attempts[0].scaling if self.attempts else scaling,
        )
        x = guess if point is None else point
        curved = np.zeros(len(x)) if form.P is None else form.P @ x
        value, dual = form.value(x), self.lower
        if not self.precision.needs_bound:  # an estimate will do
            residuals = np.abs(curved + form.A.T @ y + form.c)
            dual = form.offset - form.b @ y - x @ curved / 2 - residuals @ np.abs(x)
        slackness = abs(y @ (form.b - form.A @ x))
        error = max(abs(value - dual), slackness) + claims.violations(form, x) @ np.abs(y)
        solved = Solved(
            cp.OPTIMAL,
            self.lower,
            x,
            y,
            value=value,
            magnitude=float(np.abs(form.c) @ np.abs(x) + x @ curved + abs(form.offset)),
            unit=max(float(np.abs(y) @ form.terms(x)), _LEAST_UNIT * first.unit),
            units=scaling.columns,
            stats=stats,
        )
        error = np.inf if point is None else min(np.nan_to_num(error, nan=np.inf), 1e300)
        return _Attempt(solved, scaling, guess, float(error))

    def _feasible(self, x: Array, scaling: Scaling) -> Array | None:
        """x, with the user's rows made to hold, and its noise set to 0 where they allow."""
        head = self.form.head or self.form
        size = len(head.c)
        for point in (np.where(np.abs(x) > _NEGLIGIBLE * scaling.columns, x, 0.0), x.copy()):
            point[:size] = np.clip(point[:size], *head.bounds)
            if claims.is_feasible(head, point[:size]):
                return point
        units = scaling.columns[:size]
        if (exact := claims.feasible_point(scaling.apply(head), x[:size] / units)) is None:
            return None
        return np.append(np.clip(exact * units, *head.bounds), x[size:])

    def _best_point(self) -> _Attempt | None:
        feasible = [each for each in self.attempts if each.error < np.inf]
        return min(feasible, key=lambda each: (each.error, each.solved.value), default=None)

    def _best(self, name: str) -> Solved:
        """What can be said when no attempt was good enough."""
        best = self._best_point()
        if self.lower > -np.inf:  # which refutes every ray
            self.verdicts = [each for each in self.verdicts if each.status in _INFEASIBLE]
        if best and not (self.verdicts and best.error > _USABLE * best.solved.magnitude):
            doubt = None
            if self.precision.needs_bound and self.lower == -np.inf:
                doubt = f"the dual point from {name} failed our check"
            unit = max(best.solved.unit, _LEAST_UNIT * self.balanced.unit)
            return replace(best.solved, lower=self.lower, unit=unit, doubt=doubt)
        for iterate in self.verdicts[-1:]:
            is_empty = iterate.status in _INFEASIBLE
            return Solved(
                cp.INFEASIBLE_INACCURATE if is_empty else cp.UNBOUNDED_INACCURATE,
                np.inf if is_empty else -np.inf,
                stats=iterate.stats,
                doubt=f"the {'certificate' if is_empty else 'ray'} from {name} failed our check",
            )
        raise failure(name)

    def _at_limit(self, iterate: Iterate) -> Solved:
        """The best feasible point so far, or else the one nearest to where the solver stopped."""
        if best := self._best_point():
            return replace(best.solved, lower=self.lower)
        if self.precision.is_whole and self.precision.gap < np.inf and self.attempts:
            last, head = self.attempts[-1], self.form.head or self.form
            size, units = len(head.c), last.scaling.columns[: len(head.c)]
            distance = replace(head, P=sp.diags_array(units**-2, format="csc"), offset=0.0)
            distance = replace(distance, c=-last.guess[:size] / units**2)
            request = Request(deadline=time.monotonic() + GRACE)
            nearest = _Search(distance, Precision(np.inf, needs_bound=False), True).run([request])
            if nearest.has_point:
                x = np.append(nearest.x, last.guess[size:])
                return replace(
                    last.solved, status=cp.OPTIMAL, lower=self.lower, x=x, value=self.form.value(x)
                )
        return Solved(cp.USER_LIMIT, self.lower, stats=iterate.stats)
