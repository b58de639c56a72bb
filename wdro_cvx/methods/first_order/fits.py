"""Fitting a linear model in plain arrays, each time from where the last fit ended."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from wdro_cvx._backend.numerics import Array
from wdro_cvx.families.link.curves import Square
from wdro_cvx.families.link.linear_model import LinearModel, as_linear_model
from wdro_cvx.families.multinomial.dual_bound import Softmax, as_softmax
from wdro_cvx.families.multinomial.structure import Multinomial
from wdro_cvx.methods.epigraph import Settings
from wdro_cvx.methods.first_order import multinomial
from wdro_cvx.methods.first_order.descent import Descent
from wdro_cvx.methods.first_order.objective import KAPPA, TOP, Objective, Point
from wdro_cvx.methods.first_order.selection import Selection
from wdro_cvx.methods.warm_start import Start, WarmStart
from wdro_cvx.proof.model import Model

_FEW_COLUMNS = 60  # with no more, other methods are quicker on many rows:
_ROWS_FOR_MOMENTS = 20_000  # least squares from the samples' two moments,
_ROWS_FOR_WORKING_SET = 500_000  # and the working set, which starts on a subsample
_RESUMED_SMOOTHING = 1e-2  # at least, of the κ at which kinks appear: the kinks have moved


@dataclass(frozen=True)
class Answer:
    """In the risk's own units."""

    v: Array
    lower: float
    upper: float  # by the method's own count
    is_closed: bool
    multiplier: float | None  # λ
    extent: tuple[float, float] = (0.0, 0.0)  # the risk of a perfect fit, and of none


def as_linear(model: Model) -> LinearModel | Softmax | str:
    """Or the reason why the risk is none."""
    is_softmax = isinstance(model.groups[0].cases[0].structure, Multinomial)
    return as_softmax(model) if is_softmax else as_linear_model(model)


def is_quickest(linear: LinearModel | Softmax) -> bool:
    if isinstance(linear, Softmax) or linear.size > _FEW_COLUMNS:
        return True
    has_moments = linear.curve == Square(one_sided=False) and linear.p < np.inf
    has_zeros = linear.regulariser.norm == 1  # which no other method leaves exact
    many = _ROWS_FOR_MOMENTS if has_moments else _ROWS_FOR_WORKING_SET
    return linear.model.count < many or has_zeros


def minimise(
    linear: LinearModel | Softmax, settings: Settings, tol: float, *, prove: bool = True
) -> Answer:
    """Without ``prove``, it may stop on an estimate of the gap, and then ``lower`` is no closer."""
    if isinstance(linear, Softmax):
        return _fit_softmax(linear, settings, tol, prove)
    return _fit_link(linear, settings, tol, prove)


def _last_start(model: Model, settings: Settings, duals: int) -> WarmStart | None:
    """If it had as many decisions, and this many dual variables, which come last in it."""
    warm = settings.memory.start
    return warm if warm and warm.widths == [model.decisions.size, duals] else None


def _remember(model: Model, settings: Settings, end: Start) -> None:
    widths, radii = [model.decisions.size, end.xs[-1].size], np.array([model.transport.radius])
    warm = _last_start(model, settings, widths[1])
    settings.memory.start = warm.then(radii, end) if warm else WarmStart(widths, radii, end)


def _fit_link(linear: LinearModel, settings: Settings, tol: float, prove: bool) -> Answer:
    memory, transport = settings.memory, linear.model.transport
    if not (memory.selection and memory.selection.suits(linear)):
        memory.selection = Selection(linear)
    objective = Objective(linear, memory.selection)
    warm = _last_start(linear.model, settings, linear.model.count)
    point = _resumed(objective, warm) if warm else None
    unit = memory.selection.unit
    if point is None or (point.value > unit and not linear.regulariser.fixed):  # 0 does better
        objective.smoothing = 0.0
        slopes = linear.curve.envelope(memory.selection.fixed_margins, 0.0)[1]
        rate = float(np.sqrt(objective.weights @ slopes**2))
        point = _at(objective, np.eye(1, linear.size + 2)[0], rate)
        assert point is not None
    outcome = Descent(objective, settings, tol, unit, prove=prove).run(point)
    point, multiplier = outcome.point, None
    if outcome.is_closed:
        x, rate = outcome.end, point.rate
        if linear.p == 2 and (reach := objective.reach(x)):
            rate = reach / (2 * x[KAPPA])
        ends = [x[:TOP], np.array([rate]), point.terms.slopes]
        _remember(linear.model, settings, Start(ends, unit, objective.smoothing))
    if linear.p < np.inf and point.reach:  # λ is the risk's derivative in the budget ρᵖ
        multiplier = linear.links[0].weight * point.rate * point.reach / linear.p / transport.budget
    lower, upper, best, worst = map(linear.risk, (outcome.lower, outcome.upper, 0.0, unit))
    return Answer(point.x[:TOP], lower, upper, outcome.is_closed, multiplier, (best, worst))


def _fit_softmax(softmax: Softmax, settings: Settings, tol: float, prove: bool) -> Answer:
    model, weight = softmax.model, softmax.weight
    v, duals = np.eye(1, model.decisions.size)[0], np.zeros(softmax.shape)
    if warm := _last_start(model, settings, duals.size):
        v = warm.extrapolated(model.transport.radius, 1)[0]
        duals = warm.end.xs[-1]
    fit, lower, is_closed = multinomial.minimise(softmax, v, duals, settings, tol, prove=prove)
    upper = fit.loss + fit.reach
    if is_closed:
        _remember(model, settings, Start([fit.v, fit.duals], 0.0, 0.0))
    multiplier = weight * fit.reach / model.transport.radius
    return Answer(fit.v, weight * lower, weight * upper, is_closed, multiplier or None)


def _at(objective: Objective, x: Array, rate: float) -> Point | None:
    """With t and κ to suit the decisions."""
    x[TOP] = reach = objective.linear.regulariser(x)
    x[KAPPA] = objective.kappa_for(reach, rate)
    return objective.at(x)


def _resumed(objective: Objective, warm: WarmStart) -> Point | None:
    """From the last solve, or from further along the path of the last few."""
    linear, (last, last_rate, slopes) = objective.linear, warm.end.xs
    v, rate = warm.extrapolated(linear.model.transport.radius, 2)
    x, regulariser = np.append(v, [0.0, 0.0]), linear.regulariser
    if regulariser.norm == 1:  # zeros stay, and so do signs
        x[regulariser.places] *= (v * last > 0)[regulariser.places]
    if warm.end.damping and linear.p > 1:
        least = _RESUMED_SMOOTHING * objective.curve.concave_until
        objective.smoothing, objective.multipliers = max(warm.end.damping, least), slopes
    return _at(objective, x, rate[0] if rate[0] > 0 else last_rate[0])
