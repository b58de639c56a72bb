"""The finite program of a quadratic, or of a maximum of quadratics, for p = 2 and the ℓ2 norm.

With no support, a piece's inner supremum is itself a quadratic in the sample. So one matrix
inequality for each piece serves all the samples. The mean of one piece depends on their first two
moments alone (Kuhn, Esfahani, Nguyen and Shafieezadeh-Abadeh 2019, theorems 11 and 16). On an
ellipsoid, each sample and piece has its own inequality.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array, moments, ratio
from wdro_cvx._backend.program import Program, check_size
from wdro_cvx.families.quadratic.s_lemma import Setting, excess_forms
from wdro_cvx.families.quadratic.structure import QuadraticPiece, steps_of, with_ones
from wdro_cvx.losses.forms import Forms
from wdro_cvx.proof.model import Group, Model
from wdro_cvx.reformulation.conjugate import cost_conjugate
from wdro_cvx.reformulation.dual import DualVariables, Reformulation
from wdro_cvx.reformulation.sample_average import SampleAverage

_Option = tuple[QuadraticPiece, Linear]  # a piece in one branch of the risk, and its offset


def sees_two_moments(model: Model) -> bool:
    counts = (sum(len(case.structure.pieces) for case in group.cases) for group in model.groups)
    return model.measure.is_linear and model.transport.region is None and set(counts) == {1}


def condense_quadratic(model: Model) -> Model:
    if not sees_two_moments(model):
        return model
    return replace(model, groups=tuple(group.condensed() for group in model.groups))


def reformulate_quadratic(program: Program, model: Model, reach: float) -> Reformulation:
    variables, transport = DualVariables(program, model), model.transport
    reformulation = variables.reformulation(_summary(model))
    for group in model.groups:
        mean, factor = moments(group.data, group.weights)
        basis = np.block([[factor.T, np.zeros((factor.shape[1], 1))], [mean, 1.0]])
        setting = Setting(program, variables.mu, transport, basis)
        options = [
            (piece * weight, variables.offset(rates, case))
            for weight, rates in model.measure.branches
            for case, _ in model.options(group)[: None if weight else 1]
            for piece in case.structure.pieces[: None if weight else 1]
        ]
        if transport.region is not None:
            reformulation.head += _by_sample(setting, options, group)
        elif len(options) == 1:
            (piece, offset), mass = options[0], group.weights.sum()
            reformulation.head += (_by_moments(setting, piece) + offset) * mass
        else:
            reformulation.averages.append(_average(setting, options, group))
    return reformulation


def _summary(model: Model) -> str:
    if model.transport.radius == 0:
        return "the mean loss, by two moments" if sees_two_moments(model) else "the empirical risk"
    if model.transport.region is not None:
        return "the S-lemma: one matrix inequality for each sample and piece"
    if sees_two_moments(model):
        return "one matrix inequality in the samples' first two moments"
    return "one matrix inequality for each piece, shared by all the samples"


def _by_moments(setting: Setting, piece: QuadraticPiece) -> Linear:
    basis, program = setting.basis, setting.program
    plain = piece.values(basis).dot(np.ones(len(basis)))
    if setting.moves(piece) or not piece.residuals.height:
        return plain + _shared_excess(setting, piece).dot(np.eye(len(basis)))
    square, unit = program.new(1), setting.residual_unit(piece)
    program.rotated(square, Linear.constant([unit]), piece.residuals_on(basis) * 2.0)
    return plain + square * unit


def _shared_excess(setting: Setting, piece: QuadraticPiece) -> Linear:
    """The excess as a matrix in the basis. An affine piece's is a constant, and needs no LMI."""
    basis, transport = setting.basis, setting.transport
    if setting.moves(piece) and not piece.residuals.height:
        slopes = piece.between(np.eye(piece.side), steps_of(transport, piece.side)).compact()
        last = np.arange(slopes.height - transport.rank, slopes.height)
        if slopes.rows.min() >= last[0]:
            regulariser = cost_conjugate(
                setting.program, slopes.take(last) * 2.0, transport, setting.mu
            )
            return regulariser.place(np.array([len(basis) ** 2 - 1]), len(basis) ** 2)
    return excess_forms(setting, piece, basis[None])


def _average(setting: Setting, options: list[_Option], group: Group) -> SampleAverage:
    """Each option is affine in the products of a sample's coordinates in the basis."""
    basis = setting.basis
    first, second = np.triu_indices(len(basis))
    check_size(len(group.data) * len(first))
    affine = []
    for piece, offset in options:
        matrix = (piece.between(basis, basis) + _shared_excess(setting, piece)).compact()
        slopes = matrix.take(first * len(basis) + second) * np.where(first == second, 1.0, 2.0)
        affine.append(Forms(slopes, offset))
    coordinates = with_ones(_whitened(group.data, basis))
    return SampleAverage(
        coordinates[:, first] * coordinates[:, second], group.weights, Forms.stack(affine)
    )


def _whitened(data: Array, basis: Array) -> Array:
    factor = basis[:-1, :-1]
    units = ratio(factor.any(axis=0).astype(float), np.linalg.norm(factor, axis=0))
    return (data - basis[-1, :-1]) * units @ np.linalg.pinv(factor * units)


def _by_sample(setting: Setting, options: list[_Option], group: Group) -> Linear:
    points = with_ones(group.data)
    values = [
        excess_forms(setting, piece, points[:, None]) + piece.values(points) + offset
        for piece, offset in options
    ]
    return setting.program.maximum(values).dot(group.weights)
