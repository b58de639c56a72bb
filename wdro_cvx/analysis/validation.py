"""Cross-validating one radius: the bounds of the fit beside the held-out risks."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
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
class Fold:
    """The problem on some rows, or on all, and the samples on which its fits are seen."""

    subject: Subject
    options: Mapping[str, Any] | None
    rows: Array | None
    test: Samples
    fitted: dict[float, Fit] = field(default_factory=dict)  # those with a decision, by radius

    @cached_property
    def _replica(self) -> Replica:
        return Replica.of(self.subject, self.options, rows=self.rows)

    def start(self, radius: float) -> Fit | None:
        """The fit at the nearest radius."""
        return self.fitted.get(min(self.fitted, key=lambda r: abs(r - radius), default=radius))

    def fit(self, radius: float) -> tuple[Fit, list[Observed]]:
        fit = self._replica.fit(radius, self.start(radius))
        claims = claims_of(self._replica.subject) if fit.values is not None else []
        return fit, [claim.observe(self._replica, self.test) for claim in claims]


class Validation:
    """The problem on all the samples and on each fold, each starting from its nearest fit."""

    def __init__(
        self,
        subject: Subject,
        options: Mapping[str, Any] | None,
        pool: Workers,
        kind: type[Fold] = Fold,
    ) -> None:
        self.subject, self._options, self._pool, self._kind = subject, options, pool, kind
        samples = subject.ball._samples
        # On a row with no weight, the loss may well be infinite.
        self.samples = (
            samples if samples.weights.all() else samples.take(np.flatnonzero(samples.weights))
        )
        self._whole = kind(subject, options, None, self.samples)
        self._on_whole: dict[float, tuple[Fit, list[Observed]]] = {}
        self._folds: list[Fold] = []
        self.claims = claims_of(subject)
        self.block: int | None = None
        self.fits: list[Fit] = []
        self.held_out: dict[float, list[Array]] = {}  # each claim's risk, by radius

    def use(self, splits: list[Split], block: int | None) -> None:
        subject, samples = self.subject, self.subject.ball._samples
        self._folds = [
            self._kind(subject, self._options, train, samples.take(test)) for train, test in splits
        ]
        self._rows = rows = np.concatenate([split.test for split in splits])
        weights = samples.weights[rows] / np.bincount(rows)[rows]  # a row may be tested twice
        self._weights, self.block = weights / weights.sum(), block

    def _run(self, folds: list[Fold], radius: float) -> list[tuple[Fit, list[Observed]]]:
        results = self._pool.map(self._kind.fit, [(fold, radius) for fold in folds])
        for fold, (fit, seen) in zip(folds, results, strict=True):
            if fit.values is not None:
                fold.fitted[radius] = fit
            self.fits.append(fit)
            if fold is self._whole:
                self._on_whole[radius] = fit, seen
        return results

    def whole(self, radius: float) -> tuple[Fit, list[Observed]]:
        """The fit to all the samples, seen on those."""
        return self._on_whole.get(radius) or self._run([self._whole], radius)[0]

    def warm_start(self, radius: float) -> Any:
        """For a solve on all the samples: from the nearest such fit, or else from a fold's."""
        fits = (fold.start(radius) for fold in (self._whole, *self._folds))
        return next((fit.warm_start for fit in fits if fit), None)

    def score(self, radius: float) -> float:
        """The first risk on the test rows, averaged over the folds; inf if one has no decision."""
        pairs = zip(self._folds, self._run(self._folds, radius), strict=True)
        value = self.claims[0].values
        risks = [
            value(seen[0].losses, fold.test.weights)[0] if seen else np.inf
            for fold, (_, seen) in pairs
        ]
        return float(np.mean(risks))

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
