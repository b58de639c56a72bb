"""Work on a cvxpy expression as a graph, in which a shared part counts once.

cvxpy's own ``value``, ``variables``, ``is_complex`` and ``str`` recurse through the tree, which
takes time exponential in the number of shared levels.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from wdro_cvx._backend.cvxpy_internals import Atom, PartialProblem, nodes
from wdro_cvx._backend.numerics import Array

__all__ = ["PartialProblem"]

_SHOWN_NODES = 100  # more than fit in a message
_SHOWN_CHARACTERS = 200
_LONG_ARRAY = re.compile(r"\[[-+.\de \[\]]{40,}\]")


def arguments(node: Any) -> list[Any]:
    """An atom's arguments. ``partial_optimize`` and ``indicator`` count as leaves."""
    return node.args if isinstance(node, Atom) else []


def atom_name(node: Any) -> str:
    """The name of a node's class; or of its base in cvxpy, if it computes what that does."""
    own = (k for k in type(node).__mro__ if k.__module__[:6] == "cvxpy." or "numeric" in vars(k))
    return next(own).__name__


def walk(*roots: Any, children: Callable[[Any], list[Any]] = arguments) -> Iterator[Any]:
    """The ``nodes`` of expressions, through atoms alone unless ``children`` says more."""
    return nodes(*roots, children=children)


def hidden(node: Any) -> list[Any]:
    """The expressions that a node keeps outside its arguments.

    Such are a threshold, an exponent, a variable's bounds, and the parts of an inner problem.
    """
    if isinstance(node, Atom):
        found = node.get_data() or []
    elif isinstance(node, cp.Variable):
        found = node.attributes["bounds"] or []
    elif isinstance(node, PartialProblem):
        problem = node.args[0]
        found = [each for part in (problem.objective, *problem.constraints) for each in part.args]
    else:
        found = [each for constraint in node.args for each in constraint.args]
    return [each for each in found if isinstance(each, cp.Expression)]


def leaves(*roots: Any) -> list[Any]:
    """The variables and parameters in some expressions, wherever they are kept.

    The variables that ``partial_optimize`` optimises over are its own, and are left out.
    """
    everything = list(walk(*roots, children=lambda node: [*arguments(node), *hidden(node)]))
    inner = {
        variable.id
        for node in everything
        if isinstance(node, PartialProblem)
        for variable in inner_variables(node)
    }
    kinds = cp.Variable, cp.Parameter
    return [node for node in everything if isinstance(node, kinds) and node.id not in inner]


def inner_variables(node: PartialProblem) -> list[cp.Variable]:
    outer = {variable.id for variable in node.dont_opt_vars}
    return [variable for variable in node.args[0].variables() if variable.id not in outer]


def with_arguments(node: Any, args: list[Any]) -> Any:
    """A copy with other arguments of the same shapes, without the cost of validating them."""
    copy = object.__new__(type(node))
    kept = (item for item in vars(node).items() if not item[0].endswith("__cache__"))
    vars(copy).update(item for item in kept if not item[0].startswith("_lazy"))
    copy.args = args
    return copy


def replaced(root: Any, replacements: Mapping[int, Any]) -> Any:
    """``root`` with the nodes of the given ``id()`` replaced; untouched parts are shared."""
    done = dict(replacements)
    for node in walk(root, children=lambda node: [] if id(node) in done else arguments(node)):
        if id(node) not in done and any(id(child) in done for child in arguments(node)):
            done[id(node)] = with_arguments(node, [done.get(id(c), c) for c in node.args])
    return done.get(id(root), root)


def with_parameter_values(root: Any, parameters: list[cp.Parameter]) -> Any:
    """``root`` with these parameters, and what is made of them, as constants of known sign."""
    fixed, constants = set(map(id, parameters)), dict[int, Any]()
    for node in walk(root):
        children = arguments(node)
        if isinstance(node, cp.Constant) or (children and fixed.issuperset(map(id, children))):
            fixed.add(id(node))
        else:
            constants |= {id(c): cp.Constant(value_of(c)) for c in children if id(c) in fixed}
    root = replaced(root, constants)
    while True:  # a power with a parameter for its exponent has no curvature
        powers = (n for n in walk(root) if id(getattr(n, "p", None)) in set(map(id, parameters)))
        if (power := next(powers, None)) is None:
            return root
        root = replaced(root, {id(power): cp.power(power.args[0], float(power.p.value))})


def inlined(root: Any) -> tuple[Any, list[cp.Constraint]]:
    """``root`` with each ``partial_optimize`` replaced by its objective, and their constraints.

    In a problem that is convex by cvxpy's rules, that changes nothing.
    """
    objectives, constraints = {}, []
    for node in (each for each in walk(root) if isinstance(each, PartialProblem)):
        objectives[id(node)], inner = inlined(node.args[0].objective.args[0])
        constraints += inner
        for constraint in node.args[0].constraints:
            args, inners = zip(*map(inlined, constraint.args), strict=True)
            constraints += [constraint.copy(list(args)), *chain(*inners)]
    return replaced(root, objectives), constraints


def cache_curvature(root: Any) -> None:
    """Fill cvxpy's caches from the leaves up, so that it need not recurse in a deep expression."""
    for node in walk(root):
        node.is_constant(), node.is_nonneg(), node.is_nonpos(), node.is_affine()
        node.is_convex(), node.is_concave()


def evaluate(node: Any, known: Mapping[int, Any]) -> Any:
    """cvxpy's value of a node, given those of its arguments by ``id()``. It may be sparse."""
    if isinstance(node, Atom):
        value = node.numeric([known[id(child)] for child in node.args]) if node.size else []
        # Some atoms, such as upper_tri, return the right entries in another shape.
        fits = np.shape(value) == node.shape
        return value if fits else flat(value).reshape(node.shape, order="F")
    if getattr(node, "sparse_idx", None) is not None:  # its ``value`` warns
        return node.value_sparse
    if isinstance(node, PartialProblem) and not node.args[0].is_mixed_integer():
        node = with_arguments(node, node.args)
        node.solver = node.solver or cp.CLARABEL  # cvxpy's choices stop at an accuracy of 1e-5
    return node.value


def value_of(root: Any) -> Any:
    """``root.value``, for an expression whose leaves all have values."""
    known: dict[int, Any] = {}
    for node in walk(root):
        known[id(node)] = evaluate(node, known)
    return known[id(root)]


def flat(value: Any) -> Array:
    """The entries of a dense or sparse value, in cvxpy's column-major order."""
    return np.ravel(value.toarray() if sp.issparse(value) else value, order="F")


def show(thing: Any) -> str:
    """An expression, or whatever was passed for one, in few enough characters for a message."""
    budget = _SHOWN_NODES

    def abridged(node: Any) -> Any:
        nonlocal budget
        budget -= 1
        if not arguments(node):
            return node
        if budget < 0:
            return cp.Parameter(node.shape, name="...")
        args = [abridged(child) for child in node.args[:_SHOWN_NODES]]
        return node if budget >= 0 else with_arguments(node, args)

    text = " ".join(str(abridged(thing)).split())
    text = _LONG_ARRAY.sub("[...]", text).replace("Approx(", "(")
    if len(text) <= _SHOWN_CHARACTERS:
        return text
    return f"{text[: _SHOWN_CHARACTERS - 60]} ... {text[-50:]}"
