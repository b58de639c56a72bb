"""A lower bound on the least multinomial risk, from any dual point that a method proposes.

The risk is E log Σₖ exp(scoreₖ) + maxⱼ ‖Aⱼ‖*, where j runs over the labels and classes and Aⱼ is
ρ·scaleᵀ·(that score's slope). For probabilities P on each sample, and vectors with Σⱼ‖Uⱼ‖ ≤ 1,

    risk ≥ E[P·scores + entropy(P)] + Σⱼ UⱼᵀAⱼ,

which is a bound once the right side's gradient in the decisions vanishes. P is changed until it
does for the intercepts, and U for the rest. If U is then too long, both are mixed with the point
that has U = 0 and all of P on the label's own score, which is constant. Only the test decides.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import splu
from scipy.special import entr

from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array, lengths, ratio
from wdro_cvx.families.multinomial.structure import Multinomial
from wdro_cvx.proof.correction import ROUNDING
from wdro_cvx.proof.model import Model

_IDLE_SHARE = 1e-4  # of a change in U that may go to a Uⱼ of 0, where it costs the most
_RIDGE, _REFINEMENTS = 1e-10, 3  # adding one vector to every class's slope changes nothing


@dataclass(frozen=True, eq=False)
class Softmax:
    """Tables over the samples are (classes, samples), group after group."""

    model: Model
    weight: float
    matrix: sp.csr_array  # from v to the coefficients
    shape: tuple[int, int, int]  # of those: groups, classes, and the columns and an offset

    @cached_property
    def transposed(self) -> sp.csr_array:
        return sp.csr_array(self.matrix.T)

    @cached_property
    def counts(self) -> Array:
        return np.array([len(group.weights) for group in self.model.groups])

    @cached_property
    def spans(self) -> list[slice]:
        ends = np.cumsum([0, *self.counts]).tolist()
        return [slice(*ends[k : k + 2]) for k in range(len(ends) - 1)]

    @cached_property
    def factors(self) -> Array:
        """A is the coefficients times these."""
        transport = self.model.transport
        return np.pad(transport.radius * transport.scale, (0, self.shape[2] - transport.size))

    def uses(self, columns: Array) -> Array:
        """Which decisions the coefficients of these columns depend on."""
        return (abs(self.transposed) @ np.broadcast_to(1.0 * columns, self.shape).ravel())[1:] > 0

    @cached_property
    def constant_scores(self) -> Array:
        """For each group, whether each class's score is free of the decisions."""
        sizes = abs(self.matrix) @ (np.arange(self.matrix.shape[1]) > 0)
        return np.asarray(~sizes.reshape(self.shape).any(axis=2))

    @cached_property
    def intercepts(self) -> Array:
        """The offsets' coefficients on the decisions that A leaves out."""
        places = 1 + np.flatnonzero(~self.uses(self.factors > 0))
        offsets = self.matrix[self.shape[2] - 1 :: self.shape[2]][:, places].toarray()
        return ratio(offsets, np.abs(offsets).max(axis=0)).reshape(*self.shape[:2], len(places))

    def coefficients(self, v: Array) -> Array:
        return (self.matrix @ v).reshape(self.shape)

    def scores(self, coefficients: Array) -> Array:
        scores = coefficients[..., -1].T.repeat(self.counts, axis=1)
        for own, group, span in zip(coefficients, self.model.groups, self.spans, strict=True):
            scores[:, span] += (group.data @ np.ascontiguousarray(own[:, :-1].T)).T
        return scores

    def sums(self, probabilities: Array) -> Array:
        """The gradient of E[P·scores] in the coefficients."""
        sums, rates = np.empty(self.shape), probabilities * self.model.weights
        for own, group, span in zip(sums, self.model.groups, self.spans, strict=True):
            own[:, :-1] = rates[:, span] @ group.data
        sums[..., -1] = np.add.reduceat(rates, [span.start for span in self.spans], axis=1).T
        return sums


def as_softmax(model: Model) -> Softmax | str:
    """Or the reason why the risk is none."""
    transport = model.transport
    losses = [case.structure for group in model.groups for case, _ in model.options(group)]
    if not all(isinstance(each, Multinomial) for each in losses) or len(losses) > len(model.groups):
        return "it is not a multinomial loss with fixed labels"
    if not model.measure.is_linear or model.measure.branches[0].factor != 1:
        return "it is not an expectation"
    if len({(each.weight, each.scores.count) for each in losses}) > 1:
        return "its loss differs in form from label to label"
    if not transport.radius or transport.norm == np.inf or transport.scale.ndim == 2:
        return "a multinomial loss needs a positive radius, norm 1 or 2, and a vector as scale"
    count, width = losses[0].scores.count, losses[0].scores.width
    maps = [Linear.interleave([x.scores.slopes, x.scores.offsets], count) for x in losses]
    matrix = Linear.stack(maps).matrix(model.decisions.size)
    softmax = Softmax(model, losses[0].weight, matrix, (len(losses), count, width + 1))
    if not softmax.constant_scores.any(axis=1).all():
        return "its loss does not subtract the label's own score"
    if (softmax.uses(np.arange(width + 1) < width) & ~softmax.uses(softmax.factors > 0)).any():
        return "a decision multiplies a column that cannot move"
    return softmax


def lower_bound(softmax: Softmax, probabilities: Array, duals: Array, v: Array) -> float:
    """A bound on the risk over its weight at every decision, or -inf. ``v`` sizes the rounding."""
    probabilities = _balanced(softmax, probabilities / probabilities.sum(axis=0))
    if not ((probabilities >= 0).all() and np.isfinite(duals).all()):
        return -np.inf
    sums, factors = softmax.sums(probabilities), softmax.factors
    duals = _absorbing(softmax, sums, duals * (factors > 0))
    gradient = softmax.transposed @ (sums + factors * duals).ravel()
    terms = abs(softmax.transposed) @ (np.abs(sums) + factors * np.abs(duals)).ravel()
    if not (np.abs(gradient) <= ROUNDING * terms)[1:].all():
        return -np.inf

    share = 1 / max(lengths(duals, softmax.model.transport.norm).sum(), 1)
    own = np.zeros_like(probabilities)
    for span, is_constant in zip(softmax.spans, softmax.constant_scores, strict=True):
        own[is_constant.argmax(), span] = 1
    fixed = softmax.coefficients(np.eye(1, len(v))[0])
    constant = share * gradient[0]
    constant += (1 - share) * np.sum(softmax.sums(own) * fixed) if fixed.any() else 0.0
    entropy = entr(share * probabilities + (1 - share) * own).sum(axis=0) @ softmax.model.weights
    rounding = np.abs(gradient[1:]) @ np.abs(v[1:]) + ROUNDING * (entropy + terms[0])
    return float(constant + entropy - rounding)


def _balanced(softmax: Softmax, probabilities: Array) -> Array:
    """After a Newton step in the intercepts, at which their gradient vanishes."""
    offsets, rates = softmax.intercepts, probabilities * softmax.model.weights
    if not offsets.size or not np.isfinite(rates).all():
        return probabilities
    gradient, hessian = np.zeros(offsets.shape[2]), np.zeros(offsets.shape[2:] * 2)
    for own, span in zip(offsets, softmax.spans, strict=True):
        masses = rates[:, span].sum(axis=1)
        gradient += masses @ own
        hessian += own.T @ (np.diag(masses) - rates[:, span] @ probabilities[:, span].T) @ own
    steps = offsets @ np.linalg.lstsq(hessian, -gradient, _RIDGE)[0]
    steps = steps.T.repeat(softmax.counts, axis=1)
    return np.asarray(probabilities * (1 + steps - (probabilities * steps).sum(axis=0)))


def _absorbing(softmax: Softmax, sums: Array, duals: Array) -> Array:
    """The nearest U that cancels the gradient. Each Uⱼ changes in proportion to its length."""
    is_euclidean = softmax.model.transport.norm == 2
    sizes = lengths(duals, 2)[..., None] if is_euclidean else np.abs(duals)
    roots = np.broadcast_to(np.sqrt(sizes + _IDLE_SHARE / duals[..., 0].size), duals.shape)
    matrix = softmax.transposed[1:] @ sp.diags_array((roots * softmax.factors).ravel())
    units = np.sqrt(matrix.power(2).sum(axis=1))
    units = ratio(units > 0, units)
    matrix = sp.diags_array(units) @ matrix
    solver = splu(sp.csc_array(matrix @ matrix.T + _RIDGE * sp.eye_array(len(units))))
    for _ in range(_REFINEMENTS):
        errors = units * (softmax.transposed @ (sums + softmax.factors * duals).ravel())[1:]
        duals = duals - roots * (solver.solve(errors) @ matrix).reshape(duals.shape)
    return duals
