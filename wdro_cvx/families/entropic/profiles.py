"""A loss as a function of a few coordinates t of the shift, with the peaks of its Gibbs density."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.families.general.ascent import leaders
from wdro_cvx.families.general.oracle import Effort, GeneralOracle, Session
from wdro_cvx.families.link.structure import Link, recognize_link
from wdro_cvx.losses.forms import Forms
from wdro_cvx.losses.polynomials import NONE, Polynomial, forms
from wdro_cvx.proof.bounds import SearchOptions
from wdro_cvx.proof.model import Case

PEAKS = 4
_NEGLIGIBLE = 30  # a peak this many ε below the support_function carries no mass


@dataclass(frozen=True, eq=False)
class OneForm:
    """Any function of the decisions and of one affine form of ξ."""

    form: Forms
    link: Link | None

    def __str__(self) -> str:
        return str(self.link or "a function of one affine form")


def recognize_one_form(loss: Polynomial, columns: int, transport: Transport) -> OneForm | None:
    found, waiting = [], [loss]
    while waiting:
        part = waiting.pop()
        waiting += [each for symbol in part.symbols for each in symbol.inputs]
        moving = {
            monomial: size
            for monomial, size in part.terms.items()
            if any(0 <= j < transport.size and transport.movable[j] for j in monomial[1:])
        }
        found += [Polynomial(moving)] * bool(moving)
    if transport.region is not None or any(k[2] != NONE for each in found for k in each.terms):
        return None
    if any(each.multiple_of(found[0]) is None for each in found):
        return None
    link = recognize_link(loss, columns, transport)
    return OneForm(
        link.margin if link else forms(found[:1] or [Polynomial()], range(columns)), link
    )


class Profile(Protocol):
    growth_rate: float
    slope_norm: float

    def values(self, rows: Array, points: Array) -> Array: ...

    def peaks(self, stiffness: float, epsilon: float) -> Array:
        """(rows, PEAKS, k), the highest first; it also stands in for those too low to count."""


class LinkProfile:
    def __init__(self, link: Link, v: Array, data: Array, rate: float) -> None:
        slopes, offsets = link.margin.at(v)
        self._link, self._rate, self._offset = link, rate, link.offset(v)[0]
        self._margins = data @ slopes[0] + offsets[0]
        self.growth_rate = rate**2 / (4 * link.kappa_limit)
        self.slope_norm = rate * float(np.abs(link.envelope(self._margins, 0.0)[1]).mean())

    def values(self, rows: Array, points: Array) -> Array:
        return self._link.value(self._margins[rows] + self._rate * points[:, 0]) + self._offset

    def peaks(self, stiffness: float, epsilon: float) -> Array:
        kappa = self._rate**2 / (4 * stiffness)
        value, slope, _ = self._link.envelope(self._margins, kappa)
        slopes = np.tile(slope[:, None], PEAKS)
        if (
            second_maximum := self._link.second_maximum(self._margins, kappa, value, slope)
        ) is not None:
            slopes[:, 1] = np.where(
                second_maximum[0] > value - _NEGLIGIBLE * epsilon, second_maximum[1], slope
            )
        return slopes[:, :, None] * (self._rate / (2 * stiffness))


class SearchedProfile:
    """Any loss. Its peaks come from the local search of the general family."""

    def __init__(
        self, goal: SearchOptions, case: Case, v: Array, data: Array, transport: Transport
    ) -> None:
        self._session, self._explored = Session(goal), np.inf
        self._oracle = GeneralOracle(self._session, case, v, data, transport)
        self.inner = self._oracle.inner
        self.growth_rate, self.slope_norm = self._oracle.growth_rate, self._oracle.slope_norm

    def values(self, rows: Array, points: Array) -> Array:
        return self.inner.values(rows, points)

    def peaks(self, stiffness: float, epsilon: float) -> Array:
        session, is_new = self._session, not 0.8 < stiffness / self._explored < 1.25
        session.multiplier, session.slack = stiffness, epsilon / 100
        session.effort = Effort.EXPLORE if is_new else Effort.FOLLOW
        self._explored = stiffness if is_new else self._explored
        left = self._oracle.local_maxima(stiffness)
        best = left.best()
        peaks, width = np.repeat(best.shifts[:, None], PEAKS, axis=1), np.sqrt(epsilon / stiffness)
        left = left.take(left.net > best.net[left.rows] - _NEGLIGIBLE * epsilon)
        for k in range(1, PEAKS):
            left = left.take(np.abs(left.shifts - peaks[left.rows, k - 1]).max(axis=1) > width / 4)
            next_ = left.take(leaders(left.rows, left.net))
            peaks[next_.rows, k] = next_.shifts
        return peaks
