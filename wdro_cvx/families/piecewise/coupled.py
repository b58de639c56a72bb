"""The best move of an affine loss inside a polytope or an ellipsoid, by a small conic program.

The solver only proposes. Its multipliers give a bound, and its duals a move, that we evaluate.
"""

from dataclasses import replace

import numpy as np

from wdro_cvx._backend.direct import minimise
from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array, product
from wdro_cvx._backend.program import Program
from wdro_cvx.ambiguity.regions import CoupledRegion, PolytopeRegion
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.reformulation.conjugate import cost_conjugate, in_shift, push

_MARGIN = 2e-9  # for p = 1, solving at a multiplier this much lower absorbs the solver's residuals
_BATCH = 256


def growth_rate_within(
    transport: Transport, coupled: CoupledRegion, gradient: Array
) -> tuple[float, Array]:
    """For p = 1: the steepest slope along a ray that stays inside, and that ray."""
    slope_norm = float(transport.slope_norm(gradient))
    if transport.is_bounded or slope_norm == 0 or not isinstance(coupled, PolytopeRegion):
        return 0.0, np.zeros_like(gradient)
    program, normals = Program(1), transport.pull(coupled.normals)
    normals = normals / (np.abs(normals).max() or 1.0)
    multipliers, left = program.new(len(normals), nonneg=True), program.new(len(gradient))
    program.zero(-multipliers.times(normals) - left + gradient / slope_norm)
    answer = minimise(program, program.norms(left, 1, transport.dual_norm))
    rest = gradient / slope_norm - np.maximum(multipliers(answer.x), 0) @ normals
    share = float(transport.slope_norm(rest))
    return (share * slope_norm * (1 + 4 * _MARGIN) if share > 1e-9 else 0.0), answer.duals


def moves_within(
    transport: Transport, coupled: CoupledRegion, data: Array, gradient: Array, multiplier: float
) -> tuple[Array, Array]:
    """For each row, a bound on the gain net of cost, and a shift that nearly earns it."""
    parts = [
        _solve(transport, coupled, data[start : start + _BATCH], gradient, multiplier)
        for start in range(0, len(data), _BATCH)
    ]
    return np.concatenate([bound for bound, _ in parts]), np.vstack([move for _, move in parts])


def _solve(
    transport: Transport, coupled: CoupledRegion, data: Array, gradient: Array, multiplier: float
) -> tuple[Array, Array]:
    points, p = data[:, : transport.size], transport.p
    slope_norm, stride = float(transport.slope_norm(gradient)), np.abs(transport.scale).max()
    if isinstance(coupled, PolytopeRegion):
        across = np.abs(coupled.excess(points)).max() / stride or transport.radius
    else:
        across = np.abs(coupled.shape).max() / stride
    free = float(transport.free_length(np.array(slope_norm), multiplier))
    unit = free if p == np.inf else min(free, across)
    mu = 0.0 if p == np.inf else multiplier * unit ** (p - 1) / slope_norm
    if p == 1:
        mu = max(mu * (1 - _MARGIN) - 1e-11, mu / 2)

    program = Program(1)
    pushed, left = push(program, coupled, points), program.new(len(points) * len(gradient))
    wanted = np.tile(gradient / slope_norm, len(points))
    program.zero(-in_shift(pushed.slopes, transport) * (1 / stride) - left + wanted)
    regulariser = cost_conjugate(
        program, left, replace(transport, radius=1.0), Linear.constant([mu])
    )
    answer = minimise(program, regulariser + pushed.heights * (1 / (stride * unit)))

    slopes, heights = (part * (slope_norm / stride) for part in pushed.at(answer.x))
    rest = transport.slope_norm(gradient - transport.pull(slopes))
    gains = transport.free_gain(rest, multiplier)
    if transport.is_bounded and p < np.inf:
        # No move is longer than the support is wide, which caps the harm of a residual.
        gains = np.minimum(
            gains, product(np.maximum(rest - multiplier * (p == 1), 0), transport.widest)
        )
    return heights + gains, transport.confine(data, unit * answer.duals.reshape(len(points), -1))
