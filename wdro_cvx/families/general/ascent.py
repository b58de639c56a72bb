"""Local maxima of f − λ·cost from many starts at once, by proximal gradient steps.

Step sizes are Barzilai and Borwein's (1988), accepted against a running mean of past values (Zhang
and Hager 2004). scipy's optimisers take one problem a call; here a step of thousands is one
evaluation of the loss.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import partial

import numpy as np

from wdro_cvx._backend.numerics import Array, blocks, lengths, ratio
from wdro_cvx.families.general.inner_problem import InnerProblem, dots
from wdro_cvx.families.general.proximal import proximal

_MAX_STEPS = 300  # the next λ resumes from where they end
_LATE_STEPS = 4  # past the deadline: enough for a useful cut
_FARTHEST = 1e15  # radii; a shift that long has shown that λ is below the growth rate
_ROUNDING = 4e-16  # a step may lose this much of the loss, so that it can cross a plateau
_TINY = 1e-100  # stands for a slope of 0 in a denominator

# Step sizes. The natural one moves a shift by its own length plus the radius.
_FIRST_STEP, _LONGEST_STEP, _SHORTEST_STEP = 4.0, 1e3, 1e-15  # times the natural one
_FLAT, _STEEP = 1e-9, 1e6  # times the typical slope: they stand for 0 and for infinity
_GROWTH, _SECANT_GROWTH = 8.0, 1e3  # after a success, without and with a measured curvature
_CUTS = (1 / 30, 1 / 3)  # after a failure
_HISTORY = 0.7  # the weight of the past in the running mean
_RATES = (0.2, 0.98)  # successive moves in these ratios are summed as a geometric series

# The augmented Lagrangian, with the usual rule for its penalty (Bertsekas 1982, section 2.2.5).
_MAX_PASSES = 20
_FIRST_PENALTY, _PENALTY_GROWTH, _WANTED_DECREASE = 10.0, 5.0, 4.0


@dataclass(frozen=True, eq=False)
class Candidates:
    """Allowed shifts, any number for each row."""

    rows: Array
    shifts: Array
    multipliers: Array  # of the support's facets
    loss: Array
    net: Array  # loss − λ·cost, at the last λ

    @staticmethod
    def at(inner: InnerProblem, rows: Array, shifts: Array) -> Candidates:
        unknown = np.full(len(rows), -np.inf)
        return Candidates(rows, shifts, np.zeros((len(rows), inner.facets)), unknown, unknown)

    @staticmethod
    def join(parts: list[Candidates]) -> Candidates:
        names = [each.name for each in fields(Candidates)]
        return Candidates(*(np.concatenate([getattr(p, name) for p in parts]) for name in names))

    def take(self, places: Array | slice) -> Candidates:
        return Candidates(*(getattr(self, each.name)[places] for each in fields(Candidates)))

    def best(self) -> Candidates:
        return self.take(argmax_by_row(self.rows, self.net))


def argmax_by_row(rows: Array, scores: Array) -> Array:
    """The place of each row's highest score, in the order of the rows."""
    if (np.diff(rows) > 0).all():
        return np.arange(len(rows))
    order = np.lexsort((-scores, rows))
    return order[np.diff(rows[order], prepend=-1) > 0]


def local_ascent(
    inner: InnerProblem, starts: Candidates, multiplier: float, precision: float
) -> Candidates:
    """``precision`` is the relative change of a shift at which its ascent stops."""
    if not len(starts.rows):
        return starts
    method = _augmented_lagrangian if inner.facets else _within_box
    parts = blocks(len(starts.rows), 2 * inner.transport.rank + inner.facets)
    with np.errstate(all="ignore"):
        return Candidates.join(
            [method(inner, starts.take(part), multiplier, precision) for part in parts]
        )


def _within_box(
    inner: InnerProblem, starts: Candidates, multiplier: float, precision: float
) -> Candidates:
    rows = starts.rows

    def objective(places: Array, shifts: Array) -> tuple[Array, Array]:
        return inner.gradients(rows[places], shifts)

    shifts, loss = _ascend(inner, objective, rows, starts.shifts, multiplier, precision)
    net = loss - multiplier * inner.transport.cost(shifts)
    return Candidates(rows, shifts, starts.multipliers, loss, net)


def _augmented_lagrangian(
    inner: InnerProblem, starts: Candidates, multiplier: float, precision: float
) -> Candidates:
    """Shifts may overstep the support's facets, less with every pass."""
    rows, shifts, multipliers = starts.rows, starts.shifts.copy(), starts.multipliers.copy()
    spans = inner.transport.radius + lengths(shifts, 2)
    slopes = np.nan_to_num(lengths(inner.gradients(rows, shifts)[1], 2), posinf=0)
    penalties = _FIRST_PENALTY * np.maximum(slopes, inner.slope_norm or _TINY) / spans
    errors, live = np.full(len(rows), np.inf), np.arange(len(rows))

    def objective(live: Array, places: Array, trials: Array) -> tuple[Array, Array]:
        own = live[places]
        values, gradients = inner.gradients(rows[own], trials)
        excess = inner.excess(rows[own], trials)
        updated = np.maximum(multipliers[own] + penalties[own, None] * excess, 0)
        values = values - dots(updated, updated) / (2 * penalties[own])
        values[excess.max(axis=1) > spans[own]] = -np.inf  # the loss may outgrow the penalty
        return values, gradients - inner.excess_gradient(rows[own], trials, updated)

    def evaluated(shifts: Array) -> Candidates:
        loss = inner.values(rows, shifts)
        net = loss - multiplier * inner.transport.cost(shifts)
        return Candidates(rows, shifts, multipliers, loss, net)

    for _ in range(_MAX_PASSES):
        here = partial(objective, live)
        shifts[live] = _ascend(inner, here, rows[live], shifts[live], multiplier, precision)[0]
        excess, penalty = inner.excess(rows[live], shifts[live]), penalties[live, None]
        change = np.maximum(excess, -multipliers[live] / penalty)
        multipliers[live] = np.maximum(multipliers[live] + penalty * change, 0)
        error = np.abs(change).max(axis=1)
        penalties[live] *= np.where(error > errors[live] / _WANTED_DECREASE, _PENALTY_GROWTH, 1)
        errors[live] = error
        live = live[error > precision * (inner.transport.radius + lengths(shifts[live], 2))]
        if not len(live) or inner.is_late:
            break
    found, before = evaluated(inner.confine(rows, shifts)), evaluated(starts.shifts)
    worse = ~(found.net >= before.net - 25 * _ROUNDING * np.abs(before.loss))
    return Candidates.join([found, before]).take(np.arange(len(rows)) + len(rows) * worse)


def _ascend(
    inner: InnerProblem,
    objective: Callable[[Array, Array], tuple[Array, Array]],
    rows: Array,
    starts: Array,
    multiplier: float,
    precision: float,
) -> tuple[Array, Array]:
    """The last shifts, and the objective at each."""
    transport, typical = inner.transport, inner.slope_norm
    # A quadratic cost joins the smooth part, whose step sizes see how nearly the loss cancels it.
    cost_curvature = 2 * multiplier if transport.p == 2 == transport.norm else 0.0

    def measure(places: Array, shifts: Array) -> tuple[Array, Array, Array]:
        values, gradients = objective(places, shifts)
        if not np.isfinite(gradients).all():
            gradients = np.nan_to_num(gradients, posinf=_STEEP * typical, neginf=-_STEEP * typical)
        nets = values - multiplier * transport.cost(shifts)
        return values, nets, gradients - cost_curvature * shifts

    live, shifts = np.arange(len(rows)), starts.copy()
    down, up = (room[rows] for room in inner.rooms)
    values, nets, gradients = measure(live, shifts)
    found, found_values, means = shifts.copy(), values.copy(), nets.copy()
    steps, series, last = np.full(len(rows), np.inf), np.zeros(len(rows)), np.zeros_like(shifts)
    for count in range(1, _MAX_STEPS + 1):
        spans, slopes = transport.radius + lengths(shifts, 2), lengths(gradients, 2)
        natural = spans / np.maximum(slopes, typical or _TINY)
        if count == 1 and cost_curvature:
            steps = np.minimum(_FIRST_STEP * natural, 1 / cost_curvature)
        elif count == 1:
            steps = natural
        longest = _LONGEST_STEP * spans / np.maximum(slopes, _FLAT * typical or _TINY)
        steps = np.minimum(steps, longest)
        targets = shifts + steps[:, None] * gradients
        if cost_curvature:
            trials = np.clip(targets, -down, up)
        else:
            trials = proximal(transport, targets, steps * multiplier, down, up)
        summed = series > 0
        if summed.any():
            ahead = np.clip(shifts + series[:, None] * last, -down, up)[summed]
            free = np.zeros(len(ahead))
            trials[summed] = proximal(transport, ahead, free, down[summed], up[summed])
        new_values, new_nets, new_gradients = measure(live, trials)
        moves = trials - shifts
        squares, curvatures = dots(moves, moves), dots(moves, gradients - new_gradients)
        to_beat = np.where(summed, nets, means) - _ROUNDING * np.abs(values)
        taken = (new_nets >= to_beat) & (new_nets > -np.inf)
        done = ~summed & (squares <= (precision * spans) ** 2 * np.minimum(steps / natural, 1))
        done |= (spans > _FARTHEST * transport.radius) | (steps < _SHORTEST_STEP * natural)
        done |= count == _MAX_STEPS or (count >= _LATE_STEPS and inner.is_late)

        secant = np.where(curvatures > 0, squares / curvatures, np.inf)
        longer = np.minimum(secant, steps * np.where(curvatures > 0, _SECANT_GROWTH, _GROWTH))
        shorter = np.clip(secant, steps * _CUTS[0], steps * _CUTS[1])
        steps = np.where(summed, steps, np.where(taken, longer, shorter))
        if not cost_curvature:  # where the loss is convex, the moves form a geometric series
            rate = np.minimum(ratio(dots(moves, last), dots(last, last)), _RATES[1])
            steady = taken & ~summed & (curvatures <= 0) & (rate > _RATES[0]) & (count > 3)
            series = np.where(steady, rate / (1 - rate), 0.0)
            last = moves * (taken & ~summed)[:, None]
        shifts = np.where(taken[:, None], trials, shifts)
        gradients = np.where(taken[:, None], new_gradients, gradients)
        values, nets = np.where(taken, new_values, values), np.where(taken, new_nets, nets)
        means = np.where(np.isfinite(means), _HISTORY * means + (1 - _HISTORY) * nets, nets)
        if done.any():
            found[live], found_values[live] = shifts, values
            if done.all():
                break
            state = live, shifts, gradients, values, nets, means, steps, series, last, down, up
            live, shifts, gradients, values, nets, means, steps, series, last, down, up = (
                each[~done] for each in state
            )
    return found, found_values
