"""A concave piece as a conic program in one row of data.

Each function's output becomes a variable t, with t ≤ h(x) if h is concave and t ≥ h(x) if it is
convex. The piece is then the maximum of a linear function of them (Grant and Boyd 2008).
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array
from wdro_cvx._backend.program import Program
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.families.concave.atoms import Atom, curvature_of, slopes_at_infinity
from wdro_cvx.losses.conic import bound_by_cones
from wdro_cvx.losses.functions import Curve, LogSumExp, Maximum
from wdro_cvx.losses.graph import Graph

_ONE = np.ones(1)
_PROBES = 64  # points near the samples, at which sizes are measured


@dataclass(frozen=True, eq=False)
class Hypograph:
    """A program over [1 | a row of data | auxiliary entries]."""

    program: Program
    columns: int
    state: Linear  # the graph's
    #: If they were asked for, the layers' inputs are entries too, tied to the state by these rows,
    #: which the program does not hold. Their duals are the slopes of each function.
    ties: Linear
    tie_units: Array

    def split(self, rows: Linear, data: Array) -> tuple[Array, Linear, Linear]:
        """Some rows split into their constants on each row of data, and two maps of the rest."""
        is_fixed, is_data = rows.cols <= self.columns, rows.cols > 0

        def part(kept: Array, start: int) -> Linear:
            return Linear(rows.height, rows.rows[kept], rows.cols[kept] - start, rows.vals[kept])

        points = np.column_stack([np.ones(len(data)), data])
        constants = points @ part(is_fixed, 0).matrix(1 + self.columns).T
        return constants, part(is_fixed & is_data, 1), part(~is_fixed, 1 + self.columns)

    @property
    def auxiliaries(self) -> int:
        return self.program.width - 1 - self.columns


def block_diagonal(rows: Linear, width: int, count: int) -> Linear:
    """Copies of a map of ``width`` entries, each on the next so many."""
    copies = np.arange(count)[:, None]
    places = (copies * rows.height + rows.rows).ravel(), (copies * width + rows.cols).ravel()
    return Linear(count * rows.height, *places, np.tile(rows.vals, count))


def hypograph(
    graph: Graph, data: Array, transport: Transport, *, tied: bool = False, recession: bool = False
) -> Hypograph:
    """With ``recession``, of the piece's limit at infinity, once its constants are left out."""
    program = Program(1 + graph.columns)
    state = Linear.coordinates(np.arange(program.width)).place(
        np.arange(program.width), graph.width
    )
    ties, tie_units = [], [np.zeros(0)]
    for layer, x in zip(graph.layers, graph.forward(_ONE, _near(data, transport))[1], strict=True):
        with np.errstate(all="ignore"):
            units, unit = _sizes(x), _sizes(layer.function.value(x))
        inputs = layer.inputs.substitute(state)
        if tied:
            entries = program.new(inputs.height)
            ties.append(entries - inputs * (1 / units))
            tie_units.append(units.ravel())
            inputs = entries * units
        bound = _recession_bound if recession else bound_by_cones
        outputs = bound(program, layer.function, inputs, units, unit)
        state += outputs.place(layer.outputs, graph.width)
    return Hypograph(program, graph.columns, state, Linear.stack(ties), np.concatenate(tie_units))


def _near(data: Array, transport: Transport) -> Array:
    """Some samples, half of them moved by the radius, so that a size is seldom 0."""
    rows = data[np.linspace(0, len(data) - 1, _PROBES).astype(int)]
    rays = transport.steepest(np.random.default_rng(0).normal(size=(_PROBES, transport.rank)))
    rays[::2] = 0
    return transport.moved(rows, transport.confine(rows, transport.radius * rays))


def _sizes(values: Array) -> Array:
    """The mean size along the last axis, of the values that are finite; 1 if they are all 0."""
    is_finite = np.isfinite(values)
    totals = np.abs(np.where(is_finite, values, 0)).sum(axis=-1)
    return np.where(totals > 0, totals / np.maximum(is_finite.sum(axis=-1), 1), 1.0)


def _recession_bound(program: Program, atom: Atom, x: Linear, units: Array, unit: Array) -> Linear:
    """As ``bound_by_cones``, for the limit of h(sx)/s as s grows. That of a curve is two lines."""
    if not isinstance(atom, Curve):
        atom = Maximum(atom.arity) if isinstance(atom, LogSumExp) else atom
        return bound_by_cones(program, atom, x, units, unit)
    t, scaled, slopes = program.new(len(unit)), x * (1 / units), slopes_at_infinity(atom)
    for side, slope in zip((-1.0, 1.0), slopes, strict=True):
        if np.isfinite(slope):
            program.nonpositive((t - scaled * (slope * units[:, 0] / unit)) * curvature_of(atom))
        else:
            program.nonpositive(scaled * side)
    if np.isinf(slopes).all():
        program.nonpositive(t * curvature_of(atom))
    return t * unit
