"""Everything that reaches below cvxpy's documented interface."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import clarabel
import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.atoms.atom import Atom
from cvxpy.constraints import Inequality
from cvxpy.expressions.leaf import Leaf
from cvxpy.lin_ops.lin_utils import get_id
from cvxpy.problems.problem import SolverStats
from cvxpy.reductions.solution import Solution
from cvxpy.reductions.solvers.conic_solvers.clarabel_conif import dims_to_solver_cones
from cvxpy.settings import INF_OR_UNB, PARAM_PROB

from wdro_cvx._backend.numerics import Array

__all__ = ["INF_OR_UNB", "Atom", "Inequality", "Leaf"]


def nodes(*roots: Any) -> Iterator[Any]:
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
            stack.extend((child, False) for child in reversed(node.args))


def kinds(node: Any) -> list[str]:
    """The names of a node's class and of its bases. Names outlast cvxpy's module layout."""
    return [kind.__name__ for kind in type(node).__mro__]


def substitute(root: Any, replacements: Mapping[int, Any]) -> Any:
    """``root`` with the nodes of the given ``id()`` replaced; untouched parts are shared."""
    done = dict(replacements)
    for node in nodes(root):
        if id(node) not in done and any(id(child) in done for child in node.args):
            done[id(node)] = node.copy([done.get(id(child), child) for child in node.args])
    return done.get(id(root), root)


def renumber(*roots: Any) -> None:
    """Give unpickled nodes fresh ids: cvxpy would take two with one id for the same variable."""
    duals = [dual for root in roots for dual in getattr(root, "dual_variables", [])]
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
    """Give a problem the bounds of solving others in its place."""
    problem._status, problem._value, problem._solver_stats = status, value, stats
    primal = {variable.id: variable.value for variable in problem.variables()}
    duals = {constraint.id: constraint.dual_value for constraint in problem.constraints}
    problem._solution = Solution(status, value, primal, duals, {})


class Compiled:
    """A problem as Clarabel or SCS takes it, so that its data can be rescaled and checked.

    That is: minimise ½xᵀPx + cᵀx with b − Ax in a product of cones.
    """

    def __init__(self, problem: cp.Problem, solver: str) -> None:
        self.problem, self.solver = problem, solver
        backend = {"canon_backend": "SCIPY"} if problem._max_ndim() > 2 else {}
        self.data, self._chain, self._inverse = problem.get_problem_data(
            solver, ignore_dpp=True, solver_opts={}, **backend
        )
        self._shape = self.data["A"].shape
        self._more_cones: list[Any] = []
        self._more_sizes: Array = np.zeros(0)

    def columns(self, variable: cp.Variable) -> Array:
        """Where a variable with no attributes stands in x."""
        return self.data[PARAM_PROB].var_id_to_col[variable.id] + np.arange(variable.size)

    def extended(self, data: dict[str, Any], cones: list[Any], sizes: Array) -> Compiled:
        """With data that has more columns, and more rows in these cones of Clarabel's."""
        larger = copy.copy(self)
        larger.data, larger._more_cones, larger._more_sizes = self.data | data, cones, sizes
        return larger

    def cone_sizes(self) -> Array:
        """The rows of each cone, in order; every linear row is a cone of its own."""
        dims = self.data["dims"]
        sizes = [*dims.soc, *(side * (side + 1) // 2 for side in dims.psd)]
        sizes += [3] * (dims.exp + len(dims.p3d)) + [len(each) + 1 for each in dims.pnd]
        linear = np.ones(dims.zero + dims.nonneg)
        return np.concatenate([linear, sizes, self._more_sizes]).astype(int)

    def run(self, data: dict[str, Any], options: dict[str, Any]) -> Iterate:
        data, interface = self.data | data, self._chain.solver
        if self.solver == cp.SCS:
            raw = interface.solve_via_data(data, False, False, dict(options), {})
            status = interface.STATUS_MAP[raw["info"]["status_val"]]
            return Iterate(status, raw["x"], raw["y"], raw["s"], raw)
        curvature = sp.csc_array((len(data["c"]),) * 2) if data.get("P") is None else data["P"]
        raw = clarabel.DefaultSolver(
            curvature.tocsc(),  # Clarabel reads the upper triangle
            data["c"],
            data["A"].tocsc(),
            data["b"],
            dims_to_solver_cones(data["dims"]) + self._more_cones,
            interface.parse_solver_opts(False, options),
        ).solve()
        # A stalled iterate may still be good: the caller measures its residuals.
        stalled = str(raw.status) in {"InsufficientProgress", "NumericalError"}
        status = interface.STATUS_MAP.get(str(raw.status), cp.SOLVER_ERROR)
        arrays = np.array(raw.x), np.array(raw.z), np.array(raw.s)
        return Iterate(cp.SOLVER_ERROR if stalled else status, *arrays, raw)

    def unpack(self, iterate: Iterate, objective: float) -> float:
        """Give the problem this answer. Returns the objective with its constant term."""
        x, y = iterate.x[: self._shape[1]], iterate.y[: self._shape[0]]
        raw, solved = iterate.raw, iterate.status not in INF_OR_UNB
        if self.solver == cp.SCS:
            status = 1 if solved else raw["info"]["status_val"]
            raw = raw | {
                "x": x,
                "y": y,
                "info": raw["info"] | {"pobj": objective, "status_val": status},
            }
        else:
            status = "Solved" if solved else raw.status
            times = {"solve_time": raw.solve_time, "iterations": raw.iterations}
            raw = SimpleNamespace(status=status, x=x, z=y, obj_val=objective, **times)
        solution = self._chain.invert(raw, self._inverse)
        self.problem.unpack(solution)
        self.problem._solver_stats = SolverStats.from_dict(solution.attr, self.solver)
        return solution.opt_val


@dataclass(frozen=True, eq=False)
class Iterate:
    status: str
    x: Array
    y: Array
    slack: Array
    raw: Any


def duals_of(constraint: cp.Constraint) -> Snapshot:
    return Snapshot.of(constraint.dual_variables)


def copy_duals(source: Snapshot, constraint: cp.Constraint) -> None:
    for dual, (_, value) in zip(constraint.dual_variables, source.values, strict=True):
        dual._value = value
