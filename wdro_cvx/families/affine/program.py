"""The finite programs of an affine loss aᵀξ + b with no support. Below, r = ρ‖a‖*."""

from __future__ import annotations

import numpy as np

from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import moments
from wdro_cvx._backend.program import Program
from wdro_cvx.losses.forms import Forms
from wdro_cvx.proof.model import Group, Model
from wdro_cvx.reformulation.conjugate import in_shift
from wdro_cvx.reformulation.dual import Reformulation
from wdro_cvx.reformulation.sorted_average import SortedAverage
from wdro_cvx.risks.deviation import Deviation
from wdro_cvx.risks.spectral import Spectral
from wdro_cvx.risks.variance import Variance


def reformulate_affine(program: Program, model: Model, reach: float) -> Reformulation:
    (group,), transport, measure = model.groups, model.transport, model.measure
    form: Forms = group.cases[0].structure.terms[0].pieces
    radius = Linear.zeros(1)
    if transport.radius:
        gradient = in_shift(form.leading(transport.size), transport) * transport.radius
        radius = program.norms(gradient.compact(), 1, transport.dual_norm)
    if isinstance(measure, Spectral):
        return Reformulation(
            radius * measure.norm(transport.p)[0],
            None,
            "the empirical risk + radius × dual norm × the spectrum's norm",
            [SortedAverage(group.data, group.weights, affine=form, measure=measure)],
        )
    assert isinstance(measure, Deviation)
    mean, factor = moments(group.data, group.weights)
    head = (form.slopes.dot(mean) + form.offsets) * measure.mean_weight
    deviation = Linear.zeros(1)
    if factor.size:  # a triangular factor has half the nonzeros
        triangle = np.asarray(np.linalg.qr(factor.T, mode="r"))
        deviation = program.norms(form.slopes.times(triangle.T), 1, 2)
    if isinstance(measure, Variance):
        unit = _unit(form, group, transport.radius * np.abs(transport.scale).max())
        head += _variance(program, deviation, radius, measure.mean_weight, unit)
    else:
        head += deviation + radius * float(np.hypot(1, measure.mean_weight))
    return Reformulation(head, None, "the closed form in the samples' first two moments")


def _variance(program: Program, deviation: Linear, radius: Linear, m: float, unit: float) -> Linear:
    """(σ + r)² if m is 0; otherwise the least r²/κ + m²κ/4 + σ²/(1 − κ), the dual at λ = 1/κ."""

    def quotient(root: Linear, divisor: Linear) -> Linear:
        top = program.new(1)
        program.rotated(top, divisor * unit, root * 2.0)
        return top * unit

    if not m or not radius.vals.size:
        return quotient(deviation + radius, Linear.constant([1.0]))
    kappa = program.new(1)
    return quotient(radius, kappa) + kappa * (m**2 / 4) + quotient(deviation, -kappa + 1.0)


def _unit(form: Forms, group: Group, move: float) -> float:
    """A guess of σ + r, for the cones: from the slope that no decision multiplies, if any."""
    slopes, spreads = form.slopes.compact(), group.data.std(axis=0) + move
    sizes = np.abs(slopes.vals) * spreads[slopes.rows]
    return float(sizes[slopes.cols == 0].sum() or sizes.sum() / max(len(sizes), 1) or 1.0)
