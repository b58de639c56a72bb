"""Linear classifiers on many rows, with the l2 norm and fixed labels."""

from .. import datasets, models
from ..baselines import optima, peers, scores
from ..harness import Row, at_most, check_equal, faster_by, timed

RADIUS = {1: 0.05, 2: 0.1}


def logistic_against_dro(quick):
    yield _against_dro("logistic", faster_by(50), quick)


def hinge_against_dro(quick):
    yield _against_dro("hinge", faster_by(10), quick)


def million(quick):
    yield from _against_sklearn(5_000 if quick else 1_000_000, 50, {1: 2, 2: 2})


def wide(quick):
    n, d = (2_000, 60) if quick else (100_000, 500)
    yield from _against_sklearn(n, d, {1: 1.5, 2: 2.5})


def _against_dro(loss, target, quick):
    n, d = (300, 5) if quick else (10_000, 50)
    data = datasets.two_classes(n, d)
    ours, model = timed(_solve, data, 1, loss)
    theirs, value = timed(peers.dro_classifier, *data, RADIUS[1], loss)
    check_equal(model.value, value, "dro")
    return Row(f"{loss.capitalize()}, p = 1, n = {n:,}, d = {d}", ours, "dro", theirs, target)


def _against_sklearn(n, d, factors):
    data = datasets.two_classes(n, d)
    theirs, _ = timed(peers.sklearn_logistic, *data, _loosest_accurate_tolerance(data))
    for p in (1, 2):
        ours, model = timed(_solve, data, p, "logistic")
        score = scores.logistic_worst_case(*data, RADIUS[p], p, *model.decision)
        check_equal(model.value, score, "numpy")
        check_equal(model.value, optima.logistic(*data, RADIUS[p], p), "L-BFGS")
        work = f"Logistic, p = {p}, n = {n:,}, d = {d}"
        yield Row(work, ours, "scikit-learn's ERM", theirs, at_most(factors[p]))


def _loosest_accurate_tolerance(data):
    """scikit-learn stops on its gradient; this setting brings it within 1e-6 of its optimum."""
    optimum = optima.logistic(*data, 0, 1)
    for tol in (1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 1e-6):
        fit = peers.sklearn_logistic(*data, tol)
        if scores.logistic_worst_case(*data, 0, 1, *fit) <= optimum * (1 + 1e-6):
            return tol
    raise RuntimeError("scikit-learn does not reach a gap of 1e-6")


def _solve(data, p, loss):
    return models.classifier(*data, RADIUS[p], p, loss).solved()
