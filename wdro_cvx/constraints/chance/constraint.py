"""One scalar chance constraint, for any loss: its safe forms, and the proof of a decision."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.numerics import Array
from wdro_cvx.constraints.chance.event import AffineEvent
from wdro_cvx.constraints.chance.relaxation import piece_quantiles
from wdro_cvx.constraints.limits import Limit
from wdro_cvx.methods.epigraph import Settings
from wdro_cvx.modeling.atom import RiskAtom
from wdro_cvx.modeling.entries import sample_losses, term_sizes
from wdro_cvx.modeling.robust_risk import RobustRisk
from wdro_cvx.modeling.supremum import Supremum
from wdro_cvx.modeling.value_at_risk import PROBABILITY_TOL, ValueAtRisk, safe_form, worst_samples
from wdro_cvx.proof.bounds import SearchOptions
from wdro_cvx.proof.chance import allowed_mass, groups_with_a_safe_one
from wdro_cvx.risks.quantile import MASS_ROUNDING

_LARGE_RESTRICTION = 300_000  # nonzeros from which safe forms, which grow by rows, are quicker


@dataclass(eq=False)
class Chance:
    """The value at risk of a margin is below 0; or at most 0, if it is not ``is_strict``."""

    risk: ValueAtRisk
    bound: cp.Expression  # on the risk; the event's pieces have it taken off
    is_strict: bool
    event: AffineEvent | None
    _safe_form: RobustRisk | None = field(default=None, init=False)  # the last one

    @property
    def alpha(self) -> float:
        return self.risk.measure.alpha

    @cached_property
    def quantile_range(self) -> tuple[Array, Array] | None:
        """For one half-space with a fixed slope, bounds on the q for which it reads b + q ≤ 0."""
        event = self.event
        if event is None or not event.is_fixed or event.forms.count > 1:
            return None
        if not event.is_blocked:
            return piece_quantiles(event), piece_quantiles(event)
        if self.risk.exceedance(self.risk.ball.radius) is None:
            return None
        recognized = self.risk.read()
        origin = np.eye(1, recognized.model.decisions.size)[0]
        bounds = recognized.bound(SearchOptions(PROBABILITY_TOL), origin)
        first = event.forms.at(event.origin)[0] @ event.data[0] - recognized.model.losses(origin)[0]
        return first + bounds.lower, first + bounds.upper

    @property
    def has_restriction(self) -> bool:
        event = self.event
        if event is None or event.is_fixed:
            return event is not None
        return event.forms.count * event.data.size <= _LARGE_RESTRICTION or not event.obstacle

    @property
    def needs_safe_forms(self) -> bool:
        """Whether they can see something that the restriction cannot."""
        if self.event is None or not self.has_restriction:
            return True
        return self.event.is_blocked and not self.quantile_range

    def terms(self) -> float:
        """The size of the margin's terms at the variables' values."""
        if self.event is None:
            return float(term_sizes(self.risk)[0] + abs(self.bound.value))
        event, v = self.event, self.event.batch.decisions.value()
        slopes, offsets = event.forms.at(v)
        worst = np.argmax((slopes @ event.data.T).max(axis=1) + offsets)
        return float(event.batch.terms(v)[event.own][worst])

    def safe_limit(self, share: float, slack: float) -> Limit:
        """CVaR, once the worst samples with this share of α have been given up."""
        ball = self.risk.ball
        given_up = np.zeros(len(ball.weights), dtype=bool)
        if share:
            mass = allowed_mass(share * self.alpha, is_strict=bool(ball.radius) and ball.p < np.inf)
            given_up = worst_samples(sample_losses(self.risk)[:, 0], ball.weights, mass)
        self._safe_form = safe_form(self.risk.loss, ball, self.alpha, given_up)
        bound = self.bound - slack * self.terms() if slack and self.is_strict else self.bound
        return Limit(RiskAtom.of(self._safe_form), bound)

    def alternatives(self) -> list[Limit]:
        """One of these holds at any feasible decision: some group of samples is wholly safe."""
        ball, limits = self.risk.ball, []
        if not self.alpha:
            return [Limit(RiskAtom.of(Supremum(self.risk.loss, ball)), self.bound)]
        for rows in groups_with_a_safe_one(ball.weights, self.alpha):
            near = ball._around(ball._samples.take(rows), ball.radius)
            if ball.p < np.inf:
                margin = ball.radius / self.alpha ** (1 / ball.p) * (1 - MASS_ROUNDING)
                near._transport = replace(ball._transport, p=np.inf, radius=margin)
                near._flip_cost = np.inf
            limits.append(Limit(RiskAtom.of(Supremum(self.risk.loss, near)), self.bound))
        return limits

    def holds(self, settings: Settings) -> bool:
        """At the variables' values, by the oracles alone. A strict one gets no tolerance."""
        level = float(self.bound.value) + (0 if self.is_strict else settings.tol * self.terms())
        if exceedance := self.risk.exceedance(self.risk.ball.radius):
            v = np.append(self.risk.read().model.decisions.value(), level)
            bounds = exceedance.bound(SearchOptions(PROBABILITY_TOL), v)
            return bounds.proven and bounds.upper <= self.alpha * (1 + 2 * MASS_ROUNDING)
        if self._safe_form is None:
            return False
        options = SearchOptions(settings.tol / 10, deadline=settings.solver.deadline)
        bounds = self._safe_form.read().bound(options)
        return bounds.upper < level and bounds.proven
