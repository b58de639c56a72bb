"""Second stages as cvxpy expressions."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.expressions import (
    PartialProblem,
    atom_name,
    inner_variables,
    leaves,
    replaced,
    show,
    walk,
)
from wdro_cvx.ambiguity.draws import Draw
from wdro_cvx.errors import InvalidInputError, UnsupportedLossError
from wdro_cvx.families.recourse.atom import Recourse
from wdro_cvx.families.recourse.template import Template, not_linear

# The sign with which a constraint's expression is at most 0; 0 if it must equal 0.
_SENSES = {"Inequality": 1, "NonPos": 1, "NonNeg": -1, "Equality": 0, "Zero": 0}
_LINEAR_ATTRIBUTES = {"nonneg", "nonpos", "pos", "neg", "bounds"}


def recourse(
    cost: cp.Expression, constraints: Iterable[cp.Constraint], *, variables: Iterable[cp.Variable]
) -> Recourse:
    """The least cost of a second stage, which is chosen once the draw is known.

    It is a loss like any other. ``.solve(draw)`` gives its decisions for one outcome.

    :param cost: Linear, or convex and piecewise linear, in ``variables``. ``ball.xi`` may multiply
        them.
    :param constraints: Inequalities and equalities of the same kind. ``ball.xi`` and the other
        decisions may stand on their right-hand sides, and multiply each other there.
    :param variables: The second stage's own, all continuous. Every other is of the first stage.
    """
    if isinstance(cost, int | float):
        cost = cp.Constant(cost)
    if not isinstance(cost, cp.Expression) or cost.size != 1:
        raise InvalidInputError(f"cost must be a scalar cvxpy expression, not {show(cost)}.")
    own = list({id(each): each for each in _listed(variables, cp.Variable, "variables")}.values())
    if not own:
        raise InvalidInputError("variables is empty: list the second stage's own variables.")
    inequalities = [row for each in own for row in _limits(each)]
    equalities: list[cp.Expression] = []
    for constraint in _listed(constraints, cp.Constraint, "constraints"):
        sense = _SENSES.get(type(constraint).__name__)
        if sense is None:
            raise UnsupportedLossError(
                f"The second stage has a {type(constraint).__name__} constraint, "
                f"{show(constraint)}. It must be a linear program, of inequalities and equalities."
            )
        rows = inequalities if sense else equalities
        rows.append(-constraint.expr if sense < 0 else constraint.expr)
    template = Template(cost, inequalities, equalities, own)
    for part in template.nonconvex_parts({}):
        raise not_linear(part)
    if not _has_draw(*template.slots):
        raise InvalidInputError(
            "The second stage does not use ball.xi, so it need not wait for the draw. Add its cost "
            "and its constraints to the problem itself."
        )
    return Recourse(*template.slots, template)


def with_recourse(loss: cp.Expression) -> cp.Expression:
    """The loss, with a second stage in place of each ``partial_optimize`` over the draw."""
    stages = {}
    for node in walk(loss):
        if isinstance(node, PartialProblem) and _has_draw(node):
            problem, own = node.args[0], inner_variables(node)
            cost = problem.objective.args[0]
            if atom_name(problem.objective) == "Minimize":
                stages[id(node)] = recourse(cost, problem.constraints, variables=own)
            else:
                stages[id(node)] = -recourse(-cost, problem.constraints, variables=own)
    return replaced(loss, stages) if stages else loss


def _has_draw(*roots: Any) -> bool:
    return any(isinstance(leaf, Draw) for leaf in leaves(*roots))


def _listed(items: Any, kind: type, name: str) -> list[Any]:
    is_many = isinstance(items, Iterable) and not isinstance(items, cp.Expression | str)
    listed = list(items) if is_many else [items]
    for item in (each for each in listed if not isinstance(each, kind)):
        raise InvalidInputError(f"{name} must be a list of cp.{kind.__name__}, not {show(item)}.")
    return listed


def _limits(variable: cp.Variable) -> list[cp.Expression]:
    """Its attributes, as expressions that are at most 0."""
    for name, value in variable.attributes.items():
        if name not in _LINEAR_ATTRIBUTES and value is not False and value is not None:
            way_out = "Make it a decision of the first stage, or relax it."
            if name not in {"integer", "boolean"}:
                way_out = "Write that as linear constraints on a plain variable."
            raise UnsupportedLossError(
                f"The second stage's variable {variable.name()} is {name}, but a second stage must "
                f"be a continuous linear program. {way_out}"
            )
    limits = [-variable] * variable.is_nonneg() + [variable] * variable.is_nonpos()
    for sign, bound in zip((-1, 1), variable.attributes["bounds"] or [], strict=False):
        if isinstance(bound, cp.Expression):
            limits.append(sign * (variable - bound))
        elif bound is not None:
            sides = np.broadcast_to(bound, variable.shape).ravel(order="F")
            if (closed := np.isfinite(sides)).any():
                limits.append(sign * (cp.vec(variable, order="F")[closed] - sides[closed]))
    return limits
