"""The worst case of an affine loss, from that of its values on the line."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import numpy as np

from wdro_cvx._backend.numerics import Array, blocks
from wdro_cvx.proof.bounds import Distribution, PointMasses, RiskBounds, SearchOptions
from wdro_cvx.proof.model import Model


def projected_worst_case(model: Model, v: Array, options: SearchOptions) -> RiskBounds:
    """Every sample moves along the steepest direction, as far as its loss does on the line.

    The losses and the slope come from the loss's graph, not from the structure that programs use.
    """
    (group,), transport, measure = model.groups, model.transport, model.measure
    evaluator, p, radius = group.cases[0].evaluator, transport.p, transport.radius
    loss = evaluator.at(v)
    losses, gradient = loss.values(group.data), transport.pull(loss.gradients(group.data[:1])[1][0])
    rate = float(transport.slope_norm(gradient))  # of the loss, per unit of length
    line = measure.on_the_line(losses, group.weights, radius * rate, p)
    step = transport.step(transport.steepest(gradient)) / (rate or 1.0)  # adds 1 to the loss

    @cache
    def distribution() -> Distribution:
        rows, mass, amounts = line.moves()
        data = group.data[rows]
        for block in blocks(*data.shape):
            data[block, : transport.size] += amounts[block, None] * step
        return Distribution([PointMasses(evaluator, lambda: data, mass, group.rows[rows])])

    premium = line.slope * rate * radius
    return RiskBounds(
        lower=line.value,
        upper=line.value,
        proven=True,
        multiplier=premium / (p * transport.budget) if p < np.inf else 0.0,
        saturated=p < np.inf and not rate,
        magnitude=measure.magnitude(losses, group.weights) + premium,
        distribution=distribution,
        spent=transport.budget if rate else 0.0,
    )


def within_support(
    model: Model,
    v: Array,
    options: SearchOptions,
    *,
    otherwise: Callable[[Model, Array, SearchOptions], RiskBounds],
) -> RiskBounds:
    """A support can only lower the worst case, so the closed form stands if its points are in."""
    bounds, transport = projected_worst_case(model, v, options), model.transport
    points = bounds.distribution().point_masses[0].data()[:, : transport.size]
    assert transport.region is not None
    return bounds if transport.region.contains(points).all() else otherwise(model, v, options)
