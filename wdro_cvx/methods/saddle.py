"""Leaving a saddle or a maximum, by descending again from either side of it.

A random displacement has a part along every direction of negative curvature (Jin et al. 2017).
"""

from __future__ import annotations

from collections.abc import Callable

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.cvxpy_internals import Snapshot
from wdro_cvx._backend.numerics import Array
from wdro_cvx.errors import InvalidInputError
from wdro_cvx.methods.descent import Descent, Point
from wdro_cvx.methods.epigraph import EpigraphForm
from wdro_cvx.proof.model import Model

_MAX_ESCAPES = 5  # each must gain, so more than one is already rare
_LENGTHS = 4.0 ** np.arange(-25, 25)  # cover decisions in units from 1e-15 to 1e15
_VISIBLE = 1e-3  # of the loss: a change that the stopping rule cannot take for convergence


def leave_saddles(descent: Descent, iterate: Callable[[], None]) -> None:
    """``iterate`` descends from the centre. The best point found becomes the centre."""
    best, result, rng = descent.best, descent.result, np.random.default_rng(0)
    if not best.xs:
        return
    status = result.status
    for _ in range(_MAX_ESCAPES):
        for near in _displaced(descent.form, best.xs, rng):
            if _descend(descent, near, iterate) < best.objective - descent.allowed:
                best, status = descent.best, result.status
                break
        else:
            break
    descent.best, result.status = best, cp.USER_LIMIT if descent.settings.is_late else status
    descent.move_to(descent.evaluate(best))


def _descend(descent: Descent, near: list[Array], iterate: Callable[[], None]) -> float:
    if descent.settings.is_late:
        return np.inf
    descent.best, descent.damping = Point(Snapshot([]), []), 1.0
    descent.result.status = cp.USER_LIMIT
    for minorant in descent.minorants:
        minorant.reset_metric()
    if (point := descent.evaluate(descent.first_point(near))).objective < np.inf:
        descent.move_to(point)
        iterate()
    return descent.best.objective


def _displaced(form: EpigraphForm, xs: list[Array], rng: np.random.Generator) -> list[list[Array]]:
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
