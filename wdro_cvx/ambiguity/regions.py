"""Former import paths of the supports' regions."""

from typing import Any

from wdro_cvx.ambiguity.supports.box import BoxRegion
from wdro_cvx.ambiguity.supports.ellipsoid import EllipsoidRegion
from wdro_cvx.ambiguity.supports.polytope import PolytopeRegion

CoupledRegion: Any = PolytopeRegion | EllipsoidRegion

__all__ = ["BoxRegion", "CoupledRegion", "PolytopeRegion"]
