"""Rescaling a conic program so that it no longer depends on the units of its data."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import lsqr

from wdro_cvx._backend.cvxpy_internals import Iterate
from wdro_cvx._backend.numerics import Array


@dataclass(frozen=True, eq=False)
class Scaling:
    """x = columns·x', each row is multiplied by ``rows``, and the objective is in ``unit``s."""

    rows: Array
    columns: Array
    unit: float

    def apply(self, data: dict[str, Any]) -> dict[str, Any]:
        rows, columns = sp.diags_array(self.rows), sp.diags_array(self.columns)
        scaled = {
            "A": sp.csc_array(rows @ data["A"] @ columns),
            "b": self.rows * data["b"],
            "c": self.columns * data["c"] / self.unit,
        }
        if data.get("P") is not None:
            scaled["P"] = sp.csc_array(columns @ data["P"] @ columns / self.unit)
        return scaled

    def undo(self, iterate: Iterate) -> Iterate:
        x, y = iterate.x * self.columns, iterate.y * self.rows * self.unit
        return replace(iterate, x=x, y=y, slack=iterate.slack / self.rows)

    @property
    def spread(self) -> float:
        """How far it is from doing nothing, in powers of ten."""
        return float(np.abs(np.log10([*self.rows, *self.columns, self.unit])).max())


def equilibrate(data: dict[str, Any], cone_sizes: Array) -> Scaling:
    """Bring the logarithms of all entries nearest to 0, by least squares (Curtis and Reid 1972).

    A cone's rows share one factor. The solvers' own equilibration is capped at about 1e4.
    """
    matrix = sp.block_array([[data["A"], data["b"][:, None]], [data["c"][None], None]]).tocoo()
    cones, width = (
        np.append(np.repeat(np.arange(len(cone_sizes)), cone_sizes), len(cone_sizes)),
        len(data["c"]),
    )
    kept = (matrix.data != 0) & np.isfinite(matrix.data)
    rows, cols, logs = cones[matrix.row[kept]], matrix.col[kept], np.log(np.abs(matrix.data[kept]))
    height = len(cone_sizes) + 1
    places = np.column_stack([rows, height + cols]).ravel()
    shape = (len(logs), height + width + 1)
    system = sp.csr_array((np.ones(len(places)), places, np.arange(0, len(places) + 1, 2)), shape)
    factors, weights = np.zeros(shape[1]), np.ones(len(logs))
    for _ in range(2):
        norms = np.sqrt(np.maximum(system.T @ weights**2, 1e-6))
        weighted = sp.diags_array(weights) @ system @ sp.diags_array(1 / norms)
        factors += lsqr(weighted, -weights * (logs + system @ factors), iter_lim=200)[0] / norms
        # Entries that stay tiny are rounding noise, and must not drag their row and column.
        weights = np.where(logs + system @ factors < np.log(1e-4), 1e-2, 1.0)
        if weights.min(initial=1) == 1:
            break
    by_row, by_column = factors[:height] + factors[-1], factors[height:-1] - factors[-1]
    # The objective is a sum over samples: it is its total that should be near 1.
    unit = float(np.abs(data["c"]) @ np.exp(by_column)) or 1.0
    return Scaling(np.exp(by_row[cones[:-1]]), np.exp(by_column), unit)
