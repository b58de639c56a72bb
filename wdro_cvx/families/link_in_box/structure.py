"""Recognising any convex curve of one affine form."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.families.concave.atoms import shape_of
from wdro_cvx.families.link.curves import Square
from wdro_cvx.families.link.structure import recognize_link
from wdro_cvx.losses.forms import Forms
from wdro_cvx.losses.functions import Curve
from wdro_cvx.losses.polynomials import Polynomial, combine, forms


@dataclass(frozen=True, eq=False)
class ConvexLink:
    """h(m) + offset for one affine form m, where h(m) = weight·curve(m) + incline·m is convex."""

    curve: Curve
    margin: Forms
    weight: float
    incline: float
    offset: Linear
    flat_below: float = -np.inf  # the curve sees the larger of m and this

    @np.errstate(all="ignore")
    def value(self, m: Array) -> Array:
        curved = self.weight * self.curve.of(np.maximum(m, self.flat_below))
        return curved + self.incline * m if self.incline else curved

    @np.errstate(all="ignore")
    def slope(self, m: Array) -> Array:
        return self.weight * self.curve.of(np.maximum(m, self.flat_below), 1) + self.incline

    @np.errstate(all="ignore")
    def least_curvature(self, low: Array, high: Array) -> Array:
        ends = self.weight * np.array(self.curve.curvature_range(low[:, None], high[:, None]))
        return np.nan_to_num(ends.min(axis=0), posinf=0).clip(0) * (low >= self.flat_below)

    def margins(self, v: Array, data: Array) -> Array:
        slopes, offsets = self.margin.at(v)
        return np.asarray(data @ slopes[0] + offsets[0])

    def losses(self, v: Array, data: Array) -> Array:
        return self.value(self.margins(v, data)) + self.offset(v)[0]

    def __str__(self) -> str:
        return f"a convex function ({self.curve.name}) of one affine form"


def applies(transport: Transport) -> bool:
    """A box, or no support where the radius bounds every move."""
    is_free = transport.region is None and transport.p == np.inf and transport.scale.ndim == 1
    return is_free or (transport.box is not None and not transport.is_discrete)


def recognize_convex_link(
    loss: Polynomial, columns: int, transport: Transport
) -> ConvexLink | None:
    if link := recognize_link(loss, columns, transport):
        flat_below = 0.0 if link.curve == Square(one_sided=True) else -np.inf
        parts = link.margin, link.weight, link.incline, link.offset
        return ConvexLink(link.curve.function, *parts, flat_below)
    if (sole := loss.sole_symbol()) is None:
        return None
    curve, margin, weight = sole[0].function, sole[0].inputs[0], sole[1]
    if not (isinstance(curve, Curve) and margin.is_affine and (shape := shape_of(curve))):
        return None
    if (
        weight * shape.curvature > 0
        or (incline := loss.varying.multiple_of(margin.varying)) is None
    ):
        return None
    offset = combine([(1, loss.plain), (-incline, margin)]).offset()
    return ConvexLink(curve, forms([margin], range(columns)), weight, incline, offset)
