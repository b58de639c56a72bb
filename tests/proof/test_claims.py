"""The checks of a solver's claims, on programs whose answers are known in closed form."""

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wdro_cvx._backend.compiled import Compiled
from wdro_cvx._backend.scaling import Scaling, equilibrate
from wdro_cvx._backend.solvers import Request, run
from wdro_cvx.proof import claims

x, X = cp.Variable(3), cp.Variable((2, 2), symmetric=True)
a = np.array([1.0, 2, 2])
PROGRAMS = {
    "linear": (a @ x, [x >= 1, cp.sum(x) == 4], 6),
    "quadratic": (cp.sum_squares(x - a) + cp.sum(x), [], 4.25),
    "second-order": (a @ x, [cp.norm(x) <= 2], -6),
    "rotated": (a @ x, [cp.sum_squares(x) <= 4], -6),
    "exponential": (cp.log_sum_exp(x), [cp.sum(x) == 3], 1 + np.log(3)),
    "power": (-x[2], [cp.PowCone3D(x[0], x[1], x[2], 0.25), x[0] + x[1] <= 4], -(3**0.75)),
    "semidefinite": (cp.trace(X @ np.array([[2.0, 1], [1, 2]])), [X >> 0, cp.trace(X) == 1], 1),
}


def solved(objective, constraints):
    form = Compiled(objective, constraints).form
    return form, run(form, Request())


@pytest.mark.parametrize("name", PROGRAMS)
@given(st.integers(0, 10**6), st.sampled_from([0, 1e-9, 1e-6, 1e-3, 1, 100]))
@settings(max_examples=12)
def test_no_dual_point_proves_more_than_the_minimum(name, seed, noise):
    objective, constraints, minimum = PROGRAMS[name]
    (form, iterate), rng = solved(objective, constraints), np.random.default_rng(seed)
    primal, dual = (z + noise * rng.normal(size=len(z)) for z in (iterate.x, iterate.y))
    bound = claims.lower_bound(form, primal, dual)
    assert bound <= minimum + 1e-11
    assert noise > 1e-6 or bound >= minimum - 1e-4
    assert claims.infeasibility_certificate(form, dual) is None
    assert claims.ray(form, primal) is None


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_corrected_point_is_feasible(name):
    objective, constraints, minimum = PROGRAMS[name]
    form, iterate = solved(objective, constraints)
    point = claims.feasible_point(form, iterate.x - 1e-5 * np.sign(form.c))
    assert minimum - 1e-8 <= form.value(point) <= minimum + 1e-3


def test_a_tiny_residual_on_a_free_variable_is_not_ignored():
    """At x = 0 and y = 0 the residual is 1e-12, and the minimum is -1."""
    form = Compiled(1e-12 * x[0], [1e-12 * x[0] >= -1, x[1:] == 0]).form
    assert claims.lower_bound(form, np.zeros(3), np.zeros(len(form.b))) <= -1


def test_certificates_and_rays_are_accepted_where_they_exist():
    form, iterate = solved(cp.sum(x), [cp.norm(x) <= 1, a @ x >= 3.01])
    assert claims.infeasibility_certificate(form, iterate.y) is not None
    form, iterate = solved(cp.exp(x[0]) - x[1], [cp.norm(x[:2]) <= x[2]])
    assert form.c @ claims.ray(form, iterate.x) < 0


@pytest.mark.parametrize("name", PROGRAMS)
def test_equilibration_undoes_any_units_of_the_variables(name):
    form = Compiled(*PROGRAMS[name][:2]).form
    units = 10 ** np.random.default_rng(0).uniform(-9, 9, len(form.c))
    wild = Scaling(np.full(len(form.b), 1e7), units, 1e-5).apply(form)
    tame, again = (equilibrate(each).apply(each) for each in (form, wild))
    assert again.A.toarray() == pytest.approx(tame.A.toarray(), rel=1e-3)
