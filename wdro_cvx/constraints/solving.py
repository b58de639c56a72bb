"""Solving and explaining a lowered problem."""

from __future__ import annotations

from dataclasses import replace

import cvxpy as cp

from wdro_cvx._backend.expressions import show
from wdro_cvx.constraints.block import Block, Stack
from wdro_cvx.constraints.chance.block import ChanceBlock
from wdro_cvx.constraints.chance.search import ChanceSearch
from wdro_cvx.constraints.chance.subproblems import Subproblem
from wdro_cvx.constraints.entry_block import is_open
from wdro_cvx.constraints.generation import Solution, blocks_of, generate, joined
from wdro_cvx.constraints.lowering import Lowered
from wdro_cvx.errors import InfiniteRiskError
from wdro_cvx.methods import choice
from wdro_cvx.methods.epigraph import Settings
from wdro_cvx.methods.explanation import explanation
from wdro_cvx.modeling.atom import RiskAtom
from wdro_cvx.modeling.supremum import UNBOUNDED_SUPPORT


def solve(lowered: Lowered, method: str, settings: Settings) -> Solution:
    if not lowered.blocks and not lowered.chances:
        return Solution(*choice.solve(lowered.form, method, settings))
    solution = _solve(lowered, method, settings)
    if solution.result.status == cp.INFEASIBLE:
        _blame_open_supports(lowered, method, settings)
    return solution


def _solve(lowered: Lowered, method: str, settings: Settings) -> Solution:
    if lowered.chances:
        return ChanceSearch(
            Subproblem(lowered.form, lowered.blocks, method, settings), lowered.chances
        ).run()
    return generate(lowered.form, lowered.blocks, method, settings)


def _blame_open_supports(lowered: Lowered, method: str, settings: Settings) -> None:
    """Say so if the constraints for every draw could be met on the samples."""
    suspects = [block.stack for block in lowered.blocks if is_open(block.stack.first)]
    if not suspects:
        return
    blocks = [block for block in lowered.blocks if block.stack not in suspects]
    for stack in suspects:
        risks = (each.robust_risk.around(stack.ball._samples, 0.0) for each in stack.limits)
        limits = [replace(a, risk=RiskAtom.of(b)) for a, b in zip(stack.limits, risks, strict=True)]
        blocks += blocks_of(Stack(limits), method)
    form = replace(lowered.form, objective=cp.Constant(0.0))
    on_samples = _solve(replace(lowered, form=form, blocks=blocks), method, settings)
    if on_samples.result.value is not None:
        limits = [limit for stack in suspects for limit in stack.limits]
        named = show(limits[0].constraint if limits[0].constraint is not None else limits[0].risk)
        others = f" and {len(limits) - 1:,} more" * (len(limits) > 1)
        raise InfiniteRiskError(
            f"No decision satisfies {named}{others} for every draw, though one does on the "
            f"samples: {UNBOUNDED_SUPPORT}"
        )


def explain(lowered: Lowered, method: str, settings: Settings) -> str:
    lines = []
    blocks: list[Block | ChanceBlock] = [*lowered.blocks, *lowered.chances]
    for block in blocks:
        ball = block.stack.ball
        size = f"radius {ball.radius:g}" + f", p = {ball.p:g}, norm {ball.norm:g}" * bool(
            ball.radius
        )
        lines += [
            f"Limit on {block.stack.name}",
            f"  ball:          {len(ball.weights):,} samples in {ball.xi.size} dimensions, {size}",
            *(f"  {line}" for line in block.describe()),
        ]
    form = lowered.form
    chosen = choice.choose(joined(form, [each.rows() for each in lowered.blocks]), method, settings)
    if lines and not form.epigraphs and chosen.method.name == "conic":
        chosen = replace(chosen, reason="each round's rows make a finite program")
    return "\n".join([*lines, explanation(form, chosen)])
