"""A risk of a vector or a matrix: one scalar risk for each entry, each with its own worst case."""

from __future__ import annotations

import copy
from dataclasses import replace
from math import prod
from typing import Any
from warnings import warn

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.samples import Samples
from wdro_cvx.errors import AccuracyWarning, InfiniteRiskError
from wdro_cvx.modeling.batch import Batch
from wdro_cvx.modeling.chunked.checked import checked_value
from wdro_cvx.modeling.chunked.risk import may_run_in_chunks
from wdro_cvx.modeling.robust_risk import RobustRisk
from wdro_cvx.proof.affine_pieces import has_closed_suprema, slope_norms
from wdro_cvx.proof.chance import worst_quantiles
from wdro_cvx.proof.model import Model
from wdro_cvx.risks.quantile import Quantile

_TERM_ROWS = 20  # samples that tell the size of a loss's terms well enough for a tolerance


def shape_of(robust_risk: RobustRisk) -> tuple[int, ...]:
    """A loss with one entry gives a scalar, whatever its shape."""
    loss = robust_risk.loss
    return loss.shape if isinstance(loss, cp.Expression) and loss.size > 1 else ()


def size_of(robust_risk: RobustRisk) -> int:
    return prod(shape_of(robust_risk))


def entry(robust_risk: RobustRisk, place: int) -> RobustRisk:
    """The scalar risk at a place in row-major order."""
    if not (shape := shape_of(robust_risk)):
        return robust_risk
    return part(robust_risk, tuple(map(int, np.unravel_index(place, shape))))


def part(robust_risk: RobustRisk, key: Any) -> RobustRisk:
    """The same risk of ``loss[key]``."""
    assert isinstance(robust_risk.loss, cp.Expression)
    result = copy.copy(robust_risk)
    result.loss = robust_risk.loss[key]
    return result


def entries(robust_risk: RobustRisk) -> list[RobustRisk]:
    return [entry(robust_risk, place) for place in range(size_of(robust_risk))]


def margin_of(robust_risk: RobustRisk) -> cp.Expression:
    """What is at least 0 in a probability's event. Its loss is the negation of that."""
    assert isinstance(robust_risk.loss, cp.Expression)
    return robust_risk.loss.args[0]


def is_supremum(robust_risk: RobustRisk) -> bool:
    return robust_risk.measure == Quantile(0.0)


def has_lipschitz_bound(robust_risk: RobustRisk) -> bool:
    """Whether it is the plain worst case of a measure that weights the sorted losses."""
    is_plain = not robust_risk.is_regularised and robust_risk.name != "probability"
    return is_plain and robust_risk.measure.is_piecewise_linear


def _closed_forms(robust_risk: RobustRisk, batch: Batch | None) -> tuple[Array, Array]:
    """The entries' values without a search, and which of them are right."""
    if batch and is_supremum(robust_risk) and has_closed_suprema(batch.transport):
        values = batch.pieces.largest(batch.suprema(batch.decisions.value()).values)
        return values, np.ones(batch.size, dtype=bool)
    measure = robust_risk.measure
    if batch and isinstance(measure, Quantile) and measure.alpha and batch.transport.region is None:
        (slopes, offsets), first = (
            batch.pieces.forms.at(batch.decisions.value()),
            batch.pieces.starts,
        )
        table = slopes[first] @ batch.group.data.T + offsets[first, None]
        norms = slope_norms(batch.transport, slopes[first])
        values = worst_quantiles(table, norms, batch.group.weights, measure.alpha, batch.transport)
        return values, batch.pieces.counts == 1
    if batch and has_lipschitz_bound(robust_risk):
        bounds = batch.risk_bounds(batch.decisions.value(), robust_risk.measure)
        return bounds.values, batch.is_closed_form
    return np.full(size_of(robust_risk), np.inf), np.zeros(size_of(robust_risk), dtype=bool)


def worst_cases(robust_risk: RobustRisk, radius: float | None = None) -> Array:
    """Each entry's value at the variables' current values; inf where it is infinite."""
    values, _, warnings = _worst_cases(robust_risk, radius)
    for warning in warnings:
        warn(warning, AccuracyWarning, stacklevel=2)
    return values


def worst_case_bounds(robust_risk: RobustRisk, radius: float | None = None) -> tuple[Array, bool]:
    """The same without warnings, and whether all are proven upper bounds."""
    return _worst_cases(robust_risk, radius)[:2]


def _worst_cases(robust_risk: RobustRisk, radius: float | None) -> tuple[Array, bool, list[str]]:
    is_scalar, proven, warnings = not shape_of(robust_risk), True, []
    is_apart = is_scalar or may_run_in_chunks(robust_risk)
    batch = None if is_apart else Batch.read(robust_risk.loss, robust_risk.ball, radius)
    values, is_exact = _closed_forms(robust_risk, batch)
    for place in np.flatnonzero(~is_exact).tolist():
        try:
            checked = checked_value(entry(robust_risk, place), radius)
        except InfiniteRiskError:
            values[place] = np.inf
            continue
        values[place], proven = checked.value, proven and checked.proven
        warnings += [checked.warning] if checked.warning else []
    return values, proven, warnings


def sample_losses(robust_risk: RobustRisk, samples: Samples | None = None) -> Array:
    """The plain loss of each entry on each sample, (samples, entries). Weights play no part."""
    samples = samples or robust_risk.ball._samples
    around = robust_risk.around(equally_weighted(samples), 0.0)
    if shape_of(around) and (batch := Batch.read(around.loss, around.ball)):
        return batch.pieces.losses(batch.decisions.value(), batch.group.data)
    models = (each.read().model for each in entries(around))
    return np.column_stack([m.losses(m.decisions.value())[m.rows.argsort()] for m in models])


def empirical_risks(robust_risk: RobustRisk, samples: Samples | None = None) -> Array:
    """Each entry's risk under the samples."""
    if samples is None and may_run_in_chunks(robust_risk):
        return worst_cases(robust_risk, 0.0)
    weights = (samples or robust_risk.ball._samples).weights
    losses = sample_losses(robust_risk, samples)[weights > 0]
    return np.array([robust_risk.measure.value(own, weights[weights > 0]) for own in losses.T])


def term_sizes(robust_risk: RobustRisk) -> Array:
    """The size of the terms that make up each entry's loss, against which to judge its sign."""
    robust_risk = robust_risk.around(robust_risk.ball._data.subsample, 0.0)
    if batch := Batch.read(robust_risk.loss, robust_risk.ball, 0.0):
        v = batch.decisions.value()
        return batch.terms(v)[batch.risk_bounds(v, Quantile(0.0)).largest]
    return np.array([_terms(each.read(0.0).model) for each in entries(robust_risk)])


def _terms(model: Model) -> float:
    """The loss itself, and what each decision adds to it, on some of the samples."""
    v, sizes = model.decisions.value(), []
    for group in model.subsample(_TERM_ROWS).groups:
        losses, gradients = group.cases[0].evaluator.decision_gradients(v, group.data)
        with np.errstate(invalid="ignore"):
            sizes.append(np.abs(losses) + np.abs(gradients[:, 1:]) @ np.abs(v[1:]))
    return float(np.nan_to_num(np.concatenate(sizes), posinf=0).max())


def equally_weighted(samples: Samples) -> Samples:
    count = len(samples.weights)
    return replace(samples, weights=np.full(count, 1 / count))
