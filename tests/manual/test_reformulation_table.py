"""The table in docs/reformulations.md is true."""

import re
from itertools import product
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest

import wdro_cvx as wd

PAGE = (Path(__file__).parents[2] / "docs" / "reformulations.md").read_text("utf-8")
ROWS = [line.strip("| ").split(" | ")[:6] for line in PAGE.splitlines() if line.startswith("| `")]
SAMPLES = np.random.default_rng(0).uniform(-1, 1, (4, 3))
ORDERS = {"1": 1, "2": 2, "3": 3, "pi": np.pi, "inf": np.inf}
NORMS = {"1": 1, "2": 2, "inf": np.inf}
SUPPORTS = {
    "none": None,
    "Box": wd.Box(-2, 2),
    "Polytope": wd.Polytope(np.vstack([np.ones(3), -np.eye(3)]), [4, 2, 2, 2]),
    "Ellipsoid": wd.Ellipsoid(np.zeros(3), 3),
}
CONES = {"soc": "second-order", "exp": "exponential", "psd": "semidefinite", "p3d": "power"}


def chosen(cell, options):
    return options.values() if cell == "any" else [options[name] for name in cell.split(", ")]


def cones_of(problem):
    try:
        plain = problem.to_cvxpy()
    except wd.UnsupportedLossError:
        return {"no program"}
    sizes = plain.get_problem_data(cp.CLARABEL, canon_backend="SCIPY")[0]["dims"]
    return {name for field, name in CONES.items() if getattr(sizes, field)}


def test_the_table_was_found():
    assert len(ROWS) > 10


@pytest.mark.parametrize("loss, orders, norms, supports, family, cones", ROWS)
def test_row(loss, orders, norms, supports, family, cones):
    decisions = {"w": 3, "b": 2, "W": (2, 3), "Q": (3, 3)}
    names = {name: cp.Variable(shape) for name, shape in decisions.items()}
    seen = set()
    for p, norm, support in product(
        chosen(orders, ORDERS), chosen(norms, NORMS), chosen(supports, SUPPORTS)
    ):
        ball = wd.WassersteinBall(SAMPLES, 0.1, p=p, norm=norm, support=support, y=[1, -1, 1, -1])
        expression = eval(loss.strip("`"), {"cp": cp, "np": np, "xi": ball.xi, "y": ball.y} | names)
        problem = wd.Problem(cp.Minimize(wd.expectation(expression, ball)))
        assert re.search(rf"structure: +{family} ", problem.explain())
        used = cones_of(problem)
        assert ("no program" in used) == (cones == "no program")
        seen |= used
    assert (seen or {"linear"}) == set(cones.split(", "))
