"""The direction of a step on a face: by L-BFGS, or by Newton's method where the face is small."""

from __future__ import annotations

from collections import deque
from contextlib import suppress

import numpy as np
from scipy.linalg.blas import daxpy
from scipy.linalg.lapack import dpotrf, dpotrs, dtrtrs
from scipy.optimize import nnls

from wdro_cvx._backend.numerics import Array, ratio
from wdro_cvx.methods.first_order.faces import Face
from wdro_cvx.methods.first_order.objective import KAPPA, TOP, Objective, Point
from wdro_cvx.methods.first_order.selection import ROWS_PER_COLUMN

_PAIRS = 12  # that L-BFGS remembers
_LEAST_ROWS_PER_COLUMN = 8  # with fewer, it is no better than its diagonal
_LARGEST_FACE = 1000  # that is ever factorised
_BLAS_GAIN = 20  # multiplications in a product of matrices, for each one with a vector
_STEP_OVERHEAD = 5e5  # numpy's, in multiplications with a vector
_NEWTON_STEPS = 8  # that a solve takes
_LEAST_DAMPING = 1e-11  # of the diagonal: keeps dependent columns solvable


class Steps:
    def __init__(self, objective: Objective) -> None:
        self._objective, self._linear = objective, objective.linear
        self._pairs: deque[tuple[Array, Array, float]] = deque(maxlen=_PAIRS)
        self._count, self.damping = 0, 0.0
        self._selection = objective.selection

    def is_newton(self, size: int) -> bool:
        """L-BFGS runs until it has spent what Newton's method would."""
        rows = len(self._selection.rows)
        if size > _LARGEST_FACE or not (
            self._selection.is_whole or rows >= _LEAST_ROWS_PER_COLUMN * size
        ):
            return False
        products = 2 * len(self._objective.weights) * self._linear.size + _STEP_OVERHEAD
        cost = (rows + size) * size**2 / _BLAS_GAIN / products
        return cost <= 1 + self._count / _NEWTON_STEPS and (
            self._selection.is_whole or rows >= ROWS_PER_COLUMN * size / 4 or self._count > _PAIRS
        )

    def learn(self, before: Point, face: Face, after: Point, next_face: Face) -> None:
        """Of ℓ1 and ℓ∞ only the rate is kept, since their normals jump between faces."""
        change, rate = after.gradient - before.gradient, after.rate - before.rate
        if face.is_curved != next_face.is_curved or (before.reach == 0) != (after.reach == 0):
            return
        if face.is_curved:
            change, rate = change + after.rate * next_face.normal - before.rate * face.normal, 0.0
        self._pairs.append((after.x - before.x, change, rate))

    def forget(self) -> bool:
        """False if there was nothing to forget."""
        had_pairs = bool(self._pairs)
        self._pairs.clear()
        return had_pairs

    def direction(self, point: Point, face: Face, *, is_newton: bool) -> Array:
        self._count += 1
        if not face.gradient.any():
            return face.gradient
        diagonal = self._diagonal(point, face)
        if is_newton and point.terms.curvatures.any():
            hessian = self._hessian(point, face)
            for step, change, product in [] if self._selection.is_whole else self._secants(face):
                bent = hessian @ step
                hessian += np.outer(change, change) / product
                hessian -= np.outer(bent, ratio(bent, step @ bent))
            hessian.flat[:: len(hessian) + 1] += self.damping * diagonal
            if (found := _newton_step(hessian, diagonal, face)) is not None:
                return found
        return self._quasi_newton_step(face, ratio(diagonal > 0, diagonal))

    def steepest(self, point: Point, face: Face) -> Array:
        """From ℓ2's origin, to the minimum of the diagonal model along the normal."""
        diagonal, regulariser = self._diagonal(point, face), self._linear.regulariser
        ray = np.zeros(len(point.x))
        ray[regulariser.places] = face.normal[regulariser.places] / regulariser.squares
        ray, is_free = ray[face.columns], ~np.isin(face.columns, regulariser.places)
        along = ratio(face.gradient @ ray, diagonal @ ray**2) * ray
        return -np.where(is_free & (diagonal > 0), ratio(face.gradient, diagonal), along)

    def _secants(self, face: Face) -> list[tuple[Array, Array, float]]:
        """Steps, their changes of the gradient, and the products of the two."""
        pairs = (
            (face.coordinates(step), face.reduced(change + rate * face.normal if rate else change))
            for step, change, rate in self._pairs
        )
        triples = ((step, change, float(step @ change)) for step, change in pairs)
        return [each for each in triples if each[2] > 0]

    def _diagonal(self, point: Point, face: Face) -> Array:
        """The Hessian's, if every sample had the mean curvature."""
        objective, terms, regulariser = self._objective, point.terms, self._linear.regulariser
        curvature = objective.weights @ terms.curvatures
        # Where the loss is straight, that of a parabola with its value and slopes.
        curvature = curvature or ratio(objective.weights @ terms.slopes**2, 2 * point.value)
        diagonal = curvature * self._selection.moments[0]
        if face.is_curved:
            diagonal[regulariser.index] += point.rate / point.reach * regulariser.squares
        if face.carried is not None:
            diagonal[TOP] = diagonal @ face.carried**2 or curvature
        if self._linear.p == 2 and point.reach:
            diagonal[KAPPA] = 2 * point.rate**2 / point.x[KAPPA] + terms.stiffness
            diagonal[KAPPA] += objective.weights @ (terms.curvatures * terms.couplings**2)
        return diagonal[face.columns]

    def _hessian(self, point: Point, face: Face) -> Array:
        terms, selection, p = point.terms, self._selection, self._linear.p
        rates = selection.weights * terms.curvatures[selection.rows]
        if 2 * len(face.columns) < len(point.x):
            table = face.reduced(selection.table) * np.sqrt(rates)[:, None]
            hessian = table.T @ table
        else:  # picking most columns would cost more than it saves
            hessian = face.reduced(face.reduced(selection.gram(rates)).T).copy()
        normal, kappa = face.reduced(face.normal), 1.0 * (face.columns == len(point.x) - 1)
        if p > 1:  # each row also has its coupling times this vector
            second, couplings = kappa if p == 2 else normal, terms.couplings[selection.rows]
            mixed = face.reduced(rates * couplings @ selection.table)
            mixed += (rates @ couplings**2 + terms.stiffness) / 2 * second
            hessian += np.outer(mixed, second) + np.outer(second, mixed)
        if p == 2 and point.reach:
            along = normal - 2 * point.rate * kappa
            hessian += np.outer(along, along / (2 * point.x[KAPPA]))
        if face.is_curved:
            squares = np.zeros(len(point.x))
            squares[self._linear.regulariser.places] = self._linear.regulariser.squares
            bend = np.diag(squares[face.columns]) - np.outer(normal, normal)
            hessian += point.rate / point.reach * bend
        return hessian

    def _quasi_newton_step(self, face: Face, inverse: Array) -> Array:
        """The two-loop recursion (Nocedal 1980), from the diagonal of the centred columns."""
        shifts = face.reduced(self._selection.moments[1])
        intercept = np.searchsorted(face.columns, self._linear.intercepts[0][:1])

        def precondition(vector: Array) -> Array:
            vector = inverse * (vector - shifts * vector[intercept].sum())
            vector[intercept] -= shifts @ vector
            return vector

        pairs, vector, shares = self._secants(face), -face.gradient, []
        for step, change, product in reversed(pairs):
            shares.append(step @ vector / product)
            vector = daxpy(change, vector, a=-shares[-1])  # in place
        vector = precondition(vector)
        for _, change, product in pairs[-1:]:
            vector *= product / (change @ precondition(change))
        for step, change, product in pairs:
            vector = daxpy(step, vector, a=shares.pop() - change @ vector / product)
        return vector


def _newton_step(hessian: Array, diagonal: Array, face: Face) -> Array | None:
    """The minimiser of the quadratic model within the face's edges."""
    signs, rooms = face.signs[face.columns], face.rooms[face.columns]
    sizes = np.maximum(hessian.diagonal(), _LEAST_DAMPING * diagonal)
    units = np.where(signs < 0, -1, 1) / np.sqrt(np.where(sizes > 0, sizes, 1))
    order, free = np.argsort(signs != 0, kind="stable"), np.count_nonzero(signs == 0)
    scaled = (hessian * units * units[:, None]).take(order, axis=0).take(order, axis=1)
    scaled.flat[:: len(scaled) + 1] += _LEAST_DAMPING
    root, has_failed = dpotrf(scaled)
    if has_failed or not np.isfinite(root.trace()):
        return None
    wanted, least = -(face.gradient * units)[order], -(rooms / np.abs(units))[order][free:]
    step = dpotrs(root, wanted)[0]
    is_cut = np.zeros(len(step), dtype=bool)
    if (step[free:] < least).any():
        # With H = RᵀR and the free entries first, the rest is a least-squares problem.
        target, corner = dtrtrs(root, wanted, trans=1)[0], root[free:, free:]
        with suppress(RuntimeError, np.linalg.LinAlgError):
            excess = nnls(corner, target[free:] - corner @ least)[0]
            step[free:], is_cut[free:] = least + excess, excess == 0
            target[free:] = corner @ step[free:]
            step = dtrtrs(root, target)[0]
    back = order.argsort()
    return np.where(is_cut[back], -signs * rooms, step[back] * units)
