"""Handing a standard form to a solver. Whatever comes back is only a claim."""

from __future__ import annotations

import time
import warnings
from dataclasses import dataclass, field
from typing import Any

import clarabel
import cvxpy as cp
import numpy as np
import scipy.sparse as sp
import scs

from wdro_cvx._backend.cones import ZERO, Cone, in_cone, rotation, spans, square
from wdro_cvx._backend.cvxpy_internals import SolverStats, clarabel_status, scs_status
from wdro_cvx._backend.dense.interior_point import InteriorPoint
from wdro_cvx._backend.numerics import Array
from wdro_cvx._backend.standard_form import StandardForm
from wdro_cvx.errors import InvalidInputError

DENSE = "WDRO_CVX_DENSE"  # our own, for programs that are mostly one dense block

# What each solver calls its limit in seconds, and its gaps for integers. "a:b" is {"a": {"b": _}}.
_CLOCKS = {
    "CBC": "maximumSeconds",
    "CLARABEL": "time_limit",
    "COPT": "TimeLimit",
    "CPLEX": "cplex_params:timelimit",
    "GLOP": "time_limit_sec",
    "GUROBI": "TimeLimit",
    "HIGHS": "time_limit",
    "MOSEK": "mosek_params:MSK_DPAR_OPTIMIZER_MAX_TIME",
    "OSQP": "time_limit",
    "PDLP": "time_limit_sec",
    "SCIP": "scip_params:limits/time",
    "SCIPY": "scipy_options:time_limit",
    "SCS": "time_limit_secs",
    "XPRESS": "timelimit",
}
_GAPS = {
    "COPT": ("RelGap", "AbsGap"),
    "CPLEX": ("cplex_params:mip.tolerances.mipgap", "cplex_params:mip.tolerances.absmipgap"),
    "GUROBI": ("MIPGap", "MIPGapAbs"),
    "HIGHS": ("mip_rel_gap", "mip_abs_gap"),
    "MOSEK": ("mosek_params:MSK_DPAR_MIO_TOL_REL_GAP", "mosek_params:MSK_DPAR_MIO_TOL_ABS_GAP"),
    "SCIP": ("scip_params:limits/gap", "scip_params:limits/absgap"),
    "SCIPY": ("scipy_options:mip_rel_gap",),
    "XPRESS": ("miprelstop", "mipabsstop"),
}
# Options that are for one solver by their very name, and that the others ignore.
_GROUPS = {
    "cplex_params": "CPLEX",
    "highs_options": "HIGHS",
    "mosek_params": "MOSEK",
    "scip_params": "SCIP",
    "scipy_options": "SCIPY",
}
_ACCURACIES = {
    "CLARABEL": ("tol_feas", "tol_gap_abs", "tol_gap_rel"),
    "OSQP": ("eps_abs", "eps_rel"),
    "SCS": ("eps_abs", "eps_rel"),
}
_FIXED: dict[str, dict[str, Any]] = {
    # At 1e-6 it would cost the whole gap; at 1e-8 HiGHS's presolve has discarded an optimum.
    "HIGHS": {"mip_feasibility_tolerance": 1e-7},
    "SCIP": {"scip_params:numerics/feastol": 1e-7},  # at 1e-8 it floods the terminal
    "SCS": {"max_iters": 20_000},  # past this, another solver is the quicker way
}


@dataclass(frozen=True)
class Request:
    solver: Any = cp.CLARABEL  # a name, or one of cvxpy's solver objects
    options: dict[str, Any] = field(default_factory=dict)  # the user's
    accuracy: float = 1e-9
    gap: float = 1e-7  # relative, with integers
    deadline: float = np.inf  # on time.monotonic()
    verbose: bool = False

    @property
    def name(self) -> str:
        return self.solver if isinstance(self.solver, str) else str(self.solver.name())

    def keywords(self) -> dict[str, Any]:
        """Our settings in the solver's words, under the user's."""
        name = self.name
        ours = dict.fromkeys(_ACCURACIES.get(name, ()), self.accuracy) | _FIXED.get(name, {})
        ours |= dict(zip(_GAPS.get(name, ()), (self.gap, 0.0), strict=False))
        if self.deadline < np.inf and name in _CLOCKS:
            ours[_CLOCKS[name]] = max(self.deadline - time.monotonic(), 1e-3)
        merged = {k: dict(v) if isinstance(v, dict) else v for k, v in self.options.items()}
        for group, owner in _GROUPS.items():
            if owner != name:
                merged.pop(group, None)
        merged |= merged.pop("highs_options", {})
        for path, value in ours.items():
            group, _, key = path.rpartition(":")
            (merged.setdefault(group, {}) if group else merged).setdefault(key, value)
        return merged


@dataclass(frozen=True, eq=False)
class Iterate:
    """x is a ray if the status is unbounded, and y a certificate if it is infeasible."""

    status: str
    x: Array | None
    y: Array | None
    stats: Any
    tree_bound: float = -np.inf  # with integers


class UnsuitableSolverError(Exception):
    """The solver does not take the program's cones, or its integers."""


def run(form: StandardForm, request: Request) -> Iterate:
    direct = {cp.CLARABEL: _clarabel, cp.SCS: _scs, DENSE: _dense}.get(request.name)
    if direct and len(form.integers):
        raise UnsuitableSolverError(f"{request.name} takes no integers. Leave out solver=.")
    try:
        if direct is None:
            return _through_cvxpy(form, request)
        turn = rotation(form.blocks)
        matrix, b = (form.A, form.b) if turn is None else (turn @ form.A, turn @ form.b)
        status, x, y, stats = direct(form, matrix.tocsc(), b, request)
    except (AttributeError, TypeError, ValueError) as error:
        if not request.options:
            raise
        raise InvalidInputError(
            f"solve() passed the options {sorted(request.options)} on to {request.name}, which "
            f"refused them: {error}. Its own options are method, tol, time_limit and verbose."
        ) from error
    return Iterate(status, x, y if turn is None else turn @ y, stats)


def _clarabel_cones(cone: Cone, height: int) -> list[Any]:
    if cone.is_linear:
        return [(clarabel.ZeroConeT if cone == ZERO else clarabel.NonnegativeConeT)(height)]
    kind, *arguments = {
        "exponential": (clarabel.ExponentialConeT,),
        "power": (clarabel.PowerConeT, cone.exponent),
        "semidefinite": (clarabel.PSDTriangleConeT, cone.side),
    }.get(cone.kind, (clarabel.SecondOrderConeT, cone.size))
    return [kind(*arguments)] * (height // cone.size)


def _clarabel(
    form: StandardForm, matrix: sp.csc_array, b: Array, request: Request
) -> tuple[str, Array, Array, Any]:
    settings = clarabel.DefaultSettings()
    for name, value in ({"verbose": request.verbose} | request.keywords()).items():
        setattr(settings, name, value)
    cones = [c for cone, s in spans(form.blocks) for c in _clarabel_cones(cone, s.stop - s.start)]
    curvature = sp.csc_array((len(form.c),) * 2) if form.P is None else form.P
    raw = clarabel.DefaultSolver(curvature, form.c, matrix, b, cones, settings).solve()
    stats = SolverStats(cp.CLARABEL, raw.solve_time, None, raw.iterations)
    return clarabel_status(raw.status), np.array(raw.x), np.array(raw.z), stats


def _dense(
    form: StandardForm, matrix: sp.csc_array, b: Array, request: Request
) -> tuple[str, Array, Array, Any]:
    start = time.monotonic()
    status, x, y, steps = InteriorPoint(form, matrix, b).solve(request.accuracy, request.deadline)
    return status, x, y, SolverStats(DENSE, time.monotonic() - start, None, steps)


def _scs(
    form: StandardForm, matrix: sp.csc_array, b: Array, request: Request
) -> tuple[str, Array, Array, Any]:
    """SCS wants the cones in an order of its own, and a matrix's triangle by rows."""
    letters = {"zero": "z", "nonnegative": "l", "semidefinite": "s", "exponential": "ep"}
    cones: dict[str, Any] = {"z": 0, "l": 0, "q": [], "s": [], "ep": 0, "p": []}
    rows: dict[str, list[Array]] = {letter: [np.empty(0, dtype=np.intp)] for letter in cones}
    for cone, span in spans(form.blocks):
        letter = letters.get(cone.kind, "p" if cone.kind == "power" else "q")
        places = np.arange(span.start, span.stop).reshape(-1, cone.size)
        if letter == "s":
            places = places[:, square(cone.side)[0][np.triu_indices(cone.side)]]
        detail = {"q": [cone.size], "s": [cone.side], "p": [cone.exponent]}.get(letter, 1)
        cones[letter] += detail * len(places)  # type: ignore[operator]
        rows[letter].append(places.ravel())
    order = np.concatenate([each for letter in cones for each in rows[letter]])
    if not len(order):
        return _clarabel(form, matrix, b, Request())  # SCS needs a row
    data = {"A": sp.csc_matrix(matrix[order]), "b": b[order], "c": form.c}
    if form.P is not None:
        data["P"] = sp.csc_matrix(sp.triu(form.P))
    keywords = request.keywords()
    if "eps" in keywords:  # as cvxpy reads it
        keywords["eps_abs"] = keywords["eps_rel"] = keywords.pop("eps")
    raw = scs.solve(data, cones, verbose=request.verbose, **keywords)
    info = raw["info"]
    stats = SolverStats(
        cp.SCS, info["solve_time"] / 1e3, info["setup_time"] / 1e3, info["iter"], raw
    )
    return scs_status(info["status_val"]), raw["x"], raw["y"][order.argsort()], stats


def _through_cvxpy(form: StandardForm, request: Request) -> Iterate:
    order = np.append(form.integers, np.delete(np.arange(len(form.c)), form.integers))
    sizes = {True: len(form.integers), False: len(order) - len(form.integers)}
    x = cp.hstack([cp.Variable(size, integer=whole) for whole, size in sizes.items() if size])
    matrix, linear, conic = sp.csr_array(form.A[:, order]), [], []
    for cone, span in spans(form.blocks):
        left = matrix[span] @ x
        if not cone.is_linear:  # the equality's dual is the cone's, however cvxpy lays that out
            slack = cp.Variable(span.stop - span.start)
            left += slack
            conic.append(in_cone(cone, slack))
        linear.append(left <= form.b[span] if cone.kind == "nonnegative" else left == form.b[span])
    objective = form.c[order] @ x
    if form.P is not None:
        used = np.flatnonzero(form.P.diagonal()[order])
        objective += cp.quad_form(x[used], cp.psd_wrap(form.P[order[used]][:, order[used]])) / 2
    problem = cp.Problem(cp.Minimize(objective), linear + conic)
    keywords = request.keywords()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # our own checks judge the answer
        try:
            data, chain, inverse = problem.get_problem_data(request.solver, solver_opts=keywords)
        except cp.SolverError as error:
            raise UnsuitableSolverError(f"{error} Leave out solver=, or name another.") from error
        try:
            raw = chain.solve_via_data(problem, data, False, request.verbose, keywords)
        except cp.SolverError:
            return Iterate(cp.SOLVER_ERROR, None, None, SolverStats(request.name))
        try:
            problem.unpack_results(raw, chain, inverse)
        except (cp.SolverError, ValueError):  # the second for a status that cvxpy does not know
            return Iterate(cp.SOLVER_ERROR, None, None, SolverStats(request.name))
    status, stats = problem.status, problem.solver_stats
    if x.value is None:
        return Iterate(status, None, None, stats)
    point = x.value[order.argsort()]
    if len(form.integers):
        bound = _tree_bound(request, status, stats.extra_stats, problem.value)
        return Iterate(status, point, None, stats, bound + form.offset)
    duals = [each.dual_value for each in linear]
    known = all(each is not None for each in duals)
    return Iterate(status, point, np.hstack([[], *duals]) if known else None, stats)


def _tree_bound(request: Request, status: str, info: Any, value: float) -> float:
    """The bound that the solver reports; failing that, the one that its gap implies."""
    if request.name == cp.HIGHS:
        return float(info.mip_dual_bound)
    if request.name == cp.SCIP:
        return float(info["model"].getDualbound())
    if request.name == cp.GUROBI:
        return float(info.ObjBound)
    is_ours = request.name in _GAPS and not request.options
    return value - request.gap * abs(value) if status == cp.OPTIMAL and is_ours else -np.inf
