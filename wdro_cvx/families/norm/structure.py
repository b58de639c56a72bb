"""The Euclidean norm of affine forms."""

from __future__ import annotations

from dataclasses import dataclass
from math import sqrt

import numpy as np

from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array, lengths
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.losses.forms import Forms
from wdro_cvx.losses.functions import SQRT, SQUARE
from wdro_cvx.losses.polynomials import NONE, Polynomial, combine, forms

MAX_CUBE = 10  # dimensions in which the corners of an ℓ∞ ball are listed: 512 cones
_CONSTANT = (0, NONE, NONE)


@dataclass(frozen=True, eq=False)
class Norm:
    """The Euclidean norm of affine forms, plus an offset."""

    forms: Forms
    offset: Linear

    def __str__(self) -> str:
        return f"the Euclidean norm of {self.forms.count} affine forms"

    def losses(self, v: Array, data: Array) -> Array:
        slopes, offsets = self.forms.at(v)
        return lengths(data @ slopes.T + offsets, 2) + self.offset(v)[0]


def recognize_norm(loss: Polynomial, columns: int, transport: Transport) -> Norm | None:
    sole = loss.sole_symbol()
    if sole is None or sole[1] < 0 or sole[0].function != SQRT or loss.varying.terms:
        return None
    inside, entries = sole[0].inputs[0], []
    for symbol, size in inside.symbols.items():
        if symbol.function != SQUARE or size < 0 or not symbol.inputs[0].is_affine:
            return None
        entries.append(combine([(sole[1] * sqrt(size), symbol.inputs[0])]))
    for monomial, size in inside.terms.items():
        if monomial != _CONSTANT or size < 0:
            return None
        entries.append(Polynomial({_CONSTANT: sole[1] * sqrt(size)}))
    return Norm(forms(entries, range(columns)), loss.offset())


def norm_obstacle(norm: Norm, transport: Transport) -> str | None:
    if transport.radius == 0:
        return None
    if transport.p != 1 or transport.region is not None:
        return f"{norm} has an exact program for p = 1 with no support only"
    if transport.norm == np.inf and transport.free.sum() > MAX_CUBE:
        return f"with norm inf, {norm} has an exact program in up to {MAX_CUBE} dimensions only"
    return None


def order_two_obstacle(norm: Norm, transport: Transport) -> str | None:
    if transport.p == transport.norm == 2 and transport.region is None:
        return None
    return f"{norm} has a closed worst case for p = 2 with norm 2 and no support only"
