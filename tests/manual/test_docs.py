"""Every Python block of the README and the manual runs, each page in one namespace."""

import importlib.util
import re
from pathlib import Path

import pytest

import wdro_cvx as wd

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
PEERS = ("rsome", "skwdro", "dro", "skfolio")
BLOCK = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.MULTILINE | re.DOTALL)
NUMBER = re.compile(r"-?\d+\.?\d*(?:e[-+]\d+)?")


def peers_of(code):
    return [name for name in PEERS if re.search(rf"^(from|import) {name}\b", code, re.M)]


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))],
    ids=lambda page: page.stem,
)
def test_page_runs_and_prints_what_it_shows(page, tmp_path, monkeypatch, capsys):
    """A page that needs an absent peer runs its other blocks, and then counts as skipped."""
    monkeypatch.chdir(tmp_path)
    namespace, absent = {"__name__": "__main__"}, set()
    for code, shown in BLOCK.findall(page.read_text("utf-8")):
        if missing := {name for name in peers_of(code) if not importlib.util.find_spec(name)}:
            absent |= missing
            continue
        if "dro" in peers_of(code):
            importlib.import_module("benchmarks.baselines.peers").skip_dro_extras()
        exec(compile(code, str(page), "exec"), namespace)
        assert_same_output(capsys.readouterr().out, shown)
    if absent:
        pytest.skip(f"the blocks that need {', '.join(sorted(absent))} did not run")


def assert_same_output(printed, shown):
    """Figures that depend on a decision, not only on the optimal value, hold about three digits."""
    assert NUMBER.sub("#", printed).split() == NUMBER.sub("#", shown).split()
    found, expected = ([float(each) for each in NUMBER.findall(text)] for text in (printed, shown))
    assert found == pytest.approx(expected, rel=1e-3)


def test_the_api_page_lists_every_export():
    listed = re.findall(
        r"auto\w+:: (\w+)(?:\(\))?$", (ROOT / "docs/api.md").read_text("utf-8"), re.M
    )
    assert sorted(listed) == sorted(wd.__all__)
