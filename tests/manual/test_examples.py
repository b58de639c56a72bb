"""Each example runs, and reaches the conclusion that it is there to show."""

import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def is_proven(run):
    return run["problem"].status == "optimal" and run["problem"].bounds.proven


CHECKS = {
    "appointments": lambda run: is_proven(run) and run["problem"].method == "decomposition",
    "backtest": lambda run: (
        run["tuned"].proven.all()
        and run["calibrated"].proven.all()
        and (run["calibrated"].bounds > run["calibrated"].erm_bounds).all()
    ),
    "chance_constraint": lambda run: is_proven(run) and run["certificate"].upper <= 0.05,
    "entropic": lambda run: np.diff([risk.value for risk in run["risks"].values()]).max() < 0,
    "facility_location": lambda run: is_proven(run) and run["counts"][0] < run["counts"][1],
    "index_tracking": is_proven,
    "label_noise": lambda run: run["comparison"].robust.test < run["comparison"].erm.test,
    "least_squares": lambda run: np.isclose(
        run["problem"].value, (run["error"] + run["penalty"]) ** 2
    ),
    "log_utility": lambda run: is_proven(run) and run["problem"].method == "cutting_plane",
    "network": lambda run: is_proven(run) and run["certificate"].proven,
    "newsvendor": is_proven,
    "nonconvex_loss": is_proven,
    "outages": lambda run: is_proven(run) and set(np.unique(run["worst"].points)) == {0, 1},
    "paper_generalisation": lambda run: (run["robust"][3] > run["robust"][1]).all(),
    "paper_rate": lambda run: run["radii"][-1] < run["radii"][0] / 10,
    "paper_saturation": lambda run: np.ptp(run["values"][-3:]) < 1e-5 < run["critical"] < 2.8,
    "power_flow": lambda run: (
        is_proven(run)
        and run["costs"] == sorted(run["costs"])
        and min(run["shares"]) < 0.6 * run["shares"][0]
    ),
    "portfolio": lambda run: is_proven(run) and np.isclose(run["budget_shares"].sum(), 1),
}


@pytest.mark.parametrize("name", sorted(path.stem for path in EXAMPLES.glob("*.py")))
def test_example(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [name, "--repetitions", "2"])
    run = runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    plt.close("all")
    assert CHECKS[name](run)
    assert (f"Saved {name}.png" in capsys.readouterr().out) == Path(f"{name}.png").exists()
