"""The global maximum of a quadratic in a Euclidean ball, for many rows with one curvature."""

import numpy as np

from wdro_cvx._backend.numerics import Array, lengths, ratio


def trust_region(
    curvatures: Array, slopes: Array, starts: Array, room: Array
) -> tuple[Array, Array]:
    """Maximise Σ curvature·y² + 2·slope·y with ‖start + y‖² ≤ ‖start‖² + room.

    The curvatures ascend. Returns a dual bound, which holds wherever the iteration stopped, and
    the maximiser (Moré and Sorensen 1983).
    """
    radii = np.maximum(np.sqrt(np.square(starts).sum(axis=1) + room), 1e-15)[:, None]
    least = max(curvatures[-1], 0.0)  # the constraint's multiplier is this plus ``extra``
    gaps, pulls = least - curvatures, slopes - curvatures * starts
    extra = np.maximum((np.abs(pulls) / radii - gaps).max(axis=1, keepdims=True), 0)
    if curvatures[-1] >= 0:
        extra = np.maximum(extra, 1e-14 * (least + lengths(slopes, 2)[:, None]))
    # 1/‖end‖ is concave in the multiplier, so Newton's method climbs to the root from below.
    for _ in range(60):
        ends = ratio(pulls, gaps + extra)
        reach = lengths(ends, 2)[:, None]
        outside = np.maximum(reach / radii - 1, 0)
        if outside.max() < 1e-15:
            break
        rate = ratio(ends**2, gaps + extra).sum(axis=1, keepdims=True)
        extra += ratio(outside * reach**2, rate)

    left = slopes - (least + extra) * starts
    moves = ratio(left, gaps + extra)
    bound = (least + extra[:, 0]) * room + (left * moves).sum(axis=1)
    if curvatures[-1] > 0:  # the maximum is on the sphere, even if no slope leads there
        rest = np.maximum(radii[:, 0] ** 2 - np.square(ends[:, :-1]).sum(axis=1), 0)
        ends[:, -1] = np.copysign(np.sqrt(rest), ends[:, -1])
        moves = ends - starts
    return bound, moves
