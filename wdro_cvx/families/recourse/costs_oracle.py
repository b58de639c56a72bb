"""Inner maxima of a second stage with uncertain costs, which is concave in ξ.

With the stage's dual in its place, a row's problem is to maximise πᵀr + gᵀu − λ‖u‖ᵖ subject to
Wᵀπ ≤ q(ξ + scale·u) and the support: a conic program. Its solver only proposes. The multipliers of
those rows are a second stage y, whose cost is an affine function above the loss, and that one's
inner maximum is the bound.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from wdro_cvx._backend.direct import minimise
from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array, product, ratio
from wdro_cvx._backend.program import Program
from wdro_cvx._backend.simplex import FEASIBILITY
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.errors import UnsupportedLossError
from wdro_cvx.families.recourse.infeasible import InfeasibleOutcome
from wdro_cvx.families.recourse.slopes import axes
from wdro_cvx.families.recourse.structure import FixedStage
from wdro_cvx.proof.bounds import SearchOptions
from wdro_cvx.proof.model import Case
from wdro_cvx.proof.oracle import InnerMaxima
from wdro_cvx.proof.shift_limits import ShiftLimits, batch_size, corrected

# For p = 1, any excess of a slope over λ makes the bound infinite. So the solver is given a λ that
# is lower by this share, which its residuals mostly stay within.
_MARGIN = 1e-8
_SHORTER = 1 - 1e-8  # a move that ends where the stage is just bounded must not pass that point


class UncertainCostsOracle:
    attains = True

    def __init__(
        self, case: Case, v: Array, data: Array, transport: Transport, options: SearchOptions
    ) -> None:
        stages = case.structure.stages
        self._stages = [_Stage(case, each.at(v), data, transport, options) for each in stages]
        self.growth_rate = max(each.growth_rate for each in self._stages)
        self.slope_norm = max(each.slope_norm for each in self._stages)

    def recession_directions(self) -> Array:
        return max(self._stages, key=lambda each: each.growth_rate).rays

    def maximise(self, multiplier: float) -> InnerMaxima:
        parts = zip(*(each.maximise(multiplier) for each in self._stages), strict=True)
        bounds, losses, costs, shifts = map(np.array, parts)
        best = (losses - multiplier * costs).argmax(axis=0), np.arange(losses.shape[1])
        return InnerMaxima(bounds.max(axis=0), losses[best], costs[best], shifts[best].__getitem__)


class _Stage:
    """A bound is held as a height and a gradient for each row: the loss is below that plane."""

    def __init__(
        self,
        case: Case,
        fixed: FixedStage,
        data: Array,
        transport: Transport,
        options: SearchOptions,
    ) -> None:
        self._fixed, self._data, self._transport, self._options = fixed, data, transport, options
        self._losses, y, _ = fixed.solve(data)
        if (self._losses == np.inf).any():
            raise InfeasibleOutcome(case, data[self._losses == np.inf], transport.size)
        if (self._losses == -np.inf).any():
            raise UnsupportedLossError(
                f"The second stage is unbounded below at the sample {data[self._losses.argmin()]}. "
                "Bound its variables."
            )
        steps, self._costs = axes(transport, data.shape[1]), fixed.stage.costs_at(data)
        self._rates = fixed.stage.costs.slopes(np.ones(1)).reshape(-1, data.shape[1]) @ steps.T
        self._gradient, self._limits = steps @ fixed.slope, ShiftLimits.of(transport, data)
        reach = transport.radius * transport.slope_norm(self._rates)
        self._programs = fixed.stage.programs.for_costs(np.abs(self._costs) + reach)
        self._sides, self._terms = fixed.sides(data)
        sizes = np.abs(y / self._programs.column_units)
        sides = np.abs(self._sides / self._programs.row_units)
        self._size = sizes.max(initial=0) or np.median(sides[sides > 0] if sides.any() else 1.0)
        self._planes = [(self._losses, self._gradient + y @ self._rates)]
        self.slope_norm = float(transport.slope_norm(self._planes[0][1]).max())
        self.growth_rate, self.rays = 0.0, np.zeros((0, transport.rank))
        if transport.p == 1 and not transport.is_bounded and self.slope_norm:
            self._find_growth()

    def _find_growth(self) -> None:
        """The best move of length 1 in the support's recession cone, with q(ξ) left out."""
        transport, limits = self._transport, self._limits
        cone = replace(limits, offsets=0 * limits.offsets)
        rays, *plane = self._propose(replace(transport, p=np.inf), cone, 0 * self._costs, 0.0)
        rates = transport.slope_norm(plane[1])
        own = transport.slope_norm(self._planes[0][1])
        is_worse = (own < rates) | ~np.isfinite(plane[0])
        heights = np.where(is_worse, self._losses, plane[0])
        self._planes.append((heights, np.where(is_worse[:, None], self._planes[0][1], plane[1])))
        rates = np.where(is_worse, own, rates)
        self.growth_rate = float(rates.max() * (1 + 4 * _MARGIN))
        self.rays = rays[[rates.argmax()]]

    def maximise(self, multiplier: float) -> tuple[Array, Array, Array, Array]:
        """Each row's bound; and the loss, the cost and the shift of its best move."""
        transport, data, planes = self._transport, self._data, list(self._planes)
        if not (transport.radius and self.slope_norm):
            return self._losses, self._losses, 0 * self._losses, np.zeros(planes[0][1].shape)
        shifts, heights, gradients = self._propose(transport, self._limits, self._costs, multiplier)
        if len(planes) > 1:  # mix in enough of the flattest plane to bring the slope below λ
            own, least = (transport.slope_norm(each) for each in (gradients, planes[1][1]))
            excess = np.maximum(own - multiplier * (1 - _MARGIN / 100), 0)
            share = np.clip(ratio(excess, own - least), 0, 1)
            heights = product(1 - share, heights) + share * planes[1][0]
            gradients = gradients + share[:, None] * (planes[1][1] - gradients)
        bounds = [
            h + self._transport.largest_gain(g, multiplier)
            for h, g in (*planes, (heights, gradients))
        ]
        shifts = transport.confine(data, shifts * _SHORTER)
        losses = self._fixed.solve(transport.moved(data, shifts)).values
        stays = ~(losses - multiplier * transport.cost(shifts) > self._losses)
        losses[stays], shifts[stays] = self._losses[stays], 0
        costs = transport.cost(shifts)
        return (
            np.maximum(np.min(bounds, axis=0), losses - multiplier * costs),
            losses,
            costs,
            shifts,
        )

    def _propose(
        self, transport: Transport, limits: ShiftLimits, costs: Array, multiplier: float
    ) -> tuple[Array, Array, Array]:
        """Shifts, and planes whose height is infinite where the solver's y is not feasible."""
        count, programs = len(costs), self._programs
        shifts, z = np.zeros((count, transport.rank)), np.zeros(limits.offsets.shape)
        y = np.full(costs.shape, np.nan)
        batch = batch_size(programs.matrix.nnz + limits.matrix.size)
        for rows in (slice(start, start + batch) for start in range(0, count, batch)):
            if not self._options.is_late:
                own = limits.take(rows), costs[rows], self._sides[rows]
                shifts[rows], y[rows], z[rows] = self._solve(transport, *own, multiplier)
        y = np.where(programs.nonneg, np.maximum(y, 0), y)
        missed = self._sides - y @ programs.matrix.T
        terms = self._terms + np.abs(y) @ abs(programs.matrix).T + self._size * programs.row_units
        is_met = np.where(programs.equal, np.abs(missed), missed) <= FEASIBILITY * terms
        heights = (
            self._data @ self._fixed.slope + self._fixed.offset + (self._costs * y).sum(axis=1)
        )
        heights += (z * self._limits.offsets).sum(axis=1)
        gradients = self._gradient + np.nan_to_num(y) @ self._rates - limits.slopes(z)
        return shifts, np.where(is_met.all(axis=1) & ~np.isnan(heights), heights, np.inf), gradients

    def _solve(
        self,
        transport: Transport,
        limits: ShiftLimits,
        costs: Array,
        sides: Array,
        multiplier: float,
    ) -> tuple[Array, Array, Array]:
        """u, y and the support's multipliers. The problem is posed in units that make it near 1."""
        programs, count, p = self._programs, len(costs), transport.p
        length = float(transport.free_length(np.array(self.slope_norm), multiplier)) or np.inf
        natural = max(transport.radius, transport.spread(self._data))
        length = min(length, limits.typical_slack() or np.inf, np.inf if p > 1 else natural)
        y_units = programs.column_units * self._size
        reach = length * transport.slope_norm(self._rates)
        unit = ((np.abs(costs) + reach) * y_units).max(initial=0) or length * self.slope_norm

        program, identity = Program(1), sp.eye_array(count)
        shifts, duals = program.new(count * transport.rank), program.new(sides.size)
        slacks = program.new(count * programs.nonneg.sum(), nonneg=True)
        rates = sp.csr_array(self._rates * (length * y_units / unit)[:, None])
        rows = Linear.of(sp.kron(identity, programs.scaled.T, format="coo"), duals.cols)
        rows += slacks.place(np.flatnonzero(np.tile(programs.nonneg, count)), costs.size)
        rows -= Linear.of(sp.kron(identity, rates, format="coo"), shifts.cols)
        program.zero(rows - costs * y_units / unit)
        program.nonpositive(-duals.take(np.flatnonzero(np.tile(~programs.equal, count))))
        read_multipliers = limits.impose(program, shifts, np.full(count, length))
        objective = [
            duals * (-sides / programs.row_units / self._size),
            shifts * np.tile(-self._gradient * length / unit, count),
        ]
        if p == np.inf:
            longest = Linear.constant(np.full(count, transport.radius / length))
            program.bound_norms(shifts, longest, transport.norm)
        else:
            charges = lengths = program.norms(shifts, count, transport.norm)
            if p > 1:
                charges = program.new(count)
                program.power(charges, Linear.constant(np.ones(count)), lengths, 1 / p)
            objective.append(charges * (multiplier * (1 - _MARGIN * (p == 1)) * length**p / unit))
        answer = minimise(program, Linear.stack(objective), self._options.deadline)
        moves = corrected(shifts(answer.x).reshape(count, -1) * length, limits)
        y = answer.duals[: costs.size].reshape(costs.shape) * y_units
        return moves, y, read_multipliers(answer) * (unit / length)
