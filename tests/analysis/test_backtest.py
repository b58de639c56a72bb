"""Walking forward."""

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import KFold, TimeSeriesSplit

import wdro_cvx as wd
from benchmarks import datasets, models
from benchmarks.baselines.scores import mean_cvar_worst_case
from benchmarks.populations import LeastSquares
from wdro_cvx.errors import AccuracyWarning

DAYS = pd.date_range("2020-01-01", periods=240)
RETURNS = pd.DataFrame(datasets.returns(240, 3), DAYS, list("abc"))


def test_each_window_is_a_fresh_solve_scored_by_hand():
    problem, ball, (w,) = models.mean_cvar(RETURNS, 0.01, 2)
    splitter, R = TimeSeriesSplit(9, max_train_size=60, test_size=20), RETURNS.to_numpy()
    result = wd.backtest(problem, cv=splitter)
    assert (w.value, problem.status, ball.radius, len(ball.samples)) == (None, None, 0.01, 240)
    assert result.index.equals(DAYS[60:]) and (result.radii == 0.01).all() and result.proven.all()
    for prefix, radius in ("", 0.01), ("erm_", 0):
        field = {k.removeprefix(prefix): v for k, v in vars(result).items() if k.startswith(prefix)}
        weights = np.array([each[w] for each in field["decisions"]])
        assert field["losses"] == pytest.approx(-(R[60:] * weights.repeat(20, axis=0)).sum(axis=1))
        assert field["turnover"][1:] == pytest.approx(np.abs(np.diff(weights, axis=0)).sum(axis=1))
        by_window = field["losses"].reshape(9, 20)
        assert field["risks"] == pytest.approx(by_window.mean(axis=1) + by_window.max(axis=1))
        assert field["exceeded"] == np.mean(field["risks"] > field["bounds"])
        ordered = np.sort(field["losses"])
        assert field["realised_risk"] == pytest.approx(ordered.mean() + ordered[-9:].mean())
        for k in 0, 7, 8:
            past = R[20 * k : 20 * k + 60]
            assert field["bounds"][k] == pytest.approx(
                models.mean_cvar(past, radius, 2).solved().value, rel=2e-6
            )
            if radius:
                worst = mean_cvar_worst_case(past, radius, 2, weights[k])
                assert field["bounds"][k] == pytest.approx(worst)
    frame = result.to_frame()
    assert frame.index.equals(DAYS[60::20]) and f"{w.name()}[b]" in frame
    assert result.plot().lines[1].get_ydata()[-1] == pytest.approx(result.losses.sum())
    plt.close("all")


@pytest.mark.parametrize("radius", [0.05, "tune", "calibrate"])
def test_no_future_row_changes_an_earlier_decision(radius):
    population = LeastSquares(150, 3)
    x, y = population.draw(np.random.default_rng(0))
    windows = [(np.arange(start - 60, start), np.arange(start, start + 30)) for start in (90, 120)]

    def decisions(changed_from):
        factor = np.where(np.arange(150) < changed_from, 1, -7.0)
        problem, _, (w,) = population.model(x * factor[:, None], y * np.abs(factor))
        result = wd.backtest(problem, cv=windows, radius=radius)
        return np.c_[result.radii, result.bounds, [each[w] for each in result.decisions]]

    plain = decisions(150)
    assert (decisions(120) == plain).all()
    if radius == 0.05:  # the last row of a window's past does count, and only from there on
        assert (decisions(119) == plain).all(axis=1).tolist() == [True, False]


def test_a_chosen_radius_is_that_of_the_windows_past():
    population = LeastSquares(100, 3)
    x, y = population.draw(np.random.default_rng(0))
    problem, past = population.model(x, y).problem, population.model(x[:50], y[:50]).problem
    assert wd.backtest(problem, cv=1, radius="tune").radii[0] == pytest.approx(
        wd.tune_radius(past, cv=KFold(3)).radius
    )
    assert wd.backtest(problem, cv=1, radius="calibrate", confidence=0.8).radii[0] == pytest.approx(
        wd.calibrate_radius(past, block="auto", confidence=0.8).radius
    )


def test_skfolios_splitters_see_the_dates():
    splitters = pytest.importorskip("skfolio.model_selection")
    problem = models.mean_cvar(RETURNS, 0.01, 2).problem
    result = wd.backtest(problem, cv=splitters.WalkForward(test_size=2, train_size=3, freq="MS"))
    assert list(result.to_frame().index.strftime("%m-%d")) == ["04-01", "06-01"]
    with pytest.warns(AccuracyWarning, match="2 windows train on rows that do not precede"):
        assert len(wd.backtest(problem, cv=splitters.CombinatorialPurgedCV(3, 2)).losses) == 480


def test_windows_with_no_solution_and_rows_with_no_weight():
    samples, x = [-1, -1, 3, 5, 1, -1], cp.Variable(nonneg=True)
    ball = wd.WassersteinBall(samples, 1.5, weights=[1, 1, 1, 0, 1, 1])
    result = wd.backtest(wd.Problem(cp.Minimize(wd.expectation((x + 1) * ball.xi, ball))), cv=2)
    assert result.losses == pytest.approx([3, 5, 1, -1], rel=1e-5)
    assert (*result.risks, result.realised_risk) == pytest.approx((3, 0, 1), abs=1e-5)
    assert np.isnan(result.erm_losses).tolist() == [True, True, False, False]
    assert "ERM has no solution in 1 windows" in str(result)


@pytest.mark.parametrize(
    "options",
    [{"cv": 0}, {"cv": "walk"}, {"cv": []}, {"cv": [([0], [999])]}, {"cv": 2, "radius": "auto"}],
)
def test_bad_options_are_named(options):
    with pytest.raises(wd.InvalidInputError, match=list(options)[-1]):
        wd.backtest(models.mean_cvar(RETURNS, 0.01, 2).problem, **options)
