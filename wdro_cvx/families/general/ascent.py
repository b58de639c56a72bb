"""Local maxima of loss − multiplier·cost from many starts at once, by proximal gradient steps."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import partial

import numpy as np

from wdro_cvx._backend.numerics import Array, blocks, lengths, ratio
from wdro_cvx.families.general.inner_problem import InnerProblem, dots
from wdro_cvx.families.general.proximal import proximal

_MAX_STEPS = 300
_MAX_PASSES = 20  # updates of a coupled's multipliers
_FARTHEST = 1e15  # radii; a climber that gets there has shown that the multiplier is too low


@dataclass(frozen=True, eq=False)
class Candidates:
    """Allowed shifts, any number for each row."""

    rows: Array
    shifts: Array
    multipliers: Array  # of the coupled's constraints
    loss: Array
    net: Array  # of the cost at the last multiplier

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
        return self.take(leaders(self.rows, self.net))


def leaders(rows: Array, scores: Array) -> Array:
    """The place of each row's support_function score, in the order of the rows."""
    if (np.diff(rows) > 0).all():
        return np.arange(len(rows))
    order = np.lexsort((-scores, rows))
    return order[np.diff(rows[order], prepend=-1) > 0]


def local_ascent(
    inner: InnerProblem, starts: Candidates, multiplier: float, precision: float
) -> Candidates:
    """``precision`` is the relative change of a shift at which its climber stops."""
    method = _constrained if inner.facets else _unconstrained
    parts = blocks(len(starts.rows), 2 * inner.transport.rank + inner.facets)
    with np.errstate(all="ignore"):
        return Candidates.join(
            [method(inner, starts.take(p), multiplier, precision) for p in parts]
        )


def _settled(
    inner: InnerProblem, rows: Array, shifts: Array, push: Array, multiplier: float
) -> Candidates:
    loss = inner.slopes(rows, shifts)[0]
    return Candidates(rows, shifts, push, loss, loss - multiplier * inner.transport.cost(shifts))


def _unconstrained(
    inner: InnerProblem, starts: Candidates, multiplier: float, precision: float
) -> Candidates:
    rows = starts.rows

    def objective(places: Array, shifts: Array) -> tuple[Array, Array]:
        return inner.slopes(rows[places], shifts)

    shifts, loss = _ascend(inner, objective, rows, starts.shifts, multiplier, precision)
    net = loss - multiplier * inner.transport.cost(shifts)
    return Candidates(rows, shifts, starts.multipliers, loss, net)


def _constrained(
    inner: InnerProblem, starts: Candidates, multiplier: float, precision: float
) -> Candidates:
    """An augmented Lagrangian: candidates may overstep a coupled, less with every pass."""
    rows, shifts, multipliers = starts.rows, starts.shifts.copy(), starts.multipliers.copy()
    spans = inner.transport.radius + lengths(shifts, 2)
    slopes = np.nan_to_num(lengths(inner.slopes(rows, shifts)[1], 2), posinf=0)
    stiffness = 10 * np.maximum(slopes, inner.slope_norm or 1.0) / spans
    errors, live = np.full(len(rows), np.inf), np.arange(len(rows))

    def objective(live: Array, places: Array, trials: Array) -> tuple[Array, Array]:
        own = live[places]
        values, gradients = inner.slopes(rows[own], trials)
        excess = inner.excess(rows[own], trials)
        forces = np.maximum(multipliers[own] + stiffness[own, None] * excess, 0)
        values = values - dots(forces, forces) / (2 * stiffness[own])
        values[excess.max(axis=1) > spans[own]] = -np.inf  # the loss may outgrow the penalty
        return values, gradients - inner.push(rows[own], trials, forces)

    for _ in range(_MAX_PASSES):
        here = partial(objective, live)
        shifts[live] = _ascend(inner, here, rows[live], shifts[live], multiplier, precision)[0]
        excess, stiff = inner.excess(rows[live], shifts[live]), stiffness[live, None]
        change = np.maximum(excess, -multipliers[live] / stiff)
        multipliers[live] = np.maximum(multipliers[live] + stiff * change, 0)
        error = np.abs(change).max(axis=1)
        stiffness[live] *= np.where(error > errors[live] / 4, 5, 1)
        errors[live] = error
        live = live[error > precision * (inner.transport.radius + lengths(shifts[live], 2))]
        if not len(live):
            break
    found = _settled(inner, rows, inner.confine(rows, shifts), multipliers, multiplier)
    before = _settled(inner, rows, starts.shifts, multipliers, multiplier)
    worse = ~(found.net >= before.net - 1e-14 * np.abs(before.loss))
    return Candidates.join([found, before]).take(np.arange(len(rows)) + len(rows) * worse)


def _ascend(
    inner: InnerProblem,
    objective: Callable[[Array, Array], tuple[Array, Array]],
    rows: Array,
    starts: Array,
    multiplier: float,
    precision: float,
) -> tuple[Array, Array]:
    """The shifts and their objectives. Step sizes are Barzilai and Borwein's."""
    transport, typical = inner.transport, inner.slope_norm
    # A quadratic cost is left to the step sizes, which then see how nearly the loss cancels it.
    spring = 2 * multiplier if transport.p == 2 == transport.norm else 0.0

    def measure(places: Array, shifts: Array) -> tuple[Array, Array, Array]:
        values, gradients = objective(places, shifts)
        if not np.isfinite(gradients).all():
            gradients = np.nan_to_num(gradients, posinf=1e6 * typical, neginf=-1e6 * typical)
        return values, values - multiplier * transport.cost(shifts), gradients - spring * shifts

    live, shifts = np.arange(len(rows)), starts.copy()
    down, up = (room[rows] for room in inner.rooms)
    values, nets, gradients = measure(live, shifts)
    found, found_values, records = shifts.copy(), values.copy(), nets.copy()
    steps, leaps, last = np.full(len(rows), np.inf), np.zeros(len(rows)), np.zeros_like(shifts)
    for count in range(_MAX_STEPS):
        spans, slopes = transport.radius + lengths(shifts, 2), lengths(gradients, 2)
        natural = spans / np.maximum(slopes, typical or 1e-100)
        if count == 0:
            steps = np.minimum(4 * natural, 1 / spring) if spring else natural
        steps = np.minimum(steps, 1e3 * spans / np.maximum(slopes, 1e-9 * typical or 1e-100))
        targets = shifts + steps[:, None] * gradients
        if spring:
            trials = np.clip(targets, -down, up)
        else:
            trials = proximal(transport, targets, steps * multiplier, down, up)
        leaping = leaps > 0
        if leaping.any():
            ahead = np.clip(shifts + leaps[:, None] * last, -down, up)[leaping]
            free = np.zeros(len(ahead))
            trials[leaping] = proximal(transport, ahead, free, down[leaping], up[leaping])
        new_values, new_nets, new_gradients = measure(live, trials)
        moves = trials - shifts
        squares, curvatures = dots(moves, moves), dots(moves, gradients - new_gradients)
        taken = (new_nets >= np.where(leaping, nets, records) - 4e-16 * np.abs(values)) & (
            new_nets > -np.inf
        )
        done = ~leaping & (squares <= (precision * spans) ** 2 * np.minimum(steps / natural, 1))
        done |= (spans > _FARTHEST * transport.radius) | (steps < 1e-15 * natural)

        secant = np.where(curvatures > 0, squares / curvatures, np.inf)
        longer, shorter = np.minimum(secant, 8 * steps), np.clip(secant, steps / 30, steps / 3)
        longer = np.where(curvatures > 0, np.minimum(secant, 1e3 * steps), longer)
        steps = np.where(leaping, steps, np.where(taken, longer, shorter))
        if not spring:  # where the loss is convex, the moves form a geometric series: sum it
            rate = np.minimum(ratio(dots(moves, last), dots(last, last)), 0.98)
            steady = taken & ~leaping & (curvatures <= 0) & (rate > 0.2) & (count > 2)
            leaps = np.where(steady, rate / (1 - rate), 0.0)
            last = moves * (taken & ~leaping)[:, None]
        shifts = np.where(taken[:, None], trials, shifts)
        gradients = np.where(taken[:, None], new_gradients, gradients)
        values, nets = np.where(taken, new_values, values), np.where(taken, new_nets, nets)
        # A step must beat a running mean of the past, not the last: these steps need the slack.
        records = np.where(np.isfinite(records), 0.7 * records + 0.3 * nets, nets)
        if done.any() or count == _MAX_STEPS - 1:
            found[live], found_values[live] = shifts, values
            if done.all():
                break
            state = live, shifts, gradients, values, nets, records, steps, leaps, last, down, up
            live, shifts, gradients, values, nets, records, steps, leaps, last, down, up = (
                each[~done] for each in state
            )
    return found, found_values
