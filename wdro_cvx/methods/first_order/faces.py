"""The part of the space, around a point, on which the regulariser is smooth.

A step stays in it and is cut off at its edges, so an ℓ1 regulariser leaves exact zeros. This is the
two-metric projection of Gafni and Bertsekas (1984); for ℓ1, OWL-QN (Andrew and Gao 2007).
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from wdro_cvx._backend.numerics import Array
from wdro_cvx.methods.first_order.objective import KAPPA, TOP, Objective, Point

_TIE = 1e-13  # entries this close, relatively, are equal but for rounding
_LEAST_ENTERING = 10  # zeros that may leave 0 in one step; or half the nonzeros, if that is more


@dataclass(eq=False)
class Face:
    """Steps are in coordinates of its own: some entries of x, of which t may carry others along."""

    is_moving: Array
    normal: Array  # the gradient of r
    signs: Array  # signs·step ≥ −rooms; 0 for no limit
    rooms: Array
    carried: Array | None = None  # how x changes with t
    is_curved: bool = False  # whether the normal turns, as that of ℓ2 does
    columns: Array = None  # type: ignore[assignment]
    gradient: Array = None  # type: ignore[assignment]

    def reduced(self, gradients: Array) -> Array:
        """Gradients in x, along the last axis, as gradients in the face's coordinates."""
        if self.carried is not None:
            gradients = gradients.copy()
            gradients[..., TOP] += gradients @ self.carried
        return gradients[..., self._index]

    @property
    def _index(self) -> Array | slice:
        """A slice if the columns are consecutive, as for ℓ2: L-BFGS then copies no pairs."""
        columns = self.columns
        is_run = len(columns) and columns[-1] - columns[0] < len(columns)
        return slice(columns[0], columns[-1] + 1) if is_run else columns

    def coordinates(self, step: Array) -> Array:
        """Of a step in x, or of its part that the face allows."""
        return (step if self.carried is None else step - step[TOP] * self.carried)[self._index]

    def step(self, coordinates: Array) -> Array:
        """In x, cut off at the edges."""
        step = np.zeros(len(self.normal))
        step[self._index] = coordinates
        if self.signs.any():
            step = np.where(self.signs * step < -self.rooms, -self.signs * self.rooms, step)
        return step if self.carried is None else step + step[TOP] * self.carried


def face_at(objective: Objective, point: Point, rate: float, *, all_edges: bool) -> Face:
    """For the objective with this rate in r. Without ``all_edges``, ℓ∞ has only those it is on."""
    size, regulariser = len(point.x), objective.linear.regulariser
    face = Face(np.append(objective.linear.is_free, [False, False]), *np.zeros((3, size)))
    if len(regulariser.places):
        if regulariser.norm == np.inf:
            _cube(face, objective, point, rate, all_edges)
        else:
            (_orthant if regulariser.norm == 1 else _sphere)(face, objective, point, rate)
    gradient = point.gradient + rate * face.normal
    if objective.linear.p == 2 and point.reach:
        face.is_moving[KAPPA] = True
        if objective.smoothing and (jump := objective.kappa_jump(point)):
            excess = point.x[KAPPA] - objective.curve.concave_until
            if not excess:
                face.is_moving[KAPPA] = not -jump <= gradient[KAPPA] <= 0
                gradient[KAPPA] += jump if gradient[KAPPA] < -jump else 0.0
            face.signs[KAPPA], face.rooms[KAPPA] = np.sign(excess or -gradient[KAPPA]), abs(excess)
    face.columns = np.flatnonzero(face.is_moving)
    face.gradient = face.reduced(gradient)
    return face


def _sphere(face: Face, objective: Objective, point: Point, rate: float) -> None:
    regulariser = objective.linear.regulariser
    places, factors = regulariser.index, regulariser.factors
    if point.reach:
        face.normal[places] = regulariser.squares * point.x[places] / point.reach
        face.is_moving[places] = face.is_curved = True
    elif (length := np.linalg.norm(point.gradient[places] / factors)) > rate:
        face.normal[places], face.is_moving[places] = -point.gradient[places] / length, True


def _orthant(face: Face, objective: Objective, point: Point, rate: float) -> None:
    places, factors = objective.linear.regulariser.places, objective.linear.regulariser.factors
    x, gradient = point.x[places], point.gradient[places]
    pulls = np.where(x == 0, np.abs(gradient) / factors - rate, 0.0)
    entering, most = np.flatnonzero(pulls > 0), max(_LEAST_ENTERING, int(np.count_nonzero(x)) // 2)
    if len(entering) > most:
        entering = entering[np.argpartition(-pulls[entering], most)[:most]]
    signs = np.sign(x)
    signs[entering] = -np.sign(gradient[entering])
    face.is_moving[places], face.normal[places] = signs != 0, signs * factors
    face.signs[places], face.rooms[places] = signs, np.abs(x)


def _cube(face: Face, objective: Objective, point: Point, rate: float, all_edges: bool) -> None:
    """|factor·x| ≤ t. An entry at that limit stays there, unless its gradient points inwards."""
    regulariser, top = objective.linear.regulariser, point.x[TOP]
    places, factors = regulariser.places, regulariser.factors
    x, gradient = point.x[places], point.gradient[places]
    sides, rooms = np.where(x == 0, -np.sign(gradient), np.sign(x)), top / factors - np.abs(x)
    is_tied = rooms <= _TIE * np.abs(x)
    sides *= is_tied | all_edges
    face.is_moving[places] = ~is_tied | (sides * gradient > 0)
    face.signs[places], face.rooms[places] = -sides, np.where(is_tied, 0.0, rooms)
    face.carried = np.zeros(len(point.x))
    face.carried[places] = sides / factors
    face.normal[TOP], face.signs[TOP], face.rooms[TOP] = 1, 1, top - regulariser.fixed
    face.is_moving[TOP] = top > regulariser.fixed or rate + point.gradient @ face.carried < 0


def moved(objective: Objective, point: Point, step: Array) -> Array:
    """x + step, put exactly on the kinks that it reaches."""
    x, regulariser = point.x + step, objective.linear.regulariser
    places, factors = regulariser.index, regulariser.factors
    if regulariser.norm == np.inf:
        x[TOP] = max(x[TOP], regulariser.fixed)
        x[places] = np.clip(x[places], -x[TOP] / factors, x[TOP] / factors)
    elif regulariser.norm == 2 and not regulariser.fixed:
        x[places] *= float((factors * x[places]) @ (factors * point.x[places]) >= 0)  # past 0
    if objective.linear.p == 2:
        limit, reach = objective.curve.concave_until, objective.reach(x)
        if abs(x[KAPPA] - limit) <= _TIE * limit:
            x[KAPPA] = limit
        elif not (reach and point.reach and x[KAPPA] > point.x[KAPPA] / 10):
            x[KAPPA] = objective.kappa_for(reach, point.rate)  # r²/4κ has no model near 0
    return x
