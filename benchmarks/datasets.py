"""Seeded synthetic inputs, shared by both sides of a case."""

from typing import NamedTuple

import numpy as np

CVAR_LEVEL = 0.95


class Newsvendor(NamedTuple):
    """Demands lie between 0 and `upper`; the orders sum to at most `capacity`."""

    demands: np.ndarray
    upper: np.ndarray
    holding: np.ndarray
    shortage: np.ndarray
    capacity: float


class QuadraticMix(NamedTuple):
    """The loss xi'(sum of mix[k] * forms[k])xi + linear'xi, with `mix` on the simplex."""

    samples: np.ndarray
    forms: np.ndarray
    linear: np.ndarray


def returns(n: int, d: int, seed: int = 0) -> np.ndarray:
    """Monthly returns with one market factor; the assets that pay more vary more."""
    rng = np.random.default_rng(seed)
    samples = rng.standard_normal((n, d))
    samples *= np.linspace(0.02, 0.1, d)
    samples += np.linspace(0.002, 0.012, d)
    samples += 0.03 * rng.standard_normal((n, 1))
    return samples


def two_classes(n: int, d: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Standard normal features, and ±1 labels from a logistic model whose weights have norm 2."""
    rng = np.random.default_rng(0)
    truth = rng.standard_normal(d)
    truth *= 2 / np.linalg.norm(truth)
    rng = np.random.default_rng(seed) if seed else rng  # other rows of the same model
    features = rng.standard_normal((n, d))
    return features, np.where(features @ truth + 0.3 + rng.logistic(size=n) > 0, 1.0, -1.0)


def three_classes(n: int, d: int) -> tuple[np.ndarray, np.ndarray]:
    """Standard normal features, and one-hot labels from a softmax model."""
    rng = np.random.default_rng(0)
    truth = 1.5 * rng.standard_normal((d, 3)) / np.sqrt(d)
    features = rng.standard_normal((n, d))
    return features, np.eye(3)[np.argmax(features @ truth + rng.gumbel(size=(n, 3)), axis=1)]


def newsvendor(n: int, items: int) -> Newsvendor:
    rng = np.random.default_rng(0)
    upper = rng.uniform(50, 100, items)
    holding, shortage = rng.uniform(1, 2, items), rng.uniform(3, 6, items)
    demands = upper * rng.uniform(size=(n, items))
    return Newsvendor(demands, upper, holding, shortage, 0.6 * upper.sum())


def quadratic_mix(n: int, d: int) -> QuadraticMix:
    """Five dense indefinite forms, so that the program is a full semidefinite one."""
    rng = np.random.default_rng(0)
    noise = rng.standard_normal((5, d, d))
    forms = (noise + noise.transpose(0, 2, 1)) / np.sqrt(2 * d)
    forms[:, np.arange(d), np.arange(d)] = 0.5  # equal traces: no form wins outright
    linear = rng.standard_normal(d)
    return QuadraticMix(0.1 + rng.standard_normal((n, d)), forms, linear)
