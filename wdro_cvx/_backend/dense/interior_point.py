"""Mehrotra's predictor and corrector with Nesterov and Todd's scaling (Vandenberghe 2010).

It minimises ½xᵀPx + cᵀx with Ax + s = b, for s in zero, linear and second-order cones. Each step
solves [[P, Aᵀ], [A, −W²]]. A large cone's W² is dense, so it is written as a diagonal and two more
unknowns (Domahidi, Chu and Boyd 2013).
"""

from __future__ import annotations

import time

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from wdro_cvx._backend.cones import rows_in
from wdro_cvx._backend.dense.cone_algebra import Cones
from wdro_cvx._backend.dense.kkt import System, has_block, split
from wdro_cvx._backend.numerics import Array
from wdro_cvx._backend.standard_form import StandardForm

_CONES = {"zero", "nonnegative", "second-order", "rotated"}
_MOST_STEPS = 80
_INSIDE = 1e-4  # the least depth of the first point in its cones
_TO_THE_EDGE = 0.99
_CORRECTORS, _LONG = 3, 0.85  # at most so many, until the step is this long
_FURTHER, _BAND = 0.25, 10  # each aims this much further, with products within this factor
_REFINED_FROM = 1e-3  # the gap below which rounding in a step starts to matter
_PATIENCE = 4  # steps that do not improve an iterate which is nearly accurate
_NEARLY = 1e3  # times the accuracy asked for
_DIVERGED = 1e7  # the ratio of a ray's or a certificate's value to its residual


def suits(form: StandardForm) -> bool:
    """Whether this method takes the program, and is likely to be the quickest."""
    kinds = {cone.kind for cone, count in form.blocks if count}
    return kinds <= _CONES and kinds != {"zero"} and not len(form.integers) and has_block(form.A)


class InteriorPoint:
    """The unknowns are x, then the multipliers of the rows, then two for each larger cone."""

    def __init__(self, form: StandardForm, matrix: sp.csc_array, b: Array) -> None:
        """``matrix`` and ``b`` have the rotated cones turned into second-order ones."""
        (height, width), is_equality = matrix.shape, rows_in(form.blocks, "zero")
        sizes = np.concatenate([np.full(n, c.size) for c, n in form.blocks if c.kind != "zero"])
        self._cones = cones = Cones(sizes)
        self._x, self._y = slice(width), slice(width, width + height)
        self._z = width + np.flatnonzero(~is_equality)
        self._large = np.flatnonzero(sizes > 1)
        self._members = np.flatnonzero(sizes[cones.owners] > 1)
        extra = width + height + np.searchsorted(self._large, cones.owners[self._members])
        count = len(self._large)
        self._linear = np.concatenate([form.c, -b, np.zeros(2 * count)])

        block, heads, tails, values = split(matrix)
        self._curvature = sp.csc_array((width, width)) if form.P is None else form.P
        above = sp.triu(self._curvature, k=1, format="coo")
        self._values = np.append(values, above.data)
        self._diagonal = np.append(self._curvature.diagonal(), np.zeros(height + 2 * count))
        members = self._z[self._members]
        is_late = np.concatenate([np.zeros(width, bool), is_equality, np.zeros(2 * count, bool)])
        is_late[self._z[cones.firsts[self._large]]] = True
        self._system = System(
            np.repeat([1.0, -1.0, 1.0], [width, height + count, count]),
            is_late,
            np.concatenate([heads, above.row, members, members]),
            np.concatenate([tails, above.col, extra, extra + count]),
            block,
        )

    def _factorise(self, eta: Array, w: Array) -> None:
        """W²/η² = D + uuᵀ − vvᵀ, with D − vvᵀ positive definite."""
        cones, members, large = self._cones, self._members, self._large
        owners, is_first = cones.owners[members], cones.identity[members] > 0
        squares = 2 * w[cones.firsts][owners] ** 2 - 1
        corner = 0.5 / squares
        u0 = np.sqrt(squares - corner)
        u = np.where(is_first, u0, 2 * w[cones.firsts][owners] / u0 * w[members])
        v = np.sqrt((2 + 2 * corner) / (squares - corner)) * w[members] * ~is_first
        diagonal = self._diagonal.copy()
        diagonal[self._z] = -(eta[cones.owners] ** 2)
        diagonal[self._z[members[is_first]]] *= corner[is_first]
        diagonal[self._y.stop :] = np.repeat([-1.0, 1.0], len(large))
        values = np.concatenate([self._values, eta[owners] * v, eta[owners] * u])
        self._system.factorise(diagonal, values)

    def _start(self) -> tuple[Array, Array]:
        """The least slacks and the least multipliers, moved into the cones as Mehrotra does."""
        cones, z, is_x = self._cones, self._z, np.arange(len(self._linear)) < self._x.stop
        self._factorise(np.ones(cones.count), cones.identity)
        primal, dual = (self._system.solve(-self._linear * own) for own in (~is_x, is_x))
        s, multipliers = (
            each + cones.identity * max(-1.5 * cones.depths(each).min(), _INSIDE)
            for each in (-primal[z], dual[z])
        )
        point, half = np.where(is_x, primal, dual), s @ multipliers / 2
        point[z] = multipliers + cones.identity * (half / (cones.identity @ s))
        point[self._y.stop :] = 0
        return point, s + cones.identity * (half / (cones.identity @ multipliers))

    def _step(self, point: Array, s: Array, residual: Array) -> tuple[Array, Array]:
        cones, z = self._cones, self._z
        eta, w = cones.scaling(s, point[z])
        self._factorise(eta, w)
        eta = eta[cones.owners]
        scaled = eta * cones.rotated(w, point[z])

        def direction(bend: Array, *, refine: bool = False) -> tuple[Array, Array, Array, Array]:
            """The step, those of the scaled s and z, and how far each of the two can go."""
            target, wanted = scaled + cones.quotient(bend, scaled), -residual
            wanted[z] += eta * cones.rotated(w, target)
            step = self._system.solve(wanted, refine=refine)
            by_z = eta * cones.rotated(w, step[z])
            lengths = [cones.longest_step(scaled, each) for each in (-target - by_z, by_z)]
            if self._curvature.nnz:  # which ties the two together
                lengths = [min(lengths)] * 2
            return step, -target - by_z, by_z, np.minimum(_TO_THE_EDGE * np.array(lengths), 1)

        _, by_s, by_z, lengths = direction(np.zeros(len(z)))
        gap = scaled @ scaled
        left = (scaled + lengths[0] * by_s) @ (scaled + lengths[1] * by_z)
        aim = (left / gap) ** 3 * gap / cones.count
        bend = cones.product(by_s, by_z) - aim * cones.identity
        step, by_s, by_z, lengths = direction(bend)
        for _ in range(_CORRECTORS):  # Gondzio 1996: centre the products that stop a longer step
            if lengths.min() > _LONG:
                break
            further = np.minimum(lengths + _FURTHER, 1)
            products = cones.product(scaled + further[0] * by_s, scaled + further[1] * by_z)
            excess = np.minimum(products - np.clip(products, aim / _BAND, aim * _BAND), aim * _BAND)
            excess[self._members] = 0
            if (trial := direction(bend + excess))[-1].sum() < lengths.sum() + _FURTHER / 10:
                break
            (step, by_s, by_z, lengths), bend = trial, bend + excess
        primal, dual = lengths
        if gap < _REFINED_FROM:
            step, by_s, _, (primal, dual) = direction(bend, refine=True)
        step[self._x] *= primal
        step[self._y] *= dual
        step[self._y.stop :] = 0
        return point + step, s + primal * eta * cones.rotated(w, by_s)

    @np.errstate(all="ignore")
    def solve(self, accuracy: float, deadline: float) -> tuple[str, Array, Array, int]:
        """The status, x, the multipliers, and the number of steps."""
        x, y, linear = self._x, self._y, self._linear
        status, best, least, idle, count = cp.SOLVER_ERROR, np.nan * linear, np.inf, 0, 0
        if not self._system.is_small:
            return status, best[x], best[y], count
        point, s = self._start()
        while count < _MOST_STEPS and idle < _PATIENCE:
            product = self._system.off_diagonal(self._values, point) + self._diagonal * point
            product[self._z] += s
            residual, curved = product + linear, self._curvature @ point[x]
            value, dual = linear[x] @ point[x], linear[y] @ point[y]
            error = max(
                s @ point[self._z] / max(abs(value + curved @ point[x] / 2), 1e-2),
                *(_size(residual[k]) / max(_size(linear[k]), _size(product[k]), 1) for k in (x, y)),
            )
            if not np.isfinite(error):
                break
            idle = idle + 1 if least <= min(error, _NEARLY * accuracy) else 0
            if error < least:
                best, least = point, error
            if error <= accuracy:
                break
            if -value > _DIVERGED * max(_size(product[y]), _size(curved), 1e-2):
                return cp.UNBOUNDED, point[x] / -value, point[y], count
            if dual > _DIVERGED * max(_size(product[x] - curved), 1e-2):
                return cp.INFEASIBLE, point[x], point[y] / dual, count
            if time.monotonic() > deadline:
                return cp.USER_LIMIT, best[x], best[y], count
            (point, s), count = self._step(point, s, residual), count + 1
        status = cp.OPTIMAL if least <= _NEARLY * accuracy else cp.OPTIMAL_INACCURATE
        return status, best[x], best[y], count


def _size(vector: Array) -> float:
    return float(np.abs(vector).max(initial=0))
