"""Mean + CVaR on the simplex."""

from .. import datasets, models
from ..baselines import by_hand, peers, release, scores
from ..harness import Case, Row, at_most, check_equal, faster_by, timed

RADIUS = {1: 0.002, 2: 0.01}


def against_skfolio_2k(quick):
    yield _against(peers.skfolio_mean_cvar, "skfolio", 100 if quick else 2_000, 20, faster_by(60))


def against_skfolio_10k(quick):
    yield _against(peers.skfolio_mean_cvar, "skfolio", 200 if quick else 10_000, 20, faster_by(300))


def small(quick):
    yield _against(by_hand.robust_mean_cvar, "cvxpy by hand", 50, 5, at_most(2))


def wide(quick):
    for p in (1, 2):
        yield from _against_release(*((200, 60) if quick else (2_000, 500)), p, 25, quick)


def wide_and_tall(quick):
    yield from _against_release(*((2_000, 30) if quick else (100_000, 500)), 1, 10, quick)


def million(quick):
    n, n_plain = (2_000, 200) if quick else (1_000_000, 10_000)
    yield from _against_plain_erm(n, 50, n_plain, at_most(1))


def _against_plain_erm(n, d, n_plain, target):
    returns = datasets.returns(n, d)
    theirs, _ = timed(by_hand.empirical_mean_cvar, returns[:n_plain])
    for p in (1, 2):
        ours, model = timed(_solve, returns, p)
        score = scores.mean_cvar_worst_case(returns, RADIUS[p], p, *model.decision)
        check_equal(model.value, score, "numpy")
        check_equal(model.value, model.problem.bounds.lower, "its lower bound")
        yield Row(_describe(returns, p), ours, f"cvxpy's ERM at n = {n_plain:,}", theirs, target)


def _against_release(n, d, p, factor, quick):
    returns = datasets.returns(n, d)
    ours, model = timed(_solve, returns, p)
    score = scores.mean_cvar_worst_case(returns, RADIUS[p], p, *model.decision)
    check_equal(model.value, score, "numpy")
    if quick:
        yield Row(_describe(returns, p), ours)
    elif found := release.mean_cvar(n, d, RADIUS[p], p):
        check_equal(model.value, found[1], "the first release")
        yield Row(_describe(returns, p), ours, "the first release", found[0], faster_by(factor))


def _against(baseline, name, n, d, target):
    returns = datasets.returns(n, d)
    ours, model = timed(_solve, returns, 1)
    theirs, value = timed(baseline, returns, RADIUS[1])
    check_equal(model.value, value, name)
    return Row(_describe(returns, 1), ours, name, theirs, target)


def _solve(returns, p):
    return models.mean_cvar(returns, RADIUS[p], p).solved()


def _describe(returns, p):
    n, d = returns.shape
    return f"Mean-CVaR, p = {p}, n = {n:,}, d = {d}"


CASES = {"cvar-wide-tall": Case(wide_and_tall)}
