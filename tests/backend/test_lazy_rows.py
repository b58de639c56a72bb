"""A linear program under changing bounds, against scipy's solves from scratch."""

import numpy as np
import pytest
from scipy.optimize import linprog

from wdro_cvx._backend.lazy_rows import LazyRows
from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.program import Program


def test_each_bound_is_the_minimum_as_rows_come_and_go():
    rng, program = np.random.default_rng(0), Program(1)
    matrix, costs, x = rng.normal(size=(60, 4)), rng.normal(size=4), program.new(4)
    program.nonpositive(Linear.of(matrix[:40], x.cols) - 1.0)
    rows, verdicts = LazyRows(program.standard_form(x.dot(costs) + 2.0)), set()
    rows.add(-Linear.of(matrix[40:], x.cols) + 1.0)
    for lower in rng.uniform(-1.2, 1, (70, 2)):
        rows.restrict(np.arange(2), lower, lower + 0.2)
        box = [*zip(lower, lower + 0.2, strict=True), (None, None), (None, None)]
        plain = linprog(costs, matrix, np.ones(60), bounds=box)
        least = plain.fun + 2 if plain.success else np.inf
        assert 1.9 <= rows.solve(1.9, np.inf)[0] <= least + 1e-9 or least < 1.9
        assert rows.solve(np.inf, np.inf)[0] == pytest.approx(least)
        verdicts.add(plain.success)
    assert verdicts == {True, False}
