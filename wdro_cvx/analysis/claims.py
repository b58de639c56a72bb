"""What a calibration wants to be true: that a risk under the true distribution is below a bound."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import numpy as np

from wdro_cvx._backend.numerics import Array, ratio
from wdro_cvx.ambiguity.samples import Samples
from wdro_cvx.analysis.confidence import Estimates
from wdro_cvx.analysis.refits import Replica
from wdro_cvx.analysis.subject import Subject, risks_in
from wdro_cvx.constraints.limits import Limit
from wdro_cvx.errors import InvalidInputError
from wdro_cvx.modeling.entries import is_supremum, sample_losses
from wdro_cvx.modeling.robust_risk import RobustRisk
from wdro_cvx.risks.measure import RiskMeasure
from wdro_cvx.risks.quantile import Quantile

_LEVELS = 1000  # at which a measure's spectrum is read


@dataclass(frozen=True, eq=False)
class Observed:
    """One fit's decision on some samples, with a column for each entry of a risk."""

    losses: Array
    bounds: Array
    rounding: Array  # by which a loss may pass its bound


@dataclass(frozen=True, eq=False)
class Claim:
    """The bound is the constraint's, if the risk stands in one alone; else its robust value."""

    risk: RobustRisk
    limit: Limit | None

    def observe(self, replica: Replica, samples: Samples) -> Observed:
        """Right after a fit of the replica that holds this risk."""
        losses = sample_losses(self.risk, samples)
        if self.limit is None:
            bounds = np.ravel(replica.robust_value(self.risk))
            return Observed(losses, bounds, np.zeros(len(bounds)))
        return Observed(losses, self.limit.bounds(), self.limit.rounding())

    def values(self, losses: Array, weights: Array) -> Array:
        return np.array([self.risk.measure.value(column, weights) for column in losses.T])

    def terms(self, seen: list[Observed], whole: Observed, weights: Array) -> Array:
        """Pooled terms whose means are to stay below ``ceilings``.

        A quantile is below its bound if the bound is seldom passed, so its terms are 0 or 1.
        """
        if isinstance(self.risk.measure, Quantile):
            passed = np.vstack([each.losses > each.bounds + each.rounding for each in seen])
            return np.asarray(
                passed.any(axis=1, keepdims=True) if is_supremum(self.risk) else passed, float
            )
        losses = np.vstack([each.losses for each in seen])
        terms = np.column_stack([self.risk.measure.influences(own, weights) for own in losses.T])
        if self.limit is None or self._counts_events:
            return terms
        # A constraint's bound may be a decision, and then each fold has its own.
        own = [np.broadcast_to(each.bounds, each.losses.shape) for each in seen]
        return terms + (whole.bounds - np.vstack(own))

    def ceilings(self, whole: Observed, confidence: float) -> Array:
        """No samples can show that a supremum holds: only that it does on all but a few draws."""
        if is_supremum(self.risk):
            return np.array([1 - confidence])
        if isinstance(self.risk.measure, Quantile):
            return np.full(len(whole.bounds), self.risk.measure.alpha)
        return whole.bounds + whole.rounding

    def estimates(
        self, terms: Array, rows: Array, weights: Array, ceilings: Array, block: int | None
    ) -> Estimates:
        if self._counts_events:
            return Estimates.of(terms, rows, weights, block=block, frequencies=ceilings.clip(0, 1))
        return Estimates.of(terms, rows, weights, block=block, tail=_tail(self.risk.measure))

    @property
    def _counts_events(self) -> bool:
        return self.risk.name == "probability" or isinstance(self.risk.measure, Quantile)


def _tail(measure: RiskMeasure) -> float:
    """The share of the samples that a measure rests on beyond their mean, by Kish's formula.

    It is 1 − level for a CVaR. A spectral risk's last level alone would understate it.
    """
    if measure.tail_mass == 1:
        return 1.0
    spectrum = measure.weights(np.arange(float(_LEVELS)), np.full(_LEVELS, 1 / _LEVELS))
    spectrum = spectrum - spectrum[0]
    return max(float(ratio(spectrum.sum() ** 2, _LEVELS * spectrum @ spectrum)), measure.tail_mass)


def claims_of(subject: Subject) -> list[Claim]:
    """The risk that was named, or else every risk that the radius acts on."""
    problem, named = subject.problem, subject.risk if subject.is_named else None
    risks = [named] if named else [atom.robust_risk for atom in problem._risks()]
    if subject.ball.p < np.inf and not (risks := [r for r in risks if not is_supremum(r)]):
        raise InvalidInputError(
            "With a finite p, any positive radius reaches the whole support: a supremum, or a "
            "constraint on every draw, then holds for certain, and there is nothing to calibrate."
        )
    limits = {limit.risk.robust_risk: limit for limit in subject.limits}
    uses = Counter(r for part in (problem.objective, *problem.constraints) for r in risks_in(part))
    return [Claim(risk, limits.get(risk) if uses[risk] <= 1 else None) for risk in risks]
