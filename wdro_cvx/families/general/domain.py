"""Whether the ball reaches a pole of the loss, or leaves its domain.

Any mass on such a point makes the risk infinite, however much the move costs. An ascent on the
loss cannot be relied on to find one: −log x is below 21 until x is below 1e-9. So each argument
of a logarithm, root, power or quotient is minimised itself, unless its range rules that out.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from wdro_cvx._backend.numerics import Array
from wdro_cvx.families.general.ascent import Candidates, local_ascent
from wdro_cvx.families.general.inner_problem import InnerProblem, infinite_at
from wdro_cvx.losses.evaluators import GraphLoss
from wdro_cvx.losses.functions import RECIPROCAL, needs_nonneg
from wdro_cvx.losses.graph import Graph
from wdro_cvx.losses.ranges import enclose

# A solver meets constraints to about this, relatively. If so small a change of the decisions
# reaches a pole, the finite risk is an artefact: weights that sum to 1 − 1e-9 escape ruin.
DECISION_ROUNDING = 1e-7
_POINT_ROUNDING = 1e-14  # the same for a point on the boundary of the support
NEAR = 1e-5  # of an argument's largest value at the samples: a range that ends below it is tried
_FAR = 1e15  # in ``InnerProblem.unit``: it stands for an open side of a box
_PRECISION = 1e-12  # of the ascent
_STARTS = 4  # if every sample can reach the same points
_BELOW_ZERO = -5e-324


def check_domain(evaluator: GraphLoss, v: Array, inner: InnerProblem) -> None:
    """Raises ``InfiniteRiskError`` on finding a point of the ball where the loss is infinite."""
    graph = evaluator.graph
    layers = [
        (k, layer)
        for k, layer in enumerate(graph.layers)
        if needs_nonneg(layer.function) or layer.function == RECIPROCAL
    ]
    if not layers:
        return
    box = inner.hull[0][None], inner.hull[1][None]
    ranges = enclose(graph, box, np.zeros((evaluator.size, 1)), v=v)
    at_samples = graph.forward(v, inner.data[:: len(inner.data) // _STARTS + 1])[1]
    for k, layer in layers:
        low, high = (end[:, 0] for end in ranges[k].values)
        near = NEAR * np.abs(at_samples[k]).max(axis=2).ravel()
        for entry in np.flatnonzero((low <= near) & (high >= -near)).tolist():
            for sign in (1.0, -1.0)[: 1 + (layer.function == RECIPROCAL)]:
                negated = graph.ending_in(layer.inputs.take(np.array([entry])) * -sign)
                found = _least(GraphLoss(negated, evaluator.size), v, inner)
                if found is not None:
                    _check_point(graph, v, inner, k, entry, sign, *found)


def _least(negated: GraphLoss, v: Array, inner: InnerProblem) -> tuple[Array, bool] | None:
    """A point where a positive argument falls to 0, if one is found, and whether it passes 0."""
    transport = inner.transport
    if transport.p < np.inf:  # moves are free, so take the cost whose proximal map is cheapest
        transport = replace(transport, p=2.0, norm=2.0, radius=inner.unit)
    problem = InnerProblem(inner.data, transport, negated.at(v), inner.deadline, -np.inf)
    values, gradients = problem.at_samples
    rows = np.flatnonzero(values <= 0)
    if transport.p < np.inf and transport.free.sum() == inner.data.shape[1]:
        rows = rows[np.argsort(-values[rows])[:_STARTS]]
    if not len(rows):
        return None
    # In a box, an affine argument is least at the corner that its gradient points away from.
    length = min(inner.longest, inner.unit * (1 if inner.facets else _FAR))
    corners = problem.confine(rows, length * np.sign(np.nan_to_num(gradients[rows])))
    starts = Candidates.at(problem, np.tile(rows, 2), np.vstack([0 * corners, corners]))
    found = local_ascent(problem, starts, 0.0, _PRECISION)
    best = found.take(np.argsort(-found.loss)[:1])
    point = transport.moved(inner.data[best.rows], best.shifts)
    with np.errstate(all="ignore"):
        by_decisions = np.abs(negated.decision_gradients(v, point)[1] * v)[0, 1:].sum()
        by_point = np.abs(problem.loss.gradients(point)[1] * point[:, : transport.size]).sum()
        rounding = np.nan_to_num(DECISION_ROUNDING * by_decisions + _POINT_ROUNDING * by_point)
    return (point, bool(best.loss[0] > rounding)) if best.loss[0] >= -rounding else None


def _check_point(
    graph: Graph,
    v: Array,
    inner: InnerProblem,
    k: int,
    entry: int,
    sign: float,
    point: Array,
    passes: bool,
) -> None:
    """Try the loss with that argument of layer k at exactly 0. A loss of -inf does no harm."""
    layer = graph.layers[k]
    if passes and layer.function != RECIPROCAL:
        zeros = [_BELOW_ZERO]
    else:
        zeros = [0.0, _BELOW_ZERO] if passes else [0.0 if sign > 0 else _BELOW_ZERO]
    is_entry = 1.0 * (np.arange(layer.inputs.height) == entry)
    for zero in zeros:
        forced = replace(layer, inputs=layer.inputs * (1 - is_entry) + zero * is_entry)
        layers = (*graph.layers[:k], forced, *graph.layers[k + 1 :])
        if replace(graph, layers=layers).values(v, point)[0] == np.inf:
            what = "A denominator" if layer.function == RECIPROCAL else "A logarithm, root or power"
            fault = "has passed 0" if passes else "meets 0, to within rounding,"
            raise infinite_at(point[0], inner.transport, f"{what} in the loss {fault}")
