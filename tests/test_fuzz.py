"""A seeded slice of every generator, and proof that the fuzzer can tell a wrong answer."""

from dataclasses import replace
from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pytest

import wdro_cvx as wd
from fuzz import report, runner
from fuzz.case import Case, Decision, Truth
from fuzz.generators import GENERATORS, generate, generator_of
from fuzz.verdicts import judge


@pytest.mark.parametrize("name", GENERATORS)
def test_no_proven_claim_is_wrong(name):
    count = max(6, round(2.5 * GENERATORS[name].WEIGHT))
    outcomes = list(runner.run((name, seed) for seed in range(count)))
    assert len(outcomes) == count
    assert not [str(each) for each in outcomes if each.verdict in ("wrong", "crash", "timeout")]
    # The full run allows 1% that are not proven, so a slice may hold one.
    misses = [str(each) for each in outcomes if each.verdict != "proven"]
    assert len(misses) <= 1 + count // 50, misses


@pytest.mark.parametrize(
    ("name", "seed"),
    [
        pytest.param("integers", 653, id="a presolve discards the optimum beside a big-M"),
        pytest.param("integers", 9299, id="the scaling hides a big-M"),
        pytest.param("integers", 795, id="a solver ends with a status that cvxpy does not know"),
        pytest.param("spectral", 3580, id="a solver claims a ray after a bound is proven"),
        pytest.param("integers", 4587, id="a risk has a tiny weight, and no duals tell it"),
        pytest.param("constraints", 5109, id="a bounded risk is in other units than the objective"),
        pytest.param("constraints", 8092, id="an oracle's solver diverges"),
        pytest.param("integers", 3161, id="the best point is found before the weights"),
        pytest.param("integers", 5131, id="the centre is far worse than the best point"),
        pytest.param("chance", 528, id="a value at risk is a tolerance above its variable"),
        pytest.param("chunks", 918, id="a warm start lies beside a pole"),
        pytest.param("starts", 102, id="the loss overflows at the start"),
        pytest.param("integers", 8533, id="a multiplier is below the solver's residual"),
        pytest.param("piecewise", 9419, id="the same, where the risk is 0"),
    ],
)
def test_a_rare_case_is_proven(name, seed):
    (outcome,) = runner.run([(name, seed)])
    assert outcome.verdict == "proven", str(outcome)


def claim(status, lower, upper, *, proven=True, decision=None, unit=1.0):
    """A case whose solve says this."""
    problem = SimpleNamespace(
        solve=lambda: None,
        variables=list,
        status=status,
        value=upper if unit > 0 else lower,
        bounds=SimpleNamespace(lower=lower, upper=upper, proven=proven),
    )
    return Case("", None, lambda: problem, decision and (lambda: decision), unit)


@pytest.mark.parametrize(
    ("case", "truth", "verdict"),
    [
        (claim("optimal", 1 - 1e-7, 1, decision=Decision(1, 0)), 1, "proven"),
        (claim("optimal", -1e-9, -1e-9, unit=-1e-9), 1, "proven"),
        (claim("infeasible", np.inf, np.inf), np.inf, "proven"),
        (claim("unbounded", np.inf, np.inf, unit=-1), -np.inf, "proven"),
        (claim("optimal_inaccurate", 0, 2), 1, "inaccurate"),
        (claim("optimal", 2, 2, proven=False), 1, "unproven"),
        (claim("optimal", 1 + 1e-7, 1 + 1e-7), 1, "wrong"),
        (claim("optimal", 1 - 1e-7, 1 - 1e-7), 1, "wrong"),
        (claim("optimal", 1e-9, 1.001e-9, unit=1e-9), 1, "wrong"),
        (claim("optimal", 0.9, 1), 1, "wrong"),
        (claim("optimal", 1, 1, decision=Decision(1, 1e-4)), 1, "wrong"),
        (claim("optimal", 1, 1, decision=Decision(1.0001, 0)), 1, "wrong"),
        (claim("optimal", 1, 1), np.inf, "wrong"),
        (claim("user_limit", 0, np.inf), -np.inf, "wrong"),
        (claim("user_limit", np.nan, np.inf), 1, "wrong"),
        (claim("infeasible", np.inf, np.inf), 1, "wrong"),
        (claim("unbounded", -np.inf, -np.inf), np.inf, "wrong"),
    ],
)
def test_verdict_on_an_answer(case, truth, verdict):
    assert judge(case, Truth(truth))[0] == verdict


@pytest.mark.parametrize(
    ("error", "verdict"),
    [
        (wd.UnsupportedLossError, "refused"),
        (wd.InfiniteRiskError, "wrong"),
        (cp.SolverError, "crash"),
        (MemoryError, "crash"),
    ],
)
def test_verdict_on_an_error(error, verdict):
    def state():
        raise error

    assert judge(Case("", None, state), Truth(1))[0] == verdict


def test_a_case_past_its_cap_does_not_stop_the_run():
    outcomes = list(runner.run([("smooth", 0), ("smooth", 1)], seconds=0.002))
    assert [each.said for each in outcomes] == ["no answer in 0.002 s"] * 2


def test_a_new_generator_moves_only_the_seeds_that_it_takes():
    new, *old = GENERATORS
    chosen = [generator_of(seed, [new, *old]) for seed in range(200)]
    assert new in chosen
    assert all(name in (new, generator_of(seed, old)) for seed, name in enumerate(chosen))


def test_tame_units_replay_the_same_problem():
    for seed in range(3):
        assert generate("links", seed).referee() == generate("links", seed, ()).referee()


def test_figures_replace_the_old_ones(tmp_path):
    page, outcome = tmp_path / "page.md", runner.Outcome("links", 0, "proven")
    page.write_text(report.PAGE.read_text("utf-8"), "utf-8")
    report.update_page([outcome], page)
    report.update_page([outcome, replace(outcome, verdict="unproven")], page)
    text = page.read_text("utf-8")
    assert text.count("refereed cases are proven") == 1
    assert "50.00% of the 2 refereed" in text
    assert text.endswith(report.PAGE.read_text("utf-8").split(report.END)[1])
