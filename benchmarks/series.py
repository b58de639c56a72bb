"""Populations that the calibration's constants were not tuned on, most of them dependent in time.

A process draws shocks whose stationary law is a mixture of N(0, σ²I), so true risks are known.
"""

from dataclasses import dataclass
from functools import cache

import cvxpy as cp
import numpy as np
from scipy import signal, stats
from scipy.optimize import brentq

import wdro_cvx as wd

from .models import Model
from .populations import LeastSquares, StudentPortfolio

_BURN_IN = 200


def autoregressive(rng, n, d):
    """AR(1) with coefficient 0.6 and variance 1. Returns the shocks, and σ at each time."""
    shocks = signal.lfilter([0.8], [1, -0.6], rng.standard_normal((n + _BURN_IN, d)), axis=0)
    return shocks[_BURN_IN:], np.ones(n)


def garch(rng, n, d):
    """GARCH(1,1) with α = 0.1, β = 0.85 and variance 1. The last column drives every column's σ."""
    shocks, variances = rng.standard_normal((n + _BURN_IN, d)), [1.0]
    for shock in shocks[:-1, -1]:
        variances.append(0.05 + (0.1 * shock**2 + 0.85) * variances[-1])
    sigma = np.sqrt(variances[_BURN_IN:])
    return sigma[:, None] * shocks[_BURN_IN:], sigma


def mixture(rng, n, d):
    """Independent rows, of which one in ten is three times as large."""
    sigma = np.where(rng.random(n) < 0.1, 3.0, 1.0)
    return sigma[:, None] * rng.standard_normal((n, d)), sigma


@cache
def _unit_cvar(process):
    """CVaR at 0.95 of one shock. The law of σ is taken from a million steps."""
    sigma = process(np.random.default_rng(0), 1_000_000, 1)[1]
    threshold = brentq(lambda t: stats.norm.sf(t / sigma).mean() - 0.05, 0, 10)
    return np.mean(sigma * stats.norm.pdf(threshold / sigma)) / 0.05


@dataclass(frozen=True)
class SeriesRegression(LeastSquares):
    """y = x[0] + noise of 0.5, with x and the noise drawn from the process."""

    process: object

    def draw(self, rng):
        shocks = self.process(rng, self.n, self.d + 1)[0]
        return shocks[:, :-1], shocks[:, 0] + 0.5 * shocks[:, -1]


@dataclass(frozen=True)
class SeriesPortfolio(StudentPortfolio):
    """Mean + CVaR at 0.95 on the simplex, with the shocks drawn from the process."""

    process: object

    def draw(self, rng):
        mean, root = self._mean_and_root
        return (mean + self.process(rng, self.n, self.d + 1)[0] @ root.T,)

    def risk(self, w):
        mean, root = self._mean_and_root
        return -2 * mean @ w + np.linalg.norm(w @ root) * _unit_cvar(self.process)


@dataclass(frozen=True)
class LognormalNewsvendor:
    """One item; log demand is N(0, 0.5²). A shortage costs four times what a leftover does."""

    n: int
    d = 1

    def draw(self, rng):
        return (rng.lognormal(0, 0.5, self.n),)

    def model(self, demand) -> Model:
        ball, order = wd.WassersteinBall(demand, 0.1), cp.Variable()
        risk = wd.expectation(cp.maximum(order - ball.xi, 4 * (ball.xi - order)), ball)
        return Model(wd.Problem(cp.Minimize(risk)), ball, (order,))

    def risk(self, order):
        mean, z = np.exp(0.125), np.log(order) / 0.5
        return order - mean + 5 * (mean * stats.norm.sf(z - 0.5) - order * stats.norm.sf(z))
