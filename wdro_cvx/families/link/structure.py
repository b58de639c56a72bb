"""Recognising a convex function of one affine form."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.families.link.curves import Huber, LinkCurve, Logistic, Square
from wdro_cvx.losses.forms import Forms
from wdro_cvx.losses.functions import LOGISTIC, SQUARE, Curve, Maximum
from wdro_cvx.losses.polynomials import NONE, Polynomial, Symbol, combine, forms
from wdro_cvx.proof.model import Model

_NEARLY = 0.98  # of the κ at which a kink appears: the envelope already bends too sharply to model


@dataclass(frozen=True, eq=False)
class Link:
    """weight·curve(m) + incline·m + offset, of one affine form m."""

    curve: LinkCurve
    margin: Forms
    weight: float
    incline: float
    offset: Linear

    @property
    def slopes(self) -> tuple[float, float]:
        low, high = (self.weight * s if self.weight else 0.0 for s in self.curve.slopes)
        return low + self.incline, high + self.incline

    def value(self, m: Array) -> Array:
        """Without the offset, as is ``envelope``."""
        return self.weight * self.curve.value(m) + self.incline * m

    def losses(self, v: Array, data: Array) -> Array:
        slopes, offsets = self.margin.at(v)
        return self.value(data @ slopes[0] + offsets[0]) + self.offset(v)[0]

    def envelope(self, m: Array, kappa: float) -> tuple[Array, Array, Array]:
        """The maximum over t of value(m + t) − t²/4κ, its slope in m, and the slope's."""
        weight, incline = self.weight, self.incline
        if (weight, incline) == (1, 0):
            return self.curve.envelope(m, kappa)
        value, slope, curvature = self.curve.envelope(m + 2 * kappa * incline, weight * kappa)
        value = weight * value + incline * (m + kappa * incline)
        return value, weight * slope + incline, weight * curvature

    def strong_convexity(self, slope: Array) -> tuple[Array, Array]:
        """As a curve's. The weight must be positive."""
        curvature, room = self.curve.strong_convexity((slope - self.incline) / self.weight)
        return self.weight * curvature, self.weight * room

    @property
    def kappa_limit(self) -> float:
        """The κ from which the envelope is infinite."""
        unbounded = self.weight and self.curve.slopes[1] == np.inf
        return self.curve.concave_until / self.weight if unbounded else np.inf

    def second_maximum(
        self, m: Array, kappa: float, value: Array, slope: Array
    ) -> tuple[Array, Array] | None:
        """Where the envelope has a kink: the value and slope of a tangent from its other side.

        The curves' conjugates are symmetric, so that tangent has the mirrored slope.
        """
        if self.weight * kappa < _NEARLY * self.curve.concave_until or self.kappa_limit < np.inf:
            return None
        mirrored = sum(self.slopes) - slope
        lead = (slope - mirrored) * (m + kappa * (slope + mirrored))
        return value - lead, mirrored

    def __mul__(self, factor: float) -> Link:
        weight, incline = self.weight * factor, self.incline * factor
        return Link(self.curve, self.margin, weight, incline, self.offset * factor)

    def __str__(self) -> str:
        name = "squared hinge" if self.curve == Square(one_sided=True) else self.curve.name
        return f"the {name} loss of one affine form"


_CONSTANT = (0, NONE, NONE)


def recognize_link(loss: Polynomial, columns: int, transport: Transport) -> Link | None:
    if loss.is_affine:  # as one label's side of a link may be
        return Link(Logistic(), forms([loss], range(columns)), 0.0, 1.0, Polynomial().offset())
    sole = loss.sole_symbol()
    if sole is None or sole[1] < 0 or (found := _curve(sole[0])) is None:
        return None
    (curve, margin), weight = found, sole[1]
    incline = loss.varying.multiple_of(margin.varying)
    if not margin.is_affine or incline is None or (incline and curve == Square(one_sided=True)):
        return None
    rest = combine([(1, loss.plain), (-incline, margin)])
    if incline and isinstance(curve, Square):
        shift = Polynomial({_CONSTANT: incline / (2 * weight)})  # complete the square
        margin, rest = (
            combine([(1, margin), (1, shift)]),
            combine([(1, rest), (-incline / 2, shift)]),
        )
        incline = 0.0
    return Link(curve, forms([margin], range(columns)), weight, incline, rest.offset())


def _curve(symbol: Symbol) -> tuple[LinkCurve, Polynomial] | None:
    function, inner = symbol.function, symbol.inputs[0]
    if function == LOGISTIC:
        return Logistic(), inner
    if isinstance(function, Curve) and function.name == "huber":
        return Huber(function.constant), inner
    if function != SQUARE:
        return None
    sole = inner.sole_symbol()
    if sole and not inner.terms and sole[0].function == Maximum(2):
        others = [each for each in sole[0].inputs if each != Polynomial()]
        if len(others) == 1:
            return Square(one_sided=True), combine([(abs(sole[1]), others[0])])
    return Square(one_sided=False), inner


def is_least_squares(model: Model) -> bool:
    """Whether it is the mean of a square, whose inner supremum is a square too."""
    curves = [[case.structure.curve for case in group.cases] for group in model.groups]
    is_square = all(own == [Square(one_sided=False)] for own in curves)
    return (
        is_square
        and model.measure.is_linear
        and (model.transport.p == 2 or not model.transport.radius)
    )


def link_obstacle(link: Link, transport: Transport) -> str | None:
    if transport.region is not None:
        return f"{link} has no finite program on a support"
    if transport.p not in {1, 2, np.inf}:
        return f"{link} has an exact worst case for p = 1, 2 and inf only"
    return None
