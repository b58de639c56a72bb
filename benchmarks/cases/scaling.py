"""wdro_cvx against itself: more samples, and more radii."""

from functools import partial

import numpy as np

from .. import datasets, models
from ..baselines import scores
from ..harness import Row, at_most, check_equal, peak_megabytes, timed

D = 50


def growth(quick):
    n = 1_000 if quick else 100_000
    for name, draw, build, score, radius in _families():
        few, many = draw(n), draw(10 * n)
        seconds, megabytes = [], []
        for data in (many, few):
            elapsed, model = timed(_cold, build, data, radius)
            check_equal(model.value, score(data, radius, model), "numpy")
            seconds.append(elapsed)
            megabytes.append(peak_megabytes(_cold, build, data, radius))
        work, against = f"{name}, n = {10 * n:,}, d = {D}", f"ours at n = {n:,}"
        yield Row(f"{work}: time", seconds[0], against, seconds[1], at_most(12))
        yield Row(f"{work}: memory", megabytes[0], against, megabytes[1], at_most(12), "MB")
        size = many[0].nbytes / 1e6
        yield Row(f"{work}: memory", megabytes[0], "the samples", size, at_most(3), "MB")


def radius_sweep(quick):
    n, count = (1_000, 3) if quick else (100_000, 20)
    for name, draw, build, score, radius in _families():
        data = draw(n)
        radii = np.geomspace(radius / 10, radius, count)
        ours, warm = timed(_sweep, build, data, radii)
        theirs, cold = timed(_cold, build, data, radius)
        check_equal(warm.value, cold.value, "a cold solve")
        check_equal(warm.value, score(data, radius, warm), "numpy")
        work = f"{name}, {count} radii over a decade, n = {n:,}, d = {D}"
        yield Row(work, ours, "one cold solve", theirs, at_most(6 if "Logistic" in name else 8))


def _families():
    """Name, data for n, model builder, independent score and radius of each kind of loss."""
    yield (
        "Mean-CVaR, p = 1",
        lambda n: (datasets.returns(n, D),),
        partial(models.mean_cvar, p=1),
        lambda data, radius, fit: scores.mean_cvar_worst_case(*data, radius, 1, *fit.decision),
        0.002,
    )
    yield (
        "Logistic, p = 2",
        lambda n: datasets.two_classes(n, D),
        partial(models.classifier, p=2),
        lambda data, radius, fit: scores.logistic_worst_case(*data, radius, 2, *fit.decision),
        0.1,
    )


def _cold(build, data, radius):
    return build(*data, radius).solved()


def _sweep(build, data, radii):
    model = build(*data, radii[0])
    for radius in radii:
        model.ball.radius = radius
        model.solved()
    return model
