"""Our interior-point method, against Clarabel and numpy."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp

from wdro_cvx._backend.compiled import Compiled
from wdro_cvx._backend.dense import kkt
from wdro_cvx._backend.solvers import DENSE, Request, run
from wdro_cvx.proof import claims


def program(kind, rows=70, columns=50):
    rng = np.random.default_rng(0)
    A, x = rng.normal(size=(rows, columns)), cp.Variable(columns)
    hinge, simplex = cp.sum(cp.pos(A @ x + 0.1)) / rows, [cp.sum(x) == 1, x >= 0]
    objective, constraints = {
        "linear": (hinge + cp.max(x), simplex),
        "quadratic": (hinge + cp.sum_squares(x), []),
        "cones": (hinge + cp.norm(x) + cp.quad_over_lin(x[:3], x[3] + 1), simplex),
        "dense cone": (cp.norm(A @ x - 1) + cp.norm1(x), []),
        "equalities": (cp.norm1(x), [A[:45] @ x == 1]),
        "infeasible": (hinge, [*simplex, A @ x >= 1]),
        "unbounded": (cp.sum(x), [np.abs(A) @ x <= 1]),
    }[kind]
    return Compiled(objective, constraints).form


@pytest.mark.parametrize("kind", ["linear", "quadratic", "cones", "dense cone", "equalities"])
def test_it_finds_clarabels_minimum_with_a_dual_that_proves_it(kind):
    form = program(kind)
    ours, expected = run(form, Request(DENSE)), form.value(run(form, Request()).x)
    assert ours.status == cp.OPTIMAL
    assert form.value(ours.x) == pytest.approx(expected, rel=1e-7)
    assert claims.lower_bound(form, ours.x, ours.y) == pytest.approx(expected, rel=1e-7)


def test_it_gives_certificates_and_rays():
    form = program("infeasible")
    answer = run(form, Request(DENSE))
    assert answer.status == cp.INFEASIBLE
    assert claims.infeasibility_certificate(form, answer.y) is not None
    form = program("unbounded")
    answer = run(form, Request(DENSE))
    assert answer.status == cp.UNBOUNDED
    assert claims.ray(form, answer.x) is not None


def test_it_stops_at_the_deadline():
    assert run(program("linear"), Request(DENSE, deadline=0)).status == cp.USER_LIMIT


@pytest.mark.parametrize("shape", [(60, 90), (90, 60)])
def test_least_norm_solutions_are_numpys(shape, monkeypatch):
    monkeypatch.setattr(kkt, "_LEAST_WORK", 0)
    rng = np.random.default_rng(0)
    matrix = sp.hstack([rng.normal(size=shape), sp.eye_array(shape[0])], format="csc")
    wanted = rng.normal(size=shape[0])
    found = kkt.least_norm_solver(matrix, 1e-12)(wanted)
    assert found == pytest.approx(np.linalg.lstsq(matrix.toarray(), wanted)[0], abs=1e-9)
