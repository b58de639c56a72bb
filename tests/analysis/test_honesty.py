"""The analyses take any variable and any units, and say what is wrong with a fit."""

import cvxpy as cp
import numpy as np
import pytest
from sklearn.model_selection import ShuffleSplit

import wdro_cvx as wd
from wdro_cvx.errors import AccuracyWarning

# Each attribute, with the diagonal that is nearest to the samples' medians (1, 1) under it.
ATTRIBUTES = {
    "nonneg": (True, [1, 1]),
    "nonpos": (True, [0, 0]),
    "pos": (True, [1, 1]),
    "neg": (True, [0, 0]),
    "complex": (True, [1, 1]),
    "imag": (True, [0, 0]),
    "symmetric": (True, [1, 1]),
    "diag": (True, [1, 1]),
    "PSD": (True, [1, 1]),
    "NSD": (True, [0, 0]),
    "hermitian": (True, [1, 1]),
    "boolean": (True, [1, 1]),
    "integer": (True, [1, 1]),
    "sparsity": (([0, 0], [0, 1]), [1, 0]),
    "bounds": ([-1, 0.5], [0.5, 0.5]),
}
POINTS = np.array([[0.0, 1], [1, 2], [2, 0]])


@pytest.mark.filterwarnings("ignore:Reading from a sparse")
@pytest.mark.parametrize("attribute", cp.Variable().attributes)
def test_every_attribute_of_a_variable(attribute):
    setting, best = ATTRIBUTES[attribute]
    ball, x = wd.WassersteinBall(POINTS, 0.1, p=1, norm=1), cp.Variable(2)
    matrix = cp.Variable((2, 2), **{attribute: setting})
    real = cp.real(matrix) if matrix.is_complex() else matrix
    risk = wd.expectation(cp.norm1(ball.xi - x), ball)
    problem = wd.Problem(cp.Minimize(risk), [x == cp.diag(real)])
    plain = np.abs(POINTS - best).sum(axis=1).mean()

    path = wd.radius_path(problem, [0.1, 0.2], test=POINTS)
    assert path.values == pytest.approx([plain + 0.1, plain + 0.2], rel=1e-5)
    assert np.diag(path.decisions[1][matrix]).real == pytest.approx(best, abs=1e-4)
    assert path.to_frame().shape == (2, 4 + 2 + 4)
    assert wd.compare(problem).erm.worst_case == pytest.approx(plain + 0.1, rel=1e-5)


@pytest.mark.filterwarnings("ignore:Reading from a sparse")
@pytest.mark.parametrize("attribute", [{"diag": True}, {"sparsity": ([0, 1], [0, 1])}])
def test_a_sparse_variable_inside_the_loss_is_like_a_vector(attribute):
    def results(variable, diagonal):
        ball = wd.WassersteinBall(np.random.default_rng(0).normal(size=(21, 2)), 0.1, p=1, norm=1)
        risk = wd.expectation(cp.norm1(ball.xi - diagonal), ball)
        problem = wd.Problem(cp.Minimize(risk))
        path = wd.radius_path(problem, [0.1, 0.2])
        radius = wd.calibrate_radius(
            problem, cv=ShuffleSplit(2, test_size=20, random_state=0)
        ).radius
        return [*path.values, radius, wd.uniform_radius(risk, path.decisions)]

    matrix, vector = cp.Variable((2, 2), **attribute), cp.Variable(2)
    assert results(matrix, cp.diag(matrix)) == pytest.approx(results(vector, vector), rel=1e-3)


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_compare_names_the_robust_constraint_that_erm_breaks(unit):
    ball, x = wd.WassersteinBall(unit * np.arange(10.0), unit * 0.1, p=1), cp.Variable()
    binding = wd.cvar(ball.xi - unit * x, ball, level=0.8) <= 0
    problem = wd.Problem(cp.Minimize(x), [x >= 0, binding])
    result = wd.compare(problem)
    assert (result.erm.decision[x], result.robust.decision[x]) == pytest.approx((8.5, 9), rel=1e-5)
    assert (result.erm.broken, result.robust.broken) == ([binding], [])
    assert "The ERM decision breaks the robust constraint cvar(" in str(result)
    assert "&lt;=" in result._repr_html_()
    assert "breaks" not in str(wd.compare(wd.Problem(cp.Minimize(x), [x >= 9.5, binding])))


def test_a_local_optimum_is_marked_as_unproven():
    theta, ball = cp.Variable(value=0.5), wd.WassersteinBall(np.linspace(-1, 1, 8), 0.1)
    loss = wd.SmoothLoss(lambda t, xi: (t**2 - 1) ** 2 + xi[:, 0], theta)
    problem = wd.Problem(cp.Minimize(wd.expectation(loss, ball)))
    comparison, path = wd.compare(problem), wd.radius_path(problem, [0.1])
    assert not comparison.robust.proven and "robust column is not proven" in str(comparison)
    assert not path.proven.any() and "1 of 1 fits are not proven" in str(path)


def test_a_fit_that_stops_early_warns_and_is_marked():
    rng, w = np.random.default_rng(0), cp.Variable(5)
    ball = wd.WassersteinBall(rng.normal(size=(40, 5)), 0.1, y=rng.normal(size=40))
    problem = wd.Problem(cp.Minimize(wd.expectation(cp.abs(ball.xi @ w - ball.y), ball)))
    assert wd.radius_path(problem, [0, 0.1]).proven.all()
    hurried = {"solve_options": {"method": "cutting_plane", "time_limit": 0}}
    with pytest.warns(AccuracyWarning, match="2 of 2 fits stopped short"):
        assert not wd.radius_path(problem, [0.1, 0.2], **hurried).proven.any()
    with pytest.warns(AccuracyWarning, match="stopped short"):
        assert "robust is user_limit" in str(wd.compare(problem, **hurried))


def _in_units(length, money):
    """Figures of each analysis, brought back to units of 1."""
    demand = np.random.default_rng(0).uniform(0, 1, 63)  # odd counts, so medians are unique
    ball = wd.WassersteinBall(length * demand[:45], length * 0.05, support=wd.Box(0, 9 * length))
    order = cp.Variable()
    risk = wd.expectation(money / length * cp.abs(ball.xi - order), ball)
    problem, test = wd.Problem(cp.Minimize(risk)), length * demand[45:]
    comparison = wd.compare(problem, test=test, shifts=[length * 0.1])
    order.value = 0.4 * length
    return [
        *comparison.to_frame().to_numpy().ravel() / money,
        wd.calibrate_radius(problem, cv=ShuffleSplit(2, test_size=20, random_state=0)).radius
        / length,
        wd.uniform_radius(risk, [{order: 0.3 * length}, {order: 0.6 * length}]) / length,
        wd.critical_radius(risk) / length,
    ]


@pytest.mark.parametrize("units", [(1e-9, 1e9), (1e9, 1e-9)])
def test_no_analysis_depends_on_the_units(units):
    assert _in_units(*units) == pytest.approx(_in_units(1, 1), rel=2e-3)


def test_a_row_with_no_weight_changes_no_radius():
    def radii(samples, weights):
        ball = wd.WassersteinBall(samples, 0, p=1, weights=weights)
        problem = wd.Problem(cp.Minimize(wd.expectation(cp.abs(ball.xi), ball)))
        found = wd.calibrate_radius(problem, block="auto", cv=2)
        return [found.radius, *wd.tune_radius(problem, cv=2).radii]

    samples = np.random.default_rng(0).normal(size=30)
    padded = radii(np.append(samples, 1e200), np.arange(31) < 30)
    assert padded == pytest.approx(radii(samples, None))
