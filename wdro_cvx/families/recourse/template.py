"""A second stage as the user wrote it, and its linear program."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.expressions import arguments, atom_name, leaves, replaced, show, walk
from wdro_cvx._backend.linear import Linear
from wdro_cvx.ambiguity.draws import Draw
from wdro_cvx.errors import UnsupportedLossError
from wdro_cvx.families.recourse.epigraph import NotLinear, Rows, Weights, constant_of
from wdro_cvx.losses.atoms import RULES
from wdro_cvx.losses.expression import constant, translate
from wdro_cvx.losses.graph import GraphBuilder
from wdro_cvx.losses.polynomials import NONE, Polynomial, expand_all, forms
from wdro_cvx.losses.terms import Monomial


@dataclass(frozen=True, eq=False)
class Compiled:
    """offset + min qᵀy subject to Wy ≥ r, where r, q and the offset are maps of the slots' entries.

    y starts with the user's variables, and goes on with the epigraphs of their maxima.
    """

    rows: Rows
    sides: Linear
    costs: Linear
    offset: Linear


class Template:
    """The cost and the constraints, with a placeholder in each slot.

    A slot is a part that has none of the second stage's variables, and is not a plain constant.
    Sums are split into their terms, so that the terms' sizes stay known.
    """

    def __init__(
        self, cost: Any, inequalities: list[Any], equalities: list[Any], variables: list[Any]
    ) -> None:
        """The constraints are that each inequality is at most 0, and each equality is 0."""
        self.variables, written = variables, [cost, *inequalities, *equalities]
        self._inequalities = len(inequalities)
        inner = set(map(id, variables))
        for node in walk(*written):
            if not inner.isdisjoint(map(id, arguments(node))):
                inner.add(id(node))

        def is_slot(node: Any) -> bool:
            is_sum = atom_name(node) in {"AddExpression", "NegExpression"}
            return not (is_sum or id(node) in inner or isinstance(node, cp.Constant))

        found = walk(*written, children=lambda node: [] if is_slot(node) else arguments(node))
        self.slots = list(filter(is_slot, found))
        self.placeholders = [_placeholder(slot) for slot in self.slots]
        places = dict(zip(map(id, self.slots), self.placeholders, strict=True))
        self.parts = [replaced(part, places) for part in written]

    def filled(self, slots: Mapping[int, Any]) -> list[Any]:
        """The cost and the constraints, with these in some of the slots."""
        places = {id(self.placeholders[k]): each for k, each in slots.items()}
        return [replaced(part, places) for part in self.parts]

    def nonconvex_parts(self, slots: Mapping[int, Any]) -> list[Any]:
        """Those that break cvxpy's rules for a convex problem."""
        return [
            part
            for k, part in enumerate(self.filled(slots))
            if not (part.is_convex() if k <= self._inequalities else part.is_affine())
        ]

    def compile(self, fixed: list[Linear | None]) -> Compiled:
        """With the slots that are ``fixed`` as constants. The others' entries follow a 1."""
        free = [each for each, own in zip(self.placeholders, fixed, strict=True) if own is None]
        starts = np.cumsum([1, *(each.size for each in (*free, *self.variables))])
        builder = GraphBuilder(starts[len(free)], width := starts[-1] - starts[len(free)])
        known = {id(each): own for each, own in zip(self.placeholders, fixed, strict=True) if own}
        for each, start in zip((*free, *self.variables), starts, strict=False):
            known[id(each)] = Linear.coordinates(start + np.arange(each.size))
        rows = _StageRows(nonneg=[False] * width)
        for k, part in enumerate(self.parts):
            nodes = list(walk(part))
            known |= {id(node): constant(node) for node in nodes if isinstance(node, cp.Constant)}
            entries = expand_all(builder.finish(translate(builder, nodes, known, RULES)))
            try:
                if k == 0:
                    costs, offset = rows.objective(entries[0])
                for entry in entries if k else []:
                    rows.at_least({}, entry, equal=k > self._inequalities)
            except NotLinear:
                raise not_linear(part) from None
        rows.pad()
        weights = [costs.get(column, Polynomial()) for column in range(len(rows.nonneg))]
        return Compiled(
            rows, *(forms(each, []).offsets for each in (rows.sides, weights, [offset]))
        )


def not_linear(part: Any) -> UnsupportedLossError:
    return UnsupportedLossError(
        f"The second stage is not a linear program, at {show(part)}. Its variables may stand in "
        "sums, and convexly in maxima, abs, norm1 and norm_inf. No decision may multiply one. ξ "
        "may, in the cost and outside any maximum; give a maximum a variable of its own."
    )


def is_fixed(slot: Any) -> bool:
    """Whether it depends on neither the draw nor the decisions."""
    return not any(isinstance(leaf, cp.Variable | Draw) for leaf in leaves(slot))


def _placeholder(slot: Any) -> cp.Expression:
    if not slot.is_constant():
        return cp.Variable(slot.shape, name=show(slot))
    is_nonneg, is_nonpos = (
        is_fixed(slot) and each for each in (slot.is_nonneg(), slot.is_nonpos())
    )
    return cp.Parameter(
        slot.shape, show(slot), nonneg=is_nonneg, nonpos=is_nonpos and not is_nonneg
    )


class _StageRows(Rows):
    """For polynomials whose columns of data are the entries of y, and whose v is the slots."""

    def at_least(
        self, own: dict[int, float], side: Polynomial, *, equal: bool = False, owner: int = -1
    ) -> None:
        weights, rest = _split(side)
        own = own | {column: -constant_of(weight) for column, weight in weights.items()}
        if len(own) == 1 and min(own.values()) > 0 and not equal and rest == Polynomial():
            self.nonneg[next(iter(own))] = True
        else:
            super().at_least(own, rest, equal=equal)

    def objective(self, cost: Polynomial) -> tuple[Weights, Polynomial]:
        weights, rest = _split(cost)
        return weights | self.weights(rest), rest.plain


def _split(polynomial: Polynomial) -> tuple[Weights, Polynomial]:
    """The weight of each entry of y in its plain terms, and what remains."""
    if not polynomial.plain.is_affine:
        raise NotLinear
    terms: dict[int, dict[Monomial, float]] = {}
    for (entry, column, _), size in polynomial.terms.items():
        terms.setdefault(column, {})[entry, NONE, NONE] = size
    weights = {column: Polynomial(own) for column, own in terms.items()}
    return weights, Polynomial(weights.pop(NONE, Polynomial()).terms, polynomial.symbols)
