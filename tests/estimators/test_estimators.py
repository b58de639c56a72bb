import pickle
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_diabetes, load_wine
from sklearn.linear_model import LinearRegression, QuantileRegressor
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks
from sklearn.utils.estimator_checks import parametrize_with_checks

import wdro_cvx as wd
from benchmarks import datasets, models
from benchmarks.baselines.peers import unpenalised_logistic
from benchmarks.baselines.scores import logistic_worst_case
from tests.referees import standardised
from wdro_cvx.errors import AccuracyWarning
from wdro_cvx.estimators import WassersteinClassifier, WassersteinRegressor
from wdro_cvx.estimators.rows import independent_rows

FEATURES, LABELS = datasets.two_classes(200, 3)


@parametrize_with_checks(
    [
        WassersteinClassifier(radius=0.05),
        WassersteinClassifier("hinge", 0.05, p=1),
        WassersteinRegressor(radius=0.05),
        WassersteinRegressor("huber", 0.05),
    ]
)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:.*cross-validated best radius")
@pytest.mark.parametrize(
    "check",
    [
        "check_dict_unchanged",
        "check_fit2d_1feature",
        "check_fit2d_1sample",
        "check_fit_idempotent",
        "check_sample_weight_equivalence_on_dense_data",
    ],
)
def test_scikit_learns_checks_that_the_choice_of_radius_could_break(check):
    """The others see the same code at any radius, and would each pay for a calibration."""
    getattr(estimator_checks, check)("WassersteinRegressor", WassersteinRegressor())


def test_the_classifier_chooses_the_same_radius_for_weights_as_for_shuffled_repeats():
    counts = np.random.default_rng(0).integers(0, 4, 200)
    rows = np.random.default_rng(0).permutation(np.arange(200).repeat(counts))
    estimator = WassersteinClassifier()
    parameters, coef = estimator.get_params(), estimator.fit(FEATURES, LABELS, counts).coef_
    assert (estimator.fit(FEATURES[rows], LABELS[rows]).coef_ == coef).all()
    assert estimator.get_params() == parameters


def test_radius_zero_is_scikit_learns_plain_fit():
    target, weights = FEATURES @ [1, 2, 3] + LABELS, np.linspace(0.5, 1.5, 200)
    for ours, theirs, y in [
        (WassersteinClassifier(radius=0), unpenalised_logistic(1e-8), LABELS),
        (WassersteinRegressor(radius=0), LinearRegression(), target),
        (
            WassersteinRegressor("quantile", 0, quantile=0.8),
            QuantileRegressor(quantile=0.8, alpha=0),
            target,
        ),
    ]:
        ours.fit(FEATURES, y, weights), theirs.fit(FEATURES, y, weights)
        assert ours.coef_ == pytest.approx(theirs.coef_, abs=2e-3)
        assert ours.intercept_ == pytest.approx(theirs.intercept_, abs=2e-3)


def test_reference_values_through_the_estimators():
    features, target = map(standardised, load_diabetes(return_X_y=True))
    assert WassersteinRegressor(radius=0.1).fit(features, target).robust_risk_ == pytest.approx(
        0.5584458
    )
    w, b = cp.Variable(10), cp.Variable()
    by_hand = cp.Problem(cp.Minimize(cp.mean(cp.abs(features @ w + b - target)) + 0.1 * cp.norm(w)))
    fitted = WassersteinRegressor("absolute", 0.1, p=1).fit(features, target)
    assert fitted.robust_risk_ == pytest.approx(by_hand.solve(cp.CLARABEL), rel=2e-6)


def test_frames_and_any_two_labels():
    frame, names = pd.DataFrame(FEATURES, columns=list("abc")), np.where(LABELS > 0, "yes", "no")
    fitted = WassersteinClassifier(radius=0.1).fit(frame, names)
    assert fitted.robust_risk_ == pytest.approx(
        models.classifier(FEATURES, LABELS, 0.1, 2).solved().value
    )
    assert ((fitted.predict(frame) == "yes") == (fitted.predict_proba(frame)[:, 1] > 0.5)).all()
    assert fitted.score(frame, names) > 0.7
    assert not hasattr(WassersteinClassifier("hinge"), "predict_proba")


def test_pipelines_searches_and_several_classes():
    features, labels = load_wine(return_X_y=True)
    pipeline = make_pipeline(StandardScaler(), WassersteinClassifier(radius=0.1))
    assert cross_val_score(pipeline, features, labels, cv=3).mean() > 0.9
    search = GridSearchCV(pipeline, {"wassersteinclassifier__radius": [0.1, 9]}, cv=2)
    best = search.fit(features, labels).best_estimator_[-1]
    assert (best.coef_.shape, list(best.radius_)) == ((3, 13), [0.1] * 3)


def test_auto_is_the_calibrated_radius():
    fitted = WassersteinClassifier(confidence=0.9).fit(FEATURES, LABELS)
    rows, _ = independent_rows(FEATURES, LABELS, np.ones(200))  # so that the folds are the same
    features, labels = FEATURES[rows], LABELS[rows]
    found = wd.calibrate_radius(models.classifier(features, labels, 0.1, 2).problem, confidence=0.9)
    assert fitted.radius_ == pytest.approx(found.radius, rel=1e-4)  # its folds stop sooner
    for radius, value in (fitted.radius_, fitted.robust_risk_), (found.radius, found.bound):
        worst = logistic_worst_case(FEATURES, LABELS, radius, 2, *fitted.coef_, *fitted.intercept_)
        assert value == pytest.approx(worst, rel=2e-6)


def test_auto_warns_where_no_radius_gives_a_bound():
    with pytest.warns(AccuracyWarning, match="cross-validated best"):
        fitted = WassersteinClassifier().fit(FEATURES[:60], LABELS[60:120])
    assert np.abs(fitted.coef_).max() < 1e-2  # the labels are noise, and the best fit ignores X


@pytest.mark.parametrize("options", [{"loss": "log"}, {"radius": "Auto"}, {"radius": -1}, {"p": 0}])
def test_bad_parameters_are_named(options):
    with pytest.raises(wd.InvalidInputError, match=next(iter(options))):
        WassersteinClassifier(**options).fit(FEATURES, LABELS)


def test_a_pickle_holds_no_cvxpy():
    assert b"cvxpy" not in pickle.dumps(WassersteinRegressor().fit(FEATURES, LABELS))


@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")
def test_estimators_pickled_by_the_first_release_still_work():
    """Never make this file again: it stands for what users have stored."""
    stored = pickle.loads(
        (Path(__file__).parents[1] / "stored" / "estimators-0.1.0.pickle").read_bytes()
    )
    for estimator, predictions in stored["fitted"]:
        assert estimator.predict(stored["features"]) == pytest.approx(predictions)
        risk = estimator.robust_risk_
        assert estimator.fit(stored["features"], stored["labels"]).robust_risk_ == pytest.approx(
            risk, rel=1e-5
        )
