"""Sparse samples give the answers of dense ones, and stay sparse where the manual says so."""

import copy

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp

import wdro_cvx as wd
from wdro_cvx.ambiguity import rows
from wdro_cvx.families.link import dual_bound
from wdro_cvx.methods.first_order import selection

RNG = np.random.default_rng(0)
FEATURES = sp.random_array((200, 12), density=0.3, format="coo", random_state=RNG)
LABELS = np.sign(FEATURES @ RNG.normal(size=12) + 0.5 * RNG.normal(size=200))

pytestmark = pytest.mark.filterwarnings("error::scipy.sparse.SparseEfficiencyWarning")


@pytest.fixture(autouse=True)
def _large(monkeypatch):
    """These samples count as large, and a selection of up to 64 of them as small."""
    monkeypatch.setattr(rows, "_SMALL_ENTRIES", 0)
    monkeypatch.setattr(rows, "_QUIET_ENTRIES", 0)
    monkeypatch.setattr(selection, "SELECTED_ENTRIES", 800)
    monkeypatch.setattr(selection, "_ALL_ROWS", 800)
    monkeypatch.setattr(dual_bound, "SELECTED_ENTRIES", 800)


def _problem(features, link, risk=wd.expectation, **options):
    ball = wd.WassersteinBall(features, 0.01, y=LABELS, **options)
    w, b = cp.Variable(12), cp.Variable()
    return wd.Problem(cp.Minimize(risk(link(ball.xi @ w + b, ball.y), ball)))


def _logistic(margin, y):
    return cp.logistic(-y * margin)


@pytest.mark.parametrize(
    "link, options",
    [
        (_logistic, {"p": 1, "norm": np.inf}),
        (_logistic, {"p": 2, "weights": np.arange(200.0)}),
        (lambda margin, y: cp.huber(margin - y), {"p": 1, "scale": np.arange(12.0)}),
        (lambda margin, y: cp.square(margin - y), {"p": 2}),
    ],
)
def test_a_linear_model_stays_sparse(link, options):
    sparse, dense = (_problem(each, link, **options) for each in (FEATURES, FEATURES.toarray()))
    assert sparse.solve() == pytest.approx(dense.solve(), rel=2e-6)
    assert sparse.bounds.proven
    certificate = wd.certify(sparse.objective.expr)
    worst, (w, b) = certificate.worst_case, sorted(sparse.variables(), key=lambda v: -v.size)
    margins = worst.points @ w.value + b.value
    losses = [link(cp.Constant(m), y).value for m, y in zip(margins, worst.y, strict=True)]
    assert worst.weights @ losses == pytest.approx(sparse.value, rel=2e-6)
    moves = worst.points - FEATURES.toarray()[worst.origin]
    shifts = moves / np.maximum(options.get("scale", 1), 1e-300)
    lengths = np.linalg.norm(shifts, options.get("norm", 2), axis=1)
    assert worst.weights @ (lengths / 0.01) ** options["p"] <= 1 + 1e-9


@pytest.mark.parametrize(
    "link, risk, options",
    [
        (lambda margin, y: cp.pos(1 - y * margin), wd.expectation, {"support": wd.Box(0, 1)}),
        (lambda margin, y: cp.abs(margin - y), wd.cvar, {"p": 1}),
        (lambda margin, y: margin - y, wd.std, {}),
    ],
)
def test_anything_else_is_made_dense_with_a_warning(link, risk, options):
    right = _problem(FEATURES.toarray(), link, risk, **options).solve()
    with pytest.warns(sp.SparseEfficiencyWarning, match="dense"):
        problem = _problem(FEATURES, link, risk, **options)
        assert problem.solve() == pytest.approx(right, rel=2e-6)
        assert wd.certify(problem.objective.expr).lower == pytest.approx(right, rel=2e-6)


def test_past_the_limit_it_is_refused(monkeypatch):
    monkeypatch.setattr(rows, "MAX_DENSE_ENTRIES", 1_000)
    with pytest.raises(wd.InvalidInputError, match=r"as a dense array.* stay sparse for"):
        _problem(FEATURES, lambda margin, y: cp.pos(1 - y * margin)).solve()


def test_the_matrix_is_checked_and_copied():
    features = FEATURES.tocsr()
    ball = wd.WassersteinBall(features, 0.1)
    features.data[features.indptr[7]] = np.nan
    assert (copy.deepcopy(ball).samples == FEATURES.toarray()).all()
    with pytest.raises(wd.InvalidInputError, match=r"NaN .* row 7, column"):
        ball.update(features)
    ball.update(FEATURES.tocsr()[:100])
    assert ball.samples.shape == (100, 12)
