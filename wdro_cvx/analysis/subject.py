"""What an analysis is about: the ball whose radius varies, and the risk that is scored."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.cvxpy_internals import nodes, substitute
from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.ball import WassersteinBall
from wdro_cvx.ambiguity.inputs import read_sizes
from wdro_cvx.constraints.limits import Limit
from wdro_cvx.errors import InvalidInputError
from wdro_cvx.modeling.atom import RiskAtom, as_atom
from wdro_cvx.modeling.chunked.risk import may_run_in_chunks
from wdro_cvx.modeling.entries import empirical_risks, is_supremum, shape_of
from wdro_cvx.modeling.robust_risk import RobustRisk
from wdro_cvx.problem import Problem


@dataclass(frozen=True, eq=False)
class Subject:
    problem: Problem
    ball: WassersteinBall
    place: int | None  # among the problem's risks; None if none stands out
    is_named: bool

    @staticmethod
    def of(problem: Any, risk: Any) -> Subject:
        """The risk named, or else the only one: of the objective, or of the constraints."""
        if not isinstance(problem, Problem):
            raise InvalidInputError(f"problem must be a wd.Problem, not {type(problem).__name__}.")
        risks = [atom.robust_risk for atom in problem._risks()]
        if risk is not None:
            if (named := as_atom(risk, any_shape=True).robust_risk) not in risks:
                raise InvalidInputError(f"risk is {risk.name()}, which is not in this problem.")
            return Subject(problem, named.ball, risks.index(named), is_named=True)
        if not risks:
            raise InvalidInputError("The problem has 0 risks, so there is no radius to vary.")
        if any(each.ball is not risks[0].ball for each in risks):
            raise InvalidInputError(
                f"The problem has {len(risks)} risks on several balls: name one with risk=."
            )
        first = risks_in(problem.objective) or [r for r in risks if not is_supremum(r)] or risks
        place = risks.index(first[0]) if len(first) == 1 else None
        return Subject(problem, risks[0].ball, place, is_named=False)

    @property
    def expression(self) -> cp.Expression:
        """What is scored: the risk, or the objective if none stands out."""
        return (
            self.problem.objective.expr if self.place is None else self.problem._risks()[self.place]
        )

    @property
    def risk(self) -> RobustRisk | None:
        return None if self.place is None else self.expression.robust_risk

    @property
    def limits(self) -> list[Limit]:
        """The constraints that bound a risk on the ball."""
        return [each for each in self.problem._limits() if each.risk.robust_risk.ball is self.ball]


def _atoms(expression: Any) -> list[RiskAtom]:
    return [node for node in nodes(expression) if isinstance(node, RiskAtom)]


def risks_in(expression: Any) -> list[RobustRisk]:
    return list(dict.fromkeys(atom.robust_risk for atom in _atoms(expression)))


def with_risks_at(expression: Any, value_of: Callable[[RobustRisk], Any]) -> Any:
    """An expression or a constraint with a constant in place of each risk."""
    values = {
        id(atom): cp.Constant(np.reshape(value_of(atom.robust_risk), atom.shape))
        for atom in _atoms(expression)
    }
    return substitute(expression, values)


def empirical_value(risk: RobustRisk) -> Array | float:
    """On the ball's samples. A scalar risk has just been read at its radius, and is reused."""
    if shape_of(risk) or may_run_in_chunks(risk):
        return empirical_risks(risk)
    recognized = risk.read()
    return recognized.condensed.empirical(recognized.model.decisions.value())


def natural_radius(ball: WassersteinBall) -> float:
    """The samples' mean distance from their centre, over √n: about the error of their mean."""
    samples = ball._samples
    points = samples.points if samples.weights.all() else samples.points[samples.weights > 0]
    return float((ball._transport.spread(points) or ball.radius or 1.0) / np.sqrt(len(points)))


def read_radii(value: Any) -> Array:
    if not len(radii := read_sizes(value, "radii")):
        raise InvalidInputError("radii is empty.")
    return radii
