"""Whatever a solver, a reformulation or an oracle gets wrong, no wrong claim is called proven."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest

import wdro_cvx as wd
from wdro_cvx._backend import solvers
from wdro_cvx._backend.program import Program
from wdro_cvx.families.piecewise.oracle import PiecewiseOracle
from wdro_cvx.methods.solver import continuous, integers
from wdro_cvx.reformulation.dual import DualVariables

pytestmark = pytest.mark.filterwarnings("ignore::wdro_cvx.AccuracyWarning")
RETURNS = np.random.default_rng(0).normal(0.03, [0.03, 0.045, 0.06], (20, 3))


def portfolio(kind):
    """A problem, a test of its decision, and its value by a program written by hand."""
    ball, w = wd.WassersteinBall(RETURNS, 0.004, p=1), cp.Variable(3, nonneg=True)
    ours = wd.cvar(-ball.xi @ w, ball, level=0.5)
    by_hand = cp.sum_largest(-RETURNS @ w, 10) / 10 + 0.008 * cp.norm(w)

    def model(risk):
        return {
            "objective": (cp.Minimize(risk), [cp.sum(w) == 1]),
            "constraint": (cp.Minimize(-cp.sum(w)), [risk + 0.02 * cp.sum(w) <= 0.01, w <= 9]),
            # An overstated regulariser makes w = 0 look best, where it has no effect.
            "nothing held": (cp.Minimize(risk + 0.001 * cp.sum(w)), [cp.sum(w) <= 1]),
        }[kind]

    plain = cp.Problem(*model(by_hand))
    right, w.value = plain.solve(cp.CLARABEL, tol_gap_abs=1e-12, tol_gap_rel=1e-10), None
    return wd.Problem(*model(ours)), plain, right


def assert_not_wrongly_proven(kind, method):
    problem, plain, right = portfolio(kind)
    try:
        problem.solve(method=method)
    except cp.SolverError:
        return None
    assert problem.status not in {"infeasible", "unbounded"}
    if problem.status == "optimal":
        assert problem.value == pytest.approx(right, rel=1e-5)
    if problem.bounds.proven:
        assert (
            problem.bounds.lower
            <= right + 1e-6 * abs(right)
            <= problem.bounds.upper + 2e-6 * abs(right)
        )
        if problem.bounds.upper < np.inf:
            assert max(np.max(each.violation()) for each in plain.constraints) < 1e-7
    return problem


def _noise(z):
    return z * (1 + 0.05 * np.cos(np.arange(len(z)))) + 1e-3


SOLVER_FAULTS = {
    "says infeasible": lambda it, *_: replace(it, status=cp.INFEASIBLE),
    "says unbounded": lambda it, *_: replace(it, status=cp.UNBOUNDED),
    "says infeasible or unbounded": lambda it, *_: replace(
        it, status="infeasible_or_unbounded", x=None, y=None
    ),
    "perturbs the primal": lambda it, *_: replace(it, x=_noise(it.x)),
    "perturbs the dual": lambda it, *_: replace(it, y=_noise(it.y)),
    "doubles the dual": lambda it, *_: replace(it, y=2 * it.y),
    "returns zeros": lambda it, *_: replace(it, x=0 * it.x, y=0 * it.y),
    "returns NaN": lambda it, *_: replace(it, x=np.nan * it.x),
    "stops early": lambda it, form, request: replace(
        solvers.run(form, replace(request, options={"max_iter": 3})), status=cp.OPTIMAL
    ),
}


def inject(monkeypatch, fault):
    def run(form, request):
        return fault(solvers.run(form, request), form, request)

    monkeypatch.setattr(continuous, "run", run)


@pytest.mark.parametrize("fault", SOLVER_FAULTS)
@pytest.mark.parametrize(
    "kind, method",
    [("objective", "conic"), ("constraint", "conic"), ("objective", "cutting_plane")],
)
def test_a_faulty_solver(fault, kind, method, monkeypatch):
    monkeypatch.setattr("wdro_cvx.methods.loop._MAX_ROUNDS", 6)
    inject(monkeypatch, SOLVER_FAULTS[fault])
    assert_not_wrongly_proven(kind, method)


@pytest.mark.parametrize("fault", SOLVER_FAULTS)
def test_another_solver_makes_up_for_a_faulty_one(fault, monkeypatch):
    fault = SOLVER_FAULTS["returns zeros" if fault == "stops early" else fault]
    inject(monkeypatch, lambda it, *rest: fault(it, *rest) if rest[1].name == "SCS" else it)
    problem, _, right = portfolio("objective")
    assert problem.solve(solver="SCS") == pytest.approx(right, rel=2e-6)
    assert (problem.status, problem.bounds.proven) == ("optimal", True)


def test_a_failed_check_is_reported_with_its_reason(monkeypatch):
    inject(monkeypatch, SOLVER_FAULTS["says infeasible"])
    problem = portfolio("objective")[0]
    with pytest.warns(wd.AccuracyWarning, match="certificate from CLARABEL failed our check"):
        problem.solve(method="conic")
    assert (problem.status, problem.bounds.proven) == ("infeasible_inaccurate", False)


@pytest.mark.parametrize("fault", ["says infeasible", "overstates its bound"])
def test_an_incumbent_refutes_a_faulty_tree(fault, monkeypatch):
    def run(form, request):
        iterate = solvers.run(form, request)
        if fault == "says infeasible":
            return replace(iterate, status=cp.INFEASIBLE, x=None)
        return replace(iterate, tree_bound=iterate.tree_bound + 50)

    monkeypatch.setattr(integers, "run", run)
    monkeypatch.setattr(integers, "_FEW_INTEGERS", 0)
    ball, x = wd.WassersteinBall([0.2, 1.4, 1.7], 0.1, p=1), cp.Variable(integer=True)
    problem = wd.Problem(cp.Minimize(wd.expectation(cp.abs(ball.xi - x), ball)))
    problem.solve()
    assert problem.status == "optimal_inaccurate"
    assert problem.bounds.lower <= 1.9 / 3 + 0.1 == pytest.approx(problem.bounds.upper)


@pytest.mark.parametrize("factor", [0.5, 1.05, 3])
@pytest.mark.parametrize("method", ["conic", "working_set"])
@pytest.mark.parametrize("kind", ["objective", "constraint", "nothing held"])
def test_a_wrong_constant_in_the_regulariser(kind, method, factor, monkeypatch):
    right = Program.second_order
    monkeypatch.setattr(Program, "second_order", lambda self, t, v: right(self, t, v * factor))
    assert assert_not_wrongly_proven(kind, method).status != "optimal"


@pytest.mark.parametrize("shift", [-0.01, 0.01, 10])
@pytest.mark.parametrize("kind", ["objective", "constraint"])
def test_a_wrong_offset(kind, shift, monkeypatch):
    """The largest makes the program infeasible."""
    right = DualVariables.offset
    monkeypatch.setattr(DualVariables, "offset", lambda *arguments: right(*arguments) + shift)
    assert assert_not_wrongly_proven(kind, "conic").status != "optimal"


@pytest.mark.parametrize("method", ["conic", "cutting_plane", "working_set"])
def test_an_oracle_that_under_reports(method, monkeypatch):
    right = PiecewiseOracle.maximise

    def maximise(*arguments):
        found = right(*arguments)
        return replace(found, bound=found.bound - 1e-3, loss=found.loss - 1e-3)

    monkeypatch.setattr(PiecewiseOracle, "maximise", maximise)
    assert not assert_not_wrongly_proven("objective", method).bounds.proven
