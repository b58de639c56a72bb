"""The linear program of nested maxima, solved by substitution."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from wdro_cvx._backend.numerics import Array
from wdro_cvx._backend.simplex import LinearPrograms, Solutions


class Nested:
    """Each entry of y is the largest of its own rows, which hold only earlier entries.

    A forward pass gives y. A backward pass hands each entry's cost to its largest row, and from
    there to the entries in that row: those shares are the dual solution.
    """

    def __init__(self, programs: LinearPrograms, owners: Array) -> None:
        """``owners`` holds the entry that each row bounds, in increasing order."""
        self._costs, (height, width) = programs.costs, programs.matrix.shape
        own = sp.csr_array((np.ones(height), (np.arange(height), owners)), (height, width))
        inner = sp.csr_array(own - programs.matrix)
        starts = np.searchsorted(owners, np.arange(width + 1))
        depths = np.zeros(width, dtype=int)
        for k in range(width):
            used = inner.indices[inner.indptr[starts[k]] : inner.indptr[starts[k + 1]]]
            depths[k] = depths[used].max(initial=-1) + 1
        arities = np.diff(starts)
        self._layers = []
        for depth, arity in np.unique(np.column_stack([depths, arities]), axis=0):
            entries = np.flatnonzero((depths == depth) & (arities == arity))
            rows = starts[entries, None] + np.arange(arity)
            self._layers.append((entries, rows, inner[rows.ravel()]))

    def solve(self, sides: Array) -> Solutions:
        y, every, chosen = np.zeros((len(self._costs), len(sides))), np.arange(len(sides)), []
        for entries, rows, inner in self._layers:
            options = sides.T[rows] + (inner @ y).reshape(*rows.shape, -1)
            y[entries] = options.max(axis=1)
            chosen.append(np.take_along_axis(rows, options.argmax(axis=1), axis=1))
        shares, duals = np.outer(self._costs, np.ones(len(sides))), np.zeros(sides.T.shape)
        for (entries, rows, inner), largest in zip(self._layers[::-1], chosen[::-1], strict=True):
            duals[largest, every] = shares[entries]
            shares += inner.T @ duals[rows.ravel()]
        return Solutions(self._costs @ y, y.T, duals.T)
