"""A worst-case risk as a cvxpy atom."""

from __future__ import annotations

import warnings
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.cvxpy_internals import Atom
from wdro_cvx._backend.expressions import show, value_of
from wdro_cvx.errors import AccuracyWarning, InvalidInputError
from wdro_cvx.modeling.chunked.checked import checked_value
from wdro_cvx.modeling.entries import margin_of, part, shape_of, worst_cases
from wdro_cvx.modeling.robust_risk import RobustRisk


class RiskAtom(Atom):
    """A placeholder that :class:`Problem` lowers. Its arguments are the loss's leaves, less ξ."""

    _allow_complex = True  # a real loss may have complex variables

    def __init__(self, *leaves_then_risk: Any) -> None:
        *leaves, self.robust_risk = leaves_then_risk
        super().__init__(*leaves)

    @staticmethod
    def of(robust_risk: RobustRisk) -> RiskAtom:
        return RiskAtom(*([*robust_risk.variables, *robust_risk.parameters] or [0.0]), robust_risk)

    def get_data(self) -> list[RobustRisk]:
        return [self.robust_risk]  # without it, cvxpy takes two risks of the same leaves for one

    def name(self) -> str:
        return self._name

    @cached_property
    def _name(self) -> str:
        risk = self.robust_risk
        if risk.name == "probability":
            return f"probability({show(margin_of(risk))} >= 0)"
        return f"{risk.name}({show(risk.loss)})"

    def shape_from_args(self) -> tuple[int, ...]:
        return shape_of(self.robust_risk)

    def sign_from_args(self) -> tuple[bool, bool]:
        risk = self.robust_risk
        loss_is_nonneg = isinstance(risk.loss, cp.Expression) and risk.loss.is_nonneg()
        # An entropic risk subtracts a penalty.
        return not risk.is_regularised and risk.measure.is_nonneg(loss_is_nonneg), False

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

    def __getitem__(self, key: Any) -> cp.Expression:
        """Some entries of a risk are the risk of those entries, so the others cost nothing."""
        return RiskAtom.of(part(self.robust_risk, key)) if self.shape else super().__getitem__(key)

    def _value_impl(self) -> Any:
        return None if any(value_of(leaf) is None for leaf in self.args) else self.numeric([])

    @property
    def value(self) -> Any:
        """The worst case at the variables' current values."""
        return self._value_impl()

    def numeric(self, values: list[Any]) -> Any:
        if self.shape:
            return worst_cases(self.robust_risk).reshape(self.shape)
        checked = checked_value(self.robust_risk)
        if checked.warning:
            warnings.warn(checked.warning, AccuracyWarning, stacklevel=4)
        return np.float64(checked.value)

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


def as_atom(risk: Any, *, any_shape: bool = False) -> RiskAtom:
    if not isinstance(risk, RiskAtom):
        raise InvalidInputError(
            "risk must be what a function such as wd.expectation or wd.cvar returned, not "
            f"{show(risk)}. Pass each risk of a sum on its own, unscaled."
        )
    if risk.shape and not any_shape:
        raise InvalidInputError(
            f"risk must be a scalar here, but {risk.name()} has shape {risk.shape}. Pass one "
            "entry, such as risk[0]."
        )
    return risk
