"""The multinomial risk, E log Σₖ exp(scoreₖ) + maxⱼ ‖Aⱼ‖*, by the method of multipliers.

Many classes tie in that maximum. Each round replaces it by the largest Σⱼ UⱼᵀAⱼ − μ‖U − U₀‖²/2
over Σⱼ‖Uⱼ‖ ≤ 1, where U₀ is the last round's U (Rockafellar 1976), and minimises by L-BFGS.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize

from wdro_cvx._backend.numerics import Array, blocks, lengths, ratio
from wdro_cvx.families.multinomial.dual_bound import Softmax, lower_bound
from wdro_cvx.methods.epigraph import Settings

_MOST_ROUNDS, _MOST_STEPS, _PAIRS = 60, 1000, 20
_SMOOTHING = 0.2  # μ, over the regulariser's value
_FIRST_REACH, _LEAST_REACH = 0.3, 1e-3  # stand for that value where it is 0
_CURVATURE = 0.05  # of the loss in a score, near a fit
_FIRST_GAIN, _GAIN_SHRINKS = 1e-4, 0.1  # a round ends at a step that gains this share of the risk
_SETTLED = 10  # times tol: with no proof, a round whose multipliers gain less is the last
_GAP_SHARE = 0.8  # of the allowed gap; the certificate needs the rest


@dataclass(frozen=True, eq=False)
class Fit:
    """The risk is over its weight."""

    v: Array
    duals: Array
    probabilities: Array
    reach: float  # the regulariser's value
    loss: float  # the mean on the samples


def _projected(duals: Array, norm: float) -> Array:
    """Onto Σⱼ‖Uⱼ‖ ≤ 1, by shrinking the lengths of the Uⱼ, or for ℓ1 their entries, alike."""
    sizes = lengths(duals, 2)[..., None] if norm == 2 else np.abs(duals)
    ordered = np.sort(sizes, axis=None)[::-1]
    threshold = max(((ordered.cumsum() - 1) / np.arange(1, len(ordered) + 1)).max(), 0)
    return np.asarray(
        duals * (1 - threshold / np.maximum(sizes, threshold)) if threshold else duals
    )


def _at(softmax: Softmax, v: Array, last: Array, mu: float) -> tuple[Fit, float]:
    """And the smoothed risk."""
    coefficients, transport = softmax.coefficients(v), softmax.model.transport
    scores, slopes = softmax.scores(coefficients), coefficients * softmax.factors
    tops = scores.max(axis=0)
    totals = (odds := np.exp(scores - tops)).sum(axis=0)
    loss = float(softmax.model.weights @ (tops + np.log(totals)))
    duals = _projected(last + slopes / mu, transport.norm)
    smoothed = loss + np.vdot(duals, slopes) - mu / 2 * np.vdot(duals - last, duals - last)
    return Fit(v, duals, odds / totals, transport.slope_norm(slopes).max(), loss), float(smoothed)


def _curvatures(softmax: Softmax) -> tuple[Array, Array]:
    """Guesses of each decision's: that of the loss, and μ times that of the regulariser."""
    squares = np.empty(softmax.shape)
    for own, group in zip(squares, softmax.model.groups, strict=True):
        parts = ((group.weights[rows], group.data[rows]) for rows in blocks(*group.data.shape))
        own[:, :-1] = sum(weights @ (data * data) for weights, data in parts)
        own[:, -1] = group.weights.sum()
    matrix, pairs = softmax.transposed.power(2), squares[..., 0].size
    regulariser = np.broadcast_to(softmax.factors**2 / pairs, softmax.shape)
    return _CURVATURE * (matrix @ squares.ravel()), matrix @ regulariser.ravel()


def minimise(
    softmax: Softmax, v: Array, duals: Array, settings: Settings, tol: float, *, prove: bool
) -> tuple[Fit, float, bool]:
    """The last fit, a lower bound, and whether the gap is closed, or else seems so."""
    fit, lower = replace(_at(softmax, v, duals, 1.0)[0], duals=duals), -np.inf
    gain = _FIRST_GAIN if prove else min(_FIRST_GAIN, _GAIN_SHRINKS * tol)
    of_loss, of_regulariser = _curvatures(softmax)

    def stop_if_late(intermediate_result: object) -> None:
        if settings.is_late:
            raise StopIteration

    def smoothed(step: Array, start: Fit, units: Array, mu: float) -> tuple[float, Array]:
        trial, value = _at(softmax, start.v + units * step, start.duals, mu)
        sums = softmax.sums(trial.probabilities) + softmax.factors * trial.duals
        return value, units * (softmax.transposed @ sums.ravel())

    for count in range(1, _MOST_ROUNDS + 1):
        mu = _SMOOTHING * max(fit.reach or _FIRST_REACH, _LEAST_REACH)
        sizes = np.sqrt(of_loss + of_regulariser / mu) * (np.arange(len(v)) > 0)
        units = ratio(sizes > 0, sizes)
        options = {"ftol": gain * min(fit.loss + fit.reach, 1), "gtol": 0, "maxcor": _PAIRS}
        step = minimize(
            smoothed,
            np.zeros(len(v)),
            (fit, units, mu),
            "L-BFGS-B",
            jac=True,
            callback=stop_if_late,
            options=options | {"maxiter": _MOST_STEPS},
        ).x
        last, (fit, value) = fit.duals, _at(softmax, fit.v + units * step, fit.duals, mu)
        if not prove and mu * np.vdot(fit.duals - last, fit.duals - last) <= _SETTLED * tol * value:
            return fit, lower, True
        if prove:
            lower = max(lower, lower_bound(softmax, fit.probabilities, fit.duals, fit.v))
        upper, gain = fit.loss + fit.reach, gain * _GAIN_SHRINKS
        if settings.verbose:
            print(f"round {count}: [{softmax.weight * lower:.9g}, {softmax.weight * upper:.9g}]")
        if upper - lower <= _GAP_SHARE * tol * abs(upper) or settings.is_late:
            break
    return fit, lower, upper - lower <= tol * abs(upper)
