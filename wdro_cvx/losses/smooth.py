"""Losses written in numpy."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.inputs import read_number
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.errors import InvalidInputError
from wdro_cvx.losses.evaluators import Evaluator, FixedLoss
from wdro_cvx.losses.functions import Range
from wdro_cvx.losses.ranges import Curvature

_STEP = 6e-6  # the cube root of the machine precision, best for central differences


class SmoothLoss:
    """A loss that cvxpy cannot express, as a numpy function of a batch.

    :param fun: ``fun(theta, xi)``, or ``fun(theta, xi, y)`` if the ball has ``y``. ``xi`` has
        shape (m, d); the result has shape (m,).
    :param theta: The cvxpy variable whose value ``fun`` receives, or None for a fixed loss.
    :param grad_xi: The gradient in ξ: the same arguments, shape (m, d). Differenced if left out.
    :param grad_theta: The gradient in theta, shape (m, theta.size), in the order of
        ``theta.value.ravel()``. Differenced if left out.
    :param curvature: A number, or a function of theta, that is at least the largest eigenvalue
        of the Hessian in ξ over the support. Upper bounds are proven only with it.
    :param convex: A promise that the loss is convex in theta. Lower bounds need it.
    """

    def __init__(
        self,
        fun: Callable[..., Any],
        theta: cp.Variable | None = None,
        *,
        grad_xi: Callable[..., Any] | None = None,
        grad_theta: Callable[..., Any] | None = None,
        curvature: float | Callable[[Any], float] | None = None,
        convex: bool = False,
    ) -> None:
        for name, given in (("fun", fun), ("grad_xi", grad_xi), ("grad_theta", grad_theta)):
            if not callable(given) and (given is not None or name == "fun"):
                raise InvalidInputError(f"{name} must be a function, not {given!r}.")
        if theta is not None and not (isinstance(theta, cp.Variable) and theta.is_real()):
            raise InvalidInputError(f"theta must be a real cvxpy Variable or None, not {theta!r}.")
        if curvature is not None and not callable(curvature):
            curvature = read_number(curvature, "curvature", low=-np.inf)
        self.fun, self.theta, self.grad_xi, self.grad_theta = fun, theta, grad_xi, grad_theta
        self.curvature, self.convex = curvature, bool(convex)

    @property
    def variables(self) -> list[cp.Variable]:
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
    checked: bool = False

    def at(self, v: Array) -> FixedNumpyLoss:
        variable = self.loss.theta
        theta = None if variable is None else v[1:].reshape(variable.shape, order="F")
        field = FixedNumpyLoss(self, theta)
        if not self.checked:
            field.check_gradients(self.samples)
            self.checked = theta is None or bool(theta.all())  # at 0, wrong gradients can agree
        return field

    def decision_gradients(self, v: Array, data: Array) -> tuple[Array, Array]:
        field, gradients = self.at(v), np.zeros((len(data), len(v)))
        if field.theta is not None:
            order = np.arange(field.theta.size).reshape(field.theta.shape).ravel(order="F")
            gradients[:, 1:] = field.theta_gradients(data)[:, order]
        return field.values(data), gradients


@dataclass(frozen=True, eq=False)
class FixedNumpyLoss:
    owner: NumpyLoss
    theta: Array | None

    def _call(self, name: str, data: Array, *width: int, strict: bool = True) -> Array:
        """One of the user's functions, with its answer checked."""
        owner, size = self.owner, self.owner.transport.size
        arguments = [None if self.theta is None else self.theta.copy(), data[:, :size].copy()]
        if owner.label_shape is not None:
            labels = data[:, size:] if owner.label is None else np.tile(owner.label, (len(data), 1))
            arguments.append(labels.reshape(len(data), *owner.label_shape).copy())
        with np.errstate(all="ignore"):
            answer = np.asarray(getattr(owner.loss, name)(*arguments))
        shape = (len(data), *width)
        if answer.shape == (len(data),) and width == (1,):
            answer = answer[:, None]
        if answer.shape != shape or answer.dtype.kind not in "fiub":
            raise InvalidInputError(
                f"{name} must return real numbers of shape {shape} for a batch of {len(data)} "
                f"points, but returned {answer.dtype} of shape {answer.shape} for the batch that "
                f"starts at xi={data[0, :size]}, theta={self.theta}."
            )
        bad = np.isnan(answer).reshape(len(data), -1).any(axis=1)
        if strict and bad.any() and (coupled := owner.transport.coupled):
            bad &= (coupled.excess(data[:, :size]) <= 0).all(axis=1)  # the search may overstep it
        if strict and bad.any():
            raise InvalidInputError(
                f"{name} returned NaN at xi={data[bad.argmax(), :size]}, theta={self.theta}. "
                "Define it there, or give the ball a support that leaves the point out."
            )
        return answer.astype(float)

    def values(self, data: Array) -> Array:
        return self._call("fun", data)

    def gradients(self, data: Array) -> tuple[Array, Array]:
        if self.owner.loss.grad_xi is None:
            return self.values(data), self._xi_differences(data, _STEP)
        return self.values(data), self._call("grad_xi", data, self.owner.transport.size)

    def theta_gradients(self, data: Array) -> Array:
        if self.theta is None or self.owner.loss.grad_theta is None:
            return self._theta_differences(data, _STEP)
        return self._call("grad_theta", data, self.theta.size)

    @np.errstate(all="ignore")
    def _slope(self, data: Array, ahead: Array, behind: Array, step: Array | float) -> Array:
        """A central difference; one-sided where the loss is undefined on the other side."""
        slope = (ahead - behind) / (2 * step)
        if np.isfinite(slope).all():
            return slope
        here = self.values(data)
        sided = np.where(np.isfinite(ahead), ahead - here, here - behind) / step
        return np.where(np.isfinite(slope), slope, sided)

    def _xi_differences(self, data: Array, step: float) -> Array:
        transport = self.owner.transport
        units = self.owner.samples[:, : transport.size].std(axis=0)
        units = np.where(units > 0, units, transport.radius * np.abs(transport.matrix).max(axis=1))
        gradients = np.zeros((len(data), transport.size))
        for j in np.flatnonzero(transport.movable):
            steps = step * np.maximum(units[j] or 1.0, 1e-3 * np.abs(data[:, j]))
            move = np.outer(steps, np.arange(data.shape[1]) == j)
            ends = (self._call("fun", data + sign * move, strict=False) for sign in (1, -1))
            gradients[:, j] = self._slope(data, next(ends), next(ends), steps)
        return gradients

    def _theta_differences(self, data: Array, step: float) -> Array:
        if self.theta is None:
            return np.zeros((len(data), 0))
        gradients = np.empty((len(data), self.theta.size))
        for j, entry in enumerate(self.theta.ravel()):
            size = step * max(abs(entry), 1e-2)
            move = size * (np.arange(self.theta.size) == j).reshape(self.theta.shape)
            fields = (FixedNumpyLoss(self.owner, np.array(self.theta + s * move)) for s in (1, -1))
            ahead, behind = (field._call("fun", data, strict=False) for field in fields)
            gradients[:, j] = self._slope(data, ahead, behind, size)
        return gradients

    def check_gradients(self, data: Array) -> None:
        """Compare the user's gradients with differences, at a few samples."""
        data, loss, movable = data[:8], self.owner.loss, self.owner.transport.movable
        checks = []
        if loss.grad_xi is not None:
            checks.append(("grad_xi", self.gradients(data)[1] * movable, self._xi_differences))
        if loss.grad_theta is not None:
            checks.append(("grad_theta", self.theta_gradients(data), self._theta_differences))
        for name, given, differences in checks:
            fine, coarse = differences(data, _STEP), differences(data, 10 * _STEP)
            allowed = 1e-4 * np.abs(fine) + 1e-6 * np.abs(fine).max(initial=0)
            allowed += 10 * np.abs(fine - coarse) + 1e-7 * np.abs(self.values(data))[:, None]
            for row, j in np.argwhere(np.abs(given - fine) > allowed):
                raise InvalidInputError(
                    f"{name} disagrees with differences of fun: entry {j} is {given[row, j]:.6g}, "
                    f"not {fine[row, j]:.6g}, at xi={data[row, : len(movable)]}, "
                    f"theta={self.theta}. Correct {name}, or leave it out."
                )

    def branches(self) -> list[FixedLoss]:
        return [self]

    def forms(self) -> None:
        return None

    def gradient_corners(self, box: Range, basis: Array) -> None:
        return None

    def ceiling(self, box: Range) -> float:
        return np.inf

    def _curvature(self) -> float:
        curvature = self.owner.loss.curvature
        if callable(curvature):
            return read_number(curvature(self.theta), "curvature(theta)", low=-np.inf)
        return np.inf if curvature is None else curvature

    def _check_curvature(self, curvature: float) -> None:
        """A false promise would give a false proof: test it on short chords between samples."""
        samples, size = self.owner.samples, self.owner.transport.size
        rng = np.random.default_rng(0)
        starts, ends = samples[rng.integers(len(samples), size=(2, 128))]
        ways = (ends - starts) * np.pad(self.owner.transport.movable, (0, samples.shape[1] - size))
        if self.owner.transport.coupled is not None and not self.owner.transport.movable.all():
            return  # such chords may leave the support
        middles, steps = starts + rng.uniform(0.02, 0.98, (128, 1)) * ways, 0.02 * ways
        before, here, after = (self.values(middles + sign * steps) for sign in (-1, 0, 1))
        squares, noise = np.square(steps).sum(axis=1), 1e-6 * np.abs(here).max()
        excess = before + after - 2 * here - curvature * squares
        if excess[k := excess.argmax()] > noise + 1e-3 * abs(curvature) * squares[k]:
            raise InvalidInputError(
                f"curvature is {curvature:.6g}, but the second derivative of fun reaches "
                f"{curvature + excess[k] / squares[k]:.6g} near xi={middles[k, :size]}, "
                f"theta={self.theta}. Raise it, or leave it out."
            )

    def curvature(self, box: Range, basis: Array) -> Curvature:
        curvature = self._curvature()
        if curvature < np.inf:
            self._check_curvature(curvature)
        stretches = np.linalg.eigvalsh(basis.T @ basis)
        largest = np.inf if curvature == np.inf else (curvature * stretches).max()
        return Curvature(float(largest), False)

    def cover(self, centres: Array, basis: Array, halves: Array) -> tuple[Array, Array]:
        curvature, coupled = max(self._curvature(), 0), self.owner.transport.coupled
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
