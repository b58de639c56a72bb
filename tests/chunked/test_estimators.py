import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import wdro_cvx as wd
from wdro_cvx.estimators import WassersteinClassifier, WassersteinRegressor

from .problems import FEATURES, LABELS, TARGETS, WEIGHTS, uneven

pytestmark = pytest.mark.filterwarnings("error::wdro_cvx.GatherWarning")
X = FEATURES / FEATURES.std(axis=0)


def test_a_classifier_on_a_frame():
    table = pd.DataFrame(X, columns=["a", "b", "c"])
    table["y"], table["w"] = (
        np.array(["low", "mid", "high"])[np.digitize(TARGETS, [-1, 1])],
        WEIGHTS,
    )
    fits = []
    for data in dd.from_pandas(table, npartitions=3), table:
        model = WassersteinClassifier(radius=0.02, p=1, class_weight="balanced")
        model.fit(data[["a", "b", "c"]], data["y"], data["w"])
        fits.append((model, model.predict_proba(data[["a", "b", "c"]])))
    (model, found), (plain, expected) = fits
    assert list(model.classes_) == list(plain.classes_) == ["high", "low", "mid"]
    assert list(model.feature_names_in_) == ["a", "b", "c"]
    assert model.robust_risk_ == pytest.approx(plain.robust_risk_, rel=2e-6)
    assert found == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("loss", ["squared", "quantile"])
def test_a_sparse_regressor_with_two_outputs(loss):
    y = np.column_stack([TARGETS, X[:, 0] + np.cos(np.arange(len(X)))])
    model, plain = (
        WassersteinRegressor(loss, 0.1, norm=np.inf).fit(hold(X), y) for hold in (uneven, np.array)
    )
    assert model.robust_risk_ == pytest.approx(plain.robust_risk_, rel=2e-6)
    assert model.predict(uneven(X)) == pytest.approx(plain.predict(X), abs=0.03)
    assert (model.coef_[1, 1:] == 0).all()


def test_the_automatic_radius_is_about_that_of_all_the_rows():
    model, plain = (
        WassersteinClassifier().fit(hold(X), hold(LABELS)) for hold in (uneven, np.array)
    )
    assert 0.7 < model.radius_ / plain.radius_ < 1.5


def test_bad_input_is_named():
    with pytest.raises(wd.InvalidInputError, match="NaN or a missing value at row 3000"):
        WassersteinRegressor(radius=0.1).fit(
            uneven(X), np.where(np.arange(len(X)) == 3000, np.nan, 1)
        )
    with pytest.raises(ValueError, match="Unknown label type"):
        WassersteinClassifier(radius=0.1).fit(uneven(X), uneven(TARGETS))
    with pytest.raises(wd.InvalidInputError, match="radius must be a number, 'auto' or 'cv'"):
        WassersteinClassifier(radius="best").fit(uneven(X), LABELS)
