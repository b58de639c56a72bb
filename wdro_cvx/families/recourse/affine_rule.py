"""The conservative program in which each sample's second stage follows an affine rule.

The rule is affine in the shift u and in a bound t ≥ ‖u‖ᵖ on its cost, as in the event-wise rules of
Chen, Sim and Xiong 2020. Each constraint must then hold for all (u, t), which is an inner supremum
of an affine function, with the constraint's rate in t for its multiplier.
"""

from __future__ import annotations

from dataclasses import dataclass
from math import prod

import numpy as np
import scipy.sparse as sp

from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array
from wdro_cvx._backend.program import Program
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.families.recourse.program import by_row, each_of, gains
from wdro_cvx.families.recourse.rule_bound import AffineRule, all_rows
from wdro_cvx.families.recourse.structure import Stage
from wdro_cvx.proof.model import Model
from wdro_cvx.reformulation.conjugate import in_shift
from wdro_cvx.reformulation.dual import DualVariables

MAX_RULE_ENTRIES = 200_000  # samples × constraints × coordinates: some minutes, and 2 GB


def has_affine_rules(model: Model) -> bool:
    """Whether their program is within the size limit."""
    transport, entries = model.transport, 0
    for group in model.groups:
        for case in group.cases:
            entries += prod((len(group.data), sum(case.structure.stage.programs.matrix.shape)))
    return bool(transport.radius) and entries * transport.rank <= MAX_RULE_ENTRIES


class AffineRules:
    """Adds the rules to a program. ``head`` is then at least the risk."""

    def __init__(self, program: Program, model: Model) -> None:
        variables, self._transport = DualVariables(program, model), model.transport
        self._mu, self._rules = variables.mu, []
        self.head = variables.reformulation("").head
        for group in model.groups:
            options = []
            for case, transport in model.options(group):
                rule = _Rule.of(program, case.structure.stage, group.data, transport)
                self._rules.append(rule)
                for factor, rates in model.measure.branches:
                    options.append(variables.offset(rates, case).tile(len(group.data)))
                    if factor:
                        options[-1] += rule.supremum(program, variables.mu * (1 / factor)) * factor
            self.head += program.maximum(options).dot(group.weights)

    def at(self, x: Array) -> tuple[float, list[AffineRule]]:
        """λ, and the rule of each option of each group, at a solution."""
        transport = self._transport
        unit = transport.radius ** (transport.p - 1) if transport.p < np.inf else 1.0
        return max(float(self._mu(x)[0]), 0) / unit, [rule.at(x, unit) for rule in self._rules]


@dataclass(frozen=True, eq=False)
class _Rule:
    """An ``AffineRule`` as entries of a program, with its rates in the units of μ."""

    stage: Stage
    data: Array
    transport: Transport
    start: Linear
    slopes: Linear
    rates: Linear
    row_multipliers: Linear
    cost_multipliers: list[Linear]

    @staticmethod
    def of(program: Program, stage: Stage, data: Array, transport: Transport) -> _Rule:
        matrix, count, rank = all_rows(stage.programs), len(data), transport.rank
        height, width = matrix.shape
        start, slopes = program.new(count * width), program.new(count * width * rank)
        rates = program.new(count * width)
        if transport.p == np.inf:
            program.zero(rates)
        places = np.arange(count * height).reshape(count, height)
        sides = by_row(stage.sides, data).place(places[:, : stage.sides.count], places.size)
        wanted = in_shift(stage.sides.leading(transport.size), transport)
        wanted = Linear.stack([wanted, Linear.zeros(height * rank - wanted.height)]).tile(count)
        gradients = wanted - each_of(sp.kron(matrix, sp.eye_array(rank)), slopes)
        missed, mu = sides - each_of(matrix, start), each_of(matrix, rates)

        # Two inequalities in place of an equality would leave the program no interior.
        is_equal = np.pad(stage.programs.equal, (0, height - stage.sides.count))
        equal, others = places[:, is_equal].ravel(), places[:, ~is_equal].ravel()
        entries = np.arange(places.size * rank).reshape(-1, rank)
        program.zero(
            Linear.stack([missed.take(equal), gradients.take(entries[equal]), mu.take(equal)])
        )
        z = Linear.zeros(0)
        if len(others):
            own = gradients.take(entries[others]), mu.take(others), data[others // height]
            gained, z = gains(program, *own, transport)
            program.nonpositive(missed.take(others) + gained)
            size = z.height // len(others)
            z = z.place(others[:, None] * size + np.arange(size), places.size * size)
        return _Rule(stage, data, transport, start, slopes, rates, z, [])

    def supremum(self, program: Program, mu: Linear) -> Linear:
        """At least the rule's cost, net of transport, after any shift of each row."""
        transport, count, base = self.transport, len(self.data), self.stage.base
        costs = sp.csr_array(self.stage.programs.costs[None])
        gradients = in_shift(base.leading(transport.size), transport).tile(count)
        gradients += each_of(sp.kron(costs, sp.eye_array(transport.rank)), self.slopes)
        left = mu.tile(count) - each_of(costs, self.rates)
        gained, z = gains(program, gradients, left, self.data, transport)
        self.cost_multipliers.append(z)
        return by_row(base, self.data) + each_of(costs, self.start) + gained

    def at(self, x: Array, unit: float) -> AffineRule:
        count, rank = len(self.data), self.transport.rank
        multipliers = [
            each(x).reshape(count, each.height // count) for each in self.cost_multipliers
        ]
        by_constraint = np.zeros(
            (count, all_rows(self.stage.programs).shape[0], multipliers[0].shape[1])
        )
        by_constraint.flat[: self.row_multipliers.height] = self.row_multipliers(x)
        return AffineRule(
            self.data,
            self.transport,
            self.start(x).reshape(count, -1),
            self.slopes(x).reshape(count, -1, rank),
            self.rates(x).reshape(count, -1) / unit * (self.transport.p < np.inf),
            by_constraint,
            multipliers,
        )
