"""Any risk as a minorant: each worst case found is a cut, and the cuts teach a metric (BFGS).

For a fixed distribution in the ball, the risk is convex in the decisions and lies below the
worst case. So its tangent is a valid cut however the distribution was found.
"""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass

import numpy as np

from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array
from wdro_cvx._backend.program import Program
from wdro_cvx.errors import InfiniteRiskError
from wdro_cvx.methods.minorant import Metric, Minorant
from wdro_cvx.modeling.robust_risk import Recognized
from wdro_cvx.proof.bounds import Distribution, Memory, SearchOptions
from wdro_cvx.risks.variance import Variance

_LEAST_CUTS, _CUTS_PER_ENTRY = 200, 20  # kept in the master; a vertex needs one for each entry
_METRIC_ROWS = 500  # enough for the shape of a first step
_RIDGE = 0.1  # of its diagonal, since a few gradients do not span every direction
_LEAST_STEP = 1e-4  # of the allowed gap: a shorter step's change in the gradient is mostly noise
_POWELL = 0.1  # the least share of the expected curvature that an update keeps (Powell 1978)
# The bounds at which the probes get worst cases of their own, which is dear but needed at a kink.
_FULL_PROBES, _PROBE_PERIOD = {3, 5}, 16


@dataclass(frozen=True, eq=False)
class _Point:
    v: Array
    value: float
    cut: Array  # cut @ v is the tangent
    multiplier: float
    distribution: Distribution


class Cuts(Minorant):
    def __init__(self, recognized: Recognized, tol: float, deadline: float, memory: Memory) -> None:
        self._recognized, self._model = recognized, recognized.condensed
        self._tol, self._deadline, self._memory = tol, deadline, memory
        size = self._model.decisions.size
        self.program = Program(size)
        self._cuts: deque[Array] = deque(maxlen=_LEAST_CUTS + _CUTS_PER_ENTRY * size)
        self._centre: _Point | None = None
        self._last: _Point | None = None
        self._hessian = self._spread = np.zeros((size - 1, size - 1))
        self._bounds_asked = 0

    def _visit(self, v: Array) -> _Point | None:
        hint = self._centre.multiplier if self._centre else None
        options = SearchOptions(
            self._tol, hint, prove=False, deadline=self._deadline, memory=self._memory
        )
        try:
            if not np.isfinite(self._model.empirical(v)):
                raise InfiniteRiskError(
                    "The loss is infinite on a sample at the starting decision. Constrain the "
                    "decisions to the loss's domain, or give the variables a starting .value."
                )
            bounds = self._recognized.bound(options, v)
        except InfiniteRiskError:
            if self._centre is None:
                raise
            return None
        distribution = bounds.distribution()
        cuts = self._tangents(distribution, [v])
        # Out of time, a search may have no upper bound. The last decision is verified anyway.
        value = bounds.lower if bounds.upper == np.inf and options.is_late else bounds.upper
        if not cuts or not np.isfinite(value):
            return None
        self.magnitude, self.noise = bounds.magnitude, bounds.standard_error or 0.0
        self._cuts += cuts
        self.cuts += 1
        return _Point(v, value, cuts[0], bounds.multiplier, distribution)

    @np.errstate(all="ignore")
    def _tangents(self, distribution: Distribution, points: list[Array]) -> list[Array]:
        """At each point where the risk under this distribution has one."""
        measure, mass = self._model.measure, distribution.mass
        cuts, weights = np.zeros((len(points), self.program.width)), [mass] * len(points)
        for k, v in enumerate([] if measure.is_linear else points):
            losses = distribution.losses(v)
            weights[k] = measure.weights(losses, mass)
            if not measure.is_piecewise_linear:  # a variance is not its weighted sum of losses
                cuts[k, 0] = measure.value(losses, mass) - weights[k] @ losses
        start = 0
        for atoms in distribution.point_masses:
            data = atoms.data()
            for cut, v, own in zip(cuts, points, weights, strict=True):
                value, gradient = atoms.evaluator.weighted(v, data, own[start : start + len(data)])
                cut += np.append(value - gradient[1:] @ v[1:], gradient[1:])
            start += len(data)
        cuts[:, 0] -= distribution.penalty
        return [cut for cut in cuts if np.isfinite(cut).all()]

    def evaluate(self, x: Array) -> float:
        point = self._visit(np.clip(x, *self._model.decisions.limits()))
        if point is None:
            return np.inf
        self._last = point
        if self._centre is None or not self._spread.any():
            self._hessian = self._spread = self._first_metric(point)
        else:
            self._learn((point.v - self._centre.v)[1:], (point.cut - self._centre.cut)[1:])
        return point.value

    def _first_metric(self, point: _Point) -> Array:
        """The second moment of the samples' gradients, per unit of loss. It has no units."""
        v, point_masses = self._model.probe(point.v), point.distribution.point_masses
        thinned = [
            (atoms, slice(None, None, len(atoms.mass) // _METRIC_ROWS + 1))
            for atoms in point_masses
        ]
        pairs = [
            atoms.evaluator.decision_gradients(v, atoms.data()[rows]) for atoms, rows in thinned
        ]
        mass = np.concatenate([atoms.mass[rows] for atoms, rows in thinned])
        losses = np.concatenate([values for values, _ in pairs])
        gradients = np.nan_to_num(np.vstack([each[:, 1:] for _, each in pairs]), posinf=0, neginf=0)
        mass = mass / mass.sum()
        moment = gradients.T * mass @ gradients
        unit = float(mass @ np.abs(losses)) or float(np.sqrt(np.trace(moment))) or 1.0
        diagonal = np.diag(moment)
        diagonal = np.where(diagonal > 0, diagonal, diagonal.max(initial=0) or unit**2)
        metric = (moment + _RIDGE * np.diag(diagonal)) / unit
        return metric * unit if isinstance(self._model.measure, Variance) else metric

    def _learn(self, step: Array, change: Array) -> None:
        """A BFGS update, damped as by Powell so that a flat stretch lengthens later steps."""
        expected = self._hessian @ step
        curvature, found = step @ expected, step @ change
        if not curvature > _LEAST_STEP * self._tol * self.magnitude:
            return
        if found < _POWELL * curvature:
            share = (1 - _POWELL) * curvature / (curvature - found)
            change, found = share * change + (1 - share) * expected, _POWELL * curvature
        self._hessian = (
            self._hessian
            + np.outer(change, change / found)
            - np.outer(expected, expected / curvature)
        )

    def recentre(self) -> None:
        self._centre = self._last

    def models(self, program: Program, slack: float | None) -> Linear:
        assert self._centre is not None
        if not self._model.is_convex:
            return Linear.of(self._centre.cut[None])
        probes = [] if slack is None else self._probes(self._centre, slack)
        return Linear.of(np.array([self._centre.cut, *self._cuts, *probes]))

    def _probes(self, centre: _Point, slack: float) -> list[Array]:
        """Cuts on all sides of the centre; the centre's own worst case usually gives them."""
        self._bounds_asked += 1
        steps = np.sqrt(slack) * self.metric(0.0).axes(len(centre.v))
        points = np.clip(centre.v + np.vstack([steps, -steps]), *self._model.decisions.limits())
        if self._bounds_asked in _FULL_PROBES or self._bounds_asked % _PROBE_PERIOD == 0:
            for point in points:
                self._visit(point)
        return self._tangents(centre.distribution, list(points)) if len(points) else []

    def reset_metric(self) -> None:
        self._spread = np.zeros_like(self._spread)

    def forget(self) -> None:
        self._cuts.clear()

    def metric(self, damping: float) -> Metric:
        return Metric.of(self._hessian + damping * self._spread, np.arange(1, self.program.width))

    def multiplier(self) -> float | None:
        return self._centre.multiplier if self._centre else None

    def opening(self, program: Program) -> Linear:
        decisions = self._model.decisions
        known = all(v.value is not None for each in decisions.inputs for v in each.variables())
        return super().opening(program) - (
            decisions.value()[1:] if known else np.zeros(decisions.size - 1)
        )
