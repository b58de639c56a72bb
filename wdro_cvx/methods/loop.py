"""The loop that cutting planes and the working set share: where to start, and when to stop."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.cvxpy_internals import Snapshot
from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.program import Program
from wdro_cvx.errors import InfiniteRiskError, SolverFailedError
from wdro_cvx.methods.conic import checked_ray
from wdro_cvx.methods.descent import Descent, Finished, Point
from wdro_cvx.methods.epigraph import EpigraphForm, Result, Settings
from wdro_cvx.methods.master import Master, MasterBlock
from wdro_cvx.methods.minorant import Minorant
from wdro_cvx.methods.saddle import leave_saddles
from wdro_cvx.methods.solver import Solved
from wdro_cvx.methods.solver.solved import Precision
from wdro_cvx.methods.verification import cross_check, verify
from wdro_cvx.methods.warm_start import Start, WarmStart

_MAX_ROUNDS = 2000
_MAX_RESTARTS = 20
_PATIENCE = 30  # rounds without progress on either bound
_RUNAWAY = 1e9  # times the first objective: a fall this far is followed by the bounding program
_SUBSAMPLE_STEPS = 12
_SUBSAMPLE_GAP = 1e3  # allowed gaps: a subsample's own error is larger anyway


def minimise(form: EpigraphForm, minorants: list[Minorant], settings: Settings) -> Result:
    """Run the loop, from where the last solve of this problem ended if it can."""
    loop = Loop(form, minorants, settings)
    if form.is_integer or not all(each.can_resume for each in minorants):
        return loop.run([])
    widths = [minorant.program.width for minorant in minorants]
    radii = np.array([epigraph.recognized.model.transport.radius for epigraph in form.epigraphs])
    warm = settings.memory.start
    warm = warm if warm and warm.widths == widths else None
    result = loop.run(warm.starts(radii) if warm else [])
    if result.value is not None:
        settings.memory.start = (
            warm.then(radii, loop.end) if warm else WarmStart(widths, radii, loop.end)
        )
    return result


class Loop:
    def __init__(
        self,
        form: EpigraphForm,
        minorants: list[Minorant],
        settings: Settings,
        master: Master | None = None,
    ) -> None:
        self.form, self.minorants, self.settings = form, minorants, settings
        self._descent = Descent(form, minorants, settings, master or Master(form, settings))
        self.result = self._descent.result
        self._is_sharp = False  # whether the kinks near the centre are modelled exactly
        self._began_near = False  # whether the first move from a warm start crossed few of them

    def run(self, starts: list[Start]) -> Result:
        try:
            if not any(self._resume(start) for start in starts):
                self._begin()
            self._iterate()
            if not self.form.is_convex:
                leave_saddles(self._descent, self._iterate)
            restarts = 0
            while not self._conclude() and restarts < _MAX_RESTARTS and self._restart():
                restarts += 1
                self._iterate()
        except Finished as end:
            has_started = bool(self._descent.centre.xs)
            if has_started and end.solved.status in {cp.UNBOUNDED, cp.UNBOUNDED_INACCURATE}:
                return self._unbounded()
            if end.solved.status == cp.USER_LIMIT:
                self.result.status = cp.USER_LIMIT
                self._conclude()
            else:
                self.result = Result.of(end.solved)
                if not self.form.is_convex and has_started:
                    self.result.proven, self.result.doubt = False, "a loss is not declared convex"
        if any(minorant.can_resume for minorant in self.minorants):  # they rest on programs
            cross_check(self.form, self.result, self._descent.units, self.settings)
        return self.result

    def _unbounded(self) -> Result:
        """Cuts prove no ray, unless it leaves the risks' decisions where they are."""
        descent, blocks = self._descent, []
        for minorant, x in zip(self.minorants, descent.centre.xs, strict=True):
            program = Program(len(x))
            program.zero(Linear.coordinates(np.arange(1, len(x))) - x[1:])
            blocks.append(MasterBlock(program, Linear.constant([minorant.evaluate(x)])))
        with suppress(SolverFailedError):
            solved = descent.master.solve(blocks, Precision(self.settings.tol)).solved
            if solved.status == cp.UNBOUNDED:
                return checked_ray(self.form, descent.master, solved, self.settings)
        doubt = "the objective keeps falling, but cuts cannot prove that it always will"
        return Result(cp.UNBOUNDED, -np.inf, proven=False, doubt=doubt)

    def _conclude(self) -> bool:
        """Certify the best point. False if its risks turn out higher than the rounds saw."""
        descent, result, tol = self._descent, self.result, self.settings.tol
        final = descent.best if descent.best.objective < np.inf else descent.centre
        if final.objective == np.inf:
            return True
        final.variables.restore()
        result.unit, result.noise = max(result.unit, descent.unit), descent.noise
        verify(self.form, result, [each.multiplier() for each in self.minorants], self.settings)
        seen = result.lower if self.form.is_convex else final.objective
        closed = replace(result, lower=seen).gap_is_within(tol)
        if closed and self.form.is_convex:  # the rounds aim at half the gap, and may stall short
            result.status, result.doubt = cp.OPTIMAL, result.doubt if result.is_refuted else None
        elif result.doubt and not self.settings.is_late:
            result.proven = False
        if result.status != cp.OPTIMAL or closed or result.is_refuted:
            return True
        result.status = cp.OPTIMAL_INACCURATE
        return False

    def _restart(self) -> bool:
        """Go on from the best point, if the certificate has taught the minorants a worse case."""
        descent = self._descent
        before, descent.best = descent.best, Point(Snapshot([]), [])
        point = descent.evaluate(before)
        if descent.merit(before) + descent.allowed / 2 < descent.merit(point) < np.inf:
            descent.move_to(point)
            self.result.status = cp.USER_LIMIT
            return True
        before.variables.restore()
        return False

    @property
    def end(self) -> Start:
        descent = self._descent
        risks = np.array([each.upper for each in self.result.risk_bounds])
        damping = min(descent.damping, 1e-3)
        return Start(descent.centre.xs, descent.unit, damping, risks, self._began_near)

    def _resume(self, start: Start) -> bool:
        """Step from where a similar problem ended. False if that leads nowhere."""
        descent = self._descent
        risks = np.array([s.evaluate(x) for s, x in zip(self.minorants, start.xs, strict=True)])
        if not np.isfinite(risks).all():
            return False
        descent.unit, descent.damping = start.unit, max(start.damping, 1e-5)
        descent.move_to(Point(Snapshot([]), start.xs))  # not feasible, only a place to model from
        is_piecewise = all(each.has_kinks and not each.is_smooth for each in self.minorants)
        if is_piecewise and start.is_near(risks):  # the nearest kinks hold the minimum: no step
            self._sharpen()
        has_bound = False
        with suppress(SolverFailedError):
            has_bound = self._is_sharp and is_piecewise and descent.bound()
            if not has_bound:
                descent.step()
        if descent.centre.objective == np.inf:
            return False
        self._began_near = all(each.is_settled() for each in self.minorants)
        descent.weigh(descent.centre)
        self._take_stock(np.inf if has_bound else descent.proximal_term, has_moved=True)
        return True

    def _sharpen(self) -> None:
        self._is_sharp = True
        for minorant in self.minorants:
            minorant.sharpen()

    def _begin(self) -> None:
        descent = self._descent
        coarse = [minorant.coarse() for minorant in self.minorants]
        point = None
        if any(coarse) and not self.form.is_integer:
            point = self._solve_subsample(
                [c or s for c, s in zip(coarse, self.minorants, strict=True)]
            )
        is_weighed, point = point is not None, descent.evaluate(point or descent.first_point())
        if point.objective == np.inf:
            raise InfiniteRiskError(
                "The worst case is infinite at the starting decision. Bound the support, constrain "
                "the decisions to the loss's domain, or give the variables a starting .value."
            )
        if not is_weighed:
            descent.weigh(point)
        descent.unit = max(descent.unit, abs(point.objective), descent.magnitude)
        descent.move_to(point)

    def _solve_subsample(self, minorants: list[Minorant]) -> Point | None:
        """A few steps on subsamples. Whatever goes wrong there says nothing of the real problem."""
        descent = self._descent
        coarse_loop = Loop(self.form, minorants, self.settings, descent.master)
        trial = coarse_loop._descent
        try:
            coarse_loop._begin()
            for _ in range(_SUBSAMPLE_STEPS):
                if trial.step() <= _SUBSAMPLE_GAP * trial.allowed or self.settings.is_late:
                    break
        except (Finished, SolverFailedError):
            return None
        descent.weights, descent.damping = trial.weights, trial.damping
        descent.unit = trial.unit
        return trial.centre

    def _iterate(self) -> None:
        descent = self._descent
        record, idle = (np.inf, -np.inf), 0
        for count in range(1, _MAX_ROUNDS + 1):
            if self.settings.is_late or idle > _PATIENCE:
                return
            is_resumed = count == 1 and self.result.duals is not None
            done = (is_resumed and descent.is_closed()) or self._round()
            descent.gaps.append(descent.best.objective - self.result.lower)
            self._report(count)
            if done:
                self.result.status = cp.OPTIMAL
                return
            if descent.best.objective < np.inf:  # a start at 0 gave no unit
                descent.unit = descent.unit or abs(descent.best.objective)
            has_run_away = descent.best.objective < -_RUNAWAY * descent.unit < 0
            is_open = has_run_away and self.result.lower == -np.inf
            if is_open and not (self.form.is_convex and descent.bound()):
                raise Finished(Solved(cp.UNBOUNDED))
            now, step = (descent.merit(descent.centre), self.result.lower), 1e-2 * descent.allowed
            moved = abs(now[0] - record[0]) > step or now[1] > record[1] + step
            record, idle = (now, 0) if moved else (record, idle + 1)

    def _round(self) -> bool:
        """Whether the gap is closed."""
        descent = self._descent
        smooth = any(minorant.is_smooth for minorant in self.minorants)
        if self.form.is_integer or (self._is_sharp and not smooth):
            if not descent.bound():
                descent.step()
            return descent.is_closed()
        centre, promised = descent.centre, descent.step()
        return self._take_stock(promised, has_moved=descent.centre is not centre)

    def _take_stock(self, promised: float, *, has_moved: bool) -> bool:
        """After a step, sharpen or bound if it is time to. Returns whether the gap is closed."""
        descent = self._descent
        small = promised <= descent.allowed
        if not self._is_sharp and any(minorant.has_kinks for minorant in self.minorants):
            if small or not has_moved or all(each.is_settled() for each in self.minorants):
                self._sharpen()
            return descent.is_closed()
        if not self.form.is_convex:
            enough = max(descent.allowed / 10, descent.negligible / 100)
            return promised <= enough and descent.best is descent.centre
        if small or not has_moved or promised <= descent.negligible:
            descent.bound()
        return descent.is_closed()

    def _report(self, count: int) -> None:
        if not self.settings.verbose:
            return
        if count == 1:
            print(f"{'round':>5} {'lower':>16} {'upper':>16} {'gap':>9} {'cuts':>7}")
        lower, upper = self.result.lower, self._descent.best.objective
        cuts = sum(minorant.cuts for minorant in self.minorants)
        print(f"{count:5d} {lower:16.9g} {upper:16.9g} {upper - lower:9.2e} {cuts:7d}")
