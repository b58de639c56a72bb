"""Points on either side of a stationary one, from which a descent leaves a saddle or a maximum.

A random displacement has a part along every direction of negative curvature (Jin et al. 2017).
"""

from __future__ import annotations

import numpy as np

from wdro_cvx._backend.numerics import Array
from wdro_cvx.errors import InvalidInputError
from wdro_cvx.methods.epigraph import EpigraphForm
from wdro_cvx.proof.model import Model

_LENGTHS = 4.0 ** np.arange(-25, 25)  # cover decisions in units from 1e-15 to 1e15
_VISIBLE = 1e-3  # of the loss: a change that the stopping rule cannot take for convergence


def displaced(form: EpigraphForm, xs: list[Array], rng: np.random.Generator) -> list[list[Array]]:
    """Two opposite displacements of the decisions of each risk that is not convex."""
    steps = [np.zeros(len(x)) for x in xs]
    for epigraph, x, step in zip(form.epigraphs, xs, steps, strict=True):
        if not (model := epigraph.recognized.model).is_convex:
            few, directions = model.subsample(1), np.eye(len(x))[1:]
            sizes = np.array([_visible_length(few, x, each) for each in directions])
            sizes[sizes == np.inf] = min(np.abs(x[1:]).max() or 1.0, sizes.min())
            step[1:] = sizes * rng.choice([-1, 1], len(sizes)) * rng.uniform(0.5, 1, len(sizes))
            step *= min(_visible_length(few, x, step), 1.0)
    return [[x + sign * step for x, step in zip(xs, steps, strict=True)] for sign in (1, -1)]


def _visible_length(model: Model, v: Array, direction: Array) -> float:
    """The shortest step along a direction that changes the loss visibly; inf if none does."""
    here = model.losses(v)
    for length in _LENGTHS:
        try:
            change = np.abs(model.losses(v + length * direction) - here).mean()
        except InvalidInputError:  # outside the loss's domain
            return float(length / 4)
        if not change <= _VISIBLE * np.abs(here).mean():
            return float(length)
    return np.inf
