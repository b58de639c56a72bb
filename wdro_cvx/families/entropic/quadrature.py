"""Gibbs distributions by quadrature: along a loss's one form, or in one or two dimensions."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from wdro_cvx._backend.numerics import Array, blocks
from wdro_cvx.families.entropic.gibbs import Gibbs, Integrator, WeightedShifts
from wdro_cvx.families.entropic.profiles import LinkProfile, OneForm, Profile, SearchedProfile
from wdro_cvx.families.entropic.rules import LogDensity, Nodes, adaptive, nearly_gaussian
from wdro_cvx.families.general.inner_problem import right_inverse
from wdro_cvx.proof.model import Case

_TOLERANCES = {1: 1e-8, 2: 1e-6}  # on the coarser of two rules, by dimension
_ROWS = {1: 2048, 2: 4}  # integrated together, which bounds the memory
_LATE_TOLERANCE = 0.1  # past the deadline; the finer rule is far better than that
_ROUNDING = 1e-14  # of the log density
_CLEAR = 20  # widths from the support's boundary, at which a Gaussian rule cannot feel it
_CURVATURES = (0.1, 100)  # limits on that of the log density, in widths, for the Gaussian rule


class Quadrature(Integrator):
    """The shift is t @ axes, plus a Gaussian in the directions that the loss does not see."""

    def prepare(self, case: Case, v: Array) -> tuple[float, float]:
        transport, structure = self.transport, case.structure
        self._axes, rate = np.eye(transport.rank)[transport.free], 0.0
        if isinstance(structure, OneForm):
            gradient = transport.pull(structure.form.at(v)[0][0, : transport.size])
            rate = float(np.linalg.norm(gradient))
            self._axes = gradient[None] / rate if rate else self._axes[:1]
        self._unseen = int(transport.free.sum()) - len(self._axes)
        self._steps = transport.step(self._axes)
        self._profile: Profile
        if isinstance(structure, OneForm) and structure.link:
            self._profile = LinkProfile(structure.link, v, self.data, rate)
        else:
            reduced = replace(transport, scale=self._steps.T)
            self._profile = SearchedProfile(self.options, case, v, self.data, reduced)
        return self._profile.growth_rate, self._profile.slope_norm

    def maximise(self, multiplier: float) -> Gibbs:
        smoothing, count = self.smoothing, len(self.data)
        stiffness = multiplier + smoothing.prior_stiffness

        def density(rows: Array, points: Array) -> Array:
            cost = np.square(points).sum(axis=1)
            return (self._profile.values(rows, points) - stiffness * cost) / smoothing.epsilon

        variance = float(smoothing.variance(stiffness))
        modes = self._profile.modes(stiffness, smoothing.epsilon)
        nodes = self._integrate(density, modes, np.sqrt(variance))
        totals = nodes.totals(count)
        shares = np.exp(nodes.logs - totals[nodes.owners])
        shares /= np.bincount(nodes.owners, shares)[nodes.owners]
        losses = self._profile.values(nodes.owners, nodes.points)
        cost = np.bincount(nodes.owners, shares * np.square(nodes.points).sum(axis=1))
        bound = smoothing.epsilon * (totals - self._prior_totals)
        moves = Gibbs.of(
            bound + self._unseen * smoothing.gaussian_gain(stiffness),
            np.bincount(nodes.owners, shares * losses),
            cost + self._unseen * variance,
            multiplier,
            partial(self._parts, nodes, shares, variance),
        )
        return replace(moves, proven=False)  # two rules agreeing is an estimate of the error

    @cached_property
    def _prior_totals(self) -> Array | float:
        sigma, size = self.smoothing.sigma, len(self._axes)
        if self.transport.region is None:
            return size * np.log(np.sqrt(2 * np.pi) * sigma)

        def density(rows: Array, points: Array) -> Array:
            return -np.square(points / sigma).sum(axis=1) / 2

        modes = np.zeros((len(self.data), 1, size))
        return self._integrate(density, modes, sigma).totals(len(self.data))

    def _parts(self, nodes: Nodes, shares: Array, variance: float) -> list[WeightedShifts]:
        def shifts(part: slice, sign: float) -> Array:
            """The unseen directions get opposite pairs of draws, with the Gaussian's mean cost."""
            seen = nodes.points[part] @ self._axes
            if not sign:
                return seen
            noise = np.random.default_rng([self.smoothing.seed, part.start]).normal(size=seen.shape)
            noise -= noise @ self._axes.T @ self._axes
            lengths = np.linalg.norm(noise, axis=1, keepdims=True)
            return seen + sign * noise * np.sqrt(self._unseen * variance) / lengths

        # A cut needs only their mean, in which the loss's gradient in the decisions is affine.
        signs = (1.0, -1.0) if self._unseen and self.options.prove else (0.0,)
        return [
            WeightedShifts(
                nodes.owners[part], shares[part] / len(signs), partial(shifts, part, sign)
            )
            for part in blocks(len(shares), self.data.shape[1])
            for sign in signs
        ]

    @np.errstate(all="ignore")
    def _integrate(self, density: LogDensity, modes: Array, width: float) -> Nodes:
        count, _, size = modes.shape
        every, highest = np.arange(count), modes[:, 0]
        heights = density(every, highest)
        tolerance = _TOLERANCES[size] + _ROUNDING * np.abs(heights)
        is_plain = (modes == modes[:, :1]).all(axis=(1, 2))
        if self.transport.region is not None:
            reduced = replace(self.transport, scale=self._steps.T)
            is_plain &= reduced.clearance(reduced.moved(self.data, highest)) > _CLEAR * width
        parts, rows = [], np.flatnonzero(is_plain)
        if len(rows):
            sides = [
                [density(rows, highest[rows] + s * width * e) for e in np.eye(size)]
                for s in (1, -1)
            ]
            curvatures = np.clip(2 * heights[rows] - np.sum(sides, axis=0), *_CURVATURES).T
            own = _restricted(density, rows)
            nodes, agrees = nearly_gaussian(
                own, highest[rows], width / np.sqrt(curvatures), tolerance[rows]
            )
            parts.append(replace(nodes, owners=rows[nodes.owners]).take(agrees[nodes.owners]))
            is_plain[rows] = agrees
        left = np.flatnonzero(~is_plain)
        for start in range(0, len(left), _ROWS[size]):
            rows = left[start : start + _ROWS[size]]
            starts = self.data[rows, : self.transport.size]
            if self.options.is_late:
                tolerance = np.maximum(tolerance, _LATE_TOLERANCE)
            nodes = self._nested(
                _restricted(density, rows), starts, modes[rows], width, tolerance[rows]
            )
            parts.append(replace(nodes, owners=rows[nodes.owners]))
        return Nodes.join(parts)

    def _nested(
        self, density: LogDensity, starts: Array, modes: Array, width: float, tolerance: Array
    ) -> Nodes:
        """Adaptively along the last axis, and in two dimensions, adaptively across those lines."""
        if len(self._axes) == 1:
            return adaptive(density, modes[:, :, 0], width, self._chord(starts), tolerance)

        def lines(places: Array, firsts: Array) -> Nodes:
            def along(own: Array, seconds: Array) -> Array:
                return density(places[own], np.hstack([firsts[own], seconds]))

            limits = self._chord(starts[places] + firsts * self._steps[0])
            return adaptive(along, modes[places, :, 1], width, limits, tolerance[places] / 10)

        def across(places: Array, firsts: Array) -> Array:
            return lines(places, firsts).totals(len(places))

        outer = adaptive(across, modes[:, :, 0], width, self._projection(starts), tolerance)
        inner = lines(outer.owners, outer.points)
        weights = outer.logs - inner.totals(len(outer.owners))
        points = np.hstack([outer.points[inner.owners], inner.points])
        return Nodes(outer.owners[inner.owners], points, inner.logs + weights[inner.owners])

    def _chord(self, starts: Array) -> tuple[Array, Array]:
        """The range of the last coordinate within the support; none if the line misses it."""
        region, endless = self.transport.inequalities, np.full(len(starts), np.inf)
        if region is None:
            return -endless, endless
        low, high = region.chord(starts, self._steps[-1])
        return np.where(low <= high, low, 0), np.where(low <= high, high, 0)

    def _projection(self, starts: Array) -> tuple[Array, Array]:
        """A range that holds the first coordinate of every point of the support."""
        region, coordinate = self.transport.region, right_inverse(self._steps.T)[0]
        low, high = (
            (-region.support_function(-coordinate), region.support_function(coordinate))
            if region
            else (-np.inf, np.inf)
        )
        return low - starts @ coordinate, high - starts @ coordinate


def _restricted(density: LogDensity, rows: Array) -> LogDensity:
    return lambda places, points: density(rows[places], points)
