"""Checking what a solver claims of a conic program: a point, a bound, infeasibility, a ray.

Each check corrects the solver's vector until it is exact to rounding, or fails. The verdicts do
not depend on units; the corrections succeed most often on an equilibrated program.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from wdro_cvx._backend.cones import ZERO, Cone, rows_in, spans
from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array
from wdro_cvx._backend.standard_form import StandardForm
from wdro_cvx.proof import dual_cones
from wdro_cvx.proof.correction import ROUNDING, correct, each_block

FEASIBLE = 1e-9  # the share of a constraint's terms by which a decision may break it
_ROUNDED_DATA = 1e-7  # the same, where nothing does better: three shares of 0.33333333 make 1
_DECISIVE = 1e-9  # the share of its terms that a certificate's value must exceed
_FEW_ENTRIES = 80_000  # in a matrix that numpy takes whole sooner than scipy builds a sparse one
_EPSILON = 4 * np.finfo(float).eps


def lower_bound(form: StandardForm, x: Array, y: Array) -> float:
    """A bound on the minimum by weak duality, or -inf.

    If y is in the dual cone and Px + c + Aᵀy = 0, no feasible point has an objective below
    −bᵀy − ½xᵀPx (Neumaier and Shcherbina 2004; Jansson 2007).
    """
    is_small = (len(x) + len(y)) ** 2 <= _FEW_ENTRIES
    matrix, z, blocks = (form.A.toarray() if is_small else form.A).T, y, form.blocks
    if form.P is not None:
        used = np.flatnonzero(np.diff(form.P.indptr))
        if is_small:
            matrix = np.hstack([matrix, form.P.toarray()[:, used]])
        else:
            matrix = sp.hstack([matrix, form.P[:, used].tocsr()], format="csr")
        z, blocks = np.append(y, x[used]), [*blocks, (ZERO, len(used))]
    if (exact := correct(matrix, form.c, z, blocks)) is None:
        return -np.inf
    y, value = exact[: len(y)], form.offset - form.b @ exact[: len(y)]
    if form.P is not None:
        tangent = np.zeros(len(x))
        tangent[used] = exact[len(y) :]
        value -= tangent @ (form.P @ tangent) / 2
    rounding = np.abs(matrix @ exact + form.c) @ np.abs(x) + _EPSILON * np.abs(y) @ form.terms(x)
    return float(value - rounding)


def infeasibility_certificate(form: StandardForm, y: Array) -> Array | None:
    """A y in the dual cone with Aᵀy = 0 and bᵀy < 0 (Farkas's lemma), or None."""
    if (exact := correct(form.A.T, np.zeros(len(form.c)), y, form.blocks)) is None:
        return None
    terms = np.abs(form.b) @ each_block(dual_cones.sizes, form.blocks, exact)
    return exact if -form.b @ exact > _DECISIVE * terms else None


def ray(form: StandardForm, direction: Array) -> Array | None:
    """A d with −Ad in the cone, Pd = 0 and cᵀd < 0, or None."""
    cone = replace(form, b=np.zeros(len(form.b)))
    if form.P is not None:
        flat = Linear.of(form.P, 1 + np.arange(len(form.c)))
        cone = cone.with_rows(flat, [(ZERO, flat.height)])
    if (exact := _corrected(cone, direction, ROUNDING)) is None:
        return None
    return exact if -form.c @ exact > _DECISIVE * np.abs(form.c) @ np.abs(exact) else None


@np.errstate(all="ignore")
def violations(form: StandardForm, x: Array) -> Array:
    """How far each row is from a point in the cone."""
    slack = form.b - form.A @ x
    return np.abs(each_block(_into_cone, form.blocks, slack) - slack)


def is_feasible(form: StandardForm, x: Array, tolerance: float = FEASIBLE) -> bool:
    """Whether each row's violation is within a share of its own terms."""
    terms = form.terms(x)
    if not form.is_linear:
        terms = each_block(_terms_in_cone, form.blocks, terms)
    return bool((violations(form, x) <= tolerance * terms).all() and np.isfinite(terms).all())


def feasible_point(form: StandardForm, x: Array) -> Array | None:
    """x if it is feasible, or else a feasible point near it, or None."""
    x = np.clip(x, *form.bounds)
    if is_feasible(form, x):
        return x
    if (exact := _corrected(form, x, FEASIBLE / 2)) is not None:
        return np.clip(exact, *form.bounds)
    return x if is_feasible(form, x, _ROUNDED_DATA) else None


def _into_cone(cone: Cone, slack: Array) -> Array:
    if cone == ZERO:
        return np.zeros_like(slack)
    if (turn := dual_cones.from_primal(cone)) is None:
        return dual_cones.retract(cone, slack)
    return dual_cones.retract(cone, slack @ turn.T) @ np.linalg.inv(turn).T


def _terms_in_cone(cone: Cone, terms: Array) -> Array:
    """Where an entry's error is measured against its neighbours, those count as its terms."""
    if cone.kind == "exponential":
        return terms + terms[:, 1:2] * [1, 0, 0]
    return terms + dual_cones.sizes(cone, terms) if cone.kind == "semidefinite" else terms


def _corrected(form: StandardForm, x: Array, tolerance: float) -> Array | None:
    """Solve Ax + s = b for x and s together. A matrix takes each cone to its dual."""
    maps = [
        sp.eye_array(span.stop - span.start)
        if (turn := dual_cones.from_primal(cone)) is None
        else sp.kron(sp.eye_array((span.stop - span.start) // 3), sp.csr_array(turn))
        for cone, span in spans(form.blocks)
    ]
    if not maps:
        return x
    turn, has_slack = sp.block_diag(maps, format="csr"), ~rows_in(form.blocks, "zero")
    slacks = sp.eye_array(len(form.b), format="csc")[:, has_slack]
    matrix = sp.csr_array(sp.hstack([turn @ form.A, slacks], format="csr"))
    matrix.eliminate_zeros()
    blocks = [(ZERO, len(x)), *(block for block in form.blocks if block[0] != ZERO)]
    z = np.append(x, (turn @ (form.b - form.A @ x))[has_slack])
    exact = correct(matrix, -(turn @ form.b), z, blocks, tolerance)
    return None if exact is None else exact[: len(x)]
