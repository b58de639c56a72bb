"""Gibbs distributions by importance sampling, from Gaussians fitted at their modes.

Each block of rows has its own seed, so draws are made again rather than kept.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy.special import log_ndtr, logsumexp, ndtri_exp, softmax

from wdro_cvx._backend.numerics import Array, blocks, ratio
from wdro_cvx.families.entropic.gibbs import MAX_LISTED, Gibbs, Integrator, WeightedShifts
from wdro_cvx.families.entropic.profiles import MODES, SearchedProfile
from wdro_cvx.proof.model import Case

_TOTAL_DRAWS = 2**16  # by default, for all the rows of a group
_DRAWS_EACH = (64, 4096)  # and its limits for each row
MIN_DRAWS = 16  # two rounds, the fewest that have a variance; past the deadline, a row gets these
_PRIOR_DRAWS = 4  # times as many for the prior's mass in the support: they need no loss
_HESSIAN_ROWS = 64
# The proposal's curvature is at least this share of the stiffness. Only a loss that grows as fast
# as the cost can really flatten the density.
_LEAST_CURVATURE = {True: 1e-6, False: 0.1}
_ON_SIDE = 1e-6  # widths from a side of the box
_TAIL = 1e-12  # uniform draws keep this far from 0 and 1, whose quantiles are infinite
_WEIGHTLESS = 1e-14  # a draw with a smaller share is not listed


@dataclass(frozen=True, eq=False)
class _Proposal:
    """For each row, an even mixture of Gaussians of one shape. A box cuts them off."""

    centres: Array  # (rows, MODES, k), whitened: a shift is a whitened point @ root
    root: Array
    limits: tuple[Array, Array] | None  # (rows, k), whitened

    def draw(self, rows: slice, draws: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Shifts (rows, draws, rank), and their log densities. Each half mirrors the other."""
        centres = self.centres[rows]
        count, _, size = centres.shape
        own = centres[:, np.arange(draws) % MODES]
        if self.limits is None:
            noise, masses = rng.normal(size=(count, draws // 2, size)), np.zeros(1)
            noise = np.concatenate([noise, -noise], axis=1)
        else:
            low, high = (side[rows, None] - centres for side in self.limits)
            uniform = rng.uniform(_TAIL, 1 - _TAIL, (count, draws // 2, size))
            noise, masses = _truncated(low, high, np.concatenate([uniform, 1 - uniform], axis=1))
        points, first = own + noise, centres[:, :1]
        near, apart = points - first, centres - first
        squares = np.square(near).sum(axis=2)[..., None] - 2 * near @ apart.transpose(0, 2, 1)
        logs = -(squares + np.square(apart).sum(axis=2)[:, None]) / 2 - masses
        volume = np.linalg.slogdet(2 * np.pi * self.root @ self.root.T)[1] / 2
        return points @ self.root, logsumexp(logs, axis=2) - np.log(MODES) - volume


def _log_mass(low: Array, high: Array) -> Array:
    """Of the standard normal between two limits, accurate far into either tail."""
    is_right = low > -high
    near, far = log_ndtr(np.where(is_right, -low, high)), log_ndtr(np.where(is_right, -high, low))
    return near + np.log(-np.expm1(far - near))


def _truncated(low: Array, high: Array, uniform: Array) -> tuple[Array, Array]:
    """Standard normal draws between each mode's limits, and the log masses of those boxes.

    ``scipy.stats.truncnorm`` takes four times as long, as it finds the masses again for each draw.
    """
    signs, masses = np.where(low > -high, -1.0, 1.0), _log_mass(low, high)
    below, modes = (
        log_ndtr(np.minimum(signs * low, signs * high)),
        np.arange(uniform.shape[1]) % MODES,
    )
    uniform = np.where(signs[:, modes] > 0, uniform, 1 - uniform)
    draws = signs[:, modes] * ndtri_exp(
        np.logaddexp(below[:, modes], np.log(uniform) + masses[:, modes])
    )
    return np.clip(draws, low[:, modes], high[:, modes]), masses.sum(axis=2)[:, None]


def _variance_of_sum(terms: Array) -> Array:
    """For each row. Rounds, each of one mirrored pair from every mode, are independent."""
    rounds = terms.reshape(len(terms), 2, -1, MODES).sum(axis=(1, 3))
    return rounds.var(axis=1, ddof=1) * rounds.shape[1]


class Sampler(Integrator):
    def prepare(self, case: Case, v: Array) -> tuple[float, float]:
        self._profile = SearchedProfile(self.options, case, v, self.data, self.transport)
        self._inner = inner = self._profile.inner
        self._free = inner.transport.free & (inner.rooms[0][0] + inner.rooms[1][0] > 0)
        draws = self.smoothing.draws or int(np.clip(_TOTAL_DRAWS // len(self.data), *_DRAWS_EACH))
        self._draws = -(-draws // (2 * MODES)) * 2 * MODES
        self._blocks = list(blocks(len(self.data), self._draws * self.data.shape[1], least=1))
        return self._profile.growth_rate, self._profile.slope_norm

    def _rng(self, rows: slice, purpose: int) -> np.random.Generator:
        """A final value gets fresh draws, not those that the decision was fitted to."""
        return np.random.default_rng(
            [self.smoothing.seed, rows.start, purpose, self.options.prove, len(self.data)]
        )

    def _proposal(self, stiffness: float) -> _Proposal:
        inner, free, epsilon = self._inner, self._free, self.smoothing.epsilon
        modes = self._profile.modes(stiffness, epsilon)
        room = 2 * stiffness * np.eye(free.sum()) - self._mean_hessian(modes[:, 0], stiffness)
        curvatures, axes = np.linalg.eigh(room)
        if self.transport.box:
            curvatures, axes = np.diag(room), np.eye(len(room))
        # Too wide a proposal wastes draws; too narrow a one hides its error.
        least = _LEAST_CURVATURE[self.growth_rate > 0] * stiffness
        widths = np.sqrt(epsilon / np.maximum(curvatures, least))
        root, limits = (axes * widths).T @ np.eye(len(free))[free], None
        centres = modes[:, :, free] @ axes / widths
        if self.transport.box:
            # At a side of the box, the density is the tail of a Gaussian centred beyond it.
            flat = modes.reshape(-1, len(free))
            slopes = inner.gradients(inner.all_rows.repeat(MODES), flat)[1] - 2 * stiffness * flat
            limits = -inner.rooms[0][:, free] / widths, inner.rooms[1][:, free] / widths
            slopes = np.nan_to_num(slopes[:, free], posinf=0, neginf=0).reshape(centres.shape)
            rooms = np.where(slopes > 0, limits[1][:, None] - centres, centres - limits[0][:, None])
            centres = centres + slopes * widths / epsilon * (rooms < _ON_SIDE)
        return _Proposal(centres, root, limits)

    def _mean_hessian(self, modes: Array, stiffness: float) -> Array:
        """By differences as wide as the density, so that a kink counts as a curvature."""
        inner, free = self._inner, self._free
        rows = inner.all_rows[:: len(modes) // _HESSIAN_ROWS + 1].repeat(free.sum())
        steps = np.tile(np.eye(len(free))[free], (len(rows) // free.sum(), 1))
        steps *= np.sqrt(self.smoothing.variance(stiffness))
        ends = [inner.confine(rows, modes[rows] + sign * steps) for sign in (1, -1)]
        ahead, behind = (
            np.nan_to_num(inner.gradients(rows, end)[1], posinf=0, neginf=0) for end in ends
        )
        changes = (ahead - behind)[:, free].reshape(-1, free.sum(), free.sum()).sum(axis=0)
        spans = (ends[0] - ends[1])[:, free].reshape(-1, free.sum(), free.sum()).sum(axis=0)
        hessian = ratio(changes, np.diag(spans)[:, None])
        return (hessian + hessian.T) / 2

    def _is_inside(self, rows: slice, shifts: Array) -> Array:
        owners = self._inner.all_rows[rows].repeat(shifts.shape[1])
        if not self._inner.facets:
            return np.ones(shifts.shape[:2], dtype=bool)
        excess = self._inner.excess(owners, shifts.reshape(len(owners), -1))
        return np.reshape((excess <= 0).all(axis=1), shifts.shape[:2])

    @cached_property
    def _prior(self) -> tuple[Array | float, Array | float]:
        """The logarithm of the prior's integral over the support, and the variance of that."""
        sigma, inner, free = self.smoothing.sigma, self._inner, self._free
        whole = free.sum() * np.log(np.sqrt(2 * np.pi) * sigma)
        if not inner.facets:
            masses = _log_mass(-inner.rooms[0][:, free] / sigma, inner.rooms[1][:, free] / sigma)
            return whole + masses.sum(axis=1), 0.0
        hits, tries = np.full((2, len(self.data)), 0.5)  # the halves take the logarithm's bias out
        for rows in self._blocks:
            shape = (rows.stop - rows.start, _PRIOR_DRAWS * self._draws_now, len(free))
            shifts = self._rng(rows, 1).normal(0, sigma, shape)
            hits[rows] += self._is_inside(rows, shifts).sum(axis=1)
            tries[rows] += shape[1]
        return whole + np.log(hits / tries), 1 / hits - 1 / tries

    @property
    def _draws_now(self) -> int:
        """Fewer draws past the deadline are honest: the standard error shows them."""
        return MIN_DRAWS if self.options.is_late else self._draws

    def maximise(self, multiplier: float) -> Gibbs:
        epsilon, stiffness = self.smoothing.epsilon, multiplier + self.smoothing.prior_stiffness
        proposal, count = self._proposal(stiffness), len(self.data)
        totals, variance, effective, mean_loss, cost, cost_variance = np.empty((6, count))
        shares = []
        for rows in self._blocks:
            shifts, logs, inside = self._drawn(proposal, rows, self._draws_now)
            losses, costs = np.zeros(logs.shape), np.square(shifts).sum(axis=2)
            losses[inside] = self._inner.values(rows.start + inside.nonzero()[0], shifts[inside])
            logs = np.where(inside, (losses - stiffness * costs) / epsilon - logs, -np.inf)
            totals[rows] = logsumexp(logs, axis=1) - np.log(logs.shape[1])
            shares.append(own := softmax(logs, axis=1))
            variance[rows], effective[rows] = _variance_of_sum(own), 1 / np.square(own).sum(axis=1)
            mean_loss[rows] = (own * np.where(own > 0, losses, 0)).sum(axis=1)
            cost[rows] = (own * costs).sum(axis=1)
            cost_variance[rows] = _variance_of_sum(own * (costs - cost[rows, None]))
        unbiased = totals + variance / 2  # the log of a mean lies below
        parts = partial(self._parts, proposal, shares)
        return replace(
            Gibbs.of(epsilon * (unbiased - self._prior[0]), mean_loss, cost, multiplier, parts),
            proven=False,
            variance=epsilon**2 * (variance + self._prior[1]),
            cost_variance=cost_variance,
            effective=effective,
        )

    def _drawn(self, proposal: _Proposal, rows: slice, draws: int) -> tuple[Array, Array, Array]:
        shifts, logs = proposal.draw(rows, draws, self._rng(rows, 0))
        inside = self._is_inside(rows, shifts)
        # A row with no draw inside keeps its mode. Its effective size of 1 brings the warning.
        lost = ~inside.any(axis=1)
        shifts[lost, 0], inside[lost, 0] = proposal.centres[rows][lost, 0] @ proposal.root, True
        return shifts, logs, inside

    def _parts(self, proposal: _Proposal, shares: list[Array]) -> list[WeightedShifts]:
        kept = max(MAX_LISTED // self.data.size, 2) if self.options.prove else self._draws

        def part(rows: slice, own: Array) -> WeightedShifts:
            draws, shrink = own.shape[1], 1.0
            if kept < draws:  # too many to list: resample, then pull back within the cost
                ticks = np.floor(np.cumsum(own, axis=1) * kept + 0.5)
                few = np.diff(ticks, axis=1, prepend=0) / kept
                costs = np.square(self._drawn(proposal, rows, draws)[0]).sum(axis=2)
                own, shrink = few, min(np.sqrt((own * costs).sum() / (few * costs).sum()), 1.0)
            used = own > _WEIGHTLESS
            return WeightedShifts(
                rows.start + used.nonzero()[0],
                own[used],
                lambda: shrink * self._drawn(proposal, rows, draws)[0][used],
            )

        return list(map(part, self._blocks, shares))
