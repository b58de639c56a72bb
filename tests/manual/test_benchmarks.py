"""At its small size, each benchmark's answer agrees with the other side's. No time is judged."""

from importlib.util import find_spec

import numpy as np
import pytest

from benchmarks import corruption, harness
from benchmarks.cases import CASES


@pytest.mark.parametrize("name", CASES)
def test_both_sides_agree(name, monkeypatch):
    if (peer := CASES[name].peer) and not find_spec(peer):
        pytest.skip(f"needs {peer}")
    monkeypatch.setattr(harness, "MAX_RUNS", 1)
    assert list(CASES[name].run(True))  # a case raises DisagreementError


def test_noise_raises_every_models_held_out_loss():
    features = np.random.default_rng(0).normal(size=(300, 2))
    target = features.sum(axis=1) + np.random.default_rng(1).normal(size=300)
    found = corruption.losses(features, target, is_classifier=False, splits=1)
    for name, (clean,) in found[0].items():
        assert 0.7 < clean < 1.4 < found[1][name][0]
