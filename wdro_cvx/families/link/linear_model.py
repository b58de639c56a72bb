"""The risk of a link as a regularised linear model.

With no support, the worst case depends on the decisions v only through the samples' margins m(v)
and the reach r(v) = ρ‖scaleᵀa(v)‖*, by which a move of length ρ can change a margin. It is

    weight·Φ(m, r) + constant,    Φ = sup of E[ℓ(m + t)] over moves t with E|t|ᵖ ≤ rᵖ

(Wu, Li and Mao 2022). The samples are read through products and small selections of rows alone.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array, blocks, lengths
from wdro_cvx.ambiguity.rows import is_sparse
from wdro_cvx.ambiguity.transport import DUAL_NORM
from wdro_cvx.families.link.curves import LinkCurve, Logistic
from wdro_cvx.families.link.structure import Link
from wdro_cvx.proof.model import Model

SELECTED_ENTRIES = 2**20  # the most that a selection of rows holds: 8 MB


@dataclass(frozen=True, eq=False)
class Regulariser:
    """r(v), the norm of the vector that holds ``factors·v[places]`` and then ``fixed``."""

    places: Array
    factors: Array  # positive
    fixed: float  # from the slopes that no decision multiplies
    norm: float

    @cached_property
    def index(self) -> Array | slice:
        """``places``, as a slice if they are consecutive: wide vectors are then not copied."""
        is_run = len(self.places) and (np.diff(self.places) == 1).all()
        return slice(self.places[0], self.places[-1] + 1) if is_run else self.places

    @cached_property
    def squares(self) -> Array:
        return self.factors**2

    def __call__(self, v: Array) -> float:
        own = lengths(self.factors * v[self.index], self.norm)
        return float(lengths(np.array([own, self.fixed]), self.norm) if self.fixed else own)

    def dual(self, gradient: Array) -> float:
        """The dual norm of a gradient's entries at ``places``."""
        return float(lengths(gradient[self.places] / self.factors, DUAL_NORM[self.norm]))


@dataclass(frozen=True, eq=False)
class LinearModel:
    """Vectors over the samples run group after group."""

    model: Model
    links: list[Link]  # one for each group, with the same curve and weight and no incline
    regulariser: Regulariser

    @property
    def curve(self) -> LinkCurve:
        return self.links[0].curve

    @property
    def size(self) -> int:
        return self.model.decisions.size

    @property
    def p(self) -> float:
        """At radius 0 the order makes no difference, and 1 is the simplest."""
        return self.model.transport.p if self.model.transport.radius else 1

    def risk(self, worst_case: float) -> float:
        """From Φ."""
        pairs = zip(self.links, self.model.groups, strict=True)
        constant = sum(
            size * group.weights.sum() for link, group in pairs for size in link.offset.vals
        )
        return float(self.links[0].weight * worst_case + constant)

    def _groups(self) -> Iterator[tuple[Array, Linear, Linear, slice]]:
        start = 0
        for link, group in zip(self.links, self.model.groups, strict=True):
            span = slice(start, start := start + len(group.weights))
            yield group.data, link.margin.slopes, link.margin.offsets, span

    def margins(self, v: Array) -> Array:
        margins = np.empty(len(self.model.weights))
        for data, slopes, offset, span in self._groups():
            slope = slopes(v)
            margins[span] = (data @ slope if slope.any() else 0.0) + offset(v)[0]
        return margins

    @cached_property
    def fixed_margins(self) -> Array:
        """Where every decision is 0."""
        return self.margins(np.eye(1, self.size)[0])

    def gradient(self, rates: Array) -> Array:
        """Of ``rates @ margins(v)``. Its first entry is the value at v = (1, 0, 0, ...)."""
        total = np.zeros(self.size)
        for data, slopes, offset, span in self._groups():
            total += slopes.pull_back(rates[span] @ data, self.size)
            np.add.at(total, offset.cols, offset.vals * rates[span].sum())
        return total

    def column_sums(self, rates: Array, function: Callable[[Array], Array]) -> Array:
        """For each entry of v, ``rates @ function(its coefficient in each margin)``.

        The function is abs or the square. An entry with several terms sums it over those.
        """
        total = np.zeros(self.size)
        for data, slopes, offset, span in self._groups():
            own = rates[span]
            parts = [slice(None)] if is_sparse(data) else blocks(*data.shape)
            sums = np.asarray(sum(own[rows] @ function(data[rows]) for rows in parts))
            for part, weights in ((slopes, sums), (offset, own.sum(keepdims=True))):
                total += replace(part, vals=function(part.vals)).pull_back(weights, self.size)
        return total

    def table(self, rows: Array, width: int) -> Array:
        """The margins of a few samples, in rising order, as a dense matrix that multiplies v.

        Columns past the size of v are 0.
        """
        table = np.empty((len(rows), width))
        for data, slopes, offset, span in self._groups():
            own = slice(*np.searchsorted(rows, [span.start, span.stop]))
            chosen, part = np.asarray(data[rows[own] - span.start]), table[own]
            if np.bincount(slopes.cols).max(initial=0) <= 1:  # as is usual, and much quicker
                sources, factors = np.zeros(width, dtype=np.intp), np.zeros(width)
                sources[slopes.cols], factors[slopes.cols] = slopes.rows, slopes.vals
                chosen.take(sources, axis=1, out=part, mode="clip")  # "raise" would buffer it
                part *= factors
            else:
                part[:] = chosen @ slopes.matrix(width)
            part += offset.pull_back(np.ones(1), width)
        return table

    @cached_property
    def is_free(self) -> Array:
        """The entries of v that the regulariser leaves out."""
        is_free = np.arange(self.size) > 0
        is_free[self.regulariser.places] = False
        return is_free

    @cached_property
    def intercepts(self) -> tuple[Array, Array]:
        """The entries of v that multiply no data, and their coefficients in each group."""
        offsets = np.array([x.margin.offsets.pull_back(np.ones(1), self.size) for x in self.links])
        is_intercept = self.is_free & offsets.any(axis=0)
        for link in self.links:
            is_intercept[link.margin.slopes.cols] = False
        return np.flatnonzero(is_intercept), offsets[:, is_intercept]

    @property
    def counts(self) -> list[int]:
        return [len(group.weights) for group in self.model.groups]


def as_linear_model(model: Model) -> LinearModel | str:
    """Or the reason why the risk is none."""
    cases = [case for group in model.groups for case, _ in model.options(group)]
    if not all(isinstance(case.structure, Link) for case in cases) or model.transport.region:
        return "its loss is not a smooth function of one affine form, with no support"
    if not model.measure.is_linear or model.measure.branches[0].factor != 1:
        return "it is not an expectation"
    if len(cases) > len(model.groups):
        return "its labels may flip"
    links = [_upright(case.structure) for case in cases]
    if any(link.incline or not link.offset.compact().is_constant for link in links):
        return "its loss has an affine term beside the link"
    if len({(link.curve, link.weight) for link in links}) > 1 or not links[0].weight:
        return "its link differs from label to label"
    if model.transport.p == 1 and links[0].curve.slopes[1] == np.inf:
        return "its loss outgrows the cost"
    links = [replace(link, offset=link.offset.compact()) for link in links]
    regulariser = _regulariser(model, links)
    if regulariser is None:
        return "the slopes that the ball acts on are not each a multiple of a decision of their own"
    return LinearModel(model, links, regulariser)


def _upright(link: Link) -> Link:
    """log(1 + eᵐ) − m is log(1 + e⁻ᵐ), as labels of 0 and 1 have it."""
    if link.curve == Logistic() and link.incline == -link.weight:
        return replace(link, margin=link.margin * -1.0, incline=0.0)
    return link


def _regulariser(model: Model, links: list[Link]) -> Regulariser | None:
    transport = model.transport
    if transport.scale.ndim == 2:
        return None
    first, *others = (
        (link.margin.leading(transport.size) * (transport.radius * transport.scale)).compact()
        for link in links
    )
    is_fixed, sizes = first.cols == 0, np.abs(first.vals)
    places = first.cols[~is_fixed]
    if max(np.bincount(each).max(initial=0) for each in (first.rows, places)) > 1:
        return None
    for other in others:
        pairs = (other.rows, first.rows), (other.cols, first.cols), (np.abs(other.vals), sizes)
        if not all(np.array_equal(*pair) for pair in pairs):
            return None
    fixed = float(lengths(sizes[is_fixed], transport.dual_norm))
    return Regulariser(places, sizes[~is_fixed], fixed, transport.dual_norm)
