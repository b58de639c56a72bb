"""Linear models for scikit-learn, fitted through the modelling layer."""

from __future__ import annotations

import warnings
from typing import Any

import cvxpy as cp
import numpy as np
from scipy.special import log_expit, log_softmax

from wdro_cvx._backend.extras import require
from wdro_cvx._backend.numerics import Array, ratio
from wdro_cvx.ambiguity.inputs import is_dask, read_level, read_number, read_sizes
from wdro_cvx.errors import AccuracyWarning, InvalidInputError

require("sklearn")

from sklearn.base import ClassifierMixin, RegressorMixin  # noqa: E402
from sklearn.utils.class_weight import compute_class_weight  # noqa: E402
from sklearn.utils.metaestimators import available_if  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets  # noqa: E402
from sklearn.utils.validation import column_or_1d, validate_data  # noqa: E402

from wdro_cvx.estimators.base import Fitted, LinearModel  # noqa: E402
from wdro_cvx.estimators.chunked import read_classes, read_targets  # noqa: E402
from wdro_cvx.estimators.rows import read_sample_weight  # noqa: E402

__all__ = ["WassersteinClassifier", "WassersteinRegressor"]

# The score of a class with no weight. The best is −inf, which metrics and calibrators refuse.
_NEVER = float(np.finfo(np.float32).min)


class WassersteinClassifier(ClassifierMixin, LinearModel):
    """A linear classifier with the least worst-case loss.

    :param loss: ``"logistic"`` or ``"hinge"``, for which more classes go one against the rest; or
        ``"multinomial"``, which fits them together with ``p=1``, and warns if ``p`` is another.
    :param radius: A number; ``"cv"`` for the least held-out loss;
        or ``"auto"`` for a ``robust_risk_`` that bounds the true risk, as
        :func:`~wdro_cvx.calibrate_radius`. Where that refuses, the fit warns and cross-validates.
    :param p: The order of the distance.
    :param norm: The ground norm. It weighs all features alike, so standardise them first.
        With inf the fit is sparse, like a lasso's.
    :param flip_cost: The price of flipping a label.
    :param class_weight: A dict of factors on the classes' rows, or ``"balanced"``.
    :param confidence: For ``"auto"``. It and ``"cv"`` also use ``random_state`` and ``n_jobs``.
    :param tol: The relative gap of the fit.

    Fitted: ``classes_``; ``coef_`` and ``intercept_``, with one row for two classes and one for
    each class otherwise; ``radius_`` and ``robust_risk_``, one for each fit.
    """

    class_weight: Any = None
    radius_: Any
    robust_risk_: Any

    def __init__(
        self,
        loss: str = "logistic",
        radius: float | str = "auto",
        p: float = 2,
        norm: float = 2,
        *,
        flip_cost: float = np.inf,
        class_weight: Any = None,
        fit_intercept: bool = True,
        confidence: float = 0.95,
        tol: float = 1e-6,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.loss, self.radius, self.p, self.norm = loss, radius, p, norm
        self.flip_cost, self.fit_intercept, self.confidence = flip_cost, fit_intercept, confidence
        self.tol, self.random_state, self.n_jobs = tol, random_state, n_jobs
        self.class_weight = class_weight

    def _losses(self, prediction: cp.Expression, y: cp.Expression) -> dict[str, cp.Expression]:
        if prediction.shape:
            return {"multinomial": cp.log_sum_exp(prediction) - y @ prediction}
        logistic = cp.logistic(-y * prediction)
        return {"logistic": logistic, "hinge": cp.pos(1 - y * prediction), "multinomial": logistic}

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> WassersteinClassifier:
        if is_dask(X):
            y, weights = read_targets(self, X, y, sample_weight)
            classes, codes, totals = read_classes(y, weights)
        else:
            X, y = validate_data(self, X, y, accept_sparse="csr", dtype=float)
            check_classification_targets(y)
            classes, codes = np.unique(y, return_inverse=True)
            X, codes, weights = self._rows(X, codes, read_sample_weight(sample_weight, X.shape[0]))
            totals = np.bincount(codes, weights, len(classes))
        factors = self._class_factors(classes, totals)
        by_row = codes.map_blocks(factors.take, meta=factors) if is_dask(X) else factors[codes]
        weights, has_weight = weights * by_row, totals * factors > 0
        if has_weight.sum() < 2:
            raise InvalidInputError("y has one class with any weight, and a classifier needs two.")
        if self.loss == "multinomial" and len(classes) > 2:
            self._fit_together(X, codes, weights, has_weight)
        else:
            self._fit_apart(X, codes, weights, has_weight)
        self.classes_ = classes
        return self

    def _fit_together(self, X: Array, codes: Array, weights: Array, has_weight: Array) -> None:
        if self.flip_cost != np.inf:
            raise InvalidInputError(
                "flip_cost needs two classes. With more, use loss='logistic', or leave it out."
            )
        if read_number(self.p, "p", low=1, infinite=True) != 1 and self.radius != 0:
            message = (
                "loss='multinomial' is exact for p=1 alone, so that ball is used. It contains the "
                f"ball of order {self.p}, whose worst case is therefore at most robust_risk_. "
                "Pass p=1, or use loss='logistic' for one class against the rest."
            )
            warnings.warn(message, AccuracyWarning, stacklevel=3)
        fit = self._solve(X, 1.0 * (codes[:, None] == np.flatnonzero(has_weight)), weights, p=1)
        coef, intercept = (
            np.zeros((len(has_weight), self.n_features_in_)),
            np.full(len(has_weight), _NEVER),
        )
        # Only differences of scores matter, so they are centred.
        coef[has_weight], intercept[has_weight] = (a - a.mean(axis=0) for a in fit[:2])
        self.coef_, self.intercept_, self.radius_, self.robust_risk_ = coef, intercept, *fit[2:]

    def _fit_apart(self, X: Array, codes: Array, weights: Array, has_weight: Array) -> None:
        fits = [
            self._solve(X, np.where(codes == code, 1.0, -1.0), weights, flip_cost=self.flip_cost)
            if has_weight[code]
            else Fitted(np.zeros(self.n_features_in_), _NEVER, np.nan, np.nan)
            for code in range(len(has_weight) == 2, len(has_weight))
        ]
        self.coef_, self.intercept_, radii, risks = map(np.array, zip(*fits, strict=True))
        self.radius_, self.robust_risk_ = fits[0][2:] if len(fits) == 1 else (radii, risks)

    def _class_factors(self, classes: Array, totals: Array) -> Array:
        given = self.class_weight
        if isinstance(given, str) and given == "balanced":
            return ratio(totals > 0, totals)
        if given is not None and not isinstance(given, dict):
            raise InvalidInputError(f"class_weight must be a dict or 'balanced', not {given!r}.")
        return read_sizes(compute_class_weight(given, classes=classes, y=classes), "class_weight")

    def decision_function(self, X: Any) -> Array:
        """One score for each row, positive for ``classes_[1]``; or one for each class."""
        scores = self._predictions(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> Array:
        scores = self.decision_function(X)
        return self.classes_[
            (scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)
        ]

    @available_if(lambda self: self.loss in ("logistic", "multinomial"))
    def predict_proba(self, X: Any) -> Array:
        """Not for the hinge loss. A robust fit pulls these towards the middle."""
        return np.exp(self.predict_log_proba(X))

    @available_if(lambda self: self.loss in ("logistic", "multinomial"))
    def predict_log_proba(self, X: Any) -> Array:
        scores = self.decision_function(X)
        if scores.ndim == 1:
            return log_expit(np.column_stack([-scores, scores]))
        return log_softmax(scores if self.loss == "multinomial" else log_expit(scores), axis=1)


class WassersteinRegressor(RegressorMixin, LinearModel):
    """A linear regression with the least worst-case loss. The target does not move.

    :param loss: ``"squared"``, ``"absolute"``, ``"huber"`` or ``"quantile"``.
    :param threshold: The residual at which the Huber loss turns from r² to linear.
    :param quantile: The level of the quantile loss.

    The other parameters are :class:`WassersteinClassifier`'s. Fitted: ``coef_``, ``intercept_``,
    ``radius_`` and ``robust_risk_``. A target with several columns gets a fit for each, and each
    of those attributes a leading axis.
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
        if is_dask(X):
            y, weights = read_targets(self, X, y, sample_weight)
        else:
            X, y = validate_data(
                self, X, y, accept_sparse="csr", dtype=float, y_numeric=True, multi_output=True
            )
            y = np.asarray(y.toarray() if hasattr(y, "toarray") else y, dtype=float)
            y = column_or_1d(y, warn=True) if y.size == len(y) else y
            weights = read_sample_weight(sample_weight, X.shape[0])
        fits = [self._solve(*self._rows(X, own, weights)) for own in y.reshape(len(y), -1).T]
        fit: Any = fits[0] if y.ndim == 1 else map(np.array, zip(*fits, strict=True))
        self.coef_, self.intercept_, self.radius_, self.robust_risk_ = fit
        return self

    def predict(self, X: Any) -> Array:
        return self._predictions(X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
