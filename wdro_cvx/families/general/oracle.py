"""The inner problems of any loss, as the search in λ sees them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

import numpy as np

from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.families.general.ascent import Candidates, local_ascent
from wdro_cvx.families.general.branch_and_bound import Search
from wdro_cvx.families.general.growth import Growth, probe_growth
from wdro_cvx.families.general.inner_problem import InnerProblem
from wdro_cvx.families.general.majorants import Majorants
from wdro_cvx.families.general.multistart import KEPT, distinct, starting_points
from wdro_cvx.families.general.spaces import small_space
from wdro_cvx.proof.bounds import SearchOptions
from wdro_cvx.proof.model import Case
from wdro_cvx.proof.oracle import InnerMaxima

_MAX_BRANCHES = 32
_DISCOVERED = 6  # for each row, on average


class Effort(Enum):
    FOLLOW = auto()  # the local maxima already known
    BOUND = auto()  # and bound what may have been missed, by the majorants
    EXPLORE = auto()  # and look for other maxima where that leaves room
    PROVE = auto()  # and branch and bound there


@dataclass(eq=False)
class Session:
    """What the oracles of one worst case share."""

    goal: SearchOptions
    effort: Effort = Effort.FOLLOW
    multiplier: float = 0.0  # before a CVaR divides it
    slack: float = 0.0  # by which a row's bound may exceed its best move
    nudge: float = (
        0.0  # for p = 1, a tangent is bounded only at a multiplier this much above its own
    )

    @property
    def precision(self) -> float:
        return float(np.clip(min(self.goal.tol / 100, self.nudge / 10 or 1), 1e-10, 1e-6))


class GeneralOracle:
    attains = True

    def __init__(
        self, session: Session, case: Case, v: Array, data: Array, transport: Transport
    ) -> None:
        field = case.evaluator.at(v)
        self._session, self.inner = session, InnerProblem(data, transport, field)
        self._branches: list[_Branch] = []
        if transport.radius and transport.movable.any():
            fields = field.branches()
            for k, each in enumerate(fields if len(fields) <= _MAX_BRANCHES else [field]):
                key = id(case.evaluator), id(data), len(fields), k
                memory = session.goal.memory.setdefault(key, {})
                self._branches.append(_Branch(InnerProblem(data, transport, each), session, memory))
        self.growth_rate = max((each.growth.growth_rate for each in self._branches), default=0.0)
        self.slope_norm = max((each.inner.slope_norm for each in self._branches), default=0.0)

    @property
    def safe_multiplier(self) -> float:
        return max((each.majorants.safe_multiplier for each in self._branches), default=0.0)

    def recession_directions(self) -> Array:
        growths = [each.growth for each in self._branches]
        return np.vstack(
            [
                g.recession_directions
                for g in growths
                if g.growth_rate >= self.growth_rate * (1 - 1e-9)
            ]
        )

    def maximise(self, multiplier: float) -> InnerMaxima:
        inner, transport, effort = self.inner, self.inner.transport, self._session.effort
        if not self._branches:
            return InnerMaxima.staying(inner.field.values(inner.data), transport.rank)
        tops = [branch.follow(multiplier) for branch in self._branches]
        best = Candidates.join(tops).best()
        bound = best.net
        if effort is not Effort.FOLLOW:
            pairs = [
                b.bound(top, best.net, multiplier)
                for b, top in zip(self._branches, tops, strict=True)
            ]
            best = Candidates.join([top for _, top in pairs]).best()
            bound = np.maximum.reduce([best.net, *(each for each, _ in pairs)])
        shifts, proven = best.shifts, effort is not Effort.FOLLOW
        return InnerMaxima(
            bound, best.loss, transport.cost(shifts), lambda rows: shifts[rows], proven
        )

    def local_maxima(self, multiplier: float) -> Candidates:
        """Every local maximum known at this multiplier."""
        self.maximise(multiplier)
        return Candidates.join([branch.known(multiplier) for branch in self._branches])


class _Branch:
    """One smooth part of a maximum, with the local maxima found so far."""

    def __init__(
        self, inner: InnerProblem, session: Session, memory: dict[Any, Candidates]
    ) -> None:
        self.inner, self._session, self._memory = inner, session, memory
        self.majorants = Majorants(inner)
        self.growth = Growth.none(inner) if inner.transport.p == np.inf else probe_growth(inner)
        inner.horizon = self.growth.horizon
        rest = np.zeros((len(inner.data), inner.transport.rank))
        self._rest = Candidates.at(inner, inner.everyone, rest)
        for key, known in memory.items():
            memory[key] = replace(known, shifts=inner.confine(known.rows, known.shifts))
        # Candidates drift from one λ to the next. These stay where a maximum was discovered.
        self._keep(memory.get("discovered", self._rest.take(slice(0))))

    def _keep(self, discovered: Candidates) -> None:
        discovered = discovered.take(slice(-_DISCOVERED * (len(self.inner.data) + 100), None))
        if len(discovered.rows):
            discovered = replace(
                discovered, loss=self.inner.values(discovered.rows, discovered.shifts)
            )
        self._memory["discovered"] = discovered

    def _net_of_cost(self, candidates: Candidates, multiplier: float) -> Candidates:
        return replace(
            candidates,
            net=candidates.loss - multiplier * self.inner.transport.cost(candidates.shifts),
        )

    def _share(self, multiplier: float) -> float:
        """Tells a CVaR's branches apart, each of which has maxima of its own."""
        return round(multiplier / self._session.multiplier, 9) if multiplier else 0.0

    def known(self, multiplier: float) -> Candidates:
        return local_ascent(
            self.inner, self._memory[self._share(multiplier)], multiplier, self._session.precision
        )

    def follow(self, multiplier: float) -> Candidates:
        """Each row's best local maximum, from those known."""
        inner, session, share = self.inner, self._session, self._share(multiplier)
        starts = self._memory.get(share, self._rest)
        lowered = multiplier / (1 + session.nudge * (session.effort is not Effort.FOLLOW))
        found = self._net_of_cost(
            local_ascent(inner, starts, lowered, session.precision), multiplier
        )
        rest = replace(self._rest, loss=inner.at_rest[0])
        marks = self._net_of_cost(
            Candidates.join([rest, self._memory["discovered"]]), multiplier
        ).best()
        marks = marks.take(marks.net > found.best().net + 1e-13 * np.abs(marks.loss))
        if len(marks.rows):
            more = self._net_of_cost(
                local_ascent(inner, marks, lowered, session.precision), multiplier
            )
            found, starts = Candidates.join([found, more]), Candidates.join([starts, marks])
        # A maximum that this multiplier has merged into another may return at the next.
        kept = np.zeros(len(starts.rows), dtype=bool)
        kept[distinct(inner, found)] = True
        places = np.arange(len(kept)) + len(kept) * ~kept
        places = places[np.argsort(~kept, kind="stable")][: KEPT * len(inner.data)]
        self._memory[share] = Candidates.join([found, starts]).take(places)
        return found.best()

    def bound(
        self, tops: Candidates, records: Array, multiplier: float
    ) -> tuple[Array, Candidates]:
        """Bounds, and the tops improved. A row matters only if its bound passes its record."""
        inner, session = self.inner, self._session
        bounds = self.majorants.bounds(tops, multiplier)
        rows = np.flatnonzero(bounds > records + session.slack)
        if not len(rows) or session.effort is Effort.BOUND:
            return bounds, tops
        if session.effort is Effort.EXPLORE:
            fresh = Candidates.join(
                [
                    self._rest.take(rows),
                    starting_points(inner, rows, multiplier, self.growth.high_points),
                ]
            )
            found = local_ascent(inner, fresh, multiplier, 1e-3)
            found = local_ascent(
                inner, found.take(distinct(inner, found)), multiplier, session.precision
            )
        else:
            space, reach = small_space(self.majorants), self.majorants.reach(rows, multiplier)
            rows, reach = rows[np.isfinite(reach)], reach[np.isfinite(reach)]
            if space is None or not len(rows):
                return bounds, tops
            search = Search(
                inner, space, multiplier, session.slack, session.precision, session.goal.deadline
            )
            closer, found = search.run(tops.take(rows), reach)
            bounds[rows] = np.minimum(bounds[rows], closer)
        best, share = Candidates.join([tops, found]).best(), self._share(multiplier)
        is_new = best.net > tops.net + session.slack / 50
        self._keep(Candidates.join([self._memory["discovered"], best.take(is_new)]))
        known = Candidates.join([self.known(multiplier), found])
        self._memory[share] = known.take(distinct(inner, known))
        return bounds, best
