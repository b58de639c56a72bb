"""Terms held as arrays behave as the dicts that they stand for."""

import cvxpy as cp
import numpy as np
import pytest

import wdro_cvx as wd
from wdro_cvx.losses import terms
from wdro_cvx.losses.terms import NONE, AffineTerms, add, by_row


def test_long_rows_add_up_and_cancel_as_a_dense_table_does():
    rng, table = np.random.default_rng(0), np.zeros((3, 20, 21))
    rows = rng.permutation(np.repeat([0, 1, 2], [900, 5, 600]))
    entries, columns = rng.integers(0, 20, len(rows)), rng.integers(NONE, 20, len(rows))
    sizes = rng.choice([-1.0, 1.0], len(rows))
    np.add.at(table, (rows, entries, columns + 1), sizes)

    def written_out(dense):
        return {(i, j - 1, NONE): dense[i, j] for i, j in np.argwhere(dense)}

    found = by_row(3, rows, entries, columns, sizes)
    assert [isinstance(each, AffineTerms) for each in found] == [True, False, True]
    assert found == [written_out(each) for each in table]
    mixed = list(zip([2.0, 0.5, -2.0], found, strict=True))
    assert add(mixed) == written_out(2 * table[0] + table[1] / 2 - 2 * table[2])
    assert add([*mixed[:1], (1, {(0, 3, 2): 7.0})]) == written_out(2 * table[0]) | {(0, 3, 2): 7}
    assert not add([(1, found[0]), (-1, found[0])])


@pytest.mark.parametrize("loss", [cp.logistic, cp.abs, cp.square, lambda m: cp.logistic(m) - m])
def test_a_risk_is_the_same_in_either_form(loss, monkeypatch):
    ball = wd.WassersteinBall(np.random.default_rng(0).normal(size=(20, 4)), 0.1)
    w = cp.Variable(4, value=np.arange(4.0))
    expected = wd.expectation(loss(ball.xi @ w - w[1] + 1), ball).value
    monkeypatch.setattr(terms, "_MANY", 1)
    assert wd.expectation(loss(ball.xi @ w - w[1] + 1), ball).value == pytest.approx(
        expected, 1e-12
    )
