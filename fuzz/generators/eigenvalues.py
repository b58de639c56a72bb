"""The largest eigenvalue of a matrix whose eigenvalues are known affine forms."""

from typing import Any

import cvxpy as cp
import numpy as np

from ..balls import random_ball
from ..case import Case
from ..losses.piecewise import Piecewise, form, random_term
from ..recipes import one_risk
from ..units import Units, pick

WEIGHT = 1


class Rotated(Piecewise):
    """U·diag(pieces)·Uᵀ for an orthogonal U. The pieces' sizes are its singular values."""

    methods = ("auto", "conic", "cutting_plane")

    def __init__(self, rng: np.random.Generator, size: int) -> None:
        dimension, atom = pick(rng, [1, 2]), pick(rng, [cp.lambda_max, cp.sigma_max])
        ball = random_ball(
            rng, dimension, count=3, orders=[1, np.inf], norms=[1, np.inf], supports=["none"]
        )
        self._atom, self._pieces = atom, random_term(rng, dimension, size, 2)
        both = np.vstack([self._pieces, -self._pieces])
        super().__init__(atom.__name__, ball, [both if atom is cp.sigma_max else self._pieces])
        self._rotation, self.is_linear = np.linalg.qr(rng.normal(size=(2, 2)))[0], False

    def stated(self, x: cp.Expression, xi: cp.Expression, y: Any) -> cp.Expression:
        values = cp.diag(cp.hstack([form(piece, x, xi) for piece in self._pieces]))
        return self._atom(self._rotation @ values @ self._rotation.T)


def generate(rng: np.random.Generator, units: Units) -> Case:
    return one_risk(rng, units, Rotated)
