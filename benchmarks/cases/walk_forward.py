"""Walk-forward mean-CVaR on the daily returns of 20 stocks, which skfolio ships."""

import numpy as np

import wdro_cvx as wd

from .. import models
from ..datasets import CVAR_LEVEL
from ..harness import Case, DisagreementError, Row, at_most, check_equal, faster_by, timed

RADIUS = 0.002
QUARTER = 63


def _setting(quick, count):
    from skfolio.datasets import load_sp500_dataset
    from skfolio.model_selection import WalkForward

    days, stocks = (40, 3) if quick else (1000, 20)
    returns = load_sp500_dataset().pct_change().iloc[-days - count * QUARTER :, :stocks]
    work = f"Walk-forward mean-CVaR, {count} windows of {days:,} days, {stocks} stocks"
    return returns, WalkForward(test_size=QUARTER, train_size=days), work


def _backtest(returns, cv, radius):
    return wd.backtest(
        models.mean_cvar(returns, RADIUS, 1).problem, cv=cv, radius=radius, progress=False
    )


def against_skfolio(quick):
    from skfolio.optimization import DistributionallyRobustCVaR

    count, sampled = (2, 1) if quick else (48, 4)
    returns, cv, work = _setting(quick, count)
    ours, result = timed(_backtest, returns, cv, None)
    peer = DistributionallyRobustCVaR(cvar_beta=CVAR_LEVEL, wasserstein_ball_radius=RADIUS)
    theirs, trains = 0.0, [train for train, _ in cv.split(returns)]
    for k in range(0, count, count // sampled):
        seconds, fitted = timed(peer.fit, returns.iloc[trains[k]])
        theirs += seconds * count / sampled
        check_equal(result.bounds[k], fitted.problem_values_["objective"], "skfolio")
        (weights,) = result.decisions[k].values()
        if (apart := np.abs(weights - fitted.weights_).max()) > 1e-3:
            raise DisagreementError(f"the weights are {apart:.2g} from skfolio's")
    note = f"skfolio is timed on {sampled} windows and scaled up; we also fit ERM"
    yield Row(work, ours, "skfolio", theirs, faster_by(150), note=note)


def tuned(quick):
    returns, cv, work = _setting(quick, 1 if quick else 8)
    fixed, _ = timed(_backtest, returns, cv, None)
    ours, result = timed(_backtest, returns, cv, "tune")
    last = models.mean_cvar(returns.iloc[list(cv.split(returns))[-1][0]], result.radii[-1], 1)
    check_equal(result.bounds[-1], last.solved().value, "a cold solve")
    yield Row(f"{work}, tuning the radius", ours, "a fixed radius", fixed, at_most(25))


CASES = {
    "walk-skfolio": Case(against_skfolio, peer="skfolio"),
    "walk-tuned": Case(tuned, peer="skfolio"),
}
