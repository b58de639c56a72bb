"""Confidence limits, for independent samples and for dependent ones."""

import cvxpy as cp
import numpy as np
import pytest
from scipy import stats

import wdro_cvx as wd
from benchmarks import series
from wdro_cvx.analysis import dependence
from wdro_cvx.analysis.confidence import Estimates
from wdro_cvx.errors import AccuracyWarning


def estimates(columns, **options):
    count = len(columns)
    return Estimates.of(columns, np.arange(count), np.full(count, 1 / count), **options)


@pytest.mark.parametrize("confidence", [0.9, 0.99])
def test_the_limit_covers_the_mean_of_skewed_losses_as_often_as_asked(confidence):
    losses = np.random.default_rng(0).chisquare(1, (100, 4000))
    misses = np.mean(estimates(losses).upper_limits(confidence) < 1)
    assert 0.1 <= misses / (1 - confidence) <= 1


def test_only_the_limit_with_blocks_covers_the_mean_of_an_autoregression():
    losses = series.autoregressive(np.random.default_rng(0), 400, 2000)[0]
    assert np.mean(estimates(losses).upper_limits(0.95) < 0) > 0.12
    assert 0.01 < np.mean(estimates(losses, block=12).upper_limits(0.95) < 0) < 0.05


def test_a_frequency_needs_at_least_the_evidence_of_the_exact_binomial_test():
    events = 1.0 * (np.arange(200)[:, None] < np.arange(30))
    passes = estimates(events, frequencies=np.full(30, 0.1)).upper_limits(0.95) <= 0.1
    exact = stats.binom.cdf(np.arange(30), 200, 0.1) <= 0.05
    assert exact.sum() - 2 <= passes.sum() <= exact.sum()


def test_bounds_with_room_take_nothing_from_the_tight_ones():
    held = estimates(np.tile(np.random.default_rng(0).uniform(size=(200, 1)), 50))
    alone, shared = held.upper_limits(0.95), held.upper_limits(0.999)
    assert held.margin(alone + 9 * (np.arange(50) > 0), 0.95) == pytest.approx(0, abs=1e-6)
    assert held.margin(shared, 0.95) == pytest.approx(0, abs=0.1)


def test_the_block_length_and_the_long_run_variance_of_an_autoregression():
    count, reach = 20_000, 2 * 0.6 / (1 - 0.6**2)
    losses = series.autoregressive(np.random.default_rng(0), count, 20)[0]
    lengths = [dependence.block_length(column[:, None]) for column in losses.T]
    assert np.median(lengths) == pytest.approx((1.5 * count * reach**2) ** (1 / 3), rel=0.1)
    assert dependence.variance_inflation(losses, 47)[0].mean() == pytest.approx(4, rel=0.1)


@pytest.mark.parametrize("count", [1, 2, 3, 12, 300])
def test_independent_or_constant_series_raise_no_alarm(count):
    losses = np.c_[np.random.default_rng(0).standard_cauchy((count, 20)), np.full(count, 0.1)]
    assert not dependence.is_autocorrelated(losses)
    assert dependence.block_length(losses[:, -1:]) == 1


def test_repeated_rows_warn_without_a_block_and_count_once_with_it():
    def calibrated(samples, **options):
        ball = wd.WassersteinBall(samples, 0, p=1)
        return wd.calibrate_radius(
            wd.Problem(cp.Minimize(wd.expectation(ball.xi, ball))), **options
        )

    samples = np.random.default_rng(0).normal(size=200)
    once = calibrated(samples).radius
    with pytest.warns(AccuracyWarning, match="block='auto'"):
        assert calibrated(samples.repeat(9)).radius == pytest.approx(once / 3, rel=0.1)
    assert calibrated(samples.repeat(9), block=9).radius == pytest.approx(once, rel=0.2)
    found = calibrated(samples.repeat(9), block="auto")
    assert 0.8 * once <= found.radius <= 1.5 * once
    assert found.block >= 9 and f"block length   {found.block}" in str(found)
    for block in 0, 2.5, True, "Auto":
        with pytest.raises(wd.InvalidInputError, match="block"):
            calibrated(samples, block=block)
    with pytest.raises(wd.CalibrationError, match="shorter block"):
        calibrated(samples, block=150)
