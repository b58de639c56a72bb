"""Choosing an estimator's radius, from fits that need no certificate."""

from __future__ import annotations

from functools import cached_property

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.samples import Samples
from wdro_cvx.analysis.claims import Observed
from wdro_cvx.analysis.refits import Fit
from wdro_cvx.analysis.tuning import TIE
from wdro_cvx.analysis.validation import Fold, Validation
from wdro_cvx.errors import CalibrationError
from wdro_cvx.methods.epigraph import Memory, Settings
from wdro_cvx.methods.first_order.fits import as_linear, is_quickest, minimise
from wdro_cvx.methods.solver import Solver
from wdro_cvx.modeling.entries import equally_weighted
from wdro_cvx.modeling.robust_risk import RobustRisk
from wdro_cvx.proof.model import Model

_LOOSEST = 1e-3  # relative gap; past 1,000 rows it is 1/n, the order of a fit's sampling error
_CLEARLY_WORSE = 1.01  # times the least held-out loss: a smaller rise may be noise on a plateau


class LinearFold(Fold):
    """For one risk with no constraints. Where the first-order method suits it, that runs alone."""

    @cached_property
    def _risks(self) -> tuple[RobustRisk, RobustRisk]:
        """On the training rows and on the test rows. The loss is recognised once for all folds."""
        samples = self.subject.ball._samples
        train = samples if self.rows is None else samples.take(self.rows)
        return self._around(train), self._around(equally_weighted(self.test))

    def _around(self, samples: Samples) -> RobustRisk:
        assert self.subject.risk is not None
        return self.subject.risk.around(samples, self.subject.ball.radius)

    @cached_property
    def _is_linear(self) -> bool:
        """Reading all the samples first also recognises the loss under every label."""
        assert self.subject.risk is not None
        linear = as_linear(self.subject.risk.read().model)
        return not isinstance(linear, str) and is_quickest(linear)

    def fit(self, radius: float) -> tuple[Fit, list[Observed]]:
        if not self._is_linear:
            return super().fit(radius)
        train, test = (risk.read(radius).model for risk in self._risks)
        if isinstance(linear := as_linear(train), str):
            return super().fit(radius)
        tol = min(_LOOSEST, 1 / train.count)
        memory = Memory(start.warm_start if (start := self.start(radius)) else None)
        answer = minimise(linear, Settings(Solver(tol=tol), memory=memory), tol, prove=False)
        if not answer.is_closed:
            return super().fit(radius)
        robust, empirical = answer.upper, train.weights @ _losses(train, answer.v)
        fit = Fit(cp.OPTIMAL, robust, False, [], robust, empirical, memory.start)
        held_out = _losses(test, answer.v)[test.rows.argsort(), None]
        return fit, [Observed(held_out, np.array([robust]), np.zeros(1))]


def _losses(model: Model, v: Array) -> Array:
    return np.concatenate([g.cases[0].structure.losses(v, g.data) for g in model.groups])


def best_radius(validation: Validation, radii: Array, first: int) -> float:
    """Of some ascending radii, the smallest that ties for the least held-out loss.

    It goes down from ``radii[first]``, then up, each way until the loss is clearly worse. That
    mostly spares the smallest radii, which are the slowest to fit.
    """
    scores = np.full(len(radii), np.inf)
    for k in range(first, -1, -1):
        scores[k] = validation.score(radii[k])
        if scores[k] > _CLEARLY_WORSE * scores.min():
            break
    for k in range(first + 1, len(radii)):
        if scores[k - 1] > _CLEARLY_WORSE * scores.min():
            break
        scores[k] = validation.score(radii[k])
    if not np.isfinite(least := scores.min()):
        raise CalibrationError("No radius has a finite held-out loss on every fold.")
    return float(radii[scores <= least + TIE * abs(least)].min())
