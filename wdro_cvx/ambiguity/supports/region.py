"""What the package asks of a support."""

from __future__ import annotations

from abc import ABC, abstractmethod
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array
from wdro_cvx._backend.program import Program
from wdro_cvx.ambiguity.inputs import Names, order_by_name
from wdro_cvx.errors import InvalidInputError

if TYPE_CHECKING:
    from wdro_cvx.ambiguity.supports.box import BoxRegion
    from wdro_cvx.ambiguity.supports.ellipsoid import EllipsoidRegion

# How far outside a curved or slanted facet, relative to its terms, still counts as on it: users
# compute such supports from their samples, and we compute worst cases on their boundary.
BOUNDARY_TOLERANCE = 1e-10

DUAL_NORM = {1.0: np.inf, 2.0: 2.0, np.inf: 1.0}


class Support(ABC):
    """A support as the user writes it, before the samples' shape and column names are known."""

    @abstractmethod
    def _region(self, shape: tuple[int, ...], columns: Names) -> Region | None:
        """The set, for flattened draws of this shape; None if it is the whole space."""


class SupportMultipliers(NamedTuple):
    """Dual variables z of the constraint ζ ∈ Ξ, one vector for each of some points ξ in Ξ."""

    slopes: Linear  # z, point after point
    heights: Linear  # at least σ(z) − zᵀξ, for the support function σ; it can equal it


class Region(ABC):
    """A closed set Ξ of known dimension. Points and slopes are the rows of matrices."""

    @abstractmethod
    def contains(self, points: Array) -> Array:
        """Whether each point is inside, up to rounding."""

    @abstractmethod
    def violation(self, point: Array) -> tuple[int | None, str]:
        """For a point outside: the column at fault, if there is one, and what is wrong."""

    @abstractmethod
    def maximise(self, slopes: Array) -> tuple[Array, Array]:
        """For each slope z, an upper bound on σ(z) = sup zᵀζ, and a point that attains it.

        Where the bound is infinite, a recession direction along which zᵀζ rises stands for the
        point.
        """

    @abstractmethod
    def multipliers(self, program: Program, points: Array) -> SupportMultipliers:
        """The support function as cones. Programs use it; what checks a program must not."""

    @property
    @abstractmethod
    def hull(self) -> tuple[Array, Array]:
        """The lower and upper corners of the smallest box around it."""

    def support_function(self, slope: Array) -> float:
        return float(self.maximise(slope[None])[0][0])

    def snap(self, points: Array) -> Array:
        """The nearest points of the set, where a test of membership allows for no rounding."""
        return points

    # Structure that a family can use, where the set has it.

    @property
    def is_discrete(self) -> bool:
        """Whether some coordinate takes isolated values only, so that the set is not convex."""
        return False

    @property
    def points(self) -> Array | None:
        """The set, if it is a list of points."""
        return None

    @property
    def box(self) -> BoxRegion | None:
        """The set, if it limits each coordinate on its own. It may still be discrete."""
        return None

    @property
    def inequalities(self) -> Inequalities | None:
        """The set, if smooth convex inequalities describe it."""
        return None

    @property
    def ellipsoid(self) -> EllipsoidRegion | None:
        """The set, if one quadratic inequality describes it, as the S-lemma needs."""
        return None


class Inequalities(Region):
    """{ζ : excess(ζ) ≤ 0}, for a vector of smooth convex functions."""

    @property
    def inequalities(self) -> Inequalities:
        return self

    def contains(self, points: Array) -> Array:
        return np.asarray((self.excess(points) <= self.rounding(points)).all(axis=1))

    @abstractmethod
    def excess(self, points: Array) -> Array:
        """Each function at each point, (points, functions)."""

    @abstractmethod
    def rounding(self, points: Array) -> Array:
        """The excess that rounding alone explains."""

    @abstractmethod
    def excess_gradient(self, points: Array, multipliers: Array) -> Array:
        """The gradient of each point's ``multipliers @ excess``."""

    @abstractmethod
    def excess_rates(self, scale: Array, norm: float) -> Array:
        """The most that each function rises along a step ``scale @ u``, per unit of ‖u‖.

        It holds while the step stays inside.
        """

    def slacks(self, points: Array) -> Array:
        """At least ``-excess``: a step stays inside while ``excess_rates``·‖u‖ is below these."""
        return -self.excess(points)

    @abstractmethod
    def conic_form(self, points: Array) -> tuple[Array, Array, bool]:
        """G, and an h for each point, such that a step s stays inside where h − Gs ∈ K.

        The flag is True if K is the orthant, and False if it is the second-order cone.
        """

    @abstractmethod
    def pull_inside(self, origins: Array, steps: Array) -> Array:
        """The largest share in [0, 1] of each step that stays inside."""

    @abstractmethod
    def chord(self, origins: Array, step: Array) -> tuple[Array, Array]:
        """The range of t for which origin + t·step is inside; its ends cross if there is none."""


def per_coordinate(
    values: Array, names: Any, name: str, shape: tuple[int, ...], columns: Names
) -> Array:
    """A number, or one for each column or each entry of a draw, as a flat vector."""
    if values.shape not in {(), shape[-1:], shape} and not (
        values.ndim == len(shape) > 1
        and all(a in (1, b) for a, b in zip(values.shape, shape, strict=True))
    ):
        raise InvalidInputError(
            f"{name} must be a number or have one entry per column of samples "
            f"({', '.join(map(str, shape))}), not shape {values.shape}."
        )
    spread = np.broadcast_to(values, shape)[..., order_by_name(names, columns, name)]
    return spread.reshape(prod(shape))
