"""What the linear models share: one robust fit for each column of targets."""

from __future__ import annotations

import warnings
from abc import ABC, abstractmethod
from bisect import bisect_left
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.ball import WassersteinBall
from wdro_cvx.ambiguity.chunked.samples import ChunkedSamples
from wdro_cvx.ambiguity.inputs import is_dask, read_confidence, read_random_state
from wdro_cvx.analysis.calibration import calibrated_radius
from wdro_cvx.analysis.held_out import folds
from wdro_cvx.analysis.parallel import Workers, workers
from wdro_cvx.analysis.refits import warn_if_inaccurate
from wdro_cvx.analysis.subject import Subject, natural_radius
from wdro_cvx.analysis.tuning import GRID
from wdro_cvx.analysis.validation import Validation
from wdro_cvx.errors import AccuracyWarning, CalibrationError, InvalidInputError
from wdro_cvx.estimators.chunked import by_chunk
from wdro_cvx.estimators.radius import LinearFold, best_radius
from wdro_cvx.estimators.rows import deviations, distinct_rows, independent_rows
from wdro_cvx.modeling.risks import expectation
from wdro_cvx.problem import Problem

_FOLDS = 5
_FALLBACK = 3.0 ** np.arange(-3, 2)  # natural radii, tried where calibration has used up its fits
_FIRST = 0.5  # natural radii: the search starts at the next one up, where fits are still quick
_SEARCH_TOL = 1e-4  # of the fits that only choose a radius; held-out losses are far noisier


class Fitted(NamedTuple):
    coef: Array
    intercept: Any
    radius: float
    robust_risk: float


class LinearModel(BaseEstimator, ABC):
    """Pickles hold these attributes, so a new one needs a default on the class."""

    loss: str
    radius: float | str
    p: float
    norm: float
    fit_intercept: bool
    confidence: float
    tol: float
    random_state: Any
    n_jobs: int | None
    coef_: Array
    intercept_: Any

    @abstractmethod
    def _losses(self, prediction: cp.Expression, y: cp.Expression) -> dict[str, cp.Expression]: ...

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")  # a fit that failed leaves n_features_in_ behind

    def _rows(self, X: Array, y: Array, weights: Array) -> tuple[Array, Array, Array]:
        if is_dask(X):
            return X, y, weights
        if not isinstance(self.radius, str):
            rows, weights, _ = distinct_rows(X, y, weights)
        elif self.radius in {"auto", "cv"}:
            rows, weights = independent_rows(X, y, weights)
        else:
            raise InvalidInputError(
                f"radius must be a number, 'auto' or 'cv', not {self.radius!r}."
            )
        return X[rows], y[rows], weights

    def _solve(self, X: Array, y: Array, weights: Array, **options: Any) -> Fitted:
        radius: Any = 1.0 if isinstance(self.radius, str) else self.radius
        options = {"p": self.p, "norm": self.norm} | options
        ball = WassersteinBall(X, radius, weights=weights, y=y, **options)
        scores = y.shape[1:]  # one, or one for each class
        w = cp.Variable((*scores, ball.xi.size))
        b = cp.Variable(scores) if self.fit_intercept else cp.Constant(np.zeros(scores))
        losses = self._losses(w @ ball.xi + b, ball.y)
        if not isinstance(self.loss, str) or self.loss not in losses:
            raise InvalidInputError(f"loss must be one of {list(losses)}, not {self.loss!r}.")
        problem = Problem(cp.Minimize(expectation(losses[self.loss], ball)))
        if isinstance(self.radius, str) and isinstance(ball._data, ChunkedSamples):
            ball.radius = self._scaled_radius(ball._data, options)
        elif isinstance(self.radius, str):
            ball.radius, problem._warm_start = self._chosen_radius(Subject.of(problem, None))
        value = problem.solve(tol=self.tol)
        if w.value is None or problem.bounds is None:
            raise cp.SolverError(f"The fit found no coefficients: its status is {problem.status}.")
        if problem.status == cp.OPTIMAL and not problem.bounds.proven:
            warnings.warn("The fit is not proven optimal.", AccuracyWarning, stacklevel=3)
        if ball.norm == np.inf and ball.radius and not scores and problem.method != "first_order":
            allowed = max(value, problem.bounds.lower + self.tol * abs(value))
            value = _zero_smallest(
                w,
                deviations(ball._data.subsample.points if is_dask(X) else X) + ball.radius,
                problem.objective.expr,
                allowed,
            )
        return Fitted(np.array(w.value), np.array(b.value)[()], ball.radius, float(value))

    def _scaled_radius(self, samples: ChunkedSamples, options: dict[str, Any]) -> float:
        """The subsample's radius, shrunk as a standard error is, with the root of the rows."""
        few = samples.subsample
        assert few.labels is not None
        is_hot = few.labels.ndim == 2
        X, y, weights = self._rows(
            few.points,
            few.labels.argmax(axis=1) if is_hot else few.labels,
            few.weights / few.weights.min(),
        )
        fit = self._solve(X, np.eye(few.labels.shape[1])[y] if is_hot else y, weights, **options)
        return float(fit.radius / np.sqrt(samples.effective_count * few.weights @ few.weights))

    def _chosen_radius(self, subject: Subject) -> tuple[float, Any]:
        """And a start for the fit at it."""
        with workers("", self.n_jobs, progress=False) as pool:
            if self.radius == "cv":
                return self._tuned(subject, GRID, pool)
            validation = Validation(subject, None, pool, LinearFold)
            rng, confidence = read_random_state(self.random_state), read_confidence(self.confidence)
            try:
                radius = calibrated_radius(validation, confidence, _FOLDS, None, None, rng)
            except CalibrationError as error:
                radius, start = self._tuned(subject, _FALLBACK, pool)
                message = (
                    f"{error} The cross-validated best radius, {radius:.4g}, is used instead, so "
                    "robust_risk_ is no bound on the true risk."
                )
                warnings.warn(message, AccuracyWarning, stacklevel=4)
                return radius, start
            warn_if_inaccurate(validation.fits)
            return radius, validation.warm_start(radius)

    def _tuned(self, subject: Subject, grid: Array, pool: Workers) -> tuple[float, Any]:
        """The best of some ascending multiples of the natural radius."""
        samples, unit = subject.ball._samples, natural_radius(subject.ball)
        if (count := min(_FOLDS, int(np.count_nonzero(samples.weights)))) < 2:
            return unit, None
        validation = Validation(subject, {"tol": max(self.tol, _SEARCH_TOL)}, pool, LinearFold)
        validation.use(folds(samples, count, None, read_random_state(self.random_state)), None)
        radius = best_radius(validation, unit * grid, int(np.searchsorted(grid, _FIRST)))
        warn_if_inaccurate(validation.fits)
        return radius, validation.warm_start(radius)

    def _predictions(self, X: Any) -> Array:
        check_is_fitted(self)
        if is_dask(X):
            return by_chunk(self._predictions, X)
        X = validate_data(self, X, reset=False, accept_sparse="csr", dtype=float)
        return X @ self.coef_.T + self.intercept_


def _zero_smallest(w: cp.Variable, units: Array, risk: cp.Expression, allowed: float) -> float:
    """Zero as many of the smallest coefficients as keeps the risk allowed. Returns that risk.

    The ℓ∞ ball penalises ‖w‖₁, whose zeros an interior-point solver only approaches.
    """
    solved = np.array(w.value)
    ranks = np.abs(solved * units).argsort().argsort()

    def risk_without(count: int) -> float:
        w.value = np.where(ranks < count, 0.0, solved)
        return float(risk.value)

    counts = range(1, len(solved) + 1)
    return risk_without(bisect_left(counts, True, key=lambda count: risk_without(count) > allowed))
