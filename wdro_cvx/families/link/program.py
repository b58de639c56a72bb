"""The finite program of a convex function of one affine form.

With no support and the margin m = aᵀξ + b, the risk is the least λρᵖ plus the mean of

    p = 1      ℓ(m), subject to Lip(ℓ)·‖a‖* ≤ λ
    p = 2      ℓ's envelope at κ ≥ ‖a‖*²/4λ, which is jointly convex in m and κ
    p = inf    the larger of ℓ(m ± ρ‖a‖*)

Orders 1 and inf are those of Shafieezadeh-Abadeh, Kuhn and Esfahani 2019. For least squares and
p = 2, the minimum in λ is (RMSE + ρ‖a‖*)² (Blanchet, Kang and Murthy 2019).
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array
from wdro_cvx._backend.program import Program
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.errors import InfiniteRiskError
from wdro_cvx.families.link.curves import Logistic, Square
from wdro_cvx.families.link.rows import LinkPiece, link_pieces, link_unit
from wdro_cvx.families.link.structure import Link
from wdro_cvx.losses.forms import Forms
from wdro_cvx.proof.model import Group, Model
from wdro_cvx.reformulation.conjugate import cost_conjugate, in_shift
from wdro_cvx.reformulation.dual import DualVariables, Reformulation
from wdro_cvx.reformulation.sample_average import SampleAverage, on_rows


def _links(model: Model) -> list[Link]:
    return [case.structure for group in model.groups for case in group.cases]


def link_program_obstacle(model: Model) -> str | None:
    for link in _links(model):
        if model.transport.p == 2 and link.weight and not isinstance(link.curve, Square):
            return f"{link} has no finite program for p = 2"
    return None


def reformulate_link(program: Program, model: Model, reach: float) -> Reformulation:
    links = _links(model)
    if all(isinstance(link.curve, Square) for link in links) and _is_least_squares(model):
        return _least_squares(program, model)
    variables = DualVariables(program, model)
    reformulation = variables.reformulation(
        _SUMMARIES[model.transport.p] if model.transport.radius else "the mean loss"
    )
    slope_norm = _SlopeNorms(program, model.transport, variables.mu)
    for group in model.groups:
        affine, convex = [], []
        for factor, rates in model.measure.branches:
            for case, transport in model.options(group)[: None if factor else 1]:
                link = case.structure * factor
                link = replace(link, offset=link.offset + variables.offset(rates, case))
                if link.weight:
                    convex += _curved(program, variables.mu, link, transport, slope_norm)
                else:
                    line = (link.margin * link.incline).plus(link.offset)
                    gradient = in_shift(line.leading(transport.size), transport).compact()
                    affine.append(
                        line.plus(cost_conjugate(program, gradient, transport, variables.mu))
                    )
        average = SampleAverage(
            group.data, group.weights, Forms.stack(affine) if affine else None, tuple(convex)
        )
        reformulation.averages += _simplified(average)
    return reformulation


_SUMMARIES = {
    1: "the mean loss plus the radius times its Lipschitz constant",
    2: "each sample's worst move along the form, in closed form",
    np.inf: "the loss at margins shifted by the radius times the form's dual norm",
}


class _SlopeNorms:
    """One bound on ‖a‖*, and one κ, for all the forms that share a slope up to its sign."""

    def __init__(self, program: Program, transport: Transport, mu: Linear) -> None:
        self._program, self._transport, self._mu = program, transport, mu
        self._known: dict[bytes, Linear] = {}

    def __call__(self, link: Link) -> Linear:
        """‖a‖*, or for p = 2, κ."""
        program, transport = self._program, self._transport
        gradient = in_shift(link.margin.leading(transport.size), transport).compact()
        signed = gradient.vals * np.sign(gradient.vals[:1].sum())
        key = gradient.rows.tobytes() + gradient.cols.tobytes() + signed.tobytes()
        if key not in self._known:
            if transport.p == 2:
                self._known[key] = cost_conjugate(program, gradient, transport, self._mu)
            else:
                self._known[key] = program.norms(gradient, 1, transport.dual_norm)
        return self._known[key]


def _curved(
    program: Program, mu: Linear, link: Link, transport: Transport, slope_norm: _SlopeNorms
) -> list[LinkPiece]:
    moves = in_shift(link.margin.leading(transport.size), transport).compact().vals.size
    if transport.radius == 0 or not moves:
        return [LinkPiece(link, None)]
    if transport.p == 2:
        return [LinkPiece(link, slope_norm(link))]
    low, high = link.slopes
    if transport.p == 1:
        if high == np.inf:
            raise InfiniteRiskError(
                f"With p=1, {link} outgrows the cost, so its worst case is infinite. Use p=2 or "
                "more, or a bounded support."
            )
        program.nonpositive(slope_norm(link) * max(-low, high) - mu)
        return [LinkPiece(link, None)]
    reach = slope_norm(link) * transport.radius
    signs = [sign for sign, useful in ((1.0, high > 0), (-1.0, low < 0)) if useful]
    return [LinkPiece(replace(link, margin=link.margin.plus(reach * s)), None) for s in signs]


def _simplified(average: SampleAverage) -> list[SampleAverage]:
    """ℓ(−m) = ℓ(m) − m for the logistic loss, so a flip adds a hinge to one curve."""
    if average.affine is not None or len(average.convex) != 2:
        return [average]
    kept, flipped = (piece.link for piece in link_pieces(average))
    plain = all(piece.kappa is None for piece in link_pieces(average))
    sums = (
        kept.margin.slopes + flipped.margin.slopes,
        kept.margin.offsets + flipped.margin.offsets,
    )
    mirrored = not any(each.compact().vals.size for each in sums)
    same = kept.curve == flipped.curve == Logistic() and kept.weight == flipped.weight
    if not (plain and mirrored and same):
        return [average]
    rate = -(kept.weight + kept.incline + flipped.incline)
    gain = (kept.margin * rate).plus(flipped.offset - kept.offset)
    hinge = SampleAverage(average.data, average.weights, Forms.stack([gain * 0.0, gain]))
    return [replace(average, convex=average.convex[:1]), hinge]


def _is_least_squares(model: Model) -> bool:
    """One squared residual, with one slope for all the samples."""
    first, *others = _links(model)
    plain = model.measure.is_linear and all(len(group.cases) == 1 for group in model.groups)
    size = model.transport.size

    def same(link: Link) -> bool:
        a, b = first.margin.leading(size), link.margin.leading(size)
        parallel = any(not (a + b * sign).compact().vals.size for sign in (1.0, -1.0))
        return parallel and (link.curve, link.weight) == (first.curve, first.weight)

    # Only a two-sided square is a function of the first two moments.
    two_sided = first.curve == Square(one_sided=False)
    ordered = model.transport.p == 2 or model.transport.radius == 0
    return plain and ordered and two_sided and all(map(same, others))


def _least_squares(program: Program, model: Model) -> Reformulation:
    """(RMSE + ρ‖a‖*)², on points that have the samples' first two moments."""
    transport, link = model.transport, _links(model)[0]
    groups = [group.condensed() for group in model.groups]
    residuals = Linear.stack([_residuals(program, group) for group in groups])
    gradient = in_shift(link.margin.leading(transport.size), transport)
    root = program.norms(residuals, 1, 2)
    if transport.radius:
        root += program.norms(gradient, 1, transport.dual_norm) * transport.radius
    square, unit = program.new(1), link_unit(link, groups[0].data)
    program.rotated(square, Linear.constant([unit]), root * 2.0)
    offsets = [g.cases[0].structure.offset * g.weights.sum() for g in groups]
    head = Linear.total([square * (link.weight * unit), *offsets])
    return Reformulation(
        head, None, "(root mean square residual + radius × dual norm)², by two moments"
    )


def _residuals(program: Program, group: Group) -> Linear:
    roots: Array = np.sqrt(group.weights)
    return on_rows(program, group.cases[0].structure.margin, group.data) * roots
