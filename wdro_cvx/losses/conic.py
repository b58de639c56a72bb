"""The epigraphs of the convex functions, and the hypographs of the concave ones, as cones.

Each is written in units of its own size. A set such as t ≤ log x is not homogeneous, so no later
scaling of the program could do that.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array, ratio
from wdro_cvx._backend.program import Program
from wdro_cvx.losses.functions import Curve, Function, LogSumExp, Maximum, PowerMean, needs_nonneg


@dataclass(frozen=True)
class Norm:
    """The ℓp norm for 1 < p < inf, which a graph spells as a root of a sum of powers."""

    p: float
    arity: int

    def value(self, x: Array) -> Array:
        return np.asarray(np.linalg.norm(x, self.p, axis=1))

    def slope(self, x: Array) -> Array:
        return np.sign(x) * ratio(np.abs(x), self.value(x)[:, None]) ** (self.p - 1)


def _each(outputs: Linear, arity: int) -> Linear:
    return outputs.take(np.arange(outputs.height).repeat(arity))


def bound_by_cones(
    program: Program, atom: Function | Norm, x: Linear, units: Array, unit: Array
) -> Linear:
    """Entries t ≥ h(x) for a convex h, or t ≤ h(x) for a concave one, for each run of x.

    The inputs have sizes of about ``units`` (functions, arity), and the outputs of ``unit``.
    """
    count, arity = units.shape
    t, ones = program.new(count), Linear.constant(np.ones(count))
    if isinstance(atom, Maximum):
        program.nonpositive((x - _each(t * unit, arity)) * (1 / np.maximum(units, unit[:, None])))
    elif isinstance(atom, Norm) and atom.p == 2:
        program.second_order(t, x * (1 / unit.repeat(arity)))
    elif isinstance(atom, Norm):  # Σ |xⱼ|ᵖ/tᵖ⁻¹ ≤ t
        shares = program.new(x.height)
        program.power(shares, _each(t, arity), x * (1 / unit.repeat(arity)), 1 / atom.p)
        program.nonpositive(shares.sum_runs(arity) - t)
    elif isinstance(atom, PowerMean):
        unit = atom.value(units[:, :, None])[:, 0]
        _power_mean(program, atom, x * (1 / units), t, units / unit[:, None])
    elif isinstance(atom, LogSumExp) or atom == Curve("logistic"):  # Σ exp(xⱼ − t) ≤ 1
        x = x if arity > 1 else Linear.interleave([x, ones * 0.0], count)
        shares, arity, unit = program.new(x.height), max(arity, 2), np.maximum(unit, 1)
        program.exponential(x - _each(t * unit, arity), _each(ones, arity), shares)
        program.nonpositive(shares.sum_runs(arity) - 1.0)
    else:
        assert isinstance(atom, Curve)
        return _curve(program, atom, x, t, units[:, 0], unit)
    return t * unit


def _power_mean(program: Program, mean: PowerMean, x: Linear, t: Linear, sizes: Array) -> None:
    """t ≤ the mean, as Σ wⱼ·t·(xⱼ/t)ᵖ ≥ t for p > 0, ≤ t for p < 0, and Σ wⱼ·t·log(xⱼ/t) ≥ 0."""
    p, terms, each = mean.p, program.new(x.height), _each(t, mean.arity)
    total = (terms * (np.array(mean.weights) * sizes**p)).sum_runs(mean.arity)
    if p == 0:
        program.exponential(terms, each, x)
    elif p > 0:
        program.power(x, each, terms, p)
    else:
        program.power(terms, x, each, 1 / (1 - p))
    program.nonpositive((t * float(p != 0) - total) * (-1.0 if p < 0 else 1.0))


def _curve(
    program: Program, curve: Curve, x: Linear, t: Linear, size: Array, unit: Array
) -> Linear:
    ones, scaled, p = Linear.constant(np.ones(t.height)), x * (1 / size), curve.constant
    if curve.name == "log":
        program.exponential(t, ones, scaled)
        return t + np.log(size)
    if curve.name == "exp":
        program.exponential(x - np.log(unit), ones, t)
        return t * unit
    if curve.name == "entr":
        program.exponential(t, scaled, ones)
        return (t - scaled * np.log(size)) * size
    if curve.name == "huber":  # the least z² + 2·limit·|x − z|
        inner, size_inside = program.new(t.height), np.minimum(size, p)
        program.rotated(t, ones, inner * 2.0)
        outer = program.norms(scaled - inner * (size_inside / size), t.height, np.inf)
        return t * size_inside**2 + outer * (2 * p * size)
    if p < 0:
        program.power(t, scaled, ones, 1 / (1 - p))
    elif p < 1:
        program.power(scaled, ones, t, p)
    elif p == 2:
        program.rotated(t, ones, scaled * 2.0)
    else:
        program.power(t, ones, scaled, 1 / p)
        program.nonpositive(-scaled if needs_nonneg(curve) else Linear.zeros(0))
    return t * size**p
