"""The global maximum of a quadratic in a Euclidean ball, for many rows with one curvature."""

import numpy as np

from wdro_cvx._backend.numerics import Array, lengths, ratio

_PRECISION = 1e-15  # of lengths in the unit ball: a few roundings
_HARD_CASE = 1e-14  # keeps the multiplier above the top curvature where no slope leads that way
_MAX_NEWTON_STEPS = 60  # a handful are usual; the bound holds after any number


def trust_region(
    curvatures: Array, slopes: Array, starts: Array, slack: Array
) -> tuple[Array, Array]:
    """Maximise Σ curvature·y² + 2·slope·y with ‖start + y‖² ≤ ‖start‖² + slack.

    The curvatures ascend. Any ν ≥ 0 above them all gives the bound
    ν·slack + Σ (slope − ν·start)² / (ν − curvature), and the least is exact (Moré and Sorensen
    1983). Returns that bound and the maximiser.
    """
    radii = np.maximum(np.sqrt(np.square(starts).sum(axis=1) + slack), _PRECISION)[:, None]
    least = max(curvatures[-1], 0.0)  # the constraint's multiplier is this plus ``extra``
    gaps, centred_slopes = least - curvatures, slopes - curvatures * starts
    extra = np.maximum((np.abs(centred_slopes) / radii - gaps).max(axis=1, keepdims=True), 0)
    if curvatures[-1] >= 0:
        extra = np.maximum(extra, _HARD_CASE * (least + lengths(slopes, 2)[:, None]))
    # 1/‖end‖ is concave in the multiplier, so Newton's method climbs to the root from below.
    for _ in range(_MAX_NEWTON_STEPS):
        ends = ratio(centred_slopes, gaps + extra)
        sizes = lengths(ends, 2)[:, None]
        outside = np.maximum(sizes / radii - 1, 0)
        if outside.max() < _PRECISION:
            break
        rate = ratio(ends**2, gaps + extra).sum(axis=1, keepdims=True)
        extra += ratio(outside * sizes**2, rate)

    left = slopes - (least + extra) * starts
    moves = ratio(left, gaps + extra)
    bound = (least + extra[:, 0]) * slack + (left * moves).sum(axis=1)
    if curvatures[-1] > 0:  # the maximum is on the sphere, even if no slope leads there
        rest = np.maximum(radii[:, 0] ** 2 - np.square(ends[:, :-1]).sum(axis=1), 0)
        ends[:, -1] = np.copysign(np.sqrt(rest), ends[:, -1])
        moves = ends - starts
    return bound, moves
