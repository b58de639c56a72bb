"""At its small size, each benchmark's answer agrees with the other side's. No time is judged."""

from importlib.util import find_spec

import pytest

from benchmarks import harness
from benchmarks.cases import CASES


@pytest.mark.parametrize("name", CASES)
def test_both_sides_agree(name, monkeypatch):
    if (peer := CASES[name].peer) and not find_spec(peer):
        pytest.skip(f"needs {peer}")
    monkeypatch.setattr(harness, "MAX_RUNS", 1)
    assert list(CASES[name].run(True))  # a case raises DisagreementError
