"""The largest loss at any point where a distribution in the ball can put mass."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.expressions import replaced, show, value_of
from wdro_cvx._backend.numerics import Array, allowed_gap, ratio
from wdro_cvx.ambiguity.ball import WassersteinBall
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.errors import InfiniteRiskError
from wdro_cvx.losses.smooth import SmoothLoss
from wdro_cvx.modeling.atom import RiskAtom
from wdro_cvx.modeling.batch import Batch
from wdro_cvx.modeling.quantile_risk import QuantileRisk, case_of, largest_size, staying
from wdro_cvx.modeling.recognition import Recognized
from wdro_cvx.modeling.risks import checked_ball, checked_loss
from wdro_cvx.modeling.robust_risk import RobustRisk
from wdro_cvx.proof.affine_pieces import has_closed_suprema, is_local, reaches_everywhere
from wdro_cvx.proof.bounds import Distribution, PointMasses, RiskBounds, SearchOptions
from wdro_cvx.proof.model import Model
from wdro_cvx.risks.cvar import CVaR
from wdro_cvx.risks.expectation import Expectation

#: How far an open side of the support is explored, try after try, in sizes of the data.
REACHES = (4.0, 4e2, 4e4, 4e6)
UNBOUNDED_SUPPORT = (
    "the support is unbounded, and a little mass can go anywhere on it. Give the ball a bounded "
    "support or p=inf, or limit wd.cvar or wd.probability instead of every draw."
)
# The orders, each with the same norm, at which the families are exact; the last suits a search.
_ORDERS = (1.0, 2.0, np.inf)
_SPARE_RADIUS = 1.25  # times what covers the support, so that the multiplier is plainly 0
_SPARE_BUDGET = 1e-9  # the share that a certificate leaves unspent, against rounding


def supremum(loss: cp.Expression | SmoothLoss, ball: WassersteinBall) -> cp.Expression:
    """The largest loss at any point where a distribution in the ball can put mass.

    For a positive radius and finite p that is the whole support, pinned coordinates aside. For
    p = inf it is the support within the radius of a sample, and at radius 0 the samples. The bare
    constraint ``g <= 0``, for a ``g`` in ``ball.xi``, means ``supremum(g, ball) <= 0``.
    """
    return RiskAtom.of(Supremum(checked_loss(loss), checked_ball(ball)))


def no_upper_limit(loss: cp.Expression | SmoothLoss) -> InfiniteRiskError:
    return InfiniteRiskError(f"{show(loss)} has no upper limit: {UNBOUNDED_SUPPORT}")


class _Point(NamedTuple):
    origin: int
    data: Array
    flipped: bool = False


class Supremum(QuantileRisk):
    def __init__(self, loss: cp.Expression | SmoothLoss, ball: WassersteinBall) -> None:
        super().__init__("supremum", loss, ball, 0.0)

    def is_unbounded(self, radius: float) -> bool:
        return bool(radius) and not self.ball._transport.is_bounded

    def as_cvar(self, radius: float, reach: float = REACHES[0]) -> Recognized:
        """The same value as an ordinary risk, which any family can bound.

        With n equal weights, CVaR at level 1 − 1/n is the largest loss. For finite p the ball must
        also be large enough to take a sample anywhere, and its order and norm no longer matter.
        Along an open side it goes ``reach`` only, and so gives a lower bound.
        """
        samples, transport = self.ball._samples, replace(self.ball._transport, radius=radius)
        weights = 1.0 * (samples.weights > 0)
        if reaches_everywhere(transport) and samples.labels is None:
            weights = 1.0 * (np.arange(len(weights)) == weights.argmax())
        count = weights.sum()
        measure = CVaR(1 / count, 0.0) if count > 1 else Expectation()
        for p in [transport.p] if is_local(transport) else _ORDERS:
            ball = self.ball._around(replace(samples, weights=weights / count), radius)
            if not is_local(transport):
                ball._transport = _covering(transport, samples.points, p, reach)
                ball._flip_cost = 0.0 if ball.flip_cost < np.inf else np.inf
            recognized = RobustRisk(self.name, self.loss, ball, self.families, measure).read()
            if recognized.family.recognize and not recognized.obstacle:
                break
        return recognized

    def _bound(self, model: Model, v: Array, options: SearchOptions) -> RiskBounds:
        batch = Batch.read(self.loss, self.ball, model.transport.radius)
        if not (batch and has_closed_suprema(batch.transport)):
            return self._searched(model, v, options)
        found = batch.suprema(v)
        best = int(found.values.argmax())
        if (value := float(found.values[best])) == np.inf:
            raise no_upper_limit(self.loss)
        point = _Point(int(batch.group.rows[found.origins[best]]), found.points[best])
        distribution = partial(self._reaching, model, lambda: point)
        return RiskBounds(value, value, True, 0.0, True, batch.terms(v)[best], distribution)

    def _searched(self, model: Model, v: Array, options: SearchOptions) -> RiskBounds:
        radius = model.transport.radius
        for reach in REACHES:
            recognized = self.as_cvar(radius, reach)
            bounds = recognized.family.worst_case(recognized.model, v, options)
            if not self.is_unbounded(radius):
                break
            if recognized.is_saturated(bounds, v):
                is_global = self._is_global(recognized, v, bounds, options.tol)
                bounds = replace(bounds, proven=bounds.proven and is_global)
                break
            if options.is_late:
                bounds = replace(bounds, upper=np.inf)
                break
        else:
            raise no_upper_limit(self.loss)
        distribution = partial(self._reaching, model, partial(_highest, bounds, v))
        bounds = replace(bounds, magnitude=max(bounds.magnitude, largest_size(model, v)))
        return replace(
            bounds, multiplier=0.0, bound_multiplier=None, saturated=True, distribution=distribution
        )

    def _is_global(self, recognized: Recognized, v: Array, bounds: RiskBounds, tol: float) -> bool:
        """Whether a maximum that a larger ball does not raise holds on all of an open support.

        It does for a concave loss; for a convex one with no growth; or by interval arithmetic.
        """
        model = recognized.model
        if recognized.family.is_convex_in_xi and model.transport.p == 1:
            return True
        if not isinstance(self.loss, cp.Expression) or self.ball._samples.labels is not None:
            return False
        fixed = {
            id(each): cp.Constant(value_of(each)) for each in (*self.variables, *self.parameters)
        }
        free = {id(self.ball.xi): cp.Variable(self.ball.xi.shape)}
        if replaced(self.loss, fixed | free).is_concave():
            return True
        ceiling = model.groups[0].cases[0].evaluator.at(v).upper_bound(model.transport.hull)
        return ceiling <= bounds.upper + allowed_gap(bounds.upper, bounds.magnitude, tol)

    def _reaching(self, model: Model, find: Callable[[], _Point]) -> Distribution:
        """The samples, with as much of one's mass sent to the point as the budget pays for."""
        (origin, data, flipped), transport = find(), model.transport
        distribution, case = staying(model), case_of(model, origin, flipped)
        home = next(part for part in distribution.point_masses if origin in part.origin)
        place = int(np.searchsorted(home.origin, origin))
        step = (data - home.data()[place])[: transport.size]
        scale, mass = transport.scale, float(home.mass[place])
        shift = np.linalg.pinv(scale) @ step if scale.ndim == 2 else ratio(step, scale)
        if transport.p < np.inf and (cost := float(transport.cost(shift)) + case.flip_cost):
            mass = min(mass, (1 - _SPARE_BUDGET) * transport.budget / cost)
        home.mass[place] -= mass
        kept = home.mass > 0
        rest = PointMasses(
            home.evaluator, lambda: home.data()[kept], home.mass[kept], home.origin[kept]
        )
        moved = PointMasses(
            case.evaluator, data[None].copy, np.array([mass]), np.array([origin]), flipped
        )
        others = [part for part in distribution.point_masses if part is not home]
        return Distribution([*others, *[rest] * bool(kept.any()), moved])


def _covering(transport: Transport, points: Array, p: float, reach: float) -> Transport:
    """A transport of order and norm p that takes any point of the support to any other."""
    lower, upper = transport.hull
    sides = np.nan_to_num([lower, upper], posinf=0, neginf=0)
    sizes = np.maximum(np.abs(points).max(axis=0), np.abs(sides).max(axis=0))
    sizes = np.where(sizes > 0, sizes, transport.radius * np.abs(transport.matrix).max(axis=1))
    widths = np.where(upper - lower < np.inf, upper - lower, reach * sizes) * transport.movable
    if transport.scale.ndim == 1 or reaches_everywhere(transport):
        scale, shift = widths, 1.0 * (widths > 0)
    else:
        scale, shift = transport.scale, np.abs(np.linalg.pinv(transport.scale)) @ widths
    radius = _SPARE_RADIUS * (float(np.linalg.norm(shift, p)) or 1.0)
    return replace(transport, p=p, norm=p, radius=radius, scale=scale)


def _highest(bounds: RiskBounds, v: Array) -> _Point:
    distribution = bounds.distribution()
    place = int(distribution.losses(v).argmax())
    for part in distribution.point_masses:
        if place < len(part.mass):
            break
        place -= len(part.mass)
    return _Point(int(part.origin[place]), part.data()[place], part.flipped)
