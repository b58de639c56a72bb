"""A risk that takes the closed form of an affine loss wherever that holds."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property, partial

from wdro_cvx._backend.numerics import Array
from wdro_cvx.families import affine
from wdro_cvx.families.affine.oracle import within_support
from wdro_cvx.families.affine.structure import Projection, has_projection
from wdro_cvx.modeling.recognition import Recognized
from wdro_cvx.modeling.robust_risk import RobustRisk
from wdro_cvx.proof.bounds import RiskBounds, SearchOptions
from wdro_cvx.proof.model import Model


class ProjectedRisk(RobustRisk, ABC):
    @abstractmethod
    def _in_general(self, plain: Recognized) -> Recognized:
        """The risk with no closed form, given what the loss itself was recognised as."""

    @cached_property
    def _projections(self) -> dict[bool, Projection]:
        """The last one made, by whether the radius was 0."""
        return {}

    def read(self, radius: float | None = None) -> Recognized:
        plain = super().read(radius)
        model, transport = plain.model, plain.model.transport
        if not has_projection(model):
            return self._in_general(plain)
        projection = self._projections.get(not transport.radius)
        if projection is None or projection.model.groups[0].data is not model.groups[0].data:
            projection = self._projections[not transport.radius] = Projection(model)
        if transport.radius <= projection.free_radius:
            chosen = replace(plain, family=affine.FAMILY, condensed=projection.condensed(model))
        else:
            chosen = self._in_general(plain)
        if transport.region is None:
            return chosen

        def otherwise(model: Model, v: Array, options: SearchOptions) -> RiskBounds:
            return self._in_general(plain).family.worst_case(model, v, options)

        worst_case = partial(within_support, otherwise=otherwise)
        return replace(chosen, family=replace(chosen.family, worst_case=worst_case))
