"""Weights, the cross-validated radius, several outputs and exact zeros."""

import cvxpy as cp
import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.datasets import load_diabetes
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Lasso

import wdro_cvx as wd
from benchmarks import datasets
from benchmarks.populations import LeastSquares
from tests.referees import standardised
from wdro_cvx.estimators import WassersteinClassifier, WassersteinRegressor
from wdro_cvx.estimators.rows import independent_rows

POPULATION = LeastSquares(60, 20)
X, Y = POPULATION.draw(np.random.default_rng(0))
FEATURES, ONE_HOT = datasets.three_classes(90, 3)
CLASSES = np.array(list("abc"))[ONE_HOT.argmax(axis=1)]


def test_whole_weights_and_copies_are_no_new_samples():
    def fitted(*data):
        return WassersteinRegressor(fit_intercept=False).fit(*data)

    plain = fitted(X, Y)
    assert plain.robust_risk_ >= POPULATION.risk(plain.coef_)
    for other in fitted(X, Y, np.full(60, 20)), fitted(np.tile(X, (3, 1)), np.tile(Y, 3)):
        assert other.radius_ == pytest.approx(plain.radius_, rel=1e-6)


def test_equal_rows_of_discrete_data_are_separate_samples():
    table = np.random.default_rng(0).integers(0, 2, (500, 4)) * 1.0
    distinct, counts = np.unique(table, axis=0, return_counts=True)
    for data, weights in (table, np.ones(500)), (distinct, counts), (table, np.full(500, 0.5)):
        rows, kept = independent_rows(data[:, 1:], data[:, 0], weights)
        assert np.unique(data[rows], axis=0, return_counts=True)[1].tolist() == counts.tolist()
        assert np.ptp(kept) == 0


@pytest.mark.parametrize("weight", [2.5, np.float32(3), np.array(2)])
def test_a_number_weights_every_row(weight):
    plain, weighted = (WassersteinRegressor(radius=0.1).fit(X, Y, each) for each in (None, weight))
    assert weighted.coef_ == pytest.approx(plain.coef_)


def test_a_class_with_no_weight_is_kept_and_never_predicted():
    fitted = WassersteinClassifier(radius=0.1).fit(FEATURES, CLASSES, CLASSES != "b")
    assert list(fitted.classes_) == ["a", "b", "c"] and fitted.coef_.shape == (3, 3)
    two = WassersteinClassifier(radius=0.1).fit(FEATURES[CLASSES != "b"], CLASSES[CLASSES != "b"])
    far = np.vstack([FEATURES, 1e6 * FEATURES])
    assert (fitted.predict(far) == two.predict(far)).all()
    assert fitted.predict_proba(FEATURES) == pytest.approx(
        np.insert(two.predict_proba(FEATURES), 1, 0, axis=1), abs=1e-3
    )


def test_class_weight_multiplies_the_sample_weight():
    weights, is_a = np.linspace(1, 2, 90), CLASSES == "a"
    balanced = np.where(is_a, 1 / weights[is_a].sum(), 1 / weights[~is_a].sum())
    for given, factors in ("balanced", balanced), ({True: 4}, np.where(is_a, 4, 1)):
        ours = WassersteinClassifier(radius=0.1, class_weight=given).fit(FEATURES, is_a, weights)
        plain = WassersteinClassifier(radius=0.1).fit(FEATURES, is_a, weights * factors)
        assert ours.robust_risk_ == pytest.approx(plain.robust_risk_)


@pytest.mark.parametrize(
    "method", ["predict", "predict_proba", "predict_log_proba", "decision_function"]
)
def test_calls_before_a_fit_or_after_a_failed_one(method):
    estimator = WassersteinClassifier(radius=-1)
    for _ in range(2):
        with pytest.raises(NotFittedError):
            getattr(estimator, method)(FEATURES)
        with pytest.raises(ValueError, match="radius"):
            estimator.fit(FEATURES, CLASSES)


def test_cv_is_the_tuned_radius_and_predicts_better_than_least_squares():
    fitted, rows = (
        WassersteinRegressor(radius="cv", fit_intercept=False).fit(X, Y),
        independent_rows(X, Y, np.ones(60))[0],
    )
    assert fitted.radius_ == wd.tune_radius(POPULATION.model(X[rows], Y[rows]).problem).radius
    assert POPULATION.risk(fitted.coef_) < 0.9 * POPULATION.risk(np.linalg.lstsq(X, Y)[0])


def test_several_outputs_are_fitted_one_by_one():
    targets = np.c_[Y, X[:, 1]]
    both = WassersteinRegressor(radius=0.1).fit(X, targets)
    for k, target in enumerate(targets.T):
        one = WassersteinRegressor(radius=0.1).fit(X, target)
        assert both.predict(X)[:, k] == pytest.approx(one.predict(X))
        assert both.robust_risk_[k] == pytest.approx(one.robust_risk_)


@pytest.mark.parametrize("radius", [0.01, 0.1, 5])
def test_the_zeros_are_the_lassos(radius):
    features, target = map(standardised, load_diabetes(return_X_y=True))
    ours = WassersteinRegressor(radius=radius, norm=np.inf).fit(features, target)
    error = np.sqrt(np.mean((ours.predict(features) - target) ** 2))
    lasso = Lasso(radius * error, tol=1e-10, max_iter=10**5).fit(features, target)
    assert (ours.coef_ == 0).tolist() == (lasso.coef_ == 0).tolist() and not ours.coef_.all()
    assert ours.robust_risk_ == pytest.approx((error + radius * np.abs(ours.coef_).sum()) ** 2)


@pytest.mark.parametrize("loss", ["logistic", "hinge"])
def test_a_classifier_has_exact_zeros_and_stays_optimal(loss):
    labels, w, b = np.sign(Y), cp.Variable(20), cp.Variable()
    ours = WassersteinClassifier(loss, 0.1, p=1, norm=np.inf).fit(X, labels)
    margins = cp.multiply(labels, X @ w + b)
    plain = cp.mean(cp.logistic(-margins) if loss == "logistic" else cp.pos(1 - margins))
    best = cp.Problem(cp.Minimize(plain + 0.1 * cp.norm1(w))).solve(cp.CLARABEL)
    assert ours.robust_risk_ == pytest.approx(best, rel=2e-6)
    assert (ours.coef_[0] == 0).tolist() == (np.abs(w.value) < 1e-5).tolist()


def test_sparse_features_give_the_dense_fit():
    features = X * (np.abs(X) > 1)
    dense, sparse = (
        WassersteinRegressor(radius=0.1, norm=np.inf).fit(each, Y)
        for each in (features, csr_array(features))
    )
    assert sparse.robust_risk_ == pytest.approx(dense.robust_risk_, rel=2e-6)
    assert (sparse.coef_ == 0).tolist() == (dense.coef_ == 0).tolist()


def test_multinomial_is_the_program_by_hand_and_keeps_a_class_with_no_weight():
    X, hot = datasets.three_classes(40, 3)
    y = hot.argmax(axis=1)
    model = WassersteinClassifier("multinomial", 0.05, 1)
    model.fit(np.vstack([X, X[:1]]), np.append(y, 3), np.append(np.ones(40), 0))
    w, b = cp.Variable((3, 3)), cp.Variable((1, 3))
    scores = X @ w.T + np.ones((40, 1)) @ b
    loss = cp.mean(cp.log_sum_exp(scores, axis=1) - cp.sum(cp.multiply(hot, scores), axis=1))
    slope = cp.maximum(*(cp.norm(w[k] - w[k - 1]) for k in range(3)))
    expected = cp.Problem(cp.Minimize(loss + 0.05 * slope)).solve(cp.CLARABEL)
    assert model.robust_risk_ == pytest.approx(expected, rel=1e-6)
    odds = np.exp(scores.value)
    padded = np.column_stack([odds / odds.sum(axis=1, keepdims=True), np.zeros(40)])
    assert model.predict_proba(X) == pytest.approx(padded, abs=2e-3)


def test_multinomial_with_two_classes_is_logistic_and_more_have_conditions():
    X, hot = datasets.three_classes(40, 3)
    fits = [
        WassersteinClassifier(loss, 0.05).fit(X, hot[:, 0]) for loss in ("multinomial", "logistic")
    ]
    assert fits[0].coef_ == pytest.approx(fits[1].coef_)
    with pytest.warns(wd.AccuracyWarning, match="contains the ball of order 2"):
        default = WassersteinClassifier("multinomial", 0.05).fit(X, hot.argmax(axis=1))
    stated = WassersteinClassifier("multinomial", 0.05, 1).fit(X, hot.argmax(axis=1))
    assert default.robust_risk_ == stated.robust_risk_ and default.p == 2
    with pytest.raises(wd.InvalidInputError, match="flip_cost needs two classes"):
        WassersteinClassifier("multinomial", 0.05, flip_cost=1).fit(X, hot.argmax(axis=1))
