import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import wdro_cvx as wd
from tests.random_problems import PiecewiseProblem, recipes
from tests.referees import X, assert_in_ball, grid_worst_case, square_grid


@pytest.mark.parametrize("p, expected", [(1, 0.5228427), (2, 0.325)])
def test_half_space_reference(p, expected):
    ball = wd.WassersteinBall(X, 0.2, p=p)
    risk = wd.probability(cp.sum(ball.xi) >= 1, ball)
    certificate = wd.certify(risk)
    worst = certificate.worst_case
    assert risk.value == pytest.approx(expected, abs=1e-7)
    assert worst.weights @ (worst.points.sum(axis=1) >= 1) == pytest.approx(expected, abs=1e-7)
    assert (certificate.proven, certificate.attained, certificate.empirical) == (True, True, 0.2)
    assert_in_ball(ball, worst)


EVENTS = {
    "corner": (lambda xi: xi >= [0.5, 0.75], lambda z: (z >= [0.5, 0.75]).all(axis=1)),
    "wedge": (
        lambda xi: [xi[0] + xi[1] >= 1.5, xi[0] <= 0.75],
        lambda z: (z.sum(axis=1) >= 1.5) & (z[:, 0] <= 0.75),
    ),
    "union": (
        lambda xi: cp.maximum(xi[0] + xi[1], -2 * xi[1] - 0.5) >= 1.5,
        lambda z: (z.sum(axis=1) >= 1.5) | (z[:, 1] <= -1),
    ),
    "diamond": (
        lambda xi: cp.norm1(xi - [0.5, -0.75]) <= 0.25,
        lambda z: np.abs(z - [0.5, -0.75]).sum(axis=1) <= 0.25,
    ),
    "line": (lambda xi: [xi[0] >= 0.5, xi[0] <= 0.5], lambda z: z[:, 0] == 0.5),
}


@pytest.mark.parametrize("name", EVENTS)
@pytest.mark.parametrize("p, norm", [(1, 1), (2, 2), (3, np.inf), (np.inf, 2)])
def test_events_on_a_box_against_a_grid(name, p, norm):
    ball, grid = wd.WassersteinBall(X, 0.33, p=p, norm=norm, support=wd.Box(-1, 1)), None
    grid = np.vstack([X, square_grid(-1, 1, 65)])
    certificate = wd.certify(wd.probability(EVENTS[name][0](ball.xi), ball))
    expected = grid_worst_case(ball, grid, 1.0 * EVENTS[name][1](grid))
    assert expected - 1e-9 <= certificate.lower <= certificate.upper <= expected + 0.02
    assert certificate.proven
    assert_in_ball(ball, certificate.worst_case)


@given(recipes, st.integers(1, 3), st.sampled_from([1e-6, 1, 1e6]))
@settings(max_examples=60)
def test_polytopes_are_certified_in_any_units(recipe, faces, unit):
    values = []
    for case, factor in ((PiecewiseProblem(recipe), 1), (PiecewiseProblem(recipe, unit), unit)):
        rng, ball = np.random.default_rng(recipe.seed), case.ball
        normals, levels = rng.normal(size=(faces, ball.xi.size)), rng.normal(size=faces) * factor
        forms = (ball.y if recipe.flips else 1) * (normals @ ball.xi)
        certificate = wd.certify(wd.probability(forms >= levels + 0.5 * factor, ball))
        worst = certificate.worst_case
        found = worst.points @ normals.T * (worst.y[:, None] if recipe.flips else 1)
        inside = (found >= levels + (0.5 - 1e-10) * factor).all(axis=1)
        assert worst.weights @ inside == pytest.approx(certificate.upper, rel=1e-6, abs=1e-12)
        assert_in_ball(ball, worst, case.labels)
        values.append(certificate.upper)
    assert values[0] == pytest.approx(values[1], rel=1e-6, abs=1e-12)


@pytest.mark.parametrize("support", [wd.Box(-1, 1), wd.Ellipsoid(0, 1.2)])
def test_an_event_outside_the_support_never_happens(support):
    ball = wd.WassersteinBall(X, 5, support=support)
    assert wd.probability(cp.sum(ball.xi) >= 2.5, ball).value == 0


def test_a_cvar_constraint_keeps_its_chance():
    returns = np.random.default_rng(0).normal([0.05, 0.01], [0.1, 0.01], size=(200, 2))
    ball, w = wd.WassersteinBall(returns, 0.005), cp.Variable(2, nonneg=True)
    shortfall = -ball.xi @ w - 0.05
    constraints = [cp.sum(w) == 1, wd.cvar(shortfall, ball, level=0.9) <= 0]
    wd.Problem(cp.Maximize(w[0]), constraints).solve()
    assert 0.01 < wd.probability(shortfall >= 0, ball).value <= 0.1
    with pytest.raises(wd.UnsupportedLossError, match=r"wd\.cvar"):
        wd.Problem(cp.Minimize(wd.probability(shortfall >= 0, ball))).solve()


def test_a_fixed_probability_can_stand_in_a_problem():
    ball, x = wd.WassersteinBall(X, 0.2), cp.Variable()
    problem = wd.Problem(cp.Minimize(x), [x >= wd.probability(cp.sum(ball.xi) >= 1, ball)])
    assert problem.solve() == pytest.approx(0.325)


def test_what_is_no_event_is_refused():
    ball = wd.WassersteinBall(X, 0.2)
    for event in (ball.xi[0], [], ball.xi[0] == 1, True):
        with pytest.raises(wd.InvalidInputError, match="event must be an inequality"):
            wd.probability(event, ball)
    with pytest.raises(wd.UnsupportedLossError, match="affine functions"):
        wd.certify(wd.probability(cp.sum_squares(ball.xi) >= 1, ball))


@pytest.mark.parametrize("count", [3, 7, 49, 107])
@pytest.mark.parametrize("p, radius", [(1, 100), (2, 100), (np.inf, 100), (2, 0)])
def test_a_probability_stays_between_0_and_1(count, p, radius):
    rng = np.random.default_rng(count)
    ball = wd.WassersteinBall(rng.normal(size=count), radius, p=p, weights=rng.random(count))
    risk = wd.probability(ball.xi >= (1 if radius else -9), ball)
    certificate = wd.certify(risk)
    assert 1 - 1e-12 <= certificate.lower <= certificate.upper <= 1
    assert 1 - 1e-12 <= risk.value <= 1
    assert certificate.empirical <= 1


def test_a_union_of_thousands_of_half_spaces():
    rng = np.random.default_rng(0)
    samples, normals = rng.normal(size=(50, 3)), rng.normal(size=(5000, 3))
    sizes = np.linalg.norm(normals, axis=1)
    levels = sizes * rng.uniform(2.5, 4, 5000)
    ball = wd.WassersteinBall(samples, 0.05, p=1)
    nearest = np.sort(np.maximum((levels - samples @ normals.T) / sizes, 0).min(axis=1))
    expected = np.interp(0.05, np.cumsum(nearest) / 50, np.arange(1, 51) / 50)
    event = cp.max(normals @ ball.xi - levels) >= 0
    assert wd.probability(event, ball).value == pytest.approx(expected)


def test_an_event_that_multiplies_out_too_far_is_refused():
    ball = wd.WassersteinBall(np.zeros((1, 40)), 0.1)
    with pytest.raises(wd.UnsupportedLossError, match="multiplies out"):
        wd.certify(wd.probability(cp.abs(ball.xi) >= 1, ball))
