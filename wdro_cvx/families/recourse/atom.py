"""The cost of a second stage, as a cvxpy atom."""

from __future__ import annotations

from typing import Any

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.cvxpy_internals import Atom, set_value
from wdro_cvx._backend.expressions import flat, leaves, replaced, show, value_of
from wdro_cvx._backend.linear import Linear
from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.draws import Draw
from wdro_cvx.ambiguity.inputs import order_by_name, read_array, row_names
from wdro_cvx.errors import InvalidInputError, UnsupportedLossError
from wdro_cvx.families.recourse.second_stage import SecondStage, dual_generators
from wdro_cvx.families.recourse.template import Template, is_fixed
from wdro_cvx.losses.functions import Maximum
from wdro_cvx.losses.graph import GraphBuilder

_FEW_VERTICES = 256  # a maximum of this many pieces is solved faster than they are generated
_ONE = np.ones(1)


class Recourse(Atom):
    """What :func:`recourse` returns. Its arguments are the slots of its template."""

    def __init__(self, *slots_then_template: Any) -> None:
        *slots, self._template = slots_then_template
        super().__init__(*slots)

    def solve(self, draw: Any, *, y: Any = None) -> float:
        """The least cost for one outcome, at the first stage's current values.

        The second stage's variables get their values. If there are none that meet its constraints,
        they get None and the cost is inf.

        :param draw: A value of ``ball.xi``.
        :param y: Its label, if the second stage uses ``ball.y``.
        """
        known = {}
        for leaf in leaves(self):
            if isinstance(leaf, Draw):
                known[id(leaf)] = cp.Constant(_read_draw(leaf, y if leaf.is_label else draw))
            elif value_of(leaf) is None:
                raise InvalidInputError(
                    f"{leaf.name()} has no value: solve the first stage first, or set its .value."
                )
        cost, values = self._solved([value_of(replaced(slot, known)) for slot in self.args])
        for variable, value in zip(self._template.variables, values, strict=True):
            set_value(variable, value if np.isfinite(cost) else None)
        return cost

    def numeric(self, values: list[Any]) -> float:
        return self._solved(values)[0]

    def _solved(self, values: list[Any]) -> tuple[float, list[Array]]:
        """The solution of our linear program, and what cvxpy makes of the cost there."""
        template, entries = self._template, [flat(value) for value in values]
        if not all(np.isfinite(each).all() for each in entries):
            return np.nan, [np.zeros(0)] * len(template.variables)
        pairs = list(zip(map(is_fixed, self.args), entries, strict=True))
        stage = template.compile(
            [Linear.constant(each) if fixed else None for fixed, each in pairs]
        )
        slots = np.concatenate([_ONE, *(each for fixed, each in pairs if not fixed)])
        terms = np.abs(stage.sides.matrix(len(slots))) @ np.abs(slots)
        found = stage.rows.programs(stage.costs(slots)).solve(stage.sides(slots)[None], terms[None])
        ends = np.cumsum([variable.size for variable in template.variables])
        pieces = zip(template.variables, np.split(found.primal[0], ends), strict=False)
        solution = {id(each): piece.reshape(each.shape, order="F") for each, piece in pieces}
        if not np.isfinite(found.values[0]):
            return float(found.values[0]), list(solution.values())
        cost = template.filled(dict(enumerate(map(cp.Constant, values))))[0]
        cost = replaced(cost, {key: cp.Constant(value) for key, value in solution.items()})
        return float(flat(value_of(cost))[0]), list(solution.values())

    def get_data(self) -> list[Template]:
        return [self._template]  # without it, cvxpy takes two with the same slots for one

    def name(self) -> str:
        return f"recourse({show(self._template.parts[0])}, ...)"

    def shape_from_args(self) -> tuple[()]:
        return ()

    def sign_from_args(self) -> tuple[bool, bool]:
        return False, False

    def is_atom_convex(self) -> bool:
        return True

    def is_atom_concave(self) -> bool:
        return False

    def is_incr(self, idx: int) -> bool:
        """Whether the problem stays convex with any convex function in that slot."""
        return self._allows(idx, cp.maximum)

    def is_decr(self, idx: int) -> bool:
        return self._allows(idx, cp.minimum)

    def _allows(self, idx: int, atom: Any) -> bool:
        shape = self.args[idx].shape
        trial = atom(cp.Variable(shape), cp.Variable(shape))
        return not self._template.nonconvex_parts({idx: trial})

    def _grad(self, values: list[Any]) -> list[None]:
        return [None] * len(values)


def _read_draw(leaf: Draw, value: Any) -> Array:
    name = "y" if leaf.is_label else "draw"
    if value is None:
        raise InvalidInputError(f"The second stage uses {leaf!r}: pass {name}.")
    array = read_array(value, name)
    if array.size != leaf.size or (array.ndim > 1 and array.shape != leaf.shape):
        raise InvalidInputError(f"{name} must have shape {leaf.shape}, not {array.shape}.")
    if array.ndim == 1:
        array = array[order_by_name(row_names(value), leaf.names, name)]
    return array.reshape(leaf.shape)


def translate_recourse(builder: GraphBuilder, node: Recourse, args: list[Linear]) -> Linear:
    """A second stage with few dual vertices is a plain maximum, which any family may take."""
    stage = node._template.compile([arg if arg.is_constant else None for arg in args])
    slots = Linear.stack([Linear.constant(_ONE), *(arg for arg in args if not arg.is_constant)])
    sides, costs, offset = (x.substitute(slots) for x in (stage.sides, stage.costs, stage.offset))
    programs = stage.rows.programs(costs(_ONE) if costs.is_constant else np.zeros(costs.height))
    if costs.is_constant:
        zeros = np.zeros((1, sides.height))
        if programs.solve(zeros, zeros).values[0] == -np.inf:
            raise UnsupportedLossError(
                f"The second stage {show(node)} is unbounded below wherever it is feasible. "
                "Bound its variables, or declare them nonneg."
            )
        if generators := dual_generators(programs):
            vertices, limits = generators[0], sides.times(generators[1].T)
            is_complete = limits.is_constant and (limits.vals <= 0).all()
            if is_complete and 0 < len(vertices) <= _FEW_VERTICES:
                return builder.apply(Maximum(len(vertices)), sides.times(vertices.T)) + offset
    plus, minus = (
        Linear(sides.height, sides.rows[own], sides.cols[own], sides.vals[own])
        for own in (sides.vals > 0, sides.vals < 0)
    )
    return builder.apply(SecondStage(programs), Linear.stack([plus, minus, costs])) + offset
