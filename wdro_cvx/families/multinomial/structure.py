"""Recognising a log-sum-exp of affine forms, plus an affine term such as the label's score."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.losses.forms import Forms
from wdro_cvx.losses.functions import LogSumExp
from wdro_cvx.losses.polynomials import Polynomial, combine, forms


@dataclass(frozen=True, eq=False)
class Multinomial:
    """weight·log Σₖ exp(scoreₖ). The affine term is in every score, so the label's own is 0."""

    scores: Forms
    weight: float

    def losses(self, v: Array, data: Array) -> Array:
        slopes, offsets = self.scores.at(v)
        scores = (data @ slopes.T + offsets).T
        return np.asarray(self.weight * LogSumExp(len(scores)).value(scores[None])[0])

    def __str__(self) -> str:
        return f"the log-sum-exp of {self.scores.count} affine forms"


def recognize_multinomial(
    loss: Polynomial, columns: int, transport: Transport
) -> Multinomial | None:
    sole = loss.sole_symbol()
    if sole is None or sole[1] < 0 or not isinstance(sole[0].function, LogSumExp):
        return None
    scores = [combine([(1, each), (1 / sole[1], loss.plain)]) for each in sole[0].inputs]
    if not all(each.is_affine for each in scores):
        return None
    return Multinomial(forms(scores, range(columns)), sole[1])


def multinomial_obstacle(loss: Multinomial, transport: Transport) -> str | None:
    if transport.radius and (transport.p != 1 or transport.region is not None):
        return f"{loss} has an exact program for p = 1 with no support only"
    return None
