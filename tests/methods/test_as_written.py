"""The problem solved is the problem written. The lists are cvxpy's own, so a new entry fails."""

import inspect

import cvxpy as cp
import numpy as np
import pytest
from cvxpy.transforms import indicator
from cvxpy.transforms.partial_optimize import partial_optimize

import wdro_cvx as wd
from wdro_cvx._backend.compiled import has_integers

SAMPLES = np.array([[2.0, -1, 0.5], [3, -2, 1.5], [2.5, 0, 4]])
SQUARE = np.array([[2.0, -1.5], [3, -1]])


def assert_as_in_cvxpy(x, constraints, term=0, samples=SAMPLES, **options):
    """With p = 1 and ℓ1, the worst E‖ξ − x‖₁ is the mean plus the radius."""
    ball = wd.WassersteinBall(samples, 0.1, p=1, norm=1)
    by_hand = sum(cp.norm1(row - x) for row in samples) / len(samples) + 0.1
    plain = cp.Problem(cp.Minimize(by_hand + term), constraints)
    right = plain.solve(cp.HIGHS if has_integers(plain) else cp.CLARABEL)
    problem = wd.Problem(
        cp.Minimize(wd.expectation(cp.norm1(ball.xi - x), ball) + term), constraints
    )
    assert problem.solve(**options) == pytest.approx(right, rel=2e-6)
    assert (problem.status, problem.bounds.proven) == ("optimal", True)
    return problem


def matrix(x):
    return cp.bmat([[x[0], x[2]], [x[2], x[1]]])


CONSTRAINTS = {
    "Equality": lambda x: cp.sum(x) == 1,
    "Zero": lambda x: cp.Zero(cp.sum(x) - 1),
    "Inequality": lambda x: x <= [1, np.inf, 1],
    "NonNeg": lambda x: cp.NonNeg(1 - x),
    "NonPos": lambda x: cp.NonPos(x - 1),
    "SOC": lambda x: cp.SOC(x[1], x[::2]),
    "RSOC": lambda x: cp.constraints.RSOC(*(x[k : k + 1] for k in (2, 1, 0))),
    "PSD": lambda x: matrix(x) >> 0,
    "ExpCone": lambda x: cp.ExpCone(x[0], x[1], x[2]),
    "PowCone3D": lambda x: cp.PowCone3D(x[0], x[1], x[2], 0.3),
    "PowCone3DApprox": lambda x: cp.constraints.PowCone3DApprox(x[0], x[1], x[2], 0.25),
    "PowConeND": lambda x: cp.PowConeND(x[:2], x[2], np.array([0.4, 0.6])),
    "RelEntrConeQuad": lambda x: cp.RelEntrConeQuad(x[:1], x[1:2], x[2:], 2, 2),
    "OpRelEntrConeQuad": lambda x: cp.OpRelEntrConeQuad(
        *(x[k] * np.eye(2) for k in range(3)), 2, 2
    ),
    "FiniteSet": lambda x: cp.FiniteSet(x, [-3, 0.25, 7]),
}
# Abstract, or made only by cvxpy's own reductions.
NOT_WRITTEN = {"Cone", "Constraint", "SvecPSD"}


@pytest.mark.filterwarnings("ignore::UserWarning:cvxpy", "ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "name",
    sorted({name for name, _ in inspect.getmembers(cp.constraints, inspect.isclass)} - NOT_WRITTEN),
)
def test_every_class_of_constraint(name):
    x = cp.Variable(3)
    constraint = CONSTRAINTS[name](x)
    assert type(constraint).__name__ == name
    if name == "OpRelEntrConeQuad":  # cvxpy cannot solve it either
        with pytest.raises(wd.InvalidInputError, match=name):
            wd.Problem(cp.Minimize(0), [constraint]).solve()
        return
    problem = assert_as_in_cvxpy(x, [constraint])
    assert problem.value > 2.4  # it binds


ATTRIBUTES = {"sparsity": ([0, 1], [1, 1]), "bounds": [-0.5, cp.Parameter(value=1.0)]}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # cvxpy's, on reading a sparse value
@pytest.mark.parametrize("method", ["conic", "cutting_plane"])
@pytest.mark.parametrize("name", cp.Variable().attributes)
def test_every_attribute_of_a_variable(name, method):
    X = cp.Variable((2, 2), **{name: ATTRIBUTES.get(name, True)})
    real, x = cp.real(X) + cp.imag(X) if X.is_complex() else X, cp.Variable(4)
    assert_as_in_cvxpy(
        x,
        [x == cp.vec(real, order="C")],
        samples=SQUARE.ravel() + np.c_[[0, 0.3]],
        method=method,
    )


def test_inner_minimisations_and_indicators():
    x, t = cp.Variable(3), cp.Variable()
    size = partial_optimize(cp.Problem(cp.Minimize(t), [t >= x, t >= -x]), opt_vars=[t])
    right = assert_as_in_cvxpy(x, [x[1] >= 0], 0.7 * cp.norm_inf(x) + cp.sum_squares(x) / 9).value
    ball = wd.WassersteinBall(SAMPLES, 0.1, p=1, norm=1)
    risk = wd.expectation(cp.norm1(ball.xi - x), ball)
    problem = wd.Problem(
        cp.Minimize(risk + 0.7 * size + cp.sum_squares(x) / 9 + indicator([x[1] >= 0]))
    )
    assert problem.solve() == pytest.approx(right, rel=2e-6)


TERMS = {
    "a factor": lambda x, k: (k * cp.norm1(x), []),
    "a side": lambda x, k: (0, [x <= k]),
    "huber's threshold": lambda x, k: (cp.sum(cp.huber(x, k)) / 3, []),
    "a variable's bound": lambda x, k: (0, [x == cp.Variable(3, bounds=[-9, k])]),
    "a finite set": lambda x, k: (0, [cp.FiniteSet(x, cp.hstack([k, -4]))]),
}


@pytest.mark.parametrize("place", TERMS)
def test_a_parameter_outside_the_risk_stays_live(place):
    ball, x = wd.WassersteinBall(SAMPLES, 0.1, p=1, norm=1), cp.Variable(3)

    def problem(k):
        term, constraints = TERMS[place](x, k)
        return wd.Problem(
            cp.Minimize(wd.expectation(cp.norm1(ball.xi - x), ball) + term), constraints
        )

    k = cp.Parameter(nonneg=True, value=2 if place != "a factor" else 0.1)
    live = problem(k)
    before, k.value = live.solve(), 0.5
    assert live.solve() == pytest.approx(problem(k.value).solve(), rel=2e-6)
    assert live.value != pytest.approx(before, rel=1e-3)


def test_the_exported_program_follows_parameters_but_not_the_radius():
    ball, x = wd.WassersteinBall([1.0, 2, 3], 0.1, p=1), cp.Variable()
    price = cp.Parameter(nonneg=True, value=1)
    plain = wd.Problem(cp.Minimize(wd.expectation(price * cp.abs(ball.xi - x), ball))).to_cvxpy()
    borrowed, ball.radius = cp.Problem(plain.objective, plain.constraints), 5
    assert any(each is price for each in plain.parameters())
    assert borrowed.solve(cp.CLARABEL) == pytest.approx(2 / 3 + 0.1)
    for price.value in (2, 0, 3):
        assert plain.solve(cp.CLARABEL) == pytest.approx(price.value * (2 / 3 + 0.1), abs=1e-7)
    with pytest.raises(wd.InvalidInputError, match="parameter inside a loss has changed"):
        borrowed.solve(cp.CLARABEL)


def test_the_keywords_of_cvxpys_solve():
    x = cp.Variable(3)
    problem = assert_as_in_cvxpy(x, [x <= 1])
    harmless = {"warm_start": False, "verbose": False, "canon_backend": "SCIPY", "solver": "SCS"}
    harmless |= dict.fromkeys(["bibtex", "enforce_dpp", "ignore_dpp"], True)
    for name in set(inspect.signature(cp.Problem._solve).parameters) - {"self", "kwargs"}:
        if name in harmless:
            assert problem.value == pytest.approx(problem.solve(**{name: harmless[name]}))
        else:
            with pytest.raises(wd.InvalidInputError, match=name):
                problem.solve(**{name: True})
    assert problem.value == pytest.approx(problem.solve(highs_options={"presolve": "off"}))
    assert problem.get_problem_data(cp.CLARABEL)[0]["A"].shape[1] > 3


def test_verbose_reaches_the_solver(capfd):
    x = cp.Variable(3)
    assert_as_in_cvxpy(x, [x <= 1], verbose=True)
    assert "Clarabel" in capfd.readouterr().out


def test_the_advice_on_maximising_works():
    ball, x = wd.WassersteinBall([1.0, 3], 0.5, p=1), cp.Variable(bounds=[0, 1])
    with pytest.raises(wd.NotConvexError, match=r"-wd.expectation\(-reward, ball\)"):
        wd.Problem(cp.Maximize(wd.expectation(x * ball.xi, ball))).solve()
    assert wd.Problem(cp.Maximize(-wd.expectation(-x * ball.xi, ball))).solve() == pytest.approx(
        1.5
    )
