"""One table, as terminal text, as HTML and as a data frame."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from html import escape
from typing import Any

import numpy as np

from wdro_cvx._backend.extras import require
from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.inputs import Names


@dataclass(frozen=True, eq=False)
class Table:
    title: str
    index_name: str
    index: Any
    columns: dict[str, Array]
    notes: Sequence[str] = ()  # lines under the table

    def _cells(self) -> list[list[str]]:
        rows = zip(self.index, *self.columns.values(), strict=True)
        body = [[cell if isinstance(cell, str) else f"{cell:.6g}" for cell in row] for row in rows]
        return [[self.index_name, *self.columns], *body]

    def text(self) -> str:
        cells = self._cells()
        first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
        lines = [
            "  ".join([label.ljust(first), *map(str.rjust, rest, widths)]) for label, *rest in cells
        ]
        return "\n".join([self.title, *lines, *self.notes])

    def html(self) -> str:
        rows = (
            "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row)
            for k, row in enumerate(self._cells())
            for tag in ["td" if k else "th"]
        )
        body = "".join(f"<tr>{row}</tr>" for row in rows)
        notes = "".join(f"<p>{escape(note)}</p>" for note in self.notes)
        return f"<table><caption>{escape(self.title)}</caption>{body}</table>{notes}"

    def frame(self) -> Any:
        pandas = require("pandas")
        index = pandas.Index(self.index, name=self.index_name or None)
        return pandas.DataFrame(self.columns, index)


def largest_entries(risks: Any) -> Array:
    """One figure for each row: a risk that is a vector is shown by its largest entry."""
    return np.reshape(risks, (len(risks), -1)).max(axis=1)


def with_decisions(table: Table, decisions: list[dict[Any, Array]], names: Names) -> Table:
    """With a column for each entry of each variable; a vector may take the samples' names."""
    columns = dict(table.columns)
    for variable in decisions[0]:
        named = names if names and variable.shape == (len(names),) else None
        for place in np.ndindex(variable.shape):
            entry = named[place[0]] if named else ", ".join(map(str, place))
            name = f"{variable.name()}[{entry}]" if place else variable.name()
            while name in columns:  # cvxpy lets variables share a name
                name += "'"
            columns[name] = np.array([each[variable][place] for each in decisions])
    return replace(table, columns=columns)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Tabulated:
    """A result that prints as its table."""

    _table: Table = field(repr=False)

    def __repr__(self) -> str:
        return self._table.text()

    def _repr_html_(self) -> str:
        return self._table.html()
