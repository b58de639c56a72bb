"""From the problem as the user wrote it to its epigraph form."""

from __future__ import annotations

from typing import Any

import cvxpy as cp

from wdro_cvx._backend.cvxpy_internals import inlined, nodes, substitute
from wdro_cvx.ambiguity.draws import Draw
from wdro_cvx.errors import NotConvexError, UnsupportedLossError
from wdro_cvx.losses.expression import show
from wdro_cvx.methods.epigraph import Epigraph, EpigraphForm
from wdro_cvx.modeling.atom import RiskAtom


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


class Lowering:
    """The part that no radius, parameter or sample changes, so that cvxpy compiles it once."""

    def __init__(self, problem: cp.Problem) -> None:
        objective, *constraints = parts = flattened(
            [problem.objective.args[0], *problem.constraints]
        )
        everything = list(nodes(*parts))
        for draw in (node for node in everything if isinstance(node, Draw)):
            raise draw.misuse()
        _check_convex(problem)
        self._atoms, self._variables = risk_atoms(parts), problem.variables()
        self._held = {id(atom.robust_risk) for atom in risk_atoms(constraints)}
        self._epigraphs = {
            id(a.robust_risk): cp.Variable(nonneg=a.is_nonneg()) for a in self._atoms
        }
        atoms = (node for node in everything if isinstance(node, RiskAtom))
        places = {id(atom): self._epigraphs[id(atom.robust_risk)] for atom in atoms}
        objective = substitute(objective, places)
        self._objective = -objective if isinstance(problem.objective, cp.Maximize) else objective
        self._constraints = [substitute(constraint, places) for constraint in constraints]

    def form(self) -> EpigraphForm:
        """At the current radii, parameters and samples."""
        epigraphs = [self._epigraph(atom) for atom in self._atoms]
        return EpigraphForm(self._objective, self._constraints, epigraphs, self._variables)

    def _epigraph(self, atom: RiskAtom) -> Epigraph:
        risk = atom.robust_risk
        recognized = risk.read()
        if risk.name == "probability" and risk.variables:
            raise UnsupportedLossError(
                f"{atom.name()} is not convex in the decisions, so it can only be evaluated. To "
                "keep P(g > 0) below 1 - level, use wd.cvar(g, ball, level=level) <= 0."
            )
        recognized.check_convex()
        return Epigraph(atom.name(), recognized, self._epigraphs[id(risk)], id(risk) in self._held)


def _check_convex(problem: cp.Problem) -> None:
    for part in (each for each in (problem.objective, *problem.constraints) if not each.is_dcp()):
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
