"""The dual objective at a fixed multiplier λ and fixed thresholds t.

    λρᵖ + Σᵢ wᵢ·max over branches and labels of {factor·φᵢ(λ/factor) + rates·t − λ·flip cost}

bounds the worst case from above for any λ and t (see ``dual_function``). It is a plain sum over
the samples, so chunks of them can be added up, with no sorting and no search.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.proof.bounds import SearchOptions
from wdro_cvx.proof.dual_function import DualFunction
from wdro_cvx.proof.model import Case, Model
from wdro_cvx.proof.oracle import ConvexOracle, MakeConvexOracle
from wdro_cvx.proof.search import search


@dataclass(frozen=True, eq=False)
class Candidate:
    """One branch with the label kept or flipped. A row takes the candidate of the largest value."""

    values: Array
    factor: float
    oracle: ConvexOracle


@dataclass(frozen=True, eq=False)
class FixedDual:
    make: MakeConvexOracle
    v: Array
    options: list[list[tuple[Case, Transport]]]  # of each group
    multiplier: float
    factors: Array
    offsets: Array  # rates·t, for each branch
    head: float  # λρᵖ

    @staticmethod
    def best_for(model: Model, v: Array, make: MakeConvexOracle, tol: float) -> FixedDual:
        """With the λ and the t that are best for this model's rows."""
        plan = search(DualFunction(model, v, make), SearchOptions(tol)).best
        factors = np.array([branch.factor for branch in model.measure.branches])
        options = [model.options(group) for group in model.groups]
        head = plan.multiplier * model.transport.budget
        dual = FixedDual(make, v, options, plan.multiplier, factors, np.zeros(len(factors)), head)
        if len(factors) > 1:
            dual.offsets[:] = _best_offsets(dual, model)
        return dual

    def candidates(self, group: int, data: Array) -> Iterator[Candidate]:
        """Branch after branch, for rows of one of the groups."""
        options = self.options[group]
        oracles = [self.make(case, self.v, data, transport) for case, transport in options]
        for factor, offset in zip(self.factors, self.offsets, strict=True):
            for oracle, (case, transport) in zip(oracles, options, strict=True):
                charge = self.multiplier * case.flip_cost if transport.p < np.inf else 0.0
                if not factor:
                    yield Candidate(np.full(len(data), offset), 0.0, oracle)
                    break
                if self.multiplier < factor * oracle.growth_rate:
                    values = np.full(len(data), np.inf)
                else:
                    values = factor * oracle.maximise(self.multiplier / factor).bound
                yield Candidate(values + (offset - charge), factor, oracle)


def _best_offsets(dual: FixedDual, model: Model) -> Array:
    """Two adjacent branches tie at the row that gains least, of those on the upper ones."""
    tables = []
    for k, group in enumerate(model.groups):
        best: dict[float, Array] = {}
        for each in dual.candidates(k, group.data):
            best[each.factor] = np.maximum(best.get(each.factor, -np.inf), each.values)
        tables.append(np.array([best[factor] for factor in dual.factors]))
    values = np.hstack(tables)
    above = np.cumsum(model.measure.split(list(values), model.weights).masses[::-1], axis=0)[::-1]
    ties = np.where(above[1:] > 0, np.diff(values, axis=0), np.inf).min(axis=1)
    rates = np.array([branch.rates for branch in model.measure.branches])
    return np.asarray(rates @ np.linalg.solve(np.diff(rates, axis=0), -ties))
