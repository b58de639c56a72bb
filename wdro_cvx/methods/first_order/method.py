"""When the first-order method applies, and what it hands to the certificate."""

from __future__ import annotations

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.cvxpy_internals import set_value
from wdro_cvx.families.link.linear_model import LinearModel
from wdro_cvx.families.multinomial.dual_bound import Softmax
from wdro_cvx.methods.epigraph import Epigraph, EpigraphForm, Result, Settings
from wdro_cvx.methods.first_order.fits import Answer, as_linear, is_quickest, minimise
from wdro_cvx.methods.method import Method
from wdro_cvx.methods.verification import verify
from wdro_cvx.proof.decision import assuming

_CANCELLED = 1e-2  # of tol: enough for an objective in which a constant cancels most of the risk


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
        linear = epigraph.memory[FirstOrder] = as_linear(epigraph.recognized.model)
        return f"{epigraph.name} is no linear model: {linear}" if isinstance(linear, str) else None

    def advantage(self, form: EpigraphForm, settings: Settings) -> str | None:
        if settings.solver.name or settings.solver.options:
            return None
        if not is_quickest(_linear(form.epigraphs[0])):
            return None
        return "a linear model with no constraints needs only products with the samples"

    def describe(self, epigraph: Epigraph, settings: Settings) -> list[str]:
        model = epigraph.recognized.model
        return [
            "reformulation: the worst case in closed form, from the margins and the dual norm",
            f"size:          {model.decisions.size - 1:,} decisions",
        ]

    def solve(self, form: EpigraphForm, settings: Settings) -> Result:
        linear = _linear(form.epigraphs[0])
        for tol in (settings.tol, _CANCELLED * settings.tol):
            answer = minimise(linear, settings, tol)
            result = _certified(form, answer, settings)
            if not answer.is_closed or result.is_refuted or result.gap_is_within(settings.tol):
                break
        return result


def _has_attributes(variable: cp.Variable) -> bool:
    return any(each is not None and each is not False for each in variable.attributes.values())


def _linear(epigraph: Epigraph) -> LinearModel | Softmax:
    """As ``obstacle`` found it."""
    linear: LinearModel | Softmax = epigraph.memory[FirstOrder]
    return linear


def _certified(form: EpigraphForm, answer: Answer, settings: Settings) -> Result:
    (epigraph,) = form.epigraphs
    for variable in form.variables:
        entries = answer.v[epigraph.recognized.model.decisions.columns(variable)]
        set_value(variable, entries.reshape(variable.shape, order="F"))

    def objective_at(risk: float) -> float:
        """The objective does not fall as its one risk rises."""
        least = 0.0 if epigraph.variable.is_nonneg() else -np.inf
        with assuming([epigraph.variable], np.array([max(risk, least)])):
            return float(form.objective.value)

    result = Result(cp.OPTIMAL, objective_at(answer.lower) if answer.lower > -np.inf else -np.inf)
    result.unit = objective_at(answer.extent[1]) - objective_at(answer.extent[0])
    set_value(epigraph.variable, np.array(answer.upper))
    verify(form, result, [answer.multiplier], settings)
    return result
