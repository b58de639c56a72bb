"""Each support answers the same questions, in any units."""

import itertools

import cvxpy as cp
import numpy as np
import pytest
from scipy.optimize import OptimizeResult

import wdro_cvx as wd
from tests.referees import assert_in_support
from wdro_cvx._backend.direct import minimise
from wdro_cvx._backend.program import Program
from wdro_cvx.ambiguity.supports import linear_program, read_region

SUPPORTS = [
    wd.Box([-1, 0, -2], [1, 3, 0.5]),
    wd.Polytope([[1, 1, 1], [-1, 0, 0], [0, -1, 0], [0, 0, -1], [1, -2, 0]], [2, 1, 1, 1, 1]),
    wd.Ellipsoid([0.1, 0, 0], [[1, 0.5, 0], [0, 2, 0], [0.3, 0, 1]]),
]


@pytest.mark.parametrize("support", SUPPORTS, ids=repr)
def test_the_support_function_as_a_number_a_point_and_cones(support):
    region, slopes = read_region(support, (3,), None), np.random.default_rng(0).normal(size=(6, 3))
    bounds, points = region.maximise(slopes)
    assert_in_support(support, points)
    assert region.contains(points).all()
    assert not region.contains(points + 1e-6 * slopes).any()
    assert (slopes * points).sum(axis=1) == pytest.approx(bounds)

    program = Program(1)
    z, heights = region.multipliers(program, np.zeros((6, 3)))
    program.zero(z - slopes)
    assert heights(minimise(program, heights).x) == pytest.approx(bounds)


@pytest.mark.parametrize("support", [wd.Box(upper=[1, 2]), wd.Polytope([[1, 1], [0, 1]], [1, 2])])
def test_an_open_side_gives_a_ray(support):
    slope = np.array([[-1.0, 0.5]])
    bounds, rays = read_region(support, (2,), None).maximise(slope)
    assert bounds == np.inf
    assert rays @ slope.T > 0
    assert_in_support(support, 1e6 * rays)


def vertices(A, b):
    for rows in map(list, itertools.combinations(range(len(b)), A.shape[1])):
        if abs(np.linalg.det(A[rows])) > 1e-9:
            point = np.linalg.solve(A[rows], b[rows])
            yield from [point] if (A @ point <= b + 1e-9).all() else []


@pytest.mark.parametrize("seed", range(12))
def test_hulls_and_emptiness_in_any_units(seed):
    rng = np.random.default_rng(seed)
    A = np.vstack([rng.normal(size=(4, 3)) * (rng.random((4, 3)) < 0.7), -np.eye(3), np.ones(3)])
    b = rng.uniform(0.1, 2, 8) + A @ (rng.normal(size=3) * 10.0 ** rng.integers(0, 4))
    corners = np.array([*vertices(A, b)])
    rows, units = 10.0 ** rng.uniform(-9, 9, 9), 10.0 ** rng.uniform(-9, 9, 3)

    def with_first_at_most(level):
        return wd.Polytope(rows[:, None] * np.vstack([A, [1, 0, 0]]) / units, rows * [*b, level])

    lower, upper = read_region(with_first_at_most(1e7), (3,), None).hull
    assert lower / units == pytest.approx(corners.min(axis=0), abs=1e-8)
    assert upper / units == pytest.approx(corners.max(axis=0), abs=1e-8)
    with_first_at_most(corners[:, 0].min())
    with pytest.raises(wd.InvalidInputError, match="empty"):
        with_first_at_most(corners[:, 0].min() - 1e-3)


def test_a_row_with_entries_far_apart():
    support = wd.Polytope([[1, 1e-10], [-1, 0], [0, 1], [0, -1]], [0, 10, 0, 1e10])
    ball = wd.WassersteinBall([[0.5, -1e10]], 0, support=support)
    assert wd.expectation(cp.abs(ball.xi[0]), ball).value == 0.5


def test_a_polygon_whose_zeros_are_rounding():
    angles = np.arange(8) * np.pi / 4
    support = wd.Polytope(np.column_stack([np.cos(angles), np.sin(angles)]), np.ones(8))
    assert np.ravel(read_region(support, (2,), None).hull) == pytest.approx([-1, -1, 1, 1])


def test_a_wrong_linear_solver_never_shrinks_a_polytope(monkeypatch):
    def wrong(c, A_ub=None, b_ub=None, **options):
        marginals = OptimizeResult(marginals=-np.ones(0 if b_ub is None else len(b_ub)))
        return OptimizeResult(x=np.ones(len(c)), fun=-1.0, status=0, ineqlin=marginals)

    monkeypatch.setattr(linear_program, "linprog", wrong)
    A, b = SUPPORTS[1].A, SUPPORTS[1].b
    lower, upper = read_region(wd.Polytope(A, b), (3,), None).hull
    corners = np.array([*vertices(A, b)])
    assert (lower <= corners.min(axis=0) + 1e-12).all()
    assert (upper >= corners.max(axis=0) - 1e-12).all()
