"""A loss as a function of a few coordinates t of the shift, with the modes of its Gibbs density."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.families.general.ascent import argmax_by_row
from wdro_cvx.families.general.oracle import Effort, GeneralOracle, SearchState
from wdro_cvx.families.link.structure import Link, recognize_link
from wdro_cvx.losses.forms import Forms
from wdro_cvx.losses.polynomials import NONE, Polynomial, forms
from wdro_cvx.proof.bounds import SearchOptions
from wdro_cvx.proof.model import Case

MODES = 4  # of each row
_NEGLIGIBLE = 30  # a mode this many ε below the highest carries no mass
_SAME = 1.25  # a stiffness within this factor of the last one explored has the same modes
_SLACK = 0.01  # of ε: a mode that is missed by less does not matter
_APART = 0.25  # of the density's width: closer local maxima are one mode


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

    def modes(self, stiffness: float, epsilon: float) -> Array:
        """(rows, MODES, k), the highest first; it also stands in for those too low to count."""


class LinkProfile:
    def __init__(self, link: Link, v: Array, data: Array, rate: float) -> None:
        slopes, offsets = link.margin.at(v)
        self._link, self._rate, self._offset = link, rate, link.offset(v)[0]
        self._margins = data @ slopes[0] + offsets[0]
        self.growth_rate = rate**2 / (4 * link.kappa_limit)
        self.slope_norm = rate * float(np.abs(link.envelope(self._margins, 0.0)[1]).mean())

    def values(self, rows: Array, points: Array) -> Array:
        return self._link.value(self._margins[rows] + self._rate * points[:, 0]) + self._offset

    def modes(self, stiffness: float, epsilon: float) -> Array:
        kappa = self._rate**2 / (4 * stiffness)
        value, slope, _ = self._link.envelope(self._margins, kappa)
        slopes = np.tile(slope[:, None], MODES)
        if second := self._link.second_maximum(self._margins, kappa, value, slope):
            slopes[:, 1] = np.where(second[0] > value - _NEGLIGIBLE * epsilon, second[1], slope)
        return slopes[:, :, None] * (self._rate / (2 * stiffness))


class SearchedProfile:
    """Any loss. Its modes come from the local search of the general family."""

    def __init__(
        self, options: SearchOptions, case: Case, v: Array, data: Array, transport: Transport
    ) -> None:
        self._state, self._explored = SearchState(options), np.inf
        self._oracle = GeneralOracle(self._state, case, v, data, transport)
        self.inner = self._oracle.inner
        self.growth_rate, self.slope_norm = self._oracle.growth_rate, self._oracle.slope_norm

    def values(self, rows: Array, points: Array) -> Array:
        return self.inner.values(rows, points)

    def modes(self, stiffness: float, epsilon: float) -> Array:
        state, is_new = self._state, not 1 / _SAME < stiffness / self._explored < _SAME
        state.multiplier, state.slack = stiffness, _SLACK * epsilon
        state.effort = Effort.EXPLORE if is_new else Effort.FOLLOW
        self._explored = stiffness if is_new else self._explored
        left = self._oracle.local_maxima(stiffness)
        best = left.best()
        modes, width = np.repeat(best.shifts[:, None], MODES, axis=1), np.sqrt(epsilon / stiffness)
        left = left.take(left.net > best.net[left.rows] - _NEGLIGIBLE * epsilon)
        for k in range(1, MODES):
            left = left.take(
                np.abs(left.shifts - modes[left.rows, k - 1]).max(axis=1) > _APART * width
            )
            next_ = left.take(argmax_by_row(left.rows, left.net))
            modes[next_.rows, k] = next_.shifts
        return modes
