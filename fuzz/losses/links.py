"""A link ℓ of a linear model's margin or residual r. x holds the weights w, then the intercept."""

from typing import Any

import cvxpy as cp
import numpy as np
from scipy.special import entr

from ..balls import NORMS, SUPPORTS, Ball, random_ball
from ..referee import ratio_at_most
from ..risks import Loss, Program
from ..units import pick
from .piecewise import supremum_of_forms

HUBER = 0.5
#: Links as (slope, offset) of their pieces.
PIECES = {
    "hinge": [(1, 1), (0, 0)],
    "absolute": [(1, 0), (-1, 0)],
    "pinball": [(0.2, 0), (-0.8, 0)],
    "tube": [(1, -0.3), (-1, -0.3), (0, 0)],
}
LINKS = {
    "hinge": lambda r: cp.pos(1 + r),
    "absolute": cp.abs,
    "pinball": lambda r: cp.maximum(0.2 * r, -0.8 * r),
    "tube": lambda r: cp.pos(cp.abs(r) - 0.3),
    "logistic": cp.logistic,
    "squared-hinge": lambda r: cp.square(cp.pos(1 + r)),
    "huber": lambda r: cp.huber(r, HUBER),
    "square": cp.square,
}
CLASSIFIERS = ("hinge", "logistic", "squared-hinge")
LIPSCHITZ = {"logistic": 1, "huber": 2 * HUBER}
#: Tangents to the logistic link, with slopes sin²θ. In θ the conjugate's curvature is at most 4,
#: so a step δ loses at most δ²/2, which is 2e-5.
ANGLES = np.linspace(0, np.pi / 2, 250)


class Link(Loss):
    def __init__(self, name: str, ball: Ball) -> None:
        self.name, self.ball = name, ball
        self.is_linear = name in PIECES and ball.is_linear
        if name not in PIECES and ball.support != "none":
            self.methods = ("auto", "cutting_plane")
        elif name in LIPSCHITZ and ball.p == 2:
            self.methods = ("auto", "working_set", "cutting_plane")
            self.error = 2 * ANGLES[1] ** 2 * (name == "logistic")

    def stated(self, x: cp.Expression, xi: cp.Expression, y: Any) -> cp.Expression:
        score = xi @ x[:-1] + x[-1]
        return LINKS[self.name](-y * score if self.name in CLASSIFIERS else score - y)

    def supremum(self, x: cp.Expression, y: Any, multiplier: Any, reach: float) -> Program:
        ball, link = self.ball, LINKS[self.name]
        forms = np.tile(np.eye(x.size, x.size + 1), (len(y), 1, 1))
        if self.name in CLASSIFIERS:
            forms *= -y[:, None, None]
        else:
            forms[:, -1, -1] = -y
        if self.name in PIECES:
            slopes, offsets = np.transpose(PIECES[self.name])
            forms = forms[:, None] * slopes[:, None, None]
            forms[:, :, -1, -1] += offsets
            return supremum_of_forms(ball, forms, x, multiplier, reach)
        if multiplier is None:
            # A classifier's link grows with r, and the others with |r|.
            signs = np.array([1] if self.name in CLASSIFIERS else [1, -1])
            forms = forms[:, None] * signs[:, None, None]
            largest, needed = supremum_of_forms(ball, forms, x, None, reach)
            return link(largest if self.name in CLASSIFIERS else cp.pos(largest)), needed
        residuals = supremum_of_forms(ball, forms[:, None], x, None, 0)[0]
        length = cp.norm(ball.steps.T @ x[:-1], ball.dual_norm)
        if ball.p == 1:
            return link(residuals), [LIPSCHITZ[self.name] * length <= multiplier]
        ratio = cp.Variable()
        value, needed = self._with_squared_cost(residuals, ratio)
        return value, [*needed, cp.quad_over_lin(length, multiplier) <= ratio]

    def _with_squared_cost(self, r: cp.Expression, ratio: cp.Expression) -> Program:
        """sup over v of v·r − ℓ*(v) + ratio·v²/4, where ratio = ‖w‖*²/λ."""
        value, room = cp.Variable(r.size), (1 - ratio) * np.ones(r.size)
        if self.name == "logistic":
            v = np.sin(ANGLES) ** 2
            rest = np.ones((r.size, 1)) @ (entr(v) + entr(1 - v) + ratio * v**2 / 4)[None]
            return cp.max(r[:, None] @ v[None] + rest, axis=1), []
        if self.name == "huber":
            # ℓ* is v²/4 on v² ≤ 4·HUBER², and that constraint gets a multiplier.
            extra = cp.Variable(r.size, nonneg=True)
            return value + HUBER**2 * extra, [ratio_at_most(r, room + extra, value)]
        if self.name == "square":
            return value, [ratio_at_most(r, room, value)]
        hinge = cp.Variable(r.size)
        return value, [hinge >= 1 + r, ratio_at_most(hinge, room, value)]


def link(rng: np.random.Generator, size: int) -> Link:
    name = pick(rng, [*LINKS, "logistic", "logistic", "huber", "square"])
    orders = (2, np.inf) if "square" in name else (1, 2, np.inf)
    ball = random_ball(
        rng,
        size - 1,
        count=pick(rng, [4, 6, 10]),
        orders=orders,
        norms=NORMS,
        supports=SUPPORTS if name in PIECES else ("none",),
        y="labels" if name in CLASSIFIERS else "targets",
    )
    return Link(name, ball)
