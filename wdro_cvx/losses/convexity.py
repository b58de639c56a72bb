"""Whether a loss is convex in the decisions wherever the ball can put mass.

cvxpy's rules decide. They are told the signs that they cannot see: those of parameters' values,
and of factors such as 1 + ξ or 1 − y, which follow from the support.
"""

from __future__ import annotations

from typing import Any

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.expressions import (
    cache_curvature,
    replaced,
    show,
    walk,
    with_parameter_values,
)
from wdro_cvx._backend.numerics import Array, product
from wdro_cvx.ambiguity.ball import WassersteinBall
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.errors import UnsupportedLossError
from wdro_cvx.losses.expression import ParsedLoss, Uses
from wdro_cvx.losses.graph import Graph
from wdro_cvx.losses.ranges import enclose

_ROUNDING = 1e-13  # of a factor's terms: 0.3 + 3ξ is not negative at ξ = −0.1


def check_convex(parsed: ParsedLoss, ball: WassersteinBall, label: Array | None) -> None:
    """Refuse a loss that is not shown convex. With a ``label``, y is that constant."""
    if parsed.loss.is_convex():
        return
    transport, samples = ball._transport, ball._samples
    tables = [samples.points]
    if label is None and parsed.uses_labels and samples.labels is not None:
        tables.append(samples.labels.reshape(len(samples.labels), -1))
    low = np.concatenate([table.min(axis=0) for table in tables])
    high = np.concatenate([table.max(axis=0) for table in tables])
    moving = np.flatnonzero(transport.movable)
    low[moving], high[moving] = (side[moving] for side in transport.hull)
    factors = {
        id(child): child
        for node in parsed.nodes
        if Uses.DECISION in parsed.uses(node)
        for child in parsed.children(node)
        if Uses.DECISION not in parsed.uses(child)
    }
    signed = {}
    for key, factor in factors.items():
        graph = parsed.graph(len(low), label, factor).freeze(np.ones(parsed.decisions.size))
        signed[key] = _with_sign(factor, *_range(graph, transport, low, high))
    loss = with_parameter_values(replaced(parsed.loss, signed), parsed.parameters)
    cache_curvature(loss)
    if not loss.is_convex():
        culprit = next((node for node in walk(loss) if not node.is_dcp()), loss)
        raise UnsupportedLossError(
            f"The loss is not convex in the decisions by cvxpy's rules, at {show(culprit)}. "
            "Rewrite that part, give ξ a sign with a support such as wd.Box(lower=0), or use "
            "a wd.SmoothLoss for a local solution."
        )


def _range(graph: Graph, transport: Transport, low: Array, high: Array) -> tuple[Array, Array]:
    """Bounds on each output over the support, which lies between ``low`` and ``high``."""
    ends = enclose(graph, (low[None], high[None]), np.zeros((transport.size, 1)))[-1].values
    least, most = ends[0][:, 0], ends[1][:, 0]
    if graph.layers:
        return least, most
    rows = graph.output.matrix(graph.width).toarray()
    offsets, slopes, rest = np.split(rows, [1, 1 + transport.size], axis=1)
    unsure = (least < 0) & (most > 0) & ~rest.any(axis=1)
    if transport.region is not None and unsure.any():  # it may be smaller than its hull
        lowest, highest = (transport.region.maximise(sign * slopes[unsure])[0] for sign in (-1, 1))
        least[unsure] = np.maximum(least[unsure], offsets[unsure, 0] - lowest)
        most[unsure] = np.minimum(most[unsure], offsets[unsure, 0] + highest)
    rounding = _ROUNDING * np.abs(offsets[:, 0])
    return product(least, np.abs(least) > rounding), product(most, np.abs(most) > rounding)


def _with_sign(factor: Any, least: Array, most: Array) -> cp.Expression:
    if (least == most).all():
        return cp.Constant(least.reshape(factor.shape, order="F"))
    sign = {"nonneg": True} if (least >= 0).all() else {"nonpos": True} if (most <= 0).all() else {}
    return cp.Parameter(factor.shape, name=f"({show(factor)})", **sign) if sign else factor
