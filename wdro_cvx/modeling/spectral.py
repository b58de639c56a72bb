"""The worst-case spectral risk as a cvxpy expression."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import cvxpy as cp
import numpy as np

from wdro_cvx.ambiguity.ball import WassersteinBall
from wdro_cvx.ambiguity.inputs import read_sizes
from wdro_cvx.errors import InvalidInputError
from wdro_cvx.families import LOSS_FAMILIES
from wdro_cvx.losses.smooth import SmoothLoss
from wdro_cvx.modeling.atom import RiskAtom
from wdro_cvx.modeling.projected import ProjectedRisk
from wdro_cvx.modeling.recognition import Recognized
from wdro_cvx.modeling.risks import checked_ball, checked_loss
from wdro_cvx.risks.spectral import Spectral

# A conic solver's time grows with the square of the levels, and that of cuts linearly.
_FEW_LEVELS, _FEW_ROWS = 3, 6_000  # past both, cuts are quicker; rows are samples times levels
_MAX_LEVELS = 2_000  # the branches take memory in proportion to its square
_MAX_ENTRIES = 20_000_000  # samples times levels; the search keeps about 150 bytes for each


def spectral(
    loss: cp.Expression | SmoothLoss,
    ball: WassersteinBall,
    *,
    levels: Sequence[float],
    weights: Sequence[float],
) -> cp.Expression:
    """The largest Σ weights[k]·CVaR at levels[k] over the ball, with one worst case for all.

    :param levels: Each from 0 up to but not including 1, in any order. Level 0 is the mean.
    :param weights: One for each level, none negative. They are not normalised.
    """
    measure = _read_spectrum(levels, weights)
    return RiskAtom.of(
        SpectralRisk("spectral", checked_loss(loss), checked_ball(ball), LOSS_FAMILIES, measure)
    )


def _read_spectrum(given_levels: Sequence[float], given_weights: Sequence[float]) -> Spectral:
    levels, weights = read_sizes(given_levels, "levels"), read_sizes(given_weights, "weights")
    if len(levels) != len(weights):
        raise InvalidInputError(
            f"weights must have one entry per level ({len(levels)}), not {len(weights)}."
        )
    for place in np.flatnonzero(levels >= 1):
        raise InvalidInputError(
            f"levels must be below 1, such as 0.95, but entry {place} is {levels[place]:g}."
        )
    if len(levels) > _MAX_LEVELS:
        raise InvalidInputError(
            f"levels has {len(levels):,} entries; the limit is {_MAX_LEVELS:,}."
        )
    if not weights.any():
        raise InvalidInputError("weights must have a positive entry.")
    # Levels too close for their tails to differ in floating point are one level.
    distinct, places = np.unique(np.append(0, 1 - (1 - levels[weights > 0])), return_inverse=True)
    totals = np.bincount(places[1:], weights[weights > 0])
    return Spectral(tuple(distinct.tolist()), tuple(totals.tolist()))


class SpectralRisk(ProjectedRisk):
    def _in_general(self, plain: Recognized) -> Recognized:
        """Any family takes a spectral risk by its branches."""
        levels, count = len(self.measure.branches) - 1, plain.model.count
        if levels * count > _MAX_ENTRIES:
            raise InvalidInputError(
                f"This spectral risk has no closed form, and its {levels:,} levels times {count:,} "
                f"samples pass the limit of {_MAX_ENTRIES:,}. Use fewer levels, or a loss that is "
                "affine in ξ with no support."
            )
        if levels > _FEW_LEVELS and levels * count > _FEW_ROWS:
            return replace(plain, family=replace(plain.family, prefers_cuts=lambda model: True))
        return plain
