"""Whether a decision meets the constraints that hold risks."""

from __future__ import annotations

from typing import Any

import numpy as np

from wdro_cvx._backend.numerics import Array
from wdro_cvx.analysis.subject import Subject, risks_in, with_risks_at
from wdro_cvx.modeling.entries import sample_losses, worst_cases
from wdro_cvx.modeling.robust_risk import RobustRisk
from wdro_cvx.problem import Problem

_SLACK = 1e-5  # of the size of a risk's terms: ten times the default tolerance of a solve


def violations(subject: Subject) -> tuple[float, list[Array]]:
    """The share of the samples on which any limit fails, and on which each entry of each does."""
    if not (limits := subject.limits):
        return 0.0, []
    weights = subject.ball._data.gathered("violations are counted in memory").weights
    fails = [limit.violated(None) for limit in limits]
    anywhere = np.hstack(fails).any(axis=1)
    pairs = zip(limits, fails, strict=True)
    return float(weights @ anywhere), [(weights @ f).reshape(each.risk.shape) for each, f in pairs]


def broken_constraints(problem: Problem) -> list[int]:
    """The places of the constraints that the worst cases break at the current decision."""
    limits = {id(limit.constraint): limit for limit in problem._limits()}

    def is_broken(constraint: Any) -> bool:
        if id(constraint) in limits:
            return not limits[id(constraint)].holds()
        return bool(risks_in(constraint)) and bool(
            np.any(with_risks_at(constraint, _lowest).violation())
        )

    return [k for k, constraint in enumerate(problem.constraints) if is_broken(constraint)]


def _lowest(risk: RobustRisk) -> Array:
    """The least value that a solve to its tolerance might have taken for this risk."""
    values, few = worst_cases(risk), risk.ball._data.subsample
    sizes = np.nan_to_num(np.abs(values)) + few.weights @ np.abs(sample_losses(risk, few))
    return values - _SLACK * sizes
