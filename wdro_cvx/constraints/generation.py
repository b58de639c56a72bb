"""Row generation: solve a relaxation, check every limit at its decision, add what is violated."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import count

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.cvxpy_internals import nodes, set_value
from wdro_cvx._backend.expressions import value_of
from wdro_cvx._backend.numerics import Array, allowed_gap, product
from wdro_cvx.constraints.block import Block, Check, MasterRows, Stack
from wdro_cvx.constraints.entry_block import EntryBlock
from wdro_cvx.constraints.equality_block import EqualityBlock
from wdro_cvx.constraints.limits import Limit
from wdro_cvx.constraints.risk_block import RiskBlock
from wdro_cvx.constraints.supremum_block import SupremumBlock
from wdro_cvx.methods import choice
from wdro_cvx.methods.epigraph import EpigraphForm, Result, Settings
from wdro_cvx.methods.verification import settle
from wdro_cvx.modeling.entries import is_supremum
from wdro_cvx.modeling.robust_risk import RobustRisk
from wdro_cvx.proof.affine_pieces import has_closed_suprema

_FEW_BRANCHES = 8  # a block has a row for each branch and cell, so it grows with their square
_CROSSING = 10  # times tol, by which the bounds may cross before that refutes one of them
UNBOUNDED = {cp.UNBOUNDED, cp.UNBOUNDED_INACCURATE}


def likeness(risk: RobustRisk) -> tuple[object, ...]:
    """Risks that agree in this differ only in their losses."""
    return risk.name, id(risk.ball), risk.measure


def stacks_of(limits: list[Limit]) -> list[Stack]:
    groups: dict[object, list[Limit]] = {}
    for limit in limits:
        key = likeness(limit.robust_risk), limit.difference is None
        groups.setdefault(key, []).append(limit)
    return [Stack(group) for group in groups.values()]


def blocks_of(stack: Stack, method: str = "auto") -> list[Block]:
    """The fastest that are exact. Only scalar risks can follow an iterative ``method``."""
    if stack.limits[0].difference is not None and (equalities := EqualityBlock.of(stack)):
        return [equalities]
    batch = stack.batch()
    if batch is None and is_supremum(stack.first) and len(stack.limits) > 1:
        # One curved constraint must not cost the affine ones their exact slopes.
        return [each for limit in stack.limits for each in blocks_of(Stack([limit]), method)]
    if batch and is_supremum(stack.first):
        is_closed = has_closed_suprema(batch.transport)
        return [SupremumBlock(stack, batch) if is_closed else EntryBlock(stack, batch)]
    is_closed = bool(batch and batch.is_closed_form.all() and method in {"auto", "conic"})
    if batch and is_closed and len(stack.first.measure.branches) <= _FEW_BRANCHES:
        return [RiskBlock(stack, batch)]
    return [EntryBlock(stack, batch)]


@dataclass(eq=False)
class Solution:
    choice: choice.Choice
    result: Result  # its duals and its risks' bounds start with those of the form
    duals: list[tuple[Limit, Array]] = field(default_factory=list)
    proven: bool = True  # the checks of the blocks
    obstacle: str | None = None  # why the bounds could not be made to meet


def joined(form: EpigraphForm, parts: list[MasterRows]) -> EpigraphForm:
    """The form with more rows. It lists the variables that the solver will see."""
    constraints = form.constraints + [each for part in parts for each in part.constraints]
    epigraphs = form.epigraphs + [each for part in parts for each in part.epigraphs]
    inputs = [each for e in epigraphs for each in e.recognized.model.decisions.variables]
    own = {id(epigraph.variable) for epigraph in epigraphs}
    found = (n for n in nodes(form.objective, *constraints, *inputs) if isinstance(n, cp.Variable))
    variables = [variable for variable in found if id(variable) not in own]
    return EpigraphForm(form.objective, constraints, epigraphs, variables)


def generate(form: EpigraphForm, blocks: list[Block], method: str, settings: Settings) -> Solution:
    """Each master is a relaxation, so its bound holds; its decision counts once it is feasible."""
    lower = -np.inf
    for number in count(1):
        parts = [block.rows() for block in blocks]
        master = joined(form, parts)
        solution = Solution(*choice.solve(master, method, settings))
        result, solution.proven = solution.result, master.is_convex
        if result.status in UNBOUNDED and sum(block.grow() for block in blocks):
            continue
        if result.status in UNBOUNDED and not all(part.can_be_exact for part in parts):
            result.proven, result.doubt = False, "an open support was explored only so far"
        lower = max(lower, result.lower) if result.proven else lower
        if result.value is None:
            break
        _fill_in(form.variables, master)
        found = dict(zip(master.epigraphs, result.risk_bounds, strict=False))
        duals = [block.duals() for block in blocks]
        checks = [block.check(found, settings) for block in blocks]
        if settings.verbose and blocks:
            violated = sum(int((check.excesses > 0).sum()) for check in checks)
            print(f"rows, round {number}: lower bound {lower:.9g}, {violated:,} entries above 0")
        if settings.is_late or result.is_refuted or not any(each.is_refined for each in checks):
            _conclude(form, solution, blocks, checks)
            _check_bound(solution, blocks, checks, duals, settings.tol)
            for block, values in zip(blocks, duals, strict=True):
                solution.duals += [] if values is None else block.stack.split(values)
            break
    if lower > result.lower and not result.is_refuted:
        result.lower, result.proven, result.doubt = min(lower, result.upper), True, None
    if result.value is not None and blocks:
        result.status = cp.USER_LIMIT if result.status == cp.USER_LIMIT else cp.OPTIMAL
    settle(master, result, settings)
    return solution


def _fill_in(variables: list[cp.Variable], master: EpigraphForm) -> None:
    """A variable that only the omitted rows use is free: it gets the value nearest to 0."""
    seen = set(map(id, master.all_variables))
    for variable in (each for each in variables if id(each) not in seen):
        set_value(variable, variable.project(np.zeros(variable.shape)))


def _conclude(
    form: EpigraphForm, solution: Solution, blocks: list[Block], checks: list[Check]
) -> None:
    """The objective with each stand-in at its risk's value, if the decision meets every limit."""
    result = solution.result
    if not blocks:
        return
    # The blocks judge their own epigraphs, whose terms they know better than the method does.
    is_feasible = result.is_feasible or not any(each.is_constrained for each in form.epigraphs)
    in_constraints = set(map(id, nodes(*form.constraints)))
    for block, check in zip(blocks, checks, strict=True):
        stand_ins = block.stack.tighten(check.excesses)
        is_free = len(stand_ins) == len(block.stack.limits)
        is_free &= in_constraints.isdisjoint(map(id, stand_ins))
        is_feasible &= is_free or (check.is_feasible and not check.is_refined)
        solution.proven &= check.proven
    with np.errstate(all="ignore"):
        result.value = float(np.nan_to_num(value_of(form.objective), nan=np.inf, posinf=np.inf))
    result.upper, result.is_feasible = result.value if is_feasible else np.inf, is_feasible


def _check_bound(
    solution: Solution,
    blocks: list[Block],
    checks: list[Check],
    duals: list[Array | None],
    tol: float,
) -> None:
    """Rows that are too strict show as slack in a limit whose dual is positive.

    The Lagrangian at any decision is at least the bound that its multipliers proved.
    """
    result = solution.result
    if not blocks or result.upper == np.inf:
        return
    ceiling, is_conic = result.upper, solution.choice.method.name == "conic"
    for block, check, rates in zip(blocks, checks, duals, strict=True):
        if rates is not None and not block.stack.limits[0].is_stand_in:
            excesses = np.maximum(2 * check.excesses, check.excesses / 2 * is_conic)
            ceiling += float(product(np.abs(rates), excesses).sum())
    room = _CROSSING * (allowed_gap(result.upper, result.magnitude, tol) + result.noise)
    if result.lower > ceiling + room + tol * result.unit and solution.proven:
        result.refute(
            f"the lower bound {result.lower:.9g} is above {ceiling:.9g}, which the decision's own "
            "worst cases allow, so the rows of a constraint are wrong"
        )
    result.lower = min(result.lower, result.upper)
