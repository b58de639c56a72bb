"""The loss that is solved is the loss that was written."""

import sys

import cvxpy as cp
import numpy as np
import pytest
from cvxpy.atoms.affine.wraps import nonneg_wrap
from cvxpy.atoms.quad_form import QuadForm
from cvxpy.transforms.partial_optimize import partial_optimize

import wdro_cvx as wd
from wdro_cvx.families.piecewise import structure
from wdro_cvx.losses import atoms
from wdro_cvx.losses.functions import Curve


def minimum(loss, ball, constraints=()):
    problem = wd.Problem(cp.Minimize(wd.expectation(loss, ball)), list(constraints))
    problem.solve()
    assert problem.bounds.proven
    return problem.value


@pytest.mark.parametrize(
    "loss",
    [
        lambda xi, w, k: cp.huber(xi - w, 1.345 * k),
        lambda xi, w, k: cp.abs(xi - w) + cp.huber(w - 3, k / 2),
        lambda xi, w, k: cp.abs(xi - w) + xi * cp.huber(3, k / 2),
        lambda xi, w, k: cp.power(cp.abs(xi - w), k),
        lambda xi, w, k: cp.abs(xi - w) + cp.power(cp.abs(w - 3), k),
        lambda xi, w, k: cp.abs(xi - w) + cp.pos((k - 1) * cp.square(w - 3)),
    ],
)
@pytest.mark.parametrize("is_callback", [False, True])
def test_a_parameter_stays_live_wherever_it_stands(loss, is_callback):
    ball, w = wd.WassersteinBall([-5.0, 0, 1, 8], 0.1, p=np.inf), cp.Variable()
    source = cp.Parameter(nonneg=True, value=2)
    k = cp.CallbackParam(lambda: source.value, nonneg=True) if is_callback else source
    problem = wd.Problem(cp.Minimize(wd.expectation(loss(ball.xi, w, k), ball)))
    assert [each.id for each in problem.parameters()] == [k.id]
    for source.value in 2, 1.5:
        worst = [
            cp.maximum(*(loss(z + d, w, source.value) for d in (-0.1, 0.1))) for z in ball.samples
        ]
        by_hand = cp.Problem(cp.Minimize(sum(worst) / 4)).solve(cp.CLARABEL)
        assert problem.solve() == pytest.approx(by_hand, rel=1e-5)


def test_a_parameter_in_a_variables_bounds_is_listed_and_live():
    ball, top = wd.WassersteinBall([1.0, 2, 3], 0.1, p=1), cp.Parameter(value=1.0)
    risk = wd.expectation(cp.abs(ball.xi - cp.Variable(bounds=[-10, 2 * top])), ball)
    assert [each.id for each in risk.robust_risk.parameters] == [top.id]
    problem = wd.Problem(cp.Minimize(risk))
    assert problem.solve() == pytest.approx(2 / 3 + 0.1)
    top.value = 0.25
    assert problem.solve() == pytest.approx(1.6)


ATTRIBUTES = {
    **dict.fromkeys(["nonneg", "nonpos", "pos", "neg", "symmetric", "diag", "PSD", "NSD"], True),
    **dict.fromkeys(["boolean", "integer", "complex", "imag", "hermitian"], True),
    "sparsity": ([0, 1], [1, 0]),
    "bounds": [-0.2, 0.4],
}


def test_every_attribute_of_a_variable_is_tried_below():
    assert cp.Variable().attributes.keys() <= ATTRIBUTES.keys()


@pytest.mark.filterwarnings("ignore:Reading from a sparse")
@pytest.mark.parametrize("name", ATTRIBUTES)
def test_a_variable_keeps_its_attribute(name):
    samples = np.random.default_rng(0).normal(0.3, 1, (5, 4))
    x = cp.Variable((2, 2), **{name: ATTRIBUTES[name]})
    entries = cp.vec(cp.real(x) + 2 * cp.imag(x) if x.is_complex() else x, order="C")
    by_hand = cp.Problem(cp.Minimize(sum(cp.norm1(z - entries) for z in samples) / 5))
    expected = by_hand.solve(cp.HIGHS if by_hand.is_mixed_integer() else cp.CLARABEL) + 0.1
    ball = wd.WassersteinBall(samples, 0.1, p=1, norm=1)
    assert minimum(cp.norm1(ball.xi - entries), ball) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("unit", [1, 1e-9])
def test_complex_numbers_are_exact_or_refused(unit):
    ball = wd.WassersteinBall([[3.0, 4]], 0.1)
    for loss in cp.abs(ball.xi[0] + 1j * unit * ball.xi[1]), cp.real(ball.xi[0] * (1j * unit)):
        with pytest.raises(wd.UnsupportedLossError, match="complex"):
            wd.certify(wd.expectation(loss, ball))
    risk = wd.expectation(cp.abs(cp.Constant(3 + 4j)) * ball.xi[0], ball)
    assert risk.value == pytest.approx(15.5)


@pytest.mark.parametrize(
    "loss, worst",
    [
        (lambda xi: xi[0] / xi[1], 2.1 / 3.9),
        (lambda xi: 1 / xi[1], -1 / 4.1),
        (lambda xi: cp.square(xi[0]) / (xi[1] + 1), -(1.9**2) / 3.1),
    ],
)
def test_a_denominator_may_be_negative(loss, worst):
    ball = wd.WassersteinBall([[-2.0, -4]], 0.1, p=np.inf, norm=np.inf)
    assert wd.expectation(loss(ball.xi), ball).value == pytest.approx(worst, rel=1e-6)


@pytest.mark.parametrize("atom", [cp.rel_entr, cp.kl_div, cp.quad_over_lin])
def test_zero_over_zero_is_zero(atom):
    ball, w = wd.WassersteinBall([[0.0, 0]], 0), cp.Variable(value=0.0)
    for pair in (ball.xi[0], ball.xi[1]), (ball.xi[0], w), (w, ball.xi[0]):
        assert wd.expectation(atom(*pair), ball).value == 0


def test_drawdown_is_a_maximum_of_affine_pieces():
    ball = wd.WassersteinBall([[0.1, -0.3, 0.1]], 0.05, p=1, norm=1)
    wealth = cp.cumsum(ball.xi)
    problem = wd.Problem(cp.Minimize(wd.expectation(cp.max(cp.cummax(wealth) - wealth), ball)))
    assert problem.solve() == pytest.approx(0.35)
    assert "6 affine pieces" in problem.explain()


@pytest.mark.parametrize(
    "support, factor",
    [
        (wd.Box(-0.1, 0.1), lambda xi: 1 + xi[0]),
        (wd.Box(-0.1, 0.1), lambda xi: (0.3 + 3 * xi[0]) / 0.3),
        (wd.Polytope([[-1, -1], [1, 0], [0, 1]], [0.1, 5, 5]), lambda xi: 1 + xi[0] + xi[1]),
        (wd.Box(-0.1, 0.1), lambda xi: 1 - 10 * xi[0]),
    ],
)
def test_the_sign_of_a_factor_follows_from_the_support(support, factor):
    samples = np.array([[-0.05, 0], [0, 0], [0.08, 0]])
    ball, x = wd.WassersteinBall(samples, 0.01, p=1, norm=1, support=support), cp.Variable(2)
    mean = wd.expectation(factor(ball.xi), ball).value
    loss = factor(ball.xi) * cp.sum_squares(x) + cp.sum(x)
    assert minimum(loss, ball) == pytest.approx(-0.5 / mean, rel=1e-5)
    with pytest.raises(wd.UnsupportedLossError, match="not convex"):
        minimum((factor(ball.xi) - 1.95) * cp.sum_squares(x), ball)


def test_partial_optimize_may_stand_in_a_loss():
    ball, x, t = wd.WassersteinBall([0.0, 1, 2], 0.1, p=1), cp.Variable(), cp.Variable()
    floor = cp.Parameter(value=0.0)
    size = partial_optimize(cp.Problem(cp.Minimize(t), [t >= x, t >= floor - x]), opt_vars=[t])
    loss = cp.abs(ball.xi - x) + 0.1 * size + 0.01 * cp.square(x)
    problem = wd.Problem(cp.Minimize(wd.expectation(loss, ball)))
    assert problem.solve() == pytest.approx(2 / 3 + 0.21, rel=1e-6)
    floor.value = 5
    assert problem.solve() == pytest.approx(2 / 3 + 0.51, rel=1e-6)


@pytest.mark.parametrize(
    "level, worst",
    [
        (lambda f: 0.5 * cp.abs(f) + 0.5 * cp.abs(f), 1.6),
        (lambda f: 0.5 * cp.pos(f) - 0.5 * -cp.pos(f), 1.6),
        (lambda f: cp.maximum(f, f), 1.6),
    ],
)
def test_shared_parts_are_read_once(level, worst):
    """As a tree, this loss has 2⁶⁰ leaves."""
    ball = wd.WassersteinBall([1.0, 2], 0.1, p=1)
    loss = ball.xi
    for _ in range(60):
        loss = level(loss)
        loss.is_nonneg()
    risk = wd.expectation(loss, ball)
    assert len(risk.name()) < 300
    assert risk.value == pytest.approx(worst)


def test_nesting_is_not_limited_by_pythons_stack():
    ball, x = wd.WassersteinBall([1.0, 2], 0.1, p=1), cp.Variable()
    loss = cp.abs(ball.xi - x)
    for _ in range(sys.getrecursionlimit() // 2):
        loss = cp.maximum(loss - 1e-3, -1.0)
    assert minimum(loss, ball) == pytest.approx(0.6 - 1e-3 * (sys.getrecursionlimit() // 2))


def test_a_quadratic_form_is_read_alike_in_any_units():
    form = np.array([[1, 0, 0], [0, 0, 1], [0, 1, 0.0]])
    for units in np.ones(3), np.array([1, 1e9, 1e9]), np.array([1e-9, 1e9, 1]):
        ball = wd.WassersteinBall([[1, 2, 3] * units], 0.1, scale=units)
        loss = QuadForm(ball.xi, form / np.outer(units, units))
        assert wd.certify(wd.expectation(loss, ball)).empirical == pytest.approx(13)


def test_terms_that_cancel_do_not_fail_the_check():
    ball = wd.WassersteinBall(1e9 + np.array([[0.0, 1], [2, 1]]), 0.5, p=1, norm=1)
    loss = cp.abs(0.1 * ball.xi[0] + 0.2 * ball.xi[0] - 0.3 * ball.xi[1])
    assert "piecewise" in wd.Problem(cp.Minimize(wd.expectation(loss, ball))).explain()


def test_a_wrong_structure_is_not_used(monkeypatch):
    ball, k = wd.WassersteinBall([1.0, 2], 0.5, p=1), cp.Parameter(value=1.0)
    problem = wd.Problem(cp.Minimize(wd.expectation(cp.maximum(ball.xi, -k * ball.xi), ball)))
    assert "piecewise" in problem.explain()
    # The piece that is dropped matters at no sample.
    monkeypatch.setattr(structure, "pieces", lambda loss, all=structure.pieces: all(loss)[:1])
    k.value = 3
    assert "structure:     piecewise" not in problem.explain()
    assert problem.solve() == pytest.approx(3, rel=1e-5)


def test_a_wrong_translation_is_refused(monkeypatch):
    ball = wd.WassersteinBall([1.0, 2], 0.5, p=np.inf)
    with pytest.raises(wd.UnsupportedLossError, match="values that cvxpy gives it"):
        wd.certify(wd.expectation(cp.abs(nonneg_wrap(ball.xi)), ball))
    monkeypatch.setattr(atoms, "_EXP", Curve("logistic"))
    with pytest.raises(wd.UnsupportedLossError, match="values that cvxpy gives it"):
        wd.certify(wd.expectation(cp.xexp(cp.abs(ball.xi)), ball))
