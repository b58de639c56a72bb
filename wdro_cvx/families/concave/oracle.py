"""Inner suprema of a maximum of concave pieces: the supremum and the maximum commute."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from wdro_cvx._backend.numerics import Array, product
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.errors import InvalidInputError
from wdro_cvx.families.concave.atoms import CONVEX, shape_of
from wdro_cvx.families.concave.piece import PieceOracle
from wdro_cvx.families.concave.structure import recognize_concave
from wdro_cvx.families.general.ascent import Candidates
from wdro_cvx.families.general.search import general_worst_case
from wdro_cvx.losses.evaluators import FixedGraphLoss
from wdro_cvx.losses.functions import Maximum
from wdro_cvx.losses.graph import Graph
from wdro_cvx.losses.polynomials import expand
from wdro_cvx.proof.bounds import RiskBounds, SearchOptions
from wdro_cvx.proof.model import Case, Model
from wdro_cvx.proof.oracle import InnerMaxima
from wdro_cvx.proof.search import by_oracle

_ONE = np.ones(1)
_SLACK = 1e-2  # of tol times the risk's gain from moves: by this a bound may exceed its row's move
_ROUNDING = 1e-13  # of the mean loss
_TIE = 1e-9  # between two growth rates
_REMEMBERED = 6  # multipliers: the two ends of the search's bracket, for a few branches of a risk


@dataclass(frozen=True, eq=False)
class _Solved:
    multiplier: float
    best: Candidates
    bounds: Array  # (pieces, rows)


class ConcaveOracle:
    attains = True

    def __init__(
        self, case: Case, v: Array, data: Array, transport: Transport, options: SearchOptions
    ) -> None:
        graphs = [piece.at(v) for piece in case.structure.pieces]
        self._pieces = [PieceOracle(graph, data, transport, options) for graph in graphs]
        self._transport, self._options, self._solved = transport, options, list[_Solved]()
        self._losses = np.maximum.reduce([each.inner.at_samples[0] for each in self._pieces])
        for row in np.flatnonzero(self._losses == -np.inf):
            raise InvalidInputError(
                f"The sample {data[row, : transport.size]} is outside the domain of the loss, "
                "which is -inf there. Drop it, or shift the argument of the logarithm or root."
            )
        self.growth_rate = max(each.recession[0] for each in self._pieces)
        self.slope_norm = max(each.inner.slope_norm for each in self._pieces)

    def maximise(self, multiplier: float) -> InnerMaxima:
        transport = self._transport
        if not (transport.radius and transport.movable.any()):
            return InnerMaxima.staying(self._losses, transport.rank)
        best, bounds = self._from_neighbours(multiplier)
        gain = multiplier * transport.budget or self.slope_norm * transport.radius
        slack = _SLACK * self._options.tol * gain + _ROUNDING * np.abs(self._losses).mean()
        for k, piece in enumerate(self._pieces):
            bounds[k] = piece.improve(best, bounds[k], multiplier, slack)
        self._solved = [*self._solved[-_REMEMBERED:], _Solved(multiplier, best, bounds)]
        bound, cost = np.maximum(bounds.max(axis=0), best.net), transport.cost(best.shifts)
        return InnerMaxima(bound, best.loss, cost, lambda rows: best.shifts[rows])

    def _from_neighbours(self, multiplier: float) -> tuple[Candidates, Array]:
        """A supremum is convex and decreasing in λ, so a chord bounds it. That closes most rows."""
        transport, losses, count = self._transport, self._losses, len(self._losses)
        shifts, bounds = (
            np.zeros((count, transport.rank)),
            np.full((len(self._pieces), count), np.inf),
        )
        starts = [Candidates(np.arange(count), shifts, np.zeros((count, 0)), losses, losses)]
        ordered = sorted(self._solved, key=lambda each: each.multiplier)
        place = sum(each.multiplier <= multiplier for each in ordered)
        near = ordered[max(place - 1, 0) : place + 1]
        for each in near:
            net = each.best.loss - multiplier * transport.cost(each.best.shifts)
            starts.append(replace(each.best, net=net))
        if place:
            bounds = near[0].bounds.copy()
        if len(near) == 2:
            share = (multiplier - near[0].multiplier) / (near[1].multiplier - near[0].multiplier)
            bounds = np.fmin(bounds, (1 - share) * bounds + product(share, near[1].bounds))
        self._solved = [each for each in self._solved if each not in near] + near
        return Candidates.join(starts).best(), bounds

    def recession_directions(self) -> Array:
        pairs = [each.recession for each in self._pieces]
        return np.array([ray for rate, ray in pairs if rate >= self.growth_rate * (1 - _TIE)])


concave_worst_case = by_oracle(ConcaveOracle, takes_options=True)


def worst_case_if_concave(model: Model, v: Array, options: SearchOptions) -> RiskBounds:
    """Decisions inside a piece, or of unknown sign, rule out the program but not the oracle."""
    cases: dict[int, Case] = {}
    for case in (case for group in model.groups for case in group.cases):
        if id(case.evaluator) in cases:
            continue
        loss = case.evaluator.at(v)
        if not (
            isinstance(loss, FixedGraphLoss) and model.transport.radius and _may_be(loss.graph)
        ):
            return general_worst_case(model, v, options)
        structure = recognize_concave(expand(loss.graph), loss.graph.columns, model.transport)
        if structure is None:
            return general_worst_case(model, v, options)
        cases[id(case.evaluator)] = replace(case, structure=structure)

    def make(case: Case, v: Array, data: Array, transport: Transport) -> ConcaveOracle:
        return ConcaveOracle(cases[id(case.evaluator)], _ONE, data, transport, options)

    return by_oracle(make)(model, v, options)


def _may_be(graph: Graph) -> bool:
    """A quick test of the outermost functions, which saves multiplying most losses out."""
    weights = graph.output.pull_back(_ONE, graph.width)
    for layer in (each for each in graph.layers if not isinstance(each.function, Maximum)):
        shape, own = shape_of(layer.function), weights[layer.outputs]
        if shape and shape.curvature == CONVEX and (own > 0).any():
            return False
    return True
