"""One table, as terminal text, as HTML and as a data frame."""

from __future__ import annotations

from dataclasses import dataclass
from html import escape
from typing import Any

from wdro_cvx._backend.extras import require
from wdro_cvx._backend.numerics import Array


@dataclass(frozen=True, eq=False)
class Table:
    title: str
    corner: str
    index: list[Any]
    columns: dict[str, Array]

    def _cells(self) -> list[list[str]]:
        rows = zip(self.index, *self.columns.values(), strict=True)
        body = [[cell if isinstance(cell, str) else f"{cell:.6g}" for cell in row] for row in rows]
        return [[self.corner, *self.columns], *body]

    def text(self) -> str:
        cells = self._cells()
        first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
        lines = [
            "  ".join([label.ljust(first), *map(str.rjust, rest, widths)]) for label, *rest in cells
        ]
        return "\n".join([self.title, *lines])

    def html(self) -> str:
        rows = (
            "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row)
            for k, row in enumerate(self._cells())
            for tag in ["td" if k else "th"]
        )
        body = "".join(f"<tr>{row}</tr>" for row in rows)
        return f"<table><caption>{escape(self.title)}</caption>{body}</table>"

    def frame(self) -> Any:
        pandas = require("pandas")
        return pandas.DataFrame(self.columns, pandas.Index(self.index, name=self.corner or None))
