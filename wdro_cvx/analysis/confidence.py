"""Held-out estimates of risks, and how surely they show the true risks to be below their bounds."""

from __future__ import annotations

from dataclasses import dataclass, fields

import numpy as np
from scipy import special
from scipy.optimize import brentq

from wdro_cvx._backend.numerics import Array, ratio
from wdro_cvx.analysis.dependence import variance_inflation

# These were found by simulation; docs/radius.md says on what.
_INFLATION = 1.2  # folds share their training rows, which the standard error ignores
_TAIL_INFLATION = 1.4  # a CVaR's error is estimated from its tail alone
_TAIL_FREEDOM = 0.3  # degrees of freedom for each sample in that tail


@dataclass(frozen=True, eq=False)
class Estimates:
    """Of several risks: each field has one entry for each."""

    mean: Array
    error: Array
    skewness: Array  # of the mean
    freedom: Array
    inflation: Array

    @staticmethod
    def of(
        terms: Array,
        rows: Array,
        weights: Array,
        *,
        tail: float = 1.0,
        block: int | None = None,
        frequencies: Array | None = None,
    ) -> Estimates:
        """The weighted means of the columns of ``terms``.

        :param rows: The sample behind each row of terms. One may be tested more than once.
        :param tail: The share of the samples that the risks rest on.
        :param block: The block length, if the samples are dependent.
        :param frequencies: The bounds, if the terms are 0 or 1. Their error is then taken at the
            bound, as in Wilson's score test, so that seeing no event proves little.
        """
        places = np.unique(rows, return_inverse=True)[1]
        count = np.full(terms.shape[1], 1 / np.square(np.bincount(places, weights)).sum())
        mean = weights @ terms
        centred = terms - mean
        variance = weights @ centred**2
        skewness = weights @ ratio(centred, np.sqrt(variance)) ** 3
        freedom = (
            np.maximum(count - 1, 1) if tail == 1 else np.maximum(count * tail * _TAIL_FREEDOM, 2)
        )
        if frequencies is not None:
            mean, skewness = mean + 0.5 / count, 0 * skewness  # the continuity correction
            variance = frequencies * (1 - frequencies)
        error = np.sqrt(variance / np.maximum(count - 1, 1))
        inflation = _INFLATION if tail == 1 or block else _TAIL_INFLATION
        if block:
            series = np.zeros((places.max() + 1, terms.shape[1]))
            np.add.at(series, places, weights[:, None] * centred)
            factor, cosines = variance_inflation(series, block)
            # Only the variance that dependence adds rests on the few cosines (Satterthwaite).
            freedom = np.minimum(freedom, ratio(cosines, (1 - 1 / factor) ** 2))
            error, count = error * np.sqrt(factor), count / factor
        return Estimates(mean, error, skewness / np.sqrt(count), freedom, inflation + 0 * mean)

    @staticmethod
    def joined(parts: list[Estimates]) -> Estimates:
        names = (field.name for field in fields(Estimates))
        return Estimates(*(np.concatenate([getattr(p, name) for p in parts]) for name in names))

    def upper_limits(self, confidence: float) -> Array:
        """mean + inflation·(t + γ₊(2z² + 1)/6)·error, for Student's t and the normal z.

        The term in the skewness γ is the Edgeworth correction of a studentised mean (Hall 1992,
        The Bootstrap and Edgeworth Expansion).
        """
        quantile = special.stdtrit(self.freedom, confidence) + self._correction(confidence)
        return self.mean + self.inflation * quantile * self.error

    def margin(self, bounds: Array, confidence: float) -> float:
        """By how many standard errors all the bounds could fall, and still all hold as surely.

        The chances that each fails add up to at most 1 − confidence (Boole's inequality), so a
        bound with much room takes almost nothing from the others.
        """
        scores, correction = ratio(bounds - self.mean, self.error), self._correction(confidence)
        scores[(self.error == 0) & (bounds >= self.mean)] = np.inf

        def alone(chance: float) -> float:
            quantile = correction - special.stdtrit(self.freedom, chance)
            return float((scores - self.inflation * quantile).min())

        def excess(margin: float) -> float:
            chances = special.stdtr(self.freedom, correction - (scores - margin) / self.inflation)
            return float(chances.sum() - (1 - confidence))

        low, high = alone((1 - confidence) / len(scores)), alone(1 - confidence)
        if not (np.isfinite(high) and low < high and excess(high) > 0):
            return high
        return low if excess(low) >= 0 else brentq(excess, low, high)

    def _correction(self, confidence: float) -> Array:
        return np.maximum(self.skewness, 0) * (2 * special.ndtri(confidence) ** 2 + 1) / 6
