"""The analyses on vectors of risks, on every draw, and on chance constraints."""

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats

import wdro_cvx as wd

SAMPLES, TEST = np.random.default_rng(0).normal(size=(2, 200, 2)) * [1, 2]


def worst_tenth(values):
    return np.sort(values, axis=0)[-len(values) // 10 :].mean(axis=0)


@pytest.mark.parametrize("unit", [1, 1e-9])
def test_compare_counts_the_violations_of_a_vector_of_risks(unit):
    ball, x = wd.WassersteinBall(unit * SAMPLES, unit * 0.05, p=1), cp.Variable(2)
    limit = wd.cvar(ball.xi - unit * x, ball, level=0.9) <= 0
    result = wd.compare(
        wd.Problem(cp.Minimize(cp.sum(x)), [limit]), test=unit * TEST, shifts=[unit]
    )
    for column, margin in (result.erm, 0), (result.robust, 0.5):
        decision = worst_tenth(SAMPLES) + margin
        assert column.value == pytest.approx(decision.sum())
        assert column.worst_case / unit == pytest.approx([0.5 - margin] * 2, abs=1e-5)
        assert column.test / unit == pytest.approx(worst_tenth(TEST) - decision, abs=1e-5)
        assert column.shifted[0] == pytest.approx(column.test + 10 * unit, rel=1e-5, abs=0)
        assert column.violations[limit] == pytest.approx((decision < TEST).mean(axis=0))
        assert column.violation_rate == pytest.approx((decision < TEST).any(axis=1).mean())
    assert (result.erm.broken, result.robust.broken) == ([limit], [])
    shares = result.to_frame().loc["share of test samples in violation"]
    assert list(shares) == [result.erm.violation_rate, result.robust.violation_rate]


def test_several_kinds_of_constraint_on_one_ball_need_no_name():
    ball = wd.WassersteinBall(SAMPLES[:20], 0.5, p=np.inf, norm=np.inf)
    x, rule = cp.Variable(2), cp.Variable(2)
    always, equal = ball.xi[0] <= x[0], rule @ ball.xi == 3 * ball.xi[1]
    chance, mean = (
        wd.probability(ball.xi[1] >= x[1], ball) <= 0.12,
        wd.expectation(ball.xi[0], ball),
    )
    problem = wd.Problem(cp.Minimize(cp.sum(x)), [always, equal, chance, mean <= 9])
    erm = np.array([SAMPLES[:20, 0].max(), np.sort(SAMPLES[:20, 1])[-3]])

    result = wd.compare(problem, test=TEST)
    for column, decision in (result.erm, erm), (result.robust, erm + 0.5):
        shares = [column.violations[each] for each in (always, chance, equal)]
        assert shares == pytest.approx([*(decision < TEST).mean(axis=0), 0])
    assert (result.erm.broken, result.robust.broken) == ([always, chance], [])
    assert len(result.plot().patches) == 2  # with no risk to draw, the violations
    plt.close("all")

    path = wd.radius_path(problem, [0, 0.5], test=TEST)
    assert path.values == pytest.approx([erm.sum(), erm.sum() + 1], rel=1e-4)
    assert list(path.test_violations) == [result.erm.violation_rate, result.robust.violation_rate]
    with pytest.raises(wd.InvalidInputError, match="name one with risk="):
        wd.backtest(problem, cv=2)


def test_a_constraint_that_mixes_risks_is_judged_too():
    ball, x = wd.WassersteinBall(SAMPLES, 0.1), cp.Variable()
    mixed = cp.sum(wd.expectation(ball.xi, ball)) <= x
    result = wd.compare(wd.Problem(cp.Minimize(x), [mixed]))
    assert (result.erm.broken, result.robust.broken) == ([mixed], [])


@pytest.mark.parametrize("kind", ["supremum", "value_at_risk"])
def test_quantiles_in_the_objective(kind):
    ball, x = wd.WassersteinBall(SAMPLES[:30, 0], 0.1, p=np.inf), cp.Variable(bounds=[1, 2])
    problem = wd.Problem(cp.Minimize(getattr(wd, kind)(ball.xi + x, ball)))
    rank = -1 if kind == "supremum" else -2
    own, other = (1 + np.sort(each[:30, 0])[rank] for each in (SAMPLES, TEST))
    column = wd.compare(problem, test=TEST[:30, 0], shifts=[0.3]).robust
    found = [column.empirical, column.worst_case, column.test, *column.shifted]
    assert found == pytest.approx([own, own + 0.1, other, other + 0.3], rel=1e-5)
    assert wd.radius_path(problem, [0.2]).robust_risks[0] == pytest.approx(own + 0.2, rel=1e-5)


@pytest.mark.parametrize("kind", ["probability", "value_at_risk", "every draw"])
def test_a_calibrated_chance_constraint_is_a_tolerance_limit(kind):
    ball, x = wd.WassersteinBall(SAMPLES[:100, 0], 0, p=np.inf), cp.Variable()
    constraint = {
        "probability": lambda: wd.probability(ball.xi >= x, ball) <= 0.1,
        "value_at_risk": lambda: wd.value_at_risk(ball.xi, ball, level=0.9) <= x,
        "every draw": lambda: ball.xi <= x,
    }[kind]()
    problem = wd.Problem(cp.Minimize(x), [constraint])
    ball.radius = wd.calibrate_radius(problem, confidence=0.9, cv=3).radius
    above = (SAMPLES[:100, 0] > problem.solve()).sum()
    # By Wilks, so few samples lie above x only if the chance of passing it is at most 0.1.
    assert stats.binom.cdf(above, 100, 0.1) <= 0.1
    assert above >= 3 or ball.radius < 1e-3


def test_a_vector_is_calibrated_jointly_and_its_slack_rows_cost_nothing():
    def calibrated(floor, columns):
        ball, x = wd.WassersteinBall(SAMPLES[:, 0], 0, p=1), cp.Variable(len(floor))
        limit = wd.expectation(ball.xi * np.array(columns) - x, ball) <= 0
        return wd.calibrate_radius(wd.Problem(cp.Minimize(cp.sum(x)), [limit, x >= floor]))

    one, slack = calibrated([-9], [1]), calibrated([-9, 5, 0], [1, 1, 0])
    error = stats.sem(SAMPLES[:, 0])
    assert stats.norm.ppf(0.95) < one.radius / error < 1.4 * stats.norm.ppf(0.95)
    assert slack.radius == pytest.approx(one.radius, rel=0.05)
    assert slack.bound.tolist() == [0, 0, 0] and "tightest of 3" in str(slack)
    both = calibrated([-9, -9], [1, -1]).radius / one.radius
    assert both == pytest.approx(stats.norm.ppf(0.975) / stats.norm.ppf(0.95), rel=0.07)


def test_every_draw_needs_no_calibration_for_a_finite_order():
    ball, x = wd.WassersteinBall(SAMPLES[:, 0], 0.1, support=wd.Box(-9, 9)), cp.Variable()
    with pytest.raises(wd.InvalidInputError, match="nothing to calibrate"):
        wd.calibrate_radius(wd.Problem(cp.Minimize(x), [ball.xi <= x]))


def test_a_backtest_of_a_vector_counts_violations():
    ball, x = wd.WassersteinBall(SAMPLES, 0.05, p=1), cp.Variable(2)
    limit = wd.cvar(ball.xi - x, ball, level=0.9) <= 0
    result = wd.backtest(wd.Problem(cp.Minimize(cp.sum(x)), [limit]), cv=1)
    losses = SAMPLES[100:] - worst_tenth(SAMPLES[:100]) - 0.5
    assert result.losses == pytest.approx(losses, abs=1e-5)
    assert result.realised_risk == pytest.approx(worst_tenth(losses), abs=1e-5)
    assert result.to_frame()["violations"].item() == pytest.approx((losses > 0).any(axis=1).mean())
