"""The bound that an affine decision rule gives, checked in numpy."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from wdro_cvx._backend.numerics import Array, lengths, ratio
from wdro_cvx._backend.simplex import FEASIBILITY, LinearPrograms
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.families.recourse.slopes import axes
from wdro_cvx.families.recourse.structure import FixedStage
from wdro_cvx.proof.shift_limits import ShiftLimits


@dataclass(frozen=True, eq=False)
class AffineRule:
    """For each row of data, y = start + slopes·u + rates·‖u‖ᵖ after a shift u.

    The multipliers are the support's: for each row of ``all_rows``, and some for the cost.
    """

    data: Array
    transport: Transport
    start: Array  # (n, k)
    slopes: Array  # (n, k, rank)
    rates: Array  # (n, k)
    row_multipliers: Array  # (n, rows, limits)
    cost_multipliers: list[Array]  # each (n, limits)


def all_rows(programs: LinearPrograms) -> sp.csr_array:
    """W, and below it the rows that keep entries of y at least 0."""
    signs = sp.eye_array(len(programs.nonneg), format="csr")[programs.nonneg]
    return sp.csr_array(sp.vstack([programs.matrix, signs]))


def rule_bound(rule: AffineRule, fixed: FixedStage, multiplier: float) -> Array:
    """At least each row's inner maximum: a feasible second stage costs no less than the best.

    A row's bound is infinite unless its rule meets every constraint at every shift, to within
    ``FEASIBILITY`` of the terms, and as much again for each budget's worth of transport.
    """
    transport, data, programs = rule.transport, rule.data, fixed.stage.programs
    limits, steps = ShiftLimits.of(transport, data), axes(transport, data.shape[1])

    def gains(gradients: Array, multipliers: Array, duals: Array) -> Array:
        """At least gᵀu − λ‖u‖ᵖ in the support, by weak duality; (n, forms)."""
        duals = np.maximum(duals, 0) if limits.is_linear else _in_cone(duals)
        left = transport.slope_norm(gradients - duals @ limits.matrix)
        free = transport.free_gain(left, np.maximum(multipliers, 0))
        heights = (duals * limits.offsets[:, None]).sum(axis=2)
        return np.where(multipliers >= 0, heights + free, np.inf)

    matrix = all_rows(programs)
    signs = matrix.shape[0] - len(programs.equal)
    sides, terms = (np.pad(each, ((0, 0), (0, signs))) for each in fixed.sides(data))
    wanted = np.pad(fixed.slopes @ steps.T, ((0, signs), (0, 0)))
    units = np.append(programs.row_units, programs.column_units[programs.nonneg])
    size = np.abs(rule.start) + transport.radius * transport.slope_norm(rule.slopes)
    largest = (size / programs.column_units).max(initial=0)
    allowed = FEASIBILITY * (terms + size @ abs(matrix).T + largest * units)
    extra = ratio(allowed * (transport.p < np.inf), transport.budget)
    gradients = wanted - np.stack([matrix @ each for each in rule.slopes])
    missed, rates = sides - rule.start @ matrix.T, rule.rates @ matrix.T
    worst = missed + gains(gradients, rates + extra, rule.row_multipliers)
    reverse = -missed + gains(-gradients, extra - rates, 0 * rule.row_multipliers)
    worst = np.where(np.pad(programs.equal, (0, signs)), np.maximum(worst, reverse), worst)

    gradient = (steps @ fixed.slope + programs.costs @ rule.slopes)[:, None]
    left = multiplier - (rule.rates @ programs.costs)[:, None]
    gain = np.min([gains(gradient, left, each[:, None]) for each in rule.cost_multipliers], axis=0)
    bounds = data @ fixed.slope + fixed.offset + rule.start @ programs.costs + gain[:, 0]
    return np.where((worst <= allowed).all(axis=1), bounds, np.inf)


def _in_cone(duals: Array) -> Array:
    return np.concatenate([lengths(duals[..., 1:], 2)[..., None], duals[..., 1:]], axis=-1)
