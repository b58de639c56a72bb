"""The same models in other packages. Each is imported on use, so that none is required."""

import sys
from importlib.util import find_spec, module_from_spec

import numpy as np

from ..datasets import CVAR_LEVEL, Newsvendor


def skfolio_mean_cvar(returns: np.ndarray, radius: float) -> float:
    from skfolio.optimization import DistributionallyRobustCVaR

    model = DistributionallyRobustCVaR(cvar_beta=CVAR_LEVEL, wasserstein_ball_radius=radius)
    return model.fit(returns).problem_values_["objective"]


def skip_dro_extras() -> None:
    """Let `dro.linear_model` load without dro's __init__, which needs torchvision and more."""
    if "dro" not in sys.modules:
        sys.modules["dro"] = module_from_spec(find_spec("dro"))


def dro_classifier(features: np.ndarray, labels: np.ndarray, radius: float, loss: str) -> float:
    skip_dro_extras()
    from dro.linear_model import WassersteinDRO

    model = WassersteinDRO(features.shape[1], {"logistic": "logistic", "hinge": "svm"}[loss])
    model.update({"eps": radius, "p": 2})  # its p is the ground norm
    model.fit(features, labels)
    return model.robust_obj


def skwdro_logistic(
    features: np.ndarray,
    labels: np.ndarray,
    radius: float,
    epsilon: float,
    sigma: float,
    *,
    stop_early: bool = False,
) -> tuple[np.ndarray, float]:
    """The fitted weights and intercept. `stop_early` keeps only the first 200 of 3,000 steps."""
    from skwdro.linear_models import LogisticRegression
    from skwdro.solvers.optim_cond import OptCondTorch

    model = LogisticRegression(
        rho=radius,
        cost="t-NC-2-2",  # labels stay put, as in our ball; the default cost moves them
        solver_reg=epsilon,
        sampler_reg=sigma,
        # The default rule is shared by all fits, and remembers the first fit's gradient.
        opt_cond=OptCondTorch(2, np.inf if stop_early else 1e-4, 0.0),
    ).fit(features, labels)
    return model.coef_.astype(float), float(model.intercept_)


def rsome_newsvendor(shop: Newsvendor, radius: float) -> float:
    """The recipe of RSOME's manual, with the l1 norm: each cost is an affine decision rule."""
    import rsome
    from rsome import dro

    n, items = shop.demands.shape
    model = dro.Model(n)
    demand, distance = model.rvar(items), model.rvar()
    order, cost = model.dvar(items), model.dvar(items)
    cost.adapt(demand)
    cost.adapt(distance)
    ball = model.ambiguity()
    for i, sample in enumerate(shop.demands):
        cost.adapt(i)
        ball[i].suppset(
            demand >= 0, demand <= shop.upper, rsome.norm(demand - sample, 1) <= distance
        )
    ball.exptset(rsome.E(distance) <= radius)
    ball.probset(model.p == 1 / n)
    model.minsup(rsome.E(cost.sum()), ball)
    model.st(cost >= shop.holding * (order - demand), cost >= shop.shortage * (demand - order))
    model.st(order >= 0, order.sum() <= shop.capacity)
    model.solve(display=False)
    return model.get()


def unpenalised_logistic(tol: float):
    """scikit-learn names the strength of the penalty `alpha` from 1.10 on, and deprecates `C`."""
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(tol=tol, max_iter=1000)
    return model.set_params(**({"alpha": 0.0} if "alpha" in model.get_params() else {"C": np.inf}))


def sklearn_logistic(
    features: np.ndarray, labels: np.ndarray, tol: float
) -> tuple[np.ndarray, float]:
    """The unregularised fit's weights and intercept."""
    model = unpenalised_logistic(tol).fit(features, labels)
    return model.coef_[0], model.intercept_[0]
