"""Reading a user's constraint as a risk and its bound."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.cvxpy_internals import kinds, nodes
from wdro_cvx._backend.expressions import PartialProblem, flat, leaves, show, walk
from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.draws import Draw
from wdro_cvx.ambiguity.samples import Samples
from wdro_cvx.errors import UnsupportedLossError
from wdro_cvx.modeling.atom import RiskAtom
from wdro_cvx.modeling.entries import empirical_risks, sample_losses, term_sizes, worst_cases
from wdro_cvx.modeling.robust_risk import RobustRisk
from wdro_cvx.modeling.supremum import supremum

_TOL = 1e-6  # of a constraint's terms: the default to which a solve meets it


@dataclass(frozen=True, eq=False)
class Limit:
    """risk ≤ bound, entry by entry. Arrays have one entry for each, in row-major order."""

    risk: RiskAtom
    bound: cp.Expression  # free of risks and of ξ; it broadcasts to the risk's shape
    constraint: cp.Constraint | None = None  # the user's, if this is one
    factor: float = 1.0  # that constraint is factor·(risk − bound) ≤ 0
    difference: cp.Expression | None = None  # of an equality; the risk is its largest size

    @property
    def robust_risk(self) -> RobustRisk:
        return self.risk.robust_risk

    @property
    def is_stand_in(self) -> bool:
        """Whether the bound is our own variable, which stands for the risk in the problem."""
        return self.constraint is None and isinstance(self.bound, cp.Variable)

    def bounds(self) -> Array:
        return np.broadcast_to(self.bound.value, self.risk.shape or self.bound.shape).ravel()

    def violated(self, samples: Samples | None = None) -> Array:
        """Whether the plain constraint fails on each sample, (samples, entries)."""
        losses = sample_losses(self.robust_risk, samples)
        if self.robust_risk.name == "probability":
            return losses > 0
        return losses > self.bounds() + self.rounding()

    def excess(self, samples: Samples | None = None) -> Array:
        """The risk under the samples, less the bound."""
        return empirical_risks(self.robust_risk, samples) - self.bounds()

    def worst_excess(self, radius: float | None = None) -> Array:
        """The worst case in the ball, less the bound."""
        return worst_cases(self.robust_risk, radius) - self.bounds()

    def holds(self, radius: float | None = None) -> bool:
        return bool((self.worst_excess(radius) <= self.rounding()).all())

    def rounding(self) -> Array:
        """By how much a solve may leave each entry above its bound."""
        is_probability = self.robust_risk.name == "probability"
        return _TOL * (
            np.abs(self.bounds()) + (0 if is_probability else term_sizes(self.robust_risk))
        )


def read_limit(constraint: cp.Constraint) -> Limit | None:
    """None unless it is in ξ, or is one risk plus terms that are free of risks."""
    for draw in (leaf for leaf in leaves(*constraint.args) if isinstance(leaf, Draw)):
        return _for_every_draw(constraint, draw)
    inside = list(walk(*constraint.args))
    if sum(isinstance(node, RiskAtom) for node in inside) != 1:
        return None
    if any(isinstance(node, PartialProblem) for node in inside):
        return None
    if (expression := _nonpositive(constraint)) is None:
        return None
    holders: set[int] = set()
    for node in nodes(expression):
        if isinstance(node, RiskAtom) or any(id(child) in holders for child in node.args):
            holders.add(id(node))
    terms = list(_terms(expression, 1.0, holders))
    (factor, risk), *others = sorted(terms, key=lambda term: id(term[1]) not in holders)
    is_alone = isinstance(risk, RiskAtom) and all(id(term) not in holders for _, term in others)
    if not (is_alone and factor > 0 and risk.size == constraint.size):
        return None
    parts = [term if size == -factor else term * (-size / factor) for size, term in others]
    bound = sum(parts[1:], parts[0]) if parts else cp.Constant(0.0)
    if any(
        isinstance(node, cp.Constant) and np.isinf(flat(node.value)).any() for node in nodes(bound)
    ):
        return None  # a loss cannot take it in
    return Limit(risk, bound, constraint, factor)


def _nonpositive(constraint: cp.Constraint) -> cp.Expression | None:
    """What an inequality keeps at or below 0."""
    kind = kinds(constraint)
    if "NonNeg" in kind:
        return -constraint.args[0]
    return constraint.expr if "Inequality" in kind or "NonPos" in kind else None


def _terms(node: Any, factor: float, holders: set[int]) -> Iterator[tuple[float, Any]]:
    """The terms of a sum with their factors, opened up only as far as they hold a risk."""
    kind = kinds(node) if id(node) in holders else []
    numbers = [_number(child) for child in node.args] if kind else []
    if "AddExpression" in kind:
        for child in node.args:
            yield from _terms(child, factor, holders)
    elif "NegExpression" in kind:
        yield from _terms(node.args[0], -factor, holders)
    elif ("multiply" in kind or "DivExpression" in kind) and numbers[1]:
        size = numbers[1] if "multiply" in kind else 1 / numbers[1]
        yield from _terms(node.args[0], factor * size, holders)
    elif "multiply" in kind and numbers[0]:
        yield from _terms(node.args[1], factor * numbers[0], holders)
    else:
        yield factor, node


def _number(node: Any) -> float | None:
    node = node.args[0] if "Promote" in kinds(node) else node
    return float(node.value) if isinstance(node, cp.Constant) and not node.shape else None


def _for_every_draw(constraint: cp.Constraint, draw: Draw) -> Limit:
    kind, difference = kinds(constraint), None
    if "Equality" in kind or "Zero" in kind:
        loss = cp.abs(difference := constraint.expr)
    elif "SOC" in kind:
        top, vectors = constraint.args
        loss = cp.norm(vectors, 2, axis=constraint.axis if vectors.ndim > 1 else None) - top
    elif "PSD" in kind and constraint.expr.ndim == 2:
        loss = cp.lambda_max(-(constraint.expr + constraint.expr.T) / 2)
    elif (loss := _nonpositive(constraint)) is None:
        raise UnsupportedLossError(
            f"A {type(constraint).__name__} constraint cannot be made to hold for every draw: "
            f"{show(constraint)}. Write it as an inequality or an equality."
        )
    return Limit(supremum(loss, draw.ball), cp.Constant(0.0), constraint, difference=difference)
