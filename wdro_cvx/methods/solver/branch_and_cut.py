"""One tree over an outer approximation that is refined as it goes (Quesada and Grossmann 1992).

HiGHS takes no new rows within its own tree, so each refinement would cost it a whole new one.
Branching is by pseudo-costs, and the search plunges from the least bound (Achterberg 2007).
"""

from __future__ import annotations

import heapq
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from wdro_cvx._backend.lazy_rows import LazyRows
from wdro_cvx._backend.numerics import Array, ratio
from wdro_cvx.methods.solver.outer_approximation import OuterApproximation

_WHOLE = 1e-6  # nearer than this to an integer, a value is worth fixing
_ROUNDS = 20  # of cuts, at the root and before integers are fixed; other nodes get one
_ROUGHEST = 1e-2  # a cone's relative error that is always worth cuts
_PRIOR = 10  # branchings at the mean rate that each integer starts with: one alone is noise
_SHORTEST = 1e-2  # a shorter step says nothing of the rate
_MAX_DEPTH = 50  # for each integer: a longer plunge is along an integer that has no bound


@dataclass(frozen=True, order=True)
class _Node:
    bound: float
    lower: Array = field(compare=False)  # on the integers
    upper: Array = field(compare=False)
    depth: int = field(default=0, compare=False)
    step: tuple[int, int, float] | None = field(default=None, compare=False)  # side, entry, length


class BranchAndCut:
    """Values are in the units of the approximation's program."""

    def __init__(
        self,
        outer: OuterApproximation,
        bound: float,
        fix: Callable[[Array], float],
        cutoff: Callable[[], float],
    ) -> None:
        """``fix`` bounds the program at given integers, and adds their cuts to ``outer``. No
        point from ``cutoff`` up is wanted."""
        self._outer, self._fix, self._cutoff = outer, fix, cutoff
        form = outer.whole_form()
        self._program, self._integers = LazyRows(form), form.integers
        lower, upper = (side[form.integers] for side in form.bounds)
        self._waiting = [_Node(bound, np.ceil(lower - _WHOLE), np.floor(upper + _WHOLE))]
        self._next: list[_Node] = []
        self._closed = np.inf  # the least bound of a leaf
        self._gains, self._counts = np.zeros((2, 2, len(form.integers)))

    @property
    def bound(self) -> float:
        return min([self._closed, *(node.bound for node in self._waiting[:1] + self._next)])

    def search(self, count: int, deadline: float) -> bool:
        """Visit so many more nodes. Returns whether it is worth going on."""
        for _ in range(count):
            if self.bound >= self._cutoff() or not (self._next or self._waiting):
                return False
            node = self._next.pop() if self._next else heapq.heappop(self._waiting)
            bound, children = self._visit(node, deadline)
            self._next = children[:1]
            if children:
                heapq.heappush(self._waiting, children[1])
            else:
                self._closed = min(self._closed, bound)
            if node.depth > _MAX_DEPTH * len(self._integers) or time.monotonic() > deadline:
                return False
        return True

    def _visit(self, node: _Node, deadline: float) -> tuple[float, list[_Node]]:
        """The node's bound, and its children if it is worth splitting."""
        if node.bound >= self._cutoff():
            return node.bound, []
        self._program.restrict(self._integers, node.lower, node.upper)
        bound, rounds, tried = node.bound, 0, set[bytes]()
        while True:
            self._program.add(self._outer.new_rows())
            found, x = self._program.solve(self._cutoff(), deadline)
            bound, rounds = max(bound, found), rounds + 1
            if rounds == 1 and node.step and np.isfinite([bound, node.bound]).all():
                side, entry, length = node.step
                self._gains[side, entry] += (bound - node.bound) / max(length, _SHORTEST)
                self._counts[side, entry] += 1
            if x is None or bound >= self._cutoff():
                return bound, []
            values = x[self._integers].round() + 0.0
            is_whole = np.abs(x[self._integers] - values).max() < _WHOLE
            if rounds <= (_ROUNDS if is_whole or not node.step else 1):
                # A cone whose relative error is below the gap cannot close it.
                gap = np.fmin(ratio(self._cutoff() - bound, abs(found)), _ROUGHEST)
                if self._outer.separate(x, float(gap)):
                    continue
            if not is_whole or (tried and (values.tobytes() in tried or rounds > 2 * _ROUNDS)):
                return bound, self._children(replace(node, bound=bound), x)
            tried.add(values.tobytes())
            least = self._fix(values)
            if (node.lower == node.upper).all():
                return max(bound, least), []

    def _children(self, node: _Node, x: Array) -> list[_Node]:
        """The two halves of the node, the more promising first."""
        # A switch counts for what it lets through: the relaxation may set it anywhere above that.
        needed = self._outer.switches.needed(x)[self._integers]
        values = np.where(needed > _WHOLE, needed, x[self._integers])
        floors = np.clip(np.floor(values), node.lower, node.upper - 1)
        lengths = np.array([values - floors, floors + 1 - values])
        means = self._gains.sum(axis=1) / np.maximum(self._counts.sum(axis=1), 1)
        rates = (self._gains + _PRIOR * means[:, None]) / (self._counts + _PRIOR)
        gains = (rates if rates.any() else 1.0) * lengths
        # The product of the gains, shifted since one side often gains nothing for any integer.
        scores = (gains + gains.max()).prod(axis=0) * (lengths.min(axis=0) > _WHOLE)
        entry = int(np.where(node.lower < node.upper, scores, -1).argmax())
        lower, upper, node = (
            node.lower.copy(),
            node.upper.copy(),
            replace(node, depth=node.depth + 1),
        )
        upper[entry], lower[entry] = floors[entry], floors[entry] + 1
        down = replace(node, upper=upper, step=(0, entry, lengths[0, entry]))
        up = replace(node, lower=lower, step=(1, entry, lengths[1, entry]))
        return [up, down] if gains[1, entry] <= gains[0, entry] else [down, up]
