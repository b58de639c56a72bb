"""Whether a decision meets the constraints that hold risks."""

from __future__ import annotations

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.cvxpy_internals import nodes, substitute
from wdro_cvx.errors import InfiniteRiskError
from wdro_cvx.modeling.atom import RiskAtom
from wdro_cvx.problem import Problem
from wdro_cvx.proof.bounds import SearchOptions

_SLACK = 1e-5  # of the size of a risk's terms: ten times the default tolerance of a solve


def broken_constraints(problem: Problem) -> list[int]:
    """The places of the constraints that the worst cases break at the current decision."""
    return [k for k, constraint in enumerate(problem.constraints) if _is_broken(constraint)]


def _is_broken(constraint: cp.Constraint) -> bool:
    lowest = {}
    for atom in (node for node in nodes(constraint) if isinstance(node, RiskAtom)):
        try:
            bounds = atom.robust_risk.read().bound(SearchOptions())
        except InfiniteRiskError:
            return True
        lowest[id(atom)] = cp.Constant(bounds.upper - _SLACK * bounds.magnitude)
    return bool(lowest) and np.max(substitute(constraint, lowest).violation()) > 0
