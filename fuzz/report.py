"""The counts of a run, for the terminal and for the manual."""

import platform
from collections import Counter
from importlib.metadata import version
from pathlib import Path

from .runner import Outcome
from .verdicts import VERDICTS

PAGE = Path(__file__).parent.parent / "docs" / "fuzzing.md"
START, END = "<!-- figures: start -->", "<!-- figures: end -->"


def summary(outcomes: list[Outcome]) -> str:
    """A Markdown table by generator and verdict, and the share that is proven."""
    names = sorted({outcome.generator for outcome in outcomes})
    groups = {name: [each for each in outcomes if each.generator == name] for name in names}
    rows = [["Generator", "Cases", *(verdict.capitalize() for verdict in VERDICTS), "ms a case"]]
    for name, group in (groups | {"all": outcomes}).items():
        counts = Counter(outcome.verdict for outcome in group)
        cost = round(1e3 * sum(outcome.seconds for outcome in group) / len(group))
        rows.append(
            [name, *(f"{n:,}" for n in (len(group), *map(counts.__getitem__, VERDICTS), cost))]
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    lines = [
        f"| {' | '.join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])])} |"
        for row in rows
    ]
    refereed = len(outcomes) - counts["no referee"]
    share = (
        f"{counts['proven'] / max(refereed, 1):.2%} of the {refereed:,} refereed cases are proven."
    )
    return "\n".join([*lines, "", share])


def update_page(outcomes: list[Outcome], page: Path = PAGE) -> None:
    seeds = [outcome.seed for outcome in outcomes]
    versions = ", ".join(f"{name} {version(name)}" for name in ("cvxpy", "clarabel", "highspy"))
    method = (
        f"Seeds {min(seeds):,} to {max(seeds):,}, on {platform.machine()} with Python "
        f"{platform.python_version()}, {versions}."
    )
    before, rest = page.read_text("utf-8").split(START)
    figures = f"{START}\n\n{summary(outcomes)}\n{method}\n\n{END}"
    page.write_text(before + figures + rest.split(END)[1], "utf-8")
