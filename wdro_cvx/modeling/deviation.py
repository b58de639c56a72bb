"""The worst-case variance and standard deviation as cvxpy expressions."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property, partial

import cvxpy as cp

from wdro_cvx._backend.expressions import show
from wdro_cvx._backend.program import Program
from wdro_cvx.ambiguity.ball import WassersteinBall
from wdro_cvx.ambiguity.inputs import read_number
from wdro_cvx.errors import UnsupportedLossError
from wdro_cvx.families import LOSS_FAMILIES
from wdro_cvx.families.family import Family
from wdro_cvx.modeling.atom import RiskAtom
from wdro_cvx.modeling.projected import ProjectedRisk
from wdro_cvx.modeling.recognition import Recognized
from wdro_cvx.modeling.risks import checked_ball, checked_loss
from wdro_cvx.modeling.robust_risk import RobustRisk
from wdro_cvx.proof.centre_search import search_centre
from wdro_cvx.proof.model import Model
from wdro_cvx.reformulation.dual import Reformulation
from wdro_cvx.risks.deviation import Deviation
from wdro_cvx.risks.std import StandardDeviation
from wdro_cvx.risks.variance import Variance


def variance(
    loss: cp.Expression, ball: WassersteinBall, *, mean_weight: float = 0.0
) -> cp.Expression:
    """The largest mean_weight·E[loss] + Var[loss] over the ball, with one worst case for both.

    The variance divides by n. For p < 2 it is finite only where the support bounds the loss.

    :param loss: An expression that is affine in the decisions. It may be any function of ξ.
    """
    return _risk("variance", loss, ball, Variance(read_number(mean_weight, "mean_weight")))


def std(loss: cp.Expression, ball: WassersteinBall, *, mean_weight: float = 0.0) -> cp.Expression:
    """The largest mean_weight·E[loss] + √Var[loss] over the ball, as for :func:`variance`."""
    return _risk("std", loss, ball, StandardDeviation(read_number(mean_weight, "mean_weight")))


def _risk(name: str, loss: cp.Expression, ball: WassersteinBall, measure: Deviation) -> RiskAtom:
    loss = checked_loss(loss)
    if not isinstance(loss, cp.Expression) or not loss.is_affine():
        raise UnsupportedLossError(
            f"{name} needs a cvxpy expression that is affine in the decisions, not {show(loss)}: "
            f"otherwise it is not convex. wd.cvar and wd.spectral take any convex loss."
        )
    return RiskAtom.of(DeviationRisk(name, loss, checked_ball(ball), LOSS_FAMILIES, measure))


class DeviationRisk(ProjectedRisk):
    """Where there is no closed form, it takes the family of the measure's integrand."""

    measure: Deviation

    @cached_property
    def _integrand(self) -> RobustRisk:
        """The centre is its last variable, and so the last entry of its decision vector."""
        loss = self.measure.integrand(self.loss, cp.Variable(name="centre"))
        return RobustRisk(self.name, loss, self.ball, LOSS_FAMILIES)

    def _in_general(self, plain: Recognized) -> Recognized:
        inner = self._integrand.read(plain.model.transport.radius)
        has_program = isinstance(self.measure, Variance) and inner.family.program
        family = Family(
            name=f"squared deviation, {inner.family.name}",
            worst_case=partial(
                search_centre, integrand=inner.model, worst_case=inner.family.worst_case
            ),
            program=partial(_program, inner) if has_program else None,
            program_obstacle=lambda model: inner.program_obstacle,
        )
        return replace(plain, family=family, condensed=plain.model, obstacle=inner.obstacle)


def _program(inner: Recognized, program: Program, model: Model, reach: float) -> Reformulation:
    """The variance's program is its integrand's, with the centre as an auxiliary entry."""
    assert inner.family.program is not None
    program.new(1)
    return inner.family.program(program, inner.condensed.at_radius(model.transport.radius), reach)
