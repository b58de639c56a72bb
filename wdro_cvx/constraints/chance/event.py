"""One chance constraint on a union of half-spaces aⱼ·ξ + bⱼ ≥ 0, as numbers."""

from __future__ import annotations

import weakref
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array, product, ratio
from wdro_cvx._backend.program import Program
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.constraints.affine_block import aliased
from wdro_cvx.constraints.supremum_block import reachable_maxima
from wdro_cvx.losses.forms import Forms
from wdro_cvx.modeling.batch import Batch
from wdro_cvx.proof.affine_pieces import (
    has_closed_suprema,
    is_local,
    local_maxima,
    reaches_everywhere,
    slope_norms,
)
from wdro_cvx.proof.chance import allowed_mass, least_gap, quantiles

_ON_FACE = 1e-12  # of its terms: as near as the event's oracle takes a point to be on a face
_SAME = 1e-12  # relative: slopes that agree this far at random decisions are the same functions


@dataclass(frozen=True, eq=False)
class SampleRows:
    """Each piece on each sample, after the worst move of a local transport.

    If no decision multiplies ξ, at most ``mass`` can exceed a piece's quantile Qⱼ. The row
    bⱼ + Qⱼ then stands for all samples but those above it (Luedtke, Ahmed and Nemhauser 2010).
    """

    event: AffineEvent  # its owner, held weakly so that a dropped event frees the samples
    transport: Transport
    mass: float

    @cached_property
    def table(self) -> Array:
        """The random terms, (pieces, samples), for fixed slopes."""
        slopes, offsets = self.event.forms.at(self.event.origin)
        table = local_maxima(self.transport, slopes, np.zeros(len(slopes)), self.event.data)
        rounded, constants = self.event.is_rounded, offsets[self.event.is_rounded, None]
        noise = _ON_FACE * (np.abs(table[rounded]) + np.abs(constants))
        table[rounded] = np.floor(table[rounded] + constants + noise) + 1 - constants
        return table

    @cached_property
    def quantiles(self) -> Array:
        return quantiles(self.table, self.event.weights, self.mass)

    @cached_property
    def pairs(self) -> tuple[Array, ...]:
        """The pieces and the samples that need a row."""
        if self.event.is_fixed:
            return np.nonzero(self.table > self.quantiles[:, None])
        return np.nonzero(np.ones((self.event.forms.count, len(self.event.data))))

    def quantile_rows(self) -> Linear:
        return self.event.forms.offsets + self.quantiles if self.event.is_fixed else Linear.zeros(0)

    def values(self, program: Program, pieces: Array, samples: Array) -> Linear:
        if self.event.is_fixed:
            return self.event.forms.offsets.take(pieces) + self.table[pieces, samples]
        forms = aliased(program, self.event.forms)
        return reachable_maxima(program, forms, self.transport, pieces, self.event.data[samples])


class AffineEvent:
    def __init__(self, batch: Batch, entry: int, alpha: float, is_strict: bool) -> None:
        self._is_strict = is_strict
        self.batch, self.alpha, self.own = batch, alpha, batch.pieces.of(entry)
        self.forms: Forms = batch.pieces.take(np.arange(self.own.start, self.own.stop))
        self.data, self.weights = batch.group.data, batch.group.weights
        self.is_fixed = bool(batch.pieces.has_fixed_slope[self.own].all())
        self.origin = batch.origin
        self.transport = transport = batch.transport
        if self.is_fixed and not self.norms(self.origin).any():  # nothing that moves matters
            self.transport = transport = replace(transport, radius=0.0, region=None)
        self.is_local = is_local(transport)
        #: If all of α were equally near, it would have to be this far; so most samples are.
        self.margin = transport.radius / alpha ** (1 / transport.p)

    @cached_property
    def is_rounded(self) -> Array:
        """The pieces k + c, with k a sum of integer decisions, that must be below 0.

        Such a piece is written k + ⌊c⌋ + 1 ≤ 0, which keeps the boundary out of the relaxation.
        """
        if not (self._is_strict and self.is_local and self.is_fixed):
            return np.zeros(self.forms.count, dtype=bool)
        inputs, offsets = self.batch.decisions.inputs, self.forms.offsets
        kinds = (getattr(each, "attributes", {}) for each in inputs)
        flags = [True in (kind.get("integer"), kind.get("boolean")) for kind in kinds]
        is_integer = np.repeat([True, *flags], [1, *(each.size for each in inputs)])
        is_whole = is_integer[offsets.cols] & ((offsets.vals % 1 == 0) | (offsets.cols == 0))
        return np.bincount(offsets.rows[~is_whole], minlength=offsets.height) == 0

    def norms(self, v: Array) -> Array:
        return slope_norms(self.transport, self.forms.at(v)[0])

    @cached_property
    def _trials(self) -> list[Array]:
        noise = np.random.default_rng(0).uniform(0.5, 2, (2, len(self.origin) - 1))
        return [np.append(1.0, each) for each in noise]

    @cached_property
    def factors(self) -> Array:
        """Each piece's ‖aⱼ‖* at one decision."""
        return self.norms(self._trials[0])

    @cached_property
    def shares_a_norm(self) -> bool:
        """Whether ‖aⱼ‖* is ``factors[j]`` times one function of the decisions.

        It is if the slopes are the same up to a factor and the order and signs of their entries.
        """
        if self.is_fixed or (moving := self.factors > 0).sum() <= 1:
            return True
        size = self.transport.size
        for v in self._trials:
            gradients = self.transport.pull(self.forms.at(v)[0][moving, :size])
            shapes = np.sort(np.abs(gradients), axis=1) / self.factors[moving, None]
            if not np.allclose(shapes, shapes[0], rtol=_SAME, atol=0):
                return False
        return True

    @cached_property
    def plain(self) -> SampleRows:
        """With no move. A positive radius keeps the mass that is given up below α."""
        transport = replace(self.transport, radius=0.0, region=None)
        # Unless the decisions can leave only slopes on what does not move.
        moves_all = reaches_everywhere(self.transport) and self.data.shape[1] == transport.size
        is_strict = self.is_fixed or moves_all
        return SampleRows(
            weakref.proxy(self), transport, allowed_mass(self.alpha, is_strict=is_strict)
        )

    @cached_property
    def longest_move(self) -> float:
        """At least the distance t of the farthest sample that the worst case must move.

        The cost of moving α, with distances capped at t, rises in tᵖ at a rate of at least
        ``least_gap``; and a sample below a quantile is at least t less its excess away.
        """
        transport, longest = self.transport, np.inf
        if self.is_local:
            return transport.radius
        if gap := least_gap(self.weights, self.alpha):
            longest = transport.radius / gap ** (1 / transport.p)
        if self.is_fixed:
            excess = self.plain.table.max(axis=1) - self.plain.quantiles
            longest = min(longest, self.margin + float(ratio(excess, self.factors).max()))
        return longest

    @cached_property
    def meets_support(self) -> bool:
        """Whether the support can block a move that the constraint depends on."""
        transport, size = self.transport, self.transport.size
        if (region := transport.region) is None or region.is_discrete:
            return region is not None
        if transport.box:
            low, high = slope_ranges(self.forms, *self.batch.decisions.limits())
            lower, upper = np.isfinite(transport.hull) & transport.movable
            if not ((high[:, :size] > 0) & upper | (low[:, :size] < 0) & lower).any():
                return False
        if not self.is_fixed or self.longest_move == np.inf:
            return bool(transport.clearance(self.data).min() < self.longest_move)
        ways = transport.steepest(transport.pull(self.forms.at(self.origin)[0][:, :size]))
        steps = self.longest_move * transport.step(ways)
        return not all(region.contains(self.data[:, :size] + step).all() for step in steps)

    @cached_property
    def ceilings(self) -> Array | None:
        """The largest aⱼ·ξ on a box that is in the way, if each piece has one coordinate.

        The box then leaves a piece's distances as they are, unless it makes them all infinite.
        """
        region, slopes = self.transport.box, self.forms.at(self.origin)[0]
        if self.is_local or not (self.is_fixed and region and self.meets_support):
            return None
        if region.is_discrete or (np.count_nonzero(slopes, axis=1) != (self.factors > 0)).any():
            return None
        return region.maximise(slopes[:, : self.transport.size])[0]

    @property
    def is_blocked(self) -> bool:
        """Whether the support changes the distances in a way that no row here describes."""
        if self.is_local:
            return self.local.transport.radius < self.transport.radius
        return self.meets_support and self.ceilings is None

    @cached_property
    def local(self) -> SampleRows:
        """With moves up to ``margin``. That is the constraint for p = inf, or a relaxation.

        Where there is no closed form for the support, nothing moves.
        """
        transport = replace(self.transport, p=np.inf, radius=self.margin)
        if not self.meets_support:
            transport = replace(transport, region=None)
        elif not has_closed_suprema(transport):
            transport = replace(transport, radius=0.0, region=None)
        is_strict = not self.is_local and self.is_fixed and not self.meets_support
        return SampleRows(
            weakref.proxy(self), transport, allowed_mass(self.alpha, is_strict=is_strict)
        )

    @property
    def obstacle(self) -> str | None:
        """Why the relaxation with binaries is not the constraint itself."""
        if self.is_blocked:
            return "the support blocks some of the moves"
        if self.is_local:
            return None
        if self.transport.p != 1:
            return "an exact form is known for p = 1 and p = inf only"
        return None if self.shares_a_norm else "the rows' dual norms vary apart with the decisions"


def slope_ranges(forms: Forms, lower: Array, upper: Array) -> tuple[Array, Array]:
    """The least and the largest slopes, (pieces, columns), for decisions in a box."""
    slopes = forms.slopes
    ends = product(slopes.vals, lower[slopes.cols]), product(slopes.vals, upper[slopes.cols])
    low, high = (
        np.bincount(slopes.rows, pick(*ends), slopes.height).reshape(forms.count, -1)
        for pick in (np.minimum, np.maximum)
    )
    return low, high
