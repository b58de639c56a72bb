"""The supports that users write."""

from typing import Any

import numpy as np

from wdro_cvx._backend.numerics import Array, blocks
from wdro_cvx.ambiguity.inputs import (
    Names,
    column_names,
    locate,
    order_by_name,
    read_array,
    row_names,
)
from wdro_cvx.ambiguity.regions import BoxRegion, CoupledRegion, EllipsoidRegion, PolytopeRegion
from wdro_cvx.errors import InvalidInputError


def _per_coordinate(values: Array, names: Any, name: str, size: int, columns: Names) -> Array:
    if values.shape not in {(), (size,)}:
        raise InvalidInputError(
            f"{name} must be a number or have one entry per column of samples ({size}), "
            f"not shape {values.shape}."
        )
    return np.broadcast_to(values, size)[order_by_name(names, columns, name)]


class Box:
    """The support {ζ : lower ≤ ζ ≤ upper}.

    Each side is a number or a vector. ``None`` or an infinite entry leaves it open.
    """

    def __init__(self, lower: Any = None, upper: Any = None) -> None:
        self.lower = read_array(-np.inf if lower is None else lower, "lower", infinite=True)
        self.upper = read_array(np.inf if upper is None else upper, "upper", infinite=True)
        self._names = row_names(lower), row_names(upper)
        if all(names is None for names in self._names):
            self._region(max(self.lower.size, self.upper.size), None)

    def _region(self, size: int, columns: Names) -> BoxRegion:
        lower = _per_coordinate(self.lower, self._names[0], "lower", size, columns)
        upper = _per_coordinate(self.upper, self._names[1], "upper", size, columns)
        for j in np.flatnonzero(lower > upper):
            raise InvalidInputError(
                f"The Box is empty: lower ({lower[j]:g}) is above upper ({upper[j]:g}) in column "
                f"{columns[j] if columns else int(j)!r}."
            )
        return BoxRegion(lower, upper)

    def __repr__(self) -> str:
        return f"Box(lower={self.lower}, upper={self.upper})"


class Polytope:
    """The support {ζ : Aζ ≤ b}. It need not be bounded."""

    def __init__(self, A: Any, b: Any) -> None:
        self.A = np.atleast_2d(read_array(A, "A"))
        self.b = np.atleast_1d(read_array(b, "b"))
        self._names = column_names(A)
        if self.A.ndim != 2 or self.b.shape != self.A.shape[:1] or not self.A.size:
            raise InvalidInputError(
                f"A must be a matrix with one row per entry of b, not shapes {self.A.shape} "
                f"and {self.b.shape}."
            )
        if self._region(self.A.shape[1], None).is_empty:
            raise InvalidInputError("The Polytope is empty: no point has A @ point <= b.")

    def _region(self, size: int, columns: Names) -> PolytopeRegion:
        if self.A.shape[1] != size:
            raise InvalidInputError(f"A has {self.A.shape[1]} columns, but samples has {size}.")
        lengths = np.linalg.norm(self.A, axis=1)
        lengths[lengths == 0] = 1
        normals = self.A[:, order_by_name(self._names, columns, "A")] / lengths[:, None]
        return PolytopeRegion(normals, self.b / lengths)

    def __repr__(self) -> str:
        return f"Polytope({len(self.b)} inequalities)"


class Ellipsoid:
    """The support {center + shape·v : ‖v‖₂ ≤ 1}.

    ``shape`` is a radius, a vector of semi-axes, or an invertible matrix.
    """

    def __init__(self, center: Any, shape: Any) -> None:
        self.center = read_array(center, "center")
        self.shape = read_array(shape, "shape")
        self._names = row_names(center), row_names(shape)
        self._region(len(self.shape) if self.shape.ndim else self.center.size, None)

    def _region(self, size: int, columns: Names) -> EllipsoidRegion:
        center = _per_coordinate(self.center, self._names[0], "center", size, columns)
        if self.shape.shape == (size, size):
            shape = self.shape[order_by_name(self._names[1], columns, "shape")]
        else:
            axes = _per_coordinate(self.shape, self._names[1], "shape", size, columns)
            if axes.min() < 0:
                raise InvalidInputError("shape has a negative semi-axis.")
            shape = np.diag(axes)
        lengths = np.linalg.norm(shape, axis=1, keepdims=True)
        if not lengths.all() or np.linalg.matrix_rank(shape / lengths) < size:
            raise InvalidInputError(
                "shape is singular, so the Ellipsoid is flat. Give it a positive width, and pin "
                "directions with the ball's scale instead."
            )
        return EllipsoidRegion(center, shape)

    def __repr__(self) -> str:
        return f"Ellipsoid(center={self.center}, shape={self.shape})"


Support = Box | Polytope | Ellipsoid


def check_inside(
    region: BoxRegion | CoupledRegion, points: Array, name: str, columns: Names
) -> None:
    """Refuse samples outside the support: the ball around them would be ill defined."""
    for rows in blocks(*points.shape):
        block = points[rows]
        if isinstance(region, BoxRegion):
            outside = (block < region.lower) | (block > region.upper)
        else:
            outside = region.excess(block) > region.rounding(block)
        if not outside.any():
            continue
        row, j = np.argwhere(outside)[0]
        if isinstance(region, BoxRegion):
            where = locate((rows.start + row, j), columns)
            fault = f"{block[row, j]} is not in [{region.lower[j]:g}, {region.upper[j]:g}]"
        else:
            where = locate((rows.start + row,))
            broken = (
                f"row {j} of A @ point <= b"
                if isinstance(region, PolytopeRegion)
                else "the Ellipsoid"
            )
            fault = f"{block[row]} breaks {broken}"
        raise InvalidInputError(
            f"{name} is outside the support{where}: {fault}. Widen the support or drop the row."
        )
