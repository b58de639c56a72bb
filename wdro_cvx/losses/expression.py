"""Reading a cvxpy loss: what each part depends on, and the graph that computes it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from enum import Flag, auto
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from wdro_cvx._backend.cvxpy_internals import kinds
from wdro_cvx._backend.expressions import (
    arguments,
    atom_name,
    cache_curvature,
    flat,
    hidden,
    leaves,
    replaced,
    show,
    value_of,
    walk,
)
from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.ball import WassersteinBall
from wdro_cvx.ambiguity.draws import Draw
from wdro_cvx.errors import InvalidInputError, UnsupportedLossError
from wdro_cvx.losses.affine_atoms import AFFINE_RULES, PRODUCTS, NoRule, Rule
from wdro_cvx.losses.atoms import RULES
from wdro_cvx.losses.decisions import Decisions
from wdro_cvx.losses.graph import Graph, GraphBuilder

#: Of a part that cvxpy compiles: it recurses, with a few of Python's 1,000 frames for each level.
MAX_DEPTH = 200
_DEEP = 50  # levels from which cvxpy's rules of curvature must be kept from recursing


class Uses(Flag):
    NOTHING = 0
    XI = auto()
    LABEL = auto()
    DECISION = auto()


class ParsedLoss:
    """A loss with its parts sorted by what they depend on. Parameters count as constants."""

    def __init__(
        self, loss: cp.Expression, ball: WassersteinBall, rules: Mapping[str, Rule] = RULES
    ) -> None:
        self.xi, self.y, self._rules = ball.xi, ball._y, rules
        if self.y is not None and (self.y.is_nonneg() or self.y.is_nonpos()):
            # That sign is only the one of the labels seen, which test labels need not share.
            self.y = Draw(self.y.shape, name="y")
            loss = replaced(loss, {id(ball._y): self.y})
        self.loss = loss
        self._uses: dict[int, Uses] = {}
        self._leaves: dict[int, Any] = {}
        self._complex: set[int] = set()
        everything, depths = list(walk(loss)), dict[int, int]()
        for node in everything:
            depths[id(node)] = 1 + max((depths[id(c)] for c in arguments(node)), default=0)
            self._uses[id(node)] = self._classify(node)
        if id(loss) in self._complex:
            raise UnsupportedLossError(f"The loss {show(loss)} is complex: it must be real.")
        if depths[id(loss)] > _DEEP:
            cache_curvature(loss)
        self.variables = [each for each in self._leaves.values() if isinstance(each, cp.Variable)]
        self.parameters = [each for each in self._leaves.values() if isinstance(each, cp.Parameter)]
        #: The nodes that the graph is made from, children first.
        self.nodes = list(walk(loss, children=self.children))
        self.decisions = Decisions([node for node in self.nodes if self._is_input(node)])
        if any(depths[id(each)] > MAX_DEPTH for each in self.decisions.inputs):
            raise UnsupportedLossError(
                f"A part of the loss that is free of ξ is nested more than {MAX_DEPTH} deep, which "
                "is the limit. Pass many terms to one cp.maximum or cp.sum instead of nesting them."
            )

    def uses(self, node: Any) -> Uses:
        return self._uses[id(node)]

    def children(self, node: Any) -> list[Any]:
        """The arguments that the graph computes a node from; none for a constant or an input."""
        return arguments(node) if self.uses(node) and not self._is_input(node) else []

    def _classify(self, node: Any) -> Uses:
        if isinstance(node, Draw):
            if node is not self.xi and node is not self.y:
                raise InvalidInputError(
                    f"The loss uses the {node.name()} of another ball. Write it with the "
                    f"{node.name()} of the ball passed with it, and give each ball its own risk."
                )
            return Uses.XI if node is self.xi else Uses.LABEL
        if "RiskAtom" in kinds(node):
            raise UnsupportedLossError(
                f"The loss contains the risk {show(node)}. Add risks up outside, or bound the "
                "inner one by a variable and use that."
            )
        uses, children = Uses.NOTHING, arguments(node)
        own = [node] if isinstance(node, cp.Variable | cp.Parameter) else []
        if any(not isinstance(each, cp.Constant) for each in hidden(node)):
            own = leaves(*hidden(node)) if children else leaves(node)
        for leaf in own:
            if isinstance(leaf, Draw):
                raise UnsupportedLossError(
                    f"Cannot handle {show(node)}: {leaf!r} stands where only a constant may, such "
                    "as in an exponent, a threshold or a variable's bounds."
                )
            self._leaves[id(leaf)] = leaf
            uses |= Uses.DECISION if isinstance(leaf, cp.Variable) else Uses.NOTHING
        for child in children:
            uses |= self.uses(child)
        has_complex = not self._complex.isdisjoint(map(id, children))
        if has_complex and uses & (Uses.XI | Uses.LABEL):
            raise UnsupportedLossError(
                f"Cannot handle {show(node)}: it joins ξ or y with complex numbers. Write out the "
                "real and imaginary parts, as in cp.norm(cp.hstack([real, imaginary]))."
            )
        if (has_complex or not children) and _is_complex(node, children):
            self._complex.add(id(node))
        return uses

    def _is_input(self, node: Any) -> bool:
        """Whether this is a part free of ξ and y that stays in cvxpy's hands."""
        if self.uses(node) != Uses.DECISION:
            return False
        is_real = self._complex.isdisjoint(map(id, arguments(node)))
        return not (is_real and atom_name(node) in AFFINE_RULES) or self._multiplies(node)

    def _multiplies(self, node: Any) -> bool:
        """Whether this is a product or quotient that is not linear."""
        if atom_name(node) not in PRODUCTS:
            return False
        left, right = (bool(self.uses(child)) for child in node.args)
        return right and (left or atom_name(node) == "DivExpression")

    @property
    def uses_labels(self) -> bool:
        return Uses.LABEL in self.uses(self.loss)

    @property
    def is_nonlinear_in_labels(self) -> bool:
        """Whether y enters other than as one more coordinate would."""
        for node in self.nodes:
            if Uses.LABEL not in self.uses(node) or not node.args:
                continue
            own = self.uses(node) == Uses.LABEL and atom_name(node) not in AFFINE_RULES
            if own or (self._multiplies(node) and Uses.LABEL in map(self.uses, node.args)):
                return True
        return False

    def graph(self, columns: int, label: Array | None, root: Any = None) -> Graph:
        """The graph of the loss, or of a part of it, over rows of data.

        With a ``label``, y is that constant and not a column. A row of data holds ξ by rows, as
        numpy flattens it. The graph's output has an entry for each of the root's, by columns.
        """
        builder, xi = GraphBuilder(self.decisions.size, columns), self.xi
        known = {id(xi): builder.data.take(flat(np.arange(xi.size).reshape(xi.shape)))}
        if label is not None:
            known[id(self.y)] = Linear.constant(label)
        elif self.uses_labels:
            known[id(self.y)] = builder.data.take(np.arange(xi.size, columns))
        for each in self.decisions.inputs:
            known[id(each)] = Linear.coordinates(self.decisions.columns(each))
        nodes = self.nodes if root is None else list(walk(root, children=self.children))
        known |= {id(node): constant(node) for node in nodes if not self.uses(node)}
        return builder.finish(translate(builder, nodes, known, self._rules))


def translate(
    builder: GraphBuilder, nodes: list[Any], known: dict[int, Linear], rules: Mapping[str, Rule]
) -> Linear:
    """The last of some nodes, listed children first, given the leaves' maps by ``id()``."""
    atoms = [node for node in nodes if id(node) not in known]
    parents = Counter(id(child) for node in atoms for child in node.args)
    for node in atoms:
        name = atom_name(node)
        try:
            if name not in rules:
                raise NoRule(f"the atom {name} is not supported here")
            result = rules[name](builder, node, [known[id(child)] for child in node.args])
        except NoRule as reason:
            raise UnsupportedLossError(
                f"Cannot handle {show(node)}: {reason}. Rewrite it with the supported atoms, or "
                "write the loss in numpy as a wd.SmoothLoss."
            ) from None
        # Repeated triplets would double with each shared level.
        known[id(node)] = result.compact() if parents[id(node)] > 1 else result
    return known[id(nodes[-1])]


def constant(node: Any) -> Linear:
    value = value_of(node)
    if sp.issparse(value):
        result = Linear.of(sp.coo_array(value).reshape((node.size, 1), order="F"))
    else:
        result = Linear.constant(flat(value).real)  # cvxpy may keep an imaginary part of 0
    if not np.isfinite(result.vals).all():
        raise InvalidInputError(f"The loss has a constant that is NaN or inf: {show(node)}.")
    return result


def _is_complex(node: Any, children: list[Any]) -> bool:
    """For a leaf, or an atom with a complex argument.

    cvxpy overlooks an imaginary part below 1e-5, whatever its units, and so does all built on it.
    """
    if isinstance(node, cp.Constant):
        return np.iscomplexobj(node.value) and bool(flat(node.value).imag.any())
    is_overlooked = bool(children) and not any(child.is_complex() for child in children)
    return is_overlooked or bool(node.is_complex())
