"""Rows as terminal text, and as a table in the manual."""

import os
import platform
from importlib import metadata
from pathlib import Path

from .harness import MAX_RUNS, REPEAT_SECONDS, Row

DOCS = Path(__file__).resolve().parent.parent / "docs"
START, END = "<!-- benchmarks:start -->", "<!-- benchmarks:end -->"
COLUMNS = ("Case", "Work", "Ours", "Against", "Theirs", "Ratio", "Target", "Result", "Note")
PACKAGES = (
    *("cvxpy", "clarabel", "scs", "numpy", "scipy", "scikit-learn"),
    *("skfolio", "dro", "skwdro", "torch", "rsome", "dask"),
)


def as_text(name: str, rows: list[Row], judged: bool) -> str:
    lines = []
    for row in rows:
        work, ours, against, theirs, ratio, target, result, note = _cells(row)
        parts = [f"ours {ours}", f"{against} {theirs}".strip(), ratio]
        if judged and target:
            parts.append(f"target {target}: {result}")
        lines += [f"{name}: {work}", "    " + " | ".join(filter(None, [*parts, note]))]
    return "\n".join(lines)


def update_page(page: str, name: str, rows: list[Row], order: list[str], threads: int) -> None:
    """Replace the rows of case `name`, and keep those of the other cases in `order`."""
    path = DOCS / f"{page}.md"
    before, _, rest = path.read_text(encoding="utf-8").partition(START)
    old, found, after = rest.partition(END)
    if not found:
        raise ValueError(f"{path} needs the markers {START} and {END}")
    table = [_line(COLUMNS), _line(["---"] * len(COLUMNS))]
    for case in order:
        if case == name:
            table += [_line([f"`{case}`", *_cells(row)]) for row in rows]
        else:
            table += [line for line in old.splitlines() if line.startswith(f"| `{case}` |")]
    notes = [_method(threads), _environment()] if page == "performance" else []
    block = "\n\n".join([START, "\n".join(table), *notes, END])
    path.write_text(before + block + after, encoding="utf-8")


def _cells(row: Row) -> list[str]:
    if row.theirs is None:
        theirs, ratio, suffix = "", "", f" {row.unit}"
    else:
        suffix = "× faster" if row.target.at_least else "×"
        theirs = f"{_number(row.theirs)} {row.unit}"
        ratio = f"{_number(row.figure)}{suffix}"
    target, result = "", ""
    if row.target.bound is not None:
        target = f"{'≥' if row.target.at_least else '≤'} {row.target.bound:g}{suffix}"
        result = "met" if row.target.met_by(row.figure) else "missed"
    ours = f"{_number(row.ours)} {row.unit}"
    return [row.work, ours, row.against, theirs, ratio, target, result, row.note]


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _line(cells) -> str:
    return "| " + " | ".join(cells) + " |"


def _method(threads: int) -> str:
    return (
        f"**Method.** Both sides run in one process, on {threads} "
        f"thread{'s' * (threads > 1)}, on the same seeded synthetic data. Times are wall times "
        "with model building included, after a small run that pays for imports and first calls. "
        f"Work is repeated up to {MAX_RUNS} times or until {REPEAT_SECONDS:g} s have passed, and "
        "the best time counts. Memory is the peak that `tracemalloc` sees in a separate run: "
        "Python and numpy, without the caller's samples or a conic solver's own memory. A ratio "
        'is ours / theirs, or theirs / ours where it says "faster". A row is written only if our '
        "value matches the other side's, or an independent numpy evaluation where that side "
        "solves another problem."
    )


def _environment() -> str:
    versions = [f"Python {platform.python_version()}"]
    for package in PACKAGES:
        try:
            versions.append(f"{package} {metadata.version(package)}")
        except metadata.PackageNotFoundError:
            continue
    return (
        f"**Hardware.** {_processor()}, {os.cpu_count()} cores, {platform.system()} "
        f"{platform.machine()}.\n\n**Versions.** {', '.join(versions)}."
    )


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")  # platform.processor() is empty on Linux
    for line in cpuinfo.read_text().splitlines() if cpuinfo.exists() else []:
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or "Unknown processor"
