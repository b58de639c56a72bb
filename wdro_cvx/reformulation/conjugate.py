"""The conjugate of the transport cost: what an affine piece gains from its worst move.

Programs hold μ = λρᵖ⁻¹ in place of λ. It has the units of a slope whatever p is, and stays of
order 1 as the radius ρ shrinks.
"""

import numpy as np

from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.program import Program
from wdro_cvx.ambiguity.transport import Transport


def in_shift(slopes: Linear, transport: Transport) -> Linear:
    """Runs of slopes in ξ, as slopes in the shift."""
    if transport.scale.ndim == 2:
        return slopes.times(transport.scale)
    return slopes * np.tile(transport.scale, slopes.height // transport.size)


def cost_conjugate(
    program: Program, gradients: Linear, transport: Transport, mu: Linear, reach: float = np.inf
) -> Linear:
    """At least sup over ‖u‖ ≤ reach of gᵀu − λ‖u‖ᵖ, for each run g of ``gradients``.

    With no limit on ‖u‖ it is 0 subject to ‖g‖* ≤ λ for p = 1 (Esfahani and Kuhn 2018, theorem
    4.2), ρ‖g‖* for p = inf, and between them (1 − 1/p)·‖g‖*^q / (pλ)^(q − 1), where
    1/p + 1/q = 1 (Kuhn, Esfahani, Nguyen and Shafieezadeh-Abadeh 2019, theorem 8). A limit has a
    multiplier ν ≥ 0, which is taken off ‖g‖* and adds ν·reach. μ is shared, or one for each g.
    """
    count, p, radius = gradients.height // transport.rank, transport.p, transport.radius
    if radius == 0:
        return Linear.zeros(count)
    dual = transport.dual_norm
    if p == np.inf:
        return program.norms(gradients, count, dual) * min(radius, reach)
    nu = Linear.zeros(count) if reach == np.inf else program.new(count, nonneg=True)
    at_limit = nu if reach == np.inf else nu * reach
    if p == 1:
        program.bound_norms(gradients, nu + mu, dual)
        return at_limit
    slope, gain = program.new(count), program.new(count)
    program.bound_norms(gradients, nu + slope, dual)
    if p == 2:
        program.rotated(mu, gain, slope)
    else:
        program.power(
            mu.tile(count // mu.height), gain * (p / (p - 1)), slope * p ** (-1 / p), 1 / p
        )
    return at_limit + gain * radius
