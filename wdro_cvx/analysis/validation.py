"""Cross-validating one radius: the bounds of the fit beside the held-out risks."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wdro_cvx._backend.numerics import Array, ratio
from wdro_cvx.ambiguity.samples import Samples
from wdro_cvx.analysis.claims import Observed, claims_of
from wdro_cvx.analysis.confidence import Estimates
from wdro_cvx.analysis.held_out import Split
from wdro_cvx.analysis.parallel import Workers
from wdro_cvx.analysis.refits import Fit, Replica
from wdro_cvx.analysis.subject import Subject

SOLVE_ERROR = 1e-5  # relative; two solves at the default tolerance agree within it
_IGNORES_XI = "the fit ignores ξ, so the ball adds nothing to its risk on the samples"


@dataclass(frozen=True, eq=False)
class Trial:
    """One radius. All but the first three fields are of the bound with the least room."""

    radius: float
    margin: float  # of the bounds over the confidence limits, in standard errors
    obstacle: str | None = None  # why no larger radius is worth a try; the margin is then -inf
    slope: float = 0.0  # a guess of the margin's derivative in the radius
    bound: float = np.nan
    limit: float = np.nan
    size: float = 0.0  # of the held-out risk, with its error


@dataclass(eq=False)
class _Fold:
    replica: Replica
    test: Samples
    start: Fit | None = None


class Validation:
    """The problem on all the samples and on each fold, each starting from its last fit."""

    def __init__(self, subject: Subject, options: Mapping[str, Any] | None, pool: Workers) -> None:
        self.subject, self._options, self._pool = subject, options, pool
        samples = subject.ball._samples
        # On a row with no weight, the loss may well be infinite.
        self.samples = (
            samples if samples.weights.all() else samples.take(np.flatnonzero(samples.weights))
        )
        self._whole = _Fold(Replica.of(subject, options), self.samples)
        self._on_whole: dict[float, tuple[Fit, list[Observed]]] = {}
        self._folds: list[_Fold] = []
        self.claims = claims_of(subject)
        self.block: int | None = None
        self.fits: list[Fit] = []
        self.held_out: dict[float, list[Array]] = {}  # each claim's risk, by radius

    def use(self, splits: list[Split], block: int | None) -> None:
        subject, samples = self.subject, self.subject.ball._samples
        self._folds = [
            _Fold(Replica.of(subject, self._options, rows=train), samples.take(test))
            for train, test in splits
        ]
        self._rows = rows = np.concatenate([split.test for split in splits])
        weights = samples.weights[rows] / np.bincount(rows)[rows]  # a row may be tested twice
        self._weights, self.block = weights / weights.sum(), block

    def _run(self, folds: list[_Fold], radius: float) -> list[tuple[Fit, list[Observed]]]:
        jobs = [(fold.replica, radius, fold.start, fold.test) for fold in folds]
        results = self._pool.map(_fit_and_observe, jobs)
        for fold, (fit, seen) in zip(folds, results, strict=True):
            fold.start = fold.start if fit.values is None else fit
            self.fits.append(fit)
            if fold is self._whole:
                self._on_whole[radius] = fit, seen
        return results

    def whole(self, radius: float) -> tuple[Fit, list[Observed]]:
        """The fit to all the samples, seen on those."""
        return self._on_whole.get(radius) or self._run([self._whole], radius)[0]

    def obstacle(self, radius: float) -> str | None:
        fit, risk = self.whole(radius)[0], self.subject.risk
        if fit.values is None:
            return f"the problem is {fit.status}"
        # A constraint may well hold for that very reason.
        is_value = any(claim.risk is risk and claim.limit is None for claim in self.claims)
        is_flat = np.all(np.abs(fit.robust - fit.empirical) <= SOLVE_ERROR * np.abs(fit.robust))
        return _IGNORES_XI if is_value and is_flat else None

    def trial(self, radius: float, confidence: float) -> Trial:
        pending = self._folds if radius in self._on_whole else [self._whole, *self._folds]
        results = self._run(pending, radius)[-len(self._folds) :]
        for fit in (fit for fit, _ in (self.whole(radius), *results) if fit.values is None):
            return Trial(radius, -np.inf, f"the problem is {fit.status}")
        by_claim = list(zip(*(seen for _, seen in results), strict=True))
        if not all(np.isfinite(each.losses).all() for seen in by_claim for each in seen):
            return Trial(radius, -np.inf, "the loss is infinite on a held-out sample")

        parts, ceilings, fitted = [], [], []
        self.held_out[radius], own = [], self.samples.weights
        for claim, seen, whole in zip(self.claims, by_claim, self.whole(radius)[1], strict=True):
            terms = claim.terms(list(seen), whole, self._weights)
            ceilings.append(claim.ceilings(whole, confidence))
            parts.append(
                claim.estimates(terms, self._rows, self._weights, ceilings[-1], self.block)
            )
            fitted.append(own @ claim.terms([whole], whole, own))
            losses = np.vstack([each.losses for each in seen])
            self.held_out[radius].append(claim.values(losses, self._weights))
        trial = _judged(
            radius, Estimates.joined(parts), np.hstack(ceilings), np.hstack(fitted), confidence
        )
        # A fit that ignores ξ clears the limit by luck alone, unless its loss is constant.
        if trial.margin < np.inf and (obstacle := self.obstacle(radius)):
            return Trial(radius, -np.inf, obstacle)
        return replace(trial, margin=0.0) if trial.margin == np.inf else trial


def _judged(
    radius: float, held: Estimates, bounds: Array, fitted: Array, confidence: float
) -> Trial:
    """The margin is inf if every loss is a constant, and within its bound."""
    noise = SOLVE_ERROR * np.abs(held.mean)
    is_constant = held.error <= noise
    limits = held.upper_limits(confidence)
    bounds = np.where(is_constant & (bounds >= limits - 10 * noise), np.inf, bounds)
    held = replace(held, error=np.maximum(held.error, noise / 100))
    k = int(np.argmin(ratio(bounds - limits, held.error)))
    slope = float(ratio(abs(bounds[k] - fitted[k]), radius * held.error[k]))
    size = abs(held.mean[k]) + held.error[k]
    return Trial(radius, held.margin(bounds, confidence), None, slope, bounds[k], limits[k], size)


def _fit_and_observe(
    replica: Replica, radius: float, start: Fit | None, test: Samples
) -> tuple[Fit, list[Observed]]:
    fit = replica.fit(radius, start)
    claims = claims_of(replica.subject) if fit.values is not None else []
    return fit, [claim.observe(replica, test) for claim in claims]
