"""When the closed form on the line holds."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from wdro_cvx._backend.numerics import Array, blocks, lengths, moments, ratio
from wdro_cvx.families.piecewise.structure import Piecewise
from wdro_cvx.proof.model import Group, Model
from wdro_cvx.risks.spectral import Spectral


def has_projection(model: Model) -> bool:
    """Whether all the mass sees one affine loss, and the measure has a closed form."""
    transport, (group, *others) = model.transport, model.groups
    structure = group.cases[0].structure
    if others or len(group.cases) > 1 or not isinstance(structure, Piecewise):
        return False
    is_affine = len(structure.terms) == 1 == structure.terms[0].pieces.count
    is_known = isinstance(model.measure, Spectral) or transport.p == 2 or not transport.radius
    return is_affine and is_known and not transport.is_discrete


def sees_two_moments(model: Model) -> bool:
    """A deviation of an affine loss depends on the samples' first two moments alone."""
    return not isinstance(model.measure, Spectral) and model.transport.region is None


@dataclass(frozen=True, eq=False)
class Projection:
    """What the closed form needs of a model's samples. It holds for any loss and radius."""

    model: Model

    @cached_property
    def _two_moments(self) -> Group:
        return self.model.groups[0].condensed()

    def condensed(self, model: Model) -> Model:
        if not sees_two_moments(model):
            return model
        return replace(model, groups=(replace(self._two_moments, cases=model.groups[0].cases),))

    @cached_property
    def free_radius(self) -> float:
        """Up to this radius, no worst case on the line leaves the support at any decision."""
        (group,), transport, measure = self.model.groups, self.model.transport, self.model.measure
        if transport.region is None:
            return np.inf
        if isinstance(measure, Spectral):
            longest = measure.norm(transport.p)[1][-1]
        else:  # a loss z deviations from its mean moves by δμ + z·δσ, with δμ² + δσ² ≤ radius²
            longest = np.hypot(1, np.maximum(_mahalanobis(group), 1))
        return float((transport.clearance(group.data) / longest).min())


def _mahalanobis(group: Group) -> Array:
    """For each row, the most standard deviations that any affine loss can be from its mean."""
    mean, factor = moments(group.data, group.weights)
    spreads = lengths(factor, 2)
    units = ratio(spreads > 0, spreads)
    whiten = np.linalg.pinv(factor * units[:, None]) * units
    parts = (group.data[rows] - mean for rows in blocks(*group.data.shape))
    return np.concatenate([lengths(part @ whiten.T, 2) for part in parts])
