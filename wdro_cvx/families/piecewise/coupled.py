"""Inner maxima of a maximum of affine pieces in a polytope or an ellipsoid.

A piece's best move maximises gᵀu − λ‖u‖ᵖ subject to h − Gu ∈ K, a small conic program. Whatever
multipliers y ∈ K the solver returns, the gain is at most hᵀy + sup over r of ‖g − Gᵀy‖*·r − λrᵖ.
One y bounds its piece on every row and at every λ, so most pairs of row and piece need no solve.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from wdro_cvx._backend.direct import minimise
from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array, blocks, ratio
from wdro_cvx._backend.program import Program
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.families.piecewise.terms import FreeTerm
from wdro_cvx.proof.oracle import InnerMaxima
from wdro_cvx.proof.shift_limits import ShiftLimits, batch_size, corrected

# For p = 1, any excess of ‖g − Gᵀy‖* over λ makes the bound infinite. So the solver is given a λ
# that is lower by these margins, relative to λ and to ‖g‖*, which its residuals mostly stay within.
_MARGIN, _RESIDUAL = 2e-9, 1e-11
_SHORT, _LONG = 1e-4, 10  # moves between these, in their unit, are in the solver's best range
_LEAST_SLACK = 1e-9  # of the radius: less is a row's rounding on a facet, and is no unit
_FLAT = 1e-9  # a slope along a ray this small, beside ‖g‖*, is the solver's residual


class CoupledTerm(FreeTerm):
    def _recession(self) -> tuple[Array, Array]:
        """For p = 1, the steepest slope along a ray: the best move of length 1 in Gu ∈ −K."""
        transport, gradients = self._transport, self._gradients
        limits = ShiftLimits.of(transport, self._data[:1])
        # Multipliers that bound each piece: those of its steepest ray, and of its latest solve.
        self._known = np.zeros((2, len(gradients), len(limits.matrix)))
        rays, self._batch = np.zeros_like(gradients), batch_size(limits.matrix.size)
        if transport.p != 1 or transport.is_bounded:
            return np.zeros(len(gradients)), rays
        unit_ball = replace(transport, p=np.inf, radius=1.0)
        sloped = np.flatnonzero(self.slope_norms)
        for start in range(0, len(sloped), self._batch):
            pieces = sloped[start : start + self._batch]
            cone = replace(limits, offsets=np.zeros((len(pieces), len(limits.matrix))))
            rays[pieces], self._known[0, pieces] = _propose(unit_ball, cone, gradients[pieces], 0.0)
        rates = transport.slope_norm(gradients - limits.slopes(self._known[0]))
        return np.where(rates > _FLAT * self.slope_norms, rates * (1 + 4 * _MARGIN), 0.0), rays

    def maximise(self, multiplier: float) -> InnerMaxima:
        """The free maxima, corrected on the rows whose free move may leave the support."""
        free, chosen = self._by_block(multiplier)
        lengths = self._transport.free_length(self.slope_norms, multiplier)[chosen]
        is_held = (self._clearance < lengths) | np.isinf(lengths)
        held = np.flatnonzero(is_held)
        moves = np.empty((len(held), self._transport.rank))
        for part in blocks(len(held), sum(self._known.shape[1:])):
            rows = held[part]
            free.bound[rows], free.loss[rows], moves[part] = self._confined(rows, multiplier)
        free.cost[held] = self._transport.cost(moves)

        def shifts(rows: Array) -> Array:
            result = free.shifts(rows)
            result[is_held[rows]] = moves[np.searchsorted(held, rows[is_held[rows]])]
            return result

        return replace(free, shifts=shifts)

    def _confined(self, rows: Array, multiplier: float) -> tuple[Array, Array, Array]:
        """The bound, loss and shift. Each row tries the pieces whose bounds lead, ever more."""
        transport, data, values = self._transport, self._data[rows], self._pieces_on(rows)
        limits, every = ShiftLimits.of(transport, data), np.arange(len(rows))

        def bounds_by(y: Array, pieces: Array | slice) -> Array:
            gains = self._transport.largest_gain(
                self._gradients[pieces] - limits.slopes(y), multiplier
            )
            return values[pieces] + y @ limits.offsets.T + gains[:, None]

        bounds = values + self._transport.largest_gain(self._gradients, multiplier)[:, None]
        for y in self._known:
            np.fmin(bounds, bounds_by(y, slice(None)), out=bounds)
        loss, shifts = values.max(axis=0), np.zeros((len(rows), transport.rank))
        net, untried, width = loss.copy(), bounds > values, 1.0
        while (untried := untried & (bounds > net)).any() and not self._options.is_late:
            ranked = np.argsort(np.where(untried, -bounds, np.inf), axis=0)[: int(width)]
            chosen = untried[ranked, every]
            pending = ranked[chosen], chosen.nonzero()[1]
            untried[pending], width = False, 1.5 * width
            while (
                may_win := bounds[pending] > net[pending[1]]
            ).any() and not self._options.is_late:
                k, i = (each[may_win][: self._batch] for each in pending)
                pending = pending[0][may_win][self._batch :], pending[1][may_win][self._batch :]
                own, gradients = limits.take(i), self._gradients[k]
                moves, y = _best_moves(
                    transport, own, gradients, multiplier, self._options.deadline
                )
                y = self._dual_feasible(y, k, own, multiplier)
                gains = self._transport.largest_gain(gradients - own.slopes(y), multiplier)
                gains += (y * own.offsets).sum(axis=1)
                bounds[k, i] = np.fmin(bounds[k, i], values[k, i] + gains)
                self._known[1, k], pieces = y, np.unique(k)
                bounds[pieces] = np.fmin(bounds[pieces], bounds_by(self._known[1, pieces], pieces))

                moves = transport.confine(data[i], moves)
                after = values[k, i] + (moves * gradients).sum(axis=1)
                offers = after - multiplier * transport.cost(moves)
                np.maximum.at(net, i, offers)
                won = offers == net[i]
                loss[i[won]], shifts[i[won]] = after[won], moves[won]
        return np.maximum(bounds.max(axis=0), net), loss, shifts

    def _dual_feasible(self, y: Array, k: Array, limits: ShiftLimits, multiplier: float) -> Array:
        """For p = 1, y mixed with the multipliers of the steepest ray until ‖g − Gᵀy‖* ≤ λ."""
        transport, of_ray = self._transport, self._known[0, k]
        if transport.p != 1 or transport.is_bounded:
            return y
        if limits.is_linear and multiplier < _FLAT * self.slope_norms.max():
            # So small a λ is lost in the solver's residual, and the ray's bound is a poor one.
            y = _refined(y, limits, self._gradients[k], transport)
        own, least = (
            transport.slope_norm(self._gradients[k] - limits.slopes(each)) for each in (y, of_ray)
        )
        excess = np.maximum(own - multiplier * (1 - _RESIDUAL), 0)
        return y + np.clip(ratio(excess, own - least), 0, 1)[:, None] * (of_ray - y)


def _refined(y: Array, limits: ShiftLimits, gradients: Array, transport: Transport) -> Array:
    """y ≥ 0 after a least-norm step towards Gᵀy = g, which changes small entries by little."""
    residuals, roots = gradients - limits.slopes(y), np.sqrt(y)
    steps = residuals[:, None] @ np.linalg.pinv(roots[:, :, None] * limits.matrix)
    moved = np.maximum(y + roots * steps[:, 0], 0)
    before, after = map(transport.slope_norm, (residuals, gradients - limits.slopes(moved)))
    return np.where((after < before)[:, None], moved, y)


def _best_moves(
    transport: Transport, limits: ShiftLimits, gradients: Array, multiplier: float, deadline: float
) -> tuple[Array, Array]:
    """Each row's shift and multipliers. A free move that stays inside needs no solver."""
    lengths = transport.free_length(transport.slope_norm(gradients), multiplier)
    is_finite = np.isfinite(lengths)
    shifts = np.where(is_finite, lengths, 0)[:, None] * transport.steepest(gradients)
    y = np.zeros(limits.offsets.shape)
    if len(held := np.flatnonzero(~(is_finite & limits.allow(shifts)))):
        shifts[held], y[held] = _propose(
            transport, limits.take(held), gradients[held], multiplier, deadline
        )
    return shifts, y


def _propose(
    transport: Transport,
    limits: ShiftLimits,
    gradients: Array,
    multiplier: float,
    deadline: float = np.inf,
) -> tuple[Array, Array]:
    """The solver's shifts and multipliers.

    It is accurate where the best move is about one unit long. So a move that comes out far longer
    or shorter than was guessed is solved for again, with that length as the unit.
    """
    free = transport.free_length(transport.slope_norm(gradients), multiplier)
    least = _LEAST_SLACK * transport.radius
    units = np.minimum(free, limits.typical_slack(least) or transport.radius)
    shifts, y = _solve(transport, limits, gradients, multiplier, units, deadline)
    nearest = np.where(limits.offsets > least, limits.offsets, np.inf).min(axis=1, initial=np.inf)
    found = np.minimum(np.maximum(transport.length(shifts), np.minimum(nearest, units)), free)
    if len(rows := np.flatnonzero((found > _LONG * units) | (found < _SHORT * units))):
        again = limits.take(rows), gradients[rows], multiplier, found[rows], deadline
        shifts[rows], y[rows] = _solve(transport, *again)
    return shifts, y


def _solve(
    transport: Transport,
    limits: ShiftLimits,
    gradients: Array,
    multiplier: float,
    units: Array,
    deadline: float,
) -> tuple[Array, Array]:
    p, count, sizes = transport.p, len(gradients), transport.slope_norm(gradients)
    program = Program(1)
    shifts = program.new(gradients.size)
    read_multipliers = limits.impose(program, shifts, units)
    objective = shifts * (-gradients / sizes[:, None])
    if p == np.inf:
        program.bound_norms(shifts, Linear.constant(transport.radius / units), transport.norm)
    else:
        prices = multiplier * units ** (p - 1) / sizes
        costs = lengths = program.norms(shifts, count, transport.norm)
        if p == 1:
            prices = np.maximum(prices * (1 - _MARGIN) - _RESIDUAL, prices / 2)
        else:
            costs = program.new(count)
            program.power(costs, Linear.constant(np.ones(count)), lengths, 1 / p)
        objective = Linear.stack([objective, costs * prices])
    answer = minimise(program, objective, deadline)
    moves = shifts(answer.x).reshape(count, -1) * units[:, None]
    return corrected(moves, limits), read_multipliers(answer) * sizes[:, None]
