"""Minimising the dual function over λ ≥ κ, the loss's growth rate.

D is convex, and its slope is the budget ρᵖ less the cost of the best plan, which falls as λ rises.
So the search looks for the λ at which the plan just spends the budget. If even λ = κ leaves some
unspent, κ is the minimiser: the rest goes on moves to infinity, or is of no use if κ = 0.

scipy's root finders see only the cost, which is a step function wherever D has kinks. The steps
here also use D's values, and the power law of an affine loss, and mostly need two to five plans.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from wdro_cvx._backend.numerics import Array
from wdro_cvx.errors import InfiniteRiskError
from wdro_cvx.proof.bounds import RiskBounds, SearchOptions
from wdro_cvx.proof.bracket import Bracket
from wdro_cvx.proof.dual_function import DualFunction, TransportPlan
from wdro_cvx.proof.model import Model
from wdro_cvx.proof.oracle import Oracle
from wdro_cvx.proof.trial_points import checked

_ABOVE_GROWTH = 1e-12  # a λ this close above κ, relatively, stands for κ
_MAX_STEPS = 100  # enough for the bisections among them to reach rounding
_FIRST_JUMP, _WIDEST_JUMP = 4.0, 4.0**8  # factors on λ − κ, while one side is missing
_WIDEST_POWER_JUMP = 1e13  # the same near a pole at κ, where the power law holds best
_OVERSHOOT = 1e-11  # takes an exact step to the far side of the budget, despite rounding
_HINT_WIDENING, _ROUGH_HINT = 1e3, 1e-2  # a close hint is tried across twice, then given up
_WIDE = 16.0  # a bracket whose ends differ by this factor is worth bisecting
_DEEPEST_CUT = 1e-20  # the least factor on the stand-in for λ = 0, if the loss gives no scale


def by_oracle(
    make: Callable[..., Oracle], *, takes_options: bool = False
) -> Callable[[Model, Array, SearchOptions], RiskBounds]:
    """The worst case of a family whose oracle is ``make(case, v, data, transport)``.

    An oracle that can run long ``takes_options`` as a last argument, for their deadline.
    """
    return partial(_worst_case, make=make, takes_options=takes_options)


def _worst_case(
    model: Model,
    v: Array,
    options: SearchOptions,
    *,
    make: Callable[..., Oracle],
    takes_options: bool,
) -> RiskBounds:
    extra = (options,) if takes_options else ()
    dual = DualFunction(model, v, lambda *arguments: make(*arguments, *extra))
    bracket = search(dual, options)
    bounds = bracket.bounds(options)
    return checked(bounds, dual, bracket.best) if options.prove else bounds


def search(dual: DualFunction, options: SearchOptions) -> Bracket:
    """Bracket the best λ to within ``tol``, or as nearly as the deadline allows."""
    transport, growth_rate = dual.model.transport, dual.growth_rate
    p, budget = transport.p, transport.budget
    if p == np.inf:  # each sample has its own limit, and there is no budget to share
        plan = dual.plan(0.0)
        return Bracket(dual, plan, under=plan)
    if growth_rate == np.inf:
        raise InfiniteRiskError(
            f"The loss grows faster than the cost of order p={p:g}, so its worst case is "
            "infinite. Use a larger p (p=inf always works) or a bounded support."
        )
    # An affine loss that gains this much over one radius has λ = gain / pρᵖ.
    natural = (dual.slope_norm * transport.radius or 1.0) / (p * budget)
    least = growth_rate * (1 + _ABOVE_GROWTH) if growth_rate else options.free * natural
    first = max(options.hint or (natural if p == 1 else growth_rate + natural), least)
    bracket = Bracket(dual, plan := dual.plan(first))
    is_hinted = first == options.hint and first * budget > options.tol * plan.magnitude
    error = options.hint_error if is_hinted else np.inf
    for step in range(_MAX_STEPS):
        bracket.add(plan)
        bracket.at_growth_rate = plan.multiplier <= least and plan.cost <= budget
        # A λ that adds nothing to the risk may mean saturation, which the caller wants to know.
        if plan.upper <= options.enough and plan.multiplier * budget > options.tol * plan.magnitude:
            return bracket
        if options.is_late:
            break
        if bracket.at_growth_rate and not growth_rate:
            if (lower := _nearer_zero(bracket, plan, options)) is None:
                break
            plan, least = lower, lower.multiplier
        elif bracket.is_closed(options.tol):
            break
        elif bracket.over and bracket.under:
            plan = dual.plan(_interpolate(dual, bracket.over, bracket.under, step))
        elif error < _ROUGH_HINT and (p == 1 or step):  # otherwise the power law does better
            plan = dual.plan(
                max(plan.multiplier * (1 + error) ** (1 if bracket.over else -1), least)
            )
            error *= _HINT_WIDENING
        else:
            plan = dual.plan(max(_extrapolate(dual, plan, step), least))
    if bracket.under is None:
        bracket.under = dual.identity_plan(plan.multiplier)
    return bracket


def _nearer_zero(
    bracket: Bracket, plan: TransportPlan, options: SearchOptions
) -> TransportPlan | None:
    """Test that the plan's λ can stand for 0. If not, returns a better plan at a smaller one.

    λ was small beside the loss's slope. But λρᵖ must be small beside the loss itself too, which
    fails if the budget is vast, or if the steepest coordinate has little room to move.
    """
    share, budget = options.free * plan.magnitude, bracket.budget
    if plan.multiplier * budget <= share / 100:
        return None
    lower = bracket.dual.plan(max(share / (1000 * budget), _DEEPEST_CUT * plan.multiplier))
    if lower.value - plan.value > 100 * share + bracket.dual.noise(plan) and lower.magnitude > 0:
        return lower
    bracket.best = min(bracket.best, lower, key=lambda each: each.upper)
    return None


def _extrapolate(dual: DualFunction, plan: TransportPlan, step: int) -> float:
    """A λ that should land on the other side of the budget, further off after every miss."""
    p, budget, growth_rate = dual.model.transport.p, dual.model.transport.budget, dual.growth_rate
    is_over, jump = plan.cost > budget, min(_FIRST_JUMP ** (step + 1), _WIDEST_JUMP)
    if p == 1 and growth_rate:
        return plan.multiplier * jump if is_over else growth_rate
    if p == 1 or plan.cost == 0:
        return growth_rate + (plan.multiplier - growth_rate) * (jump if is_over else 1 / jump)
    # With no support, the plan of an affine loss costs a constant times λ^(−p/(p − 1)).
    exponent = np.log(plan.cost / budget) * (p - 1) / p + (_OVERSHOOT if is_over else -_OVERSHOOT)
    limit = np.log(_WIDEST_POWER_JUMP if growth_rate else jump)
    factor = np.exp(min(max(exponent * 2**step, -limit), limit))
    return growth_rate + (plan.multiplier - growth_rate) * factor


def _interpolate(dual: DualFunction, over: TransportPlan, under: TransportPlan, step: int) -> float:
    """In turn: the secant, for a smooth D; the tangents' crossing, for a kinked one; bisection."""
    p, budget, growth_rate = dual.model.transport.p, dual.model.transport.budget, dual.growth_rate
    low, high = over.multiplier - growth_rate, under.multiplier - growth_rate
    middle = growth_rate + np.sqrt(low) * np.sqrt(high)
    if high > _WIDE * low and step % 3 == 2:
        return middle
    if p > 1 and under.cost > 0 and np.isfinite(over.cost) and step % 3 != 1:
        share = np.log(over.cost / budget) / np.log(over.cost / under.cost)
        multiplier = growth_rate + low * (high / low) ** share
    else:
        multiplier = (over.value - under.value) / (over.cost - under.cost)
    return multiplier if over.multiplier < multiplier < under.multiplier else middle
