import cvxpy as cp
import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import wdro_cvx as wd

from .problems import FEATURES, LABELS, TARGETS, WEIGHTS, uneven

pytestmark = pytest.mark.filterwarnings("error::wdro_cvx.GatherWarning")
ROWS = 500
X, Y, W = FEATURES[:ROWS], TARGETS[:ROWS], WEIGHTS[:ROWS]
TABLE = pd.DataFrame(X, columns=["a", "b", "c"]).assign(y=Y, w=W)


def unknown(array, chunks=70):
    values = da.from_array(array, chunks=(chunks, *array.shape[1:]))
    return values[da.ones(len(array), dtype=bool, chunks=chunks)]


def frame(partitions=4):
    return dd.from_pandas(TABLE, npartitions=partitions)


def mean_square(ball):
    return wd.expectation(cp.square(ball.xi @ np.arange(3) - ball.y), ball).value


@pytest.mark.parametrize(
    "given",
    [
        lambda: (uneven(X), uneven(Y), uneven(W)),
        lambda: (da.from_array(X, chunks=(60, 2)), da.from_array(Y[:, None], chunks=99), list(W)),
        lambda: (unknown(X), unknown(Y), unknown(W)),
        lambda: (unknown(X, 130), unknown(Y, 160), W),
        lambda: (unknown(X, 130), unknown(Y, 160), unknown(W, 130)),
        lambda: (frame()[["a", "b", "c"]], frame()["y"], frame()[["w"]]),
        lambda: (frame()[["a", "b", "c"]].astype("Float64"), frame(7)["y"], TABLE["w"]),
        lambda: (frame()[["a", "b", "c"]].values, uneven(Y), unknown(W)),
        lambda: (X, frame()["y"], unknown(W)),
    ],
)
def test_any_chunks_give_the_same_ball(given):
    samples, y, weights = given()
    ball = wd.WassersteinBall(samples, 0, y=y, weights=weights)
    assert mean_square(ball) == pytest.approx(np.average((X @ np.arange(3) - Y) ** 2, weights=W))
    assert type(ball.samples) is np.ndarray and np.array_equal(ball.samples, X)
    assert ball.weights == pytest.approx(W / W.sum())
    assert "n=500, d=3" in repr(ball)


def test_columns_go_by_name():
    ball = wd.WassersteinBall(frame()[["a", "b", "c"]], 0)
    risk = wd.expectation(ball.xi["c"], ball)
    ball.update(frame()[["c", "a", "b"]].query("a > 0"))
    assert risk.value == pytest.approx(X[X[:, 0] > 0, 2].mean())


@pytest.mark.parametrize("shape", [(ROWS * 3,), (ROWS // 2, 2, 3)])
def test_scalars_and_paths(shape):
    values = []
    for hold in uneven, np.array:
        ball = wd.WassersteinBall(hold(X.reshape(shape)), 0.1)
        certificate = wd.certify(wd.cvar(cp.max(ball.xi), ball))
        values.append((certificate.upper, certificate.worst_case.points.shape[1:]))
    assert values[0] == (pytest.approx(values[1][0], rel=1e-6), values[1][1])


def test_a_label_on_one_row_is_seen():
    y = np.where(np.arange(len(FEATURES)) == 3000, -1, 1)
    ball = wd.WassersteinBall(uneven(FEATURES), 0.1, p=1, y=y)
    risk = wd.expectation(cp.logistic(-ball.y * ball.xi[2]), ball)
    assert risk.value == pytest.approx(np.logaddexp(0, -y * FEATURES[:, 2]).mean() + 0.1, rel=1e-9)


def spoilt(array, value, place=321):
    array = array.copy()
    array[place] = value
    return array


@pytest.mark.parametrize("hold", [uneven, unknown])
@pytest.mark.parametrize(
    "arguments",
    [
        {"samples": spoilt(X, np.nan, (321, 2))},
        {"samples": spoilt(X, -np.inf, (499, 0))},
        {"samples": X.astype(complex)},
        {"samples": spoilt(X, 100, (321, 1)), "support": wd.Box(upper=99)},
        {"y": spoilt(Y, np.nan)},
        {"y": Y[:-1]},
        {"y": spoilt(LABELS[:ROWS], 0), "flip_cost": 1},
        {"weights": spoilt(W, -1)},
        {"weights": 0 * W},
    ],
)
def test_bad_rows_get_the_usual_error(arguments, hold):
    arguments = {"samples": X, "radius": 0.1} | arguments
    with pytest.raises(wd.InvalidInputError) as usual:
        wd.WassersteinBall(**arguments)
    with pytest.raises(wd.InvalidInputError) as found:
        wd.WassersteinBall(
            **{k: hold(v) if type(v) is np.ndarray else v for k, v in arguments.items()}
        )
    assert str(found.value) == str(usual.value)


def test_a_frame_names_the_bad_column():
    with pytest.raises(wd.InvalidInputError, match="NaN or a missing value at row 321, column 'y'"):
        wd.WassersteinBall(dd.from_pandas(TABLE.assign(y=spoilt(Y, np.nan)), npartitions=3), 0.1)
    with pytest.raises(wd.InvalidInputError, match="column 'name' holds 'x'"):
        wd.WassersteinBall(frame().assign(name="x"), 0.1)
    with pytest.raises(wd.InvalidInputError, match="samples is empty"):
        wd.WassersteinBall(frame().query("w < 0"), 0.1)


@pytest.mark.parametrize("part", ["samples", "y", "weights"])
@pytest.mark.parametrize("change", [np.negative, np.flipud, lambda a: a[1:], lambda a: a * np.nan])
def test_data_that_changes_between_passes_is_refused(part, change):
    stored = {"samples": X, "y": Y, "weights": W}

    def read(name):
        late = dask.delayed(lambda: stored[name][300:])()
        rest = da.from_delayed(late, (200, *stored[name].shape[1:]), float)
        return da.concatenate([da.from_array(stored[name][:300]), rest])

    ball = wd.WassersteinBall(radius=0.1, **{name: read(name) for name in stored})
    stored[part] = np.concatenate([stored[part][:300], change(stored[part][300:])])
    with pytest.raises(wd.InvalidInputError, match=r"has changed .* rows 300 to 499"):
        mean_square(ball)
