"""Spectral risks, against closed forms, primal transport programs and cvxpy by hand."""

import cvxpy as cp
import numpy as np
import ot
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import wdro_cvx as wd
from tests.referees import LINE, X, assert_in_ball, certified, three_pieces
from tests.risks.referees import spectral_of, spectral_on_a_grid
from wdro_cvx.risks.assignment import assign

SPECTRUM = {"levels": [0.7, 0, 0.3, 0.9], "weights": [0.5, 0.2, 1, 0.3]}


@pytest.mark.parametrize("p, value", [(1, 2.15), (2, 2.111803)])
def test_reference_values(p, value):
    ball = wd.WassersteinBall([0, 1, 2, 3], 0.1, p=p)
    certificate = certified(wd.spectral(ball.xi, ball, levels=(0, 0.5), weights=(0.5, 0.5)), ball)
    assert certificate.upper == pytest.approx(value)
    assert certificate.empirical == pytest.approx(2)


@pytest.mark.parametrize(
    "write, function",
    [(lambda xi: -2 * xi, lambda x: -2 * x), (lambda xi: cp.maximum(3 * xi - 3, -xi),) * 2],
    ids=["affine", "two pieces"],
)
@pytest.mark.parametrize(
    "options",
    [
        {"p": 1, "support": wd.Box(-1.4, 3)},
        {"p": 2, "weights": [3, 1, 1, 0, 2]},
        {"p": 2, "support": wd.Box(-1.4, 3)},
        {"p": 3},
        {"p": np.inf},
    ],
)
def test_against_a_transport_program_on_a_grid(write, function, options):
    ball = wd.WassersteinBall(LINE, 0.4, **options)
    certificate = certified(wd.spectral(write(ball.xi), ball, **SPECTRUM), ball)
    grid, worst = np.linspace(-3, 3, 301), certificate.worst_case
    on_grid = spectral_on_a_grid(ball, grid, function(cp.Constant(grid)).value, **SPECTRUM)
    assert on_grid - 1e-6 <= certificate.upper <= on_grid + 2e-3
    losses = function(cp.Constant(worst.points[:, 0])).value
    assert spectral_of(losses, worst.weights, **SPECTRUM) == pytest.approx(certificate.upper)


@pytest.mark.parametrize(
    "write",
    [
        three_pieces,
        lambda xi: cp.logistic(xi[0] - xi[1]),
        lambda xi: cp.sum_squares(xi - 1),
        lambda xi: cp.log_sum_exp(cp.hstack([xi, -xi[0]])),
    ],
    ids=["piecewise", "link", "quadratic", "general"],
)
def test_every_family_takes_it(write):
    ball = wd.WassersteinBall(X, 0.3)
    loss = write(ball.xi)
    twice = wd.spectral(loss, ball, levels=[0.6, 0, 0.6, 0.9], weights=[0.5, 2, 0.5, 0])
    assert twice.value == pytest.approx(wd.cvar(loss, ball, level=0.6, mean_weight=2).value, 3e-6)
    mean = wd.Problem(cp.Minimize(wd.spectral(loss, ball, levels=[0], weights=[3]))).solve()
    assert mean == pytest.approx(3 * wd.expectation(loss, ball).value, 3e-6)
    certificate = wd.certify(wd.spectral(loss, ball, **SPECTRUM))
    assert certificate.proven
    assert certificate.lower == pytest.approx(certificate.upper, 2e-6)
    assert_in_ball(ball, certificate.worst_case)


@pytest.mark.parametrize(
    "method, options",
    [
        ("auto", {}),
        ("conic", {}),
        ("cutting_plane", {}),
        ("auto", {"support": wd.Box(lower=-1e3)}),
    ],
)
@pytest.mark.parametrize("is_rounded", [False, True], ids=["distinct", "ties"])
def test_a_portfolio_of_twelve_levels(method, options, is_rounded):
    rng, levels = np.random.default_rng(0), np.arange(12) / 12
    returns = rng.normal(np.linspace(0, 1, 4), np.linspace(1, 3, 4), (80, 4))
    returns = np.round(returns[rng.integers(40, size=80)]) if is_rounded else returns
    w, t = cp.Variable(4, nonneg=True), cp.Variable((12, 1))
    excess = cp.sum(cp.pos(-np.ones((12, 1)) @ cp.reshape(returns @ w, (1, 80), "C") - t), axis=1)
    spectrum = np.cumsum(1 / (1 - levels))
    premium = 0.1 * np.sqrt(np.mean(spectrum**2)) * cp.norm(w)
    by_hand = cp.sum(t) + excess @ (1 / (80 * (1 - levels))) + premium
    right = cp.Problem(cp.Minimize(by_hand), [cp.sum(w) == 1]).solve(
        cp.CLARABEL, canon_backend="SCIPY"
    )
    ball = wd.WassersteinBall(returns, 0.1, **options)
    risk = wd.spectral(-ball.xi @ w, ball, levels=levels, weights=np.ones(12))
    problem = wd.Problem(cp.Minimize(risk), [cp.sum(w) == 1])
    assert problem.solve(method=method) == pytest.approx(right, rel=2e-6)
    assert problem.status == "optimal"
    assert problem.bounds.proven


@settings(max_examples=15)
@given(st.integers(0, 2**32), st.integers(1, 40), st.integers(1, 8), st.integers(-9, 9))
def test_branches_are_shared_as_by_optimal_transport(seed, count, steps, decades):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(steps, count)).round(int(rng.integers(4)))
    mass, widths = rng.dirichlet(np.ones(count)), rng.dirichlet(np.ones(steps))
    plan, bound = assign(10.0**decades * values, mass, np.cumsum(widths[::-1])[::-1])
    right = 10 - ot.emd2(widths, mass, 10 - values)
    assert [np.vdot(plan, values), bound / 10.0**decades] == pytest.approx([right] * 2, abs=1e-9)
    assert plan.sum(axis=0) == pytest.approx(mass)
    assert plan.sum(axis=1) == pytest.approx(widths)


@pytest.mark.parametrize("decimals", [1, 9])
def test_many_points_that_no_order_suits(decimals):
    rng, factors = np.random.default_rng(0), np.arange(1.0, 7)[:, None]
    first, second = rng.normal(size=(2, 1500)).round(decimals)
    values = np.maximum(factors * first, factors * second + 0.3 * factors**2 - 1)
    mass, widths = np.full(1500, 1 / 1500), np.full(6, 1 / 6)
    plan, bound = assign(values, mass, 1 - np.arange(6) / 6)
    assert [np.vdot(plan, values), bound] == pytest.approx([-ot.emd2(widths, mass, -values)] * 2)


@pytest.mark.parametrize(
    "levels, weights, message",
    [
        ([0.5, 1], [1, 1], "below 1, such as 0.95, but entry 1"),
        ([-0.1], [1], "levels is negative"),
        ([0.5], [-1], "weights is negative"),
        ([0.5], [0], "positive entry"),
        ([], [], "positive entry"),
        ([0.5, 0.9], [1], "one entry per level"),
        ([np.nan], [1], "NaN"),
    ],
)
def test_bad_spectra(levels, weights, message):
    ball = wd.WassersteinBall(LINE, 0.1)
    with pytest.raises(wd.InvalidInputError, match=message):
        wd.spectral(ball.xi, ball, levels=levels, weights=weights)
