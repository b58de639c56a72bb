"""The radius at which the robust value bounds the true risk of many decisions at once."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.cvxpy_internals import Snapshot, set_value
from wdro_cvx._backend.numerics import Array, blocks, ratio
from wdro_cvx.ambiguity.inputs import read_array, read_confidence, read_random_state
from wdro_cvx.errors import CalibrationError, InvalidInputError
from wdro_cvx.modeling.atom import as_atom
from wdro_cvx.modeling.robust_risk import RobustRisk
from wdro_cvx.proof.bounds import SearchOptions
from wdro_cvx.proof.model import Model

_RESAMPLES = 1000
_ROUNDING = 1e-12  # a spread this far below the mean is that of a constant loss
_TINY_RADIUS = 1e-8  # times the samples' spread: where a search with no first guess starts
_STEP, _MAX_STEPS = 4.0, 20  # by which a radius that falls short grows, and how often
_RADIUS_TOL = 1e-2  # the bootstrap's own error is larger


def uniform_radius(
    risk: cp.Expression,
    decisions: Sequence[Mapping[cp.Variable, Any]],
    *,
    confidence: float = 0.95,
    random_state: Any = 0,
) -> float:
    """The radius at which the robust value bounds the true risk of all ``decisions`` at once.

    To first order, a ball adds radius·rate to a risk, where the rate is the L^q mean of the loss's
    dual-norm gradients and 1/p + 1/q = 1 (Bartl, Drapeau, Obłój and Wiesel 2021). The radius is a
    quantile of the largest sampling error / rate, over a Bayesian bootstrap (Rubin 1981) of
    independent samples. The confidence is estimated, not proven.

    :param decisions: A list of ``{variable: value}``. A variable left out keeps its value.
    :param random_state: A seed or a numpy generator.
    :raises CalibrationError: If no radius reaches the confidence.
    """
    chosen, confidence = as_atom(risk).robust_risk, read_confidence(confidence)
    rng, recognized = read_random_state(random_state), chosen.read(1.0)
    model, vectors = recognized.model, list(_vectors(chosen, decisions))
    if model.count < 2:
        raise CalibrationError("One sample says nothing of the sampling error.")
    pairs = [_terms(model, v, has_slopes=recognized.family.has_slopes) for v in vectors]
    terms, slopes = (np.column_stack(each) for each in zip(*pairs, strict=True))

    # A risk that is flat at the samples has no rate, and its spread stands in.
    order, weights = model.transport.p, model.weights
    rates, means = _rates(weights[None], slopes, order)[0], weights @ terms
    terms = terms - means
    spreads = np.sqrt(weights @ terms**2)
    varies, is_flat = spreads > _ROUNDING * np.abs(means), rates == 0
    rates[is_flat] = spreads[is_flat] * ((rates.sum() / spreads.sum() if spreads.any() else 0) or 1)
    slopes[:, is_flat] = rates[is_flat]
    needs = []
    for part in blocks(_RESAMPLES, model.count):
        drawn = weights * rng.exponential(size=(part.stop - part.start, model.count))
        drawn /= drawn.sum(axis=1, keepdims=True)
        shortfalls = -(drawn @ terms) * varies
        # Samples that miss the large losses understate the spread too, so it is resampled as well.
        narrowing = ratio(np.sqrt(np.maximum(drawn @ terms**2 - shortfalls**2, 0)), spreads)
        own = np.minimum(_rates(drawn, slopes, order), rates * narrowing)
        needs.append(ratio(shortfalls, own).max(axis=1))
    estimate = max(float(np.quantile(np.concatenate(needs), confidence)), 0.0)

    radius, is_unconfined = (
        estimate,
        recognized.family.is_convex_in_xi and model.transport.region is None,
    )
    if estimate and is_flat.all():  # the estimate then counts spreads, and is no length
        radius = _TINY_RADIUS * (model.transport.spread(chosen.ball._samples.points) or 1.0)
    # A convex loss with room to move gains at least the first order. Any other is checked.
    for k in np.flatnonzero(varies & (is_flat | (not is_unconfined)) & (estimate > 0)):
        radius = _reaching(chosen, vectors[k], means[k] + estimate * rates[k], radius, int(k))
    return radius


def _vectors(risk: RobustRisk, decisions: Any) -> Iterator[Array]:
    """Each decision as the vector v that the risk's model takes."""
    if not isinstance(decisions, Sequence) or not decisions:
        raise InvalidInputError("decisions must be a list of {variable: value}, and not empty.")
    before, own = Snapshot.of(risk.variables), {id(each) for each in risk.variables}
    layout = risk.read(1.0).model.decisions
    for k, decision in enumerate(decisions):
        name = f"decisions[{k}]"
        if not isinstance(decision, Mapping) or not all(
            isinstance(v, cp.Variable) for v in decision
        ):
            raise InvalidInputError(f"{name} must be a dict from cvxpy variables to values.")
        if own and decision and own.isdisjoint(map(id, decision)):
            raise InvalidInputError(f"{name} has none of the variables that the loss uses.")
        try:
            for variable in (each for each in decision if id(each) in own):
                value = read_array(decision[variable], name)
                if value.shape != variable.shape:
                    raise InvalidInputError(
                        f"{name} gives {variable.name()} shape {value.shape}, not {variable.shape}."
                    )
                set_value(variable, value)
            vector = layout.value()
        finally:
            before.restore()
        yield vector


def _terms(model: Model, v: Array, *, has_slopes: bool) -> tuple[Array, Array]:
    """Each sample's share of the risk, and how steeply a move raises it."""
    transport, slope_norm = model.transport, np.zeros(model.count)
    if has_slopes:
        pairs = [group.cases[0].evaluator.at(v).gradients(group.data) for group in model.groups]
        losses, gradients = (np.concatenate(each) for each in zip(*pairs, strict=True))
        slope_norm = transport.slope_norm(
            transport.pull(np.nan_to_num(gradients, posinf=0, neginf=0))
        )
    else:
        losses = model.losses(v)
    if not np.isfinite(losses).all():
        raise CalibrationError("The loss is infinite on a sample at one of the decisions.")
    factors = model.measure.weights(losses, model.weights) / model.weights
    return model.measure.influences(losses, model.weights), np.abs(factors) * slope_norm


def _rates(weights: Array, slopes: Array, p: float) -> Array:
    """The mean of the slopes in the order conjugate to p, for each row of weights."""
    top = slopes.max(axis=0)
    if p == 1:
        return np.tile(top, (len(weights), 1))
    conjugate = 1 / (1 - 1 / p)
    return top * (weights @ ratio(slopes, top) ** conjugate) ** (1 / conjugate)


def _reaching(risk: RobustRisk, v: Array, wanted: float, radius: float, k: int) -> float:
    """The least radius from this one on at which the risk is as high as wanted."""

    def reaches(radius: float) -> bool:
        bounds = risk.read(radius).bound(SearchOptions(_RADIUS_TOL**2, prove=False), v)
        # The largest loss on the support bounds any risk, unless labels vary it too.
        is_top = bounds.saturated and risk.ball._samples.labels is None
        return bounds.upper >= wanted or is_top

    low = high = radius
    for _ in range(_MAX_STEPS):
        if reaches(high):
            break
        low, high = high, _STEP * high
    else:
        raise CalibrationError(
            f"No radius raises the risk of decisions[{k}] to {wanted:.4g}, as its sampling error "
            "asks: moving ξ changes its loss too little. Let the labels move too, or leave it out."
        )
    while high > (1 + _RADIUS_TOL) * low:
        middle = float(np.sqrt(low * high))
        low, high = (low, middle) if reaches(middle) else (middle, high)
    return high
