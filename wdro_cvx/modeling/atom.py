"""A worst-case risk as a cvxpy atom."""

from __future__ import annotations

from typing import Any

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.cvxpy_internals import Atom
from wdro_cvx.errors import InvalidInputError
from wdro_cvx.losses.expression import show
from wdro_cvx.modeling.robust_risk import RobustRisk
from wdro_cvx.proof.bounds import SearchOptions


class RiskAtom(Atom):
    """A placeholder that :class:`Problem` lowers. Its arguments are the loss's leaves, less ξ."""

    def __init__(self, *leaves_then_risk: Any) -> None:
        *leaves, self.robust_risk = leaves_then_risk
        super().__init__(*leaves)

    @staticmethod
    def of(robust_risk: RobustRisk) -> RiskAtom:
        return RiskAtom(*([*robust_risk.variables, *robust_risk.parameters] or [0.0]), robust_risk)

    def get_data(self) -> list[RobustRisk]:
        return [self.robust_risk]  # without it, cvxpy takes two risks of the same leaves for one

    def name(self) -> str:
        return f"{self.robust_risk.name}({show(self.robust_risk.loss)})"

    def shape_from_args(self) -> tuple[()]:
        return ()

    def sign_from_args(self) -> tuple[bool, bool]:
        loss, plain = self.robust_risk.loss, self.robust_risk.name in {"expectation", "cvar"}
        return plain and isinstance(loss, cp.Expression) and loss.is_nonneg(), False

    def is_constant(self) -> bool:
        return False

    def is_atom_convex(self) -> bool:
        return True

    def is_atom_concave(self) -> bool:
        return False

    def is_incr(self, idx: int) -> bool:
        return False

    def is_decr(self, idx: int) -> bool:
        return False

    def _value_impl(self) -> float | None:
        return None if any(leaf.value is None for leaf in self.args) else self.numeric([])

    @property
    def value(self) -> float | None:
        """The worst case at the variables' current values."""
        return self._value_impl()

    def numeric(self, values: list[Any]) -> float:
        return np.float64(self.robust_risk.read().bound(SearchOptions()).upper)

    def _grad(self, values: list[Any]) -> list[None]:
        return [None] * len(values)

    def copy(self, args: Any = None, id_objects: Any = None) -> Any:
        """Only cvxpy's reductions pass new arguments, and they cannot lower a risk."""
        if args is None:
            return RiskAtom(*self.args, self.robust_risk)
        raise InvalidInputError(
            f"{self.name()} is a worst-case risk: use wd.Problem in place of cp.Problem. Its "
            "to_cvxpy() gives a plain cvxpy problem."
        )


def as_atom(risk: Any) -> RiskAtom:
    if not isinstance(risk, RiskAtom):
        raise InvalidInputError(
            "risk must be what wd.expectation, wd.cvar, wd.probability or wd.entropic_expectation "
            f"returned, not {show(risk)}. Pass each risk of a sum on its own, unscaled."
        )
    return risk
