"""When the first-order method applies, where it starts, and what it hands to the certificate."""

from __future__ import annotations

from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.cvxpy_internals import set_value
from wdro_cvx._backend.numerics import Array
from wdro_cvx.families.link.curves import Square
from wdro_cvx.families.link.linear_model import LinearModel, as_linear_model
from wdro_cvx.families.multinomial.dual_bound import Softmax, as_softmax
from wdro_cvx.families.multinomial.structure import Multinomial
from wdro_cvx.methods.epigraph import Epigraph, EpigraphForm, Result, Settings
from wdro_cvx.methods.first_order import multinomial
from wdro_cvx.methods.first_order.descent import Descent
from wdro_cvx.methods.first_order.objective import KAPPA, TOP, Objective, Point
from wdro_cvx.methods.method import Method
from wdro_cvx.methods.verification import verify
from wdro_cvx.methods.warm_start import Start, WarmStart
from wdro_cvx.proof.decision import assuming
from wdro_cvx.proof.model import Model

_FEW_COLUMNS = 60  # with no more, other methods are quicker on many rows:
_ROWS_FOR_MOMENTS = 20_000  # least squares from the samples' two moments,
_ROWS_FOR_WORKING_SET = 500_000  # and the working set, which starts on a subsample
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
        model = epigraph.recognized.model
        is_softmax = isinstance(model.groups[0].cases[0].structure, Multinomial)
        linear = epigraph.memory[FirstOrder] = (as_softmax if is_softmax else as_linear_model)(
            model
        )
        return f"{epigraph.name} is no linear model: {linear}" if isinstance(linear, str) else None

    def advantage(self, form: EpigraphForm, settings: Settings) -> str | None:
        if settings.solver.name or settings.solver.options:
            return None
        linear = _linear(form.epigraphs[0])
        if isinstance(linear, LinearModel) and linear.size <= _FEW_COLUMNS:
            has_moments = linear.curve == Square(one_sided=False) and linear.p < np.inf
            has_zeros = linear.regulariser.norm == 1  # which no other method leaves exact
            many = _ROWS_FOR_MOMENTS if has_moments else _ROWS_FOR_WORKING_SET
            if linear.model.count >= many and not has_zeros:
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
            if isinstance(linear, Softmax):
                answer = _fit_softmax(linear, settings, tol)
            else:
                answer = _fit_link(linear, settings, tol)
            result = _certified(form, answer, settings)
            if not answer.is_closed or result.is_refuted or result.gap_is_within(settings.tol):
                break
        return result


@dataclass(frozen=True)
class _Answer:
    """In the risk's own units."""

    v: Array
    lower: float
    upper: float  # by the method's own count
    is_closed: bool
    multiplier: float | None  # λ
    extent: tuple[float, float] = (0.0, 0.0)  # the risk of a perfect fit, and of none


def _last_start(model: Model, settings: Settings, duals: int) -> WarmStart | None:
    """If it had as many decisions, and this many dual variables, which come last in it."""
    warm = settings.memory.start
    return warm if warm and warm.widths == [model.decisions.size, duals] else None


def _remember(model: Model, settings: Settings, end: Start) -> None:
    widths, radii = [model.decisions.size, end.xs[-1].size], np.array([model.transport.radius])
    warm = _last_start(model, settings, widths[1])
    settings.memory.start = warm.then(radii, end) if warm else WarmStart(widths, radii, end)


def _fit_link(linear: LinearModel, settings: Settings, tol: float) -> _Answer:
    objective, transport = Objective(linear), linear.model.transport
    warm = _last_start(linear.model, settings, linear.model.count)
    point = _resumed(objective, warm) if warm else None
    unit = float(objective.weights @ linear.curve.value(linear.fixed_margins))
    if point is None:
        slopes = linear.curve.envelope(linear.fixed_margins, 0.0)[1]
        rate = float(np.sqrt(objective.weights @ slopes**2))
        point = _at(objective, np.eye(1, linear.size + 2)[0], rate)
        assert point is not None
    outcome = Descent(objective, settings, tol, unit).run(point)
    point, multiplier = outcome.point, None
    if outcome.is_closed:
        ends = [point.x[:TOP], np.array([point.rate]), point.terms.slopes]
        _remember(linear.model, settings, Start(ends, unit, objective.smoothing))
    if linear.p < np.inf and point.reach:  # λ is the risk's derivative in the budget ρᵖ
        multiplier = linear.links[0].weight * point.rate * point.reach / linear.p / transport.budget
    lower, upper, best, worst = map(linear.risk, (outcome.lower, outcome.upper, 0.0, unit))
    return _Answer(point.x[:TOP], lower, upper, outcome.is_closed, multiplier, (best, worst))


def _fit_softmax(softmax: Softmax, settings: Settings, tol: float) -> _Answer:
    model, weight = softmax.model, softmax.weight
    v, duals = np.eye(1, model.decisions.size)[0], np.zeros(softmax.shape)
    if warm := _last_start(model, settings, duals.size):
        v = warm.starts(np.array([model.transport.radius]))[0].xs[0]
        duals = warm.end.xs[-1]
    fit, lower = multinomial.minimise(softmax, v, duals, settings, tol)
    upper = fit.loss + fit.reach
    if is_closed := upper - lower <= tol * abs(upper):
        _remember(model, settings, Start([fit.v, fit.duals], 0.0, 0.0))
    multiplier = weight * fit.reach / model.transport.radius
    return _Answer(fit.v, weight * lower, weight * upper, is_closed, multiplier or None)


def _has_attributes(variable: cp.Variable) -> bool:
    return any(each is not None and each is not False for each in variable.attributes.values())


def _linear(epigraph: Epigraph) -> LinearModel | Softmax:
    """As ``obstacle`` found it."""
    linear: LinearModel | Softmax = epigraph.memory[FirstOrder]
    return linear


def _at(objective: Objective, x: Array, rate: float) -> Point | None:
    """With t and κ to suit the decisions."""
    x[TOP] = reach = objective.linear.regulariser(x)
    x[KAPPA] = objective.kappa_for(reach, rate)
    return objective.at(x)


def _resumed(objective: Objective, warm: WarmStart) -> Point | None:
    """From the last solve, or from further along the secant of the last two."""
    linear, (last, last_rate, slopes) = objective.linear, warm.end.xs
    v, rate, _ = warm.starts(np.array([linear.model.transport.radius]))[0].xs
    x, regulariser = np.append(v, [0.0, 0.0]), linear.regulariser
    if regulariser.norm == 1:  # zeros stay, and so do signs
        x[regulariser.places] *= (v * last > 0)[regulariser.places]
    if warm.end.damping and linear.p > 1:
        least = _RESUMED_SMOOTHING * objective.curve.concave_until
        objective.smoothing, objective.multipliers = max(warm.end.damping, least), slopes
    if (point := _at(objective, x, rate[0] if rate[0] > 0 else last_rate[0])) is None:
        objective.smoothing = 0.0
    return point


def _certified(form: EpigraphForm, answer: _Answer, settings: Settings) -> Result:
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
