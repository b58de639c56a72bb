"""Descending until the slopes at the point prove that it is a minimiser."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from wdro_cvx._backend.numerics import Array
from wdro_cvx.families.link.dual_bound import dual_value, lower_bound
from wdro_cvx.methods.epigraph import Settings
from wdro_cvx.methods.first_order.faces import Face, face_at, moved
from wdro_cvx.methods.first_order.objective import TOP, Objective, Point
from wdro_cvx.methods.first_order.steps import Steps

_MOST_STEPS, _NEWTON_WEIGHT = 5000, 20  # a Newton step counts as this many
_GAP_SHARE = 0.8  # of the allowed gap; the certificate needs the rest
_DISCOUNT = 0.3  # of the gap, given up so that the slopes end strictly inside the dual's limit
_ARMIJO, _BACKTRACKS = 1e-4, 30
_NOISE = 1e-13  # of the value: a change below it is judged by the slope (Hager and Zhang 2005)
# Times tol, of the value with no decision: a minimum below it has no relative gap. The steps go on
# to the first, since an offset in the targets can make any fit look that small beside no decision.
_ZERO, _STALLED_ZERO = 1e-18, 1e-3
_ROUND = 0.05  # of the multipliers' own gain: a step that promises less ends the round
_SHARPENING = 0.2  # of μ, after a quick round: fewer rounds are then needed, but longer ones
_QUICK_ROUND = {True: 3, False: 10}  # steps, by whether they are Newton's
_LEAST_SMOOTHING = {True: 1e-7, False: 1e-3}  # of the κ at which kinks appear
_HOPELESS = 1e3  # allowed gaps: a dual constraint that is broken by more is not worth mending
_FIRST_DAMPING = 1e-4
_MOST_STALLS = 4
_ROUGH_SHARE = 0.8  # of a step by a rough Hessian: extrapolation would amplify its overshoot


@dataclass(frozen=True)
class Outcome:
    """Bounds on the least Φ."""

    point: Point
    lower: float
    upper: float  # by the method's own count; with no proof, an estimate
    is_closed: bool
    end: Array  # an x for the next solve to start from


class Descent:
    def __init__(
        self, objective: Objective, settings: Settings, tol: float, unit: float, *, prove: bool
    ) -> None:
        self._tol, self._prove = tol, prove
        self._objective, self._settings, self._unit = objective, settings, unit
        self._steps, self._is_newton = Steps(objective), True
        self._round_steps = 0
        self._lower, self._discount = 0.0, 0.0  # no link is negative

    def _allowed(self, value: float) -> float:
        return _GAP_SHARE * self._tol * abs(value)

    def _face(self, point: Point) -> Face:
        share = _DISCOUNT * self._allowed(point.value) / (point.reach or np.inf)
        self._discount = min(share, point.rate / 2)
        rate = point.rate - self._discount
        face = face_at(self._objective, point, rate, all_edges=self._is_newton)
        if self._is_newton != self._steps.is_newton(len(face.columns)):
            self._is_newton = not self._is_newton
            face = face_at(self._objective, point, rate, all_edges=self._is_newton)
        return face

    @np.errstate(all="ignore")
    def run(self, point: Point) -> Outcome:
        objective, steps, face = self._objective, self._steps, self._face(point)
        spent = stalls = count = 0
        while spent < _MOST_STEPS and stalls < _MOST_STALLS and not self._settings.is_late:
            spent, count = spent + (_NEWTON_WEIGHT if self._is_newton else 1), count + 1
            direction = steps.direction(point, face, is_newton=self._is_newton)
            promised = -float(face.gradient @ direction)
            self._report(count, point)
            is_near = promised <= self._allowed(point.value) or point.value <= self._zero
            if is_near and not self._prove and self._is_newton and point.value > self._zero:
                if self._seems_closed(point, promised):  # the step at hand adds several digits
                    last = objective.at(moved(objective, point, face.step(direction)))
                    point = last if last and last.value < point.value else point
                    return Outcome(point, self._lower, point.value, True, point.x)
            elif is_near and self._is_closed(point):
                ahead = self._ahead(point, face, direction)
                return Outcome(point, self._lower, objective.unsmoothed(point), True, ahead)
            if (renewed := self._next_round(point, np.inf if stalls % 2 else promised)) is None:
                if (after := self._line_search(point, face, direction)) is None:
                    stalls, steps.damping = stalls + 1, max(100 * steps.damping, _FIRST_DAMPING)
                    steps.forget()
                    renewed = self._next_round(point, 0.0)
                else:
                    next_face = self._face(after)
                    steps.learn(point, face, after, next_face)
                    point, face, stalls = after, next_face, 0
                    self._round_steps += 1
            if renewed:
                point, face = renewed, self._face(renewed)
        is_closed = self._is_closed(point, is_last=True)
        return Outcome(point, self._lower, objective.unsmoothed(point), is_closed, point.x)

    @property
    def _zero(self) -> float:
        return _ZERO * self._tol * self._unit

    def _seems_closed(self, point: Point, promised: float) -> bool:
        """By what an undamped Newton step and new multipliers would still change."""
        is_undamped = self._steps.damping <= _FIRST_DAMPING
        return is_undamped and promised + self._gain(point) <= self._allowed(point.value)

    def _ahead(self, point: Point, face: Face, direction: Array) -> Array:
        """x after the step at hand, from which a path is extrapolated with less error."""
        objective = self._objective
        if objective.smoothing or not self._is_newton:
            return point.x
        share = 1.0 if objective.selection.is_whole else _ROUGH_SHARE
        return moved(objective, point, face.step(share * direction))

    def _gain(self, point: Point) -> float:
        """By how much new multipliers would raise the smoothed minimum, which is a lower bound."""
        objective = self._objective
        if not objective.smoothing:
            return 0.0
        changes = point.terms.slopes - objective.multipliers
        return objective.smoothing * float(objective.weights @ changes**2)

    def _is_closed(self, point: Point, *, is_last: bool = False) -> bool:
        """The proof costs a pass over the samples, so the gradient at hand is tried first."""
        linear, slopes, v = self._objective.linear, point.terms.slopes, point.x[:TOP]
        upper = self._objective.unsmoothed(point)
        if upper <= self._zero:
            return True
        gradient, allowed, rate = point.gradient[:TOP], self._allowed(upper), point.rate
        needed = linear.regulariser.dual(gradient)
        if self._is_round(point):  # the gap is of second order, in the angle to the normal
            places = linear.regulariser.places
            turn = 1 + gradient[places] @ v[places] / (needed * point.reach)
            is_likely = turn * rate * point.reach <= allowed / 3
            if is_likely and linear.p > 1:
                slopes = self._tilted(point, turn + self._discount / rate)
        elif is_likely := linear.p == 1 or (needed - rate) * point.reach <= _HOPELESS * allowed:
            likely = dual_value(linear, slopes, gradient, rate - self._discount)
            is_likely = likely + gradient * linear.is_free @ v >= upper - allowed
        if is_last or is_likely:
            self._lower = max(self._lower, lower_bound(linear, slopes, rate - self._discount, v))
        is_zero = is_last and upper <= _STALLED_ZERO * self._tol * self._unit
        return is_zero or self._lower >= upper - allowed

    def _is_round(self, point: Point) -> bool:
        """Whether the regulariser is ℓ2, with no kink near and only intercepts beside it."""
        linear = self._objective.linear
        is_plain = linear.regulariser.norm == 2 and not linear.regulariser.fixed
        is_smooth = point.reach > 0 and not self._objective.smoothing
        return is_plain and is_smooth and linear.is_free.sum() == len(linear.intercepts[0])

    def _tilted(self, point: Point, room: float) -> Array:
        """The slopes after a Newton step in the intercepts and the length of the other decisions.

        It needs no pass over the samples, and leaves the dual constraint this much relative room.
        """
        linear, terms = self._objective.linear, point.terms
        fixed = self._objective.selection.fixed_margins
        by_reach = terms.slopes / np.sqrt(terms.rate) if linear.p == 2 else terms.couplings
        radial = (point.margins - fixed) / point.reach + (1 - room) * by_reach
        offsets = linear.intercepts[1].T
        table = np.empty((len(offsets) + 1, len(radial)))
        table[:-1] = (offsets / np.abs(offsets).max(axis=1, keepdims=True)).repeat(linear.counts, 1)
        np.divide(radial, max(radial.max(), -radial.min()), out=table[-1])
        weights = self._objective.weights
        curved = weights * terms.curvatures
        if not np.isfinite(hessian := np.array([table @ (curved * row) for row in table])).all():
            return terms.slopes
        step = np.linalg.lstsq(hessian, table @ (weights * terms.slopes))[0]
        return terms.slopes - step @ table * terms.curvatures

    def _next_round(self, point: Point, promised: float) -> Point | None:
        """The same point with new multipliers or smoothing, if it is time for them."""
        objective, slopes = self._objective, point.terms.slopes
        before, mu = (objective.smoothing, objective.multipliers), objective.wanted_smoothing(point)
        if mu and objective.smoothing:
            gain = self._gain(point)
            if not promised <= _ROUND * gain or not gain:
                return None
            least = _LEAST_SMOOTHING[self._is_newton] * objective.curve.concave_until
            is_quick = self._round_steps <= _QUICK_ROUND[self._is_newton]
            mu = max(mu * _SHARPENING, least) if is_quick else mu
        elif mu == objective.smoothing:
            return None
        objective.smoothing, objective.multipliers, self._round_steps = mu, slopes, 0
        if (renewed := objective.at(point.x, point.margins)) is None:
            objective.smoothing, objective.multipliers = before
        return renewed

    def _line_search(self, point: Point, face: Face, direction: Array) -> Point | None:
        objective, steps, discount = self._objective, self._steps, self._discount
        leaves_origin = not point.reach and objective.linear.regulariser.norm == 2
        if leaves_origin:
            direction = self._from_origin(point, face, direction)
        share, here = 1.0, point.value - discount * point.reach
        for _ in range(_BACKTRACKS):
            step = face.step(share * direction)
            slope = float(face.gradient @ face.coordinates(step))
            x = moved(objective, point, step)
            if np.array_equal(x, point.x) or self._settings.is_late:
                break
            if not slope < 0 or (trial := objective.at(x)) is None:
                share /= 2
                continue
            change = trial.value - discount * trial.reach - here
            if change <= _ARMIJO * slope or max(change, -slope) <= _NOISE * abs(here):
                is_short = share < 0.1
                steps.damping = max(4 * steps.damping, 1e-8) if is_short else steps.damping / 10
                return trial
            # The minimum of the parabola through both ends.
            share *= float(np.clip(slope / (2 * (slope - change)), 0.1, 0.5))
        return None

    def _from_origin(self, point: Point, face: Face, direction: Array) -> Array:
        """ℓ2 has no normal at 0. If this direction does not descend, the steepest one does."""
        step = face.step(direction)
        slope = point.gradient @ step + point.rate * self._objective.linear.regulariser(step)
        return (
            direction
            if slope <= face.gradient @ direction / 10
            else self._steps.steepest(point, face)
        )

    def _report(self, count: int, point: Point) -> None:
        if self._settings.verbose:
            if count == 1:
                print(f"{'step':>5} {'risk':>16} {'smoothing':>10}")
            risk = self._objective.linear.risk(point.value)
            print(f"{count:5d} {risk:16.9g} {self._objective.smoothing:10.2e}")
