"""``ball.xi`` beside pandas, and as an object that is copied and freed."""

import copy
import gc
import pickle
import weakref

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import wdro_cvx as wd

FRAME = pd.DataFrame([[1.0, 10, 100]], columns=["a", "b", "c"])
SHUFFLED = pd.Series({"b": 2.0, "c": 3.0, "a": 1.0})


def _at_the_sample(write, samples=FRAME, **options):
    ball = wd.WassersteinBall(samples, 0, **options)
    return wd.expectation(write(ball.y if options else ball.xi), ball).value


@pytest.mark.parametrize(
    "write, value",
    [
        (lambda xi: SHUFFLED @ xi, 321),
        (lambda xi: SHUFFLED.dot(-xi), -321),
        (lambda xi: xi @ SHUFFLED, 321),
        (lambda xi: -xi @ SHUFFLED, -321),
        (lambda xi: (xi @ SHUFFLED.to_frame())[0], 321),
        (lambda xi: (xi - SHUFFLED)[0], 0),
        (lambda xi: (SHUFFLED - xi)[1], -8),
        (lambda xi: pd.Series([1.0, 2, 3]) @ xi, 321),
        (lambda xi: np.array([1.0, 2, 3]) @ xi, 321),
        (lambda xi: cp.sum(sp.csr_array([[1.0, 2, 3]]) @ xi), 321),
        (lambda xi: xi["b"], 10),
        (lambda xi: xi[["c", "a"]] @ [2, 1], 201),
        (lambda xi: xi[SHUFFLED.index][0], 10),
        (lambda xi: xi[np.array(["c", "a"])][0], 100),
        (lambda xi: cp.sum(xi[[0, 2]]) + cp.sum(xi[1:]) + cp.sum(xi[FRAME.columns == "a"]), 212),
    ],
)
def test_entries_are_matched_by_name(write, value):
    assert _at_the_sample(write) == pytest.approx(value)


def test_other_kinds_of_name():
    nested = FRAME.set_axis(pd.MultiIndex.from_tuples([("x", 1), ("x", 2), ("y", 1)]), axis=1)
    assert _at_the_sample(lambda xi: xi["x", 2], nested) == 10
    assert _at_the_sample(lambda xi: xi[0], FRAME.set_axis([2, 1, 0], axis=1)) == 1
    assert _at_the_sample(lambda y: y["c"], [0.0], y=FRAME) == 100
    assert _at_the_sample(lambda xi: SHUFFLED @ xi, FRAME.to_numpy()) == 132  # by position


@pytest.mark.parametrize(
    "write, samples, message",
    [
        (lambda xi: xi["z"], FRAME, "no columns named 'z'. It has 'a', 'b', 'c'"),
        (lambda xi: xi["a":"b"], FRAME, "no columns named slice"),
        (lambda xi: xi["a"], FRAME.to_numpy(), "needs named columns"),
        (lambda xi: xi["a"], FRAME.set_axis([*"aab"], axis=1), "2 columns named 'a'"),
        (lambda xi: SHUFFLED.rename({"a": "z"}) @ xi, FRAME, r"missing \['a'\]"),
        (lambda xi: FRAME @ xi, FRAME, "ball.xi @ frame.T"),
    ],
)
def test_names_that_do_not_fit(write, samples, message):
    with pytest.raises(wd.InvalidInputError, match=message):
        _at_the_sample(write, samples)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_a_draw_and_its_ball_are_copied_together(clone):
    ball = wd.WassersteinBall(FRAME, 0.1, y=[1])
    xi, y = clone((ball.xi, ball.y))
    assert xi.ball is y.ball is not ball
    assert xi.ball.xi is xi
    other, loss = clone((ball, -ball.xi))
    assert wd.expectation(loss @ SHUFFLED, other).value == pytest.approx(-321 + 0.1 * 14**0.5)


def test_a_ball_is_freed_without_a_search_for_cycles():
    gc.disable()
    try:
        ball = wd.WassersteinBall(FRAME, 0.1)
        xi, samples = ball.xi, weakref.ref(ball._samples)
        del ball, xi
        assert samples() is None
    finally:
        gc.enable()
