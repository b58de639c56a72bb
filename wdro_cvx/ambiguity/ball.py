"""The Wasserstein ball."""

from __future__ import annotations

import copy
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.chunked.inputs import DaskInputs
from wdro_cvx.ambiguity.chunked.samples import ChunkedSamples
from wdro_cvx.ambiguity.chunked.scan import scan
from wdro_cvx.ambiguity.draws import Draw
from wdro_cvx.ambiguity.inputs import is_dask, order_by_name, read_array, read_number, row_names
from wdro_cvx.ambiguity.samples import Samples, read_samples
from wdro_cvx.ambiguity.supports import Support, check_inside, read_region
from wdro_cvx.ambiguity.transport import DUAL_NORM, Transport
from wdro_cvx.errors import InvalidInputError

Data = Samples | ChunkedSamples

_MAX_DECADES = 250  # of radius ** p, which leaves floating point room for a factor


class WassersteinBall:
    """Every distribution within a Wasserstein distance of the samples.

    Each sample's mass may move from ξ to points ζ = ξ + scale·u in the support, as long as
    E[cost_scale·‖u‖ᵖ + flip_cost·1{label flipped}] ≤ radiusᵖ. For p = inf the limit holds
    sample by sample: ‖u‖ + flip_cost·1{label flipped} ≤ radius.

    :param samples: An (n, d) array, data frame or sparse matrix, which is copied; or a Dask array
        or data frame, which stays where it is. Shape (n,) makes ``xi`` a scalar, and shape
        (n, T, d) a matrix, whose norm is that of its entries as one vector.
    :param radius: At least 0; 0 is empirical risk minimisation. Can be set between solves.
    :param p: The order of the distance, from 1 to inf.
    :param norm: The ground norm: 1, 2 or inf.
    :param support: A :class:`Box`, :class:`Polytope` or :class:`Ellipsoid` around the samples.
    :param weights: One non-negative weight per sample; they are normalised.
    :param scale: A unit per coordinate (0 pins it), or a matrix with one row per coordinate.
    :param y: A label or target per sample, (n,) or (n, k). It travels with its sample.
    :param flip_cost: The price of flipping a ±1 label.
    :param cost_scale: A factor on ‖u‖ᵖ; no effect for p = inf.
    """

    # Slots make a misspelt `ball.raduis = 0.1` an error, not a solve at the old radius.
    __slots__ = (
        "_cost_scale",
        "_data",
        "_draws",
        "_flip_cost",
        "_scale",
        "_support",
        "_transport",
    )

    def __init__(
        self,
        samples: Any,
        radius: float,
        *,
        p: float = 2,
        norm: float = 2,
        support: Support | None = None,
        weights: Any = None,
        scale: Any = None,
        y: Any = None,
        flip_cost: float = np.inf,
        cost_scale: float = 1.0,
    ) -> None:
        p = read_number(p, "p", low=1, infinite=True)
        norm = read_number(norm, "norm", low=1, infinite=True)
        if norm not in DUAL_NORM:
            raise InvalidInputError(f"norm must be 1, 2 or inf, not {norm:g}.")
        self._flip_cost = read_number(flip_cost, "flip_cost", infinite=True)
        self._cost_scale = read_number(cost_scale, "cost_scale", strict=True)
        given = _given(samples, weights, y, "samples", "y")
        header = given.layout.empty if isinstance(given, DaskInputs) else given
        self._scale = _read_scale(scale, header)
        self._support = support
        region = read_region(support, header.shape or (1,), header.columns)
        steps = self._scale / self._cost_scale ** (1 / p)
        self._transport = Transport(p, norm, 0.0, steps, region)
        self.radius = radius
        self._data = self._checked(given, "samples", "y")
        # A draw holds its ball. Holding it in turn would keep the samples until Python next
        # looks for cycles, and a draw that no expression uses can as well be made again.
        self._draws: WeakValueDictionary[str, Draw] = WeakValueDictionary()

    def update(self, samples: Any, *, y: Any = None, weights: Any = None) -> None:
        """Replace the data, for every risk and problem written with this ball.

        The columns stay, and a data frame's are matched by name; the number of rows may change.
        The next solve reuses what it knows of the loss, and starts from the last one. If the new
        data is refused, the ball keeps the old.

        :param y: Needed if the ball has labels.
        :param weights: Equal if left out, whatever they were before.
        """
        self._data = self._read(samples, y, weights)

    @property
    def xi(self) -> Draw:
        """The cvxpy leaf that stands for one draw. ``xi["name"]`` picks a data frame's column."""
        if (draw := self._draws.get("xi")) is None:
            samples, (lower, upper) = self._data.subsample, self._transport.hull
            draw = Draw.of(self, "xi", samples.shape, samples.columns, lower.min(), upper.max())
            self._draws["xi"] = draw
        return draw

    @property
    def y(self) -> Draw:
        """The cvxpy leaf that stands for that draw's label."""
        if (labels := self._data.subsample.labels) is None:
            raise InvalidInputError("This ball has no labels: pass y= to WassersteinBall.")
        if (draw := self._draws.get("y")) is None:
            extremes = (-1, 1) if self._flip_cost < np.inf else (labels.min(), labels.max())
            names = self._data.subsample.label_columns
            draw = Draw.of(self, "y", labels.shape[1:], names, *extremes)
            self._draws["y"] = draw
        return draw

    @property
    def _y(self) -> Draw | None:
        return None if self._data.subsample.labels is None else self.y

    @property
    def _samples(self) -> Samples:
        """The data, for code that needs it all in memory. Dask's is gathered, or refused."""
        return self._data.gathered()

    @_samples.setter
    def _samples(self, samples: Samples) -> None:
        self._data = samples

    @property
    def radius(self) -> float:
        """The radius; the one attribute that can be set."""
        return self._transport.radius

    @radius.setter
    def radius(self, radius: float) -> None:
        radius = read_number(radius, "radius")
        if radius and self.p < np.inf and abs(self.p * np.log10(radius)) > _MAX_DECADES:
            raise InvalidInputError(
                f"radius ** p ({radius:g} ** {self.p:g}) is beyond floating point. Use p=inf for "
                "a very high order, or change the units with scale."
            )
        self._transport = replace(self._transport, radius=radius)

    @property
    def samples(self) -> Array:
        """The samples, read-only. Sparse or Dask ones become a numpy array at each reading."""
        dense = self._data.collect("points").reshape(-1, *self._data.subsample.shape)
        dense.flags.writeable = False
        return dense

    @property
    def weights(self) -> Array:
        """The normalised weights, read-only."""
        return self._data.collect("weights")

    @property
    def p(self) -> float:
        return self._transport.p

    @property
    def norm(self) -> float:
        return self._transport.norm

    @property
    def support(self) -> Support | None:
        return self._support

    @property
    def scale(self) -> Array:
        return self._scale

    @property
    def flip_cost(self) -> float:
        return self._flip_cost

    @property
    def cost_scale(self) -> float:
        return self._cost_scale

    def __repr__(self) -> str:
        count, size, shape = self._data.count, self._transport.size, self._data.subsample.shape
        support = "" if self._support is None else f", support={type(self._support).__name__}"
        flips = f", flip_cost={self._flip_cost:g}" if self._flip_cost < np.inf else ""
        return (
            f"WassersteinBall(n={count}, d={shape if len(shape) > 1 else size}, "
            f"radius={self.radius:g}, p={self.p:g}, norm={self.norm:g}{support}{flips})"
        )

    def __getstate__(self) -> dict[str, Any]:
        state = {name: getattr(self, name) for name in WassersteinBall.__slots__}
        return state | getattr(self, "__dict__", {}) | {"_draws": dict(self._draws)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            setattr(self, name, WeakValueDictionary(value) if name == "_draws" else value)

    def _read(
        self, samples: Any, y: Any, weights: Any, *, name: str = "samples", y_name: str = "y"
    ) -> Data:
        """Other data, lined up with this ball's and fit to be its centre."""
        given = _given(samples, weights, y, name, y_name)
        return self._checked(given.like(self._data.subsample, name, y_name), name, y_name)

    def _around(self, samples: Data, radius: float) -> WassersteinBall:
        """A ball with the same leaves and cost, so that losses written for this one fit it."""
        ball = copy.copy(self)
        ball._data, ball.radius = samples, radius
        return ball

    def _checked(self, given: Samples | DaskInputs, name: str, y_name: str) -> Data:
        check = partial(_check, self._transport, self._flip_cost, name, y_name)
        if isinstance(given, DaskInputs):
            return scan(given, check, self._transport)
        check(given)
        return given


def _given(samples: Any, weights: Any, y: Any, name: str, y_name: str) -> Samples | DaskInputs:
    if is_dask(samples):
        return DaskInputs.of(samples, weights, y, name, y_name)
    return read_samples(samples, weights, y, name=name, y_name=y_name)


def _check(
    transport: Transport, flip_cost: float, name: str, y_name: str, samples: Samples
) -> None:
    """Refuse samples that cannot be the centre of a ball."""
    if transport.region is not None:
        check_inside(transport.region, samples.points, name, samples.columns)
    if flip_cost == np.inf:
        return
    labels = samples.labels
    if labels is None or labels.ndim != 1:
        raise InvalidInputError(f"A finite flip_cost needs {y_name}: one ±1 label per sample.")
    for row in np.flatnonzero(np.abs(labels) != 1):
        raise InvalidInputError(
            f"A finite flip_cost needs labels -1 and +1 (±1), but {y_name} is {labels[row]:g} "
            f"at row {row}. For 0/1 labels, pass 2 * {y_name} - 1."
        )


def _read_scale(value: Any, samples: Samples) -> Array:
    size = samples.points.shape[1]
    scale = read_array(1.0 if value is None else value, "scale")
    with suppress(ValueError):  # otherwise it is a matrix, or is refused
        if scale.ndim == 0 or len(samples.shape) == 2:
            scale = np.broadcast_to(scale, samples.shape or 1).ravel()
    if scale.ndim > 2 or len(scale) != size or scale.size == 0:
        raise InvalidInputError(
            f"scale must be a number, an array of a draw's shape {samples.shape or (1,)} or a "
            f"matrix with {size} rows, not shape {scale.shape}."
        )
    scale = scale[order_by_name(row_names(value), samples.columns, "scale")]
    if scale.ndim == 1 and scale.min() < 0:
        raise InvalidInputError(f"scale is negative at entry {scale.argmin()}: {scale.min():g}.")
    if scale.shape == (size, size) and np.count_nonzero(scale) == np.count_nonzero(np.diag(scale)):
        scale = np.abs(np.diag(scale))  # the compact programs need to see that it is diagonal
    scale.flags.writeable = False
    return scale
