"""Two-stage losses, against programs that list every outcome or every piece."""

import pickle
from itertools import product

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from cvxpy.transforms.partial_optimize import partial_optimize
from hypothesis import given, settings
from hypothesis import strategies as st

import wdro_cvx as wd
from wdro_cvx._backend.simplex import LinearPrograms
from wdro_cvx.families.recourse import atom, oracle, search

pytestmark = pytest.mark.filterwarnings("ignore::wdro_cvx.errors.SaturationWarning")


@pytest.fixture
def generated(monkeypatch):
    """A second stage stays a linear program, however few its pieces."""
    monkeypatch.setattr(atom, "_FEW_VERTICES", 0)


def solved(objective, constraints=(), **options):
    problem = wd.Problem(cp.Minimize(objective), list(constraints))
    problem.solve(**options)
    assert problem.status == "optimal" and problem.bounds.proven
    return problem


def network(stores, count, radius, **ball):
    rng = np.random.default_rng(0)
    places, demands = 10 * rng.random((stores, 2)), 20 * rng.beta(2, 3, (count, stores))
    distance = np.linalg.norm(places[:, None] - places, axis=2)
    ball = wd.WassersteinBall(
        demands, radius, **{"p": 1, "norm": 1, "support": wd.Box(0, 20)} | ball
    )
    stock = cp.Variable(stores, bounds=[0, 20])
    move, buy = cp.Variable((stores, stores), nonneg=True), cp.Variable(stores, nonneg=True)
    later = wd.recourse(
        cp.sum(cp.multiply(distance, move)) + 40 * cp.sum(buy),
        [stock + cp.sum(move, axis=0) - cp.sum(move, axis=1) + buy >= ball.xi],
        variables=[move, buy],
    )
    return 10 * cp.sum(stock), later, ball


@pytest.mark.parametrize(
    "stores, count, radius, level, optimum",
    [
        (4, 6, 0, 0, 417.767921),
        (4, 6, 5, 0, 617.767921),
        (4, 6, 0.5, 0.5, 483.246763),
        (6, 10, 5, 0, 774.084949),
    ],
)
@pytest.mark.parametrize("vertices", [0, 256])
def test_lot_sizing(stores, count, radius, level, optimum, vertices, monkeypatch):
    monkeypatch.setattr(atom, "_FEW_VERTICES", vertices)
    now, later, ball = network(stores, count, radius)
    risk = wd.cvar(later, ball, level=level) if level else wd.expectation(later, ball)
    assert solved(now + risk).value == pytest.approx(optimum, rel=1e-6)


def test_the_certificate_holds_outcomes_that_anyone_can_evaluate():
    now, later, ball = network(6, 10, 12)
    solved(now + (risk := wd.expectation(later, ball)))
    certificate = wd.certify(risk)
    worst = certificate.worst_case
    assert certificate.proven
    assert worst.weights @ [*map(later.solve, worst.points)] == pytest.approx(certificate.upper)
    assert worst.weights @ np.abs(worst.points - ball.samples[worst.origin]).sum(1) <= 12 + 1e-9


class Random:
    """A second stage with equalities, free variables, maxima and ξ times the first stage."""

    def __init__(self, seed, *, is_complete=True):
        self.rng = rng = np.random.default_rng(seed)
        self.samples, self.is_complete = rng.uniform(1, 3, (3, 2)), is_complete
        self.W, self.T, self.H = rng.normal(size=(3, 3)), *rng.normal(size=(2, 3, 2))
        self.costs, self.mixed = rng.uniform(0.2, 2, 3), rng.normal(size=(3, 2)) * (seed % 2)

    def stage(self, x, xi, units=(1, 1, 1)):
        """In ``units`` of y, of the rows and of the cost."""
        y, rest = cp.Variable(3, nonneg=True), cp.Variable(3)
        made, short = cp.multiply(units[0], y), cp.multiply(units[0], rest)
        needed = self.T @ xi - self.H @ x + self.mixed @ cp.multiply(x, xi) / 3
        gap = cp.multiply(units[1], self.W @ made + short - needed)
        rows = [gap[:2] >= 0, gap[2] == 0, made <= 5] + [short <= 4] * (not self.is_complete)
        return units[2] * (self.costs @ made + 3 * cp.norm1(short)), rows, [y, rest]

    def loss(self, x, xi, units=(1, 1, 1)):
        cost, rows, own = self.stage(x, xi, units)
        return wd.recourse(cost, rows, variables=own)

    def by_corners(self, x, limits, radius, p, share):
        """Each coordinate stays or goes as far as it can. The CVaR of the worst ``share``."""
        multiplier, t, s, rows = cp.Variable(nonneg=True), cp.Variable(), cp.Variable(3), []
        for i, sample in enumerate(self.samples):
            near = [(max(z - radius, 0), min(z + radius, 4)) for z in sample]
            for point in product(*(near if p > 1 else [(0, z, 4) for z in sample])):
                cost, own, _ = self.stage(x, np.array(point))
                charge = multiplier * np.abs(point - sample).sum() * (p == 1)
                rows += [*own, s[i] >= t + (cost - t) / share - charge, s[i] >= t]
        risk = multiplier * radius + cp.mean(s)
        return cp.Problem(cp.Minimize(cp.sum(x) / 2 + risk), rows + limits).solve(cp.HIGHS)


@settings(max_examples=6)
@given(st.integers(0, 10**6))
def test_against_every_corner_in_any_units(seed):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(atom, "_FEW_VERTICES", 256 * (seed % 5 < 2))
        model = Random(seed, is_complete=seed % 3 > 0)
        p, radius, share, integer = (
            model.rng.choice(each) for each in ([1, 1, np.inf], [0.1, 0.7, 2], [1, 0.5], [0, 0, 1])
        )
        x = cp.Variable(2, integer=bool(integer))
        expected = model.by_corners(x, [cp.abs(x) <= 3], radius, p, share)
        data, cost, *units = 10.0 ** model.rng.integers(-9, 10, (4, 3))
        ball = wd.WassersteinBall(
            model.samples * data[:2],
            radius,
            p=p,
            norm=p,
            scale=data[:2],
            support=wd.Box(0, 4 * data[:2]),
        )
        risk = wd.cvar(model.loss(x, ball.xi / data[:2], (*units, cost[0])), ball, level=1 - share)
        arguments = cost[0] * cp.sum(x) / 2 + risk, [cp.abs(x) <= 3]
        if expected == np.inf:
            with pytest.raises(wd.InfiniteRiskError, match="No decision"):
                solved(*arguments)
        else:
            assert solved(*arguments).value / cost[0] == pytest.approx(expected, rel=3e-6)


SUPPORTS = {
    "none": None,
    "box": wd.Box(0, 4),
    "orthant": wd.Box(lower=0),
    "polytope": wd.Polytope([[1, 1], [-1, 0], [0, -1]], [6.5, 0, 0]),
    "cone": wd.Polytope([[1, -4], [-4, 1]], [0, 0]),
    "ellipsoid": wd.Ellipsoid([2, 2], 1.6),
}
INSIDE = {
    "none": lambda z: [],
    "box": lambda z: [z >= 0, z <= 4],
    "polytope": lambda z: [z >= 0, cp.sum(z, axis=1) <= 6.5],
    "cone": lambda z: [z <= 4 * z[:, ::-1]],
    "ellipsoid": lambda z: [cp.norm(z - 2, axis=1) <= 1.6],
}


@pytest.mark.filterwarnings("ignore::wdro_cvx.errors.AccuracyWarning")
@pytest.mark.parametrize(
    "p, norm, support, closes",
    [
        (1, 1, "none", True),
        (1, 1, "orthant", True),
        (1, 2, "none", True),
        (1, np.inf, "none", True),
        (2, 2, "none", True),
        (3, 1, "none", True),
        (2, 2, "box", True),
        (1, 2, "box", False),
        (3, 2, "orthant", False),
        (np.inf, 2, "polytope", False),
        (1, 1, "cone", False),
        (2, 2, "ellipsoid", False),
    ],
)
def test_any_ball_is_bounded_by_the_listed_pieces(p, norm, support, closes, monkeypatch):
    model, x = Random(3), cp.Variable(2, bounds=[-3, 3])
    ball = wd.WassersteinBall(model.samples, 0.8, p=p, norm=norm, support=SUPPORTS[support])

    def problem():
        y = cp.Variable(3, nonneg=True)
        needed = model.T @ ball.xi - model.H @ x + model.mixed @ cp.multiply(x, ball.xi) / 3
        later = wd.recourse(model.costs @ y, [np.abs(model.W) @ y >= needed + 3], variables=[y])
        return wd.Problem(cp.Minimize(cp.sum_squares(x) + wd.expectation(later, ball)))

    exact = (listed := problem()).solve()
    monkeypatch.setattr(atom, "_FEW_VERTICES", 0)
    (found := problem()).solve()
    assert (listed.method, found.method, found.bounds.proven) == ("conic", "decomposition", True)
    assert found.bounds.lower - 2e-6 * exact <= exact <= found.bounds.upper + 2e-6 * exact
    assert found.bounds.upper - found.bounds.lower <= (2e-6 if closes else 0.05) * exact


def test_an_open_gap_is_no_worse_than_an_affine_rule(monkeypatch):
    monkeypatch.setattr(search, "_LOOK", 0)
    monkeypatch.setattr(search, "_boxes", lambda transport: 0)
    now, later, ball = network(6, 10, 5)
    problem = wd.Problem(cp.Minimize(now + wd.expectation(later, ball)))
    monkeypatch.setattr(oracle.RecourseOracle, "_without_search", lambda *_: np.full(10, np.inf))
    with pytest.warns(wd.AccuracyWarning, match="could only be placed"):
        problem.solve()
    assert problem.bounds.proven
    assert problem.bounds.lower == pytest.approx(774.084949, rel=1e-6)
    assert problem.bounds.upper <= 785.3455  # RSOME's


def inventory(periods, **ball):
    demands = np.random.default_rng(0).uniform(5, 15, (20, periods))
    ball, orders = (
        wd.WassersteinBall(demands, 0.5, p=1, norm=1, **ball),
        cp.Variable(periods, nonneg=True),
    )
    stock = cp.cumsum(orders - ball.xi)
    return wd.expectation(cp.sum(cp.maximum(stock, -3 * stock)) + 0.1 * cp.sum(orders), ball), []


def appointments(count):
    durations = np.random.default_rng(0).uniform(30, 60, (20, count))
    ball = wd.WassersteinBall(durations, 1, p=1, norm=1, support=wd.Box(lower=0))
    slots, waits = cp.Variable(count, nonneg=True), [0]
    for k in range(count):
        waits.append(cp.pos(waits[-1] + ball.xi[k] - slots[k]))
    return wd.expectation(sum(waits) + waits[-1], ball), [cp.sum(slots) <= 47 * count]


@pytest.mark.parametrize(
    "model, size, optimum",
    [
        (inventory, 12, 127.402441),
        (inventory, 24, 373.700127),
        (appointments, 4, 30.696771),
        (appointments, 8, 70.425421),
    ],
)
def test_nested_maxima_have_no_limit(model, size, optimum):
    assert solved(*model(size)).value == pytest.approx(optimum, rel=1e-6)


def test_pieces_that_can_be_listed_still_have_a_finite_program():
    problem = solved(*inventory(9))
    assert problem.method == "decomposition"
    assert problem.to_cvxpy().solve(cp.HIGHS) == pytest.approx(problem.value, rel=1e-6)
    with pytest.raises(wd.UnsupportedLossError, match="no exact finite program"):
        solved(*inventory(13)).to_cvxpy()


@pytest.mark.parametrize("k", [9, 9.25])
def test_a_sum_of_the_largest_of_many(k):
    samples = np.random.default_rng(0).normal(size=(3, 24))
    ball = wd.WassersteinBall(samples, 0.1, p=np.inf, norm=np.inf)
    expected = np.mean([cp.sum_largest(each + 0.1, k).value for each in samples])
    assert wd.expectation(cp.sum_largest(ball.xi, k), ball).value == pytest.approx(expected)


def test_a_second_stage_is_a_loss_like_any_other(generated):
    """In a maximum, a sum and a constraint, and with a convex right-hand side."""
    samples, x, y = (
        np.array([[1.0, 3], [2, 1], [4, 2]]),
        cp.Variable(2),
        cp.Variable(2, nonneg=True),
    )
    ball = wd.WassersteinBall(samples, 0.4, p=1, norm=1, support=wd.Box(0, 5))
    price, values = cp.Parameter(nonneg=True, value=2), []
    needed = cp.hstack([ball.xi[0] + cp.square(x[0]) / 9, cp.abs(ball.xi[1] - 2)]) - x
    for short in (
        wd.recourse(price * cp.sum(y), [y >= needed], variables=[y]),
        price * cp.sum(cp.pos(needed)),
    ):
        risk = wd.expectation(cp.maximum(short, 1) + short / 2 + ball.xi @ x / 9, ball)
        problem = wd.Problem(cp.Minimize(cp.sum(x) + risk), [wd.cvar(short, ball, level=0.5) <= 4])
        values.append([problem.solve() for price.value in (2, 3)])
    assert values[0] == pytest.approx(values[1], rel=3e-6)


def test_a_label_may_flip(generated):
    ball = wd.WassersteinBall([-1.0, 0.5, 2, -0.2], 0.3, p=1, y=[-1, 1, 1, 1], flip_cost=0.8)
    w, slack = cp.Variable(), cp.Variable(nonneg=True)
    hinge = wd.recourse(slack, [slack >= 1 - ball.y * ball.xi * w], variables=[slack])
    expected = solved(wd.expectation(cp.pos(1 - ball.y * ball.xi * w), ball)).value
    assert solved(wd.expectation(hinge, ball)).value == pytest.approx(expected, rel=2e-6)


@pytest.mark.parametrize("sense", [cp.Minimize, cp.Maximize])
def test_partial_optimize_means_the_same(sense):
    ball, x, y = (
        wd.WassersteinBall([8.0, 10, 12], 0.5, p=1),
        cp.Variable(),
        cp.Variable(nonneg=True),
    )
    sign = 1 if sense is cp.Minimize else -1
    later = sign * partial_optimize(cp.Problem(sense(sign * 4 * y), [x + y >= ball.xi]), [y])
    assert solved(x + wd.expectation(later, ball)).value == pytest.approx(12 + 2)


def test_a_relaxation_may_be_unbounded_where_the_problem_is_not(generated):
    w, y = cp.Variable(nonneg=True), cp.Variable()
    for radius, status in (3, "optimal"), (1, "unbounded"):
        ball = wd.WassersteinBall([1.0, 2, 3], radius, p=1)
        later = wd.recourse(y, [y >= 1 - ball.xi * w], variables=[y])
        problem = wd.Problem(cp.Minimize(wd.expectation(later, ball)))
        assert problem.solve() == pytest.approx(1 if radius == 3 else -np.inf)
        assert (problem.status, problem.bounds.proven) == (status, True)


def limited(ball, most):
    x, y = cp.Variable(2, bounds=[0, most]), cp.Variable(2, bounds=[0, 1])
    return x, y, wd.recourse(cp.sum(y) / 2, [x + y >= ball.xi], variables=[y])


def test_a_second_stage_that_can_fail_constrains_the_first():
    frame = pd.DataFrame([[1.0, 2], [2, 3]], columns=["a", "b"])
    ball = wd.WassersteinBall(frame, 0.1, p=1, norm=1, support=wd.Box(0, [4, 5]))
    x, y, later = limited(ball, 9)
    risk = wd.expectation(later, ball)
    solved(cp.sum(x) + risk)
    assert x.value == pytest.approx([3, 4], rel=1e-6)
    assert later.solve(pd.Series({"b": 5, "a": 3.5})) == pytest.approx(0.75, rel=1e-5)
    assert y.value == pytest.approx([0.5, 1], rel=1e-5)
    assert (later.solve([4, 6]), y.value) == (np.inf, None)
    x.value = np.array([3, 3.9])
    with pytest.raises(wd.InfiniteRiskError, match=r"infeasible at xi=\[.* 5\.? *\]"):
        wd.certify(risk)


@pytest.mark.parametrize(
    "support, most", [(wd.Box(0, 5), 3), (None, 3), (None, np.inf), (None, 0.5)]
)
@pytest.mark.parametrize("p", [1, 2])
def test_if_nothing_helps_the_error_shows_an_outcome(support, most, p):
    ball = wd.WassersteinBall([[1.0, 2], [2, 3]], 0.1, p=p, norm=p, support=support)
    x, _, later = limited(ball, most)
    with pytest.raises(wd.InfiniteRiskError, match=r"No decision.*fails at xi=\["):
        solved(cp.sum(x) + wd.expectation(later, ball))


def test_other_causes_of_infeasibility_are_a_status():
    ball = wd.WassersteinBall([[1.0, 2], [2, 3]], 0.1, p=1, norm=1, support=wd.Box(0, 5))
    x, _, later = limited(ball, 9)
    for rows in [x >= 10], [wd.expectation(later, ball) <= -1]:
        problem = wd.Problem(cp.Minimize(wd.expectation(later, ball)), rows)
        assert (problem.solve(), problem.status) == (np.inf, "infeasible")


@pytest.mark.parametrize(
    "p, norm, support",
    [
        (1, 1, "none"),
        (1, 2, "cone"),
        (2, 2, "box"),
        (3, 1, "ellipsoid"),
        (np.inf, np.inf, "polytope"),
    ],
)
def test_uncertain_costs_are_the_least_of_the_vertices(p, norm, support):
    """Buy what is short at the cheaper of two prices: (3 − x)·min(ξ)."""
    samples, unit = np.array([[1.0, 2.5], [2, 1.5], [2.5, 2.6]]), 1e-8
    ball = wd.WassersteinBall(samples, 0.4, p=p, norm=norm, support=SUPPORTS[support])
    x, y = cp.Variable(bounds=[0, 3]), cp.Variable(2, nonneg=True)
    later = wd.recourse(unit * ball.xi @ y, [x + cp.sum(y) == 3], variables=[y])
    risk, points = wd.expectation(later, ball), cp.Variable(samples.shape)
    lengths = cp.hstack([cp.norm(move, norm) for move in points - samples])
    rows = [cp.norm(lengths, p) <= 0.4 * 3 ** (1 / p), *INSIDE[support](points)]
    price = cp.Problem(cp.Maximize(cp.mean(cp.min(points, axis=1))), rows).solve(cp.CLARABEL)
    problem = solved(unit * cp.square(x) + risk)
    assert problem.value / unit == pytest.approx(3 * price - price**2 / 4, rel=3e-6)
    certificate = wd.certify(risk)
    assert certificate.proven and certificate.lower == pytest.approx(certificate.upper, rel=2e-6)


def test_uncertain_costs_in_a_maximum_and_a_tail():
    ball = wd.WassersteinBall([[1.0, 2.5], [2, 1.5], [2.5, 2.6]], 0.4, p=np.inf, norm=np.inf)
    x, y = cp.Variable(bounds=[2, 3]), cp.Variable(2, nonneg=True)
    later = wd.recourse(ball.xi @ y, [cp.sum(y) >= x], variables=[y])
    risk = wd.cvar(cp.maximum(later, 3 * ball.xi[0] - 2), ball, level=1 / 3)
    assert solved(risk).value == pytest.approx((5.2 + 6.7) / 2, rel=1e-6)


def test_costs_and_sides_may_both_be_uncertain():
    ball = wd.WassersteinBall([[1.0, 2], [2, 3]], 0.5, p=np.inf, norm=np.inf)
    x, y = cp.Variable(value=1.0), cp.Variable(nonneg=True)
    later = wd.recourse(ball.xi[0] * y, [x + y >= ball.xi[1]], variables=[y])
    assert wd.expectation(later, ball).value == pytest.approx((1.5 * 1.5 + 2.5 * 2.5) / 2)


@pytest.mark.parametrize(
    "support", [wd.Box(0, 1, integer=True), wd.Points([*product((0, 1), repeat=3)])]
)
def test_outages_with_a_first_stage_of_whole_numbers(support, generated):
    samples, opened = np.array([[0, 0, 0], [0, 1, 0], [0, 0, 0.0]]), cp.Variable(3, boolean=True)
    ball = wd.WassersteinBall(samples, 0.4, p=1, norm=1, support=support)
    served, costs = cp.Variable(3, nonneg=True), np.array([1, 2, 4.0])
    later = wd.recourse(
        costs @ served + 30 * (1 - cp.sum(served)),
        [served <= cp.multiply(opened, 1 - ball.xi), cp.sum(served) <= 1],
        variables=[served],
    )
    points, values = np.array([*product((0, 1), repeat=3)]), []
    distances = np.abs(samples[:, None] - points).sum(axis=2)
    for choice in points:
        losses = np.where(choice * (1 - points), costs, 30).min(axis=1)
        duals = [(losses - m * (distances - 0.4)).max(axis=1).mean() for m in np.arange(181) / 6]
        values.append(2 * choice.sum() + min(duals))
    problem = solved(2 * cp.sum(opened) + wd.expectation(later, ball))
    assert problem.value == pytest.approx(min(values), rel=1e-6)


@pytest.mark.filterwarnings("ignore::wdro_cvx.errors.AccuracyWarning")
def test_a_time_limit_leaves_a_decision_with_honest_bounds(capsys):
    now, later, ball = network(10, 20, 10)
    problem = wd.Problem(cp.Minimize(now + wd.expectation(later, ball)))
    problem.solve(time_limit=0.2, verbose=True)
    assert (
        problem.bounds.proven and problem.bounds.lower <= 1382.9643 <= problem.bounds.upper + 1e-3
    )
    assert "upper" in capsys.readouterr().out


def test_a_problem_can_be_sent_to_a_worker():
    now, later, ball = network(6, 10, 5)
    problem = solved(now + wd.expectation(later, ball))
    assert pickle.loads(pickle.dumps(problem)).solve() == pytest.approx(problem.value, rel=1e-6)


def test_a_wrong_answer_of_the_simplex_is_not_used(monkeypatch):
    def wrong(*arguments, propose=LinearPrograms._propose, **options):
        found = propose(*arguments, **options)
        return found._replace(duals=found.duals * 1.001)

    now, later, ball = network(6, 10, 5)
    monkeypatch.setattr(LinearPrograms, "_propose", wrong)
    with pytest.raises(wd.SolverFailedError, match="passes our checks"):
        solved(now + wd.expectation(later, ball))


@pytest.mark.parametrize(
    "stage, message",
    [
        (lambda xi, x, y: (z := cp.Variable(integer=True), [z >= xi], [z]), "is integer"),
        (lambda xi, x, y: (z := cp.Variable(boolean=True), [z >= xi], [z]), "is boolean"),
        (lambda xi, x, y: (y, [y >= xi, cp.FiniteSet(y, [1, 2])], [y]), "FiniteSet"),
        (lambda xi, x, y: (cp.square(y), [y >= xi], [y]), "not a linear program"),
        (lambda xi, x, y: (-cp.abs(y), [y >= xi], [y]), "not a linear program"),
        (lambda xi, x, y: (x * y, [y >= xi], [y]), "not a linear program"),
        (lambda xi, x, y: (y, [xi * y >= 1], [y]), "not a linear program"),
        (lambda xi, x, y: (y, [y >= xi - cp.square(x)], [y]), "not convex"),
        (lambda xi, x, y: (-y, [y >= xi], [y]), "unbounded below"),
        (lambda xi, x, y: (y, [y >= x], [y]), "does not use ball.xi"),
        (lambda xi, x, y: (y, [y >= xi], []), "variables is empty"),
        (lambda xi, x, y: (y, [True], [y]), "constraints must be"),
        (lambda xi, x, y: (cp.hstack([y, y]), [y >= xi], [y]), "cost must be a scalar"),
    ],
)
def test_refusals(stage, message):
    ball = wd.WassersteinBall([1.0, 2], 0.1, p=1)
    cost, rows, own = stage(ball.xi, cp.Variable(), cp.Variable())
    with pytest.raises(wd.WDROError, match=message):
        solved(wd.expectation(wd.recourse(cost, rows, variables=own), ball))
