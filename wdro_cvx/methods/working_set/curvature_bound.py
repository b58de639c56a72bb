"""A cone that provably lies between some rows of a link and their tangent.

By conjugacy, any slope s + δ gives a line below a row, which lies at most δ²/2b below the row at
the centre if the link's curvature is at least b on the way. Take δ = b·(row @ z), and let H be
the rows' Hessian. Their sum then exceeds its tangent by at least zᵀH·step − zᵀHz/2. Over all z of
length r in the norm of H, that is r·‖step‖ − r²/2.
"""

from __future__ import annotations

import numpy as np

from wdro_cvx._backend.numerics import Array, ratio
from wdro_cvx.methods.minorant import Metric

_MARGIN = 4  # on a row's reach, which grows when the other rows' curvatures are lowered too


def curvature_root(
    table: Array, weights: Array, curvatures: Array, ranges: Array, r: float
) -> Array:
    """A root of H, scaled down as far as it takes to keep each |δ| within its row's range."""
    for is_last in (False, True):
        scaled = table * np.sqrt(weights * curvatures)[:, None]
        metric = Metric.of(scaled.T @ scaled, np.arange(table.shape[1]))
        reaches = r * np.linalg.norm(table @ metric.axes(table.shape[1]).T, axis=1)
        overshoot = float(ratio(curvatures * reaches, ranges).max(initial=0))
        if overshoot <= 1 or is_last:
            break
        # Rows with a short range, or a direction to themselves, must not hold back the rest.
        curvatures = np.minimum(curvatures, ratio(ranges, _MARGIN * reaches))
    return metric.triangle / max(overshoot, 1)
