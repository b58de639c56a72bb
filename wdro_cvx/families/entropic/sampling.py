"""Gibbs distributions by importance sampling, from Gaussians fitted at their peaks.

Each block of rows has its own seed, so draws are made again rather than kept.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy.special import log_ndtr, logsumexp, ndtri_exp

from wdro_cvx._backend.numerics import Array, blocks, ratio
from wdro_cvx.families.entropic.gibbs import MAX_LISTED, Gibbs, Integrator, Patch
from wdro_cvx.families.entropic.profiles import PEAKS, SearchedProfile
from wdro_cvx.proof.model import Case

_TOTAL_DRAWS = 2**16  # by default, for all the rows of a group


@dataclass(frozen=True, eq=False)
class _Proposal:
    """For each row, an even mixture of Gaussians of one shape. A box cuts them off."""

    centres: Array  # (rows, PEAKS, k), whitened: a shift is a whitened point @ root
    root: Array
    limits: tuple[Array, Array] | None  # (rows, k), whitened

    def draw(self, rows: slice, draws: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Shifts (rows, draws, rank), and their log densities. Each half mirrors the other."""
        centres = self.centres[rows]
        count, _, size = centres.shape
        own = centres[:, np.arange(draws) % PEAKS]
        if self.limits is None:
            noise, masses = rng.normal(size=(count, draws // 2, size)), np.zeros(1)
            noise = np.concatenate([noise, -noise], axis=1)
        else:
            low, high = (side[rows, None] - centres for side in self.limits)
            uniform = rng.uniform(1e-12, 1 - 1e-12, (count, draws // 2, size))
            noise, masses = _truncated(low, high, np.concatenate([uniform, 1 - uniform], axis=1))
        points, first = own + noise, centres[:, :1]
        near, apart = points - first, centres - first
        squares = np.square(near).sum(axis=2)[..., None] - 2 * near @ apart.transpose(0, 2, 1)
        logs = -(squares + np.square(apart).sum(axis=2)[:, None]) / 2 - masses
        volume = np.linalg.slogdet(2 * np.pi * self.root @ self.root.T)[1] / 2
        return points @ self.root, logsumexp(logs, axis=2) - np.log(PEAKS) - volume


def _log_mass(low: Array, high: Array) -> Array:
    """Of the standard normal between two limits, accurate far into either tail."""
    is_right = low > -high
    near, far = log_ndtr(np.where(is_right, -low, high)), log_ndtr(np.where(is_right, -high, low))
    return near + np.log(-np.expm1(far - near))


def _truncated(low: Array, high: Array, uniform: Array) -> tuple[Array, Array]:
    """Standard normal draws between each peak's limits, and the log masses of those boxes."""
    signs, masses = np.where(low > -high, -1.0, 1.0), _log_mass(low, high)
    below, peaks = (
        log_ndtr(np.minimum(signs * low, signs * high)),
        np.arange(uniform.shape[1]) % PEAKS,
    )
    uniform = np.where(signs[:, peaks] > 0, uniform, 1 - uniform)
    draws = signs[:, peaks] * ndtri_exp(
        np.logaddexp(below[:, peaks], np.log(uniform) + masses[:, peaks])
    )
    return np.clip(draws, low[:, peaks], high[:, peaks]), masses.sum(axis=2)[:, None]


def _variance_of_sum(terms: Array) -> Array:
    """For each row. Rounds, each of one mirrored pair from every peak, are independent."""
    rounds = terms.reshape(len(terms), 2, -1, PEAKS).sum(axis=(1, 3))
    return rounds.var(axis=1, ddof=1) * rounds.shape[1]


class Sampler(Integrator):
    def prepare(self, case: Case, v: Array) -> tuple[float, float]:
        self._profile = SearchedProfile(self.goal, case, v, self.data, self.transport)
        self._inner = inner = self._profile.inner
        self._free = inner.transport.free & (inner.rooms[0][0] + inner.rooms[1][0] > 0)
        draws = self.smoothing.draws or int(np.clip(_TOTAL_DRAWS // len(self.data), 64, 4096))
        self._draws = -(-draws // (2 * PEAKS)) * 2 * PEAKS
        self._blocks = list(blocks(len(self.data), self._draws * self.data.shape[1], least=1))
        return self._profile.growth_rate, self._profile.slope_norm

    def _rng(self, rows: slice, purpose: int) -> np.random.Generator:
        """A final value gets fresh draws, not those that the decision was fitted to."""
        return np.random.default_rng(
            [self.smoothing.seed, rows.start, purpose, self.goal.prove, len(self.data)]
        )

    def _proposal(self, stiffness: float) -> _Proposal:
        inner, free, epsilon = self._inner, self._free, self.smoothing.epsilon
        peaks = self._profile.peaks(stiffness, epsilon)
        room = 2 * stiffness * np.eye(free.sum()) - self._mean_hessian(peaks[:, 0], stiffness)
        curvatures, axes = np.linalg.eigh(room)
        if self.transport.box:
            curvatures, axes = np.diag(room), np.eye(len(room))
        # Too wide a proposal wastes draws; too narrow a one hides its error.
        widths = np.sqrt(
            epsilon
            / np.clip(curvatures, 1e-6 * stiffness if self.growth_rate else stiffness / 10, None)
        )
        root, limits = (axes * widths).T @ np.eye(len(free))[free], None
        centres = peaks[:, :, free] @ axes / widths
        if self.transport.box:
            # At a side of the box, the density is the tail of a Gaussian centred beyond it.
            flat = peaks.reshape(-1, len(free))
            pull = (inner.slopes(inner.everyone.repeat(PEAKS), flat)[1] - 2 * stiffness * flat)[
                :, free
            ]
            limits = -inner.rooms[0][:, free] / widths, inner.rooms[1][:, free] / widths
            pull = np.nan_to_num(pull, posinf=0, neginf=0).reshape(centres.shape) * widths / epsilon
            is_held = (
                np.where(pull > 0, limits[1][:, None] - centres, centres - limits[0][:, None])
                < 1e-6
            )
            centres = centres + pull * is_held
        return _Proposal(centres, root, limits)

    def _mean_hessian(self, peaks: Array, stiffness: float) -> Array:
        """By differences as wide as the density, so that a kink counts as a curvature."""
        inner, free = self._inner, self._free
        rows = inner.everyone[:: len(peaks) // 64 + 1].repeat(free.sum())
        steps = np.tile(np.eye(len(free))[free], (len(rows) // free.sum(), 1))
        steps *= np.sqrt(self.smoothing.variance(stiffness))
        ends = [inner.confine(rows, peaks[rows] + sign * steps) for sign in (1, -1)]
        ahead, behind = (
            np.nan_to_num(inner.slopes(rows, end)[1], posinf=0, neginf=0) for end in ends
        )
        changes = (ahead - behind)[:, free].reshape(-1, free.sum(), free.sum()).sum(axis=0)
        spans = (ends[0] - ends[1])[:, free].reshape(-1, free.sum(), free.sum()).sum(axis=0)
        hessian = ratio(changes, np.diag(spans)[:, None])
        return (hessian + hessian.T) / 2

    def _is_inside(self, rows: slice, shifts: Array) -> Array:
        owners = self._inner.everyone[rows].repeat(shifts.shape[1])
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
        hits = []
        for rows in self._blocks:
            shape = (rows.stop - rows.start, 4 * self._draws, len(free))
            hits.append(
                self._is_inside(rows, self._rng(rows, 1).normal(0, sigma, shape)).sum(axis=1)
            )
        counts = np.concatenate(hits) + 0.5  # the half takes the bias out of the logarithm
        return whole + np.log(counts / (4 * self._draws + 0.5)), 1 / counts - 1 / (
            4 * self._draws + 0.5
        )

    def maximise(self, multiplier: float) -> Gibbs:
        epsilon, stiffness = self.smoothing.epsilon, multiplier + self.smoothing.spring
        proposal, count = self._proposal(stiffness), len(self.data)
        totals, mean_loss, cost, cost_variance = np.empty((4, count))
        shares = np.empty((count, self._draws))
        for rows in self._blocks:
            shifts, logs, inside = self._drawn(proposal, rows)
            losses, costs = np.zeros(logs.shape), np.square(shifts).sum(axis=2)
            losses[inside] = self._inner.values(rows.start + inside.nonzero()[0], shifts[inside])
            logs = np.where(inside, (losses - stiffness * costs) / epsilon - logs, -np.inf)
            totals[rows] = logsumexp(logs, axis=1)
            own = np.exp(logs - totals[rows, None])
            shares[rows] = own = own / own.sum(axis=1, keepdims=True)
            mean_loss[rows] = (own * np.where(own > 0, losses, 0)).sum(axis=1)
            cost[rows] = (own * costs).sum(axis=1)
            cost_variance[rows] = _variance_of_sum(own * (costs - cost[rows, None]))
        variance = _variance_of_sum(shares)
        unbiased = totals - np.log(self._draws) + variance / 2  # the log of a mean lies below
        patches = partial(self._patches, proposal, shares)
        return replace(
            Gibbs.of(epsilon * (unbiased - self._prior[0]), mean_loss, cost, multiplier, patches),
            proven=False,
            variance=epsilon**2 * (variance + self._prior[1]),
            cost_variance=cost_variance,
            effective=1 / np.square(shares).sum(axis=1),
        )

    def _drawn(self, proposal: _Proposal, rows: slice) -> tuple[Array, Array, Array]:
        shifts, logs = proposal.draw(rows, self._draws, self._rng(rows, 0))
        inside = self._is_inside(rows, shifts)
        # A row with no draw inside keeps its peak. Its effective size of 1 brings the warning.
        lost = ~inside.any(axis=1)
        shifts[lost, 0], inside[lost, 0] = proposal.centres[rows][lost, 0] @ proposal.root, True
        return shifts, logs, inside

    def _patches(self, proposal: _Proposal, shares: Array) -> list[Patch]:
        kept = max(MAX_LISTED // self.data.size, 2) if self.goal.prove else self._draws

        def patch(rows: slice) -> Patch:
            own, shrink = shares[rows], 1.0
            if kept < self._draws:  # too many to list: resample, then pull back within the cost
                ticks = np.floor(np.cumsum(own, axis=1) * kept + 0.5)
                few = np.diff(ticks, axis=1, prepend=0) / kept
                costs = np.square(self._drawn(proposal, rows)[0]).sum(axis=2)
                own, shrink = few, min(np.sqrt((own * costs).sum() / (few * costs).sum()), 1.0)
            used = own > 1e-14
            return Patch(
                rows.start + used.nonzero()[0],
                own[used],
                lambda: shrink * self._drawn(proposal, rows)[0][used],
            )

        return [patch(rows) for rows in self._blocks]
