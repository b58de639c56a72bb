"""The three ways of integrating, as families of loss."""

from __future__ import annotations

import warnings
from dataclasses import replace
from functools import partial

import numpy as np

from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.errors import AccuracyWarning
from wdro_cvx.families.entropic.closed_form import ClosedForm
from wdro_cvx.families.entropic.gibbs import Integrator, Smoothing, entropic_bounds, gibbs
from wdro_cvx.families.entropic.profiles import recognize_one_form
from wdro_cvx.families.entropic.quadrature import Quadrature
from wdro_cvx.families.entropic.sampling import Sampler
from wdro_cvx.families.family import Family
from wdro_cvx.families.quadratic.program import condense_quadratic
from wdro_cvx.families.quadratic.recognize import recognize_quadratic
from wdro_cvx.families.quadratic.structure import Quadratic
from wdro_cvx.losses.polynomials import Polynomial, count_pieces
from wdro_cvx.proof.bounds import RiskBounds, SearchOptions
from wdro_cvx.proof.model import Model

_MAX_PLANAR_SAMPLES = 100  # quadrature in two dimensions can take 10⁵ nodes for each
_FEW = 5  # effective draws, below which a row's error cannot be estimated
_COLLAPSED = 0.05  # the share of the mass on such rows that earns a warning
_SAMPLED_TOL = 1e-4  # of the search in λ, which adds a thousandth of it: far below the noise
_ROUNDING = 1e-10  # of the terms: the least standard error, as of an exactly Gaussian density


def entropic_families(smoothing: Smoothing) -> tuple[Family, ...]:
    if smoothing.draws:
        return (Family(name="entropic, by sampling", worst_case=partial(_sampled, smoothing)),)
    return (
        Family(
            name="entropic, in closed form",
            recognize=_recognize_gaussian,
            worst_case=partial(_integrated, ClosedForm, smoothing),
            condense=condense_quadratic,
        ),
        Family(
            name="entropic, by quadrature",
            recognize=recognize_one_form,
            worst_case=partial(_integrated, Quadrature, smoothing),
            is_convex=False,
        ),
        Family(
            name="entropic, by quadrature or sampling", worst_case=partial(_by_dimension, smoothing)
        ),
    )


def _recognize_gaussian(loss: Polynomial, columns: int, transport: Transport) -> Quadratic | None:
    is_plain = transport.region is None and count_pieces(loss) == 1
    return recognize_quadratic(loss, columns, transport) if is_plain else None


def _integrated(
    kind: type[Integrator], smoothing: Smoothing, model: Model, v: Array, options: SearchOptions
) -> RiskBounds:
    return entropic_bounds(model, v, options, partial(kind, smoothing, options, model))[0]


def _by_dimension(
    smoothing: Smoothing, model: Model, v: Array, options: SearchOptions
) -> RiskBounds:
    rank = min(model.transport.movable.sum(), model.transport.free.sum())
    if rank == 1 or (rank == 2 and model.count <= _MAX_PLANAR_SAMPLES):
        return _integrated(Quadrature, smoothing, model, v, options)
    return _sampled(smoothing, model, v, options)


def _sampled(smoothing: Smoothing, model: Model, v: Array, options: SearchOptions) -> RiskBounds:
    coarse = replace(options, tol=max(options.tol, _SAMPLED_TOL))
    bounds, plan = entropic_bounds(model, v, coarse, partial(Sampler, smoothing, options, model))
    variances, cost_variances, effective = (
        np.concatenate([getattr(gibbs(flow.moves), name) for flow in plan.flows])
        for name in ("variance", "cost_variance", "effective")
    )
    if options.prove and (collapsed := model.weights @ (effective < _FEW)) > _COLLAPSED:
        message = (
            f"The effective sample size has collapsed: {collapsed:.0%} of the samples have fewer "
            f"than {_FEW} draws that count, so the entropic value and its standard error are "
            "unreliable. Raise draws or epsilon."
        )
        warnings.warn(message, AccuracyWarning, stacklevel=2)
    # Noise in the cost misplaces λ, which raises the value by about its square.
    searched = plan.multiplier * (model.weights**2 @ cost_variances) / model.transport.budget
    searched += bounds.upper - bounds.lower + _ROUNDING * bounds.magnitude
    return replace(bounds, standard_error=float(np.sqrt(model.weights**2 @ variances) + searched))
