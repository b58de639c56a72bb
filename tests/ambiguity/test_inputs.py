"""Data as users bring it gives the right answer, or an error that names the cause."""

import subprocess
import sys

import cvxpy as cp
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp

import wdro_cvx as wd

TABLE = np.array([[1, 5], [2, 0], [4, 3], [0, 1], [3, 3]])
FRAME = pd.DataFrame(TABLE, columns=["a", "b"], index=pd.date_range("2020", periods=5))


def _read_only(array):
    array.flags.writeable = False
    return array


SAME = {
    "lists": TABLE.tolist(),
    "ints": TABLE,
    "float32": TABLE.astype(np.float32),
    "read-only": _read_only(1.0 * TABLE),
    "Fortran": np.asfortranarray(1.0 * TABLE),
    "masked": np.ma.masked_array(1.0 * TABLE),
    "sparse": sp.csr_array(TABLE),
    "sparse matrix": sp.coo_matrix(TABLE),
    "date index": FRAME,
    "nullable": FRAME.astype("Int64"),
    "object": FRAME.astype(object),
    "polars": pl.DataFrame(TABLE, schema=["a", "b"]),
}


def _problem(samples, radius=0.5, **options):
    ball, w = wd.WassersteinBall(samples, radius, **options), cp.Variable(2, nonneg=True)
    return wd.Problem(cp.Minimize(wd.expectation(ball.xi @ w, ball)), [w == [1, 2]])


@pytest.mark.parametrize("kind", SAME)
def test_containers_give_the_same_answer(kind):
    problem = _problem(SAME[kind])
    assert problem.solve() == pytest.approx(6.8 + 0.5 * 5**0.5)
    assert wd.compare(problem, test=SAME[kind]).robust.test == pytest.approx(6.8)
    assert wd.radius_path(problem, [1], test=SAME[kind]).test_risks == pytest.approx([6.8])


def test_users_arrays_are_copied_and_never_changed():
    arrays = {
        "samples": 1.0 * TABLE,
        "weights": np.arange(1.0, 6),
        "scale": np.ones(2),
        "y": np.ones(5),
    }
    before = {name: array.copy() for name, array in arrays.items()}
    problem = _problem(**arrays)
    value = problem.solve()
    for name, array in arrays.items():
        assert (array == before[name]).all()
        array *= 2
    assert problem.solve() == value


@pytest.mark.parametrize(
    "samples",
    [
        np.array([[1.0, 2.0]]),
        np.tile([1.0, 2.0], (9, 1)),
        np.c_[np.arange(6.0), np.ones(6)],
        np.eye(3, 7),
    ],
    ids=["one sample", "duplicates", "constant column", "wide"],
)
@pytest.mark.parametrize("as_column", [False, True])
def test_degenerate_samples(samples, as_column):
    y, w = np.arange(len(samples)) ** 2 + 1.0, cp.Variable(samples.shape[1])
    ball = wd.WassersteinBall(samples, 0.3, y=y[:, None] if as_column else y)
    value = wd.Problem(cp.Minimize(wd.expectation((ball.xi @ w - ball.y) ** 2, ball))).solve()
    root = cp.norm(samples @ w - y) / len(y) ** 0.5 + 0.3 * cp.norm(w)
    assert value == pytest.approx(cp.Problem(cp.Minimize(root)).solve(cp.CLARABEL) ** 2, rel=1e-6)


@pytest.mark.parametrize("count", [40, 4000])
@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize("link", [cp.logistic, cp.huber, cp.abs, cp.square])
def test_features_whose_units_differ_by_1e8(link, p, count):
    rng, units, values = np.random.default_rng(0), np.array([1e-4, 1, 1e4]), []
    x = rng.normal(size=(count, 3))
    y, w = np.sign(x.sum(axis=1) + rng.normal(size=count)), cp.Variable(3)
    for scale in (np.ones(3), units):
        ball = wd.WassersteinBall(x * scale, 0.1, p=2 if link is cp.square else p, scale=scale, y=y)
        loss = link(1 - ball.y * (ball.xi @ w))
        values.append(wd.Problem(cp.Minimize(wd.expectation(loss, ball))).solve())
    assert values[1] == pytest.approx(values[0], rel=2e-6)


def test_labelled_arguments_are_aligned_by_name():
    sides = pd.Series({"b": 5.0, "a": 4.5})
    named = _problem(FRAME, 1, support=wd.Box(upper=sides), scale=sides)
    plain = _problem(
        TABLE,
        1,
        support=wd.Box(upper=[4.5, 5]),
        scale=[4.5, 5],
    )
    with pytest.warns(UserWarning, match="saturated"):
        assert named.solve() == pytest.approx(plain.solve())
    assert wd.compare(named, test=FRAME[["b", "a"]]).erm.test == pytest.approx(6.8)


@pytest.mark.parametrize(
    "options, message",
    [
        (
            {"samples": FRAME.where(FRAME != 4)},
            "samples has NaN or a missing value at row 2, column 'a'",
        ),
        (
            {"samples": FRAME.astype("Int64").where(FRAME != 4)},
            "missing value at row 2, column 'a'",
        ),
        (
            {"samples": pl.DataFrame({"a": [1, None], "b": [1, 2]})},
            "missing value at row 1, column 'a'",
        ),
        ({"samples": np.ma.masked_equal(TABLE, 4)}, "missing value at row 2, column 0"),
        ({"samples": [[0, np.inf]]}, "infinite value .* at row 0, column 1"),
        ({"samples": []}, "samples is empty"),
        ({"samples": [[1, 2], [3]]}, "rectangular"),
        ({"samples": TABLE + 0j}, "complex"),
        ({"samples": np.zeros((2, 2, 2, 2))}, "shape"),
        ({"samples": FRAME.reset_index(names="day")}, "column 'day' holds dates"),
        ({"samples": FRAME.assign(name="x")}, "column 'name' holds"),
        ({"samples": "returns.csv"}, "samples holds text"),
        ({"scale": sp.csr_array((10**5, 10**5))}, "limit"),
        ({"radius": -1}, "radius"),
        ({"radius": np.nan}, "radius"),
        ({"radius": "0.1"}, "radius"),
        ({"p": 0.5}, "p must be"),
        ({"norm": 3}, "norm must be 1, 2 or inf"),
        ({"weights": [1, 1, -1, 1, 1]}, "weights is negative at row 2"),
        ({"weights": [1, 1]}, "weights must have one row per sample"),
        ({"weights": np.zeros(5)}, "weights is zero"),
        ({"scale": [1, -1]}, "scale is negative at entry 1"),
        ({"scale": [1, 1, 1]}, "scale must be"),
        ({"y": [0, 1, 1, 0, 1], "flip_cost": 1}, "±1"),
        ({"flip_cost": 1}, "needs y"),
        ({"cost_scale": 0}, "cost_scale"),
        ({"support": (0, 9)}, "support must be"),
        ({"support": wd.Box(0, 4)}, "outside the support at row 0, column 'b'"),
        ({"support": wd.Box([0, 0, 0])}, "lower must be"),
        ({"support": wd.Polytope([[1, 1]], [6.5])}, "outside the support at row 2"),
        ({"support": wd.Ellipsoid(0, 5)}, "outside the support at row 0"),
    ],
)
def test_bad_balls(options, message):
    with pytest.raises(wd.InvalidInputError, match=message):
        wd.WassersteinBall(**{"samples": FRAME, "radius": 0.1} | options)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda problem: wd.Box([0, 2], 1), r"lower \(2\) is above upper \(1\) in column 1"),
        (lambda problem: wd.Polytope([[1], [-1]], [0, -1]), "Polytope is empty"),
        (lambda problem: wd.Ellipsoid(0, [[1, 1], [1, 1]]), "singular"),
        (lambda problem: wd.cvar(0, wd.WassersteinBall([0], 1), level=95), "level"),
        (lambda problem: wd.expectation(0, TABLE), "ball must be"),
        (lambda problem: wd.certify(problem), "risk must be"),
        (lambda problem: wd.certify(problem.objective.expr), "has no value"),
        (lambda problem: wd.critical_radius(2 * problem.objective.expr), "unscaled"),
        (lambda problem: wd.compare(problem.objective.expr), "problem must be"),
        (lambda problem: wd.compare(problem, test=FRAME[["a"]]), r"missing \['b'\]"),
        (lambda problem: wd.compare(problem, test=np.ones((2, 3))), "test has 3 columns"),
        (
            lambda problem: wd.compare(problem, test=[[1, np.nan]]),
            "test has NaN .* row 0, column 1",
        ),
        (lambda problem: wd.compare(problem, test=-FRAME), "test is outside the support at row 0"),
        (lambda problem: wd.compare(problem, test=FRAME, test_y=np.ones(5)), "test_y"),
        (lambda problem: wd.compare(problem, shifts=[0.1]), "pass test="),
        (lambda problem: wd.compare(problem, n_jobs=0), "n_jobs"),
        (lambda problem: wd.radius_path(problem, [0.1, -1]), "radii is negative at entry 1"),
        (lambda problem: wd.radius_path(problem, []), "radii is empty"),
        (lambda problem: wd.calibrate_radius(problem, confidence=95), "confidence"),
        (lambda problem: wd.calibrate_radius(problem, shift=-1), "shift"),
        (lambda problem: wd.calibrate_radius(problem, cv=1), "cv"),
        (lambda problem: wd.calibrate_radius(problem, groups=[1] * 5), "GroupKFold"),
        (lambda problem: wd.uniform_radius(problem.objective.expr, []), "decisions"),
        (lambda problem: wd.uniform_radius(problem.objective.expr, [[1, 2]]), r"decisions\[0\]"),
        (lambda p: wd.uniform_radius(p.objective.expr, [{p.variables()[0]: [1]}]), "shape"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(wd.InvalidInputError, match=message):
        call(_problem(FRAME, support=wd.Box(lower=0)))


def test_a_misspelt_attribute_is_no_new_attribute():
    with pytest.raises(AttributeError, match="raduis"):
        wd.WassersteinBall(TABLE, 1).raduis = 2


def test_extras_are_optional_and_name_their_install_command():
    script = """
import sys
sys.modules.update(dict.fromkeys(["pandas", "matplotlib", "sklearn"]))
import cvxpy as cp, wdro_cvx as wd
ball = wd.WassersteinBall([1, 2], 0.1)
table = wd.compare(wd.Problem(cp.Minimize(wd.expectation(ball.xi, ball))))
for use in (table.to_frame, table.plot, lambda: __import__("wdro_cvx.estimators")):
    try:
        use()
    except ImportError as error:
        print(error)
"""
    output = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    for name in ("pandas", "matplotlib", "scikit-learn"):
        assert f"pip install {name}" in output.stdout
