"""Vector risks, suprema and values at risk at fixed decisions, and their certificates."""

import pickle

import cvxpy as cp
import numpy as np
import pytest

import wdro_cvx as wd
from tests.referees import X, assert_in_ball, distances, grid_worst_case, square_grid

A = np.array([[1.0, 2], [-3, 0.5], [0, -1]])
GRID = np.vstack([X, square_grid(-1, 1, 41)])


def test_each_entry_takes_its_own_worst_case():
    ball = wd.WassersteinBall([[1.0, 2]], 0.5, p=1, norm=1)
    risk = wd.expectation(cp.multiply([1, -1], ball.xi), ball)
    assert risk.value == pytest.approx([1.5, -1.5])
    assert [each.upper for each in wd.certify(risk)] == pytest.approx([1.5, -1.5])
    assert risk[1].value == pytest.approx(-1.5)
    assert pickle.loads(pickle.dumps(risk)).value == pytest.approx([1.5, -1.5])
    with pytest.raises(wd.InvalidInputError, match=r"risk\[0\]"):
        wd.critical_radius(risk)


@pytest.mark.parametrize("p, support", [(1, None), (3, None), (np.inf, None), (2, wd.Box(-1, 1))])
def test_a_matrix_of_risks_is_its_entries_in_row_major_order(p, support):
    ball, x = wd.WassersteinBall(X, 0.3, p=p, support=support), cp.Variable(3)
    x.value = np.array([0.5, -1, 2])
    rows = cp.multiply(x, A @ ball.xi)
    loss = cp.vstack([rows - 1, cp.abs(rows - x) + cp.pos(ball.xi[0])])
    risk = wd.cvar(loss, ball, level=0.7, mean_weight=0.5)
    scalars = [wd.cvar(loss[at], ball, level=0.7, mean_weight=0.5) for at in np.ndindex(2, 3)]
    expected = np.reshape([each.value for each in scalars], (2, 3))
    assert risk.value == pytest.approx(expected)
    assert [each.lower for each in wd.certify(risk)] == pytest.approx(expected.ravel())


LOSSES = {
    "affine": lambda m, xi: xi[0] - 2 * xi[1],
    "pieces": lambda m, xi: m.abs(xi[0] - 0.3) + m.maximum(xi[1], -2 * xi[0]),
    "concave": lambda m, xi: 1 - m.square(xi[0] - 0.5) - m.abs(xi[1] + 0.25),
    "smooth": lambda m, xi: m.exp(xi[0]) - xi[1],
}


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize(
    "options",
    [{"p": 1}, {"p": np.inf, "norm": np.inf}, {"scale": [2, 0]}, {"radius": 0}],
    ids=["everywhere", "local", "pinned", "samples"],
)
def test_the_supremum_on_a_box_against_a_grid(name, options):
    ball = wd.WassersteinBall(X, **{"radius": 0.2, "support": wd.Box(-1, 1)} | options)
    nearest = distances(ball, GRID).min(axis=0)
    is_local = ball.p == np.inf or not ball.radius
    reached = nearest <= ball.radius + 1e-9 if is_local else nearest < np.inf
    certificate = wd.certify(wd.supremum(LOSSES[name](cp, ball.xi), ball))
    assert certificate.upper == pytest.approx(LOSSES[name](np, GRID[reached].T).max(), abs=1e-5)
    assert certificate.lower == pytest.approx(certificate.upper, abs=1e-5)
    assert certificate.proven
    if ball.radius:
        assert_in_ball(ball, certificate.worst_case)


def test_the_supremum_on_curved_and_open_supports():
    disc = wd.WassersteinBall(X, 0.01, support=wd.Ellipsoid(0, 2))
    assert wd.supremum(A @ disc.xi, disc).value == pytest.approx(2 * np.linalg.norm(A, axis=1))
    assert wd.supremum(cp.sum_squares(disc.xi - [1, 0]), disc).value == pytest.approx(9)
    wedge = wd.WassersteinBall(X, 0.01, support=wd.Polytope([[1, 1], [1, -1]], [2, 2]))
    assert wd.supremum(cp.hstack([wedge.xi[0], wedge.xi[1]]), wedge).value == pytest.approx(
        [2, np.inf]
    )
    plane = wd.WassersteinBall(X, 0.01)
    peak = wd.certify(wd.supremum(3 - cp.sum_squares(plane.xi - 50), plane))
    assert (peak.upper, peak.proven) == (pytest.approx(3, abs=1e-4), True)
    for loss in plane.xi[0], cp.square(plane.xi[0]):
        with pytest.raises(wd.InfiniteRiskError):
            wd.certify(wd.supremum(loss, plane))


def test_a_small_slope_beside_large_terms_is_still_unbounded():
    ball, x = wd.WassersteinBall(X, 0.1), cp.Variable(2)
    x.value = np.array([1e-9, 1e9])
    rows = cp.hstack([x[0] * ball.xi[0] - x[1], (x[0] - 1e-18 * x[1]) * ball.xi[0] - 1])
    assert wd.supremum(rows, ball).value == pytest.approx([np.inf, -1])


def test_the_supremum_flips_a_label_however_small_the_radius():
    ball = wd.WassersteinBall([1.0, 2], 1e-3, y=[1, 1], flip_cost=5, support=wd.Box(0, 3))
    certificate = wd.certify(wd.supremum(-ball.y * ball.xi, ball))
    assert certificate.upper == pytest.approx(3)
    assert_in_ball(ball, certificate.worst_case, np.ones(2))


@pytest.mark.parametrize(
    "p, radius, expected",
    [(1, 0.05, 8.5), (2, 0.05, 8 + 0.025**0.5), (np.inf, 0.05, 7.05), (1, 0, 7)],
)
def test_the_value_at_risk_of_ten_samples(p, radius, expected):
    ball = wd.WassersteinBall([*range(1, 10), 100], radius, p=p)
    certificate = wd.certify(wd.value_at_risk(ball.xi, ball, level=0.7))
    assert (certificate.lower, certificate.upper) == pytest.approx((expected, expected))
    assert (certificate.proven, certificate.empirical) == (True, 7)
    if radius:
        assert_in_ball(ball, certificate.worst_case)
        assert certificate.slope == pytest.approx({1: 10, 2: 10**0.5, np.inf: 1}[p], rel=2e-2)


def test_the_value_at_risk_of_a_curved_loss_is_an_honest_interval():
    ball = wd.WassersteinBall(X, 0.1, support=wd.Box(-1, 1))
    with pytest.warns(wd.AccuracyWarning, match="known only to lie in"):
        certificate = wd.certify(wd.value_at_risk(cp.sum_squares(ball.xi), ball, level=0.5))
    squares = np.square(GRID).sum(axis=1)
    assert certificate.empirical < certificate.lower < certificate.upper
    assert grid_worst_case(ball, GRID, 1.0 * (squares > certificate.upper)) <= 0.5
    assert_in_ball(ball, certificate.worst_case)
