"""Recognized a cvxpy loss: what depends on what, whether it is convex, and its graph."""

from __future__ import annotations

import re
from enum import Flag, auto
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from wdro_cvx._backend.cvxpy_internals import Leaf, kinds, nodes, substitute
from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.ball import WassersteinBall
from wdro_cvx.ambiguity.draws import Draw
from wdro_cvx.errors import InvalidInputError, UnsupportedLossError
from wdro_cvx.losses.atoms import AFFINE_RULES, NoRule, translate
from wdro_cvx.losses.decisions import Decisions
from wdro_cvx.losses.graph import Graph, GraphBuilder

MAX_DEPTH = 200
_LONG_ARRAY = re.compile(r"\[[-+.\de \[\]]{40,}\]")
_PRODUCTS = {"MulExpression", "DivExpression", "kron", "conv", "convolve"}


class Uses(Flag):
    NOTHING = 0
    XI = auto()
    LABEL = auto()
    DECISION = auto()


def show(node: Any) -> str:
    """A sub-expression in few enough characters for a message."""
    text = _LONG_ARRAY.sub("[...]", " ".join(str(node).split())).replace("Approx(", "(")
    return text if len(text) <= 200 else f"{text[:140]} ... {text[-50:]}"


class ParsedLoss:
    """A loss with its parts sorted by what they depend on. Parameters count as constants."""

    def __init__(self, loss: cp.Expression, ball: WassersteinBall) -> None:
        self.loss, self._xi = loss, ball.xi
        self._y: cp.Expression = ball._y
        self._uses: dict[int, Uses] = {}
        self.variables: list[cp.Variable] = []
        self.parameters: list[cp.Parameter] = []
        depths: dict[int, int] = {}
        for node in nodes(loss):
            depths[id(node)] = 1 + max((depths[id(child)] for child in node.args), default=0)
            if depths[id(node)] > MAX_DEPTH:
                raise UnsupportedLossError(
                    f"The loss is nested more than {MAX_DEPTH} deep, which is the limit. Pass many "
                    "terms to one cp.maximum, cp.sum or cp.hstack instead of nesting them."
                )
            self._uses[id(node)] = self._classify(node)
        if not loss.is_real():
            raise UnsupportedLossError(f"The loss {show(loss)} is complex: it must be real.")
        self._order = self._needed()
        self.decisions = Decisions([node for node in self._order if self._is_input(node)])

    def _classify(self, node: Any) -> Uses:
        if isinstance(node, Draw):
            if node is not self._xi and node is not self._y:
                raise InvalidInputError(
                    f"The loss uses the {node.name()} of another ball. Write it with the "
                    f"{node.name()} of the ball passed with it, and give each ball its own risk."
                )
            return Uses.XI if node is self._xi else Uses.LABEL
        if isinstance(node, cp.Variable):
            self.variables.append(node)
            return Uses.DECISION
        if "RiskAtom" in kinds(node):
            raise UnsupportedLossError(
                f"The loss contains the risk {show(node)}. Add risks up outside, or bound the "
                "inner one by a variable and use that."
            )
        # Some atoms keep a parameter, such as an exponent, outside their arguments.
        held = [node] if isinstance(node, Leaf) else node.get_data() or []
        self.parameters += [each for each in held if isinstance(each, cp.Parameter)]
        uses = Uses.NOTHING
        for child in node.args:
            uses |= self._uses[id(child)]
        return uses

    def _is_input(self, node: Any) -> bool:
        """Whether this is a part free of ξ and y that stays in cvxpy's hands."""
        if self._uses[id(node)] != Uses.DECISION:
            return False
        return AFFINE_RULES.keys().isdisjoint(kinds(node)) or self._multiplies(node)

    def _multiplies(self, node: Any) -> bool:
        """Whether this is a product or quotient that is not linear."""
        if _PRODUCTS.isdisjoint(kinds(node)):
            return False
        left, right = (bool(self._uses[id(child)]) for child in node.args)
        return right and (left or "DivExpression" in kinds(node))

    def _needed(self) -> list[Any]:
        """The nodes that the graph is made from, children first."""
        everything, needed = list(nodes(self.loss)), {id(self.loss)}
        for node in reversed(everything):
            if id(node) in needed and self._uses[id(node)] and not self._is_input(node):
                needed.update(map(id, node.args))
        return [node for node in everything if id(node) in needed]

    @property
    def uses_labels(self) -> bool:
        return Uses.LABEL in self._uses[id(self.loss)]

    @property
    def is_nonlinear_in_labels(self) -> bool:
        """Whether y enters other than as one more coordinate would."""
        for node in self._order:
            if Uses.LABEL not in self._uses[id(node)] or not node.args:
                continue
            own = self._uses[id(node)] == Uses.LABEL and AFFINE_RULES.keys().isdisjoint(kinds(node))
            factors = [self._uses[id(child)] for child in node.args]
            if own or (self._multiplies(node) and Uses.LABEL in factors):
                return True
        return False

    def graph(self, columns: int, label: Array | None) -> Graph:
        """The graph over rows of data; with a ``label``, y is that constant, not a column."""
        builder = GraphBuilder(self.decisions.size, columns)
        done: dict[int, Linear] = {}
        for node in self._order:
            if node is self._xi:
                result = builder.data.take(np.arange(node.size))
            elif node is self._y:
                places = self._xi.size + np.arange(node.size)
                result = builder.data.take(places) if label is None else Linear.constant(label)
            elif (places := self.decisions.columns(node)) is not None:
                result = Linear.coordinates(places)
            elif not self._uses[id(node)]:
                result = _constant(node)
            else:
                try:
                    result = translate(builder, node, [done[id(child)] for child in node.args])
                except NoRule as reason:
                    raise UnsupportedLossError(
                        f"Cannot handle {show(node)}: {reason}. Rewrite it with the supported "
                        "atoms, or write the loss in numpy as a wd.SmoothLoss."
                    ) from None
            done[id(node)] = result
        return builder.finish(done[id(self.loss)])

    def check_convex(self, label: Array | None) -> None:
        """Refuse a loss that cvxpy's rules do not show convex in the decisions for fixed ξ."""
        known = {} if label is None else {id(self._y): cp.Constant(label.reshape(self._y.shape))}
        loss = self.loss
        if not loss.is_convex():
            for parameter in self.parameters:
                known[id(parameter)] = cp.Constant(parameter.value)
            loss = _with_known_signs(substitute(loss, known))
        if not loss.is_convex():
            culprit = next((node for node in nodes(loss) if not node.is_dcp()), loss)
            raise UnsupportedLossError(
                f"The loss is not convex in the decisions by cvxpy's rules, at {show(culprit)}. "
                "Rewrite that part, give ξ a sign with a support such as wd.Box(lower=0), or use "
                "a wd.SmoothLoss for a local solution."
            )


def _with_known_signs(loss: cp.Expression) -> cp.Expression:
    """Evaluate constant factors such as 1 - y, whose sign cvxpy's rules cannot see."""
    factors = [child for node in nodes(loss) if not node.is_constant() for child in node.args]
    fixed = [f for f in factors if f.args and f.is_constant() and not f.parameters()]
    return substitute(loss, {id(factor): cp.Constant(factor.value) for factor in fixed})


def _constant(node: Any) -> Linear:
    value = node.value
    if sp.issparse(value):
        result = Linear.of(sp.coo_array(value).reshape((node.size, 1), order="F"))
    else:
        result = Linear.constant(np.ravel(value, order="F"))
    if not np.isfinite(result.vals).all():
        raise InvalidInputError(f"The loss has a constant that is NaN or inf: {show(node)}.")
    return result
