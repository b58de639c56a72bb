"""The algebra of a product of second-order cones. A linear inequality is one of size 1."""

from __future__ import annotations

import numpy as np

from wdro_cvx._backend.numerics import Array


class Cones:
    def __init__(self, sizes: Array) -> None:
        self.count, self.firsts = len(sizes), sizes.cumsum() - sizes
        self.identity = np.zeros(sizes.sum())
        self.identity[self.firsts] = 1
        self.rest = np.flatnonzero(self.identity == 0)  # the entries after each cone's first
        self.owners = np.arange(self.count).repeat(sizes)
        self._rest_owners = self.owners[self.rest]

    def _dot(self, u: Array, v: Array) -> Array:
        """Of each cone's later entries."""
        return np.bincount(self._rest_owners, u[self.rest] * v[self.rest], self.count)

    def _combined(self, firsts: Array, a: Array, u: Array, b: Array, v: Array) -> Array:
        """These first entries, then a·u + b·v with each cone's own a and b."""
        joined, rest, owners = np.empty(len(u)), self.rest, self._rest_owners
        joined[self.firsts], joined[rest] = firsts, a[owners] * u[rest] + b[owners] * v[rest]
        return joined

    def depths(self, u: Array) -> Array:
        """Each cone's least eigenvalue, u₀ − ‖u₁‖."""
        return u[self.firsts] - np.sqrt(self._dot(u, u))

    def sizes(self, u: Array) -> Array:
        """The root of each determinant, u₀² − ‖u₁‖²."""
        depths = self.depths(u)
        return np.sqrt(depths * (2 * u[self.firsts] - depths))

    def product(self, u: Array, v: Array) -> Array:
        u0, v0 = u[self.firsts], v[self.firsts]
        return self._combined(u0 * v0 + self._dot(u, v), v0, u, u0, v)

    def quotient(self, v: Array, u: Array) -> Array:
        """The x whose product with u is v."""
        u0 = u[self.firsts]
        firsts = (u0 * v[self.firsts] - self._dot(u, v)) / self.sizes(u) ** 2
        return self._combined(firsts, -firsts / u0, u, 1 / u0, v)

    def rotated(self, w: Array, v: Array, sign: float = 1.0) -> Array:
        """The hyperbolic rotation that takes the identity to w, of size 1; for −1, its inverse."""
        w0, v0, dot = w[self.firsts], v[self.firsts], sign * self._dot(w, v)
        return self._combined(w0 * v0 + dot, sign * (v0 + dot / (1 + w0)), w, np.ones(len(w0)), v)

    def scaling(self, s: Array, z: Array) -> tuple[Array, Array]:
        """η and w of Nesterov and Todd's W = η·(the rotation to w), which has Wz = W⁻¹s."""
        s_sizes, z_sizes = self.sizes(s), self.sizes(z)
        s, z = s / s_sizes[self.owners], z / z_sizes[self.owners]
        s0, z0 = s[self.firsts], z[self.firsts]
        factors = 1 / np.sqrt(2 * (1 + s0 * z0 + self._dot(s, z)))
        w = self._combined(s0, factors, s, -factors, z)
        w[self.firsts] = np.sqrt(1 + self._dot(w, w))
        return np.sqrt(s_sizes / z_sizes), w

    def longest_step(self, u: Array, direction: Array) -> float:
        """That stays in the cones from u, along the direction."""
        sizes = self.sizes(u)
        w = u / sizes[self.owners]
        speed = (-self.depths(self.rotated(w, direction, -1.0)) / sizes).max()
        return 1 / speed if speed > 0 else np.inf
