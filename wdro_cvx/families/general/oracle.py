"""The inner suprema of any loss: local maxima from below, and bounds on the rest from above."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from enum import Enum, auto

import numpy as np

from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.families.general.ascent import Candidates, local_ascent
from wdro_cvx.families.general.branch_and_bound import BranchAndBound
from wdro_cvx.families.general.domain import check_domain
from wdro_cvx.families.general.growth import Growth, probe_growth
from wdro_cvx.families.general.inner_problem import InnerProblem
from wdro_cvx.families.general.majorants import Majorants
from wdro_cvx.families.general.multistart import KEPT, distinct, starting_points
from wdro_cvx.families.general.spaces import small_space
from wdro_cvx.losses.evaluators import GraphLoss
from wdro_cvx.proof.bounds import SearchOptions
from wdro_cvx.proof.model import Case
from wdro_cvx.proof.oracle import InnerMaxima

_MAX_PIECES = 32  # of a maximum, searched one by one; more are searched as one kinked function
_DISCOVERED, _SPARE_ROWS = 6, 100  # points kept for each row, as if there were so many more rows
_PRECISIONS = (1e-10, 1e-6)  # of an ascent: finer is lost in rounding, coarser misplaces λ
_SCREENING = 1e-3  # the precision at which new starts are compared
_ROUNDING = 1e-13  # of the loss: a smaller improvement is not worth another ascent
_NEW = 0.02  # of the slack: a point that is better by this much is a new local maximum


class Effort(Enum):
    FOLLOW = auto()  # the local maxima already known
    BOUND = auto()  # and bound what may have been missed, by the majorants
    EXPLORE = auto()  # and look for other maxima where that leaves room
    PROVE = auto()  # and branch and bound there


@dataclass(eq=False)
class SearchState:
    """What the oracles of one worst case share."""

    options: SearchOptions
    effort: Effort = Effort.FOLLOW
    multiplier: float = 0.0  # λ, before a branch of the risk measure divides it
    slack: float = 0.0  # by which a row's bound may exceed its best move
    #: For p = 1 a tangent must be no steeper than λ, so it is taken at the maximum for a λ that
    #: is this much lower, relatively.
    margin: float = 0.0

    @property
    def precision(self) -> float:
        return float(np.clip(min(self.options.tol / 100, self.margin / 10 or 1), *_PRECISIONS))


@dataclass(eq=False)
class _Maxima:
    """The local maxima of one piece that have been found so far."""

    discovered: Candidates  # they stay where they were found, while the others drift with λ
    by_branch: dict[float, Candidates] = field(default_factory=dict)  # of the risk measure


class _KnownMaxima(dict[tuple[int, int, int, int], _Maxima]):
    """By loss, group of rows, number of pieces, and piece."""


class GeneralOracle:
    attains = True

    def __init__(
        self, state: SearchState, case: Case, v: Array, data: Array, transport: Transport
    ) -> None:
        self._state, self._pieces = state, list[_Piece]()
        self.inner = inner = InnerProblem(
            data, transport, case.evaluator.at(v), state.options.deadline
        )
        if transport.radius and transport.movable.any():
            if isinstance(case.evaluator, GraphLoss):
                check_domain(case.evaluator, v, inner)
            losses, known = inner.loss.branches(), state.options.recall(_KnownMaxima)
            nothing = Candidates.at(inner, inner.all_rows[:0], np.zeros((0, transport.rank)))
            for k, loss in enumerate(losses if len(losses) <= _MAX_PIECES else [inner.loss]):
                key = id(case.evaluator), id(data), len(losses), k
                maxima = known.setdefault(key, _Maxima(nothing))
                self._pieces.append(_Piece(replace(inner, loss=loss), state, maxima))
        self.growth_rate = max((each.growth.rate for each in self._pieces), default=0.0)
        self.slope_norm = max((each.inner.slope_norm for each in self._pieces), default=0.0)

    @property
    def safe_multiplier(self) -> float:
        return max((each.majorants.safe_multiplier for each in self._pieces), default=0.0)

    def recession_directions(self) -> Array:
        growths = [each.growth for each in self._pieces]
        return np.vstack([each.directions for each in growths if each.reaches(self.growth_rate)])

    def maximise(self, multiplier: float) -> InnerMaxima:
        inner, transport = self.inner, self.inner.transport
        if not self._pieces:
            return InnerMaxima.staying(inner.loss.values(inner.data), transport.rank)
        maxima = [piece.follow(multiplier) for piece in self._pieces]
        best, proven = Candidates.join(maxima).best(), self._state.effort is not Effort.FOLLOW
        bound = best.net
        if proven:
            pairs = [
                piece.bound(own, best.net, multiplier)
                for piece, own in zip(self._pieces, maxima, strict=True)
            ]
            best = Candidates.join([improved for _, improved in pairs]).best()
            bound = np.maximum.reduce([best.net, *(each for each, _ in pairs)])
        shifts = best.shifts
        return InnerMaxima(
            bound, best.loss, transport.cost(shifts), lambda rows: shifts[rows], proven
        )

    def local_maxima(self, multiplier: float) -> Candidates:
        """Every local maximum known at this multiplier."""
        self.maximise(multiplier)
        return Candidates.join([piece.local_maxima(multiplier) for piece in self._pieces])


class _Piece:
    """One piece of a loss that is a maximum."""

    def __init__(self, inner: InnerProblem, state: SearchState, maxima: _Maxima) -> None:
        self.inner, self._state, self._maxima = inner, state, maxima
        self.majorants = Majorants(inner)
        self.growth = Growth.none(inner) if inner.transport.p == np.inf else probe_growth(inner)
        inner.overflow_length = self.growth.overflow_length
        no_shifts = np.zeros((len(inner.data), inner.transport.rank))
        self._samples = Candidates.at(inner, inner.all_rows, no_shifts)
        maxima.by_branch = {key: self._confined(each) for key, each in maxima.by_branch.items()}
        self._keep(self._confined(maxima.discovered))

    def _confined(self, known: Candidates) -> Candidates:
        """The radius may have changed since they were found."""
        return replace(known, shifts=self.inner.confine(known.rows, known.shifts))

    def _keep(self, discovered: Candidates) -> None:
        last = discovered.take(slice(-_DISCOVERED * (len(self.inner.data) + _SPARE_ROWS), None))
        loss = self.inner.values(last.rows, last.shifts) if len(last.rows) else last.loss
        self._maxima.discovered = replace(last, loss=loss)

    def _net_of_cost(self, candidates: Candidates, multiplier: float) -> Candidates:
        cost = self.inner.transport.cost(candidates.shifts)
        return replace(candidates, net=candidates.loss - multiplier * cost)

    def _branch(self, multiplier: float) -> float:
        """Tells a risk measure's branches apart, each of which has maxima of its own."""
        return round(multiplier / self._state.multiplier, 9) if multiplier else 0.0

    def _ascend(self, starts: Candidates, multiplier: float) -> Candidates:
        return local_ascent(self.inner, starts, multiplier, self._state.precision)

    def local_maxima(self, multiplier: float) -> Candidates:
        return self._ascend(self._maxima.by_branch[self._branch(multiplier)], multiplier)

    def follow(self, multiplier: float) -> Candidates:
        """Each row's best local maximum, from those known."""
        inner, state, maxima = self.inner, self._state, self._maxima
        starts = maxima.by_branch.get(self._branch(multiplier), self._samples)
        lowered = multiplier / (1 + state.margin * (state.effort is not Effort.FOLLOW))
        found = self._net_of_cost(self._ascend(starts, lowered), multiplier)
        fixed = [replace(self._samples, loss=inner.at_samples[0]), maxima.discovered]
        better = self._net_of_cost(Candidates.join(fixed), multiplier).best()
        better = better.take(better.net > found.best().net + _ROUNDING * np.abs(better.loss))
        if len(better.rows):
            more = self._net_of_cost(self._ascend(better, lowered), multiplier)
            found, starts = Candidates.join([found, more]), Candidates.join([starts, better])
        # A maximum that this λ has merged into another may return at the next: keep its start.
        kept = np.zeros(len(starts.rows), dtype=bool)
        kept[distinct(inner, found)] = True
        places = np.arange(len(kept)) + len(kept) * ~kept
        places = places[np.argsort(~kept, kind="stable")][: KEPT * len(inner.data)]
        maxima.by_branch[self._branch(multiplier)] = Candidates.join([found, starts]).take(places)
        return found.best()

    def bound(
        self, maxima: Candidates, incumbents: Array, multiplier: float
    ) -> tuple[Array, Candidates]:
        """Bounds, and the maxima improved. A row matters only if its bound passes its incumbent."""
        inner, state = self.inner, self._state
        bounds = self.majorants.bounds(maxima, multiplier)
        rows = np.flatnonzero(bounds > incumbents + state.slack)
        if not len(rows) or state.effort is Effort.BOUND or inner.is_late:
            return bounds, maxima
        if state.effort is Effort.EXPLORE:
            starts = starting_points(inner, rows, multiplier, self.growth.high_points)
            starts = Candidates.join([self._samples.take(rows), starts])
            found = local_ascent(inner, starts, multiplier, _SCREENING)
            found = self._ascend(found.take(distinct(inner, found)), multiplier)
        else:
            space, reach = small_space(self.majorants), self.majorants.reach(rows, multiplier)
            rows, reach = rows[np.isfinite(reach)], reach[np.isfinite(reach)]
            if space is None or not len(rows):
                return bounds, maxima
            tree = BranchAndBound(inner, space, multiplier, state.slack, state.precision)
            closer, found = tree.run(maxima.take(rows), reach)
            bounds[rows] = np.minimum(bounds[rows], closer)
        best = Candidates.join([maxima, found]).best()
        is_new = best.net > maxima.net + _NEW * state.slack
        self._keep(Candidates.join([self._maxima.discovered, best.take(is_new)]))
        known = Candidates.join([self.local_maxima(multiplier), found])
        self._maxima.by_branch[self._branch(multiplier)] = known.take(distinct(inner, known))
        return bounds, best
