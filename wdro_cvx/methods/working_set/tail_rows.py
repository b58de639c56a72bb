"""Row generation for a CVaR with few samples for each column.

Only the rows in or near the tail get a constraint. The others count with their first piece alone,
which lies below their maximum, so each program's minimum is a lower bound. Rows that another piece
would raise are added until there are none.
"""

from __future__ import annotations

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array, top_mass
from wdro_cvx._backend.program import Program
from wdro_cvx.methods.conic import concluded
from wdro_cvx.methods.epigraph import EpigraphForm, Result, Settings
from wdro_cvx.methods.master import Master, MasterBlock
from wdro_cvx.methods.reformulated import Reformulated
from wdro_cvx.methods.solver.solved import Precision
from wdro_cvx.methods.warm_start import Start, WarmStart
from wdro_cvx.reformulation.sample_average import SampleAverage

_FIRST_MASS = 5.0  # times the tail's, in the rows that are kept at first
_NEXT_MASS = 3.0  # the same, of the rows that join after each round
_LARGEST_TAIL = 0.12  # past it, hardly a row would be left out
_MOST_ROUNDS = 8  # then every row is written out


def keeps_few_rows(form: EpigraphForm, programs: list[Reformulated]) -> bool:
    """Whether each risk is a CVaR of affine pieces, with a tail that leaves most rows out."""
    masses = (epigraph.recognized.model.measure.tail_mass for epigraph in form.epigraphs)
    averages = [average for each in programs for average in each.averages]
    is_plain = all(type(each) is SampleAverage and not each.convex for each in averages)
    return is_plain and not form.is_integer and max(masses) <= _LARGEST_TAIL


class _Tail:
    """The rows of one risk that are kept."""

    def __init__(self, reformulated: Reformulated, mass: float) -> None:
        self._reformulated, self._mass = reformulated, mass
        self._averages = reformulated.averages
        self._is_kept = [np.zeros(len(each.weights), dtype=bool) for each in self._averages]

    def _gains(self, average: SampleAverage, x: Array) -> Array:
        """Of the best other piece over the first."""
        assert average.affine is not None
        slopes, offsets = average.affine.at(x)
        gains = average.data @ (slopes[1:] - slopes[0]).T + (offsets[1:] - offsets[0])
        return gains.max(axis=1, initial=-np.inf)

    def keep_top(self, x: Array, masses: float) -> None:
        """Add the rows that gain most at x, up to so many times the tail's mass."""
        for average, is_kept in zip(self._averages, self._is_kept, strict=True):
            weights = average.weights / average.weights.sum()
            is_kept |= top_mass(self._gains(average, x), weights, masses * self._mass) > 0

    def keep_raised(self, x: Array) -> bool:
        """Add the rows that another piece raises at x, and those next in line. False if none is."""
        has_grown = False
        for average, is_kept in zip(self._averages, self._is_kept, strict=True):
            is_raised = self._gains(average, x) > 0
            has_grown |= bool((is_raised & ~is_kept).any())
            is_kept |= is_raised
        self.keep_top(x, _NEXT_MASS)
        return has_grown

    def block(self, *, is_whole: bool) -> MasterBlock:
        program, parts = self._reformulated.program.copy(), [self._reformulated.reformulation.head]
        for average, is_kept in zip(self._averages, self._is_kept, strict=True):
            assert average.affine is not None
            rest, forms = average.weights * ~(is_kept | is_whole), average.affine
            parts.append(average.take(np.flatnonzero(is_kept | is_whole)).total(program))
            parts.append(forms.slopes.take(np.arange(forms.width)).dot(rest @ average.data))
            parts.append(forms.offsets.take(np.arange(1)) * rest.sum())
        return MasterBlock(program, Linear.total(parts))


def generate_rows(form: EpigraphForm, programs: list[Reformulated], settings: Settings) -> Result:
    master, widths = Master(form, settings), [each.program.width for each in programs]
    models = [epigraph.recognized.model for epigraph in form.epigraphs]
    tails = [_Tail(each, m.measure.tail_mass) for each, m in zip(programs, models, strict=True)]
    warm = settings.memory.start
    if warm and warm.widths == widths:
        xs = warm.end.xs
    else:
        answer = master.nearest([_smallest(each.program) for each in programs])
        if not answer.solved.has_point:
            return Result.of(answer.solved)
        xs = answer.split(answer.solved.x)
    for tail, x in zip(tails, xs, strict=True):
        tail.keep_top(x, _FIRST_MASS)

    is_whole = False
    for count in range(1, _MOST_ROUNDS + 1):
        is_whole |= count == _MOST_ROUNDS
        blocks = [tail.block(is_whole=is_whole) for tail in tails]
        solved = (answer := master.solve(blocks, Precision(settings.tol))).solved
        if settings.verbose:
            print(f"round {count}: lower bound {solved.lower:.9g}, {len(solved.y):,} constraints")
        if not solved.has_point:
            if is_whole or solved.status in {cp.INFEASIBLE, cp.USER_LIMIT}:
                break
            is_whole = True  # a ray of the relaxation says nothing
            continue
        xs = [x[:width] for x, width in zip(answer.split(solved.x), widths, strict=True)]
        have_grown = [tail.keep_raised(x) for tail, x in zip(tails, xs, strict=True)]
        if settings.is_late or is_whole or not any(have_grown):
            radii = np.array([model.transport.radius for model in models])
            settings.memory.start = WarmStart(widths, radii, Start(xs, solved.unit, 0.0))
            break
    return concluded(form, master, answer, programs, settings)


def _smallest(program: Program) -> MasterBlock:
    return MasterBlock(program, Linear.zeros(0), Linear.coordinates(np.arange(1, program.width)))
