"""Losses written in numpy."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.inputs import read_number
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.errors import InvalidInputError
from wdro_cvx.losses.differences import STEP, Steps, central_difference
from wdro_cvx.losses.evaluators import Evaluator, FixedLoss
from wdro_cvx.losses.functions import Range
from wdro_cvx.losses.promises import check_curvature, check_gradient
from wdro_cvx.losses.ranges import Curvature

_LEAST_SCALE = 1e-3  # of a coordinate's own size: far from the samples, their spread is too short
_CHECKED_ROWS = 8


class SmoothLoss:
    """A loss that cvxpy cannot express, as a numpy function of a batch.

    :param fun: ``fun(theta, xi)``, or ``fun(theta, xi, y)`` if the ball has ``y``. ``xi`` has
        shape (m, d), or (m, T, d) for samples that are matrices; the result has shape (m,).
    :param theta: The cvxpy variable whose value ``fun`` receives, or None for a fixed loss. For a
        list of variables, it receives a tuple of their values.
    :param grad_xi: The gradient in ξ: the same arguments, shaped as ``xi``. Or it is differenced.
    :param grad_theta: The gradient in theta, shape (m, theta.size), in the order of
        ``theta.value.ravel()``; for several variables, a list. Or it is differenced.
    :param curvature: A number, or a function of theta, that is at least the largest eigenvalue
        of the Hessian in ξ over the support. Upper bounds are proven only with it.
    :param convex: A promise that the loss is convex in theta. Lower bounds need it.
    """

    def __init__(
        self,
        fun: Callable[..., Any],
        theta: cp.Variable | Sequence[cp.Variable] | None = None,
        *,
        grad_xi: Callable[..., Any] | None = None,
        grad_theta: Callable[..., Any] | None = None,
        curvature: float | Callable[[Any], float] | None = None,
        convex: bool = False,
    ) -> None:
        for name, given in (("fun", fun), ("grad_xi", grad_xi), ("grad_theta", grad_theta)):
            if not callable(given) and (given is not None or name == "fun"):
                raise InvalidInputError(f"{name} must be a function, not {given!r}.")
        self.theta = tuple(theta) if isinstance(theta, list | tuple) else theta
        is_real = all(isinstance(each, cp.Variable) and each.is_real() for each in self.variables)
        if not is_real or len(set(map(id, self.variables))) < len(self.variables):
            raise InvalidInputError(
                "theta must be a real cvxpy Variable, a list of different ones, or None, not "
                f"{theta!r}."
            )
        if curvature is not None and not callable(curvature):
            curvature = read_number(curvature, "curvature", low=-np.inf)
        self.fun, self.grad_xi, self.grad_theta = fun, grad_xi, grad_theta
        self.curvature, self.convex = curvature, bool(convex)

    @property
    def variables(self) -> list[cp.Variable]:
        if isinstance(self.theta, tuple):
            return list(self.theta)
        return [] if self.theta is None else [self.theta]

    def __repr__(self) -> str:
        return f"SmoothLoss({getattr(self.fun, '__name__', 'fun')})"


@dataclass(eq=False)
class NumpyLoss(Evaluator):
    """A :class:`SmoothLoss` bound to one ball."""

    loss: SmoothLoss
    transport: Transport
    samples: Array  # a few rows of data, which set the size of differences and are checked
    label: Array | None  # of every row; if None, any labels are in the data's last columns
    label_shape: tuple[int, ...] | None
    draw_shape: tuple[int, ...] = ()
    _is_checked: bool = False
    _steps: Steps | None = None

    def at(self, v: Array) -> FixedNumpyLoss:
        fixed = FixedNumpyLoss(self, v[1:])
        if not self._is_checked:
            fixed.check_gradients(self.samples[:_CHECKED_ROWS])
            self._is_checked = bool(v.all())  # at 0, wrong gradients can agree
        return fixed

    def decision_gradients(self, v: Array, data: Array) -> tuple[Array, Array]:
        fixed = self.at(v)
        return fixed.values(data), np.pad(fixed.theta_gradients(data), ((0, 0), (1, 0)))

    def steps(self, entries: Array) -> Array:
        """For differences in theta, whose units only the loss can tell."""
        if self._steps is None or not self._steps.suit(entries):
            self._steps = Steps.at(partial(self.trial, self.samples), entries.copy(), self._steps)
        return self._steps.sizes

    def trial(self, data: Array, entries: Array) -> Array:
        """The values at a point of a difference, where the loss need not be defined."""
        return FixedNumpyLoss(self, entries).call("fun", data, may_be_nan=True)


@dataclass(frozen=True, eq=False)
class FixedNumpyLoss:
    owner: NumpyLoss
    entries: Array  # of theta's variables, each in cvxpy's column-major order

    def _shaped(self, entries: Array) -> list[Array]:
        variables = self.owner.loss.variables
        parts = np.split(entries, np.cumsum([each.size for each in variables]))
        return [
            x.reshape(v.shape, order="F").copy() for x, v in zip(parts, variables, strict=False)
        ]

    @property
    def theta(self) -> Any:
        values = self._shaped(self.entries)
        return (
            tuple(values) if isinstance(self.owner.loss.theta, tuple) else next(iter(values), None)
        )

    def _place(self, row: Array) -> str:
        return f"xi={row[: self.owner.transport.size]}, theta={self.theta}"

    def call(self, name: str, data: Array, *width: int, may_be_nan: bool = False) -> Array:
        """One of the user's functions, with its answer checked."""
        owner, count, size = self.owner, len(data), self.owner.transport.size
        xi = data[:, :size].reshape(count, *owner.draw_shape[:-1], -1).copy()
        arguments = [self.theta, xi]
        if owner.label_shape is not None:
            labels = data[:, size:] if owner.label is None else np.tile(owner.label, (count, 1))
            arguments.append(labels.reshape(count, *owner.label_shape).copy())
        with np.errstate(all="ignore"):
            answer = getattr(owner.loss, name)(*arguments)
        if (
            name == "grad_theta"
            and isinstance(owner.loss.theta, tuple)
            and _is_split(answer, count)
        ):
            answer = np.hstack([np.reshape(each, (count, -1)) for each in answer])
        answer, shape = np.asarray(answer), (count, *width)
        if (answer.shape, width) in {((count,), (1,)), (xi.shape, (size,))}:
            answer = answer.reshape(shape)
        if answer.shape != shape or answer.dtype.kind not in "fiub":
            raise InvalidInputError(
                f"{name} must return real numbers of shape {shape} for a batch of {count} points, "
                f"but returned {answer.dtype} of shape {answer.shape} for the batch that starts "
                f"at {self._place(data[0])}."
            )
        bad = np.isnan(answer).reshape(count, -1).any(axis=1) & (not may_be_nan)
        if bad.any() and (coupled := owner.transport.coupled):
            bad &= (coupled.excess(data[:, :size]) <= 0).all(axis=1)  # the search may overstep it
        if bad.any():
            raise InvalidInputError(
                f"{name} returned NaN at {self._place(data[bad.argmax()])}. Define it there, or "
                "give the ball a support that leaves the point out."
            )
        return answer.astype(float)

    def values(self, data: Array) -> Array:
        return self.call("fun", data)

    def gradients(self, data: Array) -> tuple[Array, Array]:
        if self.owner.loss.grad_xi is None:
            return self.values(data), self._xi_differences(data, 1)[0]
        return self.values(data), self.call("grad_xi", data, self.owner.transport.size)

    def theta_gradients(self, data: Array) -> Array:
        """In the order of ``entries``."""
        if not len(self.entries) or self.owner.loss.grad_theta is None:
            return self._theta_differences(data, 1)[0]
        places = np.concatenate([x.ravel() for x in self._shaped(np.arange(len(self.entries)))])
        return self.call("grad_theta", data, len(places))[:, np.argsort(places)]

    def _xi_differences(self, data: Array, factor: float) -> tuple[Array, Array]:
        """The gradients, and the steps."""
        owner, transport = self.owner, self.owner.transport
        units = owner.samples[:, : transport.size].std(axis=0)
        units = np.where(units > 0, units, transport.radius * np.abs(transport.matrix).max(axis=1))
        steps = factor * STEP * np.maximum(units, _LEAST_SCALE * np.abs(data[:, : transport.size]))
        gradients = np.zeros(steps.shape)

        def moved(j: int, count: float) -> Array:
            points = data.copy()
            points[:, j] += count * steps[:, j]
            return owner.trial(points, self.entries)

        for j in np.flatnonzero(transport.movable).tolist():
            gradients[:, j] = central_difference(partial(moved, j), steps[:, j])
        return gradients, steps

    def _theta_differences(self, data: Array, factor: float) -> tuple[Array, Array]:
        entries, steps = self.entries, factor * self.owner.steps(self.entries)
        gradients = np.empty((len(data), len(entries)))

        def moved(j: int, count: float) -> Array:
            return self.owner.trial(data, entries + count * steps * (np.arange(len(entries)) == j))

        for j, step in enumerate(steps):
            gradients[:, j] = central_difference(partial(moved, j), step)
        return gradients, steps

    def check_gradients(self, data: Array) -> None:
        loss, checks = self.owner.loss, []

        def place(row: int) -> str:
            return self._place(data[row])

        if loss.grad_xi is not None:
            given = self.gradients(data)[1] * self.owner.transport.movable
            checks.append(("grad_xi", given, self._xi_differences))
        if loss.grad_theta is not None:
            checks.append(("grad_theta", self.theta_gradients(data), self._theta_differences))
        for name, given, differences in checks:
            check_gradient(name, given, partial(differences, data), self.values(data), place)

    def branches(self) -> list[FixedLoss]:
        return [self]

    def forms(self) -> None:
        return None

    def gradient_bounds(self, box: Range, basis: Array) -> None:
        return None

    def upper_bound(self, box: Range) -> float:
        return np.inf

    def _promised_curvature(self) -> float:
        curvature = self.owner.loss.curvature
        if callable(curvature):
            return read_number(curvature(self.theta), "curvature(theta)", low=-np.inf)
        return np.inf if curvature is None else curvature

    def curvature(self, box: Range, basis: Array) -> Curvature:
        if (curvature := self._promised_curvature()) == np.inf:
            return Curvature(np.inf, False)
        check_curvature(
            curvature, self.values, self.owner.samples, self.owner.transport, self._place
        )
        return Curvature(float((curvature * np.linalg.eigvalsh(basis.T @ basis)).max()), False)

    def majorants(self, centres: Array, basis: Array, halves: Array, box: Range) -> Range:
        curvature, coupled = max(self._promised_curvature(), 0), self.owner.transport.coupled
        # The curvature is promised on the support only, so each tangent is taken inside it.
        anchors, size = centres.copy(), len(basis)
        if coupled is not None:
            inner = np.tile(self.owner.samples[:, :size].mean(axis=0), (len(centres), 1))
            steps = centres[:, :size] - inner
            anchors[:, :size] = inner + steps * coupled.pull_inside(inner, steps)[:, None]
        offsets = (centres - anchors)[:, :size]
        values, gradients = self.gradients(anchors)
        distances = np.square(np.abs(offsets) + halves @ np.abs(basis.T)).sum(axis=1)
        heights = values + (gradients * offsets).sum(axis=1) + curvature / 2 * distances
        return heights, gradients @ basis


def _is_split(gradient: Any, count: int) -> bool:
    """Whether it is a list with a batch for each variable."""
    return isinstance(gradient, list | tuple) and all(np.shape(x)[:1] == (count,) for x in gradient)
