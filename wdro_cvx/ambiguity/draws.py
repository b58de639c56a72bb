"""The cvxpy leaves that stand for one draw."""

from __future__ import annotations

import sys
from numbers import Integral
from typing import Any

import cvxpy as cp
import numpy as np

from wdro_cvx._backend import cvxpy_internals
from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.inputs import Names, order_by_name, row_names
from wdro_cvx.errors import InvalidInputError


class _NamedEntries:
    """A vector whose entries have the names of the samples' columns, if those had any.

    cvxpy ignores a pandas index, so an operand that has one is put in the columns' order here.
    """

    __pandas_priority__ = 5000  # above a DataFrame's, so that pandas leaves ``series * xi`` to us
    names: Names = None

    def __array__(self: Any, dtype: Any = None, copy: Any = None) -> Array:
        """For ``series @ xi``, the entries in the series' order; otherwise numpy's default.

        pandas' ``@`` never defers to its right operand, and scipy's defers only on the default.
        The caller's frame is all that tells them apart.
        """
        caller = sys._getframe(1)
        left: Any = caller.f_locals.get("self") if caller.f_code.co_name == "dot" else None
        if row_names(left) is None:
            return _objects([self]).reshape(())
        if left.ndim != 1 or self.shape != left.shape:
            raise InvalidInputError(
                f"A pandas object of shape {left.shape} cannot multiply {self} of shape "
                f"{self.shape} from the left. For a data frame, write `ball.xi @ frame.T`."
            )
        places = np.argsort(np.arange(self.size)[self._order(left)])
        return _objects([self[int(j)] for j in places])

    def _order(self, other: Any) -> Array | slice:
        return order_by_name(row_names(other), self.names, "A pandas operand's index")

    def _aligned(self, other: Any) -> Any:
        return other if row_names(other) is None else other.to_numpy()[self._order(other)]


def _objects(items: list[Any]) -> Array:
    return np.fromiter(items, dtype=object, count=len(items))


def _aligning(name: str) -> Any:
    def operator(self: _NamedEntries, other: Any) -> Any:
        return getattr(cp.Expression, name)(self, self._aligned(other))

    return operator


for _name in ("matmul", "add", "radd", "sub", "rsub", "mul", "rmul", "truediv", "le", "ge"):
    setattr(_NamedEntries, f"__{_name}__", _aligning(f"__{_name}__"))


class Draw(_NamedEntries, cp.Parameter):
    """``ball.xi`` or ``ball.y``.

    It has no value: one would let a plain cvxpy problem solve the non-robust model in silence.
    """

    ball: Any

    @staticmethod
    def of(
        ball: Any, name: str, shape: tuple[int, ...], names: Names, lowest: float, highest: float
    ) -> Draw:
        """A leaf whose sign is that of the range it is drawn from."""
        sign = {"nonneg": True} if lowest >= 0 else {"nonpos": True} if highest <= 0 else {}
        draw = Draw(shape, name=name, **sign)
        draw.ball, draw.names = ball, names
        return draw

    @property
    def value(self) -> Any:
        raise self.misuse()

    @value.setter
    def value(self, value: Any) -> None:
        raise self.misuse()

    @property
    def is_label(self) -> bool:
        return self.name() == "y"

    def misuse(self) -> InvalidInputError:
        return InvalidInputError(
            f"{self!r} stands for a random draw and has no value. Use it inside a risk, such as "
            "wd.expectation(loss, ball), or in a constraint that must hold for every draw, and "
            "solve with wd.Problem."
        )

    def __repr__(self) -> str:
        return f"ball.{self.name()}"

    def __neg__(self) -> cp.Expression:
        return NegExpression(self)

    def __getitem__(self, key: Any) -> cp.Expression:
        """Whole numbers, slices and masks are positions, as in cvxpy. Anything else is a name."""
        if _is_positional(key):
            return super().__getitem__(key)
        is_list = not isinstance(key, tuple) and np.ndim(key) > 0
        return super().__getitem__([*map(self._place, key)] if is_list else self._place(key))

    def _place(self, name: Any) -> int:
        if self.names is None:
            raise InvalidInputError(
                f"{self!r}[{name!r}] needs named columns: pass a data frame, or index by position."
            )
        places = [j for j, column in enumerate(self.names) if column == name]
        if len(places) != 1:
            known = ", ".join(map(repr, self.names[:20])) + ", ..." * (len(self.names) > 20)
            raise InvalidInputError(
                f"{self!r} has {len(places) or 'no'} columns named {name!r}. It has {known}."
            )
        return places[0]


class NegExpression(_NamedEntries, cvxpy_internals.NegExpression):
    """Python reads ``-ball.xi @ series`` as ``(-ball.xi) @ series``, so this keeps the names.

    It has the name of the atom that it is, by which the parser of losses knows it.
    """

    @property
    def names(self) -> Names:  # type: ignore[override]
        return getattr(self.args[0], "names", None)


def _is_positional(key: Any) -> bool:
    if isinstance(key, slice):
        return _is_positional((key.start, key.stop, key.step))
    if isinstance(key, tuple | list):
        return all(map(_is_positional, key))
    if key is None or key is Ellipsis or isinstance(key, Integral | cp.Expression):
        return True
    return np.asarray(key).dtype.kind in "iub"
