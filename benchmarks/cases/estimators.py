"""Estimators that choose their radius, beside scikit-learn's that choose their penalty."""

import warnings

import numpy as np

from ..harness import NO_TARGET, Case, DisagreementError, Row, at_most, timed


def against_logistic_cv(quick):
    from sklearn import datasets
    from sklearn.linear_model import LogisticRegressionCV
    from sklearn.metrics import log_loss
    from sklearn.model_selection import train_test_split
    from sklearn.preprocessing import scale

    from wdro_cvx.estimators import WassersteinClassifier

    loaders = {
        "cancer": datasets.load_breast_cancer,
        "wine": datasets.load_wine,
        "digits": datasets.load_digits,
    }
    for name in ["cancer"] if quick else loaders:
        features, labels = loaders[name](return_X_y=True)
        features = scale(features[:, :2] if quick else features)
        train, test, y, test_y = train_test_split(features, labels, random_state=0)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)  # of defaults that will change
            theirs, peer = timed(LogisticRegressionCV(scoring="neg_log_loss").fit, train, y)
        together = {"loss": "multinomial", "p": 1} if labels.max() > 1 else {}
        fits = [({"radius": "cv", **together}, at_most(3)), ({}, at_most(10))]
        if together:  # one fit for each class, against the peer's one for all
            fits.append(({"radius": "cv"}, NO_TARGET))
        for options, target in fits[quick:]:
            ours, model = timed(WassersteinClassifier(**options).fit, train, y)
            if (model.predict(test) != peer.predict(test)).mean() > 0.05:
                raise DisagreementError("the two classifiers differ on over 5% of the test rows")
            losses = [log_loss(test_y, each.predict_proba(test)) for each in (model, peer)]
            note = "held-out log-loss {:.3f} against {:.3f}".format(*losses)
            given = ", ".join(f"{key}={value!r}" for key, value in options.items())
            work = f"Classifier, {name}, " + (f"`{given}`" if given else "the defaults")
            yield Row(work, ours, "`LogisticRegressionCV`", theirs, target, note=note)


def against_lasso_cv(quick):
    from sklearn.linear_model import LassoCV

    from wdro_cvx.estimators import WassersteinRegressor

    (n, d), rng = (30, 5) if quick else (100, 1000), np.random.default_rng(0)
    features = rng.normal(size=(n + 1000, d))
    target = features[:, :5].sum(axis=1) + rng.normal(size=len(features))
    theirs, peer = timed(LassoCV().fit, features[:n], target[:n])
    estimator = WassersteinRegressor(radius="cv", norm=np.inf)
    ours, model = timed(estimator.fit, features[:n], target[:n])
    errors = [np.mean((each.predict(features[n:]) - target[n:]) ** 2) for each in (model, peer)]
    if errors[0] > 1.5 * errors[1]:
        raise DisagreementError("our held-out error is over 1.5 times the lasso's")
    note = "held-out squared error {:.2f} against {:.2f}".format(*errors)
    work = f"Square-root lasso, n = {n}, d = {d:,}, `radius='cv'`"
    yield Row(work, ours, "`LassoCV`", theirs, at_most(3), note=note)


CASES = {
    "classifier-cv": Case(against_logistic_cv, peer="sklearn"),
    "lasso-cv": Case(against_lasso_cv, peer="sklearn"),
}
