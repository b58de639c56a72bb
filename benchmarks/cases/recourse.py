"""Second stages and nested maxima: order 1, l1."""

import cvxpy as cp
import numpy as np

import wdro_cvx as wd

from ..harness import Case, Row, at_most, check_equal, check_no_worse, faster_by, timed

STOCKING, EMERGENCY, CAPACITY = 10, 40, 20
#: By stores and samples, from a program with a copy of the second stage for each outcome.
OPTIMA = {(10, 20): 1382.964254, (20, 50): 2734.552079}


def _network(stores, count):
    rng = np.random.default_rng(0)
    places, demands = 10 * rng.random((stores, 2)), CAPACITY * rng.beta(2, 3, (count, stores))
    return np.linalg.norm(places[:, None] - places, axis=2), demands


def _proven(objective, constraints=(), **options):
    problem = wd.Problem(cp.Minimize(objective), list(constraints))
    problem.solve(**options)
    check_equal(problem.value, problem.bounds.lower if problem.bounds.proven else 0, "its proof")
    return problem.value


def _lot_sizing(distance, demands):
    size = len(distance)
    ball = wd.WassersteinBall(demands, size, p=1, norm=1, support=wd.Box(0, CAPACITY))
    stock = cp.Variable(size, bounds=[0, CAPACITY])
    move, buy = cp.Variable((size, size), nonneg=True), cp.Variable(size, nonneg=True)
    later = wd.recourse(
        cp.sum(cp.multiply(distance, move)) + EMERGENCY * cp.sum(buy),
        [stock + cp.sum(move, axis=0) - cp.sum(move, axis=1) + buy >= ball.xi],
        variables=[move, buy],
    )
    value = _proven(STOCKING * cp.sum(stock) + wd.expectation(later, ball))
    check_equal(value, OPTIMA.get(demands.shape[::-1], value), "the known optimum")
    return value


def _lot_sizing_in_rsome(distance, demands):
    """For each sample, a rule that is affine in the demand and in the distance moved."""
    import rsome
    from rsome import dro

    count, size = demands.shape
    model = dro.Model(count)
    demand, moved = model.rvar(size), model.rvar()
    stock, move, buy = model.dvar(size), model.dvar((size, size)), model.dvar(size)
    for later in move, buy:
        for what in demand, moved, *range(count):
            later.adapt(what)
    ball = model.ambiguity()
    for i, sample in enumerate(demands):
        ball[i].suppset(demand >= 0, demand <= CAPACITY, rsome.norm(demand - sample, 1) <= moved)
    ball.exptset(rsome.E(moved) <= size)
    ball.probset(model.p == 1 / count)
    later = (distance * move).sum() + EMERGENCY * buy.sum()
    model.minsup(STOCKING * stock.sum() + rsome.E(later), ball)
    model.st(stock + move.sum(axis=0) - move.sum(axis=1) + buy >= demand)
    model.st(move >= 0, buy >= 0, stock >= 0, stock <= CAPACITY)
    model.solve(display=False)
    return model.get()


def against_rsome(quick):
    small, large = ((2, 3), (4, 6)) if quick else ((10, 20), (20, 50))
    ours, exact = timed(_lot_sizing, *_network(*small))
    theirs, value = timed(_lot_sizing_in_rsome, *_network(*small))
    check_no_worse(exact, value, "RSOME")
    note = f"RSOME's affine rule costs {value / exact - 1:.1%} more than the optimum"
    work = "Lot sizing, {} stores, n = {}"
    yield Row(work.format(*small), ours, "RSOME", theirs, faster_by(50), note=note)
    ours, _ = timed(_lot_sizing, *_network(*large))
    yield Row(work.format(*large), ours, f"RSOME, {small[0]} stores", theirs, at_most(1))


def many_samples(quick):
    stores, few = (3, 5) if quick else (10, 100)
    small, large = (timed(_lot_sizing, *_network(stores, n))[0] for n in (few, 10 * few))
    work = f"Lot sizing, {stores} stores, n = {10 * few:,}"
    yield Row(work, large, f"n = {few}", small, at_most(12))


def _inventory(demands, **options):
    ball, orders = wd.WassersteinBall(demands, 0.5, p=1, norm=1), _amounts(demands)
    stock = cp.cumsum(orders - ball.xi)
    loss = cp.sum(cp.maximum(stock, -3 * stock)) + 0.1 * cp.sum(orders)
    return _proven(wd.expectation(loss, ball), **options)


def _plain_inventory(demands):
    stock = cp.cumsum(orders := _amounts(demands))[None] - demands.cumsum(axis=1)
    cost = cp.sum(cp.maximum(stock, -3 * stock)) / len(demands) + 0.1 * cp.sum(orders)
    return cp.Problem(cp.Minimize(cost)).solve(cp.CLARABEL, canon_backend="SCIPY")


def _amounts(samples):
    return cp.Variable(samples.shape[1], nonneg=True)


def _waiting(durations, slots):
    """The last wait is overtime too, and counts twice."""
    waits = [0]
    for k, duration in enumerate(durations):
        waits.append(cp.pos(waits[-1] + duration - slots[k]))
    return sum(waits) + waits[-1], [cp.sum(slots) <= 47 * slots.size]


def _appointments(durations):
    ball = wd.WassersteinBall(durations, 1, p=1, norm=1, support=wd.Box(lower=0))
    loss, day = _waiting([ball.xi[k] for k in range(ball.xi.size)], _amounts(durations))
    return _proven(wd.expectation(loss, ball), day)


def _plain_appointments(durations):
    losses, day = _waiting(durations.T, _amounts(durations))
    return cp.Problem(cp.Minimize(cp.mean(losses)), day).solve(cp.CLARABEL)


def nested(quick):
    """The premium is the radius times the steepest slope, which is that of the first period."""
    short, long, patients, n = (9, 13, 6, 3) if quick else (12, 52, 20, 20)
    demands = np.random.default_rng(0).uniform(5, 15, (n, short))
    ours, value = timed(_inventory, demands)
    theirs, listed = timed(_inventory, demands, method="conic")
    check_equal(value, listed, "all the pieces")
    against = f"all {2**short:,} pieces written out"
    yield Row(f"Inventory, {short} periods, n = {n}", ours, against, theirs, faster_by(20))

    durations = np.random.default_rng(0).uniform(30, 60, (n, patients))
    demands = np.random.default_rng(0).uniform(5, 15, (n, long))
    for work, robust, plain, data, premium in [
        (f"Inventory, {long} periods", _inventory, _plain_inventory, demands, 0.5 * 3 * long),
        (f"{patients} appointments", _appointments, _plain_appointments, durations, patients + 1),
    ]:
        (ours, value), (theirs, empirical) = timed(robust, data), timed(plain, data)
        check_equal(value, empirical + premium, "the closed form")
        yield Row(f"{work}, n = {n}", ours, "ERM in plain cvxpy", theirs, at_most(10))


CASES = {
    "recourse-rsome": Case(against_rsome, peer="rsome"),
    "recourse-samples": Case(many_samples),
    "nested-maxima": Case(nested),
}
