"""Linear models for scikit-learn, fitted through the modelling layer."""

from __future__ import annotations

import warnings
from abc import ABC, abstractmethod
from typing import Any

import cvxpy as cp
import numpy as np
from scipy.special import expit, log_expit, softmax

from wdro_cvx._backend.extras import require
from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.ball import WassersteinBall
from wdro_cvx.ambiguity.inputs import read_level, read_number
from wdro_cvx.ambiguity.samples import read_weights
from wdro_cvx.analysis.calibration import calibrate_radius, cross_validated_radius
from wdro_cvx.errors import AccuracyWarning, CalibrationError, InvalidInputError
from wdro_cvx.modeling.risks import expectation
from wdro_cvx.problem import Problem

require("sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin  # noqa: E402
from sklearn.utils.metaestimators import available_if  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402

__all__ = ["WassersteinClassifier", "WassersteinRegressor"]

_MAX_REPEATS = 100_000  # rows that whole-number weights may add


class _LinearModel(BaseEstimator, ABC):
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

    def _solve(self, X: Array, y: Array, weights: Array, **options: Any) -> tuple[Any, ...]:
        """The coefficients, the intercept, the radius and the robust risk."""
        is_auto = isinstance(self.radius, str) and self.radius == "auto"
        radius: Any = 1.0 if is_auto else self.radius
        ball = WassersteinBall(X, radius, p=self.p, norm=self.norm, weights=weights, y=y, **options)
        w, b = cp.Variable(X.shape[1]), cp.Variable() if self.fit_intercept else cp.Constant(0.0)
        losses = self._losses(ball.xi @ w + b, ball.y)
        if not isinstance(self.loss, str) or self.loss not in losses:
            raise InvalidInputError(f"loss must be one of {list(losses)}, not {self.loss!r}.")
        problem = Problem(cp.Minimize(expectation(losses[self.loss], ball)))
        if is_auto:
            ball.radius = self._calibrated(problem)
        value = problem.solve(tol=self.tol)
        return np.array(w.value), float(b.value), ball.radius, float(value)

    def _calibrated(self, problem: Problem) -> float:
        shared: dict[str, Any] = {"random_state": self.random_state, "n_jobs": self.n_jobs}
        try:
            return calibrate_radius(
                problem, confidence=self.confidence, progress=False, **shared
            ).radius
        except CalibrationError as error:
            radius = cross_validated_radius(problem, **shared)
            message = (
                f"{error} The cross-validated best radius, {radius:.4g}, is used instead, so "
                "robust_risk_ is no bound on the true risk."
            )
            warnings.warn(message, AccuracyWarning, stacklevel=4)
            return radius

    def _predictions(self, X: Any) -> Array:
        check_is_fitted(self)
        return validate_data(self, X, reset=False, dtype=float) @ self.coef_.T + self.intercept_


def _canonical(X: Array, y: Array, sample_weight: Any) -> tuple[Array, Array, Array]:
    """Rows in an order of their own, with whole-number weights spelt out as repeats.

    The folds then depend on neither, as scikit-learn expects.
    """
    weights = read_weights(sample_weight, len(X), "sample_weight")
    rows = np.lexsort((X @ np.cos(np.arange(X.shape[1])), y))
    rows = rows[weights[rows] > 0]
    if (weights % 1 == 0).all() and weights.sum() <= len(X) + _MAX_REPEATS:
        rows, weights = rows.repeat(weights[rows].astype(int)), np.ones(len(X))
    return X[rows], y[rows], weights[rows]


class WassersteinClassifier(ClassifierMixin, _LinearModel):
    """A linear classifier with the least worst-case loss. More classes go one against the rest.

    :param loss: ``"logistic"`` or ``"hinge"``.
    :param radius: A number, or ``"auto"`` for :func:`~wdro_cvx.calibrate_radius`. Where that
        refuses, the fit warns and takes the cross-validated best.
    :param p: The order of the distance.
    :param norm: The ground norm. It weighs all features alike, so standardise them first.
    :param flip_cost: The price of flipping a label.
    :param confidence: For the calibration, as are ``random_state`` and ``n_jobs``.
    :param tol: The relative gap of the fit.

    Fitted: ``classes_``; ``coef_`` and ``intercept_``, with one row for two classes and one for
    each class otherwise; ``radius_`` and ``robust_risk_``, numbers or else one for each class.
    """

    def __init__(
        self,
        loss: str = "logistic",
        radius: float | str = "auto",
        p: float = 2,
        norm: float = 2,
        *,
        flip_cost: float = np.inf,
        fit_intercept: bool = True,
        confidence: float = 0.95,
        tol: float = 1e-6,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.loss, self.radius, self.p, self.norm = loss, radius, p, norm
        self.flip_cost, self.fit_intercept, self.confidence = flip_cost, fit_intercept, confidence
        self.tol, self.random_state, self.n_jobs = tol, random_state, n_jobs

    def _losses(self, prediction: cp.Expression, y: cp.Expression) -> dict[str, cp.Expression]:
        return {"logistic": cp.logistic(-y * prediction), "hinge": cp.pos(1 - y * prediction)}

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> WassersteinClassifier:
        X, y = validate_data(self, X, y, dtype=float)
        check_classification_targets(y)
        classes, codes = np.unique(y, return_inverse=True)
        X, codes, weights = _canonical(X, codes, sample_weight)
        present = np.unique(codes)
        if len(present) < 2:
            raise InvalidInputError("y has one class with any weight, and a classifier needs two.")
        fits = [
            self._solve(X, np.where(codes == code, 1.0, -1.0), weights, flip_cost=self.flip_cost)
            for code in (present[1:] if len(present) == 2 else present)
        ]
        self.coef_, self.intercept_, radii, risks = map(np.array, zip(*fits, strict=True))
        self.radius_, self.robust_risk_ = fits[0][2:] if len(fits) == 1 else (radii, risks)
        self.classes_ = classes[present]
        return self

    def decision_function(self, X: Any) -> Array:
        """One score for each row, positive for ``classes_[1]``; or one for each class."""
        scores = self._predictions(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> Array:
        scores = self.decision_function(X)
        return self.classes_[
            (scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)
        ]

    @available_if(lambda self: self.loss == "logistic")
    def predict_proba(self, X: Any) -> Array:
        """For the logistic loss. A robust fit pulls these towards the middle."""
        scores = self.decision_function(X)
        if scores.ndim == 1:
            return expit(np.column_stack([-scores, scores]))
        return softmax(log_expit(scores), axis=1)


class WassersteinRegressor(RegressorMixin, _LinearModel):
    """A linear regression with the least worst-case loss. The target does not move.

    :param loss: ``"squared"``, ``"absolute"``, ``"huber"`` or ``"quantile"``.
    :param threshold: The residual at which the Huber loss turns from r² to linear.
    :param quantile: The level of the quantile loss.

    The other parameters are :class:`WassersteinClassifier`'s. Fitted: ``coef_``, ``intercept_``,
    ``radius_`` and ``robust_risk_``.
    """

    def __init__(
        self,
        loss: str = "squared",
        radius: float | str = "auto",
        p: float = 2,
        norm: float = 2,
        *,
        threshold: float = 1.0,
        quantile: float = 0.5,
        fit_intercept: bool = True,
        confidence: float = 0.95,
        tol: float = 1e-6,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.loss, self.radius, self.p, self.norm = loss, radius, p, norm
        self.threshold, self.quantile, self.fit_intercept = threshold, quantile, fit_intercept
        self.confidence, self.tol = confidence, tol
        self.random_state, self.n_jobs = random_state, n_jobs

    def _losses(self, prediction: cp.Expression, y: cp.Expression) -> dict[str, cp.Expression]:
        residual, level = y - prediction, read_level(self.quantile, "quantile", strict=True)
        return {
            "squared": cp.square(residual),
            "absolute": cp.abs(residual),
            "huber": cp.huber(residual, read_number(self.threshold, "threshold", strict=True)),
            "quantile": cp.maximum(level * residual, (level - 1) * residual),
        }

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> WassersteinRegressor:
        X, y = validate_data(self, X, y, dtype=float, y_numeric=True)
        fit = self._solve(*_canonical(X, y, sample_weight))
        self.coef_, self.intercept_, self.radius_, self.robust_risk_ = fit
        return self

    def predict(self, X: Any) -> Array:
        return self._predictions(X)
