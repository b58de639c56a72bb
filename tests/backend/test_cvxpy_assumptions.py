"""What we take from cvxpy's private solving chain. A failure names what an upgrade has changed."""

import cvxpy as cp
import numpy as np
import pytest

from wdro_cvx._backend import cvxpy_internals as internals
from wdro_cvx._backend.compiled import Compiled
from wdro_cvx._backend.cones import spans
from wdro_cvx._backend.solvers import Request, run


def rows_at(constraint, x, value):
    """The cones that a constraint on x compiles to, each with its rows at a value of x."""
    compiled = Compiled(cp.Constant(0.0), [constraint], x)
    point = np.zeros(len(compiled.form.c) + 1)
    point[0], point[compiled.watched.cols] = 1, np.array(value)[compiled.watched.rows]
    rows = compiled.form.rows(point)
    return [(cone.kind, pytest.approx(rows[span])) for cone, span in spans(compiled.form.blocks)]


def test_rows_are_b_minus_ax_in_clarabels_layout():
    x, value = cp.Variable(3), [1.0, 2, 3]
    assert rows_at(x <= 5, x, value) == [("nonnegative", [4, 3, 2])]
    assert rows_at(cp.SOC(x[2], x[:2]), x, value) == [("second-order", [3, 1, 2])]
    assert rows_at(cp.ExpCone(*x), x, value) == [("exponential", value)]
    assert rows_at(cp.PowCone3D(*x, 0.3), x, value) == [("power", value)]


def test_a_semidefinite_cone_is_its_upper_triangle_by_columns_with_root_two():
    x, places, r = cp.Variable(6), np.array([[0, 1, 3], [1, 2, 4], [3, 4, 5]]), np.sqrt(2)
    matrix = cp.reshape(x[places.ravel()], (3, 3), order="C")
    assert rows_at(matrix >> 0, x, range(1, 7)) == [
        ("semidefinite", [1, 2 * r, 3, 4 * r, 5 * r, 6])
    ]


def test_a_square_becomes_one_plus_t_and_one_minus_t():
    form = Compiled(cp.Constant(0.0), [cp.sum_squares(cp.Variable(2)) <= 1]).form
    assert "rotated" in {cone.kind for cone, _ in form.blocks}


def test_a_custom_solver_is_told_the_integer_columns_and_booleans_have_no_rows():
    x = cp.Variable(2, boolean=True)
    form = Compiled(cp.sum(x) + cp.Variable(integer=True) + cp.Variable(), []).form
    lower, upper = (side[form.integers] for side in form.bounds)
    assert (sorted(lower), sorted(upper), len(form.b)) == ([-np.inf, 0, 0], [1, 1, np.inf], 4)


def test_the_offset_and_both_triangles_of_p_are_exposed_and_the_chain_inverts_our_answer():
    x, bend = cp.Variable(2), np.array([[2.0, 1], [1, 3]])
    limit = x[0] >= 1
    compiled = Compiled(cp.quad_form(x, bend) + 7, [limit])
    iterate = run(compiled.form, Request())
    compiled.unpack(iterate.x, iterate.y)
    assert compiled.form.value(iterate.x) == pytest.approx(7 + 5 / 3)
    assert (*x.value, limit.dual_value) == pytest.approx((1, -1 / 3, 10 / 3))


def test_compiling_again_reads_the_parameters():
    level = cp.Parameter(value=1.0)
    compiled = Compiled(cp.Constant(0.0), [cp.Variable() <= level * level])
    level.value = 3.0
    compiled.refresh()
    assert compiled.form.b == [9]


def test_values_and_statuses_live_in_the_private_attributes_that_we_set():
    x = cp.Variable(nonneg=True)
    problem, before = cp.Problem(cp.Minimize(x)), internals.Snapshot.of([x])
    internals.set_value(x, np.array(-1.0))
    internals.record(problem, "optimal", 2.0, None)
    assert (x.value, problem.status, problem.value) == (-1, "optimal", 2)
    before.restore()
    assert x.value is None


def test_the_solvers_statuses_keep_their_names():
    assert internals.clarabel_status("PrimalInfeasible") == cp.INFEASIBLE
    assert internals.scs_status(-1) == cp.UNBOUNDED
