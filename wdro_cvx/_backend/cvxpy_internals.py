"""What reaches below cvxpy's documented interface, beside ``compiled.py``."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.atom import Atom
from cvxpy.constraints import Inequality
from cvxpy.expressions.leaf import Leaf
from cvxpy.lin_ops.lin_utils import get_id
from cvxpy.problems.problem import SolverStats
from cvxpy.reductions.solution import Solution
from cvxpy.reductions.solvers.conic_solvers.clarabel_conif import CLARABEL
from cvxpy.reductions.solvers.conic_solvers.scs_conif import SCS
from cvxpy.reductions.solvers.solver import Solver as SolverObject
from cvxpy.settings import INF_OR_UNB
from cvxpy.transforms.indicator import indicator
from cvxpy.transforms.partial_optimize import PartialProblem
from cvxpy.utilities.power_tools import decompose, dyad_completion

__all__ = [
    "INF_OR_UNB",
    "Atom",
    "Inequality",
    "Leaf",
    "NegExpression",
    "PartialProblem",
    "SolverObject",
    "SolverStats",
    "decompose",
    "dyad_completion",
]


def children(node: Any) -> list[Any]:
    """A ``partial_optimize`` holds a problem in place of arguments, and counts as a leaf."""
    return [] if isinstance(node, PartialProblem) else node.args


def nodes(*roots: Any, children: Callable[[Any], list[Any]] = children) -> Iterator[Any]:
    """Each node of some expressions once, children first, without recursion."""
    seen: set[int] = set()
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            yield node
        elif id(node) not in seen:
            seen.add(id(node))
            stack.append((node, True))
            stack.extend((child, False) for child in reversed(children(node)))


def kinds(node: Any) -> list[str]:
    """The names of a node's class and of its bases. Names outlast cvxpy's module layout."""
    return [kind.__name__ for kind in type(node).__mro__]


def substitute(root: Any, replacements: Mapping[int, Any]) -> Any:
    """``root`` with the nodes of the given ``id()`` replaced; untouched parts are shared."""
    done = dict(replacements)
    for node in nodes(root):
        if id(node) not in done and any(id(child) in done for child in children(node)):
            done[id(node)] = node.copy([done.get(id(child), child) for child in node.args])
    return done.get(id(root), root)


def renumber(*roots: Any) -> None:
    """Give unpickled nodes fresh ids: cvxpy would take two with one id for the same variable."""
    duals = [dual for root in roots for dual in getattr(root, "dual_variables", [])]
    inner = [each.args[0] for each in nodes(*roots) if isinstance(each, PartialProblem)]
    for problem in inner:
        renumber(problem.objective, *problem.constraints)
    for node in nodes(*roots, *duals):
        if hasattr(node, "id"):
            node.id = get_id()
        for name in [name for name in vars(node) if name.startswith("_lazy")]:
            delattr(node, name)


@dataclass(frozen=True)
class Snapshot:
    """The values of some variables, kept so that they can be put back."""

    values: list[tuple[cp.Variable, Any]]

    @staticmethod
    def of(variables: list[cp.Variable]) -> Snapshot:
        return Snapshot([(variable, variable._value) for variable in variables])

    @property
    def is_empty(self) -> bool:
        return all(value is None for _, value in self.values)

    def restore(self) -> None:
        for variable, value in self.values:
            variable._value = value

    def towards(self, other: Snapshot, share: float) -> Snapshot:
        pairs = zip(self.values, other.values, strict=True)
        return Snapshot([(variable, a + share * (b - a)) for (variable, a), (_, b) in pairs])


def set_value(variable: cp.Variable, value: Any) -> None:
    """Store a value without cvxpy's check of its attributes, as a solver's answer is stored."""
    variable.save_value(value)


def record(problem: cp.Problem, status: str | None, value: float | None, stats: Any) -> None:
    """Give a problem the outcome of solving others in its place."""
    problem._status, problem._value, problem._solver_stats = status, value, stats
    primal = {variable.id: variable.value for variable in problem.variables()}
    duals = {constraint.id: constraint.dual_value for constraint in problem.constraints}
    problem._solution = Solution(status, value, primal, duals, {})


def clarabel_status(status: Any) -> str:
    return CLARABEL.STATUS_MAP.get(str(status), cp.SOLVER_ERROR)


def scs_status(status: int) -> str:
    return SCS.STATUS_MAP.get(status, cp.SOLVER_ERROR)


def inlined(node: Any) -> tuple[cp.Expression, list[cp.Constraint]] | None:
    """What may stand for a ``partial_optimize`` or an ``indicator``, under which constraints."""
    if isinstance(node, PartialProblem):
        return node.args[0].objective.args[0], node.args[0].constraints
    return (cp.Constant(0.0), node.args) if isinstance(node, indicator) else None


def duals_of(constraint: cp.Constraint) -> Snapshot:
    return Snapshot.of(constraint.dual_variables)


def copy_duals(source: Snapshot, constraint: cp.Constraint) -> None:
    for dual, (_, value) in zip(constraint.dual_variables, source.values, strict=True):
        dual._value = value
