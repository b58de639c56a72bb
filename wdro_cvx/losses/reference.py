"""cvxpy's own values of a loss, against which what was recognised is checked.

The samples alone would not show a wrong piece or slope that only a worst case reaches, so most of
the points lie far from them.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from wdro_cvx._backend.expressions import evaluate, flat, value_of
from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.losses.expression import ParsedLoss, Uses

_DISTANCES = np.array([0.3, 30.0, -30.0])  # from a sample, in units of the samples' spread
#: Two values agree if a relative error of this size in each operation explains their difference.
_ERROR = 1e-9
_CANCELLATION = 1e-12
_PERTURBATIONS = 4  # one alone could cancel by chance


def _irregular(count: int, phase: float) -> Array:
    """Numbers of either sign, of sizes from 0.5 to 1.5, with no pattern that a loss could share."""
    waves = np.sin(phase + 7.0 * np.arange(1, count + 1) ** 1.5)
    return waves + np.copysign(0.5, waves)


class Reference:
    """A decision vector ``v`` and a few rows of ``data``, with cvxpy's value of the loss there."""

    def __init__(
        self, parsed: ParsedLoss, transport: Transport, samples: Array, label: Array | None
    ) -> None:
        self._parsed, self._label = parsed, label
        self.data = samples[[0, len(samples) // 2, -1]]
        points = self.data[:, : transport.size]
        spread = np.ptp(points, axis=0)
        spread = np.where(spread > 0, spread, np.abs(points[0]))
        points += np.outer(_DISTANCES, np.where(spread > 0, spread, 1) * _irregular(len(spread), 1))
        # The translation may rest on the signs of ξ and of the decisions.
        if parsed.xi.is_nonneg() or parsed.xi.is_nonpos():
            np.clip(points, *transport.hull, out=points)
        low, high = parsed.decisions.limits()
        v = _irregular(len(low), 2)
        self.v = np.clip(np.where((v < low) | (v > high), -v, v), low, high)
        self._values = self._evaluate(lambda value: value)

    @np.errstate(all="ignore")
    def _evaluate(self, perturbed: Callable[[Any], Any]) -> Array:
        """(entries of the loss, rows)."""
        parsed, size = self._parsed, self._parsed.xi.size
        known = {id(node): value_of(node) for node in parsed.nodes if not parsed.uses(node)}
        for each in parsed.decisions.inputs:
            known[id(each)] = self.v[parsed.decisions.columns(each)].reshape(each.shape, order="F")
        atoms, results = [node for node in parsed.nodes if parsed.children(node)], list[Array]()
        for row in self.data:
            known[id(parsed.xi)] = perturbed(row[:size].reshape(parsed.xi.shape))
            if parsed.y is not None and parsed.uses_labels:
                label = row[size:] if self._label is None else self._label
                known[id(parsed.y)] = label.reshape(parsed.y.shape)
            for node in atoms:
                if not results or parsed.uses(node) != Uses.DECISION:
                    known[id(node)] = perturbed(evaluate(node, known))
            results.append(flat(known[id(parsed.loss)]))
        return np.column_stack(results)

    @cached_property
    def _rounding(self) -> Array:
        """How far errors in each operation move the values: it allows for any cancellation."""
        rng = np.random.default_rng(0)

        def perturbed(value: Any) -> Any:
            return value * (1 + _ERROR * rng.normal(size=np.shape(value)))

        trials = [self._evaluate(perturbed) for _ in range(_PERTURBATIONS)]
        return np.abs(np.subtract(trials, self._values)).max(axis=0)

    @np.errstate(all="ignore")
    def agrees(self, losses: Callable[[Array, Array], Array], entry: Any = slice(None)) -> bool:
        """Whether a function of v and the data is the loss, or this entry of it.

        Outside an atom's domain cvxpy's value means nothing, so only finite ones are compared.
        """
        values = self._values[entry]
        errors = np.abs(losses(self.v, self.data) - values)
        # Our own terms may cancel where cvxpy's do not; the other points tell their size.
        largest = np.abs(np.nan_to_num(values, posinf=0, neginf=0)).max(axis=-1, keepdims=True)
        differs = np.isfinite(errors) & (errors > _ERROR * np.abs(values) + _CANCELLATION * largest)
        return not differs.any() or not (differs & (errors > self._rounding[entry])).any()
