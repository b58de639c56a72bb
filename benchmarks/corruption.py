"""Held-out loss on real data that changes after the fit: python -m benchmarks.corruption."""

import warnings
from collections import defaultdict

import numpy as np
from sklearn import datasets
from sklearn.linear_model import LassoCV, LogisticRegressionCV, RidgeCV
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler, scale

from wdro_cvx.estimators import WassersteinClassifier, WassersteinRegressor

SPLITS, TRAINING_ROWS = 20, 100
NOISE = (0, 0.5, 1)  # added to each test feature, in its standard deviations


def _logistic(l1_ratio):
    return LogisticRegressionCV(l1_ratios=[l1_ratio], solver="liblinear", scoring="neg_log_loss")


def _models(is_classifier):
    ours = WassersteinClassifier if is_classifier else WassersteinRegressor
    return {
        "Ridge": _logistic(0) if is_classifier else RidgeCV(np.geomspace(1e-2, 1e4, 25)),
        "Lasso": _logistic(1) if is_classifier else LassoCV(),
        '`radius="cv"`': ours(radius="cv"),
        '`radius="auto"`': ours(),
    }


def losses(features, target, is_classifier, splits=SPLITS):
    """For each level of noise and each model, its loss on each split."""
    found = defaultdict(lambda: defaultdict(list))
    for seed in range(splits):
        train, test, y, test_y = train_test_split(
            features, target, train_size=TRAINING_ROWS, random_state=seed
        )
        scaler, shocks = StandardScaler(), np.random.default_rng(seed).normal(size=test.shape)
        train, test = scaler.fit_transform(train), scaler.transform(test)
        for name, model in _models(is_classifier).items():
            model.fit(train, y)
            score = log_loss if is_classifier else mean_squared_error
            predict = model.predict_proba if is_classifier else model.predict
            for noise in NOISE:
                found[noise][name].append(score(test_y, predict(test + noise * shocks)))
    return found


def _cell(own, ridge):
    """The mean, and the standard error of its difference from ridge's."""
    error = np.std(np.subtract(own, ridge), ddof=1) / np.sqrt(len(own))
    return f"{np.mean(own):.3f}" + (f" ± {error:.3f}" if error else "")


def main():
    warnings.simplefilter("ignore", FutureWarning)  # of defaults that will change
    patients, progression = datasets.load_diabetes(return_X_y=True)
    for work, features, target, is_classifier in [
        ("Cancer, log-loss", *datasets.load_breast_cancer(return_X_y=True), True),
        ("Diabetes, squared error", patients, scale(progression), False),
    ]:
        for noise, by_model in losses(features, target, is_classifier).items():
            cells = [_cell(own, by_model["Ridge"]) for own in by_model.values()]
            print("|", " | ".join([work, f"{noise:g}", *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
