import pickle

import cvxpy as cp
import dask
import dask.array as da
import numpy as np
import pytest

import wdro_cvx as wd
from wdro_cvx.ambiguity.chunked import samples
from wdro_cvx.modeling.chunked import cells
from wdro_cvx.proof.fixed_dual import FixedDual

from ..referees import assert_in_support, tail_risk
from .problems import (
    DEMANDS,
    FEATURES,
    LABELS,
    PROBLEMS,
    RETURNS,
    D,
    N,
    limited,
    newsvendor,
    portfolio,
    uneven,
)

pytestmark = pytest.mark.filterwarnings("error::wdro_cvx.GatherWarning")


@pytest.mark.parametrize("name", PROBLEMS)
def test_the_answer_and_its_certificate_are_those_of_numpy(name):
    (problem, risk, ball), (plain, plain_risk, plain_ball) = map(PROBLEMS[name], (uneven, np.array))
    assert problem.solve() == pytest.approx(plain.solve(), rel=2e-6)
    assert problem.status == "optimal" and problem.bounds.proven
    slack = 1e-12 * abs(plain.value)
    assert problem.bounds.lower - slack <= plain.bounds.upper
    assert plain.bounds.lower <= problem.bounds.upper + slack
    assert ball._data.passes <= 15

    for mine, theirs in zip(problem.variables(), plain.variables(), strict=True):
        theirs.value = mine.value
    found, expected = wd.certify(risk), wd.certify(plain_risk)
    assert found.proven and found.attained == expected.attained
    assert risk.value == pytest.approx(expected.upper, rel=1e-6)
    for field in "lower", "upper", "empirical":
        assert getattr(found, field) == pytest.approx(getattr(expected, field), rel=1e-6)
    assert found.slope == pytest.approx(expected.slope, rel=1e-3)

    # The worst case is a transport plan within the budget, and has the risk that is claimed.
    worst = found.worst_case
    assert isinstance(worst.points, da.Array)
    points, weights, origin, y = dask.compute(worst.points, worst.weights, worst.origin, worst.y)
    assert np.bincount(origin, weights, N) == pytest.approx(plain_ball.weights, abs=1e-15)
    lengths = np.linalg.norm(points - plain_ball.samples[origin], ball.norm, axis=1)
    if ball.p == np.inf:
        assert lengths.max() <= ball.radius * (1 + 1e-9)
    else:
        flips = ball.flip_cost * weights @ (y != LABELS[origin]) if ball.flip_cost < np.inf else 0
        assert weights @ lengths**ball.p + flips <= ball.radius**ball.p * (1 + 1e-9)
    if ball.support:
        assert_in_support(ball.support, points)
    plain_ball.update(points, y=y, weights=weights)
    plain_ball.radius = 0
    assert plain_risk.value == pytest.approx(found.lower, rel=1e-6)


def test_cvar_has_its_closed_form_in_any_units():
    units = np.array([1e-8, 1, 1e7])
    ball = wd.WassersteinBall(uneven(RETURNS * units), 0.002, p=1, scale=units)
    w = cp.Variable(D, nonneg=True)
    problem = wd.Problem(cp.Minimize(wd.cvar(-ball.xi @ w, ball)), [units @ w == 1e-6])
    value, shares = problem.solve() / 1e-6, w.value * units / 1e-6
    closed = tail_risk(-RETURNS @ shares, np.full(N, 1 / N), 0.95) + 0.04 * np.linalg.norm(shares)
    assert value == pytest.approx(closed, rel=1e-6)
    assert value == pytest.approx(portfolio(p=1)(np.array)[0].solve(), rel=2e-6)


@pytest.mark.parametrize("skew", [0, 3])
def test_a_vertex_and_uneven_weights_take_few_passes(skew):
    rng, w = np.random.default_rng(0), cp.Variable(12)
    points, weights = rng.normal(size=(30_000, 12)), rng.lognormal(0, skew, 30_000)
    ball = wd.WassersteinBall(uneven(points), 0.01, weights=weights)
    problem = wd.Problem(cp.Minimize(wd.cvar(ball.xi @ w, ball, level=0.99)), [cp.sum(w) == 1])
    problem.solve()
    assert problem.status == "optimal" and ball._data.passes <= 8


def test_infeasibility_is_proven_without_gathering():
    problem = limited(0.01)(uneven)[0]
    assert problem.solve() == -np.inf
    assert problem.status == "infeasible" and problem.bounds.proven


def test_radius_parameters_and_data_stay_live():
    values = []
    for hold in uneven, np.array:
        ball, cost = (
            wd.WassersteinBall(hold(DEMANDS[:, 0]), 0.1),
            cp.Parameter(nonneg=True, value=2),
        )
        order = cp.Variable()
        risk = wd.expectation(cp.maximum(order - ball.xi, cost * (ball.xi - order)), ball)
        problem = wd.Problem(cp.Minimize(risk))
        values.append([problem.solve()])
        cost.value = 5
        values[-1] += [risk.value, problem.solve()]
        ball.radius = 0.5
        values[-1] += [risk.value, problem.solve()]
        ball.update(hold(DEMANDS[:3000, 1]))
        values[-1] += [problem.solve(), pickle.loads(pickle.dumps(problem)).solve()]
    assert np.delete(values[0], [1, 3]) == pytest.approx(np.delete(values[1], [1, 3]), rel=2e-6)
    assert values[0] == pytest.approx(values[1], rel=1e-3)  # those two are at other decisions


def test_passes_are_reported_and_shared_by_the_risks(capsys):
    problem, _, ball = limited(0.035)(uneven)
    problem.solve(verbose=True)
    passes, printed = ball._data.passes - 1, capsys.readouterr().out
    assert f"passes over the Dask samples: {passes}" in printed
    assert printed.count("\n") == passes + 3  # one row for each, although there are five risks
    assert f"{passes + 1} so far, {passes} in the last solve" in problem.explain()
    assert "4,000 rows in 4 chunks" in problem.explain()


def test_the_time_limit_leaves_honest_bounds():
    problem, value = portfolio()(uneven)[0], portfolio()(np.array)[0].solve()
    with pytest.warns(wd.AccuracyWarning, match="limit"):
        problem.solve(time_limit=0)
    assert problem.status == "user_limit" and problem.bounds.lower <= value <= problem.bounds.upper


def test_analyses_agree_with_numpy():
    found = []
    for hold in uneven, np.array:
        problem, test = portfolio()(hold, 3000)[0], hold(RETURNS[3000:])
        comparison = wd.compare(problem, test=test, shifts=[0.001])
        path = wd.radius_path(problem, [0.001, 0.01], test=test)
        found.append((comparison.to_frame().to_numpy(), path.to_frame().to_numpy()))
    assert found[0][0] == pytest.approx(found[1][0], rel=1e-3)
    assert found[0][1][:, :4] == pytest.approx(found[1][1][:, :4], rel=1e-3)
    assert found[0][1][:, 0] == pytest.approx(found[1][1][:, 0], rel=2e-6)


def _norm(hold):
    ball, x = wd.WassersteinBall(hold(FEATURES[:40]), 0.1, p=1), cp.Variable(D)
    return (wd.Problem(cp.Minimize(wd.expectation(cp.norm(ball.xi - x), ball))),)


def _whole_order(hold):
    ball, x = wd.WassersteinBall(hold(DEMANDS[:40, 0]), 0.1, p=1), cp.Variable(integer=True)
    return (wd.Problem(cp.Minimize(wd.expectation(cp.abs(ball.xi - x), ball))),)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (_norm, "expectation cannot run chunk by chunk: its loss is .*norm"),
        (_whole_order, "integer decisions"),
        (lambda hold: newsvendor(3, support=wd.Box(0))(hold, 250), "the support's edge"),
    ],
)
def test_the_rest_is_gathered_with_a_warning_or_refused_by_name(build, cause, monkeypatch):
    with pytest.warns(wd.GatherWarning, match=cause):
        assert build(uneven)[0].solve() == pytest.approx(build(np.array)[0].solve(), rel=2e-6)
    monkeypatch.setattr(samples, "MAX_GATHERED_ENTRIES", 10)
    with pytest.raises(wd.InvalidInputError, match=f"{cause}.*The limit is"):
        build(uneven)[0].solve()


def test_an_export_holds_every_sample():
    problem = portfolio()(uneven, 400)[0]
    with pytest.warns(wd.GatherWarning):
        assert problem.to_cvxpy().solve() == pytest.approx(problem.solve(), rel=2e-6)


@pytest.mark.filterwarnings("ignore::wdro_cvx.AccuracyWarning")
@pytest.mark.parametrize("fault", ["estimate", "thresholds", "means", "sum"])
@pytest.mark.parametrize("support", [None, wd.Box(lower=-1)])
def test_a_fault_yields_no_wrong_proof(fault, support, monkeypatch):
    value, draw, best_for = (
        portfolio(support=support)(np.array)[0].solve(),
        cells.CellsPass.merge,
        FixedDual.best_for,
    )

    def merge(self, parts):
        merged = draw(self, parts)
        if fault == "estimate":
            merged.drawn[merged.counts > 1] *= 1.5
        if fault == "means":
            merged.sums[:] *= 1.01
        return cells.replace(merged, total=merged.total * (1 - 0.01 * (fault == "sum")))

    def shifted(*arguments):
        dual = best_for(*arguments)
        dual.offsets[:] *= 1 + 0.1 * (fault == "thresholds")
        return dual

    monkeypatch.setattr(cells.CellsPass, "merge", merge)
    monkeypatch.setattr(FixedDual, "best_for", shifted)
    monkeypatch.setattr(samples, "MAX_GATHERED_ENTRIES", 10)
    monkeypatch.setattr("wdro_cvx.partitioning._MAX_ROUNDS", 4)
    problem = portfolio(support=support)(uneven)[0]
    problem.solve()
    lower, upper = problem.bounds.lower, problem.bounds.upper
    assert not problem.bounds.proven or (lower <= value <= upper * (1 + 1e-6))
    assert problem.bounds.proven == (fault in {"estimate", "thresholds"})


def test_risks_in_memory_stand_beside_those_in_chunks():
    values = []
    for hold in uneven, np.array:
        problem, risk, _ = portfolio()(hold)
        (w,), stress = problem.variables(), wd.WassersteinBall(3 * RETURNS[:30], 0.01, p=1)
        each = wd.cvar(-cp.multiply(stress.xi, w), stress)
        limits = [*problem.constraints, each <= 0.07]
        values.append(wd.Problem(cp.Minimize(risk + cp.max(each) / 9), limits).solve())
    assert values[0] == pytest.approx(values[1], rel=2e-6)
