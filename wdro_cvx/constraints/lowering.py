"""From the problem as the user wrote it to an epigraph form, blocks and chance constraints."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp

from wdro_cvx._backend.cvxpy_internals import (
    Snapshot,
    copy_duals,
    inlined,
    kinds,
    nodes,
    set_value,
    substitute,
)
from wdro_cvx._backend.expressions import leaves, show, walk
from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.ball import WassersteinBall
from wdro_cvx.ambiguity.draws import Draw
from wdro_cvx.constraints.block import Block, Stack
from wdro_cvx.constraints.chance.block import ChanceBlock, is_chance
from wdro_cvx.constraints.entry_block import FEW_ENTRIES, EntryBlock, epigraph_of, is_open
from wdro_cvx.constraints.generation import blocks_of, likeness, stacks_of
from wdro_cvx.constraints.limits import Limit, read_limit
from wdro_cvx.constraints.risk_block import NEW_PIECES
from wdro_cvx.errors import NotConvexError, UnsupportedLossError
from wdro_cvx.methods.epigraph import EpigraphForm, has_integers
from wdro_cvx.modeling.atom import RiskAtom
from wdro_cvx.modeling.chunked.risk import may_run_in_chunks
from wdro_cvx.modeling.entries import entries, has_lipschitz_bound, is_supremum
from wdro_cvx.modeling.robust_risk import RobustRisk

_MAX_CHUNKED_ENTRIES = 16  # risks on Dask samples; each has thousands of cells in the program


def flattened(parts: list[Any]) -> list[Any]:
    """With each inner minimisation merged into the outer; the constraints that adds come last."""
    found = {id(node): pair for node in nodes(*parts) if (pair := inlined(node))}
    if not found:
        return parts
    places = {key: expression for key, (expression, _) in found.items()}
    added = [constraint for _, constraints in found.values() for constraint in constraints]
    return flattened([*(substitute(part, places) for part in parts), *added])


def risk_atoms(parts: list[Any]) -> list[RiskAtom]:
    """One for each risk."""
    found = (node for node in nodes(*flattened(parts)) if isinstance(node, RiskAtom))
    return list({id(atom.robust_risk): atom for atom in found}.values())


@dataclass(frozen=True, eq=False)
class Lowered:
    """A problem at the current radii, parameters and samples."""

    form: EpigraphForm  # its constraints start with the user's, less those that are in blocks
    blocks: list[Block]
    chances: list[ChanceBlock]
    risks: list[RobustRisk]  # the scalar risk of each epigraph


class Lowering:
    """The part that no radius, parameter or sample changes, so that cvxpy compiles it once."""

    def __init__(self, problem: cp.Problem, *, is_frozen: bool = False) -> None:
        """If it ``is_frozen``, it keeps the balls as they are now."""
        self._balls: dict[int, WassersteinBall] | None = {} if is_frozen else None
        read = [read_limit(constraint) for constraint in problem.constraints]
        self.limits = [limit for limit in read if limit]
        in_blocks = _for_blocks([limit.risk for limit in self.limits], are_limits=True)
        self._routed = [self._own(each) for each in self.limits if id(each.risk) in in_blocks]
        #: The user's constraints that go to the methods as they are.
        self.plain = [
            constraint
            for constraint, limit in zip(problem.constraints, read, strict=True)
            if not (limit and id(limit.risk) in in_blocks)
        ]
        objective, *constraints = self._parts = flattened([problem.objective.args[0], *self.plain])
        for draw in (leaf for leaf in leaves(objective) if isinstance(leaf, Draw)):
            raise draw.misuse()
        _check_convex([problem.objective, *self.plain], self._routed)
        self._is_maximised = isinstance(problem.objective, cp.Maximize)
        self._variables, atoms = problem.variables(), risk_atoms(self._parts)
        self._held = {id(atom.robust_risk) for atom in risk_atoms(constraints)}
        self._batched = _for_blocks(atoms, are_limits=False)
        # Each other risk is at most a variable, which stands in for it.
        self._stand_ins = {
            id(atom.robust_risk): (atom, self._own(Limit(atom, _variable_for(atom))))
            for atom in atoms
        }
        self._entries: dict[int, list[RobustRisk]] = {}
        self._entry_variables: dict[int, list[cp.Variable]] = {}
        self._substituted: dict[tuple[int, ...], list[Any]] = {}

    def _own(self, limit: Limit) -> Limit:
        if self._balls is None:
            return limit
        risk = copy.copy(limit.robust_risk)
        risk.ball = self._balls.setdefault(id(risk.ball), copy.copy(risk.ball))
        return replace(limit, risk=RiskAtom.of(risk))

    @property
    def parameters(self) -> list[cp.Parameter]:
        """Those that become numbers in the programs."""
        limits = [*self._routed, *(limit for _, limit in self._stand_ins.values())]
        found = leaves(*(part for limit in limits for part in (limit.risk, limit.bound)))
        return [leaf for leaf in found if isinstance(leaf, cp.Parameter)]

    @property
    def is_integer(self) -> bool:
        return has_integers(self._parts[1:], self._variables)

    def _entries_of(self, key: int) -> list[RobustRisk]:
        if key not in self._entries:
            self._entries[key] = entries(self._stand_ins[key][1].robust_risk)
        return self._entries[key]

    def scalar_risks(self) -> list[RobustRisk]:
        """Those that are sure to have an epigraph each."""
        keys = (key for key, (atom, _) in self._stand_ins.items() if id(atom) not in self._batched)
        return [risk for key in keys for risk in self._entries_of(key)]

    def lowered(
        self, method: str = "auto", instead: Mapping[RobustRisk, RobustRisk] | None = None
    ) -> Lowered:
        """Some of the ``scalar_risks`` may have another read ``instead``."""
        batched = [limit for atom, limit in self._stand_ins.values() if id(atom) in self._batched]
        for risk in (limit.robust_risk for limit in self._routed + batched):
            is_many = may_run_in_chunks(risk)
            cause = f"more than {_MAX_CHUNKED_ENTRIES} risks" if is_many else f"a {risk.name}"
            cause = "a constraint for every draw, or a supremum" if is_supremum(risk) else cause
            risk.ball._data.gathered(f"a problem with {cause} does not run chunk by chunk")
        chances = [limit for limit in self._routed + batched if is_chance(limit.robust_risk)]
        by_ball: dict[int, list[Limit]] = {}
        for limit in chances:
            by_ball.setdefault(id(limit.robust_risk.ball), []).append(limit)
        blocks, taken = [], set(chances)
        for limits in self._routed, batched:
            for stack in stacks_of([limit for limit in limits if limit not in taken]):
                is_limit = limits is self._routed or is_open(stack.first)
                for block in blocks_of(stack, method):
                    # A risk that needs the methods anyway is better minimised than bounded.
                    if is_limit or not isinstance(block, EntryBlock):
                        blocks.append(block)
                        taken.update(block.stack.limits)
        direct = {key: limit for key, (_, limit) in self._stand_ins.items() if limit not in taken}
        objective, *constraints = self._with_variables(tuple(direct))
        epigraphs = {
            risk: epigraph_of(
                (instead or {}).get(risk, risk),
                limit.risk.name(),
                variable,
                is_constrained=key in self._held,
            )
            for key, limit in direct.items()
            for risk, variable in zip(
                self._entries_of(key), self._entry_variables[key], strict=True
            )
        }
        form = EpigraphForm(objective, constraints, list(epigraphs.values()), self._variables)
        chance_blocks = [ChanceBlock(Stack(limits)) for limits in by_ball.values()]
        return Lowered(form, blocks, chance_blocks, list(epigraphs))

    def give_duals(self, plain: list[Snapshot], others: list[tuple[Limit, Array]]) -> None:
        """To the user's constraints, in their shapes. A chance constraint, or a cone, gets none."""
        for constraint, duals in zip(self.plain, plain, strict=False):
            copy_duals(duals, constraint)
        values = dict(others)
        for limit in self._routed:
            assert limit.constraint is not None
            is_cone = isinstance(limit.constraint, cp.SOC | cp.PSD)
            for dual in limit.constraint.dual_variables:
                own = None if is_cone else values.get(limit)
                set_value(dual, None if own is None else own.reshape(dual.shape) / limit.factor)

    def _with_variables(self, direct: tuple[int, ...]) -> list[Any]:
        """The objective to minimise, then the constraints. The ``direct`` risks get scalars."""
        if direct not in self._substituted:
            stand_ins = {key: limit.bound for key, (_, limit) in self._stand_ins.items()}
            for key in direct:
                whole = stand_ins[key]
                if whole.shape:
                    fresh = [cp.Variable(nonneg=whole.is_nonneg()) for _ in range(whole.size)]
                    scalars = self._entry_variables.setdefault(key, fresh)
                    stand_ins[key] = cp.reshape(cp.hstack(scalars), whole.shape, order="C")
                else:
                    self._entry_variables[key] = [whole]
            atoms = (node for node in nodes(*self._parts) if isinstance(node, RiskAtom))
            places = {id(atom): stand_ins[id(atom.robust_risk)] for atom in atoms}
            objective, *constraints = (substitute(part, places) for part in self._parts)
            self._substituted[direct] = [
                -objective if self._is_maximised else objective,
                *constraints,
            ]
        return self._substituted[direct]


def _variable_for(atom: RiskAtom) -> cp.Variable:
    if atom.robust_risk.name == "probability" and atom.robust_risk.variables:
        raise UnsupportedLossError(
            f"{atom.name()} is not convex in the decisions, and can stand only in a chance "
            "constraint, wd.probability(event, ball) <= eps. To optimise it, search over a "
            "parameter eps, or minimise wd.value_at_risk or wd.cvar of the event's margin."
        )
    return cp.Variable(atom.shape, nonneg=atom.is_nonneg())


def _for_blocks(atoms: list[RiskAtom], *, are_limits: bool) -> set[int]:
    """The ids of those that are not simply one more scalar risk for the methods."""
    counts = Counter(likeness(atom.robust_risk) for atom in atoms)

    in_chunks = sum(atom.size for atom in atoms if may_run_in_chunks(atom.robust_risk))

    def is_for_block(atom: RiskAtom) -> bool:
        risk = atom.robust_risk
        if may_run_in_chunks(risk) and in_chunks <= _MAX_CHUNKED_ENTRIES:
            return False
        if atom.shape or is_chance(risk) or is_supremum(risk):
            return True
        if counts[likeness(risk)] >= FEW_ENTRIES:
            return True
        if not (are_limits and has_lipschitz_bound(risk) and isinstance(risk.loss, cp.Expression)):
            return False
        maxima = (node for node in walk(risk.loss) if {"max", "norm_inf"} & set(kinds(node)))
        return any(node.args[0].size > NEW_PIECES for node in maxima)

    return {id(atom) for atom in atoms if is_for_block(atom)}


def _check_convex(parts: list[Any], limits: list[Limit]) -> None:
    """A loss's own convexity is checked when it is read."""
    broken = [part for part in parts if not part.is_dcp()]
    for part in broken + [limit.constraint for limit in limits if not limit.bound.is_concave()]:
        advice = ""
        if risk_atoms([part]):
            advice = (
                " A risk is convex: it is the largest expected loss, so minimise it or bound it "
                "from above. The worst case of a reward is -wd.expectation(-reward, ball), which "
                "can be maximised or bounded from below; so too with wd.cvar."
            )
        raise NotConvexError(
            f"The problem is not convex by cvxpy's rules (DCP), at {show(part)}.{advice}"
        )
