"""What the method reads from the samples once for a whole path of radii.

Curvature comes from a selection of rows, whose size has a fixed limit.
Past that limit nothing is held but vectors.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.rows import is_sparse
from wdro_cvx.families.link.linear_model import SELECTED_ENTRIES, LinearModel

ROWS_PER_COLUMN = 100  # give a Hessian to about 20%
_UNNOTICED = 0.05  # relative change in the rows' curvatures, a quarter of that error
_ALL_ROWS = 2**17  # entries that cost less to select than a rough Hessian costs in steps
_LEAST_VARIANCE = 1e-11  # of a column's mean square: less is rounding


class Selection:
    """Tables are as wide as x, which has two entries after the decisions."""

    def __init__(self, linear: LinearModel) -> None:
        self._linear, weights, size = linear, linear.model.weights, linear.size
        count = len(weights)
        wanted = min(max(ROWS_PER_COLUMN * size, _ALL_ROWS // size), SELECTED_ENTRIES // size)
        self.is_whole = count <= max(wanted, 1) or count * size <= _ALL_ROWS
        self.is_dense = not is_sparse(linear.model.groups[0].data)
        self.rows: Array = np.arange(count)
        if not self.is_whole:
            self.rows = np.sort(np.random.default_rng(0).choice(count, wanted, replace=False))
        self.weights = weights[self.rows] / weights[self.rows].sum()
        self._gram: tuple[Array, Array] | None = None  # with the rates that it is for
        self.fixed_margins = linear.fixed_margins
        self.unit = float(weights @ linear.curve.value(self.fixed_margins))  # Φ's, with no decision

    def suits(self, linear: LinearModel) -> bool:
        """Whether this model differs in its radius alone."""
        return linear.model.groups is self._linear.model.groups

    @cached_property
    def table(self) -> Array:
        """The rows' margins, as a matrix that multiplies x."""
        return self._linear.table(self.rows, self._linear.size + 2)

    def gram(self, rates: Array) -> Array:
        """tableᵀ·diag(rates)·table, or the last one if the change is within a selection's error."""
        if self._gram and not self.is_whole:
            last, gram = self._gram
            if np.abs(rates - last).sum() <= _UNNOTICED * rates.sum():
                return gram
        scaled = self.table * np.sqrt(rates)[:, None]
        self._gram = rates, scaled.T @ scaled
        return self._gram[1]

    @cached_property
    def moments(self) -> tuple[Array, Array]:
        """Each column's mean square, after taking off this multiple of the first intercept's."""
        linear, (places, offsets) = self._linear, self._linear.intercepts
        signs = offsets[:, 0].repeat(linear.counts) if len(places) else None
        squares = means = np.zeros(0)
        if self.is_dense and len(self.rows):
            squares = np.einsum("i,ij,ij->j", self.weights, self.table, self.table)[:-2]
            if signs is not None:
                means = (self.weights * signs[self.rows] @ self.table)[:-2]
        if not len(squares) or not (self.is_whole or squares[1:].all()):  # a rare column is missed
            squares = linear.column_sums(linear.model.weights, lambda each: each * each)
            if signs is not None:
                means = linear.gradient(linear.model.weights * signs)
        shifts = np.zeros(linear.size)
        if signs is not None and squares[places[0]]:
            shifts = means / squares[places[0]]
            shifts[places[0]] = 0
            squares = np.maximum(squares - shifts * means, _LEAST_VARIANCE * squares)
        return np.append(squares, [0, 0]), np.append(shifts, [0, 0])
