"""When the first-order method applies, where it starts, and what it hands to the certificate."""

from __future__ import annotations

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.cvxpy_internals import set_value
from wdro_cvx._backend.numerics import Array
from wdro_cvx.families.link.curves import Square
from wdro_cvx.families.link.linear_model import LinearModel, as_linear_model
from wdro_cvx.methods.epigraph import Epigraph, EpigraphForm, Result, Settings
from wdro_cvx.methods.first_order.descent import Descent, Outcome
from wdro_cvx.methods.first_order.objective import KAPPA, TOP, Objective, Point
from wdro_cvx.methods.method import Method
from wdro_cvx.methods.verification import verify
from wdro_cvx.methods.warm_start import Start, WarmStart
from wdro_cvx.proof.decision import assuming

_FEW_COLUMNS = 60  # up to here, least squares is quicker from the samples' two moments
_MANY_ROWS = 20_000
_CANCELLED = 1e-2  # of tol: enough for an objective in which a constant cancels most of the risk
_RESUMED_SMOOTHING = 1e-2  # at least, of the κ at which kinks appear: the kinks have moved


class FirstOrder(Method):
    name = "first_order"
    may_stall = True

    def obstacle(self, form: EpigraphForm, settings: Settings) -> str | None:
        epigraph, inputs = form.epigraphs[0], form.epigraphs[0].recognized.model.decisions.inputs
        if [*map(id, form.objective.variables())] != [id(epigraph.variable)]:
            return "the objective is not one risk alone"
        is_plain = {*map(id, inputs)} == {*map(id, form.variables)}
        if form.constraints or not is_plain or any(map(_has_attributes, form.variables)):
            return "the decisions are constrained, or enter the loss through other functions"
        linear = epigraph.memory[LinearModel] = as_linear_model(epigraph.recognized.model)
        return f"{epigraph.name} is no linear model: {linear}" if isinstance(linear, str) else None

    def advantage(self, form: EpigraphForm, settings: Settings) -> str | None:
        if settings.solver.name or settings.solver.options:
            return None
        linear = _linear(form.epigraphs[0])
        has_moments = linear.curve == Square(one_sided=False) and linear.p < np.inf
        if has_moments and linear.size <= _FEW_COLUMNS and linear.model.count >= _MANY_ROWS:
            return None
        return "a linear model with no constraints needs only products with the samples"

    def describe(self, epigraph: Epigraph, settings: Settings) -> list[str]:
        linear = _linear(epigraph)
        regulariser = linear.regulariser
        return [
            "reformulation: the worst case of the margins on the line, in closed form",
            f"size:          {linear.size - 1:,} decisions, {len(regulariser.places):,} of them "
            f"under the norm {regulariser.norm:g}",
        ]

    def solve(self, form: EpigraphForm, settings: Settings) -> Result:
        linear = _linear(form.epigraphs[0])
        objective, origin = Objective(linear), np.eye(1, linear.size + 2)[0]
        widths, radii = [linear.size, linear.model.count], np.array([linear.model.transport.radius])
        warm = settings.memory.start
        warm = warm if warm and warm.widths == widths else None
        point = _resumed(objective, warm, radii) if warm else None
        unit = warm.end.unit if warm else 0.0
        if point is None:
            slopes = linear.curve.envelope(linear.fixed_margins, 0.0)[1]
            point = _at(objective, origin, float(np.sqrt(objective.weights @ slopes**2)))
            assert point is not None
            unit = point.value
        for tol in (settings.tol, _CANCELLED * settings.tol):
            outcome = Descent(objective, settings, tol, unit).run(point)
            result, point = _certified(form, linear, outcome, unit, settings), outcome.point
            if not outcome.is_closed or result.is_refuted or result.gap_is_within(settings.tol):
                break
        if outcome.is_closed:
            ends = [point.x[:TOP], point.terms.slopes, np.array([point.rate])]
            end = Start(ends, unit, objective.smoothing)
            settings.memory.start = warm.then(radii, end) if warm else WarmStart(widths, radii, end)
        return result


def _has_attributes(variable: cp.Variable) -> bool:
    return any(each is not None and each is not False for each in variable.attributes.values())


def _linear(epigraph: Epigraph) -> LinearModel:
    """As ``obstacle`` found it."""
    linear: LinearModel = epigraph.memory[LinearModel]
    return linear


def _at(objective: Objective, x: Array, rate: float) -> Point | None:
    """With t and κ to suit the decisions."""
    x[TOP] = reach = objective.linear.regulariser(x)
    x[KAPPA] = objective.kappa_for(reach, rate)
    return objective.at(x)


def _resumed(objective: Objective, warm: WarmStart, radii: Array) -> Point | None:
    """From the last solve, or from further along the secant of the last two."""
    (v, _, (rate,)), last = warm.starts(radii)[0].xs, warm.end.xs[0]
    x, regulariser = np.append(v, [0.0, 0.0]), objective.linear.regulariser
    if regulariser.norm == 1:  # zeros stay, and so do signs
        x[regulariser.places] *= (v * last > 0)[regulariser.places]
    if warm.end.damping and objective.linear.p > 1:
        least = _RESUMED_SMOOTHING * objective.curve.concave_until
        objective.smoothing, objective.multipliers = max(warm.end.damping, least), warm.end.xs[1]
    if (point := _at(objective, x, rate if rate > 0 else warm.end.xs[2][0])) is None:
        objective.smoothing = 0.0
    return point


def _certified(
    form: EpigraphForm, linear: LinearModel, outcome: Outcome, unit: float, settings: Settings
) -> Result:
    (epigraph,), point, transport = form.epigraphs, outcome.point, linear.model.transport
    decisions = linear.model.decisions
    for variable in form.variables:
        set_value(variable, point.x[decisions.columns(variable)].reshape(variable.shape, order="F"))

    def objective_at(worst_case: float) -> float:
        """The objective does not fall as its one risk rises."""
        with assuming([epigraph.variable], np.array([linear.risk(worst_case)])):
            return float(form.objective.value)

    result = Result(cp.OPTIMAL, objective_at(outcome.lower))
    result.unit = objective_at(unit) - objective_at(0.0)
    set_value(epigraph.variable, np.array(linear.risk(outcome.upper)))
    hint = None
    if linear.p < np.inf and point.reach:  # λ is the risk's derivative in the budget ρᵖ
        hint = linear.links[0].weight * point.rate * point.reach / (linear.p * transport.budget)
    verify(form, result, [hint], settings)
    return result
