"""Cross-validating one radius: the robust value beside the held-out risk."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from wdro_cvx._backend.numerics import Array, ratio
from wdro_cvx.analysis.parallel import Workers
from wdro_cvx.analysis.refits import Fit, Replica
from wdro_cvx.modeling.robust_risk import RobustRisk
from wdro_cvx.problem import Problem

_INFLATION = 1.2  # found by simulation: folds share their training rows, which the error ignores
# A CVaR's error is estimated from its tail alone. These were found by simulating Student-t losses.
_TAIL_INFLATION = 1.4
_TAIL_FREEDOM = 0.3  # for each sample in the tail


@dataclass(frozen=True)
class HeldOut:
    """The pooled held-out risk."""

    mean: float
    error: float
    skewness: float
    count: float  # of equally weighted samples that would be as informative
    tail: float | None = None  # the share of them that a CVaR counts

    def upper_limit(self, confidence: float) -> float:
        """mean + inflation·(t + γ₊(2z² + 1)/6√n)·error, for Student's t and the normal z.

        The term in the skewness γ is the Edgeworth correction of a studentised mean (Hall 1992,
        The Bootstrap and Edgeworth Expansion, section 2.6).
        """
        inflation, freedom = _INFLATION, max(self.count - 1, 1)
        if self.tail:
            inflation, freedom = _TAIL_INFLATION, max(self.count * self.tail * _TAIL_FREEDOM, 2)
        normal, student = stats.norm.ppf(confidence), stats.t.ppf(confidence, freedom)
        skew = max(self.skewness, 0) * (2 * normal**2 + 1) / (6 * np.sqrt(self.count))
        return float(self.mean + inflation * (student + skew) * self.error)


class Validation:
    """The problem on all the samples and on each fold, each starting from its last fit."""

    def __init__(
        self,
        problem: Problem,
        risk: RobustRisk,
        folds: list[tuple[Array, Array]],
        options: Mapping[str, Any] | None,
        pool: Workers,
    ) -> None:
        self._samples = samples = risk.ball._samples
        self._model, self._pool = risk.read(0.0).model, pool
        self._tested = [test for _, test in folds]
        self._replicas = [Replica.of(problem, risk, options)] + [
            Replica.of(problem, risk, options, rows=train, test=samples.take(test))
            for train, test in folds
        ]
        self._starts: list[Fit | None] = [None] * len(self._replicas)
        self.fits: list[Fit] = []
        spread = risk.ball._transport.spread(samples.points) or risk.ball.radius or 1.0
        self.first_guess = spread / np.sqrt(np.count_nonzero(samples.weights))

    def _run(self, radius: float, count: int) -> list[tuple[Fit, Array]]:
        jobs = [(self._replicas[k], radius, self._starts[k]) for k in range(count)]
        results = self._pool.map(_fit_and_test, jobs)
        for k, (fit, _) in enumerate(results):
            self._starts[k] = self._starts[k] if fit.values is None else fit
            self.fits.append(fit)
        return results

    def fit(self, radius: float) -> Fit:
        """On all the samples."""
        return self._run(radius, 1)[0][0]

    def trial(self, radius: float) -> tuple[Fit, HeldOut | None]:
        """The held-out risk is None if any fit found no decision; that fit is then returned."""
        fits, losses = zip(*self._run(radius, len(self._replicas)), strict=True)
        for fit in (fit for fit in fits if fit.values is None):
            return fit, None
        return fits[0], self._pooled(np.concatenate(losses))

    def _pooled(self, losses: Array) -> HeldOut:
        if not np.isfinite(losses).all():
            return HeldOut(np.inf, 1.0, 0.0, 1.0)
        rows = np.concatenate(self._tested)
        weights = self._samples.weights[rows] / np.bincount(rows)[rows]  # a row may be tested twice
        weights /= weights.sum()
        count = 1 / np.square(np.bincount(rows, weights)).sum()
        terms = self._model.measure.influences(losses, weights)
        mean = float(weights @ terms)
        variance, third = (float(weights @ (terms - mean) ** power) for power in (2, 3))
        error = np.sqrt(variance / max(count - 1, 1))
        tail = None if self._model.measure.is_linear else self._model.measure.tail_mass
        return HeldOut(mean, float(error), float(ratio(third, variance**1.5)), count, tail)


def _fit_and_test(replica: Replica, radius: float, start: Fit | None) -> tuple[Fit, Array]:
    fit = replica.fit(radius, start)
    if fit.values is None or not replica.test_risk:
        return fit, np.empty(0)
    model = replica.test_risk.read().model
    return fit, model.losses(model.decisions.value())[model.rows.argsort()]
