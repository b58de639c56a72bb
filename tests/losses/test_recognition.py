"""However a loss is spelt, it means what cvxpy would compute, or is refused."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp

import wdro_cvx as wd

RNG = np.random.default_rng(0)
SAMPLES, M = RNG.uniform(0.5, 2, size=(6, 4)), RNG.normal(size=(4, 4))
PARAMETER = cp.Parameter(4, value=RNG.normal(size=4))

PIECEWISE = {
    "dot": lambda xi, w: w @ xi + xi @ w + xi.T @ M @ w,
    "multiply": lambda xi, w: cp.sum(cp.multiply(w - 1, 2 * xi + 1)) / 3,
    "index": lambda xi, w: (
        xi[0] * w[1] - xi[::-2] @ w[[0, 3]] + cp.sum(xi[np.array([True, False] * 2)])
    ),
    "stack": lambda xi, w: (
        cp.hstack([xi, 1]) @ cp.hstack([w[0], w]) + cp.sum(cp.vstack([xi, w]), axis=0)[1]
    ),
    "reshape": lambda xi, w: cp.trace(
        cp.reshape(xi, (2, 2), order="C") @ cp.reshape(w, (2, 2), order="F")
    ),
    "diag": lambda xi, w: cp.sum(cp.diag(w) @ M @ xi) + cp.mean(cp.outer(xi, w)),
    "cumsum": lambda xi, w: cp.cumsum(xi) @ w + cp.diff(xi) @ w[1:] + cp.vdot(xi, w),
    "sparse": lambda xi, w: (sp.csr_array(np.triu(M)) @ xi) @ w,
    "parameter": lambda xi, w: cp.multiply(PARAMETER, xi) @ w + PARAMETER[0] * xi[1],
    "nested": lambda xi, w: 2 * cp.maximum(cp.abs(xi @ w) - 1, 3 * cp.neg(xi[0] - w[0])),
    "minima": lambda xi, w: -cp.min(cp.multiply(xi, w)) - 0.5 * cp.minimum(xi[0], w[1], 1),
    "norms": lambda xi, w: cp.norm1(xi - w) + cp.norm_inf(M @ xi + w),
    "largest": lambda xi, w: cp.sum_largest(xi - w, 2),
    "free terms": lambda xi, w: cp.pos(xi @ w + cp.sum_squares(w)) + cp.log_sum_exp(w),
}
GENERAL = {
    "softmax": lambda xi, w: cp.log_sum_exp(cp.multiply(xi, w)) + cp.exp(xi[0] - w[0]),
    "utility": lambda xi, w: (
        -cp.log(xi @ w) - cp.sqrt(xi @ w) + cp.inv_pos(xi @ w) + cp.power(xi @ w, 1.5)
    ),
    "entropy": lambda xi, w: (
        cp.sum(cp.kl_div(xi, w)) - cp.sum(cp.entr(xi + w)) - cp.geo_mean(xi + w)
    ),
    "norms": lambda xi, w: (
        cp.pnorm(xi - w, 3) + cp.quad_over_lin(xi - w, xi[0]) + cp.sum(cp.huber(xi - w))
    ),
}


def _plain_mean(loss, w):
    return np.mean([loss(cp.Constant(sample), w).value for sample in SAMPLES])


@pytest.mark.parametrize("name", PIECEWISE)
def test_piecewise_spellings(name):
    ball, w = wd.WassersteinBall(SAMPLES, 0.2, p=np.inf, norm=1), cp.Variable(4)
    problem = wd.Problem(
        cp.Minimize(wd.expectation(PIECEWISE[name](ball.xi, w), ball)), [cp.abs(w) <= 1]
    )
    # A convex loss is worst at a corner of the ℓ1 ball.
    corners = SAMPLES[:, None] + 0.2 * np.vstack([np.eye(4), -np.eye(4)])
    worst = [cp.maximum(*(PIECEWISE[name](cp.Constant(z), w) for z in each)) for each in corners]
    by_hand = cp.Problem(cp.Minimize(sum(worst) / 6), problem.constraints)
    assert problem.solve() == pytest.approx(by_hand.solve(cp.CLARABEL), rel=2e-6, abs=1e-7)
    assert "piecewise" in problem.explain()


@pytest.mark.parametrize("name", GENERAL)
def test_general_atoms_have_cvxpys_values_and_slopes(name):
    ball = wd.WassersteinBall(SAMPLES, 1e-5, p=np.inf, norm=np.inf, support=wd.Box(0.1, 3))
    w, loss = cp.Variable(4, nonneg=True, value=[0.3, 0.9, 0.2, 0.6]), GENERAL[name]
    certificate = wd.certify(wd.expectation(loss(ball.xi, w), ball))
    assert certificate.empirical == pytest.approx(_plain_mean(loss, w), rel=1e-9)
    gains = [
        abs(loss(cp.Constant(z + step), w).value - loss(cp.Constant(z), w).value)
        for z in SAMPLES
        for step in 1e-5 * np.eye(4)
    ]
    assert certificate.lower - certificate.empirical == pytest.approx(sum(gains) / 6, rel=1e-3)


@pytest.mark.filterwarnings("ignore:.*too many subexpressions")
def test_a_sum_of_two_thousand_terms_is_ordinary():
    rng = np.random.default_rng(0)
    samples, order = rng.normal(size=(3, 2000)), cp.Variable(2000, value=np.zeros(2000))
    ball, total = wd.WassersteinBall(samples, 0.5, p=1, norm=1), 0
    for j in range(2000):
        total += cp.abs(ball.xi[j] - order[j])
    risk = wd.expectation(total, ball)
    expected = np.abs(samples - np.median(samples, axis=0)).mean(axis=0).sum() + 0.5
    assert wd.Problem(cp.Minimize(risk)).solve() == pytest.approx(expected, rel=1e-6)


def _nested(xi, w):
    part = w[0]
    for k in range(300):
        part = cp.maximum(part, k * w[1])
    return xi[0] + part


@pytest.mark.parametrize(
    "loss, error, message",
    [
        (
            lambda xi, w: cp.normNuc(cp.diag(xi)),
            wd.UnsupportedLossError,
            r"normNuc.*SmoothLoss",
        ),
        (lambda xi, w: cp.sqrt(xi @ w), wd.UnsupportedLossError, "not convex in the decisions"),
        (lambda xi, w: (xi[0] - 1) * cp.square(w[0]), wd.UnsupportedLossError, "not convex"),
        (_nested, wd.UnsupportedLossError, "nested more than 200 deep"),
        (lambda xi, w: 1j * xi[0], wd.UnsupportedLossError, "complex"),
        (lambda xi, w: xi[0] * cp.Parameter(name="k"), wd.InvalidInputError, "k has no value"),
        (lambda xi, w: xi[0] + wd.WassersteinBall([0], 1).xi, wd.InvalidInputError, "another ball"),
        (lambda xi, w: lambda z: z, wd.InvalidInputError, "SmoothLoss"),
    ],
)
def test_refusals(loss, error, message):
    ball, w = wd.WassersteinBall(SAMPLES, 0.2), cp.Variable(4)
    with pytest.raises(error, match=message):
        wd.Problem(cp.Minimize(wd.expectation(loss(ball.xi, w), ball))).solve()


def test_a_draw_is_never_treated_as_a_number():
    ball, x = wd.WassersteinBall([1, 2], 0.1), cp.Variable()
    with pytest.raises(wd.InvalidInputError, match="stands for a random draw"):
        ball.xi.value = 1
    with pytest.raises(wd.InvalidInputError, match=r"use wd\.Problem"):
        cp.Problem(cp.Minimize(wd.expectation(cp.abs(x - ball.xi), ball))).solve()
