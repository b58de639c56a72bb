"""New data for the same problem, and samples that are matrices."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

import wdro_cvx as wd
from wdro_cvx.modeling import robust_risk

RNG = np.random.default_rng(0)
OLD, NEW = RNG.normal(0.02, 0.1, (12, 3)), RNG.normal(0.05, 0.2, (17, 3))
PATHS = RNG.normal(0.01, 0.1, (6, 4, 2))

RISKS = {
    "cvar": lambda ball, w: wd.cvar(-ball.xi @ w, ball, level=0.7),
    "squares": lambda ball, w: wd.expectation((ball.xi @ w - ball.y) ** 2, ball),
    "hinge": lambda ball, w: wd.expectation(cp.pos(1 - ball.y * (ball.xi @ w)), ball),
    "std": lambda ball, w: wd.std(-ball.xi @ w, ball, mean_weight=1),
    "spectral": lambda ball, w: wd.spectral(-ball.xi @ w, ball, levels=[0.2, 0.6], weights=[1, 1]),
    "vector": lambda ball, w: cp.sum(wd.cvar(cp.multiply(ball.xi, w), ball, level=0.7)),
}


def _problem(kind, ball):
    w = cp.Variable(3, nonneg=True)
    return wd.Problem(cp.Minimize(RISKS[kind](ball, w)), [cp.sum(w) == 1])


@pytest.mark.parametrize("kind", RISKS)
def test_an_updated_ball_answers_as_a_new_one(kind):
    """The old labels are all +1, which the new ones are not."""
    data = {"y": np.sign(NEW[:, 0]), "weights": np.arange(17.0)}
    ball = wd.WassersteinBall(OLD, 0.05, y=np.ones(12), weights=np.arange(1.0, 13))
    problem = _problem(kind, ball)
    before = problem.solve()
    ball.update(NEW, **data)
    right = _problem(kind, wd.WassersteinBall(NEW, 0.05, **data)).solve()
    assert problem.solve() == pytest.approx(right, rel=2e-6)
    assert problem.bounds.proven
    assert right != pytest.approx(before, rel=1e-2)


def test_the_loss_is_recognised_once_and_certificates_stay(monkeypatch):
    ball = wd.WassersteinBall(OLD, 0.05, weights=np.arange(1.0, 13))
    risk = wd.expectation(cp.max(ball.xi), ball)
    certificate, samples = wd.certify(risk), ball.samples
    points = certificate.worst_case.points.copy()
    monkeypatch.setattr(robust_risk, "first_match", None)
    ball.update(NEW)
    assert risk.value == pytest.approx(NEW.max(axis=1).mean() + 0.05)
    assert (certificate.worst_case.points == points).all()
    assert (samples == OLD).all()
    assert len(certificate.plot().collections[0].get_offsets()) == 12


def test_new_columns_are_matched_by_name():
    frame = pd.DataFrame(OLD, columns=[*"abc"])
    ball = wd.WassersteinBall(frame, 0, y=frame[["a", "b"]])
    new = pd.DataFrame(NEW, columns=[*"cab"])
    ball.update(new, y=new[["b", "a"]])
    assert wd.expectation(ball.xi["c"] + ball.y["a"], ball).value == pytest.approx(
        (new.c + new.a).mean()
    )


@pytest.mark.parametrize(
    "data, message",
    [
        ({"samples": NEW[:, :2]}, "samples has 2 columns"),
        ({"samples": PATHS, "y": np.ones(6)}, r"draws of shape \(4, 2\)"),
        ({"samples": NEW - 5}, "outside the support at row 0"),
        ({"samples": NEW * np.nan}, "NaN"),
        ({"y": None}, "y is needed"),
        ({"y": np.ones(3)}, "one row per sample"),
        ({"y": np.ones((17, 2))}, "y has shape"),
        ({"y": np.zeros(17)}, "±1"),
        ({"weights": -np.ones(17)}, "weights is negative"),
    ],
)
def test_refused_data_leaves_the_ball_as_it_was(data, message):
    ball = wd.WassersteinBall(OLD, 0.05, y=np.ones(12), flip_cost=1, support=wd.Box(lower=-1))
    with pytest.raises(wd.InvalidInputError, match=message):
        ball.update(**{"samples": NEW, "y": np.ones(17)} | data)
    assert (ball.samples == OLD).all()


@pytest.mark.parametrize("scale", [2, [1, 3], [[1], [2], [0], [4]], np.arange(8).reshape(4, 2)])
def test_a_matrix_draw_is_its_entries_as_one_vector(scale):
    ball, slopes = wd.WassersteinBall(PATHS, 0.1, scale=scale), np.arange(8.0).reshape(4, 2) - 3
    assert ball.xi.shape == (4, 2)
    assert (ball.samples == PATHS).all()
    certificate = wd.certify(wd.expectation(cp.sum(cp.multiply(slopes, ball.xi)), ball))
    right = (PATHS.mean(axis=0) * slopes).sum() + 0.1 * np.linalg.norm(slopes * scale)
    assert certificate.upper == pytest.approx(right)
    worst = certificate.worst_case
    assert worst.weights @ (worst.points * slopes).sum(axis=(1, 2)) == pytest.approx(right)
    assert certificate.plot().get_xlabel().startswith("xi[")


def test_bounds_broadcast_over_periods():
    ball = wd.WassersteinBall(PATHS, 100, support=wd.Box(-1, [0.5, 0.7]))
    assert wd.expectation(ball.xi[2, 0] + 10 * ball.xi[1, 1], ball).value == pytest.approx(7.5)
    with pytest.raises(wd.InvalidInputError, match=r"NaN .* row 0, entry \(0, 0\)"):
        wd.WassersteinBall(PATHS * np.nan, 1)
    with pytest.raises(wd.InvalidInputError, match="scale must be"):
        wd.WassersteinBall(PATHS, 1, scale=[1, 2, 3])


def test_drawdown_against_cvxpy_by_hand():
    """For p = 1 and ℓ1, the steepest move takes one return of the largest holding."""
    ball, w = wd.WassersteinBall(PATHS, 0.01, p=1, norm=1), cp.Variable(2, nonneg=True)

    def drawdown(path):
        return cp.max(cp.cummax(cp.cumsum(path @ w)) - cp.cumsum(path @ w))

    by_hand = cp.sum_largest(cp.hstack([*map(drawdown, PATHS)]), 3) / 3 + 0.02 * cp.max(w)
    right = cp.Problem(cp.Minimize(by_hand), [cp.sum(w) == 1]).solve(cp.HIGHS)
    problem = wd.Problem(cp.Minimize(wd.cvar(drawdown(ball.xi), ball, level=0.5)), [cp.sum(w) == 1])
    assert problem.solve() == pytest.approx(right)
    comparison = wd.compare(problem, test=PATHS)
    assert comparison.robust.test == pytest.approx(comparison.robust.empirical)
