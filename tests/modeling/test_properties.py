from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import wdro_cvx as wd
from tests.random_problems import LinkProblem, PiecewiseProblem, QuadraticProblem, recipes
from tests.referees import assert_in_ball
from wdro_cvx.families.link.curves import Huber, Logistic, Square
from wdro_cvx.methods.working_set.curvature_bound import curvature_root

pytestmark = pytest.mark.filterwarnings("ignore::wdro_cvx.errors.SaturationWarning")


def close_to(value, unit=1.0):
    """The terms of these losses are of order 1, so a value near 0 is judged against that."""
    return pytest.approx(value, rel=1e-6, abs=1e-8 * unit)


def check_certificate(case, unit=1.0):
    value, certificate = case.problem.solve(), wd.certify(case.risk)
    bounds = case.problem.bounds
    assert case.problem.status == "optimal"
    assert bounds.proven
    assert certificate.proven
    assert bounds.lower <= value <= bounds.upper
    for end in (bounds.lower, certificate.lower, certificate.upper):
        assert end == close_to(value, unit)
    assert case.risk_under(certificate.worst_case) == close_to(certificate.lower, unit)
    assert_in_ball(case.ball, certificate.worst_case, case.labels)
    return value


@given(recipes)
@settings(max_examples=120)
def test_solution_is_certified_and_grows_with_the_radius(recipe):
    case = PiecewiseProblem(recipe)
    value = check_certificate(case)
    case.ball.radius *= 1.5
    assert case.problem.solve() >= value - 1e-7
    case.ball.radius = 0
    assert case.problem.solve() <= value + 1e-7


@given(recipes, st.sampled_from([1e-6, 1e6]))
@settings(max_examples=60)
def test_units_change_nothing(recipe, unit):
    value = PiecewiseProblem(recipe).problem.solve()
    assert check_certificate(PiecewiseProblem(recipe, unit), unit) == close_to(value * unit, unit)


@given(
    st.sampled_from([QuadraticProblem, LinkProblem]),
    st.integers(0, 10**6),
    st.sampled_from([1e-6, 1e6]),
)
@settings(max_examples=60)
def test_quadratic_and_link_losses_have_the_same_properties(family, seed, unit):
    case = family(seed)
    value = check_certificate(case)
    scaled = family(seed, unit)
    assert check_certificate(scaled, scaled.unit) == close_to(value * scaled.unit, scaled.unit)
    case.ball.radius *= 1.5
    assert case.problem.solve() >= value - 1e-7


DEGENERATE = {
    "normal": lambda rng, size: rng.normal(size=(160, size)),
    "integers": lambda rng, size: 1.0 * rng.integers(-2, 3, size=(160, size)),
    "duplicates": lambda rng, size: rng.normal(size=(3, size))[rng.integers(0, 3, 160)],
    "heavy tails": lambda rng, size: rng.standard_t(1.5, size=(160, size)),
    "one outlier": lambda rng, size: np.vstack([np.ones((159, size)), np.full((1, size), -50)]),
}


@given(
    recipes, st.sampled_from(sorted(DEGENERATE)), st.sampled_from(["none", "box", "half-open box"])
)
@settings(max_examples=50)
def test_working_set_agrees_with_the_conic_program(recipe, data, support):
    case = PiecewiseProblem(replace(recipe, support=support), points=DEGENERATE[data])
    exact = case.problem.solve(method="conic")
    assert case.problem.solve(method="working_set") == pytest.approx(exact, rel=2e-6, abs=2e-8)
    assert (case.problem.method, case.problem.status) == ("working_set", "optimal")
    assert case.problem.bounds.proven
    assert case.problem.bounds.lower <= exact + 1e-8 * (1 + abs(exact))


@given(st.integers(0, 10**6), st.sampled_from(sorted(DEGENERATE)))
@settings(max_examples=25)
def test_working_set_agrees_on_links(seed, data):
    problem = LinkProblem(seed, points=DEGENERATE[data], orders=[1, np.inf]).problem
    exact = problem.solve(method="conic")
    assert problem.solve(method="working_set") == pytest.approx(exact, rel=2e-6, abs=2e-8)
    assert problem.bounds.proven


@pytest.mark.parametrize("seed", range(12))
def test_a_predicted_start_changes_no_answer(seed):
    """The secant of a path leaves the cones wherever the weights shrink fast."""
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(25, 4))
    ball = wd.WassersteinBall(features, 1, y=np.sign(features[:, 0] + rng.normal(size=25)))
    loss = cp.pos(1 - ball.y * (ball.xi @ cp.Variable(4))) ** 2
    warm, cold = (wd.Problem(cp.Minimize(wd.expectation(loss, ball))) for _ in range(2))
    for ball.radius in (0.01, 0.1, 0.35, 0.3, 0.2):
        assert warm.solve(method="working_set") == close_to(cold.solve(method="conic"))


@given(
    st.integers(0, 10**6), st.sampled_from([Logistic(), Huber(0.7), Square(True), Square(False)])
)
@settings(max_examples=60)
def test_the_curvature_bound_lies_between_the_rows_and_their_tangent(seed, curve):
    rng = np.random.default_rng(seed)
    table, weights, r = rng.standard_t(2, (40, 3)), rng.random(40) / 20, 10 ** rng.uniform(-3, 0)
    margins = rng.normal(0, 2, 40)
    values, slopes, _ = curve.envelope(margins, 0.0)
    root = curvature_root(table, weights, *curve.strong_convexity(slopes), r)
    steps = rng.normal(size=(500, 3)) * 10 ** rng.uniform(-4, 2, (500, 1))
    moves = steps @ table.T
    excess = (curve.value(margins + moves) - values - slopes * moves) @ weights
    cone = r * np.linalg.norm(steps @ root.T, axis=1) - r**2 / 2
    assert (cone <= excess + 1e-14).all()
    assert cone.max() > 0
