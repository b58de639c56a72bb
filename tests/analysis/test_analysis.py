"""Comparing with ERM, and choosing a radius."""

import io
import sys

import cvxpy as cp
import joblib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from scipy import stats
from sklearn.model_selection import GroupKFold, KFold, RepeatedKFold, TimeSeriesSplit

import wdro_cvx as wd
from benchmarks import datasets, models
from benchmarks.populations import LeastSquares, Logistic, StudentPortfolio
from tests.referees import LINE, X
from wdro_cvx.analysis import parallel

SQUARES = LeastSquares(120, 3)
TRAIN, TEST = (SQUARES.draw(np.random.default_rng(seed)) for seed in (0, 1))


def _closed_form(x, y, w, radius):
    return (np.sqrt(np.mean((x @ w - y) ** 2)) + radius * np.linalg.norm(w)) ** 2


def test_compare_scores_both_decisions():
    problem, ball, (w,) = SQUARES.model(*TRAIN)
    result = wd.compare(problem, test=TEST[0], test_y=TEST[1], shifts=[0.2, 0.5])
    assert (w.value, problem.status, ball.radius) == (None, None, 0.1)
    assert result.erm.decision[w] == pytest.approx(np.linalg.lstsq(*TRAIN)[0], abs=1e-4)
    assert result.robust.worst_case == pytest.approx(problem.solve())
    for name, column in (("ERM", result.erm), ("robust", result.robust)):
        cases = [(TRAIN, 0), (TRAIN, 0.1), (TEST, 0), (TEST, 0.2), (TEST, 0.5)]
        expected = [_closed_form(*data, column.decision[w], radius) for data, radius in cases]
        assert [column.empirical, column.worst_case, column.test, *column.shifted] == pytest.approx(
            expected
        )
        assert list(result.to_frame()[name]) == pytest.approx(expected)
    assert f"{result.erm.test:.6g}" in str(result)
    assert "<th>robust</th>" in result._repr_html_()


def test_compare_says_when_a_side_has_no_solution():
    ball, x = wd.WassersteinBall([-1], 2), cp.Variable()
    result = wd.compare(wd.Problem(cp.Minimize(wd.expectation(x * ball.xi, ball))))
    assert "ERM is unbounded" in str(result)
    assert np.isnan(result.erm.empirical)


def test_test_labels_may_have_another_sign():
    ball = wd.WassersteinBall([0, 0], 0.1, y=[1, 2])
    problem = wd.Problem(cp.Minimize(wd.expectation(cp.abs(ball.y) + ball.xi, ball)))
    assert wd.compare(problem, test=[0], test_y=[-3]).robust.test == pytest.approx(3)


def test_several_risks_need_a_name():
    near, far = wd.WassersteinBall([0], 0.1), wd.WassersteinBall([0], 0.2)
    first, second = wd.expectation(near.xi, near), wd.expectation(far.xi, far)
    problem = wd.Problem(cp.Minimize(first + second))
    with pytest.raises(wd.InvalidInputError, match="name one with risk="):
        wd.compare(problem)
    path = wd.radius_path(problem, [1], risk=second)
    assert (path.values[0], path.robust_risks[0]) == pytest.approx((1.1, 1))


def test_a_path_equals_cold_solves_in_the_order_given():
    data, radii = datasets.two_classes(200, 3), [0.3, 0, *np.linspace(0.02, 0.2, 8)]
    problem, _, (w, b) = models.classifier(*data, 0.1, 2)
    path = wd.radius_path(problem, radii, test=data[0], test_y=data[1])
    cold = [models.classifier(*data, radius, 2).solved().value for radius in radii]
    assert path.values == pytest.approx(cold, rel=2e-6)
    fits = [
        np.logaddexp(0, -data[1] * (data[0] @ each[w] + each[b])).mean() for each in path.decisions
    ]
    assert path.test_risks == pytest.approx(fits)
    assert path.to_frame().shape == (10, 4 + 4)


@pytest.mark.parametrize("confidence", [0.9, 0.99])
def test_the_calibrated_value_is_a_little_above_a_bootstrap_limit(confidence):
    (x, y), splitter = TRAIN, KFold(4)
    problem, ball, (w,) = SQUARES.model(x, y)
    found, losses = wd.calibrate_radius(problem, confidence=confidence, cv=splitter), []
    assert (w.value, ball.radius) == (None, 0.1)
    for train, test in splitter.split(x):
        root = cp.norm(x[train] @ w - y[train]) / len(train) ** 0.5 + found.radius * cp.norm(w)
        cp.Problem(cp.Minimize(root)).solve()
        losses += list((x[test] @ w.value - y[test]) ** 2)
    assert found.held_out_risk == pytest.approx(np.mean(losses), rel=1e-4)
    limit = stats.bootstrap(
        [losses], np.mean, confidence_level=confidence, alternative="less", random_state=0
    ).confidence_interval.high
    assert 1 <= (found.bound - np.mean(losses)) / (limit - np.mean(losses)) <= 1.4
    assert found.fits <= 45
    assert "not proven" in repr(found)


def test_a_shift_adds_to_the_radius():
    problem, ball, _ = SQUARES.model(*TRAIN)
    plain, shifted = (wd.calibrate_radius(problem, shift=shift) for shift in (0, 0.05))
    ball.radius = plain.radius + 0.05
    assert (shifted.radius, shifted.bound) == pytest.approx((ball.radius, problem.solve()))
    with pytest.raises(wd.CalibrationError, match="smaller shift"):
        wd.calibrate_radius(problem, shift=10)


@pytest.mark.parametrize(
    "population, options",
    [
        (StudentPortfolio(200, 3), {"cv": TimeSeriesSplit(3)}),
        (Logistic(200, 2), {"cv": GroupKFold(3), "groups": np.arange(200) % 7}),
        (SQUARES, {"cv": RepeatedKFold(n_splits=3, n_repeats=2, random_state=0)}),
    ],
)
def test_splitters(population, options):
    problem, ball, (w,) = population.model(*population.draw(np.random.default_rng(0)))
    found = wd.calibrate_radius(problem, confidence=0.99, **options)
    ball.radius = found.radius
    assert problem.solve() == pytest.approx(found.bound, rel=2e-6)
    assert population.risk(w.value) <= found.bound


def test_a_risk_in_a_constraint_is_calibrated():
    returns = np.random.default_rng(0).normal([0.05, 0.01], [0.1, 0.01], size=(300, 2))
    ball, w = wd.WassersteinBall(returns, 0), cp.Variable(2, nonneg=True)
    tail = wd.cvar(-ball.xi @ w, ball, level=0.9)
    found = wd.calibrate_radius(wd.Problem(cp.Maximize(w[0]), [cp.sum(w) == 1, tail <= 0.05]))
    assert found.held_out_risk < found.bound == pytest.approx(0.05, rel=1e-5)


def test_labels_of_pure_noise_are_refused_with_the_reason():
    rng = np.random.default_rng(0)
    problem = models.classifier(rng.normal(size=(60, 4)), rng.choice([-1, 1], 60), 0.1, 2).problem
    with pytest.raises(wd.CalibrationError, match="the fit ignores ξ"):
        wd.calibrate_radius(problem)


def _numpy_problem():
    theta, ball = (
        cp.Variable(),
        wd.WassersteinBall(np.linspace(-1, 1, 12), 0.1, support=wd.Box(-2, 2)),
    )
    loss = wd.SmoothLoss(lambda t, xi: (t - np.exp(xi[:, 0])) ** 2, theta, convex=True)
    return wd.Problem(cp.Minimize(wd.expectation(loss, ball)))


def _results(n_jobs):
    problem = models.classifier(*datasets.two_classes(60, 2), 0.1, 2).problem
    return [
        wd.calibrate_radius(SQUARES.model(*TRAIN).problem, cv=2, n_jobs=n_jobs).radius,
        *wd.radius_path(problem, np.linspace(0, 0.2, 9), n_jobs=n_jobs).values,
        wd.compare(_numpy_problem(), n_jobs=n_jobs).robust.worst_case,
    ]


@pytest.fixture(scope="module")
def serial_results():
    return _results(1)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("backend", ["loky", "multiprocessing", "threading"])
def test_results_do_not_depend_on_the_backend(backend, serial_results):
    with joblib.parallel_config(backend=backend):
        assert _results(2) == pytest.approx(serial_results, rel=1e-12)


def test_results_are_the_same_on_dask(serial_results):
    cluster = LocalCluster(
        n_workers=1, threads_per_worker=2, processes=False, dashboard_address=None
    )
    with cluster, Client(cluster) as client, joblib.parallel_config(backend="dask"):
        assert _results(None) == pytest.approx(serial_results, rel=1e-12)
        assert client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks) > 0


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_bar_is_drawn_on_a_terminal_and_not_in_a_log(is_terminal, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(parallel, "_BAR_DELAY", 0)
    wd.radius_path(SQUARES.model(*TRAIN).problem, [0.1])
    assert ("radius_path" in stream.getvalue()) == is_terminal


def test_an_interrupt_leaves_the_problem_as_it_was():
    problem = _numpy_problem()
    value, theta, risk = problem.solve(), problem.variables()[0], problem.objective.expr
    before, plain, calls = theta.value.copy(), risk.robust_risk.loss.fun, iter(range(50))

    def interrupted(t, xi):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return plain(t, xi)

    risk.robust_risk.loss.fun = interrupted
    for call in (wd.calibrate_radius, wd.compare, lambda problem: wd.radius_path(problem, [1])):
        with pytest.raises(KeyboardInterrupt):
            call(problem)
        assert (problem.value, theta.value, risk.robust_risk.ball.radius) == (value, before, 0.1)


@pytest.mark.parametrize("support", [None, wd.Box(-9, 9)])
def test_uniform_radius_of_all_directions_is_a_chi_square_quantile(support):
    samples, w = np.random.default_rng(0).normal(size=(2000, 2)), cp.Variable(2)
    ball, angles = wd.WassersteinBall(samples, 1, support=support), np.linspace(0, 2 * np.pi, 30)
    decisions = [{w: [np.cos(angle), np.sin(angle)]} for angle in angles]
    radius = wd.uniform_radius(wd.expectation(ball.xi @ w, ball), decisions, confidence=0.9)
    assert radius == pytest.approx(np.sqrt(stats.chi2.ppf(0.9, 2) / 2000), rel=0.08)
    assert w.value is None


def test_uniform_radius_of_a_probability_covers_its_sampling_error():
    ball = wd.WassersteinBall(np.random.default_rng(0).normal(size=1000), 0)
    risk = wd.probability(ball.xi >= 1, ball)
    share, ball.radius = risk.value, wd.uniform_radius(risk, [{}])
    assert risk.value - share == pytest.approx(1.645 * np.sqrt(share * (1 - share) / 1000), rel=0.2)


def test_critical_radius_reference():
    ball = wd.WassersteinBall(LINE, 0.1, support=wd.Box(-2, 2))
    loss = wd.SmoothLoss(lambda _, xi: np.sin(3 * xi[:, 0]) + 0.3 * xi[:, 0] ** 2)
    assert wd.critical_radius(wd.expectation(loss, ball)) == pytest.approx(2.0817, abs=2e-4)


@pytest.mark.parametrize("p", [1, 2, np.inf])
def test_critical_radius_is_the_way_to_the_nearest_maximiser(p):
    ball, ways = wd.WassersteinBall(X, 0.1, p=p, support=wd.Box(-1, 1)), 1 - np.abs(X[:, 0])
    for risk, moved in [
        (wd.expectation(cp.abs(ball.xi[0]), ball), ways),
        (wd.cvar(cp.abs(ball.xi[0]), ball, level=0.6), np.sort(ways)[:2]),
    ]:
        assert wd.critical_radius(risk) == pytest.approx(
            np.linalg.norm(moved, p) / 5 ** (1 / p), rel=1e-4
        )
    free = wd.WassersteinBall(X, 0.1, p=p)
    assert wd.critical_radius(wd.expectation(free.xi[0], free)) == np.inf
    event = wd.probability(free.xi[0] >= 1, free)
    expected = np.linalg.norm(1 - X[:, 0], p) / 5 ** (1 / p)
    assert wd.critical_radius(event) == pytest.approx(expected, rel=1e-4)


def test_critical_radius_of_a_variance_is_the_way_to_half_at_each_end():
    ball = wd.WassersteinBall([0.1, 0.2], 0.1, p=1, support=wd.Box(0, 1))
    assert wd.critical_radius(wd.variance(ball.xi, ball)) == pytest.approx(0.45, rel=1e-4)


def test_plots_use_the_given_axes_and_the_columns_names():
    returns = pd.DataFrame(datasets.returns(40, 3), columns=["$a^$", "<b>", "c"])
    problem = models.mean_cvar(returns, 0.01, 2).solved().problem
    figure, axes = plt.subplots(1, 4)
    certificate = wd.certify(problem.objective.expr)
    assert wd.compare(problem).plot(axes[0]) is axes[0]
    assert wd.radius_path(problem, [0, 0.01]).plot(axes[1]).get_xlabel() == "radius"
    certificate.plot(axes[2], columns=["$a^$", "c"])
    assert (axes[2].get_xlabel(), axes[2].get_ylabel()) == ("$a^$", "c")
    assert certificate.plot(axes[3], columns=1).get_xlabel() == "<b>"
    figure.canvas.draw()  # a name that is read as a formula fails here
    plt.close(figure)
