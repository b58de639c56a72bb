"""Vectors and lists of risks, and constraints for every draw. The referee takes entry by entry."""

from dataclasses import dataclass, replace

import cvxpy as cp
import numpy as np

import wdro_cvx as wd

from ..balls import random_ball
from ..case import Case
from ..losses.piecewise import Piecewise, random_term
from ..model import Model
from ..recipes import confine
from ..risks import MeanCVaR, Program, Risk
from ..sides import times
from ..units import Units, pick

WEIGHT = 8


@dataclass
class Supremum(Risk):
    """The inner supremum with no cost of transport, at the worst sample."""

    loss: Piecewise

    def stated(self, x: cp.Expression, units: Units, factor: float) -> cp.Expression:
        ball, xi = self.loss.ball.stated(units)
        return wd.supremum(factor * self.loss.stated(x, xi, None), ball)

    def program(self, x: cp.Expression) -> Program:
        ball = self.loss.ball
        if ball.p == np.inf or not ball.radius:
            values, constraints = self.loss.supremum(x, None, None, ball.radius)
        else:
            free = Piecewise("", replace(ball, p=1, norm=1), self.loss.terms)
            values, constraints = free.supremum(x, None, 0.0, 0.0)
        return cp.max(values), constraints

    def __str__(self) -> str:
        return f"sup[{self.loss.name} {self.loss.ball}]"


class _Limited(Model):
    """Its last row is stated as limits on risks that share a ball."""

    def limit(self, risks: list[MeanCVaR] | list[Supremum], bounds: np.ndarray, form: str) -> None:
        self._risks, self._bounds, self._form = risks, bounds, form
        self.at_most(lambda s: cp.hstack([s.risk(risk) for risk in risks]), bounds)
        self._outline.found = {id(risks[0]): risks[0]}  # one is enough for the recipe
        self.notes.append(f"{form} of {len(risks)}")

    def _state(self, unit: float, inside: bool) -> cp.Problem:
        last = self._rows.pop()
        problem = super()._state(unit, inside)
        self._rows.append(last)
        first, units = self._risks[0], self.units.draw("rows", last.shape)
        ball, xi = first.loss.ball.stated(self.units)
        losses = cp.hstack([risk.loss.stated(self._x, xi, None) for risk in self._risks])
        losses, bounds = times(units, losses), units * self._bounds

        def risk(loss: cp.Expression) -> cp.Expression:
            if isinstance(first, Supremum):
                return loss if self._form != "maximum" else wd.supremum(loss, ball)
            if first.level is None:
                return wd.expectation(loss, ball)
            return wd.cvar(loss, ball, level=first.level, mean_weight=first.mean_weight)

        if self._form == "list":
            limits = [risk(losses[j]) <= bounds[j] for j in range(len(bounds))]
        elif self._form == "maximum":  # no longer one risk and its bound
            limits = [cp.max(cp.multiply(1 / units, risk(losses)) - self._bounds) <= 0]
        else:
            limits = [risk(losses) <= bounds]
        return wd.Problem(problem.objective, problem.constraints + limits)


class _Balanced(Model):
    """Its last row, on the coefficients of an affine form, is stated as an equality in ξ."""

    def balance(self, loss: Piecewise) -> None:
        self._loss, (matrix,) = loss, loss.terms[0]
        self.equal(lambda s: matrix[:, :-1] @ s.x, -matrix[:, -1])
        self.notes.append(f"equality for every draw, {loss.ball}")

    def _state(self, unit: float, inside: bool) -> cp.Problem:
        last = self._rows.pop()
        problem = super()._state(unit, inside)
        self._rows.append(last)
        form = self._loss.stated(self._x, self._loss.ball.stated(self.units)[1], None)
        balance = self.units.draw("rows") * form == 0
        return wd.Problem(problem.objective, [*problem.constraints, balance])


def _equality(rng: np.random.Generator, units: Units) -> Case:
    """Mass moves in every direction, so all the coefficients must vanish."""
    dimension = pick(rng, [1, 2])
    model = _Balanced(rng, units, dimension + 3)
    inside, cost = confine(model), rng.normal(size=model.size)
    model.minimize(lambda s: cost @ s.x)
    ball = random_ball(rng, dimension, scales=("none", "vector", "matrix"))
    term = rng.normal(size=(1, dimension + 1, model.size + 1))
    term[0, :, -1] = -term[0, :, :-1] @ inside
    model.balance(Piecewise("form", replace(ball, radius=ball.radius or 0.1), [term]))
    model.is_linear = False  # an equality with no closed form takes cones
    return model.case(method="auto")


def generate(rng: np.random.Generator, units: Units) -> Case:
    if rng.random() < 0.15:
        return _equality(rng, units)
    model, dimension = _Limited(rng, units, pick(rng, [1, 2, 3])), pick(rng, [1, 2, 3])
    inside, cost = confine(model), rng.normal(size=model.size)
    model.minimize(lambda s: cost @ s.x)
    ball = random_ball(rng, dimension, count=pick(rng, [1, 3, 5]))
    is_supremum = rng.random() < 0.5
    if is_supremum and ball.p < np.inf and ball.support not in ("box", "ellipsoid"):
        ball = replace(ball, p=np.inf)  # an open support would leave the referee no interior
    form, pieces = pick(rng, ["vector", "vector", "list", "maximum"]), pick(rng, [1, 1, 2])
    count = 8 if form == "list" and not is_supremum else pick(rng, [2, 3])
    terms = (random_term(rng, dimension, model.size, pieces) for _ in range(count))
    losses = [Piecewise(f"max{pieces}", ball, [term]) for term in terms]
    level = pick(rng, [None, 0.3, 0.7])
    mean_weight = pick(rng, [0, 0, 0.5]) if level else 0
    risks = [Supremum(f) if is_supremum else MeanCVaR(f, level, mean_weight) for f in losses]
    room = rng.uniform(0, 1, count) + 1.5 * ball.radius + (2.5 if is_supremum else level or 0)
    model.limit(risks, (1 + mean_weight) * (room + [f.mean_at(inside) for f in losses]), form)
    return model.case()
