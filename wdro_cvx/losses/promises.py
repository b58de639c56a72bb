"""Spot checks of what a user promises of a numpy loss. A false promise would give a false proof."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from wdro_cvx._backend.numerics import Array, ratio
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.errors import InvalidInputError

# A gradient may differ from the differences by this share of itself, by this share of the loss
# over one step, and by this multiple of the differences' own error.
_RELATIVE, _ROUNDING, _ERRORS = 1e-4, 1e-12, 10.0
_CHORDS, _CHORD = 128, 0.02  # how many, and their half-length as a share of the samples' distance
_NOISE, _EXCESS = 1e-6, 1e-3  # of the loss and of the promise: single precision passes


def check_gradient(
    name: str,
    given: Array,
    differences: Callable[[float], tuple[Array, Array]],
    values: Array,
    place: Callable[[int], str],
) -> None:
    """``differences`` takes a factor on its steps, and returns gradients and steps."""
    (fine, steps), (coarse, _) = differences(1.0), differences(_ERRORS)
    allowed = _RELATIVE * np.abs(fine) + _ERRORS * np.abs(fine - coarse)
    allowed += ratio(
        _ROUNDING * (np.abs(values).max() + np.abs(fine * steps).max(initial=0)), steps
    )
    for row, j in np.argwhere(np.abs(given - fine) > allowed):
        raise InvalidInputError(
            f"{name} disagrees with differences of fun: it has {given[row, j]:.6g} for "
            f"{fine[row, j]:.6g}, at {place(row)}. Correct {name}, or leave it out."
        )


def check_curvature(
    curvature: float,
    loss: Callable[[Array], Array],
    samples: Array,
    transport: Transport,
    place: Callable[[Array], str],
) -> None:
    """By second differences along short chords between samples."""
    if transport.coupled is not None and not transport.movable.all():
        return  # such chords may leave the support
    rng = np.random.default_rng(0)
    starts, ends = samples[rng.integers(len(samples), size=(2, _CHORDS))]
    ways = (ends - starts) * np.pad(transport.movable, (0, samples.shape[1] - transport.size))
    middles, steps = starts + rng.uniform(_CHORD, 1 - _CHORD, (_CHORDS, 1)) * ways, _CHORD * ways
    before, here, after = (loss(middles + sign * steps) for sign in (-1, 0, 1))
    squares = np.square(steps).sum(axis=1)
    excess = before + after - 2 * here - curvature * squares
    k = excess.argmax()
    if excess[k] > _NOISE * np.abs(here).max() + _EXCESS * abs(curvature) * squares[k]:
        raise InvalidInputError(
            f"curvature is {curvature:.6g}, but the second derivative of fun reaches "
            f"{curvature + excess[k] / squares[k]:.6g} near {place(middles[k])}. Raise it, or "
            "leave it out."
        )
