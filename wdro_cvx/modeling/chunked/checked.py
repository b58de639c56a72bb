"""A worst case at fixed decisions, checked as far as passes over the chunks can."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from wdro_cvx._backend.numerics import Array
from wdro_cvx.modeling.checked import VALUE_GAP, Checked, check, checked_bound, compared
from wdro_cvx.modeling.chunked.lifting import AffineMoves, CellMoves, TallyPass, lazy_columns
from wdro_cvx.modeling.chunked.risk import ChunkedRisk, in_chunks, is_convex_in_rows
from wdro_cvx.modeling.robust_risk import RobustRisk
from wdro_cvx.proof.bounds import RiskBounds, SearchOptions


def checked_value(risk: RobustRisk, radius: float | None = None) -> Checked:
    """Of a scalar risk at the variables' current values, whatever its samples are."""
    if (chunked := in_chunks(risk, radius)) is None:
        return checked_bound(risk.read(radius))
    v = chunked.subsample.read().model.decisions.value()
    bounds = chunked.bound(v, SearchOptions())
    relaxed = chunked.relaxation.read()
    if is_convex_in_rows(relaxed.model.transport):
        return check(relaxed.model, v, bounds, VALUE_GAP)
    return lifted(chunked, v, bounds, VALUE_GAP)[0]


def lifted(
    chunked: ChunkedRisk, v: Array, bounds: RiskBounds, tol: float
) -> tuple[Checked, list[Any]]:
    """The bounds with a worst case of the samples themselves, and its columns. It takes a pass.

    The lower bound takes the points that made one move at their mean loss, which cannot raise it.
    """
    model, distribution = chunked.relaxation.read().model, bounds.distribution()
    moves: AffineMoves | CellMoves
    if chunked.is_exact:
        moves = AffineMoves.of(chunked, model, distribution)
    else:
        moves = CellMoves.of(chunked, distribution, v)
    (tally,) = chunked.samples.reduce(TallyPass(moves))
    columns = lazy_columns(chunked.samples, moves, tally.lengths)
    if chunked.is_exact:
        return check(model, v, replace(bounds, distribution=lambda: distribution), tol), columns
    taken = np.flatnonzero(tally.masses)
    lower = model.measure.value(tally.losses[taken] / tally.masses[taken], tally.masses[taken])
    return compared(distribution, lower, bounds, tol), columns
