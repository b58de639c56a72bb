"""What the package asks of a family of losses."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.losses.atoms import Rule
from wdro_cvx.losses.decisions import Decisions
from wdro_cvx.losses.evaluators import Evaluator
from wdro_cvx.losses.polynomials import Polynomial
from wdro_cvx.proof.bounds import RiskBounds, SearchOptions
from wdro_cvx.proof.model import Model
from wdro_cvx.proof.oracle import MakeConvexOracle
from wdro_cvx.reformulation.dual import Reformulator


def _no_obstacle(*arguments: Any) -> None:
    return None


def _always(*arguments: Any) -> bool:
    return True


def _is_convex_support(transport: Transport) -> bool:
    return not transport.is_discrete


def _never(*arguments: Any) -> bool:
    return False


def _unchanged(first: Any, *others: Any) -> Any:
    return first


@dataclass(frozen=True, kw_only=True)
class Family:
    """A recogniser, an oracle and a program. The rest is optional.

    The parts are named functions, since a problem takes its families along when pickled.
    """

    name: str
    #: The structure of a multiplied-out loss with so many columns, or None if it is not of this
    #: family. A structure has ``losses(v, data)``, which is checked against cvxpy's own value of
    #: the expression. A family with no recogniser takes any loss.
    recognize: Callable[[Polynomial, int, Transport], Any] | None = None
    #: Bounds on the risk at fixed decisions; ``by_oracle`` makes it from an oracle.
    worst_case: Callable[[Model, Array, SearchOptions], RiskBounds]
    #: The finite program; ``in_cvxpy`` makes it from one in plain cvxpy.
    program: Reformulator | None = None

    #: Rules for the cvxpy atoms that only this family knows, by the atom's class name.
    atoms: Mapping[str, Rule] = field(default_factory=dict)
    #: Whether it is tried under this transport. Most families need a convex support.
    applies: Callable[[Transport], bool] = _is_convex_support
    #: Whether the structure holds for decisions of these signs.
    fits: Callable[[Any, Decisions], bool] = _always
    #: Why a recognised structure has no exact worst case under this transport.
    obstacle: Callable[[Any, Transport], str | None] = _no_obstacle
    #: Why the program's rows cannot all be written as cones.
    program_obstacle: Callable[[Model], str | None] = _no_obstacle
    #: Whether cutting planes would be faster than the program; a user can still ask for that.
    prefers_cuts: Callable[[Model], bool] = _never
    #: A smaller model with the same value at every decision.
    condense: Callable[[Model], Model] = _unchanged
    #: Whether the risk sees only the samples' mean and covariance. Chunks then take one pass.
    sees_two_moments: Callable[[Model], bool] = _never
    #: With this oracle, samples in chunks are replaced by the means of cells.
    cell_oracle: MakeConvexOracle | None = None
    #: Why a structure would need too many cells.
    cell_obstacle: Callable[[Any], str | None] = _no_obstacle
    #: What is averaged, if that is not the expression itself.
    wrap: Callable[[Evaluator, Any], Any] = _unchanged
    #: Whether the structure's form alone makes the loss convex in the decisions.
    is_convex: bool = True
    is_convex_in_xi: bool = False
    #: False if the loss is a step function of ξ.
    has_slopes: bool = True
