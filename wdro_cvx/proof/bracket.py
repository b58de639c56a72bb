"""Two transport plans on either side of the budget, and the bounds that they give.

Let the plan at λ₁ cost more than ρᵖ, and the plan at λ₂ > λ₁ cost no more. The best λ lies between
them. The mixture of the two that costs exactly ρᵖ is in the ball, so its risk is a lower bound. It
is the height at which the two tangents to the dual function cross, so the bounds meet as the
bracket narrows (Gao and Kleywegt 2023, corollary 1).
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from wdro_cvx.proof.bounds import RiskBounds, SearchOptions
from wdro_cvx.proof.dual_function import DualFunction, TransportPlan
from wdro_cvx.proof.worst_case import distribution

_ROUNDING = 2e-15  # of a sum over the samples, relative to its terms
_NEGLIGIBLE = 1e-18  # of the terms: a gap this small is only the stand-in for λ = 0
_NARROWEST = 1e-14  # two multipliers this close, relatively, have none between them
_SEARCH_SHARE = 1e-3  # of tol: the search converges fast, so it leaves the rest to its callers
_ORACLE_SHARE = 0.1  # of an oracle's own gap: a narrower bracket would not show
_MIXING_SHARE = 0.1  # of tol, which building the distribution may lose
_CANCELLED = 1e-3  # a risk below this share of its terms is judged by them
_CROSSING = 1e-8  # of the terms: a lower bound further above the upper is no rounding


@dataclass(eq=False)
class Bracket:
    """Of the plans tried, those nearest the budget on either side of it."""

    dual: DualFunction
    best: TransportPlan  # the lowest upper bound
    over: TransportPlan | None = None
    under: TransportPlan | None = None
    at_growth_rate: bool = False  # even the least λ leaves budget unspent

    @property
    def budget(self) -> float:
        return self.dual.model.transport.budget

    def add(self, plan: TransportPlan) -> None:
        if plan.cost > self.budget:
            self.over = plan
        else:
            self.under = plan
        if plan.upper < self.best.upper:
            self.best = plan

    @property
    def mixture(self) -> list[tuple[float, TransportPlan]]:
        """Shares of the plans that together stay within the budget."""
        if self.under is None:
            return []
        if self.over is None or self.over.cost == np.inf:
            return [(1.0, self.under)]
        share = (self.budget - self.under.cost) / (self.over.cost - self.under.cost)
        return [(1 - share, self.under), (share, self.over)]

    @property
    def unspent(self) -> float:
        """The budget left for moves to infinity, which gain the growth rate per unit of cost."""
        return self.budget - self.under.cost if self.under and self.at_growth_rate else 0.0

    @property
    def lower(self) -> float:
        mixed = sum(share * plan.value for share, plan in self.mixture) if self.under else -np.inf
        return mixed + self.unspent * self.dual.growth_rate

    def is_closed(self, tol: float) -> bool:
        """Whether no other λ could improve on the plans found by more than noise."""
        under, over, budget = self.under, self.over, self.budget
        if under is None:
            return False
        if over is None:
            return self.at_growth_rate or under.cost >= budget * (1 - _SEARCH_SHARE * tol)
        if under.multiplier <= over.multiplier * (1 + _NARROWEST):
            return True
        nearest = min(under, over, key=lambda plan: plan.dual(budget))
        oracle_gap = np.fmin(under.upper - under.dual(budget), over.upper - over.dual(budget))
        noise = _ROUNDING * nearest.magnitude + _ORACLE_SHARE * oracle_gap
        allowed = _SEARCH_SHARE * tol * nearest.multiplier * budget
        return bool(nearest.dual(budget) - self.lower <= allowed + noise)

    def bounds(self, options: SearchOptions) -> RiskBounds:
        best, feasible, lower = self.best, self.under or self.best, self.lower
        # An oracle that was cut short may have left the budget unspent for that reason alone.
        saturated = self.at_growth_rate and self.dual.growth_rate == 0 and not options.is_late
        magnitude = feasible.magnitude + feasible.multiplier * self.budget
        if saturated or (
            self.budget == 0 and self.dual.model.transport.radius
        ):  # every move may end where the loss is 0
            magnitude = max(magnitude, _CANCELLED * self.dual.model.typical_loss(self.dual.v))
        slack = _MIXING_SHARE * options.tol * max(abs(lower), _CANCELLED * magnitude)
        doubt = None
        rounding = max(_CROSSING * magnitude, slack, self.dual.noise(feasible))
        if best.proven and lower - best.upper > rounding:
            doubt = f"a distribution in the ball has risk {lower:.9g}, above the dual bound"
        has_met = doubt is None and best.upper - lower <= _NEGLIGIBLE * magnitude
        return RiskBounds(
            lower=lower,
            upper=lower if has_met else best.upper,
            proven=best.proven and doubt is None,
            multiplier=0.0 if saturated else self._multiplier(),
            saturated=saturated,
            magnitude=magnitude,
            distribution=partial(distribution, self.dual, self.mixture, self.unspent, slack),
            spent=feasible.cost,
            doubt=doubt,
        )

    def _multiplier(self) -> float:
        """Where λρᵖ is lost in the rounding of the risk, the plans' costs still locate λ."""
        if self.under is None or not self.best.proven:
            return self.best.multiplier
        if self.over is None:
            return self.under.multiplier
        return float(min(max(self.best.multiplier, self.over.multiplier), self.under.multiplier))
