"""The classifier that chooses its radius, beside scikit-learn's that chooses its penalty."""

import warnings

from ..harness import Case, DisagreementError, Row, at_most, timed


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
        for options, factor in [({"radius": "cv", **together}, 3), ({}, 10)][quick:]:
            ours, model = timed(WassersteinClassifier(**options).fit, train, y)
            if (model.predict(test) != peer.predict(test)).mean() > 0.05:
                raise DisagreementError("the two classifiers differ on over 5% of the test rows")
            losses = [log_loss(test_y, each.predict_proba(test)) for each in (model, peer)]
            note = "held-out log-loss {:.3f} against {:.3f}".format(*losses)
            given = ", ".join(f"{key}={value!r}" for key, value in options.items())
            work = f"Classifier, {name}, " + (f"`{given}`" if given else "the defaults")
            yield Row(work, ours, "`LogisticRegressionCV`", theirs, at_most(factor), note=note)


CASES = {"classifier-cv": Case(against_logistic_cv, peer="sklearn")}
