"""Stepping from a centre, and bounding the minimum from there.

A step minimises the problem with each risk replaced by models that lie below it, plus a quadratic
that stands for the curvature they lack. Without the quadratic, the minimum is a lower bound. This
is a proximal bundle method (Kiwiel 1990) with a variable metric and a backtracking line search.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.cvxpy_internals import Snapshot, set_value
from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array, allowed_gap, ratio
from wdro_cvx.errors import SolverFailedError
from wdro_cvx.methods.epigraph import EpigraphForm, Result, Settings
from wdro_cvx.methods.master import Answer, Master, MasterBlock
from wdro_cvx.methods.minorant import Minorant
from wdro_cvx.methods.solver import Solved, failure
from wdro_cvx.methods.solver.solved import Precision

_MAX_FAILURES = 5  # of the solver, in a row
_INFEASIBLE = {cp.INFEASIBLE, cp.INFEASIBLE_INACCURATE}
_TRUST_REGIONS = (2.0, 1e3, 1e9)  # times each entry's size; the next if the last is infeasible
_ROUGH = 1e-2  # the relative error allowed in a step that is far from the minimum
_NEAR = 1e4  # allowed gaps: a step that promises less needs the solver's full accuracy
_ARMIJO = 1e-3  # the share of the promised decrease that a step must deliver
_FIRST_DAMPING, _LEAST_DAMPING, _MOST_DAMPING = 1e-3, 1e-6, 1e6  # after a failed step
_STRAIGHT, _MAX_REACH = 0.99, 1e3  # a step that delivers this share lets the next go further
_TIE = 1e-3  # of the allowed gap: values this close are equal, and the later point wins
_BACKTRACKS = 40  # enough to come back from outside the loss's domain


@dataclass(frozen=True, eq=False)
class Point:
    """Values for the form's variables that meet its constraints, and each minorant's x."""

    variables: Snapshot
    xs: list[Array]
    objective: float = np.inf
    excesses: Array | float = 0.0  # of each constrained risk over its variable

    def towards(self, other: Point, share: float) -> Point:
        xs = [a + share * (b - a) for a, b in zip(self.xs, other.xs, strict=True)]
        return Point(self.variables.towards(other.variables, share), xs)


class Finished(Exception):
    """The problem is infeasible or unbounded, or a master ran out of time."""

    def __init__(self, solved: Solved) -> None:
        self.solved = solved


class Descent:
    """The centre that the minorants model from, the best point, and the bounds so far."""

    def __init__(
        self, form: EpigraphForm, minorants: list[Minorant], settings: Settings, master: Master
    ) -> None:
        self.form, self.minorants, self.settings, self.master = form, minorants, settings, master
        self._held = np.array([epigraph.is_constrained for epigraph in form.epigraphs])
        self.weights = np.ones(len(minorants))  # how much the objective cares for each risk
        self._penalties = np.zeros(len(minorants))
        self.damping, self.unit, self._failures = _FIRST_DAMPING, 0.0, 0
        self.units = [np.ones(each.program.width) for each in minorants]  # of each x, by the solver
        self._reach = 1.0  # the trust region's factor, which grows while full steps succeed
        self._is_near = False  # the last step promised so little that the solver's error matters
        self.proximal_term = np.inf  # half the squared length of the last master's step
        self.result = Result(cp.USER_LIMIT, form.trivial_bound)
        self.gaps = [np.inf] * 4  # round by round
        self.centre = self.best = Point(Snapshot([]), [])
        self._best_magnitudes = [0.0] * len(minorants)

    @property
    def magnitude(self) -> float:
        return float(self.weights @ [minorant.magnitude for minorant in self.minorants])

    @property
    def allowed(self) -> float:
        objective = self.centre.objective if self.centre.objective < np.inf else 0.0
        magnitude = self.magnitude
        if self.form.is_integer and self.best.objective < np.inf:  # its centre may be far worse
            objective, magnitude = self.best.objective, float(self.weights @ self._best_magnitudes)
        allowed = allowed_gap(objective, magnitude, self.settings.tol)
        return max(allowed, 1e-5 * min(self.negligible, abs(objective) or np.inf), self.noise) / 2

    @property
    def noise(self) -> float:
        return float(self.weights @ [minorant.noise for minorant in self.minorants])

    @property
    def negligible(self) -> float:
        """A minimum near 0 has no relative gap, and is judged by the value at the start."""
        return self.settings.tol * max(self.unit, self.result.unit) / 200

    def is_closed(self) -> bool:
        gap, lower = self.best.objective - self.result.lower, self.result.lower
        is_zero = min(abs(lower), abs(self.best.objective)) <= gap <= self.negligible
        is_stuck = self.gaps[-3] / 2 < gap or gap <= 1e-5 * self.negligible
        return gap <= max(self.allowed, self.noise) or (is_zero and is_stuck)

    def merit(self, point: Point) -> float:
        return point.objective + float(np.sum(self._penalties * point.excesses))

    def first_point(self, near: list[Array] | None = None) -> Point:
        """The feasible point nearest to these, or to where the minorants would like to start."""
        blocks = []
        for k, minorant in enumerate(self.minorants):
            program = minorant.program.copy()
            distance = minorant.opening(program)
            distance -= 0.0 if near is None else distance(near[k])
            blocks.append(MasterBlock(program, Linear.zeros(0), distance))
        answer = self.master.nearest(blocks)
        if not answer.solved.has_point:
            raise Finished(answer.solved)
        return self._point(answer)

    def weigh(self, point: Point) -> None:
        """Weights in the objective's own units, for want of duals: its slope in each risk.

        A risk in which it has no slope counts as much as the whole objective.
        """
        sizes, slopes = np.array([each.magnitude for each in self.minorants]), []
        for epigraph, size in zip(self.form.epigraphs, sizes, strict=True):
            point.variables.restore()
            set_value(epigraph.variable, epigraph.variable.value + size)
            slopes.append(self._objective() - point.objective)
        point.variables.restore()
        rises = np.where(np.isfinite(slopes) & ~self._held, slopes, 0.0)
        rises = np.where(rises > 0, rises, max(abs(point.objective), rises.max()))
        self.weights = np.where((rises > 0) & (sizes > 0), ratio(rises, sizes), self.weights)

    def _point(self, answer: Answer, objective: float = np.inf) -> Point:
        return Point(
            Snapshot.of(self.form.all_variables), self._own(answer, answer.solved.x), objective
        )

    def _own(self, answer: Answer, x: Array) -> list[Array]:
        pairs = zip(answer.split(x), self.minorants, strict=True)
        return [part[: minorant.program.width] for part, minorant in pairs]

    def _block(self, k: int, bounding: bool, trust_region: float) -> MasterBlock:
        minorant, centre = self.minorants[k], self.centre.xs[k]
        program = minorant.program.balanced(centre)
        slack = self.allowed / (len(self.minorants) * self.weights[k])
        models = minorant.models(program, slack if bounding else None)
        metric = None if bounding else minorant.metric(self.damping)
        distance = metric.distance(centre) if metric else Linear.zeros(0)
        if trust_region and len(centre) > 1:
            steps = Linear.coordinates(np.arange(1, len(centre))) - centre[1:]
            sizes = np.maximum(np.abs(centre), self.units[k])[1:]
            program.bound_norms(steps, Linear.constant(trust_region * sizes), np.inf)
        if distance.height and self.form.is_integer:  # a box stands in for the quadratic
            reach = np.sqrt((self.unit or 1.0) / self.damping)
            program.bound_norms(distance, Linear.constant([reach]), np.inf)
            distance = Linear.zeros(0)
        return MasterBlock(program, models, distance * np.sqrt(self.weights[k]))

    def _solve(self, *, bounding: bool, trust_region: float = 0.0) -> tuple[Solved, Point | None]:
        """Solve the models: alone if ``bounding``, else with the metrics that keep steps short."""
        blocks = [self._block(k, bounding, trust_region) for k in range(len(self.minorants))]
        gap = self.settings.tol if bounding or self._is_near else _ROUGH
        precision = Precision(gap, self.magnitude, needs_bound=bounding, is_whole=False)
        try:
            answer = self.master.solve(blocks, precision)
        except SolverFailedError:
            if self.form.is_integer:
                raise
            return Solved(cp.SOLVER_ERROR), None
        solved = answer.solved
        if len(solved.units):
            self.units = self._own(answer, solved.units)
        if not solved.has_point:
            return solved, None
        if (rates := answer.rates) is not None and not self.form.is_integer:
            self.weights = np.maximum(rates, np.maximum(self.weights / 10, 1e-9 * rates.max()))
            self._penalties = np.maximum(2 * rates, self._penalties / 2)
        if bounding:
            self.result.doubt, self.result.unit = solved.doubt, solved.unit
            if solved.lower > self.result.lower:
                self.result.lower = solved.lower
                self.result.rates = None if self.form.is_integer else rates
        self.result.stats = solved.stats
        steps = [block.distance(x) for block, x in zip(blocks, answer.split(solved.x), strict=True)]
        self.proximal_term = sum(float(step @ step) for step in steps) / 2
        return solved, self._point(answer, self._objective())

    def _objective(self) -> float:
        with np.errstate(all="ignore"):
            return float(np.nan_to_num(self.form.objective.value, nan=np.inf, posinf=np.inf))

    def _target(self) -> tuple[Solved, Point | None]:
        """Models are unbounded more often than risks: only with x held does that say anything."""
        solved, target = self._solve(bounding=False)
        if target is not None or solved.status in _INFEASIBLE | {cp.USER_LIMIT}:
            return solved, target
        self.damping = max(self.damping, _FIRST_DAMPING)
        for trust_region in _TRUST_REGIONS:
            solved, target = self._solve(bounding=False, trust_region=self._reach * trust_region)
            if solved.status not in _INFEASIBLE:
                break
        return solved, target

    def _recover(self) -> float:
        """The solver failed on a feasible program. Old, steep cuts are the usual cause."""
        self._failures += 1
        if self._failures > _MAX_FAILURES:
            if self.result.duals is None:
                raise self._failure()
            raise Finished(Solved(cp.USER_LIMIT))
        self.damping = min(max(100 * self.damping, _FIRST_DAMPING), _MOST_DAMPING)
        for minorant in self.minorants:
            minorant.forget()
        return np.inf

    def _failure(self) -> SolverFailedError:
        return failure(str(self.settings.solver.name or cp.CLARABEL))

    def step(self) -> float:
        """Try to move the centre. Returns the decrease that the models promised."""
        solved, target = self._target()
        if target is None:
            if solved.status in _INFEASIBLE and self.form.is_integer:
                self.damping /= 100  # the reach may be what is infeasible
                return np.inf
            if solved.status in _INFEASIBLE | {cp.SOLVER_ERROR} and self.best.objective < np.inf:
                return self._recover()
            if solved.status == cp.SOLVER_ERROR:
                raise self._failure()
            raise Finished(solved)
        self._failures = 0
        self.result.duals = self.form.duals()
        here = self.merit(self.centre)
        promised, share = here - target.objective, 1.0
        self._is_near = promised <= _NEAR * self.allowed
        for attempt in range(_BACKTRACKS):
            trial = self.evaluate(target if share == 1 else self.centre.towards(target, share))
            gained = here - self.merit(trial) if trial.objective < np.inf else -np.inf
            if gained >= _ARMIJO * share * promised or (
                gained >= -_TIE * self.allowed and promised <= self.allowed
            ):
                self.move_to(trial)
                is_straight = share == 1 and gained > _STRAIGHT * promised
                self._reach = min(4 * self._reach, _MAX_REACH) if is_straight else 1.0
                self.damping = (
                    self.damping / 10 if share == 1 else min(self.damping * 4, _MOST_DAMPING)
                )
                return promised
            stuck = trial.objective < np.inf and (attempt >= 2 or promised <= self.allowed)
            if stuck or here == np.inf or self.form.is_integer or self.settings.is_late:
                break
            # The minimum of the parabola through both ends.
            share *= float(np.clip(share * promised / (2 * (share * promised - gained)), 0.1, 0.5))
        if not self.form.is_integer:
            self.damping = min(max(self.damping * 10, _LEAST_DAMPING), _MOST_DAMPING)
        return promised

    def bound(self) -> bool:
        """Raise the lower bound, and learn from the point that attains it, if there is one."""
        solved, target = self._solve(bounding=True)
        if target is None:
            if solved.status == cp.USER_LIMIT or (
                self.form.is_integer and solved.status == cp.INFEASIBLE
            ):
                raise Finished(solved)
            return False  # a step, which is better conditioned, will tell if it is infeasible
        if not any(minorant.is_smooth for minorant in self.minorants) or self.result.duals is None:
            self.result.duals = self.form.duals()
        if not self.is_closed():
            trial = self.evaluate(target)
            if self.merit(trial) < self.merit(self.centre) or (
                self.form.is_integer and trial.objective < np.inf
            ):
                self.move_to(trial)
        return True

    def evaluate(self, point: Point) -> Point:
        """The point with its true risks. It becomes the best so far if it is feasible and is."""
        risks = np.array([s.evaluate(x) for s, x in zip(self.minorants, point.xs, strict=True)])
        if not np.isfinite(risks).all():
            return replace(point, objective=np.inf)
        point.variables.restore()
        claimed = np.array([float(epigraph.variable.value) for epigraph in self.form.epigraphs])
        for epigraph, risk in zip(
            self.form.epigraphs, np.where(self._held, claimed, risks), strict=True
        ):
            set_value(epigraph.variable, np.array(risk))
        excesses = np.maximum(risks - claimed, 0) * self._held
        objective = self._objective()
        point = Point(Snapshot.of(self.form.all_variables), point.xs, objective, excesses)
        room = np.array([self.settings.tol / 10 * s.magnitude + s.noise for s in self.minorants])
        is_feasible = (excesses <= room).all()
        if is_feasible and objective <= self.best.objective + _TIE * self.allowed:
            self.best, self._best_magnitudes = point, [each.magnitude for each in self.minorants]
        return point

    def move_to(self, point: Point) -> None:
        self.centre = point
        for minorant in self.minorants:
            minorant.recentre()
